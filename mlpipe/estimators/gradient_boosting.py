"""LightGBM boosting, stopped early on the validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlpipe.estimators import lightgbm_trees
from mlpipe.estimators.base import (
    LOSS,
    MONOTONE,
    STOPPED_ON,
    STYLE,
    TWEEDIE_POWERS,
    Batch,
    SummingEstimator,
    Sums,
    mean_loss,
)
from mlpipe.estimators.combination_search import find_combinations
from mlpipe.estimators.combinations import Combination, EffectPlan, effects_of
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_ROWS_FOR_STYLES, _CELLS_FOR_DEEP_TREES, _CELLS_FOR_RANDOM_CUTS = 1000, 4_000_000, 300_000
_MOST_EXTRA_ROUNDS = 1.4
_ROWS_TO_BAG = 12_000
"""Leaving rows out of each round steadies a fit on few rows, and only blurs one on many."""
_CELLS_TO_HALVE_STEPS, _ROUNDS_TO_HALVE_STEPS = 2_000_000, 600


@stored
@dataclass(frozen=True)
class Boosted:
    trees: str
    center: float
    scale: float
    is_log: bool = False
    """The trees give the logarithm of a mean."""
    combinations: list[Combination] = field(default_factory=list)

    def margins(self, x: Encoded) -> np.ndarray:
        raw = lightgbm_trees.margins(self.trees, _matrix(x, effects_of(self.combinations, x)))
        return (np.exp(raw) if self.is_log else raw) * self.scale + self.center

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def _matrix(x: Encoded, effects: np.ndarray) -> np.ndarray:
    return np.hstack([x.for_trees(), effects]) if effects.size else x.for_trees()


def defaults_for(rows: int, width: int, classes: int, rarest: float = np.inf) -> dict[str, Any]:
    """Few rows want small trees and small steps; many can afford neither the time nor the caution.

    Rows of one class teach little without those of the other, so the `rarest` class's count can set the size.
    """
    telling = max(1, min(rows, 10 * rarest))

    def by_size(*values: float) -> float:
        return float(np.interp(np.log10(telling), [3, 4, 5, 6], values))

    pace = 1 if classes <= 2 else 1.5 if classes <= 10 else 4  # Each class has its own tree in every round.

    return {
        "num_iterations": 2000 if classes <= 10 else 60,
        "learning_rate": round(by_size(0.04, 0.06, 0.1, 0.2) * pace, 3),
        "num_leaves": int(by_size(6, 12, 24, 48)),
        "min_data_in_leaf": int(min(by_size(10, 15, 40, 100) * rows / telling, max(rows // 20, 2))),
        "lambda_l2": round(by_size(1, 3, 10, 20), 1),
        "feature_fraction": round(min(0.6, 6 / width**0.5), 3) if width > 4 else 1.0,
        "max_bin": 31 if width > 200 else 255 if classes <= 10 else 63,
        "max_delta_step": 5.0 if classes else 0.0,
    }


def _styles(usual: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Most tables want small trees, some deep ones, and smooth ones random cuts."""
    bolder = {"num_leaves": 2 * usual["num_leaves"], "learning_rate": round(1.3 * usual["learning_rate"], 3)}
    return {
        "small trees": {},
        "deep trees": {"num_leaves": 128, "min_data_in_leaf": 4, "lambda_l2": 2.0, "feature_fraction": 0.7},
        "random cuts": {"extra_trees": True, "min_data_in_leaf": 10, "feature_fraction": 0.8, **bolder},
    }


def _styles_to_try(x: np.ndarray, classes: int) -> int:
    cells = x.size * max(1, classes - 1) if len(x) >= _ROWS_FOR_STYLES else np.inf
    return 1 + (cells <= _CELLS_FOR_DEEP_TREES) + (cells <= _CELLS_FOR_RANDOM_CUTS)


def _for_more_rows(settled: dict[str, Any], x: np.ndarray, classes: int) -> dict[str, Any]:
    """More rows bear more rounds. And the last fit can afford what the trials could not: half steps."""
    rounds = settled["num_iterations"] * min(len(x) / settled[STOPPED_ON], _MOST_EXTRA_ROUNDS)
    if x.size * max(1, classes - 1) > _CELLS_TO_HALVE_STEPS or rounds > _ROUNDS_TO_HALVE_STEPS:
        return {"num_iterations": round(rounds)}
    halved = {"num_iterations": round(2.2 * rounds), "learning_rate": settled["learning_rate"] / 2}
    return halved | ({"bagging_fraction": 0.8, "bagging_freq": 1} if len(x) <= _ROWS_TO_BAG else {})


