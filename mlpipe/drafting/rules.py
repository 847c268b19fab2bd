"""Draft rules that tomorrow's ordinary data passes and gross errors do not."""

import math
import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from mlpipe.drafting.drafted import Drafted
from mlpipe.io.categories import folded_value, loose_text

_MAX_MISSING = 0.3
_MOST_SPELLINGS = 100
MERGED = "`values` merges spellings that differ only in case or a full stop; add any that are to come"
PADDED, PADDED_OR_WORDS = r"^0\d+$", r"^0\d+$|[^\W\d]"
_BELOW_CODE = 90_000  # 99999 is the commonest code for "unknown"
_SIGNED_WORDS = {
    *("balance", "change", "delay", "delta", "diff", "growth", "lat", "latitude", "lon", "longitude", "margin"),
    *("net", "profit", "return", "temp", "temperature"),
}
_OPEN_WORDS = {
    *("batch", "branch", "brand", "campaign", "city", "clinic", "country", "hospital", "model", "month", "product"),
    *("provider", "quarter", "region", "season", "shop", "site", "source", "state", "store", "vendor", "version"),
    *("year", "yr"),
}


def require(column: Drafted) -> None:
    if not column.cells.null_count:
        column.settings |= {"required": True, "max_missing": _MAX_MISSING}


def bound(column: Drafted) -> None:
    if column.type not in ("number", "integer") or column.distinct < 2:
        return
    values = column.present.to_numpy()
    low, high = float(values.min()), float(values.max())
    if max(-low, high) > 1e15:
        return
    reach = max(high - low, -low, high) * _headroom(values)
    if (values == np.floor(values)).all():
        reach = max(reach, 100)  # months 1 and 2 say nothing about month 12
    signed = low < 0 or _SIGNED_WORDS.intersection(column.words)
    column.settings["minimum"] = -_round_up(reach - min(low, 0)) if signed else 0
    if not (column.distinct > 20 and (np.diff(values) >= 0).all()):  # a running total has no ceiling
        maximum = _round_up(max(high, 0) + reach)
        column.settings["maximum"] = min(maximum, _BELOW_CODE) if high * 10 <= _BELOW_CODE else maximum
    _remark_on_codes(column, values)


def close(column: Drafted) -> None:
    """List the values of a few well-filled choices that recur all through the data."""
    if column.type != "category" or column.distinct > 18 or column.is_named_as_code:
        return
    counts = Counter({pair["values"]: pair["counts"] for pair in pc.value_counts(column.present).to_pylist()})
    commonest = {loose_text(text): text for text, _ in reversed(counts.most_common())}
    rows = Counter[str]()
    for text, count in counts.items():
        rows[loose_text(text)] += count
    if not 2 <= len(rows) <= 6 or min(rows.values()) < max(30, len(column.present) / 50):
        return
    codes = np.asarray(column.present.dictionary_encode().indices)
    recurs = all(len(np.unique(part)) >= len(rows) for part in np.array_split(codes, 3))
    # Spellings that are all common, such as "a" and "A", may well be different things.
    merges_rare_only = all(
        count < rows[loose_text(t)] / 4 for t, count in counts.items() if t not in commonest.values()
    )
    if recurs and merges_rare_only and not _OPEN_WORDS.intersection(column.words):
        column.settings["values"] = sorted(commonest.values())
        column.settings.pop("spellings", None)


def commonest_spellings(column: Drafted) -> dict[str, str]:
    """By folded value."""
    return {folded_value(text): text for text, _ in reversed(Counter(column.present.to_pylist()).most_common())}


def merge_full_stops(column: Drafted) -> None:
    """Under `spellings`, which leaves a feature open to new values unless `close` then lists them all."""
    texts = column.present.unique().to_pylist() if column.type == "category" else []
    stopped = {folded_value(text) for text in texts if text.endswith(".")}
    if stopped and (twins := stopped & {folded_value(text) for text in texts if not text.endswith(".")}):
        commonest = commonest_spellings(column)
        column.retype(**column.settings | {"spellings": sorted(commonest[twin] for twin in twins)})
        column.remarks.append("spellings that differ only in case or a full stop are merged into the one listed")


def keep_spellings(column: Drafted, pattern: str) -> None:
    """List few values, if any matches, so that F or 2134 in a later file is not a value beside f or 02134."""
    if column.type == "category" and "values" not in column.settings and column.distinct <= _MOST_SPELLINGS:
        spellings = sorted(column.present.unique().to_pylist())
        if any(re.search(pattern, text) for text in spellings):
            column.settings["spellings"] = spellings


def _headroom(values: np.ndarray) -> int:
    """How many times its size a column may outgrow what was seen: more with a long tail or few rows."""
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95])
    short_tailed = np.abs(values - middle).max() <= 2 * (high - low)
    return (3 if len(values) >= 200 else 10) * (1 if short_tailed else 10)


def _round_up(number: float) -> float:
    """Up to one significant digit.

    >>> _round_up(271), _round_up(0.012)
    (300, 0.02)
    """
    exponent = math.floor(math.log10(number))
    digit = math.ceil(float(f"{number:.15e}".partition("e")[0]))
    return digit * 10**exponent if exponent >= 0 else float(f"{digit}e{exponent}")


def _remark_on_codes(column: Drafted, values: np.ndarray) -> None:
    for extreme in (values.min(), values.max()):
        others = np.abs(values[values != extreme])
        if re.fullmatch(r"-?9{3,}|-99", f"{extreme:.15g}") and abs(extreme) > 2 * others.max():
            column.remarks.append(f"if {extreme:.0f} is a code for unknown, add missing_values: [{extreme:.0f}]")
