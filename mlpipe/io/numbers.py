"""Numbers and truth values, however they are stored or spelled."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column
from mlpipe.errors import FileError
from mlpipe.io.cells import (
    DECIMAL,
    FIRM,
    MAY_BE_PERCENT,
    UNREADABLE,
    Cast,
    CastSettings,
    as_text,
    is_number,
    parse_each,
)

TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), False),
}

_FLOAT = pa.float64()
_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
SPELLINGS = {
    ".": r"^[+-]?(\d+|[1-9]\d{0,2}([, ']\d{2,3})*[, ']\d{3})?(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?(\d+|[1-9]\d{0,2}([. ']\d{3})+)?(,\d*)?([eE][+-]?\d+)?$",
}
_PATTERNS = {mark: re.compile(spelling, re.ASCII) for mark, spelling in SPELLINGS.items()}
_TYPOGRAPHY = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
    | {chr(ord(mark) + 0xFEE0): mark for mark in "0123456789+-.,"}  # full-width forms
)
_CURRENCY = re.compile(r"^([+-]?) ?[$£¥\u20a0-\u20bf] ?| ?[$£¥\u20a0-\u20bf]$")
_BOUND = re.compile(
    r"(?i)(?:(?P<below><(?!=)|under|below|less than)|(?P<above>>(?!=)|over|above|more than|greater than)"
    r"|<=|>=|=<|=>|[≤≥⩽⩾≦≧]) *(?P<number>.+)"
    r"|(?P<first>.*\d) *(?:\+|(?:or|and) (?:more|over|older|above|up|less|under))"
)
# Too little for a laboratory to measure, and the dash that accounts show for nothing.
_ZERO = re.compile(
    r"(?i)(<|below) ?(L?LO[DQ]|M?DL|detection limit)|B[DQ]L|BLO?Q|not detected|undetect(ed|able)|[$£¥€] *-|- *[$£¥€]"
)
_MARKED_NUMBER = re.compile(r"(?i)-?\d+(\.\d+)?|[+-]?inf(inity)?")
_FEWEST_FRACTIONS = 20


def cast_number(array: pa.Array, source: CastSettings) -> Cast:
    floats, bad = _checked_floats(array, source)
    kind = number_type(source.column)
    return floats if kind == _FLOAT else _exact(array, floats, kind), bad


def number_type(column: Column) -> pa.DataType:
    """Models learn from floats, which hold 53 bits. Integers that must tell rows apart keep all 64."""
    if column.type != "integer" or not column.unique:
        return _FLOAT
    return pa.uint64() if column.minimum is not None and column.minimum >= 0 else pa.int64()


def _exact(cells: pa.Array, floats: pa.Array, kind: pa.DataType) -> pa.Array:
    """An unsigned integer past 2**63 keeps its bits in a signed one."""
    values = floats.to_numpy(zero_copy_only=False)
    gaps = np.isnan(values)
    if pa.types.is_integer(cells.type):
        exact = cells.fill_null(0).to_numpy().astype(np.int64)
    else:
        long = np.abs(values) >= 2**53
        exact = np.where(gaps | long, 0, values).astype(np.int64)
        for row, text in zip(np.flatnonzero(long), as_text(cells.filter(long)).to_pylist(), strict=True):
            whole = int(Decimal(text)) if re.fullmatch(r" *-?\d+(\.0*)? *", text) else int(values[row])
            exact[row] = (whole + 2**63) % 2**64 - 2**63
    return pa.array(exact, mask=gaps).view(kind)


def _checked_floats(cells: pa.Array, source: CastSettings) -> Cast:
    array, bad = _floats(cells, source)
    values = array.to_numpy(zero_copy_only=False)
    if source.column.unit == "%":
        _refuse_fractions(cells, values, source)
    markers = [float(mark) for mark in source.markers if _MARKED_NUMBER.fullmatch(mark)]
    fine = np.isfinite(values)
    if source.column.type == "integer":
        fine &= values == np.floor(values)
    if number_type(source.column) == pa.uint64():
        fine &= values >= 0
    if not markers and np.count_nonzero(fine) == len(array) - array.null_count:
        return array, bad
    missing = np.isnan(values) | np.isin(values, markers)
    wrong = ~fine & ~missing
    return pa.array(values, mask=missing | wrong), wrong if bad is None else wrong | bad


def _refuse_fractions(cells: pa.Array, values: np.ndarray, source: CastSettings) -> None:
    """A spreadsheet shows 12% and stores 0.12."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    are_small = len(sizes) >= _FEWEST_FRACTIONS and sizes.max() <= 1 and (source.column.maximum or 0) >= 20
    if source.habit(MAY_BE_PERCENT) or (are_small and not pc.any(pc.match_substring(as_text(cells), "%")).as_py()):
        raise FileError(
            f"column {source.field.name!r} is in percent, yet holds only fractions, such as 0.12 for 12%. "
            "Save it as CSV with its % signs."
        )


