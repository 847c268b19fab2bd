"""Sensitivity and specificity without labels: a calibrated probability is the row's expected share of a positive.

A model is calibrated over everyone, which need not hold in a group. So for two classes each group's probabilities are
first corrected by what its held-out rows showed.
"""

import numpy as np
from scipy.special import expit, logit

from mlpipe.auditing.intervals import Interval, Z, divide, wilson
from mlpipe.monitoring.reference import Sums

RATES = {"sensitivity": (3, 2), "specificity": (0, 1)}
"""The places of each one's hits and misses among the tally's CELLS."""
_PRIOR = np.diag([0.5**-2, 0.15**-2])
"""Of the correction's intercept and slope, so that a small group stays near the model's own calibration."""


def expected_cells(sums: Sums, held_out: Sums | None) -> np.ndarray:
    """Over variants, classes and CELLS. The first variant is the estimate; the others are a standard error off it."""
    if "chances" in sums:
        tp = sums["chosen_chances"]
        fp, fn = sums["answers"] - tp, sums["chances"] - tp
        return np.stack([sums["rows"] - tp - fp - fn, fp, fn, tp], axis=1)[None].clip(0)
    terms, variants = _terms(sums), []
    for correction in _corrections(held_out):
        fn, tp = (sums["bands"] * expit(terms[..., 1] + terms @ correction)).sum(axis=1)
        variants.append([[sums["answers"][0] - fn, sums["answers"][1] - tp, fn, tp]])
    return np.array(variants)


def rate(name: str, variants: np.ndarray) -> Interval:
    """By class. The interval covers both the luck of the outcomes and the doubt about the correction."""
    hits, misses = (variants[..., place] for place in RATES[name])
    value, low, high = wilson(hits[0], hits[0] + misses[0])
    doubt = Z * np.sqrt(((divide(hits, hits + misses) - value) ** 2).sum(axis=0))
    return Interval(
        value, (value - np.hypot(value - low, doubt)).clip(0), (value + np.hypot(high - value, doubt)).clip(max=1)
    )


def _terms(sums: Sums) -> np.ndarray:
    """By answer and band: 1, and the log-odds of the mean probability."""
    odds = logit((sums["band_chances"] / np.maximum(sums["bands"], 1)).clip(1e-6, 1 - 1e-6))
    return np.stack([np.ones(odds.shape), odds], axis=-1)


def _corrections(held_out: Sums | None) -> np.ndarray:
    """What to add to the intercept and the slope of the log-odds, by Newton's method; then two variants of that."""
    if not held_out or "band_positives" not in held_out:
        return np.zeros((1, 2))
    terms, rows, positives = _terms(held_out).reshape(-1, 2), held_out["bands"].ravel(), held_out["band_positives"]
    correction = np.zeros(2)
    for _ in range(40):
        chances = expit(terms[:, 1] + terms @ correction)
        curvature = (terms.T * rows * chances * (1 - chances)) @ terms + _PRIOR
        step = np.linalg.solve(curvature, terms.T @ (positives.ravel() - rows * chances) - _PRIOR @ correction)
        correction += step / max(1, 4 * np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return correction + np.vstack([np.zeros(2), np.linalg.cholesky(np.linalg.inv(curvature)).T])
