"""Rules that adjust a model's predictions until the gaps between groups are within the policy's limits.

Tune on rows that neither the model nor the membership model learned from. Each `tune_` function returns rules from
the tightest aim to the loosest, and none if no group can be helped. Whether one clears the gate is for the gate to say.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlpipe.auditing.families import groupings
from mlpipe.auditing.gate import judge
from mlpipe.auditing.repair_constraints import FEWEST_CASES, floor_constraints, gate_constraints
from mlpipe.auditing.repair_solver import Problem
from mlpipe.auditing.tally import tally_binary, tally_classes, tally_errors
from mlpipe.auditing.threshold import choose_threshold
from mlpipe.contract.policy import OperatingPoint, Policy
from mlpipe.data.groups import Where
from mlpipe.stored import stored

MOST_ROWS = 150_000
MOST_CLASS_CELLS = 2_000_000
MOST_THRESHOLDS = 200


@stored
@dataclass(frozen=True)
class PlugInRule:
    """Two classes. In effect the threshold moves with the chances that the row belongs to each group."""

    threshold: float
    weights: np.ndarray

    def decide(self, probability: np.ndarray, membership_output: np.ndarray) -> np.ndarray:
        chance = np.asarray(probability, float)[:, None]
        return _adjusted(chance, _with_constant(membership_output), self.weights)[:, 0] >= self.threshold


@stored
@dataclass(frozen=True)
class ClassRule:
    """Several classes: the prediction is the class with the highest adjusted probability."""

    weights: np.ndarray

    def decide(self, probabilities: np.ndarray, membership_output: np.ndarray) -> np.ndarray:
        return _adjusted(probabilities, _with_constant(membership_output), self.weights).argmax(axis=1)


@stored
@dataclass(frozen=True)
class Shift:
    """Regression: adds a linear function of the membership chances."""

    weights: np.ndarray

    def decide(self, predicted: np.ndarray, membership_output: np.ndarray) -> np.ndarray:
        return predicted + _weighed(_with_constant(membership_output), self.weights)[0, :, 0]


@stored
@dataclass(frozen=True)
class GroupThresholds:
    """Each listed group that a row is in moves its threshold; an unseen or missing value leaves the common one."""

    threshold: float
    groups: list[Where]
    weights: np.ndarray

    def thresholds(self, groups: pd.DataFrame) -> np.ndarray:
        if_positive, if_negative = _weighed(_indicators(groups, self.groups), self.weights)[:, :, 0]
        return (self.threshold - if_negative) / np.maximum(1 + if_positive - if_negative, 1e-9)

    def decide(self, probability: np.ndarray, groups: pd.DataFrame) -> np.ndarray:
        return np.asarray(probability) >= self.thresholds(groups)


def tune_plug_in(
    probability: np.ndarray,
    membership_output: np.ndarray,
    groups: pd.DataFrame,
    actual: np.ndarray,
    policy: Policy,
    point: OperatingPoint,
    ids: np.ndarray | None = None,
    weight: np.ndarray | None = None,
) -> list[PlugInRule]:
    """`probability` is the calibrated one of the positive class; `groups` comes from `group_labels`."""
    rows = _sample(len(groups), MOST_ROWS)
    features = _with_constant(membership_output[rows])
    return [
        PlugInRule(*found) for found in _tune(rows, probability, features, groups, actual, policy, point, ids, weight)
    ]


def tune_group_thresholds(
    probability: np.ndarray,
    groups: pd.DataFrame,
    actual: np.ndarray,
    policy: Policy,
    point: OperatingPoint,
    ids: np.ndarray | None = None,
    weight: np.ndarray | None = None,
) -> list[GroupThresholds]:
    rows = _sample(len(groups), MOST_ROWS)
    listed = _largest_groups(groups[[rule.column for rule in policy.groups if rule.gate]])
    found = _tune(rows, probability, _indicators(groups.iloc[rows], listed), groups, actual, policy, point, ids, weight)
    return [GroupThresholds(threshold, listed, weights) for threshold, weights in found]


def tune_classes(
    probabilities: np.ndarray,
    membership_output: np.ndarray,
    groups: pd.DataFrame,
    actual: np.ndarray,
    policy: Policy,
    ids: np.ndarray | None = None,
) -> list[ClassRule]:
    """`actual` holds places among the columns of `probabilities`."""
    classes = np.arange(probabilities.shape[1])
    rows = _sample(len(groups), min(MOST_ROWS, MOST_CLASS_CELLS // len(classes)))
    chances, groups, actual = probabilities[rows], groups.iloc[rows], np.asarray(actual)[rows]
    tally = tally_classes(groups, actual, chances.argmax(axis=1), list(map(str, classes)), ids=_taken(ids, rows))
    constraints = gate_constraints(judge(tally, _of_rates(policy)), groups, actual[:, None] == classes)
    problem = Problem(constraints, _with_constant(membership_output[rows]), chances)
    return [ClassRule(weights) for weights in problem.solutions()]


def tune_shift(
    predicted: np.ndarray,
    membership_output: np.ndarray,
    groups: pd.DataFrame,
    actual: np.ndarray,
    policy: Policy,
    ids: np.ndarray | None = None,
) -> list[Shift]:
    """The smallest shifts, in mean square, that bring the groups' mean signed errors within `max_bias`."""
    rows = _sample(len(groups), MOST_ROWS)
    predicted, groups, actual = np.asarray(predicted, float)[rows], groups.iloc[rows], np.asarray(actual, float)[rows]
    audit = judge(tally_errors(groups, actual, predicted, _taken(ids, rows)), policy)
    constraints = gate_constraints(audit, groups, (predicted - actual)[:, None])
    return [Shift(weights) for weights in Problem(constraints, _with_constant(membership_output[rows])).solutions()]


