"""Numbers and truth values, however they are stored or spelled."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.data.cells import UNREADABLE, Cast, Source, as_text, is_number, parse_each
from mlpipe.errors import FileError

DECIMAL = b"mlpipe.decimal"
TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), False),
}

_FLOAT = pa.float64()
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPELLINGS = {
    ".": r"^[+-]?(\d+|[1-9]\d{0,2}([, ']\d{2,3})*[, ']\d{3})?(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?(\d+|[1-9]\d{0,2}([. ']\d{3})+)?(,\d*)?([eE][+-]?\d+)?$",
}
_PATTERNS = {mark: re.compile(spelling, re.ASCII) for mark, spelling in _SPELLINGS.items()}
_TYPOGRAPHY = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
    | {chr(ord(mark) + 0xFEE0): mark for mark in "0123456789+-.,"}  # full-width forms
)
_CURRENCY = re.compile(r"^([+-]?)[$€£¥] ?| ?[$€£¥]$")


def cast_number(array: pa.Array, source: Source) -> Cast:
    array, bad = _floats(array, source)
    values = array.to_numpy(zero_copy_only=False)
    markers = source.markers
    whole = source.column.type == "integer"
    fine = np.isfinite(values)
    if whole:
        fine &= values == np.floor(values)
    if not markers and np.count_nonzero(fine) == len(array) - array.null_count:
        return array, bad
    missing = np.isnan(values) | np.isin(values, [float(m) for m in markers if re.fullmatch(r"-?\d+(\.\d+)?", m)])
    wrong = ~fine & ~missing
    return pa.array(values, mask=missing | wrong), wrong if bad is None else wrong | bad


def cast_boolean(array: pa.Array, source: Source) -> Cast:
    if array.type == pa.bool_():
        return array, None
    if is_number(array.type):
        array = array.cast(_FLOAT, safe=False)
    return parse_each(array, source, lambda text: TRUTHS.get(text.lower(), UNREADABLE), pa.bool_())


def decimal_habit(cells: pa.ChunkedArray, delimiter: str) -> str:
    """The decimal mark that a text file's unambiguous numbers show: "." or ",", "?" for doubt, or "" for no sign."""
    cells = pc.utf8_trim(cells, " $€£¥")
    cells = cells.filter(pc.match_substring_regex(cells, r"^[+-]?\d[\d.,]*$"))
    point, comma = (pc.match_substring_regex(cells, _SPELLINGS[mark]) for mark in ".,")
    by_point, by_comma = pc.any(pc.and_not(point, comma)).as_py(), pc.any(pc.and_not(comma, point)).as_py()
    if by_point:
        return "" if by_comma or delimiter == ";" else "."
    if by_comma:
        return "?" if delimiter == "," else ","
    return "?" if delimiter == ";" else ""


def _floats(array: pa.Array, source: Source) -> Cast:
    kind = array.type
    if kind == _FLOAT:
        return array, None
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return array.cast(_FLOAT, safe=False), None
    if pa.types.is_decimal(kind):
        return as_text(array).cast(_FLOAT), None  # Arrow's direct cast can miss the nearest float
    if pa.types.is_duration(kind):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return pc.divide(array.cast(pa.int64()).cast(_FLOAT, safe=False), float(per_second)), None
    array = as_text(array)
    mark = source.reading.decimal or source.habit(DECIMAL) or "."
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return array.cast(_FLOAT), None
    # Arrow reads the plain numbers, so that a few odd cells do not slow a whole column down.
    simple = pc.match_substring_regex(array, r"^-?\d+$" if mark == "?" else rf"^-?\d+([{mark}]\d+)?$")
    odd, bad = parse_each(pc.if_else(simple, None, array), source, lambda text: _parse(text, source), _FLOAT)
    return pc.coalesce(pc.replace_substring(pc.if_else(simple, array, None), ",", ".").cast(_FLOAT), odd), bad


def _parse(text: str, source: Source) -> Any:
    if not text.isascii() or "$" in text:
        text = _CURRENCY.sub(r"\1", text.translate(_TYPOGRAPHY))
    if text[:1] == "(" and text[-1:] == ")":
        text = "-" + text[1:-1]
    if text.lower() in ("true", "false"):
        return float(TRUTHS[text.lower()])
    for mark in source.reading.decimal or _possible_marks(text, source):
        if _PATTERNS[mark].match(text):
            with suppress(ValueError):
                return float(re.sub("[, ']" if mark == "." else "[. ']", "", text).replace(",", "."))
    return UNREADABLE


def _possible_marks(text: str, source: Source) -> str:
    if not re.match(_EITHER_WAY, text):
        return ".,"
    habit = source.habit(DECIMAL)
    if "." in text and habit in ("", "."):
        return "."
    if "," in text and habit in (".", ","):
        return habit
    example = "1,234" if "," in text else "1.234"
    raise FileError(
        f"column {source.field.name!r} has numbers written like {example}, which is ambiguous: the mark may set off "
        'thousands or decimals. Name the decimal mark with `reading: {decimal: "."}` or `reading: {decimal: ","}`.'
    )
