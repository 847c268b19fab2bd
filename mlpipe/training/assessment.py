"""How a model does on held-out rows, and what stands between it and promotion."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpipe.contract.policy import Policy
from mlpipe.tasks.base import Counts, DecisionRule, Task, Verdict
from mlpipe.tasks.metrics import Outcome, Truth

# A gap that is close to the limit, or nearly significant, on the validation rows often fails on the test rows.
_CAUTIOUS_LIMIT = 0.9
_CAUTIOUS_ALPHA = 0.2

Failures = list[dict[str, Any]]


@dataclass(frozen=True)
class Assessment:
    decision_rule: DecisionRule
    metrics: dict[str, dict[str, Any]]
    """Each with `value`, `low` and `high`."""
    errors: dict[str, float]
    """Standard errors, widened where a class has few rows."""
    tally: Counts

    def value(self, metric: str) -> float:
        value = self.metrics[metric]["value"]
        return np.nan if value is None else value

    def merit(self, task: Task, metric: str) -> float:
        """Higher is better."""
        return float(np.nan_to_num(task.metrics[metric].sign * self.value(metric), nan=-np.inf))


def assess_outcome(
    task: Task, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False
) -> Assessment:
    measured = {name: metric.measure(truth, outcome) for name, metric in task.metrics.items()}
    metrics = {name: figure.interval(truth.ids, task.metrics[name].bounds) for name, figure in measured.items()}
    # A few rows that all fare alike show no spread, so a share counts one more that does not.
    fewest = np.unique(truth.y, return_counts=True)[1].min() if truth.y.dtype.kind == "i" else len(truth)
    errors = {
        name: float(np.hypot(figure.error(truth.ids), (task.metrics[name].is_share) / fewest))
        for name, figure in measured.items()
    }
    with_curves = with_curves or any(rule.gate_on != "rates" for rule in task.contract.fairness.groups)
    return Assessment(decision_rule, metrics, errors, task.tally(truth, outcome, decision_rule, with_curves))


def assess(
    task: Task, margins: np.ndarray, truth: Truth, decision_rule: DecisionRule | None = None, hints: Any = None
) -> Assessment:
    if not np.isfinite(margins).all():
        raise ValueError("the fit diverged; try smaller steps or more regularisation under `parameters`")
    decision_rule = decision_rule or task.fit_decision_rule(margins, truth)
    return assess_outcome(task, truth, decision_rule.outcome(margins, hints), decision_rule)


def validation_audit(task: Task, assessment: Assessment, failed_before: Failures, cautious: bool = False) -> Verdict:
    """A pass is for the test rows to show, so here it is not demanded."""
    policy = task.contract.fairness.model_copy(update={"require_pass": False})
    if cautious:
        return task.judge(assessment.tally, _tightened(policy), alpha=_CAUTIOUS_ALPHA, failed_before=failed_before)
    return task.judge(assessment.tally, policy, failed_before=failed_before)


def _tightened(policy: Policy) -> Policy:
    def tight(settings: Any, *limits: str) -> dict[str, float]:
        return {name: value * _CAUTIOUS_LIMIT for name in limits if (value := getattr(settings, name)) is not None}

    groups = tuple(rule.model_copy(update=tight(rule, "max_gap")) for rule in policy.groups)
    return policy.model_copy(
        update={"groups": groups, **tight(policy, "max_gap", "max_bias", "max_calibration_error", "max_auc_gap")}
    )
