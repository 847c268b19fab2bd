"""A random forest, grown by LightGBM. Past one block, each block grows its share of the trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpipe.algorithms import lightgbm_trees
from mlpipe.algorithms.base import Algorithm, Lesson, rows_within
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored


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
            share * (center + scale * np.hstack([lightgbm_trees.margins(trees, matrix, raw=False) for trees in grove]))
            for grove, share, (center, scale) in zip(self.groves, self.shares, self.offsets, strict=True)
        )
        if not self.floor:
            return np.asarray(means)
        votes = np.clip(means, 0, 1)
        return np.log(votes + self.floor) - np.log(1 - votes + self.floor)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _defaults(rows: int, width: int, classes: int) -> dict[str, Any]:
    trees = np.interp(np.log10(rows), [3, 4, 5], [100, 60, 40]) * min(1, 5 / max(classes, 1))
    return {
        "num_iterations": max(10, int(trees)),
        "num_leaves": 255 if width <= 200 and classes <= 10 else 63,
        "min_data_in_leaf": max(3, int(rows**0.5 / 16)),
        "bagging_fraction": 0.632,
        "bagging_freq": 1,
        "feature_fraction_bynode": 0.4,
        "feature_fraction": round(min(1, 8 / width**0.5), 3),
        "max_bin": 63 if width <= 200 else 15,
    }


def fit(lesson: Lesson) -> tuple[Forest, dict[str, Any]]:
    rows = lesson.rows
    x = rows.x.for_trees()
    params = _defaults(len(x), x.shape[1], lesson.classes) | lightgbm_trees.main_names(lesson.params)
    # Squared error on a 0/1 target is the Gini criterion, and makes each leaf its class's share.
    setup: dict[str, Any] = {"boosting": "rf", "objective": "regression", "seed": lesson.seed} | params
    rounds = max(3, -(-setup.pop("num_iterations") // lesson.blocks))
    center, scale = lesson.target_scale()
    classes = [1] if lesson.classes == 2 else range(lesson.classes)
    targets = [(rows.y == place).astype(float) for place in classes] or [(rows.y - center) / scale]
    grove = [lightgbm_trees.grow(x, target, rows.weight, setup, rounds) for target in targets]
    floor = 0.02 * max(min(target.mean() for target in targets), 1e-4) if lesson.classes else 0.0
    return Forest([grove], np.ones(1), np.array([[center, scale]]), floor), params


def merge(models: list[Forest], shares: np.ndarray) -> Forest:
    groves = [grove for model in models for grove in model.groves]
    weights = np.concatenate([model.shares * share for model, share in zip(models, shares, strict=True)])
    return Forest(groves, weights, np.vstack([model.offsets for model in models]), models[0].floor)


RANDOM_FOREST = Algorithm(
    fit,
    parameters=lambda classes: lightgbm_trees.parameters(),
    block_rows=rows_within(24e6, most=300_000),
    is_narrow=True,
    past_one_block="merge",
    merge=merge,
    updates=True,
    explanation="feature importance",
    slowness=2,
    search_space={"min_data_in_leaf": [1, 3, 10, 30], "feature_fraction_bynode": [0.2, 0.4, 0.7]},
)
