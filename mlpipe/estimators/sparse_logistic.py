"""A quick start for logistic regression on words.

scikit-learn's solvers take many steps there, as a common word's column is far longer than a rare one's. These Newton
steps allow for that, work in float32, and leave out one of several classes, whose weights sum to zero.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import helmert
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import log_softmax

_MOST_STEPS, _MOST_INNER_STEPS, _INNER_TOLERANCE, _HALVINGS = 20, 20, 0.3, 10


def near_minimum(
    matrix: sparse.csr_array, y: np.ndarray, weight: np.ndarray, c: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """`coef_` and `intercept_`, as scikit-learn has them. `y` counts from 0, and has every class."""
    classes, rows = y.max() + 1, np.arange(len(y))
    to_classes = np.array([[0], [1]] if classes == 2 else helmert(classes).T, np.float32)
    x = _Centred(matrix, weight := weight.astype(np.float32))
    penalty = np.append(np.full(matrix.shape[1], 1 / c), 0).astype(np.float32)

    def objective(line: np.ndarray, w: np.ndarray) -> float:
        return (penalty * w**2).sum(dtype=float) / 2 - (log_softmax(line, 0)[y, rows] * weight).sum(dtype=float)

    w, line = np.zeros((classes - 1, len(penalty)), np.float32), np.zeros((classes, len(y)), np.float32)
    for _ in range(_MOST_STEPS):
        chances = np.exp(log_softmax(line, 0))
        errors = to_classes.T @ (weight * (chances - (y == np.arange(classes)[:, None])))
        gradient = x.sums(errors) + penalty * w
        if np.abs(gradient + np.outer(gradient[:, -1], np.append(x.means, 0))).max() < tolerance * weight.sum():
            break
        step = _newton_step(x, to_classes, chances, weight, penalty, gradient)
        moves, before = to_classes @ x.lines(step), objective(line, w)
        for _ in range(_HALVINGS):
            if objective(line + moves, w + step) < before:
                break
            step, moves = step / 2, moves / 2
        else:
            break
        w, line = w + step, line + moves
    w = (w if classes == 2 else to_classes @ w).astype(float)
    return w[:, :-1], w[:, -1] - w[:, :-1] @ x.means


class _Centred:
    """The matrix less its columns' means, beside a column of ones. SciPy is quickest with one vector at a time."""

    def __init__(self, matrix: sparse.csr_array, weight: np.ndarray) -> None:
        self._matrix = sparse.csr_array((matrix.data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
        self._squares = sparse.csr_array((self._matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
        self.means = self._matrix.T @ weight / weight.sum()

    def lines(self, weights: np.ndarray) -> np.ndarray:
        return np.array([self._matrix @ w[:-1] + (w[-1] - self.means @ w[:-1]) for w in weights])

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.array([np.append(self._matrix.T @ v - self.means * v.sum(), v.sum()) for v in values])

    def squares(self, values: np.ndarray) -> np.ndarray:
        return np.append(self._squares.T @ values, values.sum())


def _newton_step(
    x: _Centred,
    to_classes: np.ndarray,
    chances: np.ndarray,
    weight: np.ndarray,
    penalty: np.ndarray,
    gradient: np.ndarray,
) -> np.ndarray:
    def times_hessian(flat: np.ndarray) -> np.ndarray:
        moves = to_classes @ x.lines(step := flat.reshape(gradient.shape))
        moves = weight * chances * (moves - (chances * moves).sum(axis=0))
        return (x.sums(to_classes.T @ moves) + penalty * step).ravel()

    curvature = weight * (chances * (1 - chances)).mean(axis=0) + 1e-9
    # The whole diagonal would overdo it, as a word, its stem and its pairs move together.
    scales = np.tile((x.squares(curvature) + penalty) ** -0.5, len(gradient))
    hessian = LinearOperator((gradient.size,) * 2, times_hessian, dtype=np.float32)
    step, _ = cg(
        hessian, -gradient.ravel(), rtol=_INNER_TOLERANCE, maxiter=_MOST_INNER_STEPS, M=sparse.diags_array(scales)
    )
    return step.reshape(gradient.shape)
