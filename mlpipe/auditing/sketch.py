"""Score distributions in bounded memory, for AUC and calibration.

Neighbouring scores are pooled by rank, not by value, so the scale of the scores does not matter. A distribution with
few distinct scores is kept exactly, and so is any score that many rows share.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Scores(NamedTuple):
    values: np.ndarray
    """Rising."""
    counts: np.ndarray


@dataclass(frozen=True)
class Sketch:
    """The scores of the negatives and of the positives of every group, for one class."""

    owners: np.ndarray
    """Twice the group's number, plus one for its positives. Rising."""
    values: np.ndarray
    counts: np.ndarray
    points: int
    """About how many values an owner keeps."""

    @classmethod
    def of(cls, groups: np.ndarray, actual: np.ndarray, rising_scores: np.ndarray, points: int) -> "Sketch":
        owners = (2 * groups + actual).astype(np.int16)  # 16 bits sort in linear time
        order = np.argsort(owners, kind="stable")
        return cls(owners[order], rising_scores[order], np.ones(len(order), np.int64), points)._pooled()

    def merged(self, places: np.ndarray, other: "Sketch", other_places: np.ndarray) -> "Sketch":
        """`places` gives each group's number in the result."""
        moved = [2 * new[part.owners // 2] + part.owners % 2 for part, new in ((self, places), (other, other_places))]
        owners, values = np.concatenate(moved).astype(np.int16), np.concatenate([self.values, other.values])
        order = np.lexsort((values, owners))
        counts = np.concatenate([self.counts, other.counts])
        return Sketch(owners[order], values[order], counts[order], self.points)._pooled()

    def scores(self, group: int) -> tuple[Scores, Scores]:
        """A group's negatives and its positives."""
        start, middle, end = np.searchsorted(self.owners, np.arange(2 * group, 2 * group + 3, dtype=np.int16))
        negatives, positives = slice(start, middle), slice(middle, end)
        return (
            Scores(self.values[negatives], self.counts[negatives]),
            Scores(self.values[positives], self.counts[positives]),
        )

    def _pooled(self) -> "Sketch":
        if not len(self.values):
            return self
        starts = np.flatnonzero(_changes(self.owners) | _changes(self.values))
        owners, values, counts = self.owners[starts], self.values[starts], np.add.reduceat(self.counts, starts)
        crowded = np.bincount(owners) > self.points
        if not crowded.any():
            return Sketch(owners, values, counts, self.points)
        totals = np.bincount(owners, counts)
        width = totals[owners] / self.points
        rank = np.cumsum(counts) - counts - (np.cumsum(totals) - totals)[owners]
        first = _changes(owners)
        # The extremes stay as they are, since they tell whether the scores are probabilities.
        alone = ~crowded[owners] | (counts >= width) | first | np.roll(first, -1)
        starts = np.flatnonzero(alone | np.roll(alone, 1) | _changes((rank / width).astype(np.int64)))
        pooled = np.add.reduceat(counts, starts)
        means = np.add.reduceat(values * counts, starts) / pooled
        lasts = np.append(starts[1:], len(values)) - 1
        return Sketch(owners[starts], np.clip(means, values[starts], values[lasts]), pooled, self.points)


def _changes(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[True], values[1:] != values[:-1]])