def _tune(
    rows: np.ndarray,
    probability: np.ndarray,
    features: np.ndarray,
    groups: pd.DataFrame,
    actual: np.ndarray,
    policy: Policy,
    point: OperatingPoint,
    ids: np.ndarray | None,
    weight: np.ndarray | None,
) -> Iterator[tuple[float, np.ndarray]]:
    """Thresholds and weights for two classes. `features` are of the sampled `rows` already."""
    chance, groups, actual = np.asarray(probability, float)[rows], groups.iloc[rows], np.asarray(actual, bool)[rows]
    weight, ids = _taken(weight, rows), _taken(ids, rows)
    threshold = choose_threshold(actual, chance, point, weight, ids)
    audit = judge(tally_binary(groups, actual, chance >= threshold, ids=ids), _of_rates(policy))
    constraints = gate_constraints(audit, groups, actual[:, None])
    floor = floor_constraints(point, actual, weight) if constraints else []
    for weights in Problem(constraints + floor, features, chance[:, None], threshold).solutions():
        if floor:  # the solver comes near the floor; this meets it exactly
            threshold = choose_threshold(
                actual, _adjusted(chance[:, None], features, weights)[:, 0], point, weight, ids
            )
        yield threshold, weights


def _of_rates(policy: Policy) -> Policy:
    """A repair leaves the probabilities alone, so it can do nothing for a column that is gated on calibration."""
    rules = [
        rule if rule.gate_on == "rates" else rule.model_copy(update={"gate": False, "gate_on": "rates"})
        for rule in policy.groups
    ]
    return policy.model_copy(update={"groups": tuple(rules)})


def _sample(rows: int, most: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:most]


def _taken(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else np.asarray(values)[rows]


def _with_constant(membership_output: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(membership_output)), membership_output])


def _weighed(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A feature at a time, since a matrix product rounds a row differently in different batches."""
    total = np.zeros((2, len(features), weights.shape[2]))
    for index, feature in enumerate(features.T):
        total += feature[:, None] * weights[:, None, index]
    return total


def _adjusted(chances: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if_positive, if_negative = _weighed(features, weights)
    return chances + chances * if_positive + (1 - chances) * if_negative


def _largest_groups(groups: pd.DataFrame) -> list[Where]:
    sized = [
        (size, dict(zip(grouping.columns, labels, strict=True)))
        for grouping in groupings(groups)
        for size, labels in zip(grouping.total(), grouping.labels, strict=True)
        if labels and None not in labels and size >= FEWEST_CASES
    ]
    return [where for _, where in sorted(sized, key=lambda pair: (len(pair[1]), -pair[0]))[:MOST_THRESHOLDS]]


def _indicators(groups: pd.DataFrame, listed: list[Where]) -> np.ndarray:
    inside = np.ones((len(groups), len(listed)), order="F")
    for index, where in enumerate(listed):
        for column, label in where.items():
            inside[:, index] *= groups[column].isin([label]).to_numpy()
    return inside
