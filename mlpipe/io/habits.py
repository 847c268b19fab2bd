"""The decimal mark and the date order that a table's text shows, noted on its fields for the cast to go by."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.io.cells import DATE_ORDER, DECIMAL, FIRM, is_text
from mlpipe.io.dates import DAY_FIRST, MONTH_FIRST
from mlpipe.io.numbers import SPELLINGS

DOUBT = "?"
_TRIAL_ROWS, _COUNTED_ROWS = 2_000, 20_000
_FIRM_SHARE = 0.05
"""Fewer cells than this may be slips of the hand, and do not overrule a contract."""
_NUMBER = r"^[^\d.,]{0,5}(?P<digits>\d[\d ']*[.,][\d.,]*\d)\D{0,12}$"
_DATE = r"^\s*{}[-/.]{}[-/.]\d{{4}}"
_OVER_12, _ANY_PART = r"(1[3-9]|2\d|3[01])", r"\d\d?"


def with_habits(table: pa.Table, earlier: pa.Schema | None = None, delimiter: str = "") -> pa.Table:
    """What `earlier` rows of the same file have shown still holds."""
    fields = list(table.schema if earlier is None else earlier)
    marks = set()
    for place, field in enumerate(fields):
        if is_text(field.type) and FIRM not in (field.metadata or {}):
            shown, seen = _shown(table.column(place))
            marks |= seen
            fields[place] = field.with_metadata((field.metadata or {}) | shown) if shown else field
    marks |= {field.metadata[DECIMAL].decode() for field in fields if DECIMAL in (field.metadata or {})} - {DOUBT}
    if usual := _usual_mark(marks, delimiter):
        fields = [
            field.with_metadata({DECIMAL: usual.encode()} | (field.metadata or {})) if _may_be_number(field) else field
            for field in fields
        ]
    schema = pa.schema(fields)
    return table if schema.equals(table.schema, True) else pa.Table.from_arrays(table.columns, schema=schema)


def _may_be_number(field: pa.Field) -> bool:
    return is_text(field.type) and DATE_ORDER not in (field.metadata or {})


def _usual_mark(marks: set[str], delimiter: str) -> str:
    """What the other columns suggest for a column that shows nothing itself."""
    if "." in marks:
        return DOUBT if "," in marks else "" if delimiter == ";" else "."
    if "," in marks:
        return DOUBT if delimiter == "," else ","
    return DOUBT if delimiter == ";" else ""


def _shown(cells: pa.ChunkedArray) -> tuple[dict[bytes, bytes], set[str]]:
    """The column's habit, and each decimal mark that some cell proves."""
    trial = _spread(cells, _TRIAL_ROWS)
    if not _count(trial, r"\d[.,/]\d|^\s*\d\d?-\d\d?-"):
        return {}, set()
    if _count(trial, _DATE.format(_ANY_PART, _ANY_PART)):
        orders = {DAY_FIRST: (_OVER_12, _ANY_PART), MONTH_FIRST: (_ANY_PART, _OVER_12)}
        counts = {order: _count(cells, _DATE.format(*parts)) for order, parts in orders.items()}
        return _habit(DATE_ORDER, counts, len(cells) - cells.null_count), set()
    numbers = pc.struct_field(pc.extract_regex(_spread(cells, _COUNTED_ROWS), _NUMBER), 0).drop_null()
    point, comma = (pc.match_substring_regex(numbers, SPELLINGS[mark]) for mark in ".,")
    counts = {".": pc.sum(pc.and_not(point, comma)).as_py(), ",": pc.sum(pc.and_not(comma, point)).as_py()}
    return _habit(DECIMAL, counts, len(numbers)), {mark for mark, count in counts.items() if count}


def _habit(key: bytes, counts: dict[str, int], cells: int) -> dict[bytes, bytes]:
    shown = [way for way, count in counts.items() if count]
    if len(shown) != 1:
        return {key: DOUBT.encode()} if shown and key == DATE_ORDER else {}
    return {key: shown[0].encode()} | ({FIRM: b"1"} if counts[shown[0]] >= _FIRM_SHARE * cells else {})


def _spread(cells: pa.ChunkedArray, most: int) -> pa.ChunkedArray:
    cells = cells.drop_null() if cells.null_count else cells
    return cells if len(cells) <= most else cells.take(np.linspace(0, len(cells) - 1, most).astype(int))


def _count(cells: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0
