"""Finds a table's header and lines in a text file, a workbook, a Parquet file or a DataFrame."""

from __future__ import annotations

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple, TextIO, TypeAlias

import numpy as np

from rgu_opt.formats.columns import LABELS, Names
from rgu_opt.formats.headers import HEADER_WITHIN, LONGEST_HEADER, find_header
from rgu_opt.formats.other_formats import refuse_other_formats
from rgu_opt.formats.workbooks import sheet_texts
from rgu_opt.model.frames import as_pandas
from rgu_opt.model.identity import Numbering, is_compound, label_of
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, located, needing, suggestion
from rgu_opt.support.files import PathLike, reading, reading_bytes, unzipped_name

MOST_BYTES = 4 * 2**30

TableSource: TypeAlias = "PathLike | pd.DataFrame"


class Sheet(NamedTuple):
    """The frame's index is the line in the file, or the position in the DataFrame."""

    name: str
    frame: pd.DataFrame
    header: list[str]
    separator: str | None  # None where cells come typed


def sheets(source: TableSource, role: str, names: Names, lines: int | None) -> Iterator[Sheet]:
    """The table in parts of at most `lines` lines, or whole."""
    if not isinstance(source := as_pandas(source), pd.DataFrame | str | os.PathLike):
        raise InputError(f"{role} must be a path or a DataFrame, not {type(source).__name__}.")
    name = role if isinstance(source, pd.DataFrame) else str(source)
    if isinstance(source, pd.DataFrame) or unzipped_name(name).lower().endswith(
        (".parquet", ".pq")
    ):
        frame = source if isinstance(source, pd.DataFrame) else _parquet(name)
        with located(name):
            frame, size = _with_index_as_columns(frame, names), lines or len(frame) or 1
        labels = Numbering()
        for first in range(0, len(frame) or 1, size):
            yield Sheet(
                name,
                _plain_cells(frame.iloc[first : first + size], labels),
                list(map(str, frame.columns)),
                None,
            )
    elif found := re.fullmatch(r"(?is)(.*\.xls[xm](?:\.(?:gz|bz2|xz|zip))?)(?:#(.*))?", name):
        yield from _text(_workbook(found[1], found[2], names), name, names, lines)
    elif name.lower().endswith((".xls", ".ods")):
        raise InputError(
            f"{name} is a workbook of another kind. Save it as .xlsx, or as CSV UTF-8."
        )
    else:
        refuse_other_formats(name)
        # Line ends are left to the parser, as one in a quoted label is part of the label.
        with reading(source, MOST_BYTES, "", names.options.encoding) as file:
            text = file if file.seekable() else io.StringIO(file.read(), newline="")
            yield from _text(text, name, names, lines)


def _with_index_as_columns(frame: pd.DataFrame, names: Names) -> pd.DataFrame:
    levels, depth = [str(name) for name in frame.index.names], frame.index.nlevels
    present, read = names(list(frame.columns)), names([*levels, *frame.columns])
    kept = [k for k in range(depth) if read[k] in LABELS and read[k] not in present]
    if "state" not in read and depth == 1:  # a matrix
        return frame.rename_axis("").reset_index(allow_duplicates=True)
    return (frame.reset_index(kept) if kept else frame).reset_index(drop=True)


def _plain_cells(frame: pd.DataFrame, known: Numbering) -> pd.DataFrame:
    """Cells such as tuples become text. Equal tuples get the text of the first that was `known`."""

    def text(cell: object) -> str:
        if is_compound(cell):
            with suppress(TypeError):  # it holds a list
                return label_of(known.listed[known(cell)])
        return label_of(cell.tolist() if isinstance(cell, np.ndarray) else cell)

    frame = frame.copy(deep=False)
    for place, (_, cells) in enumerate(frame.items()):
        values = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells
        if pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer", "complex"):
            frame.isetitem(place, cells.map(text, na_action="ignore"))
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
        texts = sheet_texts(file, path)
    if sheet is not None and sheet not in texts:
        raise InputError(f"{path} has no sheet {sheet!r}. {suggestion(sheet, texts)}")
    titles = (
        [sheet]
        if sheet is not None
        else [t for t, text in texts.items() if find_header(text, names)]
    )
    if len(titles) > 1:
        raise InputError(
            f"{path} has tables on the sheets {listing(titles)}. Name one, as in "
            f"{path}#{titles[0]}."
        )
    return texts[titles[0]] if titles else next(iter(texts.values()), io.StringIO())


def _text(file: TextIO, name: str, names: Names, lines: int | None) -> Iterator[Sheet]:
    if (found := find_header(file, names)) is None:
        if not (text_start := file.read(LONGEST_HEADER).strip()):
            raise InputError(f"{name} is empty. Save the table again.")
        raise InputError(
            f"{name}: no header in the first {HEADER_WITHIN} lines names a column state, action "
            f"or next_state. It begins {text_start.splitlines()[0][:100]!r}. Name the columns so, "
            "with commas, semicolons or tabs between them. Or pass --column state=YOURS."
        )
    line, header, separator = found
    for _ in range(line):
        file.readline(LONGEST_HEADER)
    # Only with commas between the cells is a point sure to be the decimal mark.
    with located(name):
        text = [
            p for p, name in enumerate(names(header)) if separator != "," or name in names.texts
        ]
    text = sorted({0, *text}) if "state" not in names(header) else text  # a matrix's labels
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


def stray_cell(place: str) -> str:
    """Return the message for a cell that has no column name above it."""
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
