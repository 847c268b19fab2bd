"""What ordinary rows and answers look like. It is kept with the model as plain counts, and holds no row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe.data.groups import group_labels
from mlpipe.data.keys import UNIT
from mlpipe.estimators.base import Fitted
from mlpipe.estimators.blend import Blend
from mlpipe.estimators.score_column import Score
from mlpipe.features.encoder import Encoder
from mlpipe.features.numbers import fit_number
from mlpipe.io.arrays import as_floats
from mlpipe.model.model import Model
from mlpipe.model.own_parts import members_of
from mlpipe.monitoring.bins import watched_inputs
from mlpipe.monitoring.counts import (
    EVERYONE,
    Cells,
    Counts,
    Group,
    count_answers,
    count_inputs,
    count_positives,
    kind_of,
    score_of,
)
from mlpipe.monitoring.labelled import MEASURABLE, sums_by_group, tally_of
from mlpipe.tasks.base import Task
from mlpipe.tasks.metrics import Outcome

Sums = dict[str, np.ndarray]
"""One group's part of a `Counts`."""

FEWEST_ROWS = 20
"""A smaller group's counts say too little, and too much about its members."""
_MOST_GROUPS = 100
_MOST_ROWS, _ROWS_TO_SCORE = 200_000, 10_000
_UNKNOWN_WEIGHT, _LEAST_WEIGHT = 0.4, 0.025


@dataclass(frozen=True)
class Reference:
    held_out: dict[Group, Sums]
    """Inputs, answers and outcomes of rows that were answered by fits that had not learned from them."""
    own: dict[Group, Sums] = field(default_factory=dict)
    """The saved model's answers for those rows. A tree's leaves, say, differ from those of the held-out fits."""
    score_edges: np.ndarray = field(default_factory=lambda: np.zeros(0))
    weights: dict[str, float] = field(default_factory=dict)
    """How much the model leans on each column, where the most is 1."""
    repeats: float = 1.0
    """How many rows count as one observation, since they share an id or are copies."""
    score_columns: dict[str, np.ndarray] = field(default_factory=dict)
    """The edges of the bins of each one that the model uses, and that is no feature."""

    def weight(self, column: str) -> float:
        return self.weights.get(column, _LEAST_WEIGHT if self.weights else _UNKNOWN_WEIGHT)

    def labels(self, column: str) -> list[str]:
        return [group[1] for group in self.held_out if group[:1] == (column,) and group[1]]

    def answers(self, group: Group) -> list[Sums]:
        """Answers are unusual only if they differ from each of these."""
        return [sums[group] for sums in (self.held_out, self.own) if "rows" in sums.get(group, ())]


def can_be_monitored(model: Model) -> bool:
    return isinstance(model.encoder, Encoder) and bool(model.origin.get("reference") or model.origin.get("profile"))


def reference_of(
    task: Task, model: Model, table: pa.Table, outcome: Outcome, importance: list[dict[str, Any]]
) -> dict[str, Any]:
    """For `model.origin["reference"]`. `outcome` has held-out answers for the cast rows, in random order."""
    if not isinstance(model.encoder, Encoder) or not len(table):
        return {}
    table, outcome, rule = table[:_MOST_ROWS], outcome[:_MOST_ROWS], model.decision_rule
    contract, groups = task.contract, pd.DataFrame(index=pd.RangeIndex(len(table)))
    if contract.group_columns:
        groups = group_labels(table.select(contract.group_columns).to_pandas(), contract.fairness.groups)
    # Between the scores, so that no edge is a row's own.
    edges = np.unique(np.quantile(score_of(rule, outcome), np.arange(1, 10) / 10, method="midpoint"))
    cells, own_cells = Cells(groups), Cells(groups[:_ROWS_TO_SCORE])
    scores = {name: share for name, share in _score_shares(model.fitted).items() if name not in model.encoder.types}
    score_edges = {name: _edges_of(table[name]) for name in scores}
    arrays = count_inputs(cells, watched_inputs(model.encoder, score_edges), x := model.encoder.encode(table))
    arrays |= count_answers(cells, rule, outcome, edges)
    if kind_of(rule) in MEASURABLE and (tally := tally_of(rule, groups, y := task.target(table), outcome.value)):
        measured = sums_by_group(tally)
        arrays["measured"] = np.array([measured[group] for group in cells.groups])
        if tally.kind == "binary":
            arrays["band_positives"] = count_positives(cells, outcome, y)
    x, hints = x[:_ROWS_TO_SCORE], model.hints(table[:_ROWS_TO_SCORE], x[:_ROWS_TO_SCORE])
    own = count_answers(own_cells, rule, rule.outcome(model.fitted.margins(x), hints), edges)
    sizes = np.unique(table[UNIT].to_numpy(), return_counts=True)[1] if UNIT in table.column_names else np.ones(1)
    return {
        "held_out": _plain(Counts(cells.groups, arrays)),
        "own": _plain(Counts(own_cells.groups, own)),
        "score_edges": edges,
        "score_columns": score_edges,
        "weights": _weights(importance) | scores,
        "repeats": float(sizes @ sizes / sizes.sum()),
    }


def load_reference(model: Model) -> Reference:
    """Without one, as for a model of release 0.1.0, the counts of its training rows stand in for the inputs."""
    if kept := model.origin.get("reference"):
        return Reference(**kept | {name: _by_group(kept[name]) for name in ("held_out", "own")})
    counts = model.origin["profile"]["counts"]
    inputs = {
        f"input {each.name}": np.pad(counts[each.name], (0, each.width - len(counts[each.name])))
        for each in watched_inputs(model.encoder)
        if each.name in counts
    }
    return Reference({EVERYONE: inputs})


def _plain(counts: Counts) -> dict[str, Any]:
    rows = counts.arrays["rows"]
    kept = [place for place in np.argsort(-rows, kind="stable")[:_MOST_GROUPS] if rows[place] >= FEWEST_ROWS]
    arrays = {name: array[kept].astype(np.float32) for name, array in counts.arrays.items()}
    return {"groups": [list(counts.groups[place]) for place in kept], "arrays": arrays}


def _by_group(plain: dict[str, Any]) -> dict[Group, Sums]:
    arrays = {name: array.astype(float) for name, array in plain["arrays"].items()}
    return Counts([tuple(group) for group in plain["groups"]], arrays).by_group()


def _score_shares(fitted: Fitted) -> dict[str, float]:
    """The weight of each score column's member, where the heaviest member has 1."""
    weights = fitted.weights if isinstance(fitted, Blend) else [1.0]
    members = zip(members_of(fitted), weights, strict=True)
    return {member.column: weight / max(weights) for member, weight in members if isinstance(member, Score)}


def _edges_of(values: pa.ChunkedArray) -> np.ndarray:
    scale = fit_number("", "", as_floats(values))
    return scale.edges * scale.scale + scale.center


def _weights(importance: list[dict[str, Any]]) -> dict[str, float]:
    """What shuffling a column costs grows as the square of its effect on the score."""
    losses = {column["column"]: max(column["value"] or 0, 0) for column in importance}
    most = max(losses.values(), default=0)
    return {column: max(_LEAST_WEIGHT, (loss / most) ** 0.5) for column, loss in losses.items()} if most else {}
