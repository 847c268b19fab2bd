"""Effects of many-valued categories and of combinations of columns, such as a route, which trees are slow to find.

Each is a table of what the other single columns and the earlier combinations leave unexplained. Its cells are ratios of
sums, so they can learn from any number of rows. A training row's value comes from the other folds' rows, so it never
holds that row's own outcome. `combination_search.py` chooses the columns.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy.special import expit

from mlpipe.estimators.base import Batch
from mlpipe.features.categories import FOLDS
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_FEWEST_ROWS_A_CELL = 3
"""The effect of fewer would give away their outcomes."""


@stored
@dataclass(frozen=True)
class Combination:
    columns: list[int]
    """Places in `Encoded.sources`."""
    sizes: list[int]
    cells: np.ndarray
    """Those that have an effect."""
    effects: np.ndarray
    buckets: int = 0
    """If there are too many cells to list, they are hashed into this many, and `sizes` are the hash's multipliers."""

    @property
    def size(self) -> int:
        return self.buckets or prod(self.sizes)

    @cached_property
    def table(self) -> np.ndarray:
        table = np.zeros(self.size, np.float32)
        table[self.cells] = self.effects
        return table

    def with_table(self, table: np.ndarray) -> "Combination":
        kept = np.flatnonzero(table)
        return replace(self, cells=kept.astype(np.int32), effects=table[kept].astype(np.float32))

    def cells_of(self, codes: dict[int, np.ndarray]) -> np.ndarray:
        cells = codes[self.columns[0]].astype(np.intp)
        for place, size in zip(self.columns[1:], self.sizes[1:], strict=True):
            cells = cells * size + codes[place]
            cells = cells % self.buckets if self.buckets else cells
        return cells


@stored
@dataclass(frozen=True)
class Response:
    """What the effects are of: one class's log-odds, or a standardised number."""

    label: int | None
    center: float = 0.0
    scale: float = 1.0

    def of(self, y: np.ndarray) -> np.ndarray:
        return (y - self.center) / self.scale if self.label is None else (y == self.label).astype(float)

    def errors_and_slopes(self, y: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a sum of effects leaves of each row's outcome, and how fast that changes with the sum."""
        if self.label is None:
            return y - total, np.ones(len(y))
        expected = expit(total)
        return y - expected, expected * (1 - expected)

    def damped(self, steps: np.ndarray) -> np.ndarray:
        """A long Newton step in log-odds overshoots."""
        return steps if self.label is None else np.arcsinh(steps)


@stored
@dataclass(frozen=True)
class Additive:
    """A sum of effects, fitted to a sample. The tables of all rows are measured against it."""

    response: Response
    intercept: float
    background: list[Combination]
    """Single columns that trees learn by themselves."""
    terms: list[Combination]
    """The many-valued categories, then the combinations."""
    priors: list[float]

    def __bool__(self) -> bool:
        return bool(self.terms)

    def sum_rows(self, rows: Batch) -> list[np.ndarray]:
        """For each term, by [rows or errors or slopes, fold, cell]."""
        if not self.terms:
            return []
        assert rows.x.folds is not None
        codes, y, sums = codes_for([*self.background, *self.terms], rows.x), self.response.of(rows.y), []
        singles = [each for each in (*self.background, *self.terms) if len(each.columns) == 1]
        total = sum((each.table[each.cells_of(codes)] for each in singles), np.full(len(y), self.intercept))
        for term in self.terms:
            cells, (errors, slopes) = term.cells_of(codes), self.response.errors_and_slopes(y, total)
            if len(term.columns) == 1:  # Its own effect is in the total already.
                errors += slopes * term.table[cells]
            else:
                total += term.table[cells]
            places, amounts = rows.x.folds * term.size + cells, (None, rows.weight * errors, rows.weight * slopes)
            by_cell = [np.bincount(places, each, FOLDS * term.size).astype(np.float32) for each in amounts]
            sums.append(np.reshape(by_cell, (3, FOLDS, -1)))
        return sums

    def learn(self, sums: list[np.ndarray], x: Encoded) -> tuple[list[Combination], np.ndarray]:
        """The combinations as the summed rows have them, and the cross-fitted `effects_of` them for training rows."""
        codes = codes_for(self.terms, x)
        tables: list[np.ndarray] = []
        for term, prior, by_fold in zip(self.terms, self.priors, sums, strict=True):
            whole = by_fold.sum(axis=1, keepdims=True)
            counts, errors, slopes = np.concatenate([whole - by_fold, whole], axis=1)
            cells = term.cells_of(codes)
            # The errors were measured with the sample's effects of the combination's parts. Those have since moved.
            for part, table in zip(self.terms, tables, strict=False):
                if set(part.columns) < set(term.columns):
                    within = np.full(term.size, -1)
                    within[cells] = part.cells_of(codes)
                    errors -= slopes * (table - part.table)[:, within] * (within >= 0)
            effects = errors / (slopes.clip(0) + prior) * (counts >= _FEWEST_ROWS_A_CELL)
            tables.append(effects if len(term.columns) == 1 else self.response.damped(effects))
        pairs = list(zip(self.terms, tables, strict=True))
        values = [table[x.folds, term.cells_of(codes)] for term, table in pairs]
        return [term.with_table(table[FOLDS]) for term, table in pairs], _with_sum(values, len(x))


def effects_of(found: list[Combination], x: Encoded) -> np.ndarray:
    """A column for each combination, and one for their sum."""
    codes = codes_for(found, x)
    return _with_sum([each.table[each.cells_of(codes)] for each in found], len(x))


def codes_for(found: list[Combination], x: Encoded) -> dict[int, np.ndarray]:
    return {place: x.code(place) for place in {place for each in found for place in each.columns}}


def _with_sum(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack([*columns, sum(columns)]).astype(np.float32) if columns else np.zeros((rows, 0), np.float32)
