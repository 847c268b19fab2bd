"""Loading and encoding rows on a worker."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mlpipe.data.ingest import groups_of
from mlpipe.data.keys import CONTENT, UNIT, draw
from mlpipe.data.rows import Rows
from mlpipe.errors import InputError
from mlpipe.estimators.base import Batch
from mlpipe.features.categories import FOLDS
from mlpipe.features.cells import typical_values
from mlpipe.features.encoder import Encoder
from mlpipe.io.arrays import as_floats
from mlpipe.tasks.base import Task
from mlpipe.tasks.metrics import Truth

_MOST_CELLS_AT_ONCE = 10_000_000
_EFFECT_FOLD = 3


@dataclass(frozen=True)
class Holdout:
    table: pa.Table
    truth: Truth


def rows_at_once(task: Task) -> int:
    """How many rows a worker loads as one table."""
    width = sum(column.size or 1 for column in task.contract.features.values())
    return max(1000, _MOST_CELLS_AT_ONCE // (width + task.text_bytes + task.extra_cells))


def load_table(task: Task, rows: Rows) -> pa.Table:
    contract = task.contract
    roles = [name for role, name in contract.roles.items() if role not in ("id", "time")]
    return task.prepare(rows.load([*contract.features, *contract.scores, *contract.group_columns, *roles, CONTENT]))


def load_held_out(task: Task, rows: Rows) -> pa.Table:
    return task.hold_out(load_table(task, rows))


def holdout_of(task: Task, tables: list[pa.Table]) -> Holdout:
    table = pa.concat_tables(tables).unify_dictionaries().combine_chunks()
    ids = table[UNIT].to_numpy() if task.has_repeated_units else None
    return Holdout(table, Truth(task.target(table), weights_of(task, table), groups_of(table, task.contract), ids))


def learn_encoder(task: Task, table: pa.Table) -> Encoder:
    weighed = weights_of(task, table) > 0
    if task.contract.weight and len(set(task.target(table)[weighed][:100_000])) < min(2, max(1, task.classes)):
        raise InputError(f"{task.contract.weight!r} is 0 in all rows, or in all but one class's. Fix the weights.")
    types: dict[str, str] = {name: column.type for name, column in task.contract.features.items()}
    encoder, models = task.learn_encoder(table, types, _effect_folds(table)), task.contract.models.values()
    if kept := [*task.contract.scores, *(types if any(entry.estimator for entry in models) else ())]:
        return replace(encoder, kept={name: typical_values(table[name]) for name in kept})
    return encoder


def encode(task: Task, table: pa.Table, encoder: Encoder, to_learn_from: bool) -> Batch:
    x = encoder.encode(table, _effect_folds(table) if to_learn_from else None)
    return Batch(x, task.target(table), weights_of(task, table))


def weights_of(task: Task, table: pa.Table) -> np.ndarray:
    name = task.contract.weight
    return as_floats(table[name]) if name else np.ones(len(table))


def _effect_folds(table: pa.Table) -> np.ndarray:
    return draw(table[UNIT].to_numpy(), _EFFECT_FOLD, FOLDS)
