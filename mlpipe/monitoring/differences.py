"""How large the difference between two samples' counts is, and whether chance could have made it."""

import numpy as np
from numpy.typing import ArrayLike

from mlpipe.auditing.intervals import fisher

MODERATE, LARGE = 0.1, 0.25
"""Of the population stability index."""


def stability_index(before: np.ndarray, after: np.ndarray, deviations: float = 3) -> float:
    """Less what chance gives at these sizes, up to so many deviations, so that a small batch is no drift."""
    size = max(len(before), len(after))
    counts = np.zeros((2, size))
    counts[0, : len(before)], counts[1, : len(after)] = before, after
    counts = counts[:, counts.any(axis=0)]
    totals, freedom = counts.sum(axis=1), counts.shape[1] - 1
    # One row, spread as both samples together are, keeps an empty bin from giving infinity.
    shares = (counts + counts.sum(axis=0) / totals.sum() + 1e-3) / (totals[:, None] + 1)
    index = ((shares[0] - shares[1]) * np.log(shares[0] / shares[1])).sum()
    by_chance = (freedom + deviations * np.sqrt(2 * freedom)) * (1 / totals).sum()
    return float(max(0.0, index - by_chance))


def chance_of_shares(before: ArrayLike, before_rows: float, after: ArrayLike, after_rows: float) -> float:
    """A p-value for "none of these shares has changed". It is exact, so it holds for a batch of any size."""
    before, after = np.atleast_1d(before, after)
    one, other = (before, before_rows - before), (after, after_rows - after)
    return float(2 * len(before) * min(fisher(*one, *other).min(), fisher(*other, *one).min()))


def chance_of_bins(before: np.ndarray, after: np.ndarray) -> float:
    """The same for two distributions: by each bin, and by all bins up to it."""

    def shares(counts: np.ndarray) -> np.ndarray:
        return np.concatenate([counts, np.cumsum(counts)[1:-2]])

    return chance_of_shares(shares(before), before.sum(), shares(after), after.sum())


def share_distance(before: ArrayLike, after: ArrayLike) -> np.ndarray:
    """Cohen's h, by which a change in a rare answer counts for more than the same change in a common one.

    >>> share_distance([0.5, 0.02], [0.6, 0.06]).round(2).tolist()
    [0.2, 0.21]
    """
    return 2 * (np.arcsin(np.sqrt(after)) - np.arcsin(np.sqrt(before)))
