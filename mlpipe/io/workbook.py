"""Read one sheet of a workbook as cells of text, as a CSV file of it would hold them."""

from datetime import timedelta
from functools import partial
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError, listed
from mlpipe.io.files import DataFile, filesystem
from mlpipe.io.layout import Rows


def read_sheet(file: DataFile, reading: Reading) -> tuple[Rows, set[int]]:
    """The rows, and the places of the columns that store fractions as numbers."""
    fs, path = filesystem(file.url)
    try:
        with fs.open(path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            cells = _chosen_sheet(book, reading.sheet)
    except CalamineError:
        raise FileError("it is not a whole workbook, or it has a password. Save it again as .xlsx or CSV.") from None
    fractions = {place for row in cells for place, cell in enumerate(row) if isinstance(cell, float) and cell % 1}
    return [list(map(_text, row)) for row in cells], fractions


def _chosen_sheet(book: CalamineWorkbook, wanted: str | None) -> list[list[Any]]:
    sheet_named = partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted and wanted in book.sheet_names:
        return sheet_named(wanted).to_python()
    shown = (sheet_named(sheet.name) for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in shown if sheet.height]
    if len(filled) > 1:
        raise FileError(
            f"it has several sheets: {listed(repr(sheet.name) for sheet in filled)}. "
            "Name the one to read, with `reading: {sheet: NAME}`."
        )
    return filled[0].to_python() if filled else []


def _text(cell: Any) -> str:
    cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