class GradientBoosting(SummingEstimator):
    """The trees grow on a sample. The effects that they are given are of all rows."""

    uses_eval_set = keeps_monotone = takes_monotone = takes_loss = True
    block_cells, block_rows, is_narrow, priority = 90e6, 1_500_000, True, 3
    parameters = lightgbm_trees.parameters()
    search_space = {
        "learning_rate": [0.02, 0.04, 0.08],
        "num_leaves": [4, 8, 16, 32, 64, 128],
        "min_data_in_leaf": [5, 20, 50, 150],
        "feature_fraction": [0.3, 0.5, 0.75, 1.0],
        "lambda_l2": [0.1, 3, 30],
        "extra_trees": [False, False, True],
    }

    @classmethod
    def max_rows(cls, width: int, n_classes: int) -> int:
        return super().max_rows(width + 7 * n_classes, n_classes)

    def plan(self, sample: Batch, all_rows: int) -> EffectPlan:
        return find_combinations(sample, self.n_classes, self.params.get(MONOTONE, ()), all_rows)

    def sum_rows(self, plan: EffectPlan, rows: Batch) -> list[np.ndarray]:
        return plan.sum_rows(rows)

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Boosted, dict[str, Any]]:
        classes, sums = self.n_classes, self.init or Sums(self.plan(rows, len(rows)), [])
        self._combinations, effects = sums.plan.learn(sums.totals or sums.plan.sum_rows(rows), rows)
        x = _matrix(rows.x, effects)
        asked = lightgbm_trees.main_names(self.params)
        if "bagging_fraction" in asked:  # LightGBM silently ignores it without a frequency.
            asked.setdefault("bagging_freq", 1)
        if len(x) > self.params.get(STOPPED_ON, np.inf):
            asked |= _for_more_rows(self.params, x, classes)
        rarest = np.bincount(rows.y).min() if classes == 2 else np.inf
        usual = defaults_for(len(x), x.shape[1], classes, rarest) | asked
        if eval_set is None or "num_iterations" in asked:
            return self._grow(rows, x, usual, None)
        if asked:
            return self._grow(rows, x, usual, eval_set)
        styles = _styles(usual)
        names = [self.params[STYLE]] if STYLE in self.params else list(styles)[: _styles_to_try(x, classes)]
        fits = {name: self._grow(rows, x, usual | styles[name], eval_set) for name in names}
        if len(names) > 1:
            names.sort(
                key=lambda name: mean_loss(fits[name][0].margins(eval_set.x), eval_set.y, eval_set.weight, classes)
            )
        model, params = fits[names[0]]
        return model, params | {STYLE: names[0], STOPPED_ON: len(x)}

    def _grow(
        self, rows: Batch, x: np.ndarray, params: dict[str, Any], eval_set: Batch | None
    ) -> tuple[Boosted, dict[str, Any]]:
        center, scale = self._target_scale(rows.y)
        setup: dict[str, Any] = lightgbm_trees.objective(self.n_classes) | {"seed": self.random_state} | params
        policy = {name: self.params[name] for name in (MONOTONE, LOSS) if name in self.params}
        if MONOTONE in policy:
            directions = self._directions(rows.x.tree_terms())
            setup["monotone_constraints"] = directions + [0] * (x.shape[1] - len(directions))
        if LOSS in policy:
            center, scale = 0.0, center or 1.0
            setup |= {"objective": policy[LOSS], "tweedie_variance_power": TWEEDIE_POWERS["tweedie"]}
        rounds, stop_on = setup.pop("num_iterations"), None
        if eval_set is not None:
            rarest_share = np.bincount(rows.y).min() / len(x) if self.n_classes == 2 else 1
            setup["early_stopping_round"] = max(5, int(1.5 / params["learning_rate"]))
            setup["early_stopping_min_delta"] = 1e-4 * min(0.25, rarest_share)
            eval_x = _matrix(eval_set.x, effects_of(self._combinations, eval_set.x))
            stop_on = (eval_x, (eval_set.y - center) / scale, eval_set.weight)
        trees = lightgbm_trees.grow(x, (rows.y - center) / scale, rows.weight, setup, rounds, stop_on)
        model = Boosted(trees, center, scale, LOSS in policy, self._combinations)
        return model, params | policy | {"num_iterations": lightgbm_trees.rounds_of(trees)}
