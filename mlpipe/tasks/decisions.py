"""Decision making: learning which action to take from a log of actions, and estimating what that would gain."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.auditing.averages import Averages, Measure, tally_averages
from mlpipe.auditing.harm import GAIN, gain_text, judge_gains
from mlpipe.auditing.view import GroupView
from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import Policy
from mlpipe.data.rules import NO_LABEL
from mlpipe.errors import InputError
from mlpipe.estimators.catalogue import algorithms_for
from mlpipe.estimators.policies import ACTION, PROPENSITY, REWARD
from mlpipe.io.arrays import as_floats
from mlpipe.settings import Scalar
from mlpipe.tasks.base import DecisionRule, Task, refuse_keys
from mlpipe.tasks.classification import of_one_type, places_of
from mlpipe.tasks.metrics import Measured, Metric, Outcome, Truth, mean
from mlpipe.tasks.other_decision_rules import Actions

_MOST_ROWS_LOST, _ROWS_TO_CHECK = 0.02, 1_000_000
_CERTAIN, _MOST_ROWS_CERTAIN = 0.999, 0.9
_LEAST_REACH, _LEAST_OVERLAP, _STANDARD_ERRORS = 0.8, 0.95, 4
_ANY = (-np.inf, np.inf)


@dataclass(frozen=True)
class Estimates:
    """Each row's part in the doubly robust estimate."""

    value: np.ndarray
    logged: np.ndarray
    weights: np.ndarray
    """One over the propensity where the log took the policy's action, and 0 elsewhere. They average 1."""
    usual_weight: float
    slack: float
    """What one more matching row with a surprising reward would add. Rare rewards may show in none of the matches."""


def estimates(truth: Truth, outcome: Outcome) -> Estimates:
    reward, propensity = truth.y[:, REWARD], truth.y[:, PROPENSITY]
    expected = np.asarray(outcome.scores).max(axis=1)
    weights = (truth.y[:, ACTION] == outcome.value) / propensity
    usual = weights @ weights / weights.sum() if weights.any() else np.asarray(outcome.scores).shape[1]
    surprise = np.abs(reward - reward.mean()).max() if len(reward) and np.ptp(reward) else 1
    return Estimates(expected + weights * (reward - expected), reward, weights, usual, float(usual * surprise))


def _metric(amounts: Callable[[Estimates], np.ndarray], slack: Callable[[Estimates], float]) -> Metric:
    def measure(truth: Truth, outcome: Outcome) -> Measured:
        found = estimates(truth, outcome)
        return replace(mean(amounts(found), truth.weight), slack=slack(found) / max(1, len(truth)))

    return Metric(measure, 1, _ANY)


_METRICS = {
    "policy_value": _metric(lambda found: found.value, lambda found: found.slack),
    GAIN: _metric(lambda found: found.value - found.logged, lambda found: found.slack),
    "logged_value": _metric(lambda found: found.logged, lambda found: 0),
    "overlap": _metric(lambda found: found.weights, lambda found: found.usual_weight),
}


