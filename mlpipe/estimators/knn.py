"""k-nearest neighbours on scaled features, nearer ones counting for more, searched through a faiss index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlpipe.estimators.base import Batch, IncrementalEstimator, contrast
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_ROWS_A_CELL = 250
_ROWS_AT_ONCE = 20_000
_CELLS_A_SEARCH = 100_000
"""faiss multiplies matrices for larger searches. That rounds differently, and would reorder near ties."""


def _faiss() -> Any:
    import faiss  # Slow to import, and most models do not need it.

    return faiss


@stored
@dataclass(frozen=True)
class Neighbours:
    index_bytes: np.ndarray
    numbers: np.ndarray
    codes: np.ndarray
    """The training rows as encoded, to show them as neighbours."""
    targets: np.ndarray
    row_weights: np.ndarray
    prior: np.ndarray
    """The mean target, or each class's share."""
    count: int
    by_distance: bool

    @cached_property
    def index(self) -> Any:
        return _faiss().deserialize_index(self.index_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "index"}

    def nearest(self, x: Encoded, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Squared distances and places of training rows; the place is -1 where too few are near."""
        rows = np.ascontiguousarray(x.for_distances())
        step = max(1, _CELLS_A_SEARCH // rows.shape[1])
        found = [self.index.search(rows[start : start + step], count) for start in range(0, len(rows), step)]
        return np.vstack([squares for squares, _ in found]), np.vstack([places for _, places in found])

    def margins(self, x: Encoded) -> np.ndarray:
        means = np.vstack([self._means(x[start : start + _ROWS_AT_ONCE]) for start in range(0, len(x), _ROWS_AT_ONCE)])
        return means if len(self.prior) == 1 else contrast(np.log(means))

    def _means(self, x: Encoded) -> np.ndarray:
        squares, places = self.nearest(x, self.count)
        votes = self.row_weights[places] * (places >= 0)
        if self.by_distance:
            furthest = np.where(places >= 0, squares, 0).max(axis=1, keepdims=True) + 1e-9
            votes = votes * np.exp(-2 * np.minimum(squares, furthest) / furthest)
        targets, outputs = self.targets[places], len(self.prior)
        if outputs == 1:
            sums = (votes * targets).sum(axis=1, keepdims=True, dtype=np.float64)
        else:
            cells = np.arange(len(x))[:, None] * outputs + targets
            sums = np.bincount(cells.ravel(), votes.ravel(), len(x) * outputs).reshape(-1, outputs)
        total = votes.sum(axis=1, keepdims=True, dtype=np.float64)
        prior_vote = total / self.count / 4 + 1e-9
        return (sums + prior_vote * self.prior) / (total + prior_vote)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _new_index(x: np.ndarray, probes: int, seed: int) -> Any:
    faiss = _faiss()
    cells = len(x) // _ROWS_A_CELL
    if cells <= probes:
        return faiss.IndexFlatL2(x.shape[1])
    index = faiss.index_factory(x.shape[1], f"IVF{cells},Flat")
    index.nprobe, index.cp.seed, index.cp.niter, index.cp.max_points_per_centroid = probes, seed, 5, 40
    index.train(x)
    return index


class NearestNeighbours(IncrementalEstimator):
    block_cells, block_rows, is_narrow = 6e6, 60_000, True
    takes_sample = holds_rows = True
    explanation = "each row's neighbours"
    parameters = {"n_neighbors", "weights", "nprobe"}
    search_space = {"n_neighbors": [5, 10, 20, 40, 80, 160]}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Neighbours, dict[str, Any]]:
        start = self.init
        x = np.ascontiguousarray(rows.x.for_distances())
        # Uneven weights leave fewer rows that count, so more neighbours are needed.
        unevenness = np.mean(rows.weight**2) / np.mean(rows.weight) ** 2
        count = int(np.clip((len(x) * unevenness) ** 0.5 / (2 if self.n_classes == 2 else 4), 5, 75))
        params: dict[str, Any] = {"n_neighbors": count, "weights": "distance", "nprobe": 4} | self.params
        if params["weights"] not in ("distance", "uniform"):
            raise ValueError("weights must be distance or uniform")
        index = (
            _faiss().deserialize_index(start.index_bytes)
            if start
            else _new_index(x, params["nprobe"], self.random_state)
        )
        index.add(x)
        held = [rows.x.numbers, rows.x.codes, rows.y, rows.weight.astype(np.float32)]
        if start:
            earlier = [start.numbers, start.codes, start.targets, start.row_weights]
            held = [np.concatenate(pair) for pair in zip(earlier, held, strict=True)]
        numbers, codes, targets, weights = held
        sums = np.bincount(targets, weights, self.n_classes) if self.n_classes else np.array([weights @ targets])
        count = start.count if start else min(params["n_neighbors"], len(targets))
        prior, by_distance = sums / weights.sum(), params["weights"] == "distance"
        index_bytes = _faiss().serialize_index(index)
        return Neighbours(index_bytes, numbers, codes, targets, weights, prior, count, by_distance), params
