"""Rows of a text file or a sheet that are not data."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.errors import FileError
from mlpipe.io.arrays import as_floats
from mlpipe.io.cast import conform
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
_LAST_TOTAL = re.compile(
    rf"(?i)((column|overall) )?({_SUM}|all|overall|average|mean)( général| general| ?\(.*\)|: ?\d+)?:?"
)
_STATISTIC = re.compile(r"(?i)(avg|median|min(imum)?|max(imum)?|count|n|sd|st(d|andard)?\.? ?(dev\w*)?|var\w*):?")
_ANY_TOTAL = r"(?i)^\s*(grand|sub)[- ]?total:?\s*$"
_MAY_BE_TOTAL = rf"(?i)^(.{{0,40}}[ -]|sub)?({_SUM})([ :].{{0,40}})?$"
_RULE = r"^\s*[-=+]{3,}\s*$"
_TOP_ROWS, _LAST_ROWS, _FEWEST_ROWS, _COMPARED_ROWS, _MOST_MISSES = 50, 12, 5, 2000, 5
_SUBTOTALS_TO_LEARN_FROM = 20


def find_strays(table: pa.Table, is_start: bool, is_end: bool) -> Strays:
    """`is_start` and `is_end` tell whether the file starts and ends with these rows."""
    filled = filled_rows(table.columns, len(table))
    found: dict[str, Any] = {EMPTY: np.flatnonzero(~filled), HEADER: _headers(table), TOTAL: [], NOTE: []}
    found[LEGEND] = [row for row in _legends(table) if row not in found[HEADER]] if is_start else []
    if table.num_columns > 1:
        labels = pc.coalesce(*table.columns[:5]) if table[0].null_count else table[0]
        marked = _where(pc.match_substring_regex(labels, f"{_MAY_BE_TOTAL}|{_ANY_TOTAL}|{_RULE}"))
        for row in marked[_where(pc.match_substring_regex(labels.take(marked), f"{_ANY_TOTAL}|{_RULE}"))]:
            cells = _cells(table, row)
            reason = NOTE if all(re.match(r"[-=+]*$", cell) for cell in cells) else TOTAL
            if reason == NOTE or not re.match(_RULE, labels[row].as_py()):
                found[reason].append(row)
        if len(table) >= _FEWEST_ROWS:
            found[TOTAL] += list(_far_larger(table, labels, np.setdiff1d(marked, found[TOTAL] + found[NOTE])))
            found[TOTAL] = list({*found[TOTAL], *_subtotals(table, filled)})
            if is_start and 0 not in found[TOTAL] and _adds_up(table, 0, slice(1, None)):
                found[TOTAL].append(0)
            if is_end:
                _add_footers(table, np.flatnonzero(filled)[::-1][:_LAST_ROWS], found)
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
    for row in range(2):  # Qualtrics ends its headers with a row of these.
        if any(top[row].startswith('{"ImportId"') for top in tops):
            return list(range(row + 1))
    if (first := [top[0] for top in tops if top[0]]).count("-") == len(first) > 1:  # Units, where there are none.
        return [0]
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


def _far_larger(table: pa.Table, labels: pa.ChunkedArray, rows: np.ndarray) -> np.ndarray:
    """Of rows labelled like "North Total" or "Total knee", those whose numbers dwarf every other row's."""
    if not 0 < len(rows) < len(table) / 2:
        return rows[:0]
    others = np.setdiff1d(np.linspace(0, len(table) - 1, _COMPARED_ROWS).astype(int), rows)
    numbers, larger, gaps = np.zeros((3, len(rows)), int)
    usual, marked = table.take(others), table.take(rows)
    for place in range(table.num_columns):
        gaps += np.asarray(pc.is_in(marked[place], pa.array([None, "-", "NULL"])))
        if np.isfinite(sizes := np.abs(_numbers(usual, place))).mean() > 0.5:
            own = np.abs(_numbers(marked, place))
            numbers += np.isfinite(own)
            larger += own > 2 * np.nanquantile(sizes, 0.99)
    _, label, counts = np.unique(labels.take(rows).to_numpy(), return_inverse=True, return_counts=True)
    is_most = (larger == numbers) | ((gaps > 0) & (larger > numbers / 2))
    return rows[is_most & (larger >= np.where(counts[label] == 1, 1, 2))]


def _numbers(table: pa.Table, place: int) -> np.ndarray:
    with suppress(FileError):
        cells = table.select([place]).rename_columns(["n"]).cast(pa.schema([table.field(place).with_name("n")]))
        return as_floats(conform(cells, {"n": Column(type="number")}, Reading()).table[0])
    return np.full(len(table), np.nan)


