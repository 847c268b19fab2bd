"""Intervals and tests, over whole arrays of groups. What cannot be estimated is NaN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, stdtrit

Z = 1.959963984540054
"""Every interval is two-sided, at 95%."""


class Interval(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def divide(top: ArrayLike, bottom: ArrayLike) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(top, bottom)


def wilson(hits: ArrayLike, cases: ArrayLike) -> Interval:
    """A rate with its Wilson interval. The counts need not be whole.

    >>> [round(float(end), 3) for end in wilson(8, 10)]
    [0.8, 0.49, 0.943]
    """
    rate, cases = divide(hits, cases), np.asarray(cases)
    centre = (rate * cases + Z**2 / 2) / (cases + Z**2)
    margin = Z * np.sqrt(cases * rate * (1 - rate) + Z**2 / 4) / (cases + Z**2)
    return Interval(rate, np.clip(centre - margin, 0, rate), np.clip(centre + margin, rate, 1))


def student(mean: np.ndarray, variance: np.ndarray, freedom: np.ndarray) -> Interval:
    """A mean's interval, from the variance of that mean."""
    margin = stdtrit(freedom, 0.975) * np.sqrt(variance)
    return Interval(mean, mean - margin, mean + margin)


def difference(first: Interval, second: Interval) -> Interval:
    """First minus second. From two Wilson intervals this is Newcombe's."""
    value = first.value - second.value
    return Interval(
        value,
        value - np.hypot(first.value - first.low, second.high - second.value),
        value + np.hypot(first.high - first.value, second.value - second.low),
    )


def ratio(top: Interval, bottom: Interval) -> Interval:
    """The ratio of two amounts that cannot be negative, by Donner and Zou's counterpart of `difference`."""
    return Interval(divide(top.value, bottom.value), _lowest_ratio(top, bottom), divide(1, _lowest_ratio(bottom, top)))


def _lowest_ratio(top: Interval, bottom: Interval) -> np.ndarray:
    low, product = np.maximum(top.low, 0), top.value * bottom.value
    lower, upper = low * (2 * top.value - low), bottom.high * (2 * bottom.value - bottom.high)
    root = np.sqrt(np.maximum(product**2 - lower * upper, 0))
    return np.where(lower + 0 * upper == 0, 0.0, divide(lower, product + root))


def fisher(hits: ArrayLike, misses: ArrayLike, other_hits: ArrayLike, other_misses: ArrayLike) -> np.ndarray:
    """The one-sided p-value of Fisher's exact test that the first rate is the lower. Counts are rounded.

    >>> fisher(1, 9, 11, 3).round(5).item()
    0.00138
    """
    table = np.rint(np.broadcast_arrays(hits, misses, other_hits, other_misses)).astype(float)
    a, b, c, d = np.nan_to_num(table).reshape(4, -1)
    # Always sum the tail that leads away from the mode, where the terms shrink quickly.
    above = a * d > b * c
    tail = _lower_tail(*np.where(above, [b - 1, a + 1, d + 1, c - 1], [a, b, c, d]))
    return np.clip(np.where(above, 1 - tail, tail), 0, 1).reshape(table.shape[1:])


def _lower_tail(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    margins = gammaln(np.array([a + b, c + d, a + c, b + d]) + 1).sum(axis=0)
    term = np.exp(margins - gammaln(np.array([a, b, c, d, a + b + c + d]) + 1).sum(axis=0))
    total, left, steps = term.copy(), np.flatnonzero(term > 0), np.arange(16)[:, None]
    while left.size:
        falling = np.maximum(a[left] - steps, 0) * np.maximum(d[left] - steps, 0)
        terms = term[left] * np.cumprod(falling / ((b[left] + steps + 1) * (c[left] + steps + 1)), axis=0)
        total[left] += terms.sum(axis=0)
        term[left] = terms[-1]
        left, steps = left[terms[-1] > 1e-12 * total[left]], steps + len(steps)
    return total


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values corrected for their number. NaN stands for a test that was not made.

    >>> holm(np.array([0.01, np.nan, 0.04])).tolist()
    [0.02, nan, 0.04]
    """
    flat = p_values.ravel()
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    corrected = np.full(flat.shape, np.nan)
    corrected[order] = np.minimum(np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1)), 1)
    return corrected.reshape(p_values.shape)
