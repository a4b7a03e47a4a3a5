"""Finds a table's header and lines in a text file, a workbook, a Parquet file or a DataFrame."""

from __future__ import annotations

import csv
import io
import os
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple, TextIO, TypeAlias

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, listing, needing, suggestion
from rgu_opt.files import PathLike, reading, reading_bytes, unzipped_name
from rgu_opt.formats.saving import unguarded
from rgu_opt.model.labels import as_label, header_key

LABELS = ("state", "action", "next_state", "scenario")
RESERVED = (*LABELS, "probability", "lower", "upper", "terminated", "count", "radius")
CRAAM = dict(zip(("idstatefrom", "idaction", "idstateto", "idoutcome"), LABELS, strict=True))
_NAMES = {header_key(name): name for name in RESERVED} | CRAAM

MOST_BYTES = 4 * 2**30
_HEADER_WITHIN = 50
_LONGEST_HEADER = 100_000
MOST_WORKBOOK_BYTES = 2**30  # once unzipped


TableSource: TypeAlias = "PathLike | pd.DataFrame"


class Names:
    """The known columns. `own` are a reader's further ones, and `renamed` the user's words."""

    def __init__(self, own: Collection[str], renamed: Mapping[str, str]) -> None:
        self.texts, self._known = (*LABELS, *own), _NAMES | {header_key(name): name for name in own}
        for ours, theirs in renamed.items():
            if header_key(ours) not in _NAMES:
                turned = header_key(str(theirs)) in _NAMES
                cure = f"Write {theirs}={ours}." if turned else suggestion(ours, RESERVED)
                raise InputError(f"no column can be renamed to {ours!r}. {cure}")
        self._renamed = {
            header_key(str(theirs)): _NAMES[header_key(ours)] for ours, theirs in renamed.items()
        }

    def __call__(self, cell: object) -> str:
        key = header_key(str(cell))
        if key in self._renamed:
            return self._renamed[key]
        name = self._known.get(key, unguarded(as_label(cell)))
        # A column whose name has gone to another is no longer known.
        return f"{name} (not used)" if name in self._renamed.values() else name


class Sheet(NamedTuple):
    """The frame's index is the line in the file, or the position in the DataFrame."""

    name: str
    frame: pd.DataFrame
    header: list[str]
    separator: str | None  # None where cells come typed


def sheets(source: TableSource, role: str, names: Names, lines: int | None) -> Iterator[Sheet]:
    """The table in parts of at most `lines` lines, or whole."""
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise InputError(f"{role} must be a path or a DataFrame, not {type(source).__name__}.")
    name = role if isinstance(source, pd.DataFrame) else str(source)
    if isinstance(source, pd.DataFrame) or unzipped_name(name).lower().endswith(
        (".parquet", ".pq")
    ):
        frame = source if isinstance(source, pd.DataFrame) else _parquet(name)
        frame, size = _with_index_as_columns(frame, names), lines or len(frame) or 1
        for first in range(0, len(frame) or 1, size):
            yield Sheet(
                name,
                _plain_cells(frame.iloc[first : first + size]),
                list(map(str, frame.columns)),
                None,
            )
    elif found := re.fullmatch(r"(?is)(.*\.xls[xm](?:\.gz)?)(?:#(.*))?", name):
        yield from _text(_workbook(found[1], found[2], names), name, names, lines)
    elif name.lower().endswith((".xls", ".ods")):
        raise InputError(
            f"{name} is a workbook of another kind. Save it as .xlsx, or as CSV UTF-8."
        )
    else:
        # Line ends are left to the parser, as one in a quoted label is part of the label.
        with reading(source, MOST_BYTES, newline="") as file:
            text = file if file.seekable() else io.StringIO(file.read(), newline="")
            yield from _text(text, name, names, lines)


