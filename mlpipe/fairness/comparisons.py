"""Each group of a family against all other rows, or against a reference group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from mlpipe.fairness.families import Family
from mlpipe.fairness.intervals import Interval, difference, divide, fisher, ratio, student
from mlpipe.fairness.measures import Estimate, Measure, estimate, measures_of, target_spread
from mlpipe.fairness.tally import Tally


@dataclass(frozen=True)
class Comparison:
    """How far one side falls short on one measure. Arrays run over groups and classes."""

    name: str
    measure: Measure
    is_ratio: bool
    own: Estimate
    other: Estimate
    shortfall: Interval
    p_value: np.ndarray
    favoured: np.ndarray
    """Where the side that falls short is not the group but the rows that it is compared with."""
    reverse: bool = False
    """Whether this is the second direction of a comparison that is also made the usual way round."""
    unit: float = 1.0

    @property
    def even(self) -> float:
        """The shortfall of two sides that are alike."""
        return float(self.is_ratio)

    def shortfall_against(self, value: np.ndarray) -> np.ndarray:
        """By how much rows with this value of the measure would fall short of the group."""
        own = self.own.value
        if self.measure.bottom == ("rows",):
            return divide(value, own) if self.is_ratio else divide(np.abs(own - value), self.unit)
        return divide(1 - value, 1 - own) if self.is_ratio else own - value


def compare(tally: Tally, family: Family, reference: int | None, both_ways: bool) -> Iterator[Comparison]:
    for name, measure in measures_of(tally).items():
        if not (measure.gap or measure.error_ratio):
            continue
        own = estimate(tally, family, measure)
        other = estimate(tally, family, measure, others=True) if reference is None else own.of_group(reference)
        if tally.kind == "errors" and measure.gap:
            yield _signed_means(name, measure, own, other, target_spread(tally))
            continue
        for reverse in (False, True) if both_ways else (False,):
            worse, better = (other, own) if reverse else (own, other)
            favoured = np.full(own.value.shape, reverse)
            if tally.kind == "errors":
                p_value, errors = _welch(worse, better)[1], ratio(worse.interval, better.interval)
            else:
                p_value, errors = _fisher(worse, better), ratio(_misses(worse), _misses(better))
            if measure.gap:
                gap = difference(better.interval, worse.interval)
                yield Comparison(name, measure, False, own, other, gap, p_value, favoured, reverse)
            if measure.error_ratio:
                yield Comparison(measure.error_ratio, measure, True, own, other, errors, p_value, favoured, reverse)


def _signed_means(name: str, measure: Measure, own: Estimate, other: Estimate, unit: float) -> Comparison:
    """Too high is as bad as too low, so the test is two-sided. The side nearer to no error is the favoured one."""
    gap, p_value = _welch(own, other)
    size, margin = np.abs(gap.value), gap.high - gap.value
    shortfall = Interval(*(divide(end, unit) for end in (size, size - margin, size + margin)))
    favoured = np.abs(own.value) < np.abs(other.value)
    two_sided = 2 * np.minimum(p_value, 1 - p_value)
    return Comparison(name, measure, False, own, other, shortfall, two_sided, favoured, unit=unit)


def _welch(first: Estimate, second: Estimate) -> tuple[Interval, np.ndarray]:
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


def _misses(rate: Estimate) -> Interval:
    value, low, high = rate.interval
    return Interval(1 - value, 1 - high, 1 - low)
