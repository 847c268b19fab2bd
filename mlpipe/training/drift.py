"""How far new rows are from those that a model learned from, by the population stability index of each column."""

from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.estimators.base import Batch
from mlpipe.features.encoder import Encoder
from mlpipe.features.numbers import fit_number
from mlpipe.model.model import Model
from mlpipe.monitoring.bins import all_inputs
from mlpipe.monitoring.differences import LARGE, MODERATE, stability_index
from mlpipe.tasks.base import Task
from mlpipe.training.loading import encode

MOST_ROWS = 100_000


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
    types: dict[str, str] = {name: column.type for name, column in task.contract.features.items()}
    codes = {each.name: each.bins(batch.x) for each in all_inputs(Encoder(types, batch.x.scales, batch.x.categories))}
    if task.predicted:
        codes[task.predicted] = batch.y if target_edges is None else np.searchsorted(target_edges, batch.y)
    return {name: np.bincount(bins) for name, bins in codes.items()}
