"""Models of the reward that each action would bring. The policy takes the action whose reward is highest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpipe.estimators import lightgbm_trees
from mlpipe.estimators.base import Batch, Estimator
from mlpipe.estimators.gradient_boosting import defaults_for
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

REWARD, ACTION, PROPENSITY = range(3)
"""The columns of a decision's `y`."""
_FEWEST_ROWS_AN_ACTION = 10


@stored
@dataclass(frozen=True)
class RewardModel:
    rewards: np.ndarray | str
    """Coefficients by [term, action] with the intercepts last, or trees whose first column is the action."""
    center: float
    scale: float
    is_known: np.ndarray
    """By action: whether it was tried often enough to be chosen."""

    def margins(self, x: Encoded) -> np.ndarray:
        rows = x.for_linear(tamed=True)
        if isinstance(self.rewards, str):
            actions = range(len(self.is_known))
            trees = lightgbm_trees.booster(self.rewards)  # These split on a category, which our kernel does not do.
            found = np.column_stack([trees.predict(_with_action(rows, action), num_threads=1) for action in actions])
        else:
            found = rows @ self.rewards[:-1] + self.rewards[-1]
        found = np.where(self.is_known, found, found.min(axis=1, keepdims=True) - 1e-6)
        return found * self.scale + self.center

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        shares = np.bincount(self.margins(x).argmax(axis=1), minlength=len(outputs)) / len(x)
        taken = [
            (outputs[action], float(shares[action])) for action in np.argsort(-shares, kind="stable") if shares[action]
        ]
        return {
            "kind": "policy",
            "summary": [f"It takes the action {action} for {share:.1%} of rows" for action, share in taken],
            "actions": [{"action": action, "share": share} for action, share in taken],
        }


def _with_action(rows: np.ndarray, actions: np.ndarray | int) -> np.ndarray:
    return np.column_stack([np.broadcast_to(np.float32(actions), len(rows)), rows])


def _reward_scale(y: np.ndarray, actions: int) -> tuple[float, float, np.ndarray]:
    """The rewards' centre and scale, and which actions are known."""
    counts = np.bincount(y[:, ACTION].astype(int), minlength=actions)
    return (
        float(y[:, REWARD].mean()),
        float(y[:, REWARD].std()) or 1.0,
        counts >= min(_FEWEST_ROWS_AN_ACTION, counts.max()),
    )


def _ridge(rows: np.ndarray, y: np.ndarray, alpha: float) -> np.ndarray:
    return np.linalg.solve(rows.T @ rows + alpha * np.eye(rows.shape[1]), rows.T @ y)


class LinearPolicy(Estimator):
    tasks = ("decision",)
    priority, parameters = 0.3, {"alpha"}

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[RewardModel, dict[str, Any]]:
        """One line for all actions, and for each action a correction that is shrunk towards none."""
        center, scale, is_known = _reward_scale(rows.y, self.params["actions"])
        y, params = rows.y, {"alpha": 10.0} | self.params
        x = np.column_stack([rows.x.for_linear(tamed=True), np.ones(len(y))])
        shared = _ridge(x, (y[:, REWARD] - center) / scale, params["alpha"])
        left = (y[:, REWARD] - center) / scale - x @ shared
        taken = (y[:, ACTION] == action for action in range(len(is_known)))
        weights = np.column_stack([shared + _ridge(x[is_taken], left[is_taken], params["alpha"]) for is_taken in taken])
        return RewardModel(weights, center, scale, is_known), params


class BoostedPolicy(Estimator):
    uses_eval_set = True
    tasks = ("decision",)
    block_cells, block_rows, priority = 40e6, 1_000_000, 3
    parameters = lightgbm_trees.parameters()

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[RewardModel, dict[str, Any]]:
        center, scale, is_known = _reward_scale(rows.y, self.params["actions"])

        def matrices(batch: Batch) -> lightgbm_trees.Check:
            x = _with_action(batch.x.for_linear(tamed=True), batch.y[:, ACTION])
            return x, (batch.y[:, REWARD] - center) / scale, None

        x, y, _ = matrices(rows)
        asked = lightgbm_trees.main_names(self.params)
        # Every tree must be able to split on the action.
        params = defaults_for(len(x), x.shape[1], 0) | {"feature_fraction": 1.0} | asked
        setup: dict[str, Any] = params | {
            "objective": "regression",
            "seed": self.random_state,
            "categorical_column": "0",
        }
        check = matrices(eval_set) if eval_set and "num_iterations" not in asked else None
        rounds = setup.pop("num_iterations")
        trees = lightgbm_trees.grow(x, y, None, setup | ({"early_stopping_round": 30} if check else {}), rounds, check)
        settled = {"actions": len(is_known), "num_iterations": lightgbm_trees.rounds_of(trees)}
        return RewardModel(trees, center, scale, is_known), params | settled
