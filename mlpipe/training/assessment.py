"""How a model does on held-out rows, and what stands between it and promotion."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpipe.fairness.policy import Policy
from mlpipe.tasks.base import Counts, Head, Task, Verdict
from mlpipe.tasks.metrics import Outcome, Truth
from mlpipe.training.course import Holdout

# A gap that is close to the limit, or nearly significant, on the validation rows often fails on the test rows.
_CAUTIOUS_LIMIT = 0.9
_CAUTIOUS_ALPHA = 0.2

Failures = list[dict[str, Any]]


@dataclass(frozen=True)
class Assessment:
    head: Head
    metrics: dict[str, dict[str, Any]]
    """Each with `value`, `low` and `high`."""
    tally: Counts

    def value(self, metric: str) -> float:
        value = self.metrics[metric]["value"]
        return np.nan if value is None else value

    def merit(self, task: Task, metric: str) -> float:
        """Higher is better."""
        return float(np.nan_to_num(task.metrics[metric].sign * self.value(metric), nan=-np.inf))


def measure(task: Task, truth: Truth, outcome: Outcome) -> dict[str, dict[str, Any]]:
    return {name: own.measure(truth, outcome).interval(truth.ids, own.bounds) for name, own in task.metrics.items()}


def assess(
    task: Task, margins: np.ndarray, holdout: Holdout, head: Head | None = None, hints: Any = None
) -> Assessment:
    if not np.isfinite(margins).all():
        raise ValueError("the fit diverged; try smaller steps or more regularisation under `parameters`")
    truth = holdout.truth
    head = head or task.fit_head(margins, truth)
    outcome = head.outcome(margins, hints)
    return Assessment(head, measure(task, truth, outcome), task.tally(truth, outcome, head))


def objections(task: Task, assessment: Assessment) -> list[str]:
    """What rules a model out, apart from the subgroup gate."""
    found = task.lacks_skill(assessment.tally, assessment.metrics)
    for name, floor in task.contract.floors.items():
        if not assessment.merit(task, name) >= task.metrics[name].sign * floor:
            found.append(f"its {name} of {assessment.value(name):.4g} misses the contract's floor of {floor:g}")
    return found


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
    return policy.model_copy(update={"groups": groups, **tight(policy, "max_gap", "max_bias")})


def with_rule(head: Head, rule: Any) -> Head:
    return replace(head, rule=rule)  # type: ignore[type-var]
