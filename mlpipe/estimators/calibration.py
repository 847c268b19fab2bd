"""Turn any classifier's raw output into probabilities that mean what they say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax, softmax

from mlpipe.errors import InputError
from mlpipe.stored import stored

MOST_SEGMENTS = 12
BINS = 1_000
STIFFNESS = 1.0
"""The prior against bends between neighbouring segments: with few rows the curve stays near a plain sigmoid."""
SURE = 15.0
"""Log-odds grow only logarithmically past this, so that no two probabilities round to the same 1.0."""
MOST_CELLS = 300_000
LARGEST = 1e30


@stored
@dataclass(frozen=True)
class Calibration:
    """Two classes: the log-odds are `offsets[0]` plus a rising broken line with `slopes` between the `knots`.

    Several: no knots; `slopes` weigh each class's log-probability and its damped form, and each class has an offset.
    """

    knots: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    def probabilities(self, raw: np.ndarray) -> np.ndarray:
        raw = _finite(raw)
        if len(self.knots) == 0:
            plain, damped = _evidence(raw)
            return softmax(self.slopes[0] * plain + self.slopes[1] * damped + self.offsets, axis=1)
        log_odds = np.full(len(raw), self.offsets[0])
        for slope, ramp in zip(self.slopes, _ramps(_margin(raw), self.knots), strict=True):
            log_odds += slope * ramp
        log_odds = _damp_outside(log_odds, -SURE, SURE, 0.5)
        return np.column_stack([expit(-log_odds), expit(log_odds)])


def fit_calibration(raw: np.ndarray, actual: np.ndarray, weight: np.ndarray | None = None) -> Calibration:
    """Fit on rows that the model did not learn from. `raw` has one column, or one per class; `actual` counts from 0."""
    raw, actual = _finite(raw), np.asarray(actual, int)
    if len(raw) == 0 or np.isnan(raw).any():
        raise InputError("calibration needs a score for each of one or more rows. Add rows, or check the features.")
    weight = np.ones(len(raw)) if weight is None else np.asarray(weight, float) / np.mean(weight)
    if raw.shape[1] <= 2:
        return _fit_curve(_margin(raw), actual == 1, weight)
    return _fit_temperature(raw, actual, weight)


def _finite(raw: np.ndarray) -> np.ndarray:
    return np.clip(np.ascontiguousarray(raw, float), -LARGEST, LARGEST)


def _margin(raw: np.ndarray) -> np.ndarray:
    return raw[:, 0] if raw.shape[1] == 1 else raw[:, 1] - raw[:, 0]


def _damp_outside(values: np.ndarray, low: float, high: float, scale: float) -> np.ndarray:
    inside = np.clip(values, low, high)
    return inside + scale * np.arcsinh((values - inside) / scale)


def _ramps(margin: np.ndarray, knots: np.ndarray) -> list[np.ndarray]:
    """How far each margin reaches into each segment. The outer two go on for ever, damped against outliers."""
    margin = _damp_outside(margin, knots[0], knots[-1], (knots[-1] - knots[0]) / 4)
    lows, highs = [-np.inf, *knots[1:-1]], [*knots[1:-1], np.inf]
    return [np.clip(margin, low, high) - knot for low, high, knot in zip(lows, highs, knots, strict=False)]


def _fit_curve(margin: np.ndarray, positive: np.ndarray, weight: np.ndarray) -> Calibration:
    order = np.argsort(margin)
    margin, positive, weight = margin[order], positive[order], weight[order]
    counts = np.bincount(positive, minlength=2)
    # Each class gets half of the knots and bins, so that a rare one is not left in a single segment.
    place = np.cumsum(1 / counts[positive.astype(int)])
    place /= place[-1]
    knots = _knots(margin, place, int(np.clip(2 * np.cbrt(counts.min()), 1, MOST_SEGMENTS)))
    # Platt's softened labels keep the fit finite on separable rows.
    target = np.where(positive, 1 - 1 / (counts[1] + 2), 1 / (counts[0] + 2))
    starts = np.unique(np.searchsorted(place, np.arange(BINS) / BINS))
    rows, hits = np.add.reduceat(weight, starts), np.add.reduceat(weight * target, starts)
    middles = margin[(starts + np.append(starts[1:], len(margin)) - 1) // 2]
    widths = np.diff(knots)
    ramps = np.column_stack(_ramps(middles, knots)) / widths
    centre = ramps.mean(axis=0)
    ramps -= centre

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        rises = np.exp(values[1:])
        log_odds = values[0] + ramps @ rises
        misfit = rows * expit(log_odds) - hits
        # The prior lies halfway between a line in the margin and a line in its rank.
        bends = np.diff(values[1:] - np.log(widths) / 2)
        # Heavy-tailed, so that one sharp bend, as tied or saturated scores need, stays affordable.
        penalty, pull = 2 * np.log1p(STIFFNESS * bends**2).sum(), 4 * STIFFNESS * bends / (1 + STIFFNESS * bends**2)
        slope = misfit @ ramps * rises - np.diff(pull, prepend=0, append=0)
        return rows @ np.logaddexp(0, log_odds) - hits @ log_odds + penalty, np.append(misfit.sum(), slope)

    start = np.append(0, np.full(len(widths), -np.log(len(widths))))
    values = _minimise(cost, start, [(-50, 50)] + [(-7, 4)] * len(widths))
    rises = np.exp(values[1:])
    return Calibration(knots, rises / widths, np.array([values[0] - centre @ rises]))


def _knots(ordered: np.ndarray, place: np.ndarray, segments: int) -> np.ndarray:
    """Quantiles, closer together in the tails, where the log-odds change most per row."""
    shares = 0.5 - 0.49 * np.cos(np.linspace(0, np.pi, segments + 1))
    knots = np.unique(ordered[np.searchsorted(place, shares)])
    if len(knots) == 1:
        return knots[0] + np.array([0, max(1, abs(knots[0]))])
    return knots


def _evidence(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Log-probabilities, and their logarithm again, which suits a model as sure of itself as naive Bayes."""
    logs = log_softmax(raw, axis=1)
    return _damp_outside(logs, -2 * SURE, 0, 1), -np.log1p(-logs)


