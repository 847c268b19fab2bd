"""How well a model does on some rows, as sums over those rows: quality = credit / chances, from 0 to 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

FEWEST_CASES = 10
FEW_SCORES = 5
SIZE_BANDS = 20
LOSS_RATIO = 1.25


@dataclass(frozen=True)
class Shares:
    """Each row's part in a quality. `rows` says which rows, as they may come back in another order."""

    rows: np.ndarray
    credit: np.ndarray
    chances: np.ndarray


class Separation:
    """The share of pairs of a positive and a negative row that the score puts in the right order: the AUC.

    With hard predictions tied pairs are left out, which makes it a function of the odds ratio. Otherwise a low-risk
    region, where nearly every prediction is rightly "no", would look like one with no skill.
    """

    rows_per_chance = 2

    def __init__(self, actual: np.ndarray, score: np.ndarray) -> None:
        self.actual = actual
        values, self.rank = np.unique(score, return_inverse=True)
        self.hard = len(values) <= FEW_SCORES

    def arrange(self, rows: np.ndarray) -> np.ndarray:
        """The order in which `shares` needs its rows."""
        return rows[np.argsort(self.rank[rows], kind="stable")]

    def enough(self, rows: np.ndarray) -> bool:
        return FEWEST_CASES <= self.actual[rows].sum() <= len(rows) - FEWEST_CASES

    def shares(self, rows: np.ndarray, strata: np.ndarray) -> Shares:
        """Only rows of the same stratum are paired."""
        return self._pairs(rows, strata, tie=0 if self.hard else 1)

    def figures(self, inside: np.ndarray, outside: np.ndarray) -> dict[str, Any] | None:
        ours, theirs = (self._auc(rows) for rows in (inside, outside))
        return {"metric": "roc_auc", "inside": ours, "outside": theirs} if ours < theirs else None

    def _auc(self, rows: np.ndarray) -> float:
        shares = self._pairs(rows, np.zeros(len(rows), np.uint8), tie=1)
        return float(shares.credit.sum() / shares.chances.sum())

    def _pairs(self, rows: np.ndarray, strata: np.ndarray, tie: int) -> Shares:
        order = np.argsort(strata, kind="stable")
        rows, strata = rows[order], strata[order]
        positive, rank = self.actual[rows], self.rank[rows]
        new_stratum = np.append(True, strata[1:] != strata[:-1])
        start, end = _runs(new_stratum)
        tie_start, tie_end = _runs(new_stratum | np.append(True, rank[1:] != rank[:-1]))
        # Running counts of negatives, then of positives; each row looks up those of the other class.
        counts = np.concatenate([[0], np.cumsum(~positive), [0], np.cumsum(positive)])
        other = ~positive * (len(rows) + 1)
        below = counts[other + tie_start] - counts[other + start]
        above = counts[other + end] - counts[other + tie_end]
        tied = tie * (counts[other + tie_end] - counts[other + tie_start])
        size = end - start
        return Shares(rows, (np.where(positive, below, above) + tied / 2) / size, (below + above + tied) / size)


def _runs(is_first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, where its run starts and ends."""
    edges = np.append(np.flatnonzero(is_first), len(is_first))
    run = np.cumsum(is_first) - 1
    return edges[run], edges[run + 1]


class Closeness:
    """The share of rows with a larger loss, among those of about the same `size`. Ranks tame outliers."""

    rows_per_chance = 1

    def __init__(self, loss: np.ndarray, size: np.ndarray | None) -> None:
        self.loss = loss
        band = np.zeros(len(loss)) if size is None else pd.Series(size).rank() * SIZE_BANDS // (len(loss) + 1)
        peers = pd.Series(-loss).groupby(band)
        self.credit = ((peers.rank() - 0.5) / peers.transform("size")).to_numpy()

    def arrange(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def enough(self, rows: np.ndarray) -> bool:
        return len(rows) >= 2 * FEWEST_CASES

    def shares(self, rows: np.ndarray, strata: np.ndarray) -> Shares:
        return Shares(rows, self.credit[rows], np.ones(len(rows)))

    def figures(self, inside: np.ndarray, outside: np.ndarray) -> dict[str, Any] | None:
        ours, theirs = float(self.loss[inside].mean()), float(self.loss[outside].mean())
        return {"metric": "mean_loss", "inside": ours, "outside": theirs} if ours > LOSS_RATIO * theirs else None
