"""A table as people save it, with its columns read as labels or numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.formats.columns import (
    CRAAM,
    LABELS,
    RESERVED,
    Names,
    misspelling,
    side_of,
    usual_column,
)
from rgu_opt.formats.saving import unguarded
from rgu_opt.formats.sheets import Sheet, TableSource, sheets, stray_cell
from rgu_opt.formats.workbooks import UNCALCULATED
from rgu_opt.model.checks import check_finite
from rgu_opt.model.identity import label_of
from rgu_opt.model.labels import header_key
from rgu_opt.model.table_options import PLAIN, TableOptions
from rgu_opt.support.arrays import Bools, Floats, Ints, first_true
from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError, listing, located, suggestion, warn

_DECIMAL = "[-+\N{MINUS SIGN}]?[0-9]*[{}][0-9]+(?:[eE][-+]?[0-9]+)? ?%?"
_GROUPED = r"\D?[1-9]\d{0,2}[.,]\d{3}"
NOT_CALCULATED = "is a formula that was never calculated. Open the workbook in Excel, and save it"
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True, eq=False)
class Table:
    """A table's lines under our column names. It can say where in the file a line was."""

    name: str
    frame: pd.DataFrame  # its index is the line in the file, or the position in the DataFrame
    craam: bool
    separator: str | None  # None for a DataFrame
    header: tuple[str, ...] = ()  # as it was written
    repeated: tuple[str, ...] = ()  # names that several columns had. Those are left out
    parsed: tuple[str, ...] = ()  # columns of numbers that we have read from others
    exported: bool = False  # by a model checker, so it has no typing slips
    own_names: tuple[tuple[str, str], ...] = ()  # each renamed column, with its name in the file

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    @property
    def other_columns(self) -> list[str]:
        return [column for column in self.frame.columns if column not in RESERVED]

    def where(self, position: int) -> str:
        return f"{self.name}, {'line' if self.separator else 'row'} {self.frame.index[position]}"

    def only(self, kept: Bools) -> Table:
        return self if kept.all() else replace(self, frame=self.frame[kept])

    def resembling(self, column: str) -> str | None:
        """A column of the user's own that may be a misspelling or abbreviation of `column`."""
        return misspelling(column, self.other_columns)

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                found, cure = listing(self.frame.columns, 12), self._where_else(column)
                raise InputError(f"{self.name}: no column {column!r} among {found}. {cure}")

    def _where_else(self, column: str) -> str:
        sides = {
            side_of(name): name for name in reversed(self.other_columns) if self._has_labels(name)
        }
        if column == "state" and {"state", "next_state"} <= sides.keys():
            before, after = sides["state"], sides["next_state"]
            return (
                f"If moves go from {before!r} to {after!r}, pass --column state={before} --column "
                f"next_state={after}."
            )
        if column == "next_state" and (
            origin := usual_column("state", self.other_columns, 1) or sides.get("state")
        ):
            return (
                f"If moves go from {origin!r} to 'state', pass --column state={origin} --column "
                "next_state=state."
            )
        if near := self.resembling(column) or sides.get(column):
            if column == "next_state" and not side_of(near) and "state" in header_key(near)[1:]:
                return (
                    f"If {near!r} is where each move leads, and not where it begins, rename it so."
                )
            return f"Rename {near!r} to it."
        if column == "probability" and ("count" in self or usual_column("count", self.frame, 1)):
            return "A table of counts is a log: give it to fit."
        return "Add it, or rename one." + f" Or pass --column {column}=YOURS." * (
            column in RESERVED
        )

    def _has_labels(self, column: str) -> bool:
        return "state" in column.casefold() or not pd.api.types.is_numeric_dtype(self.frame[column])

    def with_column(self, column: str, cells: Any) -> Table:
        frame = self.frame.assign(**{column: cells})
        return replace(self, frame=frame, parsed=(*self.parsed, column))

    def renamed(self, old: str, new: str) -> Table:
        frame = self.frame.rename(columns={old: new})
        return replace(self, frame=frame, own_names=(*self.own_names, (new, old)))

    def shown(self, column: str) -> str:
        """The column's name in messages."""
        return dict(self.own_names).get(column, column)

    def labels(self, column: str, if_blank: str | None = None) -> tuple[Ints, list[str]]:
        """Each line's code, and the labels in order of appearance.

        A blank cell is an error, unless it stands for the label `if_blank`.
        """
        codes, found = pd.factorize(self.frame[column])
        if isinstance(found.dtype, np.dtype) and found.dtype.kind == "i":
            return codes, list(map(str, found.tolist()))
        merged, names = pd.factorize(np.array([*map(self._label, found), ""], dtype=object))
        codes, blank = merged[codes], merged[-1]
        if (bad := first_true(codes == blank)) is not None:
            if if_blank is not None:
                return codes, [name or if_blank for name in names]
            if self.frame[column].iloc[bad] == UNCALCULATED:
                raise InputError(f"{self.where(bad)}: {column} {NOT_CALCULATED}.")
            cells = listing((str(cell)[:30] for cell in self.frame.iloc[bad].dropna()), 3)
            raise InputError(
                f"{self.where(bad)}: {column} is blank, beside {cells}. Fill it in, or delete the "
                "line if it holds totals, units or a note."
            )
        return codes, list(names[:-1])

    def texts(self, column: str) -> list[str]:
        """Each line's cell, which is empty if it is blank or the column is absent."""
        cells = self.frame[column] if column in self else [None] * len(self)
        return ["" if pd.isna(cell) else self._label(cell) for cell in cells]

    def _label(self, cell: object) -> str:
        if cell == UNCALCULATED:
            return ""
        return unguarded(label_of(cell)) if self.separator else label_of(cell)

    def blanks(self, column: str) -> Bools:
        """Whether each line's cell is empty."""
        return _blank(self.frame[column])

    def is_text(self, column: str) -> bool:
        """Whether the column is empty, or has more words than numbers, as notes do."""
        numbers = int(np.count_nonzero(~np.isnan(self.numbers_or_nan(column))))
        if numbers == len(self):
            return False
        return not numbers or int((~_blank(self.frame[column])).sum()) > 2 * numbers

    def numbers(self, column: str) -> Floats:
        values = self.numbers_or_nan(column)
        if np.isnan(values).any():
            raise InputError(self.why_no_numbers(column))
        check_finite(values, self.shown(column), self.where)
        return values

    def flags(self, column: str) -> Bools:
        values = self.numbers(column)
        if (bad := first_true(~np.isin(values, (0, 1)))) is not None:
            raise InputError(f"{self.where(bad)}: {column} is {values[bad]:g}. Write 1 or 0.")
        return values == 1

    def why_no_numbers(self, column: str) -> str:
        bad = int(np.argmax(np.isnan(self.numbers_or_nan(column))))
        cell = self.frame[column].iloc[bad]
        if pd.isna(cell) or not str(cell).strip():
            problem = "is blank. Write a number: a blank is never read as 0"
        elif cell == UNCALCULATED:
            problem = NOT_CALCULATED
        else:
            problem = (
                f"is {str(cell)[:40]!r}. Write a plain number, such as -1234.5, "
                "without units or thousands separators"
            )
        return f"{self.where(bad)}: {self.shown(column)} {problem}."

    def numbers_or_nan(self, column: str) -> Floats:
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
        codes, found = pd.factorize(cells)
        comma = self._decimal_comma(column)
        return np.array([*(_number(str(cell), comma) for cell in found), np.nan])[codes]

    @cached_property
    def _decimals(self) -> dict[str, list[pd.Series]]:
        """For each decimal mark, the cells that have it, column by column."""
        found: dict[str, list[pd.Series]] = {",": [], ".": []}
        for column in self.frame.columns.difference([*LABELS, *self.parsed], sort=False):
            cells = self.frame[column].dropna()
            if pd.api.types.is_numeric_dtype(cells):
                if pd.api.types.is_float_dtype(cells) and len(cells):
                    found["."].append(cells.iloc[:1])
                continue
            cells = cells.drop_duplicates().astype(str).str.strip()
            for mark, marked in found.items():
                if len(matches := cells[cells.str.fullmatch(_DECIMAL.format(mark))]):
                    marked.append(matches)
        return found

    def _decimal_comma(self, column: str) -> bool:
        """The table's one decimal mark. Where it has two, or one could group thousands, ask."""
        # Semicolons between cells come with decimal commas, and other separators with points.
        found, (odd, usual) = self._decimals, ".," if self.separator == ";" else ",."
        if not (same_name := [cells for cells in found[odd] if cells.name == column]):
            return bool(found[usual]) and usual == ","
        others = [c for c in found[usual] if column not in RESERVED or c.name in RESERVED]
        mixed = self.separator is not None and bool(others)
        if mixed or all(cells.str.fullmatch(_GROUPED).all() for cells in found[odd]):
            first = same_name[0]
            place = self.where(int(np.argmax(self.frame.index == first.index[0])))
            beside = f" while line {others[0].index[0]} has {others[0].iloc[0]}" if mixed else ""
            raise InputError(
                f"{place}: {self.shown(column)} is {first.iloc[0]!r}{beside}, so its {odd!r} is "
                "ambiguous. Use one decimal mark throughout, and no thousands separator."
                + ("" if mixed else " If it is a decimal mark, add a 0 at the end.")
            )
        return odd == ","


