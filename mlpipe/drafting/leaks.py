"""Find columns that give the target away.

Strength alone does not tell a leak from an honest predictor. A leak is a column that settles the target all but
exactly, or that splits off a class without exceptions, as bookkeeping does and measurement does not.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

_FEWEST_ROWS = 20
_ALL_BUT_EXACT = 0.98
_STRONG = 0.85


@dataclass(frozen=True)
class Finding:
    reason: str
    is_leak: bool = True


def find_leak(cells: pa.Array, target: pa.Array, is_class: bool) -> Finding | None:
    """Both arrays are cast, and the target has no gaps."""
    if len(cells) < _FEWEST_ROWS:
        return None
    missing = np.asarray(cells.is_null())
    values, ordered = _as_numbers(cells)
    truth = _as_numbers(target)[0]
    classes = np.unique(truth, return_inverse=True)[1] if is_class else _at_commonest(truth).astype(int)
    if _marks_a_class(missing, classes):
        return Finding("gives the target away by being missing or filled")
    is_amount = ordered and (missing.any() or len(np.unique(values)) > 2)
    if is_amount and _marks_a_class(missing | (values == 0), classes):
        return Finding("gives the target away by being missing, zero or filled")
    if np.count_nonzero(~missing) < _FEWEST_ROWS:
        return None
    values, truth, classes = values[~missing], truth[~missing], classes[~missing]
    return _by_class(values, ordered, classes) if is_class else _by_amount(values, ordered, truth)


def _by_class(values: np.ndarray, ordered: bool, classes: np.ndarray) -> Finding | None:
    counts = np.bincount(classes)
    if len(classes) - counts.max() < 5:
        return None
    skill = _class_skill(_cells(values, ordered), classes)
    if skill >= _ALL_BUT_EXACT or (ordered and _is_banding(values, classes)):
        return Finding("gives the target away: its value all but settles the class")
    if len(counts) == 2 and _is_implied(_at_commonest(values), classes):
        return Finding("gives the target away: it nearly copies the target, and on one side without exception")
    return _caution(skill)


def _by_amount(values: np.ndarray, ordered: bool, truth: np.ndarray) -> Finding | None:
    if np.ptp(truth) == 0 or np.ptp(values) == 0:
        return None
    ranks = _ranks(truth)
    skill = _amount_skill(_cells(values, ordered), ranks)
    if ordered:
        skill = max(skill, np.corrcoef(_ranks(values), ranks)[0, 1] ** 2)
    if skill >= 0.997:
        return Finding("gives the target away: it is the target on another scale")
    bands = np.unique(values, return_inverse=True)[1]
    # Bands of the target meet; the groups of an honest cause that is merely strong overlap or lie far apart.
    if bands.max() < len(bands) / 10 and _is_banding(truth, bands) and _bands_meet(ranks, truth, bands):
        return Finding("gives the target away: it is the target cut into bands")
    return _caution(skill - 0.1)


def _caution(skill: float) -> Finding | None:
    if skill < _STRONG:
        return None
    return Finding("predicts the target very well alone; check that it is known at prediction time", is_leak=False)


def _marks_a_class(flag: np.ndarray, classes: np.ndarray) -> bool:
    """Whether one side of the flag holds a single class, and enough of it to matter."""
    totals = np.bincount(classes)
    base = totals / len(classes)
    for side in (flag, ~flag):
        rows = np.count_nonzero(side)
        if not _FEWEST_ROWS / 2 <= rows <= len(side) - _FEWEST_ROWS / 2:
            continue
        counts = np.bincount(classes[side], minlength=len(totals))
        top = counts.argmax()
        pure = 1 - counts[top] / rows <= 0.03 * (1 - base[top]) and base[top] ** rows < 1e-6
        # Rows that are all of the commonest class are ordinary: few children have diabetes.
        enough = counts[top] / totals[top] >= (0.2 if base[top] <= 0.5 else 0.9)
        if base[top] < 1 and ((pure and enough) or _agreement(side, classes == top) >= 0.8):
            return True
    return False


def _is_implied(flag: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the flag nearly copies a two-class target, and one class is all on one side of it."""
    if _agreement(flag, classes == 1) < 0.75:
        return False
    # With few rows in a class, an honest test may make no mistake on them by luck.
    flags = (flag[classes == 0], flag[classes == 1])
    return any(len(side) >= 100 and min(side.mean(), 1 - side.mean()) <= 0.002 for side in flags)


def _agreement(one: np.ndarray, other: np.ndarray) -> float:
    """The squared correlation of two flags."""
    p, q = one.mean(), other.mean()
    spread = p * (1 - p) * q * (1 - q)
    return float(((one & other).mean() - p * q) ** 2 / spread) if spread else 0.0


def _is_banding(numbers: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each class has a range of the numbers to itself."""
    shuffled = np.random.default_rng(0).permutation(len(numbers))  # the data's order must not break ties
    in_order = classes[shuffled[np.argsort(numbers[shuffled], kind="stable")]]
    return np.count_nonzero(np.diff(in_order)) == len(np.unique(classes)) - 1


def _bands_meet(ranks: np.ndarray, truth: np.ndarray, bands: np.ndarray) -> bool:
    order = np.argsort(ranks)
    steps = np.diff(truth[order])
    return bool(np.median(steps[np.diff(bands[order]) != 0]) <= 20 * np.median(steps[steps > 0]))


def _class_skill(cells: np.ndarray, classes: np.ndarray) -> float:
    """The share of the Brier score removed by predicting each row from the other rows in its cell."""
    kinds = classes.max() + 1
    pairs, pair_of_row, pair_rows = np.unique(cells * kinds + classes, return_inverse=True, return_counts=True)
    others, same = np.bincount(cells)[cells] - 1, pair_rows[pair_of_row] - 1
    squares = np.bincount(pairs // kinds, pair_rows.astype(float) ** 2)[cells] - 2 * same - 1
    unskilled = 1 - ((np.bincount(classes) / len(classes)) ** 2).sum()
    divisor = np.maximum(others, 1)
    return float(1 - np.where(others, 1 - 2 * same / divisor + squares / divisor**2, unskilled).mean() / unskilled)


def _amount_skill(cells: np.ndarray, truth: np.ndarray) -> float:
    """The share of the variance removed by predicting each row from the other rows in its cell."""
    others = np.bincount(cells)[cells] - 1
    guess = np.where(others, (np.bincount(cells, truth)[cells] - truth) / np.maximum(others, 1), truth.mean())
    return float(1 - ((guess - truth) ** 2).mean() / truth.var())


def _cells(values: np.ndarray, ordered: bool) -> np.ndarray:
    """Each distinct value is a cell, unless they are many numbers: then each quantile is."""
    distinct, cells = np.unique(values, return_inverse=True)
    most = min(256, len(values) // 5)
    return (_ranks(values) * most / len(values)).astype(int) if ordered and len(distinct) > most else cells


def _ranks(values: np.ndarray) -> np.ndarray:
    _, cells, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[cells]


def _at_commonest(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    return values == distinct[counts.argmax()]


def _as_numbers(cells: pa.Array) -> tuple[np.ndarray, bool]:
    """A number for each cell, and whether their order means anything."""
    if pa.types.is_nested(cells.type):
        return np.zeros(len(cells)), False
    if pa.types.is_string(cells.type):
        return cells.dictionary_encode().indices.to_numpy(zero_copy_only=False), False
    numbers = cells.view(pa.int64()) if pa.types.is_timestamp(cells.type) else cells
    return numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), True
