"""Rows of a text file or a sheet that are not data."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.errors import FileError
from mlpipe.io.cells import BLANKS
from mlpipe.io.headers import folded

EMPTY = "the row is empty"
HEADER = "the row repeats the header"
LEGEND = "the row is a second header"
TOTAL = "the row is a total"
NOTE = "the row is a rule or a note, not data"
REASONS = (EMPTY, HEADER, LEGEND, TOTAL, NOTE)

Strays = dict[str, np.ndarray]
"""The positions of rows, by the reason that they are not data."""

_SUM = r"totals?|totale|totaal|totaux|sum|summe|gesamt\w*|insgesamt|suma|somme|合计|合計|总计|итого"
_LAST_TOTAL = re.compile(rf"(?i)((column|overall) )?({_SUM}|all|overall|average|mean)( général| general| ?\(.*\))?:?")
_ANY_TOTAL = r"(?i)^\s*(grand|sub)[- ]?total:?\s*$"
_RULE = r"^\s*[-=+]{3,}\s*$"
_TOP_ROWS, _LAST_ROWS, _FEWEST_ROWS = 50, 5, 5


def find_strays(table: pa.Table, is_start: bool, is_end: bool) -> Strays:
    """`is_start` and `is_end` tell whether the file starts and ends with these rows."""
    filled = filled_rows(table.columns, len(table))
    found: dict[str, Any] = {EMPTY: np.flatnonzero(~filled), HEADER: _headers(table), TOTAL: [], NOTE: []}
    found[LEGEND] = [row for row in _legends(table) if row not in found[HEADER]] if is_start else []
    if table.num_columns > 1:
        first = table.column(0)
        for row in _where(pc.match_substring_regex(first, f"{_ANY_TOTAL}|{_RULE}")):
            cells = _cells(table, row)
            reason = NOTE if all(re.match(r"[-=+]*$", cell) for cell in cells) else TOTAL
            if reason == NOTE or not re.match(_RULE, cells[0]):
                found[reason].append(row)
        for row in np.flatnonzero(filled)[::-1][: _LAST_ROWS if is_end and len(table) >= _FEWEST_ROWS else 0]:
            if row not in (*found[TOTAL], *found[NOTE]):
                if not (footer := _footer(table, row)):
                    break
                found[footer].append(row)
    return {reason: np.sort(rows) for reason, rows in found.items() if len(rows)}


def is_stray(strays: Strays, rows: int) -> np.ndarray:
    mask = np.zeros(rows, bool)
    for positions in strays.values():
        mask[positions] = True
    return mask


def filled_rows(columns: Sequence[pa.ChunkedArray], rows: int) -> np.ndarray:
    """Which rows have something in any of these columns."""
    filled = np.zeros(rows, bool)
    for column in columns:
        if filled.all():
            break
        filled |= np.asarray(pc.fill_null(pc.invert(pc.utf8_is_space(column)), False))
    return filled


def _headers(table: pa.Table) -> list[int]:
    """As left by joining files end to end. Columns added since, as by `predict`, do not hide one."""
    named = [place for place, name in enumerate(table.column_names) if not name.startswith("unnamed_")]
    if len(named) < 2:
        return []
    names = [folded(table.column_names[place]) for place in named]
    first = pc.utf8_lower(pc.utf8_trim(table.column(named[0]), ' \ufeff"'))
    found = []
    for row in _where(pc.is_in(first, pa.array([name.lower() for name in table.column_names]))):
        every = _cells(table, row)
        cells = [folded(every[place].strip('\ufeff"')) for place in named]
        if sorted(cells) == sorted(names) and cells != names and len(names) > 2:
            raise FileError("a header comes again with its columns in another order. Keep the joined files apart.")
        if cells[:3] == names[:3]:
            found.append(row)
    return found


def _legends(table: pa.Table) -> list[int]:
    """Units, or a survey's questions: words that no other row has, at the top of every column of numbers."""
    if len(table) < 4 * _FEWEST_ROWS:
        return []
    tops = [[(cell or "").strip() for cell in column[:_TOP_ROWS].to_pylist()] for column in table.columns]
    numbers = [top for top in tops if sum(map(_is_number, top[2:])) >= 0.8 * len(top[2:])]
    rows: list[int] = []
    for row in range(2):
        cells = [(top[row], top) for top in numbers if top[row].lower() not in BLANKS]
        fewest = 1 if len(cells) == sum(bool(top[row]) for top in tops) else 2
        if len(cells) < fewest or any(_is_number(cell) or top.count(cell) > 1 for cell, top in cells):
            break
        rows.append(row)
    return rows


def _is_number(cell: str) -> bool:
    return re.match(r"[^\w{]{0,3}\d", cell) is not None


def _footer(table: pa.Table, row: int) -> str | None:
    cells = _cells(table, row)
    place, word = next((place, cell) for place, cell in enumerate(cells) if cell)
    is_alone = pc.sum(pc.equal(table.column(place), table.column(place)[row])).as_py() == 1
    if is_alone and (_LAST_TOTAL.fullmatch(word) or re.match(_ANY_TOTAL, word)):
        return TOTAL
    if place == 0 and not any(cells[1:]):
        is_count = re.fullmatch(r"\(?\d+ rows?( \w+)?[.)]?", word)
        is_remark = re.match(r"(?i)(source|notes?|generated|exported|printed|created)\b.* |[*#`]", word)
        return NOTE if is_count or (is_alone and is_remark) else None
    return TOTAL if not all(cells) and _adds_up(table, row, cells) else None


def _adds_up(table: pa.Table, row: int, cells: list[str]) -> bool:
    """A total with no word to it: each cell is the sum of many above it."""
    most = 0
    for place, cell in enumerate(cells):
        if cell:
            try:
                above, total = table.column(place)[:row].drop_null().cast(pa.float64()).to_numpy(), float(cell)
            except ValueError:
                return False
            if not np.isclose(above.sum(), total, rtol=1e-4):
                return False
            most = max(most, int(np.count_nonzero(above)) if total else 0)
    return most >= _FEWEST_ROWS


def _cells(table: pa.Table, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in table.columns]


def _where(mask: pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(pc.fill_null(mask, False))
