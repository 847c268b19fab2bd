"""A random forest, grown by LightGBM unless fully grown trees do better. Each block grows its share of the trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from mlpipe.estimators import extra_trees, lightgbm_trees
from mlpipe.estimators.base import MONOTONE, STYLE, Batch, Fitted, MergingEstimator, one_hot
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_FEWEST_TREES_A_BLOCK, _MOST_LEAVES = 3, 160_000
_FULLY_GROWN = "fully grown"
_ROWS_TO_GROW_FULLY, _CELLS_TO_GROW_FULLY = range(1000, 60_000), 1_500_000
_MOST_TREES, _MOST_BYTES = 100, 32_000_000
_ROWS_TO_COMPARE_ON = 5000


@stored
@dataclass(frozen=True)
class Forest:
    groves: list[list[str]]
    """For each block, the trees of each output: the target, or a class against the rest."""
    shares: np.ndarray
    offsets: np.ndarray
    """Each block's centre and scale of the target."""
    floor: float
    """For classes: added to each share of the vote, so that no class is ruled out."""

    def margins(self, x: Encoded) -> np.ndarray:
        matrix = x.for_trees()
        means = sum(
            share * (center + scale * np.hstack([lightgbm_trees.margins(trees, matrix) for trees in grove]))
            for grove, share, (center, scale) in zip(self.groves, self.shares, self.offsets, strict=True)
        )
        if not self.floor:
            return np.asarray(means)
        return extra_trees.log_odds(np.clip(means, 0, 1), self.floor)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _defaults(rows: int, width: int, classes: int, blocks: int) -> dict[str, Any]:
    trees = max(10, int(np.interp(np.log10(rows), [3, 4, 5], [100, 60, 40]) * min(1, 5 / max(classes, 1))))
    grown = max(trees, _FEWEST_TREES_A_BLOCK * blocks) * (classes if classes > 2 else 1)
    leaves = max(255, min(rows // 55, _MOST_LEAVES // grown))
    return {
        "num_iterations": trees,
        "num_leaves": leaves if width <= 200 and classes <= 10 else 63,
        "min_data_in_leaf": int(np.clip(rows**0.5 / 16, 3, 8)),
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": 0.35,
        "feature_fraction": round(min(1, 8 / width**0.5), 3),
        "max_bin": (127 if leaves > 1000 else 63) if width <= 200 else 15,
    }


def _fully_grown(trees: list[Any], stages: Iterator[list[Any]]) -> tuple[Fitted, dict[str, Any]]:
    bytes_a_node = 12 + 4 * trees[0].max_n_classes
    while len(trees) < _MOST_TREES and bytes_a_node * sum(tree.node_count for tree in trees) < _MOST_BYTES:
        trees = next(stages)
    return extra_trees.forest_of(trees), {STYLE: _FULLY_GROWN, "num_iterations": len(trees)}


def _squared_error(model: Fitted, check: Batch) -> float:
    chances = expit(model.margins(check.x))
    return float(check.weight @ ((chances - one_hot(check.y, chances.shape[1])) ** 2).sum(axis=1))


class RandomForest(MergingEstimator):
    uses_eval_set = keeps_monotone = takes_monotone = True
    block_rows, is_narrow, priority = 300_000, True, 2
    parameters = lightgbm_trees.parameters()
    search_space = {"min_data_in_leaf": [1, 3, 10, 30], "feature_fraction_bynode": [0.2, 0.4, 0.7]}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Fitted, dict[str, Any]]:
        """Fully grown trees are tried on small tables. Not for a number: a leaf would hold one person's amount."""
        stages = extra_trees.stages(rows, self.random_state)
        if self.params.get(STYLE) == _FULLY_GROWN and self.n_blocks == 1:
            return _fully_grown(next(stages), stages)
        limited = self._limited(rows)
        cells = len(rows) * len(rows.x.sources) * (self.n_classes - 1)
        is_small = self.n_blocks == 1 and len(rows) in _ROWS_TO_GROW_FULLY and cells <= _CELLS_TO_GROW_FULLY
        if not (self.n_classes and is_small and eval_set) or self.params:
            return limited
        check, few = eval_set[:_ROWS_TO_COMPARE_ON], next(stages)
        to_beat = _squared_error(limited[0], check)
        # One fully grown tree has twice the error of endlessly many, and n trees have 1 + 1/n times it.
        if _squared_error(extra_trees.forest_of(few), check) / (1 + 1 / len(few)) >= to_beat:
            return limited
        return _fully_grown(few, stages)

    def _limited(self, rows: Batch) -> tuple[Fitted, dict[str, Any]]:
        x = rows.x.for_trees()
        params = _defaults(len(x), x.shape[1], self.n_classes, self.n_blocks) | lightgbm_trees.main_names(self.params)
        # Squared error on a 0/1 target is the Gini criterion, and makes each leaf its class's share.
        setup: dict[str, Any] = {"boosting": "rf", "objective": "regression", "seed": self.random_state} | params
        if MONOTONE in self.params:
            setup["monotone_constraints"], params[MONOTONE] = (
                self._directions(rows.x.tree_terms()),
                self.params[MONOTONE],
            )
        rounds = max(_FEWEST_TREES_A_BLOCK, -(-setup.pop("num_iterations") // self.n_blocks))
        center, scale = self._target_scale(rows.y)
        classes = [1] if self.n_classes == 2 else range(self.n_classes)
        targets = [(rows.y == place).astype(float) for place in classes] or [(rows.y - center) / scale]
        grove = [lightgbm_trees.grow(x, target, rows.weight, setup, rounds) for target in targets]
        floor = 0.02 * max(min(target.mean() for target in targets), 1e-4) if self.n_classes else 0.0
        return Forest([grove], np.ones(1), np.array([[center, scale]]), floor), params | {STYLE: "limited"}

    @staticmethod
    def merge(models: list[Forest], shares: np.ndarray) -> Forest:
        groves = [grove for model in models for grove in model.groves]
        weights = np.concatenate([model.shares * share for model, share in zip(models, shares, strict=True)])
        return Forest(groves, weights, np.vstack([model.offsets for model in models]), models[0].floor)
