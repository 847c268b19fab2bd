"""Choose the score at or above which a row counts as positive."""

import numpy as np
from scipy.special import bdtrik

from mlpipe.contract.policy import OperatingPoint
from mlpipe.errors import InputError

FLOOR_CONFIDENCE = 0.975
"""More than the 95% that is promised, since the model that ships is another fit than those that gave the scores."""
NEAR_BEST = 1.0
"""In standard errors: how far below the best a threshold may score and still count for much."""


def choose_threshold(
    actual: np.ndarray,
    score: np.ndarray,
    point: OperatingPoint,
    weight: np.ndarray | None = None,
    ids: np.ndarray | None = None,
) -> float:
    """The threshold for this operating point, midway between two neighbouring scores.

    >>> choose_threshold(np.array([False, False, True, True]), np.array([0.1, 0.25, 0.75, 0.8]), OperatingPoint())
    0.5
    """
    actual, score = np.asarray(actual, bool), np.asarray(score, float)
    weight = np.ones(len(actual)) if weight is None else np.asarray(weight, float)
    positive, negative = weight * actual, weight * ~actual
    if not (positive.any() and negative.any()):
        raise InputError("a threshold needs rows of both classes, and one has none. Add rows of the rarer class.")
    if not np.isfinite(score).all():
        raise InputError("a threshold needs finite scores, and some are missing or infinite. Check the features.")
    if point.fixed_threshold is not None:
        return point.fixed_threshold
    values, rank = np.unique(score, return_inverse=True)
    # Cut i calls values[i:] positive.
    sensitivity = 1 - _share_below(np.bincount(rank, positive))
    specificity = _share_below(np.bincount(rank, negative))
    positives, negatives = effective_cases(positive, ids), effective_cases(negative, ids)
    if point.min_sensitivity is not None:
        cut = _best_above_floor(sensitivity, specificity, rate_to_show(point.min_sensitivity, positives))
    elif point.min_specificity is not None:
        cut = _best_above_floor(specificity, sensitivity, rate_to_show(point.min_specificity, negatives))
    else:
        cut = _middle_of_the_best(sensitivity, specificity, positives, negatives)
    return _threshold_at(values, cut)


def _share_below(weights: np.ndarray) -> np.ndarray:
    total = np.concatenate([[0], np.cumsum(weights)])
    return total / total[-1]


def effective_cases(weight: np.ndarray, ids: np.ndarray | None = None) -> int:
    """The rows of one id count as one case."""
    weight = weight if ids is None else np.bincount(np.unique(ids, return_inverse=True)[1], weight)
    return round(weight.sum() ** 2 / (weight**2).sum())


def rate_to_show(floor: float, cases: int) -> float:
    """The lowest observed rate that an exact binomial test accepts as above the floor; 1 if none would be."""
    if floor in (0, 1):
        return floor
    return min(1.0, (np.ceil(bdtrik(FLOOR_CONFIDENCE, cases, floor)) + 1) / cases)


def _best_above_floor(held: np.ndarray, other: np.ndarray, floor: float) -> int:
    allowed = held >= floor - 1e-12
    return int(np.argmax(np.where(allowed & (other == other[allowed].max()), held, -1)))


def _middle_of_the_best(sensitivity: np.ndarray, specificity: np.ndarray, positives: int, negatives: int) -> int:
    """The sum is flat and jagged near its peak, so the peak itself is mostly noise; the plateau's middle is not."""
    total = sensitivity + specificity
    best = int(np.argmax(total))
    variance = sensitivity[best] * (1 - sensitivity[best]) / positives
    variance += specificity[best] * (1 - specificity[best]) / negatives
    if variance <= 0:
        return best
    closeness = np.exp((total - total[best]) / (NEAR_BEST * np.sqrt(variance)))
    support = np.cumsum(closeness * np.gradient(specificity - sensitivity))
    return int(np.searchsorted(support, support[-1] / 2))


def _threshold_at(values: np.ndarray, cut: int) -> float:
    if cut == 0:
        return float(values[0])
    just_above = np.nextafter(values[cut - 1], np.inf)
    if cut == len(values):
        return float(just_above)
    return float(max(just_above, values[cut - 1] / 2 + values[cut] / 2))
