"""k-means by dask-ml over all rows, from centres that scikit-learn finds on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np

from mlpipe.errors import InputError
from mlpipe.estimators.base import Blocks, DistributedEstimator
from mlpipe.features.encoded import Encoded, Term
from mlpipe.features.numbers import NumberScale
from mlpipe.stored import stored

_FURTHEST = 10
"""In standard deviations. One wild value would otherwise drag its centre away."""
_CELLS_TO_START_ON = 600_000
_ROWS_TO_TRY_ON, _ROWS_FOR_SILHOUETTE = 5000, 2000
_TRAITS, _SMALLEST_SHIFT, _SMALLEST_SHARE_SHIFT = 4, 0.4, 0.15
_FEWEST_ROWS_TO_DESCRIBE = 5
_MOST_WILD = 0.01
_WEAK_SILHOUETTE, _NEAR_THE_BEST, _NEAR_TIE, _PERFECT = 0.25, 0.8, 0.9, 0.999


@stored
@dataclass(frozen=True)
class Centres:
    centres: np.ndarray
    tried: list[dict[str, Any]]
    """Each k, with its scores."""
    sizes: np.ndarray
    inertia: float

    def margins(self, x: Encoded) -> np.ndarray:
        """Minus the distance to each centre."""
        return -np.sqrt(_squared_distances(points(x), self.centres))

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        shares, terms = self.sizes / self.sizes.sum(), x.linear_terms()
        overall = shares @ self.centres
        clusters: list[dict[str, Any]] = [
            {
                "cluster": int(name),
                "rows": int(rows),
                "share": share,
                "description": _describe(terms, centre, overall, rows),
            }
            for name, rows, share, centre in zip(outputs, self.sizes, shares.tolist(), self.centres, strict=True)
        ]
        clusters.sort(key=lambda cluster: cluster["cluster"])
        lines = [
            f"Cluster {cluster['cluster']} ({cluster['share']:.0%} of rows): {cluster['description']}"
            for cluster in clusters
        ]
        return {
            "kind": "clusters",
            "summary": [self._about_k(), *lines],
            "clusters": clusters,
            "tried": self.tried,
            "inertia": self.inertia,
        }

    def _about_k(self) -> str:
        k, tried = len(self.centres), {trial["k"]: trial["silhouette"] for trial in self.tried}
        how = "as the contract says" if len(tried) == 1 else f"the best of {min(tried)} to {max(tried)}"
        text = f"k is {k}, {how} (silhouette {tried[k]:.2f})."
        if tried[k] < _WEAK_SILHOUETTE:
            return f"{text} That is weak: the clusters divide the rows, but are not separate groups."
        return text + " More clusters may fit better: raise clustering.max_k." * (len(tried) > 1 and k == max(tried))


def points(x: Encoded) -> np.ndarray:
    return np.clip(x.for_linear(), -_FURTHEST, _FURTHEST).astype(np.float64, order="C")


def _squared_distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(rows, centres, "sqeuclidean")


def _describe(terms: list[Term], centre: np.ndarray, overall: np.ndarray, rows: int) -> str:
    """The ways in which a cluster's mean differs most from that of all rows."""
    if rows < _FEWEST_ROWS_TO_DESCRIBE:
        return "too few rows to describe"
    smallest = np.array([_SMALLEST_SHIFT if term.kind == "number" else _SMALLEST_SHARE_SHIFT for term in terms])
    strength = np.abs(centre - overall) / smallest
    common = {
        term.source.column for term, mean in zip(terms, centre, strict=True) if term.kind == "level" and mean > 0.9
    }
    telling = [
        place
        for place in np.argsort(-strength, kind="stable")
        if strength[place] >= 1 and not (terms[place].source.column in common and centre[place] < overall[place])
    ]
    traits = [_trait(terms[place], centre[place], overall[place]) for place in telling[:_TRAITS]]
    return "; ".join(traits) or "near the average in every column"


def _trait(term: Term, value_here: float, overall: float) -> str:
    if term.kind == "number" and isinstance(term.source, NumberScale):
        digits = max(0, 2 - int(np.floor(np.log10(term.source.scale))))
        mean, usual = (f"{term.source.original(value):,.{digits}f}" for value in (value_here, overall))
        return f"{'high' if value_here > overall else 'low'} {term.name} (mean {mean}, against {usual} overall)"
    how = "less often" if value_here < overall else "mostly" if value_here > 0.5 else "more often"
    return f"{how} {term.name} ({value_here:.0%}, against {overall:.0%} overall)"


def _on_sample(rows: np.ndarray, k: int, seed: int, starts: int) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(k, n_init=starts, random_state=seed).fit(rows)


def _without_wild(rows: np.ndarray) -> np.ndarray:
    """No centre is to start among a few wild rows."""
    is_wild = (np.abs(rows) >= _FURTHEST).any(axis=1)
    return rows[~is_wild] if is_wild.mean() <= _MOST_WILD else rows