def _number(cell: str, decimal_comma: bool) -> float:
    text = cell.strip().casefold().replace("\N{MINUS SIGN}", "-")
    if text in _TRUTH:
        return _TRUTH[text]
    if "_" in text:  # Python would skip it
        return np.nan
    try:
        value = float((text.replace(",", ".") if decimal_comma else text).removesuffix("%"))
    except ValueError:
        return np.nan
    return value / 100 if text.endswith("%") else value


def read_table(
    source: TableSource | Table,
    role: str,
    options: TableOptions = PLAIN,
    wanted: Collection[str] = ("state",),
    names_read: Collection[str] = (),
) -> Table:
    """Read a whole table from a file or a frame.

    `role` names a DataFrame in messages, and `wanted` and `names_read` are as in `Names`.

    Empty lines and unnamed empty columns are dropped.
    """
    if isinstance(source, Table):
        return source
    (table,) = read_parts(source, role, Names(options, wanted, names_read), None)
    return table


def warn_if_reversed(table: Table) -> None:
    """Warn of a table whose next state comes first, as its columns may be swapped."""
    if [name for name in table.frame if name in LABELS[:3]] == ["next_state", "action", "state"]:
        warn(
            f"{table.name}: next_state comes before action and state. Check that they are not "
            "swapped."
        )


