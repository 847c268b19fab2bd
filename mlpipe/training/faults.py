"""Each reason why a model may not be in use, checked on some held-out rows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from mlpipe.contract.custom import is_reference
from mlpipe.report.layout import metric_limit, metric_value, spoken
from mlpipe.tasks.base import Task, Verdict
from mlpipe.training.assessment import Assessment

Kind = Literal["gate", "skill", "floor", "operating_point", "drop"]
ALPHA = 0.05
_LARGE_DROP, _LARGE_RELATIVE_DROP = 0.05, 0.2
"""Of a metric that runs from 0 to 1, and of any other."""

Reference = dict[str, list[float]]
"""By metric, a value and its standard error."""


@dataclass(frozen=True)
class Fault:
    kind: Kind
    text: str


def gate_faults(audit: Verdict) -> list[Fault]:
    texts = [failure["text"] for failure in audit.failures if failure["waiver"] is None]
    return [] if audit.clears else [Fault("gate", texts[0] if texts else "the contract demands a pass")]


def faults_to_rule_out(task: Task, assessment: Assessment) -> list[Fault]:
    """Where the model has to show that it is good enough: it must beat guessing and meet each floor."""
    lacks = [Fault("skill", text) for text in task.lacks_skill(assessment.tally, assessment.metrics)]
    return lacks + _missed_limits(task, assessment, ALPHA / 2, by_estimate=["floor"])


def clear_faults(
    task: Task, assessment: Assessment, reference: Reference, alpha: float, standing: Collection[Kind] = ()
) -> list[Fault]:
    """Where few rows must raise no false alarm. A `standing` fault lasts until the estimate itself is good again."""
    drops = [fault for name in _watched(task) if (fault := _drop(task, assessment, reference, name, alpha, standing))]
    lacks = task.lacks_skill(assessment.tally, assessment.metrics) if drops or "skill" in standing else []
    return [Fault("skill", text) for text in lacks] + _missed_limits(task, assessment, alpha, standing) + drops[:1]


def reference_of(assessment: Assessment) -> Reference:
    pairs = {name: [assessment.value(name), error] for name, error in assessment.errors.items()}
    return {name: pair for name, pair in pairs.items() if np.isfinite(pair).all()}


def _watched(task: Task) -> list[str]:
    # A team's own metric may have been edited since the reference was measured.
    chosen = [] if is_reference(task.contract.metric or "") else [task.metric_name]
    return list(dict.fromkeys([*chosen, next(iter(task.metrics)), task.fallback_metric]))


def _missed_limits(task: Task, assessment: Assessment, alpha: float, by_estimate: Collection[Kind]) -> list[Fault]:
    point = task.contract.operating_point
    required = {"sensitivity": point.min_sensitivity, "specificity": point.min_specificity}
    limits: list[tuple[Kind, str, str, float | None]] = [
        *(("floor", "the contract's floor", name, floor) for name, floor in task.contract.floors.items()),
        *(("operating_point", "the required minimum", name, least) for name, least in required.items()),
    ]
    found = []
    for kind, words, name, limit in limits:
        if limit is None:
            continue
        shortfall = task.metrics[name].sign * (limit - assessment.value(name))
        if not shortfall <= 0 if kind in by_estimate else shortfall > -ndtri(alpha) * assessment.errors[name]:
            value = metric_value(name, assessment.value(name))
            misses = "narrowly misses" if value == metric_value(name, limit) else "misses"
            found.append(Fault(kind, f"its {spoken(name)} of {value} {misses} {words} of {metric_limit(name, limit)}"))
    return found


def _drop(
    task: Task, assessment: Assessment, reference: Reference, name: str, alpha: float, standing: Collection[Kind]
) -> Fault | None:
    if name not in reference or not task.is_probed:
        return None
    metric, (before, error) = task.metrics[name], reference[name]
    large = _LARGE_DROP if metric.is_share else _LARGE_RELATIVE_DROP * abs(before)
    by_chance = (
        0 if "drop" in standing else -ndtri(alpha / len(_watched(task))) * np.hypot(error, assessment.errors[name])
    )
    loss = metric.sign * (before - assessment.value(name))
    if loss > large and loss > by_chance:
        then, now = (metric_value(name, value) for value in (before, assessment.value(name)))
        return Fault("drop", f"its {spoken(name)} has gone from {then} to {now}")
    return None
