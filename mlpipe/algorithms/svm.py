"""A support vector machine with an RBF kernel, in Nystroem's approximation, so that its cost grows with the rows.

The landmarks are cluster centres, not rows, so the model holds nobody's record. Blocks share the landmarks, and their
weights are averaged.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpipe.algorithms.base import Algorithm, Lesson, average, rows_within
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_ROWS_AT_ONCE = 2048
_FEWEST_ROWS_A_LANDMARK = 3


@stored
@dataclass(frozen=True)
class KernelMachine:
    landmarks: np.ndarray
    gamma: float
    weights: np.ndarray
    intercepts: np.ndarray

    def margins(self, x: Encoded) -> np.ndarray:
        matrix = x.for_distances().astype(np.float64)
        return _through_kernel(matrix, self.landmarks, self.gamma, self.weights) + self.intercepts

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _through_kernel(x: np.ndarray, landmarks: np.ndarray, gamma: float, weights: np.ndarray) -> np.ndarray:
    """kernel(x, landmarks) @ weights, a few rows at a time so that the kernel stays in the processor's cache."""
    landmarks, weights = landmarks.astype(x.dtype), weights.astype(x.dtype)
    lengths = (landmarks**2).sum(axis=1)
    result = np.empty((len(x), weights.shape[1]), x.dtype)
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = x[start : start + _ROWS_AT_ONCE]
        kernel = rows @ (2 * gamma * landmarks.T)
        kernel -= gamma * lengths
        kernel -= gamma * (rows**2).sum(axis=1, keepdims=True)
        result[start : start + _ROWS_AT_ONCE] = np.exp(kernel, out=kernel) @ weights
    return result


def _landmarks(x: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    x = x[: 20 * count]
    clusters = KMeans(min(count, max(1, len(x) // 5)), init="random", n_init=1, max_iter=5, random_state=seed).fit(x)
    sizes = np.bincount(clusters.labels_, minlength=len(clusters.cluster_centers_))
    return clusters.cluster_centers_[sizes >= min(_FEWEST_ROWS_A_LANDMARK, sizes.max())]


def _whitening(landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Turns kernel values into features whose dot products are the kernel."""
    kernel = _through_kernel(landmarks.astype(np.float64), landmarks, gamma, np.eye(len(landmarks)))
    strengths, directions = np.linalg.eigh(kernel)
    kept = strengths > 1e-5 * strengths.max()
    return directions[:, kept] / np.sqrt(strengths[kept])


def fit(lesson: Lesson) -> tuple[KernelMachine, dict[str, Any]]:
    from sklearn.linear_model import SGDClassifier, SGDRegressor

    rows, start = lesson.rows, lesson.start
    x = rows.x.for_distances()
    gamma = 0.3 / (float(x[:20_000].var(axis=0).sum()) or 1.0)
    passes = int(np.clip(4e5 / len(x) / lesson.blocks / max(1, lesson.classes / 3), 2, 50))
    params: dict[str, Any] = {"C": 3.0, "gamma": gamma, "n_components": 300, "max_iter": passes, "epsilon": 0.1}
    params |= lesson.params
    landmarks = start.landmarks if start else _landmarks(x, params["n_components"], lesson.seed)
    gamma = start.gamma if start else float(params["gamma"])
    whitening = _whitening(landmarks, gamma)
    features = _through_kernel(x, landmarks, gamma, whitening)
    mean = features.mean(axis=0, dtype=np.float64)
    features -= mean.astype(np.float32)
    solver = (SGDClassifier if lesson.classes else SGDRegressor)(
        loss="squared_hinge" if lesson.classes else "squared_epsilon_insensitive",
        epsilon=params["epsilon"],
        alpha=1 / (params["C"] * len(x) * lesson.blocks),
        learning_rate="constant",
        eta0=min(0.2, 0.45 / rows.weight.max()),  # a longer step on the heaviest row would overshoot
        average=True,
        max_iter=params["max_iter"],
        tol=None,
        random_state=lesson.seed,
    )
    center, scale = lesson.target_scale()
    solver.fit(features, (rows.y - center) / scale, sample_weight=rows.weight)
    weights = np.atleast_2d(solver.coef_).T.astype(np.float64) * scale
    intercepts = solver.intercept_.astype(np.float64) * scale + center - mean @ weights
    return KernelMachine(landmarks, gamma, whitening @ weights, intercepts), params


def merge(models: list[KernelMachine], shares: np.ndarray) -> KernelMachine:
    weights, intercepts = average([m.weights for m in models], shares), average([m.intercepts for m in models], shares)
    return replace(models[0], weights=weights, intercepts=intercepts)


SVM = Algorithm(
    fit,
    parameters=lambda classes: {"C", "gamma", "n_components", "max_iter", "epsilon"},
    block_rows=rows_within(24e6, most=220_000),
    is_narrow=True,
    past_one_block="merge",
    merge=merge,
    shares_start=True,
    updates=True,
    explanation="feature importance",
    slowness=1,
    search_space={"C": [0.1, 0.3, 1, 10, 30], "n_components": [300, 600]},
)
