"""AUC, ROC curves and calibration, from one group's score distributions."""

import numpy as np

from mlpipe.auditing.intervals import Interval, divide, wilson
from mlpipe.auditing.sketch import Scores

_ROC_POINTS = 60
_CALIBRATION_BINS = 10
_FEW_CASES = 10


def auc(negatives: Scores, positives: Scores, effective: tuple[float, float]) -> tuple[float, float]:
    """The AUC, and the number of cases that gives a Wilson interval the width of DeLong's variance.

    `effective` is how many independent negatives and positives the scores are worth.
    """
    if not (len(negatives.values) and len(positives.values)):
        return np.nan, np.nan
    beaten, beating = _share_below(negatives, positives.values), 1 - _share_below(positives, negatives.values)
    area = min(_mean(beaten, positives.counts), 1.0)
    fewest = min(effective)
    if fewest < _FEW_CASES:  # too few to estimate a variance: take the largest that an AUC can have
        return area, fewest
    variance = _mean((beating - area) ** 2, negatives.counts) / (effective[0] - 1)
    variance += _mean((beaten - area) ** 2, positives.counts) / (effective[1] - 1)
    # Near-perfect separation in a sample makes the variance look far smaller than it is.
    return area, min(area * (1 - area) / variance, 3 * fewest) if variance > 0 and area < 1 else fewest


def roc(negatives: Scores, positives: Scores) -> list[list[float]]:
    """Points of (false positive rate, sensitivity), evenly spaced along the curve."""
    if not (len(negatives.values) and len(positives.values)):
        return []
    thresholds = np.union1d(negatives.values, positives.values)[::-1]
    points = np.array([np.append(0, 1 - _share_below(side, thresholds, ties=0)) for side in (negatives, positives)])
    kept = np.searchsorted(points.sum(axis=0), np.linspace(0, 2, _ROC_POINTS))
    return points[:, np.unique(np.minimum(kept, len(thresholds)))].T.round(4).tolist()


def mean_score(negatives: Scores, positives: Scores) -> float:
    return _mean(*map(np.concatenate, zip(negatives, positives, strict=True)))


def errors(negatives: Scores, positives: Scores) -> tuple[float, float]:
    """The mean of probability minus outcome, and its variance: at least what honest probabilities would give."""
    chances, counts = map(np.concatenate, zip(negatives, positives, strict=True))
    gaps = np.concatenate([negatives.values, positives.values - 1])
    mean = _mean(gaps, counts)
    return mean, max(_mean((gaps - mean) ** 2, counts), _mean(chances * (1 - chances), counts))


def calibration(negatives: Scores, positives: Scores, worth: float) -> tuple[np.ndarray, np.ndarray, Interval]:
    """For bins of about equal size: the rows, their mean probability, and the share that was positive.

    `worth` is how much of an independent row each one is.
    """
    values, counts = map(np.concatenate, zip(negatives, positives, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    sizes = np.bincount(places, counts)
    count = np.clip(sizes.sum() // (2 * _FEW_CASES), 1, _CALIBRATION_BINS)
    bins = np.unique((np.cumsum(sizes) - sizes / 2) * count // sizes.sum(), return_inverse=True)[1]
    rows = np.bincount(bins, sizes)
    hits = np.bincount(bins[places[len(negatives.values) :]], positives.counts, len(rows))
    return rows, divide(np.bincount(bins, sizes * distinct), rows), wilson(hits * worth, rows * worth)


def _share_below(scores: Scores, values: np.ndarray, ties: float = 0.5) -> np.ndarray:
    running = np.concatenate([[0], np.cumsum(scores.counts)])
    below, up_to = running[scores.values.searchsorted(values)], running[scores.values.searchsorted(values, "right")]
    return (below + ties * (up_to - below)) / running[-1]


def _mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float((values * counts).sum() / counts.sum())
