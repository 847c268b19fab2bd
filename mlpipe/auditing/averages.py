"""Means of any amounts by group, as sums that add with `+`. Rows of one id count as one observation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlpipe.auditing.families import groupings
from mlpipe.auditing.intervals import student, wilson
from mlpipe.data.groups import in_order

Group = tuple[str, str | None] | tuple[()]
"""A column and its label; everyone is ()."""


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    is_share: bool = True
    slack: float = 0.0
    """The size of one amount that could have occurred. It widens an interval whose rows happen to hold none such."""


@dataclass(frozen=True)
class Averages:
    measures: tuple[Measure, ...]
    sums: dict[Group, np.ndarray]
    """Over ids, with t an id's total and n its rows: 1, n, n², t, tn and t², by measure."""

    def __add__(self, other: "Averages") -> "Averages":
        sums = self.sums | {group: sums + self.sums.get(group, 0) for group, sums in other.sums.items()}
        pairs = zip(self.measures, other.measures, strict=True)
        return Averages(tuple(replace(mine, slack=max(mine.slack, its.slack)) for mine, its in pairs), sums)

    def groups_of(self, column: str) -> list[Group]:
        labels = [group[1] for group in self.sums if group and group[0] == column]
        ordered: list[str | None] = [*in_order(column, (label for label in labels if label is not None))]
        return [(column, label) for label in ordered + [None] * (None in labels)]

    def rows(self, group: Group = ()) -> int:
        return int(self.sums[group][1, 0])

    def estimate(self, group: Group, key: str) -> tuple[float, float, float]:
        """The mean, its variance, and the degrees of freedom."""
        place = [measure.key for measure in self.measures].index(key)
        ids, rows, rows_squared, total, crossed, squared = self.sums[group][:, place]
        mean = float(total / rows)
        scatter = max(0.0, squared - 2 * mean * crossed + mean**2 * rows_squared) * ids / max(ids - 1, 1)
        return mean, (scatter + self.measures[place].slack ** 2) / rows**2, ids - 1

    def figures(self, group: Group) -> dict[str, Any]:
        """By measure, the `value` and the `low` and `high` of its 95% interval."""
        return {measure.key: self._figure(group, measure) for measure in self.measures}

    def _figure(self, group: Group, measure: Measure) -> dict[str, float | None]:
        mean, variance, freedom = self.estimate(group, measure.key)
        if measure.is_share:
            cases = min(self.rows(group), mean * (1 - mean) / variance) if variance > 1e-20 else freedom + 1
            interval = wilson(mean * cases, cases)
        else:
            interval = student(np.array(mean), np.array(variance), np.array(freedom))
        return {name: float(end) if np.isfinite(end) else None for name, end in interval._asdict().items()}


def tally_averages(groups: pd.DataFrame, amounts: dict[Measure, np.ndarray], ids: np.ndarray | None) -> Averages:
    """All the rows of an id must reach the same call.

    >>> frame = pd.DataFrame({"sex": ["f", "f", "m", "f"]}, dtype="category")
    >>> tally_averages(frame, {Measure("rate", "Rate"): np.array([1, 0, 1, 1])}, None).estimate(("sex", "f"), "rate")[0]
    0.6666666666666666
    """
    units = np.arange(len(groups)) if ids is None else pd.factorize(ids)[0]
    sums: dict[Group, np.ndarray] = {}
    for grouping in groupings(groups):
        if len(grouping.columns) > 1:
            break
        parts, keys = pd.factorize(grouping.members * len(groups) + units)
        owners, rows = keys // len(groups), np.bincount(parts)
        totals = (np.bincount(parts, amount) for amount in amounts.values())
        sizes = [np.bincount(owners, weights) for weights in (None, rows, rows**2)]
        found = np.array(
            [[*sizes, *(np.bincount(owners, weights) for weights in (t, t * rows, t * t))] for t in totals]
        )
        for labels, column in zip(grouping.labels, found.T, strict=True):
            sums[(grouping.columns[0], labels[0]) if labels else ()] = column
    return Averages(tuple(amounts), sums)
