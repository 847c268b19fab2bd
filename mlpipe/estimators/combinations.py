"""Effects of many-valued categories and of combinations of columns, such as a route, which trees are slow to find.

Each is a table of what the columns of few values, and the combination's own parts, leave unexplained. Its cells are
ratios of sums, so they can learn from any number of rows. A training row's value is worked out from the other folds'
rows alone, so it never holds that row's own outcome. `combination_search.py` chooses the columns.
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


@stored
@dataclass(frozen=True)
class EffectPlan:
    """Which tables to learn, and the rough model whose errors they are of."""

    response: Response
    intercept: float
    background: list[Combination]
    """Single columns of few values. Any one row has next to no say in these."""
    terms: list[Combination]
    """The many-valued categories, then the combinations. They have no effects yet."""
    priors: list[float]

    def __bool__(self) -> bool:
        return bool(self.terms)

    def sum_rows(self, rows: Batch) -> list[np.ndarray]:
        """For each term, by [rows or errors or slopes, fold, cell]."""
        if not self.terms:
            return []
        assert rows.x.folds is not None
        codes, sums = codes_for([*self.background, *self.terms], rows.x), []
        total = sum((each.table[each.cells_of(codes)] for each in self.background), np.full(len(rows), self.intercept))
        errors, slopes = self.response.errors_and_slopes(self.response.of(rows.y), total)
        amounts = (None, rows.weight * errors, rows.weight * slopes)
        for term in self.terms:
            places = rows.x.folds * term.size + term.cells_of(codes)
            by_cell = [np.bincount(places, each, FOLDS * term.size).astype(np.float32) for each in amounts]
            sums.append(np.reshape(by_cell, (3, FOLDS, -1)))
        return sums

    def learn(self, sums: list[np.ndarray], sample: Batch) -> tuple[list[Combination], np.ndarray]:
        """The combinations as the summed rows have them, and the cross-fitted `effects_of` them for the sample.

        The sums do not say how the cells of two terms overlap, so the sample does.
        """
        terms, codes = self.terms, codes_for(self.terms, sample.x)
        cells = [term.cells_of(codes) for term in terms]
        tables = [np.zeros((FOLDS + 1, term.size), np.float32) for term in terms]
        singles = [place for place, term in enumerate(terms) if len(term.columns) == 1]
        for place in [*singles * (len(singles) > 1), *range(len(terms))]:
            parts = [other for other, term in enumerate(terms) if set(term.columns) < set(terms[place].columns)]
            others = [other for other in singles if other != place] if place in singles else parts
            whole = sums[place].sum(axis=1, keepdims=True)
            counts, errors, slopes = np.concatenate([whole - sums[place], whole], axis=1)
            for fold in range(FOLDS + 1 if others else 0):
                explained = np.sum([tables[other][fold][cells[other]] for other in others], axis=0)
                errors[fold] -= slopes[fold] * _means(cells[place], terms[place].size, explained, sample, fold)
            effects = errors / (slopes.clip(0) + self.priors[place])
            tables[place] = np.where((counts >= _FEWEST_ROWS_A_CELL) & ~np.isnan(effects), effects, np.float32(0))
        values = [table[sample.x.folds, own] for table, own in zip(tables, cells, strict=True)]
        learned = [term.with_table(table[FOLDS]) for term, table in zip(terms, tables, strict=True)]
        return learned, _with_sum(values, len(sample))


def _means(cells: np.ndarray, size: int, values: np.ndarray, sample: Batch, fold: int) -> np.ndarray:
    """By cell, and NaN for one that the sample lacks. The fold's own rows count only where there are no others."""
    weight = np.where(sample.x.folds == fold, 1e-9, sample.weight + 1e-6)
    with np.errstate(invalid="ignore"):
        return np.bincount(cells, weight * values, size) / np.bincount(cells, weight, size)


def effects_of(found: list[Combination], x: Encoded) -> np.ndarray:
    """A column for each combination, and one for their sum."""
    codes = codes_for(found, x)
    return _with_sum([each.table[each.cells_of(codes)] for each in found], len(x))


def codes_for(found: list[Combination], x: Encoded) -> dict[int, np.ndarray]:
    return {place: x.code(place) for place in {place for each in found for place in each.columns}}


def _with_sum(columns: list[np.ndarray], rows: int) -> np.ndarray:
    return np.column_stack([*columns, sum(columns)]).astype(np.float32) if columns else np.zeros((rows, 0), np.float32)
