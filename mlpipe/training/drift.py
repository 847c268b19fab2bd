"""How far new rows are from those that a model learned from, by the population stability index of each column."""

from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.estimators.base import Batch
from mlpipe.features.numbers import fit_number
from mlpipe.features.parts import label_of
from mlpipe.model.model import Model
from mlpipe.tasks.base import Task
from mlpipe.training.loading import encode

MODERATE, LARGE = 0.1, 0.25
MOST_ROWS = 100_000
_MOST_BINS = 50


def profile_of(task: Task, batch: Batch) -> dict[str, Any]:
    """Counts by bin; no row can be read from them."""
    if task.publishes_all_rows:  # Such a model is never compared with later rows.
        return {}
    batch = batch[:MOST_ROWS]
    edges = None
    if task.predicted and not task.classes:
        scale = fit_number("", "", batch.y)
        edges = scale.edges * scale.scale + scale.center
    return {"target_edges": edges, "counts": _counts(task, batch, edges)}


def drift(task: Task, model: Model, table: pa.Table) -> dict[str, Any] | None:
    if not len(table):
        return None
    batch = encode(task, table[:MOST_ROWS], model.encoder, to_learn_from=False)
    profile = model.origin["profile"]
    found: list[dict[str, Any]] = [
        {
            "column": name,
            "is_target": name == task.predicted,
            "psi": stability_index(profile["counts"][name], counts),
        }
        for name, counts in _counts(task, batch, profile["target_edges"]).items()
    ]
    for column in found:
        column["size"] = "large" if column["psi"] >= LARGE else "moderate" if column["psi"] >= MODERATE else "small"
    return {"rows": len(batch), "columns": sorted(found, key=lambda column: -column["psi"])}


def _counts(task: Task, batch: Batch, target_edges: np.ndarray | None) -> dict[str, np.ndarray]:
    """Dates are left out: they always move on."""
    features, x = task.contract.features, batch.x
    codes = {
        label_of(source.column, source.part): np.minimum(bins, _MOST_BINS)
        for source, bins in zip(x.sources, x.binned(), strict=True)
        if features[source.column].type != "datetime"
    }
    if task.predicted:
        codes[task.predicted] = batch.y if target_edges is None else np.searchsorted(target_edges, batch.y)
    return {name: np.bincount(bins) for name, bins in codes.items()}


def stability_index(before: np.ndarray, after: np.ndarray) -> float:
    """Less what chance alone gives at these sizes, so that a small batch does not look like drift."""
    size = max(len(before), len(after))
    counts = np.array([np.pad(side, (0, size - len(side))) for side in (before, after)], float)
    counts = counts[:, counts.any(axis=0)]
    totals, freedom = counts.sum(axis=1), counts.shape[1] - 1
    # One row, spread as both samples together are, keeps an empty bin from giving infinity.
    shares = (counts + counts.sum(axis=0) / totals.sum() + 1e-3) / (totals[:, None] + 1)
    index = ((shares[0] - shares[1]) * np.log(shares[0] / shares[1])).sum()
    by_chance = (freedom + 3 * np.sqrt(2 * freedom)) * (1 / totals).sum()
    return float(max(0.0, index - by_chance))
