"""Who the rows are: each feature's typical value and its missing values, for everyone and by group."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.auditing.wording import FEWEST_TO_SHOW
from mlpipe.data.groups import group_name
from mlpipe.io.arrays import as_floats
from mlpipe.tasks.base import Task
from mlpipe.training.evaluation import Scored
from mlpipe.training.loading import Holdout

Entry = dict[str, Any]

_MOST_GROUPS_A_COLUMN = 12
_MOST_ROWS, _MOST_CELLS = 50_000, 2_000_000


def describe_cohorts(task: Task, test: Scored, validation: Holdout | None) -> Entry | None:
    """Of the audited rows and, to compare an external cohort with, of the validation rows."""
    if not task.predicted:
        return None
    return {
        "audited": describe_cohort(task, test.holdout),
        "internal": validation and describe_cohort(task, validation),
    }


def describe_cohort(task: Task, holdout: Holdout) -> Entry:
    """Each of a column's lists has an item for each of `groups`, the first of which is everyone."""
    features = task.contract.features
    count = min(len(holdout.table), _MOST_ROWS, max(1000, _MOST_CELLS // max(len(features), 1)))
    rows = np.sort(np.random.default_rng(0).choice(len(holdout.table), count, replace=False))
    table, groups = holdout.table.take(rows), _members(holdout.truth.groups.iloc[rows])
    members = np.array([inside for _, inside in groups], float)
    return {
        "is_sample": count < len(holdout.table),
        "groups": [{"where": where, "name": group_name(where), "n": int(inside.sum())} for where, inside in groups],
        "columns": [{"column": name} | _figures(table[name], each.type, members) for name, each in features.items()],
    }


def _members(labels: pd.DataFrame) -> list[tuple[Entry, np.ndarray]]:
    found: list[tuple[Entry, np.ndarray]] = [({}, np.ones(len(labels), bool))]
    for column in labels:
        codes, names = labels[column].cat.codes.to_numpy(), [*labels[column].cat.categories, None]
        sizes = pd.Series(codes).value_counts()[:_MOST_GROUPS_A_COLUMN]
        found += [({column: names[code]}, codes == code) for code in sorted(sizes[sizes >= FEWEST_TO_SHOW].index)]
    return found


def _figures(column: pa.ChunkedArray, kind: str, members: np.ndarray) -> Entry:
    is_known = ~pc.is_null(column, nan_is_null=True).to_numpy()
    known = members @ is_known

    def means(values: np.ndarray) -> np.ndarray:
        return members @ np.where(is_known, values, 0) / np.maximum(known, 1)

    def shown(values: np.ndarray) -> list[float | None]:
        return np.where((known >= FEWEST_TO_SHOW) & np.isfinite(values), values, np.array(None)).tolist()

    figures = {"missing": (members @ ~is_known).astype(int).tolist()}
    if kind in ("number", "integer"):
        values = as_floats(column)
        center = means(values)[0]
        mean = means(values - center)
        variance = (means((values - center) ** 2) - mean**2).clip(0) * known / np.maximum(known - 1, 1)
        return figures | {"mean": shown(center + mean), "sd": shown(np.sqrt(variance))}
    if kind in ("category", "boolean"):
        labels = column.to_pandas()
        if len(counts := labels.value_counts()) and counts.iloc[0] >= FEWEST_TO_SHOW:
            return figures | {"commonest": str(counts.index[0]), "share": shown(means(labels == counts.index[0]))}
    return figures
