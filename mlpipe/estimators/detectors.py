"""Anomaly detectors: an isolation forest, the density of a mixture of Gaussians, and their mean. None holds a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from mlpipe.estimators.base import Batch, Estimator, Fitted
from mlpipe.estimators.flat_trees import FlatTrees, flatten
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_CELLS_AT_ONCE = 60_000
_ROWS_TO_SCALE_ON = 20_000
_MOST_COLUMNS_TO_CORRELATE = 150


@stored
@dataclass(frozen=True)
class IsolationTrees(FlatTrees):
    path_lengths: np.ndarray
    depth: int

    def strangeness(self, rows: np.ndarray) -> np.ndarray:
        """Minus the mean number of random cuts that set a row apart."""
        return -self.mean_value(rows)[:, 0]

    @property
    def node_values(self) -> np.ndarray:
        return self.path_lengths[:, None]

    @property
    def cells_a_row(self) -> int:
        return 1


@stored
@dataclass(frozen=True)
class Gaussians:
    log_weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    """By component: the Cholesky factor of its precision, or only the diagonal."""

    def strangeness(self, rows: np.ndarray) -> np.ndarray:
        """Minus the log of the density, but for a constant."""
        gaps = rows - self.means[:, None]
        is_full = self.whiteners.ndim == 3
        white = gaps @ self.whiteners if is_full else gaps * self.whiteners[:, None]
        scales = np.diagonal(self.whiteners, axis1=1, axis2=2) if is_full else self.whiteners
        heights = self.log_weights + np.log(scales).sum(axis=1)
        return -logsumexp(heights[:, None] - (white * white).sum(axis=2) / 2, axis=0)

    @property
    def cells_a_row(self) -> int:
        return self.means.size


@stored
@dataclass(frozen=True)
class Detector:
    """Scores are 0 for the median training row and 1 where the strangest 1% begin, whatever the method."""

    method: IsolationTrees | Gaussians
    lowest: np.ndarray
    highest: np.ndarray
    median: float = 0.0
    unit: float = 1.0

    def margins(self, x: Encoded) -> np.ndarray:
        rows = _points(x)
        scores = (self.strangeness(rows) - self.median) / self.unit
        # Trees cannot tell a value far beyond all they saw from the largest they saw.
        beyond = np.maximum(np.maximum(rows - self.highest, self.lowest - rows), 0).sum(axis=1, dtype=np.float64)
        return (scores + 2 * np.log1p(beyond))[:, None]

    def strangeness(self, rows: np.ndarray) -> np.ndarray:
        step = max(16, _CELLS_AT_ONCE // self.method.cells_a_row)
        return np.concatenate([self.method.strangeness(rows[at : at + step]) for at in range(0, len(rows), step)])

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


@stored
@dataclass(frozen=True)
class Ensemble:
    detectors: list[Fitted]

    def margins(self, x: Encoded) -> np.ndarray:
        return np.mean([detector.margins(x) for detector in self.detectors], axis=0)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _points(x: Encoded) -> np.ndarray:
    """With a flag for each category whose value is too rare, or too new, to have a column of its own."""
    rare = [~np.isin(codes, levels.indicated) for levels, codes in zip(x.categories, x.codes.T, strict=True)]
    return np.ascontiguousarray(np.column_stack([x.for_linear(), *rare]), np.float32)


def _detector(method: IsolationTrees | Gaussians, rows: np.ndarray) -> Detector:
    detector = Detector(method, rows.min(axis=0), rows.max(axis=0))
    median, high = np.quantile(detector.strangeness(rows[:_ROWS_TO_SCALE_ON]), [0.5, 0.99]).tolist()
    return replace(detector, median=median, unit=high - median if high - median > 1e-9 else 1.0)


def _unbuilt_depth(rows: np.ndarray) -> np.ndarray:
    """The mean number of further cuts that would part a leaf's rows."""
    return np.where(rows > 2, 2 * (np.log(np.maximum(rows - 1, 1)) + np.euler_gamma - (rows - 1) / rows), rows - 1)


def _mixture(rows: np.ndarray, params: dict[str, Any], seed: int) -> Gaussians:
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(**params, max_iter=30, tol=1e-2, random_state=seed).fit(rows.astype(np.float64))
    # Anomalies among the training rows can win a small, tight component, and so come to look ordinary.
    kept = model.weights_ >= 0.4 / params["n_components"]
    return Gaussians(np.log(model.weights_[kept]), model.means_[kept], model.precisions_cholesky_[kept])


class IsolationForest(Estimator):
    tasks = ("anomaly",)
    block_cells, block_rows, explanation = 6e6, 200_000, "each row's reasons"
    parameters = {"n_estimators", "max_samples"}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Detector, dict[str, Any]]:
        from sklearn.tree import ExtraTreeRegressor

        points, random = _points(rows.x), np.random.default_rng(self.random_state)
        params = {"n_estimators": 400, "max_samples": 256} | self.params
        size = min(params["max_samples"], len(points))
        depth, trees = int(np.ceil(np.log2(max(size, 2)))), []
        for seed in random.integers(2**31, size=params["n_estimators"]):
            # With one column on offer and a random target, every cut is a random one.
            tree = ExtraTreeRegressor(max_features=1, max_depth=depth, random_state=seed)
            trees.append(
                tree.fit(points[random.choice(len(points), size, False)], random.random(size), check_input=False).tree_
            )
        lengths = [tree.compute_node_depths() - 1 + _unbuilt_depth(tree.n_node_samples) for tree in trees]
        forest = IsolationTrees(*flatten(trees), np.concatenate(lengths), depth)
        return _detector(forest, points), params


class GaussianMixtures(Estimator):
    tasks = ("anomaly",)
    block_cells, block_rows, priority, explanation = 1e6, 50_000, 2, "each row's reasons"
    parameters = {"n_components", "covariance_type", "reg_covar"}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Ensemble, dict[str, Any]]:
        """Nothing tells how many components suit, and one fit depends much on its start, so several are averaged."""
        points = _points(rows.x)
        width = points.shape[1]
        params = {"covariance_type": "full" if width <= _MOST_COLUMNS_TO_CORRELATE else "diag", "reg_covar": 0.05}
        params |= self.params
        if params["covariance_type"] not in ("full", "diag"):
            raise ValueError("covariance_type must be full or diag")
        sizes = [1, *(size for size in (2, 4, 8) if 20 * width * size <= len(points) and "n_components" not in params)]
        mixtures = [_mixture(points, {"n_components": size} | params, self.random_state) for size in sizes]
        return Ensemble([_detector(mixture, points) for mixture in mixtures]), params


class DetectorEnsemble(GaussianMixtures):
    priority, parameters = 3, set()

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Ensemble, dict[str, Any]]:
        detectors = (kind(random_state=self.random_state) for kind in (IsolationForest, GaussianMixtures))
        return Ensemble([detector.fit(rows.x, rows.y).model_ for detector in detectors]), {}