def _try(rows: np.ndarray, k: int, seed: int) -> dict[str, Any] | None:
    """None if the rows do not make k clusters."""
    from sklearn.metrics import calinski_harabasz_score, silhouette_score

    rows, few = rows[:_ROWS_TO_TRY_ON], slice(_ROWS_FOR_SILHOUETTE)
    labels = _on_sample(rows, k, seed, 4).labels_ if k < len(rows) else []
    if len(set(labels)) < k or len(set(labels[few])) < 2:
        return None
    index, silhouette = calinski_harabasz_score(rows, labels), silhouette_score(rows[few], labels[few])
    return {"k": k, "calinski_harabasz": float(index), "silhouette": float(silhouette)}


def _best_k(tried: list[dict[str, Any]]) -> int:
    """The silhouette alone joins clusters that lie near each other, and the index alone splits long ones."""
    best = max(tried, key=itemgetter("silhouette"))
    if best["silhouette"] > _PERFECT:  # The index is not defined for clusters of identical rows.
        return best["k"]
    near = [trial for trial in tried if trial["silhouette"] >= _NEAR_THE_BEST * best["silhouette"]]
    top = max(near or [best], key=itemgetter("calinski_harabasz"))
    # The silhouette leans to fewer clusters, so it breaks a near tie only when it asks for more.
    is_tied = [
        trial["k"] >= top["k"] and trial["calinski_harabasz"] >= _NEAR_TIE * top["calinski_harabasz"] for trial in tried
    ]
    return max(compress(tried, is_tied), key=itemgetter("silhouette"))["k"]


def _first_centres(rows: np.ndarray, seed: int, *found: dict[str, Any] | None) -> Centres:
    """The largest cluster comes first."""
    tried = list(filter(None, found))
    if not tried:
        raise InputError("too few rows differ to make the clusters. Add rows or features, or lower clustering.k.")
    k = _best_k(tried)
    model = _on_sample(rows[: max(_ROWS_TO_TRY_ON, _CELLS_TO_START_ON // max(rows.shape[1], 2 * k))], k, seed, 10)
    order = np.argsort(-np.bincount(model.labels_, minlength=k), kind="stable")
    return Centres(model.cluster_centers_[order], tried, np.zeros(0), 0.0)


def _sizes_and_inertias(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = _squared_distances(rows, centres)
    return np.array([np.bincount(squares.argmin(1), weights, len(centres)) for weights in (None, squares.min(1))])


def _nearest_rows(rows: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    nearest = np.argsort(_squared_distances(rows, centres), axis=0, kind="stable")[:_FEWEST_ROWS_TO_DESCRIBE]
    return list(rows[np.unique(nearest)])


def _blurred(blocks: Blocks, scaled: list[Any], centres: np.ndarray) -> np.ndarray:
    """The centre of one or two rows would give them away, so each becomes the mean of the few rows nearest to it."""
    rows = np.array(blocks.total("find near rows", _nearest_rows, scaled, centres))
    return np.array([np.mean(_nearest_rows(rows, centre[None]), axis=0) for centre in centres])


class Clusterer(DistributedEstimator):
    tasks = ("clustering",)
    block_cells, block_rows, explanation = 10e6, 250_000, "each cluster in words"

    def fit_blocks(self, blocks: Blocks) -> tuple[Centres, dict[str, Any]]:
        scaled, k = blocks.each("scale", points, blocks.futures), self.params["k"]
        starting = None
        if not self.init:
            tried = [k] if k else list(range(2, self.params["max_k"] + 1))
            sample = blocks.submit("sample", _without_wild, scaled[0])
            found = [blocks.submit("try k", _try, sample, trial, self.random_state) for trial in tried]
            starting = blocks.submit("start k-means", _first_centres, sample, self.random_state, *found)
        # These take seconds to import, which pass while the workers try each k.
        import dask.array as da
        from dask_ml.cluster import KMeans

        start: Centres = starting.result() if starting else self.init
        k, width = start.centres.shape
        with blocks.client.as_current():
            shapes = zip(scaled, blocks.sizes, strict=True)
            rows = da.concatenate([da.from_delayed(block, (size, width), np.float64) for block, size in shapes])
            centres = KMeans(k, init=start.centres).fit(rows).cluster_centers_
        sizes, inertias = blocks.total("measure clusters", _sizes_and_inertias, scaled, centres)
        if (is_tiny := sizes < _FEWEST_ROWS_TO_DESCRIBE).any():
            centres = centres.copy()
            centres[is_tiny] = _blurred(blocks, scaled, centres[is_tiny])
            sizes, inertias = blocks.total("measure clusters again", _sizes_and_inertias, scaled, centres)
        return replace(start, centres=centres, sizes=sizes, inertia=float(inertias.sum())), {"k": k}