def cast_boolean(array: pa.Array, source: CastSettings) -> Cast:
    if array.type == pa.bool_():
        return array, None
    if is_number(array.type):
        array = array.cast(_FLOAT, safe=False)
    return parse_each(array, source, lambda text: TRUTHS.get(text.lower(), UNREADABLE), pa.bool_())


def _floats(array: pa.Array, source: CastSettings) -> Cast:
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
    mark = _settled_mark(source) or source.habit(DECIMAL) or "."
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return array.cast(_FLOAT), None
    if unit := source.column.unit:
        unit = "".join(f"\\x{{{ord(letter):x}}}" for letter in unit)
        beside = rf"(?i)(\d)\pZ*{unit}(\)?\s*)$|^([-+(<>=≤≥ ]*){unit}\pZ*([-\d])"
        array = pc.replace_substring_regex(array, beside, r"\1\2\3\4", max_replacements=1)
    # Arrow reads the plain numbers, so that a few odd cells do not slow a whole column down.
    simple = pc.match_substring_regex(array, r"^-?\d+$" if mark == "?" else rf"^-?\d+([{mark}]\d+)?$")
    odd, bad = parse_each(pc.if_else(simple, None, array), source, lambda text: _parse(text, source), _FLOAT)
    return pc.coalesce(pc.replace_substring(pc.if_else(simple, array, None), ",", ".").cast(_FLOAT), odd), bad


def _settled_mark(source: CastSettings) -> str | None:
    """A file that plainly writes its numbers another way than the contract says is read its own way."""
    shown = source.habit(FIRM) and source.habit(DECIMAL)
    if shown and source.reading.decimal not in (None, shown):
        return None if shown == "?" else shown
    return source.reading.decimal


def _parse(text: str, source: CastSettings) -> Any:
    if text.lower() in ("true", "false"):
        return float(TRUTHS[text.lower()])
    if re.fullmatch(r"(?i)[+-]?inf(inity)?", text):
        return float(text)
    text = text if text.isascii() else text.translate(_TYPOGRAPHY)
    if _ZERO.fullmatch(text):
        return 0.0
    bound = _BOUND.fullmatch(text)
    number = _number(bound["number"] or bound["first"] if bound else text, source)
    if number is None:
        return UNREADABLE
    if bound:
        # The nearest number beyond the bound that has as many decimals: "> 89" is 90, and "<1.8" is 1.7.
        step = Decimal(1).scaleb(int(number.as_tuple().exponent))
        number += step * (bool(bound["above"]) - bool(bound["below"]))
        source.has_bounds = True
    return float(number)


def _number(text: str, source: CastSettings) -> Decimal | None:
    text = _CURRENCY.sub(r"\1", text)
    if text[-1:] == "-":
        text = "-" + text[:-1]
    if text[:1] == "(" and text[-1:] == ")":
        text = "-" + _CURRENCY.sub(r"\1", text[1:-1])
    for mark in _settled_mark(source) or _possible_marks(text, source):
        if _PATTERNS[mark].match(text) and not re.search(r"[eE][+-]?\d{5}", text):
            with suppress(ArithmeticError):
                return Decimal(re.sub("[, ']" if mark == "." else "[. ']", "", text).replace(",", "."))
    return None


def _possible_marks(text: str, source: CastSettings) -> str:
    if not re.match(_EITHER_WAY, text):
        return ".,"
    habit = source.habit(DECIMAL)
    if "." in text and habit == "":
        return "."
    if habit == "." or (habit == "," and ("," in text or source.habit(FIRM))):
        return habit
    example = "1,234" if "," in text else "1.234"
    raise FileError(
        f"column {source.field.name!r} has numbers written like {example}, which is ambiguous: the mark may set off "
        'thousands or decimals. Name the decimal mark with `reading: {decimal: "."}` or `reading: {decimal: ","}`.'
    )
