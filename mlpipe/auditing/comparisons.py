"""Each group of a family against all other rows, or against a reference group."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr

from mlpipe.auditing.families import Family
from mlpipe.auditing.intervals import Interval, difference, divide, fisher, ratio, student
from mlpipe.auditing.measures import Estimate, Measure, Rate, estimate, measures_of, target_spread
from mlpipe.auditing.tally import Tally


@dataclass(frozen=True)
class Comparison:
    """How far one side falls short on one measure. Arrays run over groups and classes."""

    name: str
    measure: Measure
    is_ratio: bool
    inside: Estimate
    other: Estimate
    p_value: np.ndarray
    reverse: bool = False
    """Whether it asks if the other rows fall short of the group."""
    unit: float = 1.0

    @property
    def even(self) -> float:
        """The shortfall of two sides that are alike."""
        return float(self.is_ratio)

    @property
    def two_sided(self) -> bool:
        """A mean error that is too high is as bad as one that is too low."""
        return not (self.is_ratio or isinstance(self.inside, Rate))

    @cached_property
    def favoured(self) -> np.ndarray:
        """Where the side that is worse off is not the group but the rows that it is compared with."""
        if self.two_sided:
            return np.abs(self.inside.value) < np.abs(self.other.value)
        return np.full(self.inside.value.shape, self.reverse)

    @cached_property
    def shortfall(self) -> Interval:
        worse, better = (self.other, self.inside) if self.reverse else (self.inside, self.other)
        if self.is_ratio:
            return ratio(_errors(worse), _errors(better))
        if not self.two_sided:
            return difference(better.interval, worse.interval)
        gap = welch(worse, better)[0]
        size, margin = np.abs(gap.value), gap.high - gap.value
        return Interval(*(divide(end, self.unit) for end in (size, size - margin, size + margin)))


def compare(tally: Tally, family: Family, reference: int | None, both_ways: bool) -> Iterator[Comparison]:
    for name, measure in measures_of(tally).items():
        if not (measure.gap or measure.error_ratio):
            continue
        inside = estimate(tally, family, measure)
        other = estimate(tally, family, measure, others=True) if reference is None else inside.of_group(reference)
        if measure.gap and not isinstance(inside, Rate):
            above = welch(inside, other)[1]
            p_value = 2 * np.minimum(above, 1 - above)
            yield Comparison(name, measure, False, inside, other, p_value, unit=target_spread(tally))
            continue
        for reverse in (False, True) if both_ways else (False,):
            sides = (other, inside) if reverse else (inside, other)
            p_value = _fisher(*sides) if isinstance(inside, Rate) else welch(*sides)[1]
            if measure.gap:
                yield Comparison(name, measure, False, inside, other, p_value, reverse)
            if measure.error_ratio:
                yield Comparison(measure.error_ratio, measure, True, inside, other, p_value, reverse)


def welch(first: Estimate, second: Estimate) -> tuple[Interval, np.ndarray]:
    """First minus second, and the one-sided p-value that the first is the larger."""
    sides = (first, second)
    pooled = divide(sum(side.spread * (side.cases - 1) for side in sides), first.cases + second.cases - 2)
    # With skewed errors a small group often misses the long tail, and then its low variance fakes a difference.
    variances = [divide(np.maximum(side.spread, pooled), side.effective) for side in sides]
    variance, gap = variances[0] + variances[1], first.value - second.value
    shares = (divide(v, variance) ** 2 / np.maximum(s.effective - 1, 1) for v, s in zip(variances, sides, strict=True))
    freedom = np.where(variance == 0, 1, divide(1, sum(shares)))
    statistic = np.where((variance == 0) & (gap == 0), 0, divide(gap, np.sqrt(variance)))
    return student(gap, variance, freedom), stdtr(freedom, -statistic)


def _fisher(worse: Estimate, better: Estimate) -> np.ndarray:
    counts = [share * side.effective for side in (worse, better) for share in (side.value, 1 - side.value)]
    return np.where(np.isnan(worse.value + better.value), np.nan, fisher(*counts))


def _errors(side: Estimate) -> Interval:
    value, low, high = side.interval
    return Interval(1 - value, 1 - high, 1 - low) if isinstance(side, Rate) else side.interval
