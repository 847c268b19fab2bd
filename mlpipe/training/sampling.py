"""Samples for the algorithms that cannot take every row. Rare classes and small groups keep more of theirs.

A row is in if its position is below its rate, and then weighs 1 / rate, so the sample stands for the whole.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlpipe.data.dataset import COUNT, LABEL
from mlpipe.data.ingest import groups_of
from mlpipe.data.keys import KEY, position
from mlpipe.data.rows import Rows
from mlpipe.estimators.base import Batch
from mlpipe.features.encoded import stack
from mlpipe.features.encoder import Encoder
from mlpipe.tasks.base import Task
from mlpipe.training.loading import encode, load_table

_SHARE_FOR_THE_RARE = 0.3
_MOST_ROWS_A_STRATUM = 20_000


@dataclass(frozen=True)
class Rates:
    common: float
    by_class: np.ndarray
    by_group: dict[str, dict[str | None, np.ndarray]]
    """By column and label, a rate for each class."""

    @property
    def highest(self) -> float:
        by_group = [rates.max() for labels in self.by_group.values() for rates in labels.values()]
        return float(max(self.common, self.by_class.max(), *by_group))

    def of(self, classes: np.ndarray, groups: pd.DataFrame) -> np.ndarray:
        rates = np.maximum(self.common, self.by_class[classes])
        for column, by_label in self.by_group.items():
            labels = groups[column].array
            table = np.array([by_label.get(label, 0 * self.by_class) for label in [*labels.categories, None]])
            rates = np.maximum(rates, table[labels.codes, classes])
        return rates


def plan_rates(task: Task, counts: pd.DataFrame, most_rows: int) -> Rates:
    """`counts` has the rows to sample from, by class and group."""
    classes = counts[LABEL].map(task.labels).to_numpy(int) if task.classes else np.zeros(len(counts), int)
    rows, size = counts[COUNT].to_numpy(), max(task.classes, 1)

    def by_class(chosen: np.ndarray | slice) -> np.ndarray:
        return np.bincount(classes[chosen], rows[chosen], size)

    def rates(sizes: np.ndarray, strata: int) -> np.ndarray:
        floor = min(_MOST_ROWS_A_STRATUM, _SHARE_FOR_THE_RARE * most_rows / strata / (1 + len(groups)))
        return np.where(sizes > 0, np.minimum(1, floor / np.maximum(sizes, 1)), 0)

    groups = {column: counts.groupby(column, dropna=False).indices for column in task.contract.group_columns}
    by_group = {
        column: {
            None if pd.isna(label) else label: rates(by_class(positions), size * len(labels))
            for label, positions in labels.items()
        }
        for column, labels in groups.items()
    }
    rare = Rates(0.0, rates(by_class(slice(None)), size), by_group)
    common = most_rows / rows.sum()
    extra = np.maximum(rare.of(classes, counts[list(groups)].astype("category")) - common, 0) @ rows
    return replace(rare, common=min(1.0, (most_rows - extra) / rows.sum()))


def sample_block(task: Task, rows: Rows, encoder: Encoder, plans: list[Rates]) -> list[Batch]:
    """This block's part of each sample."""
    table = load_table(task, rows)
    classes = task.target(table) if task.classes else np.zeros(len(table), int)
    groups, positions = groups_of(table, task.contract), position(table[KEY].to_numpy())
    parts = []
    for plan in plans:
        rates = plan.of(classes, groups)
        batch = encode(task, table.filter(positions < rates), encoder, to_learn_from=True)
        parts.append(replace(batch, weight=batch.weight / rates[positions < rates]))
    return parts


def join_samples(blocks: list[list[Batch]], place: int) -> Batch:
    parts = [block[place] for block in blocks]
    y, weight = np.concatenate([part.y for part in parts]), np.concatenate([part.weight for part in parts])
    return Batch(stack([part.x for part in parts]), y, weight)
