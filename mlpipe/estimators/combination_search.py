"""Choose, on a sample, the categories and combinations of columns whose effects boosting is given."""

from collections.abc import Collection
from itertools import combinations
from math import prod

import numpy as np
from scipy.special import logit

from mlpipe.estimators.base import Batch
from mlpipe.estimators.combinations import Combination, EffectPlan, Response

_MOST_COLUMNS, _MOST_SINGLES, _MOST_COMBINATIONS, _LONGEST = 16, 6, 12, 4
_MOST_CELLS, _MOST_CELLS_IN_ALL, _CELLS_A_ROW = 1_000_000, 3_000_000, 4
_FEWEST_ROWS, _ROWS_TO_SEARCH = 2000, 250_000
_FEWEST_LEVELS = 10
"""Trees find the combinations of smaller categories by themselves."""
_SMALLEST_GAIN, _STANDARD_ERRORS = 0.0007, 4
_ROUNDS, _WEAK_PRIOR = 3, 10

Columns = tuple[int, ...]
"""Places in `Encoded.sources`."""


def find_combinations(rows: Batch, classes: int, barred: Collection[str] = (), all_rows: int = 0) -> EffectPlan:
    """Those that will explain most once they have learned from `all_rows`. None has a `barred` column in it.

    Of several classes, they are of the commonest.
    """
    x = rows.x
    levels = dict(enumerate(x.categories, len(x.scales)))
    large = {place for place, each in levels.items() if len(each.names) >= _FEWEST_LEVELS}
    if not large or len(x) < _FEWEST_ROWS or x.folds is None:
        return EffectPlan(Response(None), 0.0, [], [], [])
    search = _Search(rows, classes, max(all_rows, len(x)))
    usable = [place for place, source in enumerate(x.sources) if place in levels or not source.part]
    strongest = sorted(usable, key=lambda place: -search.gain((place,))[0])
    many_valued = {place for place, each in levels.items() if each.is_many_valued}
    background = search.fit_background([place for place in strongest if place not in many_valued][: 2 * _MOST_COLUMNS])
    allowed = [place for place in strongest if x.sources[place].column not in barred]
    found = search.add_singles([place for place in allowed if place in many_valued])
    found += search.add_combinations(sorted(allowed, key=lambda place: place not in large)[:_MOST_COLUMNS], large)
    terms, priors = [search.empty(columns) for columns, _ in found], [prior * search.slope for _, prior in found]
    return EffectPlan(search.response, search.intercept, background, terms, priors)


