"""Standardising a number, and cutting it into bins."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from mlpipe.stored import stored

# Far past anything learned from, yet small enough that no product overflows float32.
FURTHEST = 1e6
_LARGEST = 1e100
"""Its square is still finite."""
_ROWS_FOR_BINS = 20_000
_CELLS_FOR_A_BLOCK = 2_000_000


@stored
@dataclass(frozen=True)
class NumberScale:
    column: str
    part: str
    center: float
    scale: float
    has_gaps: bool
    edges: np.ndarray
    """Between bins, in standardised units."""
    is_summary: bool = False
    """Of a text's words, for the algorithms that cannot take the words themselves."""

    def original(self, standardised: float) -> float:
        return standardised * self.scale + self.center


def standardise(values: np.ndarray, center: np.ndarray, scale: np.ndarray) -> np.ndarray:
    shifted = values - center
    shifted /= scale
    return np.clip(shifted, -FURTHEST, FURTHEST, out=shifted)


def cut(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many edges lie below each value; one more than all of them for NaN. For few edges this beats a search.

    >>> cut(np.array([0.0, 1.0, 9.0, np.nan]), np.array([1.0, 2.0])).tolist()
    [0, 0, 2, 3]
    """
    values = np.ascontiguousarray(values)
    bins = np.isnan(values).view(np.uint8) + np.uint8(len(edges))
    for edge in rounded_down(edges, values.dtype):
        bins -= (values <= edge).view(np.uint8)
    return bins


def rounded_down(thresholds: np.ndarray, kind: DTypeLike) -> np.ndarray:
    """In a narrower type. A value of that type is above the result exactly when it is above the threshold."""
    narrow = thresholds.astype(kind)
    return np.where(narrow > thresholds, np.nextafter(narrow, narrow.dtype.type(-np.inf)), narrow)


def fit_block(column: str, parts: list[str], matrix: np.ndarray) -> list[NumberScale]:
    """Numbers that are missing together and share a scale, so that a pixel that hardly varies stays unimportant.

    Only a number that varies far more than the rest, and would drown them, is scaled down further.
    """
    is_missing = np.isnan(matrix[:, 0])
    sample = matrix[np.flatnonzero(~is_missing)[: max(1000, _CELLS_FOR_A_BLOCK // len(parts))]].T.astype(float, "C")
    alone = [fit_number(column, part, values) for part, values in zip(parts, sample, strict=True)]
    shared = float(np.median([single.scale for single in alone if len(single.edges)] or [1]))
    scales = [max(shared, single.scale / 3) if len(single.edges) else shared for single in alone]
    block = [
        replace(single, scale=scale, edges=single.edges * single.scale / scale)
        for single, scale in zip(alone, scales, strict=True)
    ]
    return [replace(block[0], has_gaps=bool(is_missing.any())), *block[1:]]


def fit_number(column: str, part: str, values: np.ndarray) -> NumberScale:
    seen = values[~np.isnan(values)].clip(-_LARGEST, _LARGEST)
    has_gaps = len(seen) < len(values)
    if not len(seen):
        return NumberScale(column, part, 0.0, 1.0, has_gaps, np.zeros(0))
    tame = _without_wild_values(seen)
    center = float(tame.mean())
    scale = float(tame.std()) if tame.min() < tame.max() else 1.0
    edges = _edges((seen[:_ROWS_FOR_BINS] - center) / scale, bins=int(np.clip(len(seen) ** (1 / 3), 4, 24)))
    return NumberScale(column, part, center, scale, has_gaps, edges)


def _without_wild_values(values: np.ndarray) -> np.ndarray:
    """One 1e30 would otherwise set the scale, and leave every ordinary value the same in float32."""
    low, high = np.quantile(values[:_ROWS_FOR_BINS], [0.01, 0.99], method="nearest")
    reach = 10 * (high - low) or 1e100
    return np.clip(values, low - reach, high + reach)


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Half by rows and half by distinct values, so that a column of mostly zeros still gets bins above zero."""
    ordered = np.sort(values)
    distinct = np.unique(ordered)
    shares = np.linspace(0, 1, bins // 2 + 1)
    picked = np.concatenate([among[(shares * (len(among) - 1)).astype(int)] for among in (ordered, distinct)])
    below = np.unique(np.searchsorted(distinct, picked))
    below = below[below < len(distinct) - 1]
    return (distinct[below] + distinct[below + 1]) / 2
