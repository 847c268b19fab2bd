"""The repair's auxiliary model: from a row's features, the chances that it belongs to each gated group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from mlpipe.auditing.families import groupings
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import Where
from mlpipe.estimators.lightgbm_trees import grow, margins, objective
from mlpipe.stored import stored

FEWEST_ROWS = 30
MOST_GROUPS = 32
MOST_INTERSECTIONS = 16
MOST_ROWS = 100_000
MOST_WORK = 20_000_000
"""Rows times features times trees per round."""
ROUNDS = 50
PARAMS = {"learning_rate": 0.15, "num_leaves": 15, "max_bin": 63, "min_data_in_leaf": 30, "lambda_l2": 10}
PARAMS |= {"min_gain_to_split": 8}  # groups that the features say nothing about get next to no trees


@stored
@dataclass(frozen=True)
class Layout:
    """Which groups a membership model tells apart. Models that share one have outputs that can be stacked."""

    labels: dict[str, list[str | None]]
    """By column. Its other values count as one more class."""
    classes: dict[str, int]
    intersections: list[Where]
    by_label: bool
    """Whether each chance is given twice: were the row negative, and were it positive."""


@stored
@dataclass(frozen=True)
class Membership:
    layout: Layout
    models: dict[str, str]

    def predict(self, x: np.ndarray) -> np.ndarray:
        if not self.layout.by_label:
            return self._chances(x)
        return np.hstack([self._chances(_with_label(x, np.full(len(x), label))) for label in (0, 1)])

    def _chances(self, x: np.ndarray) -> np.ndarray:
        by_group: dict[tuple[str, str | None], np.ndarray] = {}
        for column, labels in self.layout.labels.items():
            raw = margins(self.models[column], x)
            chances = expit(raw * [-1, 1]) if raw.shape[1] == 1 else softmax(raw, axis=1)
            by_group |= {(column, label): chances[:, index] for index, label in enumerate(labels)}
        # Taking the columns as independent given the features saves a model for each pair of them.
        both = [np.prod([by_group[part] for part in where.items()], axis=0) for where in self.layout.intersections]
        return np.column_stack([np.empty((len(x), 0)), *by_group.values(), *both])


def plan_layout(groups: pd.DataFrame, label: np.ndarray | None, policy: Policy) -> Layout:
    """Of many groups, keep the large ones and those whose base rate stands out, since gaps arise there."""
    gated = groups[[rule.column for rule in policy.groups if rule.gate]]
    rarity = np.zeros(len(groups)) if label is None else 1 - np.bincount(label)[label] / len(label)
    unusual = (rarity - rarity.mean()) / (rarity.std() or 1)
    ranked: list[tuple[float, Where]] = []
    present = {}
    for grouping in groupings(gated):
        sizes, present[grouping.columns] = grouping.total(), len(grouping.labels)
        claims = np.abs(grouping.total(unusual)) / np.sqrt(sizes) + np.sqrt(sizes) / 4
        ranked += [
            (claim, dict(zip(grouping.columns, labels, strict=True)))
            for claim, size, labels in zip(claims, sizes, grouping.labels, strict=True)
            if FEWEST_ROWS <= size < len(groups)
        ]
    wheres = [where for _, where in sorted(ranked, key=lambda pair: -pair[0])]
    singles = [part for where in wheres if len(where) == 1 for part in where.items()][:MOST_GROUPS]
    by_column = {column: [value for name, value in singles if name == column] for column in dict(singles)}
    classes = {column: min(len(values) + 1, present[column,]) for column, values in by_column.items()}
    pairs = [where for where in wheres if len(where) == 2 and all(part in singles for part in where.items())]
    return Layout(by_column, classes, pairs[:MOST_INTERSECTIONS], label is not None and bool(label.max() <= 1))


def fit_membership(
    x: np.ndarray,
    groups: pd.DataFrame,
    label: np.ndarray | None,
    policy: Policy,
    seed: int,
    layout: Layout | None = None,
) -> Membership:
    """`groups` comes from `group_labels`; `label` counts from 0, and is None for regression."""
    layout = layout or plan_layout(groups, label, policy)
    most = int(np.clip(MOST_WORK // max(1, x.shape[1] * sum(layout.classes.values())), 10_000, MOST_ROWS))
    rows = np.random.default_rng(seed).permutation(len(x))
    if label is not None and layout.by_label:
        # The label is a feature, so taking as many rows of the rare class as of the common one biases nothing.
        rows = rows[np.argsort(pd.Series(rows).groupby(label[rows]).cumcount().to_numpy(), kind="stable")[:most]]
        x = _with_label(x[rows], label[rows])
    else:
        rows = rows[:most]
        x = x[rows]
    models = {}
    for column, labels in layout.labels.items():
        values, target = groups[column].iloc[rows], np.full(len(rows), layout.classes[column] - 1)
        for index, each in enumerate(labels):
            target[values.isna() if each is None else values == each] = index
        models[column] = grow(x, target, None, PARAMS | objective(layout.classes[column]) | {"seed": seed}, ROUNDS)
    return Membership(layout, models)


def _with_label(x: np.ndarray, label: np.ndarray) -> np.ndarray:
    return np.column_stack([x, label.astype(x.dtype)])
