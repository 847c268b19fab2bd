"""Each fitted model's `margins`, as a graph."""

from functools import singledispatch
from typing import Any

import numpy as np
from onnx import numpy_helper

from mlpipe.errors import InputError
from mlpipe.estimators import extra_trees
from mlpipe.estimators.blend import Blend
from mlpipe.estimators.combinations import Combination
from mlpipe.estimators.decision_tree import Tree
from mlpipe.estimators.gradient_boosting import Boosted
from mlpipe.estimators.lightgbm_trees import trees_of
from mlpipe.estimators.linear import LARGEST_LOG, Linear
from mlpipe.estimators.naive_bayes import NaiveBayes
from mlpipe.estimators.neural_network import Network
from mlpipe.estimators.random_forest import Forest
from mlpipe.estimators.svm import KernelMachine
from mlpipe.exporting.answers import evidence
from mlpipe.exporting.encoding import EncodedGraph
from mlpipe.exporting.graph import Value, added, side_by_side
from mlpipe.exporting.trees import sum_of_leaves

_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


@singledispatch
def margins(fitted: Any, x: EncodedGraph) -> Value:
    raise InputError(f"{x.inputs.model.name} cannot be exported. Export another candidate with --model.")


@margins.register
def _linear(fitted: Linear, x: EncodedGraph) -> Value:
    line = x.for_linear() @ fitted.weights + fitted.intercepts
    return line.clip(-np.inf, LARGEST_LOG).apply("Exp") if fitted.is_log else line


@margins.register
def _naive_bayes(fitted: NaiveBayes, x: EncodedGraph) -> Value:
    of_codes = [codes.look_up(table) for table, codes in zip(fitted.evidence, x.binned, strict=True)]
    return _contrast(np.log(fitted.class_rows) + added(of_codes), len(fitted.class_rows))


@margins.register
def _kernel_machine(fitted: KernelMachine, x: EncodedGraph) -> Value:
    rows, landmarks = x.for_distances(), fitted.landmarks.astype(float)
    distances = (rows * rows).total() + (landmarks**2).sum(axis=1) - rows @ (2 * landmarks.T)
    return (distances * -fitted.gamma).apply("Exp") @ fitted.weights + fitted.intercepts


@margins.register
def _network(fitted: Network, x: EncodedGraph) -> Value:
    value, depth = x.for_linear(tamed=True), len(fitted.layers) // 2
    for layer in range(depth):
        value = value.apply(_ACTIVATIONS[fitted.activation]) if layer else value
        value = value @ fitted.layers[layer] + fitted.layers[depth + layer]
    return value * fitted.scale + fitted.center


@margins.register
def _tree(fitted: Tree, x: EncodedGraph) -> Value:
    values, outputs = sum_of_leaves(fitted.trees, x.for_trees), fitted.values.shape[1]
    return values if outputs == 1 else _contrast(values.apply("Log"), outputs)


@margins.register
def _forest(fitted: Forest, x: EncodedGraph) -> Value:
    votes = [side_by_side([sum_of_leaves(trees_of(text), x.for_trees) for text in grove]) for grove in fitted.groves]
    blocks = zip(votes, fitted.shares, fitted.offsets, strict=True)
    means = added([(vote * scale + center) * share for vote, share, (center, scale) in blocks])
    return _log_odds(means.clip(0, 1), fitted.floor) if fitted.floor else means


@margins.register
def _extra_trees(fitted: extra_trees.ExtraTrees, x: EncodedGraph) -> Value:
    filled = x.for_trees.apply("IsNaN").where(float(np.float32(extra_trees.GAP)), x.for_trees)
    return _log_odds(sum_of_leaves(fitted.trees, filled) / len(fitted.roots), extra_trees.FLOOR)


@margins.register
def _boosted(fitted: Boosted, x: EncodedGraph) -> Value:
    effects = [_effect(each, x) for each in fitted.combinations]
    total = effects[:1]
    for effect in effects[1:]:
        total = [(total[0] + effect).as_float32()]
    raw = sum_of_leaves(trees_of(fitted.trees), side_by_side([x.for_trees, *effects, *total]))
    return (raw.apply("Exp") if fitted.is_log else raw) * fitted.scale + fitted.center


@margins.register
def _blend(fitted: Blend, x: EncodedGraph) -> Value:
    members = zip(fitted.members, fitted.decision_rules, fitted.weights, strict=True)
    return added([evidence(rule, margins(member, x)) * weight for member, rule, weight in members])


def _effect(combination: Combination, x: EncodedGraph) -> Value:
    cell = x.binned[combination.columns[0]]
    for place, size in zip(combination.columns[1:], combination.sizes[1:], strict=True):
        cell = cell * size + x.binned[place]
        cell = cell.apply("Mod", float(combination.buckets), fmod=1) if combination.buckets else cell
    table = {
        "keys_tensor": numpy_helper.from_array(combination.cells.astype(float)),
        "values_tensor": numpy_helper.from_array(combination.effects.astype(float)),
        "default_tensor": numpy_helper.from_array(np.zeros(1)),
    }
    return cell.apply("LabelEncoder", domain="ai.onnx.ml", **table)


def _contrast(scores: Value, outputs: int) -> Value:
    return scores.columns([1]) - scores.columns([0]) if outputs == 2 else scores


def _log_odds(votes: Value, floor: float) -> Value:
    return (votes + floor).apply("Log") - (1 - votes + floor).apply("Log")