def _fit_temperature(raw: np.ndarray, actual: np.ndarray, weight: np.ndarray) -> Calibration:
    classes = raw.shape[1]
    # A few numbers are fitted, so a sample will do; it is taken by class to keep every row of the rare ones.
    most = max(100, MOST_CELLS // classes**2)
    chance = np.minimum(1, most / np.bincount(actual)[actual])
    kept = np.random.default_rng(0).random(len(raw)) < chance
    doubt = 1 / (len(raw) + 2)
    raw, actual, weight = raw[kept], actual[kept], (weight / chance)[kept, None]
    plain, damped = (np.asfortranarray(part) for part in _evidence(raw))
    target = np.asfortranarray(weight * ((actual[:, None] == np.arange(classes)) * (1 - doubt) + doubt / classes))

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        offsets = values[2:]
        logs = log_softmax(values[0] * plain + values[1] * damped + offsets, axis=1)
        misfit = weight * np.exp(logs) - target
        slope = [(misfit * plain).sum(), (misfit * damped).sum(), *(misfit.sum(axis=0) + offsets)]
        # The unit normal prior on the offsets keeps a class with no rows possible.
        return offsets @ offsets / 2 - (target * logs).sum(), np.array(slope)

    values = _minimise(cost, np.append([0.5, 0.5], np.zeros(classes)), [(1e-6, 1e3), (0, 1e3)] + [(-50, 50)] * classes)
    return Calibration(np.empty(0), values[:2], values[2:])


def _minimise(
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, bounds: Sequence[tuple[float, float]]
) -> np.ndarray:
    from scipy.optimize import minimize  # slow to import, and scoring does not need it

    return minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-8, "maxiter": 200}).x
