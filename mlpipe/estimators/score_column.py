"""A score that exists already, in a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from mlpipe.estimators.base import Batch, Estimator
from mlpipe.features.encoded import Encoded
from mlpipe.io.arrays import as_floats
from mlpipe.stored import stored

_SMALLEST_CHANCE = 1e-9


@stored
@dataclass(frozen=True)
class Score:
    column: str
    is_probability: bool
    """Then its log-odds are what is calibrated."""
    usual: float
    """Stands in for a missing score."""
    slope: float
    offset: float

    def margins(self, x: Encoded) -> np.ndarray:
        scores = np.nan_to_num(_scores(x, self.column), nan=self.usual)
        if self.is_probability:
            scores = logit(scores.clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE))
        return (self.offset + self.slope * scores)[:, None]

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


class ScoreColumn(Estimator):
    """Learns only which way the score points; for a regression, a straight line. Calibration does the rest."""

    column: ClassVar[str]
    direction: ClassVar[int] = 0
    """1 or -1 if the contract says that the column is monotone."""
    is_narrow = is_stable = True
    explanation = "a score"

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Score, dict[str, Any]]:
        from scipy.stats import rankdata

        scores = _scores(rows.x, self.column)
        known = ~np.isnan(scores) & (rows.weight > 0)
        scores, y, weight = scores[known], rows.y[known], rows.weight[known]
        if len(np.unique(scores)) < 2:
            raise ValueError(f"{self.column} has fewer than two different values")
        spread, together = np.cov(rankdata(scores) if self.n_classes else scores, y, aweights=weight, bias=True)[0]
        usual, slope = float(np.median(scores)), float(together / spread)
        if self.n_classes:
            is_probability = bool(scores.min() >= 0 and scores.max() <= 1)
            return Score(self.column, is_probability, usual, self.direction or (-1.0 if slope < 0 else 1.0), 0.0), {}
        slope = slope if slope * self.direction >= 0 else 0.0
        return Score(self.column, False, usual, slope, float(np.average(y - slope * scores, weights=weight))), {}


def _scores(x: Encoded, column: str) -> np.ndarray:
    assert x.cells
    return as_floats(x.cells.columns[column])
