"""Effects of combinations of columns, such as a route or a day of the year, which trees are slow to find.

Each is a table of the mean outcome that single columns and earlier combinations leave unexplained. A training row's
value comes from the other folds' rows, so it never holds that row's own outcome.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np
from scipy.special import expit, logit

from mlpipe.estimators.base import Batch
from mlpipe.features.categories import FOLDS
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_MOST_COLUMNS, _MOST_COMBINATIONS, _LONGEST, _MOST_CELLS = 16, 12, 4, 1_000_000
_FEWEST_ROWS, _ROWS_TO_SEARCH = 2000, 250_000
_FEWEST_LEVELS = 10
"""Trees find the combinations of smaller categories by themselves."""
_FEWEST_ROWS_A_CELL = 3
"""The effect of fewer would give away their outcomes."""
_SMALLEST_GAIN, _STANDARD_ERRORS = 0.0015, 4

Columns = tuple[int, ...]
"""Places in `Encoded.sources`."""


@stored
@dataclass(frozen=True)
class Combination:
    columns: list[int]
    sizes: list[int]
    cells: np.ndarray
    """Those that have an effect."""
    effects: np.ndarray

    @cached_property
    def table(self) -> np.ndarray:
        table = np.zeros(prod(self.sizes), np.float32)
        table[self.cells] = self.effects
        return table


def effects_of(found: list[Combination], x: Encoded) -> np.ndarray:
    """A column for each combination, and one for their sum."""
    codes = {place: _code(x, place) for place in {place for each in found for place in each.columns}}
    return _with_sum([each.table[_cells([codes[i] for i in each.columns], each.sizes)] for each in found], len(x))


def find_combinations(rows: Batch, classes: int, barred: Collection[str] = ()) -> tuple[list[Combination], np.ndarray]:
    """The combinations that explain most, and the training rows' cross-fitted `effects_of` them.

    Of several classes, they are of the commonest. None has a `barred` column in it.
    """
    x, weight, is_class = rows.x, rows.weight, classes > 0
    y = (rows.y == np.bincount(rows.y).argmax() if classes > 2 else rows.y).astype(float)
    sizes = [len(scale.edges) + 2 for scale in x.scales] + [levels.size for levels in x.categories]
    large = {len(x.scales) + i for i, levels in enumerate(x.categories) if len(levels.names) >= _FEWEST_LEVELS}
    if not large or len(x) < _FEWEST_ROWS or x.folds is None:
        return [], _with_sum([], len(x))
    codes, weight, few = x.binned(), weight / weight.mean(), slice(_ROWS_TO_SEARCH)
    left = (y - np.average(y, weights=weight)) / (y.std() or 1)
    strength = [
        _gain(column[few], size, left[few], weight[few], 1)[0] for column, size in zip(codes, sizes, strict=True)
    ]
    usable = [place for place, source in enumerate(x.sources) if place >= len(x.scales) or not source.part]
    allowed = [place for place in usable if x.sources[place].column not in barred]
    places = sorted(allowed, key=lambda place: (place not in large, -strength[place]))[:_MOST_COLUMNS]
    strongest = sorted(usable, key=lambda place: -strength[place])[: 2 * _MOST_COLUMNS]
    left = _unexplained([codes[place] for place in strongest], y, weight, is_class)

    def gain(columns: Columns) -> tuple[float, float]:
        shape = [sizes[place] for place in columns]
        cells = _cells([codes[place][few] for place in columns], shape)
        return _gain(cells, prod(shape), left[few], weight[few], len(left) / len(cells))

    def offered(options: list[Columns]) -> dict[Columns, float]:
        return {each: gain(each)[0] for each in options if prod(sizes[place] for place in each) <= _MOST_CELLS}

    gains = offered([pair for pair in combinations(sorted(places), 2) if large.intersection(pair)])
    found: list[Combination] = []
    values, tried = [], set(gains)
    while (
        gains and len(found) < _MOST_COMBINATIONS and gains[best := max(gains, key=gains.__getitem__)] > _SMALLEST_GAIN
    ):
        del gains[best]
        now, prior = gain(best)
        if (
            now < max(gains.values(), default=0) / 2 or now <= _SMALLEST_GAIN
        ):  # An earlier one has explained much of it.
            gains[best] = now
            continue
        shape = [sizes[place] for place in best]
        cells = _cells([codes[place] for place in best], shape)
        tables = _tables(x.folds * prod(shape) + cells, prod(shape), left, weight, prior)
        kept = np.flatnonzero(tables[FOLDS])
        found.append(Combination(list(best), shape, kept.astype(np.int32), tables[FOLDS, kept]))
        values.append(tables[x.folds, cells])
        left = left - tables[FOLDS, cells]
        longer = {tuple(sorted({*best, place})) for place in places if len(best) < _LONGEST} - tried
        gains, tried = gains | offered(sorted(longer)), tried | longer
    return found, _with_sum(values, len(x))


def _code(x: Encoded, place: int) -> np.ndarray:
    """One entry of `binned`."""
    if place >= len(x.scales):
        return x.codes[:, place - len(x.scales)]
    return replace(x, scales=[x.scales[place]], numbers=x.numbers[:, [place]], codes=x.codes[:, :0]).binned()[0]


def _unexplained(codes: list[np.ndarray], y: np.ndarray, weight: np.ndarray, is_class: bool) -> np.ndarray:
    """What a sum of one effect for each column leaves over. For a class that sum is of log-odds."""
    mean = np.average(y, weights=weight)
    total = np.full(len(y), logit(mean) if is_class else mean)
    for column in codes * 3:
        expected = expit(total) if is_class else total
        slopes = weight * expected * (1 - expected) if is_class else weight
        steps = np.bincount(column, weight * (y - expected)) / (np.bincount(column, slopes) + (2 if is_class else 10))
        total += (steps.clip(-1.5, 1.5) if is_class else steps)[column]
    return (y - (expit(total) if is_class else total)) / (y.std() or 1)


def _cells(codes: list[np.ndarray], sizes: list[int]) -> np.ndarray:
    cells = codes[0].astype(np.intp)
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        cells = cells * size + column
    return cells


def _gain(cells: np.ndarray, size: int, left: np.ndarray, weight: np.ndarray, growth: float) -> tuple[float, float]:
    """The variance that these cells would explain in new rows, given `growth` times these rows to learn from.

    Also how many rows' worth of no effect each cell is shrunk by. Both follow from how much more alike the rows of
    one cell are than chance makes them.
    """
    amounts = weight * left
    rows, sums, squares = (np.bincount(cells, each, size) for each in (weight, amounts, amounts**2))
    shared = np.flatnonzero(rows > weight.max(initial=1))
    rows, products = rows[shared], (sums[shared] ** 2 - squares[shared]) / rows[shared]
    noise, excess = float(amounts @ left / len(left)), products.sum()
    if excess <= _STANDARD_ERRORS * np.sqrt(2 * ((squares[shared] / rows) ** 2).sum()):
        return 0.0, np.inf
    signal = excess / (rows - 1).sum()
    return float(signal * (rows * rows / (rows + noise / signal / growth)).sum() / rows.sum()), max(noise / signal, 2)


def _tables(cells: np.ndarray, size: int, left: np.ndarray, weight: np.ndarray, prior: float) -> np.ndarray:
    """By [fold, cell]: the effect without that fold's rows. The last has all rows."""
    by_fold = (
        np.bincount(cells, each, FOLDS * size).reshape(FOLDS, size).astype(np.float32)
        for each in (None, weight, weight * left)
    )
    counts, rows, sums = (np.vstack([each.sum(0) - each, each.sum(0)]) for each in by_fold)
    return np.where(counts >= _FEWEST_ROWS_A_CELL, sums / (rows + np.float32(prior)), np.float32(0))


def _with_sum(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack([*columns, sum(columns)]).astype(np.float32) if columns else np.zeros((rows, 0), np.float32)
