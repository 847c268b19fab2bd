"""A support vector machine with an RBF kernel, in Nystroem's approximation, so that its cost grows with the rows.

The landmarks are cluster centres, not rows, so the model holds nobody's record. Blocks share the landmarks, and their
weights are averaged.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpipe.estimators.base import STYLE, Batch, MergingEstimator, average, mean_loss, one_hot
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_STYLES = {"smooth": (0.3, 300), "fine": (1.0, 1000)}
"""`gamma` times the total variance, and the landmarks."""
_ROWS_FOR_FINE, _ROWS_A_TRIAL = range(5000, 1_000_000), 15_000
_GAIN_FOR_FINE = 0.015
"""It takes several times as long, so it must lower the loss by this share."""
_ROWS_AT_ONCE = 1024
_FEWEST_ROWS_A_LANDMARK = 3


@stored
@dataclass(frozen=True)
class KernelMachine:
    landmarks: np.ndarray
    gamma: float
    weights: np.ndarray
    intercepts: np.ndarray

    def margins(self, x: Encoded) -> np.ndarray:
        pieces = _kernel_pieces(x.for_distances().astype(np.float64), self.landmarks, self.gamma)
        return np.vstack([kernel @ self.weights for _, kernel in pieces]) + self.intercepts

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _kernel_pieces(x: np.ndarray, landmarks: np.ndarray, gamma: float) -> Iterator[tuple[slice, np.ndarray]]:
    """kernel(x, landmarks), a few rows at a time so that it stays in the processor's cache."""
    landmarks = landmarks.astype(x.dtype)
    lengths, stretched = gamma * (landmarks**2).sum(axis=1), 2 * gamma * landmarks.T
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        kernel = x[rows] @ stretched
        kernel -= lengths
        kernel -= gamma * (x[rows] ** 2).sum(axis=1, keepdims=True)
        yield rows, np.exp(kernel, out=kernel)


def _landmarks(x: np.ndarray, count: int, seed: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    x = x[: 20 * count]
    x = x[np.sort(np.unique(x, axis=0, return_index=True)[1])]  # The centre of a row's copies would be that row.
    clusters = KMeans(min(count, max(1, len(x) // 5)), init="random", n_init=1, max_iter=5, random_state=seed).fit(x)
    sizes = np.bincount(clusters.labels_, minlength=len(clusters.cluster_centers_))
    return clusters.cluster_centers_[sizes >= min(_FEWEST_ROWS_A_LANDMARK, sizes.max())]


def _features(x: np.ndarray, landmarks: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Features whose dot products are the kernel, and the matrix that turns kernel values into them."""
    from scipy.linalg import blas, lapack

    among = np.vstack([kernel for _, kernel in _kernel_pieces(landmarks.astype(np.float64), landmarks, gamma)])
    # A triangular matrix takes half the time to multiply by. The trace of ridge keeps float32 exact enough.
    lower = lapack.dtrtri(np.linalg.cholesky(among + 1e-3 * np.eye(len(among))), lower=True)[0]
    features, single = np.empty((len(x), len(landmarks)), np.float32), np.asfortranarray(lower, np.float32)
    for rows, kernel in _kernel_pieces(x, landmarks, gamma):
        features[rows] = blas.strmm(1, single, kernel.T, lower=True, overwrite_b=True).T
    return features, lower.T


def _loss(model: KernelMachine, check: Batch, classes: int) -> float:
    margins = model.margins(check.x)
    if not classes:
        return mean_loss(margins, check.y, check.weight, classes)
    signs = np.where(one_hot(check.y, margins.shape[1]), 1, -1)
    return float(check.weight @ (np.maximum(1 - signs * margins, 0) ** 2).sum(axis=1))


class SupportVectorMachine(MergingEstimator):
    uses_eval_set = True
    block_rows, is_narrow, shares_init = 140_000, True, True
    parameters = {"C", "gamma", "n_components", "max_iter", "epsilon"}
    search_space = {"C": [0.1, 0.3, 1, 10, 30], "n_components": [300, 600]}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[KernelMachine, dict[str, Any]]:
        has_choice = len(rows) * self.n_blocks in _ROWS_FOR_FINE and self.n_classes <= 10
        if not (has_choice and eval_set) or self.params or self.init:
            return self._fit_style(rows, self.params.get(STYLE, "smooth"))
        trial = replace(self, n_blocks=1, params={"max_iter": 4})
        smooth, fine = (
            _loss(trial._fit_style(rows[:_ROWS_A_TRIAL], style)[0], eval_set[:5000], self.n_classes)
            for style in _STYLES
        )
        return self._fit_style(rows, "fine" if fine < (1 - _GAIN_FOR_FINE) * smooth else "smooth")

    def _fit_style(self, rows: Batch, style: str) -> tuple[KernelMachine, dict[str, Any]]:
        from sklearn.linear_model import SGDClassifier, SGDRegressor

        start, (sharpness, count) = self.init, _STYLES[style]
        x = rows.x.for_distances()
        gamma = sharpness / (float(x[:20_000].var(axis=0).sum()) or 1.0)
        passes = int(np.clip(1.2e8 / count / len(x) / self.n_blocks / max(1, self.n_classes / 3), 2, 50))
        params: dict[str, Any] = {"C": 3.0, "gamma": gamma, "n_components": count, "max_iter": passes, "epsilon": 0.1}
        params |= {STYLE: style} | self.params
        landmarks = start.landmarks if start else _landmarks(x, params["n_components"], self.random_state)
        gamma = start.gamma if start else float(params["gamma"])
        features, whitening = _features(x, landmarks, gamma)
        mean = features.mean(axis=0, dtype=np.float64)
        features -= mean.astype(np.float32)
        solver = (SGDClassifier if self.n_classes else SGDRegressor)(
            loss="squared_hinge" if self.n_classes else "squared_epsilon_insensitive",
            epsilon=params["epsilon"],
            alpha=1 / (params["C"] * len(x) * self.n_blocks),
            learning_rate="constant",
            eta0=min(0.2, 0.45 / rows.weight.max()),  # a longer step on the heaviest row would overshoot
            average=True,
            max_iter=params["max_iter"],
            tol=None,
            random_state=self.random_state,
        )
        center, scale = self._target_scale(rows.y)
        solver.fit(features, (rows.y - center) / scale, sample_weight=rows.weight)
        weights = np.atleast_2d(solver.coef_).T.astype(np.float64) * scale
        intercepts = solver.intercept_.astype(np.float64) * scale + center - mean @ weights
        return KernelMachine(landmarks, gamma, whitening @ weights, intercepts), params

    @staticmethod
    def merge(models: list[KernelMachine], shares: np.ndarray) -> KernelMachine:
        weights, intercepts = (
            average([m.weights for m in models], shares),
            average([m.intercepts for m in models], shares),
        )
        return replace(models[0], weights=weights, intercepts=intercepts)