@dataclass(frozen=True)
class Decisions(Task):
    action_of: dict[str, int] = field(default_factory=dict)
    spellings: list[Scalar] = field(default_factory=list)

    algorithms = algorithms_for("decision")
    metrics = _METRICS
    fallback_metric = "policy_value"
    remedy = "Log more decisions, with every action sometimes tried"

    @classmethod
    def check(cls, contract: Contract) -> None:
        refuse_keys(contract, "positive")
        if contract.target is None:
            raise ContractError(("target",), "name the column of rewards, higher being better. Add `target:`.")
        if not contract.logged:
            problem = (
                "name what was done, and how likely that was. Add `decision: {action: COLUMN, propensity: COLUMN}`."
            )
            raise ContractError(("task",), problem)

    @classmethod
    def for_labels(cls, contract: Contract, counts: dict[str, int], spellings: dict[str, Any]) -> Task:
        keys = sorted(counts)
        if len(keys) < 2:
            raise InputError(f"{contract.decision.action!r} holds one action only. Log rows with other actions too.")
        return cls(contract, {key: place for place, key in enumerate(keys)}, of_one_type(contract, keys, spellings))

    @property
    def extra_cells(self) -> int:
        return len(self.spellings)

    def params(self, algorithm: str) -> dict[str, Any]:
        return super().params(algorithm) | {"actions": len(self.spellings)}

    def terms(self) -> list[Any]:
        return [self.contract.task, self.contract.target, self.contract.decision.action, self.action_of]

    def check_rows(self, rows: Any, broken: dict[str, int], read: int) -> None:
        """Where every action can be taken, one over the propensity averages the number of actions."""
        name, actions = self.contract.logged["propensity"], len(self.spellings)
        about_the_log = (
            NO_LABEL,
            *(f"{column} must" for column in (*self.contract.logged.values(), self.contract.target)),
        )
        for rule, count in broken.items():
            if rule.startswith(about_the_log) and count > _MOST_ROWS_LOST * read:
                raise InputError(
                    f"{count:,} of {read:,} rows are set aside ({rule}), and leaving out over {_MOST_ROWS_LOST:.0%} of "
                    "a log would bias the estimate. Fill in those values; where no reward came, write 0."
                )
        propensities = as_floats(rows.first(_ROWS_TO_CHECK).load([name])[name])
        if (certain := (propensities >= _CERTAIN).mean()) > _MOST_ROWS_CERTAIN:
            raise InputError(
                f"the logging policy is deterministic: {name!r} is 1 in {certain:.0%} of rows, so the log cannot show "
                "what other actions would have brought. Log a policy that sometimes acts at random."
            )
        reach = mean(1 / propensities, np.ones(len(propensities)))
        margin = _STANDARD_ERRORS * reach.error(None)
        found = f"by {name!r} a row had {reach.value:.3g} actions open to it on average, and the log has {actions}"
        meaning = "Check that it is the probability of the action that was taken"
        if reach.value + margin < _LEAST_REACH * actions:
            raise InputError(
                f"the log has no overlap: {found}. {meaning}, and give every action a chance in every row."
            )
        if reach.value - margin > actions / _LEAST_REACH:
            raise InputError(f"the propensities are too small to be true: {found}. {meaning}.")

    def target(self, table: pa.Table) -> np.ndarray:
        action, propensity = (table[self.contract.logged[role]] for role in ("action", "propensity"))
        reward = as_floats(table[self.contract.target])
        return np.column_stack([reward, places_of(action, self.action_of), as_floats(propensity)])

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        return Actions(self.spellings)

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Averages:
        found = estimates(truth, outcome)
        amounts = {
            Measure("logged_value", "Logged reward", False): found.logged,
            Measure("policy_value", "Policy's reward", False, found.slack): found.value,
            Measure(GAIN, "Gain", False, found.slack): found.value - found.logged,
        }
        return tally_averages(truth.groups, amounts, truth.ids)

    def judge(self, tally: Averages, policy: Policy, **options: Any) -> GroupView:
        alpha, failed_before = options.get("alpha", 0.05), options.get("failed_before", ())
        return judge_gains(tally, policy, self.contract.decision.max_harm, alpha, failed_before)

    def lacks_skill(self, tally: Averages, metrics: dict[str, dict[str, Any]]) -> list[str]:
        gain, overlap = metrics[GAIN], metrics["overlap"]
        if gain["high"] < 0:
            return [f"it does worse than the logging policy: its gain is {gain_text(gain)}"]
        if gain["low"] <= 0:
            return [f"the evidence is inconclusive: its gain over the logging policy is {gain_text(gain)}"]
        if 2 * overlap["high"] - overlap["value"] < _LEAST_OVERLAP:
            return [f"the log has no overlap with it: it could have taken its action in {overlap['value']:.0%} of rows"]
        return []