def _add_footers(table: pa.Table, last_first: np.ndarray, found: dict[str, Any]) -> None:
    """A line of one cell, or one labelled like "Max", may be data. Below a total it is not."""
    doubtful: list[int] = []
    for row in last_first:
        known = next((reason for reason in (TOTAL, NOTE) if row in found[reason]), None)
        reason, cells = known or _footer(table, row), _cells(table, row)
        if not reason and any(cells[1:]) and not _STATISTIC.fullmatch(cells[0]):
            return
        if not known:
            (found[reason] if reason else doubtful).append(row)
        if reason == TOTAL:
            found[NOTE] += doubtful
            doubtful = []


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
    return TOTAL if _adds_up(table, row, slice(row)) else None


def _subtotals(table: pa.Table, filled: np.ndarray) -> list[int]:
    """Rows with a gap that each sum the rows since the last such row, and any that then sums those."""
    for column in (column for column in table.columns[:5] if column.null_count > 1):
        gaps = np.flatnonzero(filled & np.asarray(column.is_null()))
        found, start, after_gap, misses, is_sure = list[int](), 0, 0, 0, False
        for row in map(int, gaps):
            spans = (table[first : row + 1] for first in dict.fromkeys((start, after_gap)))
            summed, after_gap = next((rows for rows in spans if _ends_in_sums(rows, 1)), None), row + 1
            is_sure = is_sure or (summed is not None and _ends_in_sums(summed, _FEWEST_ROWS))
            if summed is not None or (found and start == row and _ends_in_sums(table.take([*found, row]), 1)):
                found.append(row)
                start, misses = row + 1, 0 if is_sure else misses
            elif (misses := misses + 1) > _MOST_MISSES:
                break
            if is_sure and len(found) >= _SUBTOTALS_TO_LEARN_FROM:
                break
        if is_sure and len(found) > 1:
            return [*found, *_like_subtotals(table, gaps, found)]
    return []


def _like_subtotals(table: pa.Table, rows: np.ndarray, found: list[int]) -> list[int]:
    """Those with the gaps of the found ones that add up too, or are far too large, as when a row was edited."""
    for column in table.columns:
        is_gap = np.asarray(column.is_null())
        if len(set(is_gap[found])) == 1:
            rows = rows[is_gap[rows] == is_gap[found[0]]]
    starts = np.append(0, rows[:-1] + 1)
    fits, has_sum = rows > starts, np.zeros(len(rows), bool)
    for place in range(table.num_columns):
        values = _numbers(table, place)
        running, own = np.append(0, np.nancumsum(values)), values[rows]
        is_sum = np.isclose(running[rows] - running[starts], own, rtol=1e-4, atol=1e-6)
        fits &= is_sum | np.isnan(own) | (own == values[rows - 1])
        has_sum |= is_sum & (own != 0)
    return [*rows[fits & has_sum], *_far_larger(table, pa.chunked_array([np.arange(len(table))]), rows)]


def _ends_in_sums(rows: pa.Table, fewest: int) -> bool:
    """The last row may also repeat the name of the group that it closes."""
    if len(rows) <= fewest:
        return False
    last = enumerate(zip(_cells(rows, 0), _cells(rows, -2), _cells(rows, -1), strict=True))
    others = [place for place, cells in last if not (len(rows) > 2 and cells[0] and len(set(cells)) == 1)]
    return _adds_up(rows.select(others), len(rows) - 1, slice(-1), fewest)


def _adds_up(table: pa.Table, row: int, others: slice, fewest: int = _FEWEST_ROWS) -> bool:
    """A total with no word to it: it has a gap, and each other cell is the sum of many in its column."""
    cells = {place: cell for place, cell in enumerate(_cells(table, row)) if cell.lower() not in BLANKS}
    if len(cells) == table.num_columns or not all(map(_is_number, cells.values())):
        return False
    most = 0
    for place in cells:
        values = _numbers(table, place)
        if not np.isclose(np.nansum(values[others]), values[row], rtol=1e-4):
            return False
        most = max(most, int(np.count_nonzero(np.nan_to_num(values[others]))) if values[row] else 0)
    return most >= fewest


def _cells(table: pa.Table, row: int) -> list[str]:
    return [(column[row].as_py() or "").strip() for column in table.columns]


def _where(mask: pa.ChunkedArray) -> np.ndarray:
    return np.flatnonzero(pc.fill_null(mask, False))
