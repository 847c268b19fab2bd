"""Raw columns as small codes, and the conditions on them from which slices are built."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_integer_dtype

FEWEST_ROWS = 30
CUTS = 20
FINE_CUTS = 200
MOST_VALUES = 30
MOST_DISTINCT = 200
LONGEST_VALUE = 60
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}
_DATES = {"date", "datetime"}
_CATEGORIES = {"string", "boolean", "categorical"}
_EPOCH = pd.Timestamp(0, unit="s")


@dataclass(frozen=True)
class Condition:
    """Holds where the column's code is from `first` to `last`."""

    column: str
    first: int
    last: int
    text: str = field(compare=False)


@dataclass(frozen=True)
class CodedColumn:
    codes: np.ndarray
    conditions: list[Condition]
    fine: np.ndarray | None = None
    """Numbers and dates only: codes for much narrower bands. 0 is missing, as in `codes`."""


def code_column(name: str, values: pd.Series) -> CodedColumn | None:
    """None for ids, free text, lists and whatever else makes no useful rule."""
    kind = infer_dtype(values)
    if is_datetime64_any_dtype(values) or kind in _DATES:
        moments = pd.to_datetime(values, utc=True).dt.tz_localize(None)
        return _code_numbers(name, ((moments - _EPOCH) / pd.Timedelta(days=1)).to_numpy(float), dates=True)
    if kind in _NUMBERS and not _is_row_number(name, values):
        return _code_numbers(name, values.to_numpy(float, na_value=np.nan), dates=False)
    return _code_categories(name, values) if kind in _CATEGORIES else None


def _is_row_number(name: str, values: pd.Series) -> bool:
    if not (is_integer_dtype(values) and values.is_unique):
        return False
    return name.lower().endswith("id") or float(values.max()) - float(values.min()) < 2 * len(values)


def _code_categories(name: str, values: pd.Series) -> CodedColumn | None:
    found, labels = pd.factorize(values)
    if len(labels) > MOST_DISTINCT:
        return None
    counts = np.bincount(found[found >= 0], minlength=len(labels))
    common = [i for i in np.argsort(-counts, kind="stable")[:MOST_VALUES] if len(str(labels[i])) <= LONGEST_VALUE]
    recode = np.append(np.full(len(labels), len(common) + 1), 0).astype(np.uint8)
    recode[common] = np.arange(1, len(common) + 1)
    conditions = [Condition(name, code, code, f"{name} = {labels[i]}") for code, i in enumerate(common, 1)]
    return CodedColumn(recode[found], [*conditions, _missing(name)])


def _code_numbers(name: str, values: np.ndarray, dates: bool) -> CodedColumn | None:
    known = np.sort(values[np.isfinite(values)])
    if len(known) == 0:
        return None
    distinct = np.unique(known)
    cuts = distinct[1:] if len(distinct) <= CUTS else _round_cuts(np.union1d(_quantiles(known, CUTS), distinct[1:2]))
    conditions = [_missing(name)]
    for code, cut in enumerate(cuts, 1):
        shown = str(_EPOCH + pd.Timedelta(seconds=round(cut * 86_400))) if dates else f"{cut + 0:.15g}"
        shown = shown.removesuffix(" 00:00:00")
        conditions.append(Condition(name, 1, code, f"{name} < {shown}"))
        conditions.append(Condition(name, code + 1, len(cuts) + 1, f"{name} >= {shown}"))
    return CodedColumn(_bands(values, cuts), conditions, _bands(values, _quantiles(known, FINE_CUTS)))


def _quantiles(ordered: np.ndarray, parts: int) -> np.ndarray:
    return np.unique(ordered[np.arange(1, parts) * len(ordered) // parts])


def _round_cuts(cuts: np.ndarray) -> np.ndarray:
    """Each cut with no more digits than tell it from its neighbours.

    >>> _round_cuts(np.array([17.83, 22.4, 61.27])).tolist()
    [18.0, 22.0, 60.0]
    """
    if len(cuts) < 2:
        return cuts
    room = np.minimum(np.diff(cuts, prepend=-np.inf), np.diff(cuts, append=np.inf))
    return np.unique([round(float(cut), int(np.ceil(-np.log10(gap)))) for cut, gap in zip(cuts, room, strict=True)])


def _bands(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    codes = np.ones(len(values), np.uint8)
    for cut in cuts:  # quicker than a binary search, which mispredicts its branches
        codes += values >= cut
    return codes * ~np.isnan(values)


def _missing(name: str) -> Condition:
    return Condition(name, 0, 0, f"{name} is missing")