def check_named_columns(options: TableOptions, tables: Sequence[Table]) -> None:
    """Each column that the user has renamed or ignored must be in one of the tables."""
    written = [cell for table in tables for cell in table.header]
    for name in (*options.columns.values(), *options.ignore):
        if header_key(name) not in map(header_key, written):
            raise InputError(f"{tables[0].name}: no column {name!r}. {suggestion(name, written)}")


def read_parts(source: TableSource, role: str, names: Names, lines: int | None) -> Iterator[Table]:
    """Yield a table in parts of so many lines, and refuse an empty one."""
    tables = filter(len, (_table(sheet, names) for sheet in sheets(source, role, names, lines)))
    if (first := next(tables, None)) is None:
        name = role if isinstance(source, pd.DataFrame) else source
        raise InputError(f"{name}: the table has no lines below its header. Add some.")
    yield first
    yield from tables


def _table(sheet: Sheet, known: Names) -> Table:
    name, frame, header, separator = sheet
    frame = frame.set_axis(range(frame.shape[1]), axis=1)
    blank = pd.DataFrame({place: _blank(frame[place]) for place in frame.columns})
    with located(name):
        names = known(header) + [""] * (frame.shape[1] - len(header))
    if "next_state" not in (plain := Names(known.options)(header)) and len(frame):
        names[: len(header)] = _as_matrix(plain, frame) or names[: len(header)]
    craam = any(header_key(cell) in CRAAM for cell in header)
    repeated = tuple(name for name, count in Counter(names).items() if name and count > 1)
    table = Table(name, frame, craam, separator, tuple(header), repeated)
    for place, column in enumerate(names):
        if column in repeated and column in (*RESERVED, *known.texts):
            raise InputError(repeated_column(table, column))
        # A first column without a name is the row numbers that pandas and R write.
        if not column and place and (bad := first_true(~blank[place].to_numpy())) is not None:
            raise InputError(stray_cell(table.where(bad)))
    named = {
        place: column
        for place, column in enumerate(names)
        if column
        and column not in repeated
        and not known.is_ignored(column.removesuffix(" (not used)"))
    }
    table = replace(table, frame=frame[list(named)].rename(columns=named))
    return table.only(~blank[list(named)].all(axis=1).to_numpy())


def _as_matrix(names: list[str], frame: pd.DataFrame) -> list[str] | None:
    """If the first row's label heads a column too. Then a column `a` or `to` is a state's."""
    place = names.index("state") if "state" in names else 0
    names = [*names[:place], "state", *names[place + 1 :]]
    labels = map(label_of, frame[place].dropna()[:1])
    is_data = {"state", *RESERVED} & set(names[:place] + names[place + 1 :])
    return (
        names
        if set(labels) & (set(names) - set(RESERVED)) and is_data <= {"action", "scenario"}
        else None
    )


def repeated_column(table: Table, column: str) -> str:
    """Return the message for two columns of one name."""
    return f"{table.name}: two columns are named {column!r}. Rename or remove one."


def _blank(cells: pd.Series) -> Any:
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna().to_numpy()
    codes, found = pd.factorize(cells)
    return np.array([*(str(cell).strip() in ("", UNCALCULATED) for cell in found), True])[codes]
