"""One linear fit on all rows, from sums over blocks: each block adds the quadratic that its loss is near the last fit.

For squared error that is exact at once. Other losses take another pass or two. Coefficients are by [term, output], with
the intercept last.
"""

import numpy as np
from scipy.special import expit, softmax

from mlpipe.estimators.base import Batch, one_hot

_ROWS_AT_ONCE = 4096
_LONGEST_STEP = 2.0
"""Further away than this, the quadratic says little about the loss."""
_LEAST_MEAN, _MOST_MEAN = 1e-7, 1e5
"""As multiples of a typical row's."""
_SETTLED_COEFFICIENT, _SETTLED_LINE = 0.02, 0.01


def quadratic(coefficients: np.ndarray, rows: Batch, classes: int, power: float | None) -> list[np.ndarray]:
    """The Hessian H, the b for which the gradient is H c - b, and the weight. `power` is that of a Tweedie loss."""
    terms, outputs = coefficients.shape
    hessian, gradient = np.zeros((terms * outputs, terms * outputs)), np.zeros((terms, outputs))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        x, weight = np.c_[some.x.for_linear(), np.ones(len(some))], some.weight[:, None]
        errors, curvatures = _derivatives(x @ coefficients, some.y, classes, power, coefficients[-1, 0])
        gradient += x.T @ (weight * errors)
        for output in range(outputs):
            scaled = x * np.sqrt(weight * curvatures[:, [output]])
            hessian[output::outputs, output::outputs] += scaled.T @ scaled
        if outputs > 1:  # The classes compete.
            scaled = (x[:, :, None] * (np.sqrt(weight) * curvatures)[:, None]).reshape(len(x), -1)
            hessian -= scaled.T @ scaled
    return [hessian, hessian @ coefficients.ravel() - gradient.ravel(), rows.weight.sum(keepdims=True)]


def _derivatives(
    line: np.ndarray, y: np.ndarray, classes: int, power: float | None, level: float
) -> tuple[np.ndarray, np.ndarray]:
    if classes > 2:
        chances = softmax(line, axis=1)
        return chances - one_hot(y, classes), chances
    if classes:
        chances = expit(line)
        return chances - y[:, None], chances * (1 - chances)
    if power is None:
        return line - y[:, None], np.ones_like(line)
    # A row far outside the sample may have a line whose exponential overflows. Out there the loss is a quadratic.
    near = line.clip(*np.log([_LEAST_MEAN, _MOST_MEAN]) + level)
    expected, seen = np.exp((2 - power) * near), y[:, None] * np.exp((1 - power) * near)
    curvatures = (2 - power) * expected - (1 - power) * seen
    return expected - seen + curvatures * (line - near), curvatures


def minimum(
    start: np.ndarray, hessian: np.ndarray, b: np.ndarray, penalty: float, directions: np.ndarray, is_exact: bool
) -> np.ndarray:
    """With an L2 penalty on all but the intercepts. No term slopes against its direction."""
    terms, outputs = start.shape
    hessian = hessian + np.diag(np.repeat([penalty] * (terms - 1) + [0], outputs))
    is_free = np.ones(start.size, bool)
    while True:
        # Indicators that sum to one leave a direction in which the loss is flat. The step does not go that way.
        best = start.ravel() * is_free
        best[is_free] += np.linalg.lstsq(hessian[is_free][:, is_free], (b - hessian @ best)[is_free], rcond=1e-13)[0]
        if not len(wrong := np.flatnonzero(best[: len(directions)] * directions < 0)):
            break
        is_free[wrong] = False
    best = best.reshape(start.shape)
    longest = np.abs(best - start).max()
    return best if is_exact or longest <= _LONGEST_STEP else start + (best - start) * _LONGEST_STEP / longest


def is_settled(before: np.ndarray, after: np.ndarray, hessian: np.ndarray) -> bool:
    """Whether a step hardly moved the coefficients, or the rows' lines. One far row can make only the first true."""
    step = (after - before).ravel()
    moved = step @ hessian @ step / hessian[-1, -1]  # That entry is the sum of the rows' curvatures.
    return bool(np.abs(step).max() < _SETTLED_COEFFICIENT and moved < _SETTLED_LINE**2)
