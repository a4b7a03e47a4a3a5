"""A table as people save it, with its columns read as labels or numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rgu_opt.deferred import pd
from rgu_opt.errors import InputError, close_match, listing
from rgu_opt.formats.saving import unguarded
from rgu_opt.formats.sheets import (
    CRAAM,
    LABELS,
    RESERVED,
    Names,
    Sheet,
    TableSource,
    sheets,
    stray_cell,
)
from rgu_opt.model.arrays import Bools, Floats, Ints, first_true
from rgu_opt.model.checks import check_finite
from rgu_opt.model.labels import as_label, header_key

_DECIMAL = "[-+\N{MINUS SIGN}]?[0-9]*[{}][0-9]+(?:[eE][-+]?[0-9]+)? ?%?"
_GROUPED = r"\D?[1-9]\d{0,2}[.,]\d{3}"
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    frame: pd.DataFrame  # its index is the line in the file, or the position in the DataFrame
    craam: bool
    separator: str | None  # None for a DataFrame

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
        keys = {header_key(name): name for name in self.other_columns}
        short = (name for key, name in keys.items() if key and header_key(column).startswith(key))
        return close_match(column, self.other_columns) or next(short, None)

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                near = self.resembling(column)
                cure = f"Rename {near!r} to it." if near else "Add it, or rename one."
                found = listing(self.frame.columns, 12)
                raise InputError(f"{self.name}: no column {column!r} among {found}. {cure}")

    def labels(self, column: str) -> tuple[Ints, list[str]]:
        """Each line's code, and the labels in order of appearance."""
        codes, found = pd.factorize(self.frame[column])
        merged, names = pd.factorize(np.array([*map(self._label, found), ""], dtype=object))
        codes, blank = merged[codes], merged[-1]
        if (bad := first_true(codes == blank)) is not None:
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
        return unguarded(as_label(cell)) if self.separator else as_label(cell)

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
        check_finite(values, column, self.where)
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
        else:
            problem = (
                f"is {str(cell)[:40]!r}. Write a plain number, such as -1234.5, "
                "without units or thousands separators"
            )
        return f"{self.where(bad)}: {column} {problem}."

    def numbers_or_nan(self, column: str) -> Floats:
        cells = self.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
        codes, found = pd.factorize(cells)
        comma = self._decimal_comma
        return np.array([*(_number(str(cell), comma) for cell in found), np.nan])[codes]

    @cached_property
    def _decimal_comma(self) -> bool:
        """One decimal mark holds for the whole table. Where it could group thousands, ask."""
        found: dict[str, list[pd.Series]] = {",": [], ".": []}
        for column in self.frame.columns.difference(LABELS, sort=False):
            cells = self.frame[column].dropna()
            if pd.api.types.is_numeric_dtype(cells):
                if pd.api.types.is_float_dtype(cells) and len(cells):
                    found["."].append(cells.iloc[:1])
                continue
            cells = cells.drop_duplicates().astype(str).str.strip()
            for mark, marked in found.items():
                if len(matches := cells[cells.str.fullmatch(_DECIMAL.format(mark))]):
                    marked.append(matches)
        # Semicolons between cells come with decimal commas, and other separators with points.
        odd = "." if self.separator == ";" else ","
        mixed = self.separator is not None and all(found.values())
        grouped = all(cells.str.fullmatch(_GROUPED).all() for cells in found[odd])
        if found[odd] and (mixed or grouped):
            first = found[odd][0]
            place = self.where(self.frame.index.get_loc(first.index[0]))
            others = ""
            if mixed:
                other = found["," if odd == "." else "."][0]
                others = f" while line {other.index[0]} has {other.iloc[0]}"
            raise InputError(
                f"{place}: {first.name} is {first.iloc[0]!r}{others}, so its {odd!r} is ambiguous. "
                "Use one decimal mark throughout, and no thousands separator."
                + ("" if mixed else " If it is a decimal mark, add a 0 at the end.")
            )
        return bool(found[","])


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


def read_table(source: TableSource, role: str, own: Collection[str] = ()) -> Table:
    """`role` names a DataFrame in messages. `own` are more known columns, which are read as text.

    Empty lines and unnamed empty columns are dropped.
    """
    (table,) = read_parts(source, role, Names(own, {}), None)
    return table


def read_parts(source: TableSource, role: str, names: Names, lines: int | None) -> Iterator[Table]:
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
    names = [known(cell) for cell in header] + [""] * (frame.shape[1] - len(header))
    table = Table(name, frame, any(header_key(cell) in CRAAM for cell in header), separator)
    for place, column in enumerate(names):
        if column and column in names[:place]:
            raise InputError(f"{name}: two columns are named {column!r}. Rename or remove one.")
        # A first column without a name is the row numbers that pandas and R write.
        if not column and place and (bad := first_true(~blank[place].to_numpy())) is not None:
            raise InputError(stray_cell(table.where(bad)))
    named = {place: column for place, column in enumerate(names) if column}
    table = replace(table, frame=frame[list(named)].rename(columns=named))
    return table.only(~blank[list(named)].all(axis=1).to_numpy())


def _blank(cells: pd.Series) -> Any:
    if pd.api.types.is_numeric_dtype(cells):
        return cells.isna().to_numpy()
    codes, found = pd.factorize(cells)
    return np.array([*(not str(cell).strip() for cell in found), True])[codes]
