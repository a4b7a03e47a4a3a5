"""The sheets of an Excel workbook, as CSV text."""

from __future__ import annotations

import io
import re
import zipfile
from typing import Any, BinaryIO

from rgu_opt.support.deferred import pd
from rgu_opt.support.errors import InputError

MOST_WORKBOOK_BYTES = 2**30  # once unzipped
# It stands for a cell that has a formula and no value, as programs other than Excel save it.
UNCALCULATED = "\N{OBJECT REPLACEMENT CHARACTER}formula"
_NEEDS_A_LOOK = re.compile(rb"mergeCell |</f>(?!<v>[^<])")


_CALCULATE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


def sheet_texts(file: BinaryIO, path: str) -> dict[str, io.StringIO]:
    """Return each sheet by its title, and refuse a workbook that unzips past the limit."""
    with zipfile.ZipFile(file) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MOST_WORKBOOK_BYTES:
            raise InputError(
                f"{path} unzips to {size:,} bytes, and the limit is {MOST_WORKBOOK_BYTES:,}. "
                "Save it as CSV."
            )
        grids = (name for name in archive.namelist() if "worksheets/" in name)
        # A writer that calculates nothing asks for that on loading, and stores 0 for each formula.
        books = (name for name in archive.namelist() if name.endswith("workbook.xml"))
        pending = any(_CALCULATE_ON_LOAD.search(archive.read(name)) for name in books)
        looked_for = re.compile(rb"mergeCell |</f>") if pending else _NEEDS_A_LOOK
        has_gaps = any(looked_for.search(archive.read(name)) for name in grids)
    book = pd.read_excel(
        file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
    )
    if has_gaps:
        import openpyxl

        for sheet in openpyxl.load_workbook(file).worksheets:
            _fill_gaps(book[sheet.title], sheet, ("", 0) if pending else ("",))
    texts = (
        sheet.to_csv(index=False, header=False, lineterminator="\r\n") for sheet in book.values()
    )
    return {title: io.StringIO(text, newline="") for title, text in zip(book, texts, strict=True)}


def _fill_gaps(cells: pd.DataFrame, sheet: Any, placeholders: tuple[Any, ...]) -> None:
    """Marks each formula whose result is a placeholder. A merged cell holds in all its lines."""
    lines, width = cells.shape
    for row in sheet.iter_rows(max_row=lines, max_col=width) if lines else ():
        for cell in row:
            if cell.data_type == "f" and cells.iat[cell.row - 1, cell.column - 1] in placeholders:
                cells.iat[cell.row - 1, cell.column - 1] = UNCALCULATED
    for span in sheet.merged_cells.ranges:
        top, column = span.min_row - 1, span.min_col - 1
        if span.max_col == span.min_col and top < lines and column < width:
            cells.iloc[top : span.max_row, column] = cells.iat[top, column]
