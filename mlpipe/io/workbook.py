"""Read one sheet of a workbook as cells of text, as a CSV file of it would hold them."""

import re
from datetime import timedelta
from functools import partial
from statistics import median
from typing import Any
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError, listed
from mlpipe.io.cells import DECIMAL, FIRM, MAY_BE_PERCENT
from mlpipe.io.files import DataFile, filesystem
from mlpipe.io.layout import Rows
from mlpipe.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS


def read_sheet(file: DataFile, reading: Reading) -> tuple[Rows, list[dict[bytes, bytes]]]:
    """The rows, and for each column what its stored numbers show."""
    _check_size(file.size, MAX_WORKBOOK_BYTES, "bytes")
    fs, path = filesystem(file.url)
    try:
        with fs.open(path, "rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            has_merges = not file.name.lower().endswith(".ods")  # calamine cannot tell them there
            sheet = _chosen_sheet(book, reading.sheet, has_merges)
            cells = _cells(sheet, sheet.merged_cell_ranges if has_merges else []) if sheet else []
            if not has_merges and re.search(rb'rows-spanned="(?!1")', ZipFile(stream).read("content.xml")):
                raise FileError("it has cells merged down a column, which cannot be read from .ods. Save it as .xlsx.")
    except (CalamineError, BadZipFile, KeyError):
        raise FileError("it is not a whole workbook, or it has a password. Save it again as .xlsx or CSV.") from None
    return [list(map(_text, row)) for row in cells], list(map(_habits, zip(*cells, strict=True)))


def _check_size(size: int, most: int, unit: str) -> None:
    if size > most:
        raise FileError(f"it has {size:,} {unit}, and the limit for a workbook is {most:,}. Save it as CSV or Parquet.")


def _cells(sheet: CalamineSheet, merges: list[Any]) -> list[list[Any]]:
    """Cells merged down a column all hold its value. Those merged across stay one, as a title is."""
    _check_size(sheet.height * sheet.width, MAX_WORKBOOK_CELLS, "cells")
    rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
    for (first, column), (last, _) in merges:
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows


def _habits(column: tuple[Any, ...]) -> dict[bytes, bytes]:
    sizes = [abs(cell) for cell in column if isinstance(cell, float)]
    if not any(size % 1 for size in sizes):
        return {}
    return {DECIMAL: b".", FIRM: b"1"} | ({MAY_BE_PERCENT: b"1"} if median(sizes) < 3 else {})


def _chosen_sheet(book: CalamineWorkbook, wanted: str | None, has_merges: bool) -> CalamineSheet | None:
    sheet_named = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
    if wanted and wanted in book.sheet_names:
        return sheet_named(wanted)
    shown = (sheet_named(sheet.name) for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in shown if sheet.height]
    if len(filled) > 1:
        raise FileError(
            f"it has several sheets: {listed(repr(sheet.name) for sheet in filled)}. "
            "Name the one to read, with `reading: {sheet: NAME}`."
        )
    return filled[0] if filled else None


def _text(cell: Any) -> str:
    cell = cell.total_seconds() if isinstance(cell, timedelta) else cell
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