class _Search:
    """A sum of effects as it grows. A prior is how many rows' worth of no effect each cell is shrunk by."""

    def __init__(self, rows: Batch, classes: int, all_rows: int) -> None:
        label = 1 if classes == 2 else int(np.bincount(rows.y).argmax()) if classes else None
        self.response = Response(label, float(rows.y.mean()), float(rows.y.std()) or 1.0)
        self.y, self.weight, self.all_rows = self.response.of(rows.y), rows.weight / rows.weight.mean(), all_rows
        mean = float(np.average(self.y, weights=self.weight))
        self.intercept = float(logit(np.clip(mean, 1e-9, 1 - 1e-9))) if classes else mean
        self.slope = max(mean * (1 - mean), 1e-9) if classes else 1.0
        self.total = np.full(len(rows), self.intercept)
        self.codes, self.sizes = dict(enumerate(rows.x.binned())), rows.x.code_counts
        # Not the first rows: a sample that favours rare classes has their surplus at its end.
        self.few = np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_TO_SEARCH)).round().astype(np.intp)
        self.few_codes = {place: codes[self.few] for place, codes in self.codes.items()}
        self._measure()

    def fit_background(self, places: list[int]) -> list[Combination]:
        return self._fit_together(dict.fromkeys(places, _WEAK_PRIOR))

    def add_singles(self, places: list[int]) -> list[tuple[Columns, float]]:
        """Each with its prior. One that only repeats an earlier one, as a name does its code, is left out."""
        priors: dict[int, float] = {}
        before = self.total.copy()
        for place in places:
            gain, prior = self.gain((place,))
            if gain > _SMALLEST_GAIN and len(priors) < _MOST_SINGLES:
                priors[place] = prior
                self._fit(self.empty((place,)), prior)
        self.total = before
        self._measure()
        self._fit_together(priors)
        return [((place,), prior) for place, prior in priors.items()]

    def add_combinations(self, places: list[int], large: set[int]) -> list[tuple[Columns, float]]:
        """The best one at a time, each with its prior. One that is taken is then offered with each further column."""
        pairs: list[Columns] = [pair for pair in combinations(sorted(places), 2) if large.intersection(pair)]
        gains, tried = {pair: self.gain(pair)[0] for pair in pairs}, set(pairs)
        found: list[tuple[Columns, float]] = []
        cells = 0
        while gains and len(found) < _MOST_COMBINATIONS and cells < _MOST_CELLS_IN_ALL:
            best = max(gains, key=gains.__getitem__)
            if gains.pop(best) <= _SMALLEST_GAIN:
                break
            now, prior = self.gain(best)
            if now < max(gains.values(), default=0) / 2 or now <= _SMALLEST_GAIN:  # An earlier one explains much of it.
                gains[best] = now
                continue
            found.append((best, prior))
            cells += self._fit(self.empty(best), prior).size
            longer = {tuple(sorted({*best, place})) for place in places if len(best) < _LONGEST} - tried
            gains, tried = gains | {each: self.gain(each)[0] for each in sorted(longer)}, tried | longer
        return found

    def gain(self, columns: Columns) -> tuple[float, float]:
        """The share of the variance that these cells would explain in new rows, and their prior.

        Both follow from how much more alike the rows of one cell are than chance makes them.
        """
        cells = self.empty(columns).cells_of(self.few_codes)
        weight, left = self.weight[self.few], self.errors[self.few] / self.slope**0.5
        amounts = weight * left
        rows, sums, squares = (np.bincount(cells, each) for each in (weight, amounts, amounts**2))
        shared = np.flatnonzero(np.bincount(cells) > 1)
        shared = shared[rows[shared] > 1]
        rows, products = rows[shared], (sums[shared] ** 2 - squares[shared]) / rows[shared]
        noise, excess = float(amounts @ left / len(left)), products.sum()
        if excess <= _STANDARD_ERRORS * np.sqrt(2 * ((squares[shared] / rows) ** 2).sum()):
            return 0.0, np.inf
        signal, others = excess / (rows - 1).sum(), (rows - 1) * self.all_rows / len(cells)
        return float(signal * rows @ (others / (others + noise / signal)) / weight.sum()), max(noise / signal, 2)

    def empty(self, columns: Columns) -> Combination:
        sizes, most = [self.sizes[place] for place in columns], min(_MOST_CELLS, _CELLS_A_ROW * self.all_rows)
        nothing = np.zeros(0, np.int32), np.zeros(0, np.float32)
        if len(columns) == 1 or prod(sizes) <= most:
            return Combination(list(columns), sizes, *nothing)
        # The golden ratio spreads neighbouring codes most evenly.
        return Combination(list(columns), [int(0.6180339887 * most)] * len(columns), *nothing, buckets=most | 1)

    def _fit_together(self, priors: dict[int, float]) -> list[Combination]:
        """So that no column is credited with what another explains."""
        singles = {place: self.empty((place,)) for place in priors}
        for place in [*priors] * _ROUNDS:
            singles[place] = self._fit(singles[place], priors[place])
        return list(singles.values())

    def _fit(self, term: Combination, prior: float) -> Combination:
        """One Newton step for its effects, which then count in the total."""
        cells = term.cells_of(self.codes)
        errors, slopes = (np.bincount(cells, self.weight * each, term.size) for each in (self.errors, self.slopes))
        steps = (errors + slopes * term.table) / (slopes + prior * self.slope) - term.table
        # A long Newton step in log-odds overshoots.
        fitted = term.with_table(term.table + (steps if self.response.label is None else np.arcsinh(steps)))
        self.total += (fitted.table - term.table)[cells]
        self._measure()
        return fitted

    def _measure(self) -> None:
        self.errors, self.slopes = self.response.errors_and_slopes(self.y, self.total)
