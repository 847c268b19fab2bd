"""The no-skill check: a model that always gives one answer has no gaps, and must not clear the gate by that."""

import numpy as np
from scipy.special import ndtr, stdtr

from mlpipe.auditing.intervals import divide, fisher
from mlpipe.auditing.measures import RATES, estimate, estimate_weighted
from mlpipe.auditing.tally import ERRORS, Tally


def beats_no_skill(tally: Tally, alpha: float = 0.05) -> bool:
    """Whether the predictions are significantly better than guesses that ignore the row, or than the mean."""
    if tally.rows < 2:
        return False
    p_value = {"binary": _two_classes, "classes": _several_classes, "errors": _regression}[tally.kind](tally)
    return bool(p_value <= alpha)


def _two_classes(tally: Tally) -> float:
    """Are negatives called positive less often than positives are?"""
    found, cleared = (estimate(tally, tally.families[()], RATES[name]) for name in ("sensitivity", "specificity"))
    negatives = np.array([1 - cleared.value, cleared.value]) * cleared.effective
    positives = np.array([found.value, 1 - found.value]) * found.effective
    return fisher(*negatives, *positives).item()


def _several_classes(tally: Tally) -> float:
    """Are more rows right than the same predictions, shuffled, would get right?"""
    found, chosen = (estimate(tally, tally.families[()], RATES[name]) for name in ("sensitivity", "selection_rate"))
    surplus = np.nansum(found.effective * (found.value - chosen.value))
    variance = np.sum(found.effective * chosen.value * (1 - chosen.value))
    return ndtr(-divide(surplus - 0.5, np.sqrt(variance))).item()


def _regression(tally: Tally) -> float:
    """Is the squared error below that of predicting the mean, row by row?"""
    everyone = tally.families[()]
    mean = everyone.arrays["sums"][0, 0, ERRORS.index("target")] / tally.rows
    saved = {"target_squared": 1, "target": -2 * mean, "rows": mean**2, "squared": -1}
    weights = np.array([saved.get(name, 0) for name in ERRORS], float)
    gain = estimate_weighted(tally, everyone, weights, np.array([name == "rows" for name in ERRORS], float))
    # Predicting the mean itself gains nothing but rounding error.
    rounding = 1e-9 * everyone.arrays["sums"][0, 0, ERRORS.index("squared")] / tally.rows
    statistic = divide(gain.value - rounding, np.sqrt(gain.spread / gain.effective))
    return stdtr(np.maximum(gain.effective - 1, 1), -statistic).item()
