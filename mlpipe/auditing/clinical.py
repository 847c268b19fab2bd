"""Calibration slope and intercept, and the decision curve, from one group's probabilities."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from mlpipe.auditing.intervals import Z
from mlpipe.auditing.sketch import Scores

Figure = dict[str, float] | None

_FEWEST_OF_A_CLASS = 10
_SMALLEST_CHANCE = 1e-6
_THRESHOLDS = np.array([0.001, 0.002, 0.005, *np.arange(1, 20) / 100, *np.arange(20, 100, 2) / 100])


def slope_and_intercept(negatives: Scores, positives: Scores, worth: float) -> tuple[Figure, Figure]:
    """Of a logistic regression of the outcome on the log odds. The intercept is fitted with the slope held at 1.

    `worth` is how much of an independent row each one is. The intervals are Wald's.
    """
    if min(negatives.counts.sum(), positives.counts.sum()) < _FEWEST_OF_A_CLASS:
        return None, None
    chances, counts = map(np.concatenate, zip(negatives, positives, strict=True))
    odds = logit(chances.clip(_SMALLEST_CHANCE, 1 - _SMALLEST_CHANCE))
    outcome, ones = np.arange(len(odds)) >= len(negatives.values), np.ones((len(odds), 1))
    slope = _last_coefficient(np.column_stack([ones, odds]), np.zeros(len(odds)), outcome, counts * worth)
    return slope, _last_coefficient(ones, odds, outcome, counts * worth)


def _last_coefficient(x: np.ndarray, offset: np.ndarray, outcome: np.ndarray, weights: np.ndarray) -> Figure:
    """By Newton's method. None where there is no finite answer, as when the scores separate the classes."""
    coefficients = np.zeros(x.shape[1])
    for _ in range(50):
        fitted = expit(offset + x @ coefficients)
        information = (x.T * (weights * fitted * (1 - fitted))) @ x
        if np.linalg.eigvalsh(information)[0] < 1e-6:
            return None
        covariance = np.linalg.inv(information)
        step = covariance @ x.T @ (weights * (outcome - fitted))
        coefficients += step / max(1, np.abs(step).max() / 2)  # A full step from far away overshoots.
        if np.abs(step).max() < 1e-6:
            value, reach = float(coefficients[-1]), float(Z * np.sqrt(covariance[-1, -1]))
            return {"value": value, "low": value - reach, "high": value + reach}
    return None


def decision_curve(negatives: Scores, positives: Scores) -> list[dict[str, Any]]:
    """Net benefit: true positives, less false ones weighed by the threshold's odds, as a share of all rows."""
    rows, odds = negatives.counts.sum() + positives.counts.sum(), _THRESHOLDS / (1 - _THRESHOLDS)
    false, true = ((side.values >= _THRESHOLDS[:, None]) @ side.counts for side in (negatives, positives))
    of_all = (positives.counts.sum() - odds * negatives.counts.sum()) / rows
    points = zip(_THRESHOLDS.tolist(), ((true - odds * false) / rows).tolist(), of_all.tolist(), strict=True)
    return [{"threshold": threshold, "model": model, "treat_all": everyone} for threshold, model, everyone in points]
