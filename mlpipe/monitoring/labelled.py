"""Sums over the rows whose outcome is known. They are the audit's own, so that the gate can judge them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe.auditing.tally import Tally, tally_binary, tally_classes, tally_errors
from mlpipe.contract.columns import Column
from mlpipe.io.arrays import as_floats, look_up, one_array
from mlpipe.io.labels import label_key
from mlpipe.monitoring.counts import Group, answer_names, kind_of
from mlpipe.tasks.base import DecisionRule

MEASURABLE = ("binary", "classes", "errors")


def outcomes_of(rule: DecisionRule, column: Column, values: pa.ChunkedArray) -> np.ndarray:
    """A cast target as the model counts it, with NaN where it is missing or is no class of the model's."""
    if kind_of(rule) == "errors":
        return as_floats(values)
    others = column.values if kind_of(rule) == "binary" else None
    places = {label_key(value, column): 0 for value in others or ()}
    places |= {label_key(name, column): place for place, name in enumerate(answer_names(rule))}
    labels = one_array(values)
    return look_up(labels, np.array([places.get(key, np.nan) for key in labels.dictionary.to_pylist()], float), np.nan)


def tally_of(
    rule: DecisionRule,
    groups: pd.DataFrame,
    y: np.ndarray,
    answers: np.ndarray,
    ids: np.ndarray | None = None,
    chances: np.ndarray | None = None,
) -> Tally | None:
    """Of the rows with both an outcome and an answer; None if there are none. `chances` run over rows and classes."""
    known = ~np.isnan(y + answers + (0 if chances is None else chances.sum(axis=1)))
    if not known.any():
        return None
    if not known.all():
        groups, y, answers, ids = groups[known], y[known], answers[known], None if ids is None else ids[known]
        chances = None if chances is None else chances[known]
    if kind_of(rule) == "errors":
        return tally_errors(groups, y, answers, ids)
    if kind_of(rule) == "binary":
        return tally_binary(groups, y, answers, None if chances is None else chances[:, -1], ids)
    return tally_classes(groups, y, answers, answer_names(rule), chances, ids)


def sums_by_group(tally: Tally) -> dict[Group, np.ndarray]:
    """For everyone and each single group, an array over classes and the tally's amounts."""
    return {
        (*columns, *labels): sums
        for columns, family in tally.families.items()
        if len(columns) < 2
        for labels, sums in zip(family.labels, family.arrays["sums"], strict=True)
    }


def added(one: Tally | None, other: Tally | None) -> Tally | None:
    """Files may differ in their group columns. Only those that both have can be audited."""
    if not (one and other):
        return one or other
    shared = one.levels.keys() & other.levels.keys()
    one, other = (
        replace(
            tally,
            levels={column: labels for column, labels in tally.levels.items() if column in shared},
            families={columns: family for columns, family in tally.families.items() if shared.issuperset(columns)},
        )
        for tally in (one, other)
    )
    return one + other
