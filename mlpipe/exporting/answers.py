"""Calibration, threshold and repair, as a graph."""

from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from onnx import TensorProto

from mlpipe.auditing.repair import GroupThresholds
from mlpipe.contract.policy import GroupRule
from mlpipe.data.groups import group_labels, spelled_as
from mlpipe.estimators.calibration import LARGEST, SURE, Calibration
from mlpipe.estimators.lightgbm_trees import trees_of
from mlpipe.estimators.membership import Membership
from mlpipe.exporting.encoding import EncodedGraph, Inputs
from mlpipe.exporting.graph import Value, side_by_side
from mlpipe.exporting.trees import sum_of_leaves
from mlpipe.tasks.decision_rules import SMALLEST_CHANCE, ManyClasses, Quantity, TwoClasses

Rule = TwoClasses | ManyClasses | Quantity


def evidence(rule: Rule, margins: Value) -> Value:
    if isinstance(rule, Quantity):
        return margins
    logs = (_probabilities(rule.calibration, margins) + SMALLEST_CHANCE).apply("Log")
    return logs.columns([1]) - logs.columns([0]) if isinstance(rule, TwoClasses) else logs


def add_outputs(rule: Rule, margins: Value, x: EncodedGraph) -> None:
    graph, membership = margins.graph, x.inputs.model.membership
    hints = _membership(membership, x.for_trees, margins) if membership and rule.rule else None
    if isinstance(rule, Quantity):
        value = margins + hints @ rule.rule.weights[0] if hints and rule.rule else margins
        low, high = -np.inf if rule.minimum is None else rule.minimum, np.inf if rule.maximum is None else rule.maximum
        graph.output("prediction", TensorProto.DOUBLE, value.clip(low, high))
        return
    chances = _probabilities(rule.calibration, margins)
    if isinstance(rule, TwoClasses):
        chosen, shown = _is_positive(rule, chances.columns([1]), hints, x.inputs), {"probability": 1}
    else:
        adjusted = _adjusted(chances, hints, rule.rule.weights) if hints and rule.rule else chances
        chosen = adjusted.apply("ArgMax", axis=1)
        shown = {f"probability_{label}": place for place, label in enumerate(rule.outputs)}
    texts = np.array([class_text(label) for label in rule.labels], object)
    graph.output("prediction", TensorProto.STRING, chosen.look_up(texts))
    for name, place in shown.items():
        graph.output(name, TensorProto.DOUBLE, chances.columns([place]))


def class_text(label: Any) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)


def _is_positive(rule: TwoClasses, chance: Value, hints: Value | None, inputs: Inputs) -> Value:
    repair = rule.rule
    if isinstance(repair, GroupThresholds):
        inside = [reduce(mul, (_is_in(inputs, *part) for part in where.items())) for where in repair.groups]
        if_positive, if_negative = (side_by_side(inside) @ weights for weights in repair.weights)
        return chance >= (repair.threshold - if_negative) / (1 + if_positive - if_negative).clip(1e-9, np.inf)
    return (
        _adjusted(chance, hints, repair.weights) >= repair.threshold if repair and hints else chance >= rule.threshold
    )


def _adjusted(chances: Value, hints: Value, weights: np.ndarray) -> Value:
    return chances + chances * (hints @ weights[0]) + (1 - chances) * (hints @ weights[1])


def _is_in(inputs: Inputs, name: str, label: str | None) -> Value:
    rule = next(GroupRule(**rule) for rule in inputs.model.group_rules if rule["column"] == name)

    def has_label(cells: pa.Array) -> np.ndarray:
        labels = group_labels(pd.DataFrame({name: cells.to_pandas()}), [rule])[name]
        labels = spelled_as(labels, inputs.model.known_groups(name))
        return (labels.isna() if label is None else labels == label).to_numpy(float)

    if inputs.model.input_columns[name].type == "category":
        return inputs.coded(name, [label or ""], has_label)
    value = inputs.number(name)
    if label is None:
        return value.apply("IsNaN").as_number()
    if not rule.cuts:
        return value.equals(float({"true": 1, "false": 0}.get(label, label))).as_number()
    inside = value.count_above(np.array(rule.cuts, float), "GreaterOrEqual")
    return value.apply("IsNaN").where(0, inside.look_up(has_label(pa.array([-np.inf, *rule.cuts]))))


def _membership(model: Membership, x: Value, any_rows: Value) -> Value:
    """With the constant that the repair's weights begin with."""
    ones = any_rows.columns([0]).apply("IsNaN").where(1, 1)
    columns = [ones]
    for rows in [side_by_side([x, ones * label]) for label in (0, 1)] if model.layout.by_label else [x]:
        by_group: dict[tuple[str, str | None], Value] = {}
        for column, labels in model.layout.labels.items():
            trees = trees_of(model.models[column])
            raw = sum_of_leaves(trees, rows)
            chances = _both_sides(raw) if trees.groups == 1 else raw.apply("Softmax", axis=1)
            by_group |= {(column, label): chances.columns([place]) for place, label in enumerate(labels)}
        columns += by_group.values()
        columns += [reduce(mul, map(by_group.__getitem__, where.items())) for where in model.layout.intersections]
    return side_by_side(columns)


def _probabilities(calibration: Calibration, raw: Value) -> Value:
    raw, knots, slopes = raw.clip(-LARGEST, LARGEST), calibration.knots, calibration.slopes
    if not len(knots):
        logs = raw.apply("LogSoftmax", axis=1)
        scores = _damp_outside(logs, -2 * SURE, 0, 1) * slopes[0] - (1 - logs).apply("Log") * slopes[1]
        return (scores + calibration.offsets).apply("Softmax", axis=1)
    margin = _damp_outside(raw, knots[0], knots[-1], (knots[-1] - knots[0]) / 4)
    lows, highs = np.array([-np.inf, *knots[1:-1]]), np.array([*knots[1:-1], np.inf])
    ramps = margin.apply("Max", lows).apply("Min", highs) - knots[:-1]
    return _both_sides(_damp_outside(ramps @ slopes[:, None] + calibration.offsets[0], -SURE, SURE, 0.5))


def _both_sides(log_odds: Value) -> Value:
    return (log_odds * np.array([-0.5, 0.5])).apply("Softmax", axis=1)


def _damp_outside(values: Value, low: float, high: float, scale: float) -> Value:
    inside = values.clip(low, high)
    beyond = (values - inside) / scale
    # ONNX Runtime has no Asinh for doubles.
    return (
        inside + beyond.apply("Sign") * (beyond.apply("Abs") + (beyond * beyond + 1).apply("Sqrt")).apply("Log") * scale
    )