def _with_index_as_columns(frame: pd.DataFrame, names: Names) -> pd.DataFrame:
    absent = set(LABELS) - set(map(names, frame.columns))
    levels = [name for name in frame.index.names if names(name) in absent]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def _plain_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Cells such as lists become text."""
    frame = frame.copy(deep=False)
    for place, (_, cells) in enumerate(frame.items()):
        if pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer", "complex"):
            frame.isetitem(place, cells.map(as_label, na_action="ignore"))
    return frame


@contextmanager
def _opening(path: str, kind: str) -> Iterator[BinaryIO]:
    with reading_bytes(path, MOST_BYTES) as file, needing("tables"):
        try:
            yield file
        except (ImportError, InputError, MemoryError):
            raise
        except Exception as error:  # the readers raise many kinds for a damaged file
            raise InputError(f"{path} cannot be read as {kind} ({error}). Save it again.") from None


def _parquet(path: str) -> pd.DataFrame:
    with _opening(path, "Parquet") as file:
        return pd.read_parquet(file)


def _workbook(path: str, sheet: str | None, names: Names) -> TextIO:
    """The named sheet as CSV, or else the only one that has a header."""
    with _opening(path, "a workbook") as file:
        with zipfile.ZipFile(file) as archive:
            if (
                size := sum(member.file_size for member in archive.infolist())
            ) > MOST_WORKBOOK_BYTES:
                raise InputError(
                    f"{path} unzips to {size:,} bytes, and the limit is {MOST_WORKBOOK_BYTES:,}. "
                    "Save it as CSV."
                )
        book = pd.read_excel(
            file,
            sheet_name=None,
            header=None,
            dtype=object,
            na_filter=False,
            engine="openpyxl",
        )
    texts = {
        title: io.StringIO(
            cells.to_csv(index=False, header=False, lineterminator="\r\n"), newline=""
        )
        for title, cells in book.items()
    }
    if sheet is not None and sheet not in texts:
        raise InputError(f"{path} has no sheet {sheet!r}. {suggestion(sheet, texts)}")
    titles = (
        [sheet]
        if sheet is not None
        else [t for t, text in texts.items() if _best_header(text, names)]
    )
    if len(titles) > 1:
        raise InputError(
            f"{path} has tables on the sheets {listing(titles)}. Name one, as in "
            f"{path}#{titles[0]}."
        )
    return texts[titles[0]] if titles else next(iter(texts.values()), io.StringIO())


def _text(file: TextIO, name: str, names: Names, lines: int | None) -> Iterator[Sheet]:
    if (found := _best_header(file, names)) is None:
        if not (text_start := file.read(_LONGEST_HEADER).strip()):
            raise InputError(f"{name} is empty. Save the table again.")
        raise InputError(
            f"{name}: no header in the first {_HEADER_WITHIN} lines names a column state, action "
            f"or next_state. It begins {text_start.splitlines()[0][:100]!r}. Name the columns so, "
            "with commas, semicolons or tabs between them. For a log, --column state=YOURS will do."
        )
    line, header, separator = found
    for _ in range(line):
        file.readline(_LONGEST_HEADER)
    # Only with commas between the cells is a point sure to be the decimal mark.
    text = [p for p, cell in enumerate(header) if separator != "," or names(cell) in names.texts]
    with _parser_errors(name, line):
        reader = pd.read_csv(
            file,
            sep=separator,
            names=range(len(header) + 1),
            index_col=False,
            dtype=dict.fromkeys(text, object),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
            iterator=True,
            chunksize=lines,
            **_exact_doubles(),
        )
    while True:
        with _parser_errors(name, line):
            if (frame := next(reader, None)) is None:
                return
        frame.index += line + 1
        yield Sheet(name, frame, header, separator)


def _best_header(file: TextIO, names: Names) -> tuple[int, list[str], str] | None:
    """The first line with the most known names, as a title may have some. Rewinds the file."""
    head = [file.readline(_LONGEST_HEADER) for _ in range(_HEADER_WITHIN)]
    most, best = 0, None
    for start in range(len(head)):
        for separator in ",;\t|":
            reader = csv.reader(head[start:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                cells = next(reader)
                named = _known_count(cells, names)
                if named > most and sum(map(bool, cells)) > 1:
                    most, best = named, (start + reader.line_num, cells, separator)
        if best and not start and most >= 3 and _heads_data(head, best[2], names):
            break  # what looks like a header further down is part of a label
    file.seek(0)
    return best


def _known_count(cells: list[str], names: Names) -> int:
    return len({*LABELS, "probability"}.intersection(map(names, cells)))


def _heads_data(head: list[str], separator: str, names: Names) -> bool:
    """Whether the first line is full, and the next is as wide and no better as a header."""
    with suppress(csv.Error):
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        first, second = next(reader), next(reader, [])
        fits = all(first) and len(first) == len(second)
        return fits and _known_count(second, names) <= _known_count(first, names)
    return False


def stray_cell(place: str) -> str:
    return (
        f"{place}: a cell has no column name above it. Name the column, or quote a cell that "
        "holds the separator. Decimal commas need semicolons or tabs between cells."
    )


@contextmanager
def _parser_errors(name: str, header_line: int) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            yield
    except pd.errors.ParserWarning:
        raise InputError(stray_cell(f"{name}, line {header_line + 1}")) from None
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(stray_cell(f"{name}, line {header_line + int(found[1])}")) from None
        if found := re.search(r"string starting at row (\d+)", str(error)):
            name = f"{name}, line {header_line + 1 + int(found[1])}"
        raise InputError(f"{name}: cannot be read ({error}). Look for an unclosed quote.") from None


def _exact_doubles() -> dict[str, str]:
    """From 3.1, pandas reads doubles exactly by default, and warns of this option."""
    old = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
    return {"float_precision": "round_trip"} if old else {}
