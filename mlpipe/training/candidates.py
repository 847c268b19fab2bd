"""A candidate is one algorithm or a blend of several, with its decision rule, and perhaps a repair."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpipe.estimators.blend import Blend, choose_weights, combined
from mlpipe.tasks.base import BLEND, DecisionRule, Task
from mlpipe.tasks.metrics import Truth
from mlpipe.training.assessment import Assessment, assess
from mlpipe.training.block_fits import Fit

Margins = dict[str, np.ndarray]
"""By algorithm, for some held-out rows."""


@dataclass(frozen=True)
class Candidate:
    name: str
    members: dict[str, float]
    """The algorithms in it, and their weights."""
    assessment: Assessment
    """On the validation rows."""
    member_rules: tuple[DecisionRule, ...] = ()
    """Of a blend: they bring its members' margins to one scale."""
    repair_of: "Candidate | None" = None
    aim: tuple[bool, int] | None = None
    """Of a repair: whether it aims at a proof, and which of the ever looser aims it has."""

    @property
    def unrepaired(self) -> "Candidate":
        return self.repair_of or self

    def margins(self, margins: Margins) -> np.ndarray:
        parts = [margins[name] for name in self.members]
        return combined(parts, self.member_rules, list(self.members.values())) if self.member_rules else parts[0]

    def joined(self, fits: list[Fit]) -> Fit:
        """One fit from those of its members."""
        if not self.member_rules:
            return fits[0]
        names, weights = list(self.members), list(self.members.values())
        blend = Blend(names, [fit.fitted for fit in fits], list(self.member_rules), weights)
        params = {f"weight_{name}": round(weight, 3) for name, weight in self.members.items()}
        return Fit(blend, params, max(fit.rows for fit in fits), sum(fit.seconds for fit in fits))


def candidates_of(task: Task, assessments: dict[str, Assessment], margins: Margins, truth: Truth) -> list[Candidate]:
    """Each algorithm, and their blend if that is better than the best of them."""
    singles = [Candidate(name, {name: 1.0}, assessments[name]) for name in task.candidates if name in assessments]
    decision_rules = {single.name: single.assessment.decision_rule for single in singles if task.may_blend(single.name)}
    if BLEND not in task.candidates or len(decision_rules) < 2:
        return singles
    evidence = {name: decision_rule.evidence(margins[name]) for name, decision_rule in decision_rules.items()}
    if not (weights := choose_weights(evidence, truth.y, truth.weight, task.classes)):
        return singles
    blend = replace(
        singles[0], name=BLEND, members=weights, member_rules=tuple(decision_rules[name] for name in weights)
    )
    return [*singles, replace(blend, assessment=assess(task, blend.margins(margins), truth))]


def repairs_of(
    task: Task, candidate: Candidate, margins: Margins, truth: Truth, hints: Any, to_prove: bool
) -> list[Candidate]:
    """From the tightest aim to the loosest."""
    scores, plain = candidate.margins(margins), candidate.assessment.decision_rule
    rules = with_pass_required(task, to_prove).repair_rules(plain.outcome(scores), hints, truth)
    repaired = replace(candidate, name=f"{candidate.name}_repaired", repair_of=candidate)
    with_rules = (replace(plain, rule=rule) for rule in rules)  # type: ignore[type-var]
    return [
        replace(repaired, assessment=assess(task, scores, truth, rule, hints), aim=(to_prove, step))
        for step, rule in enumerate(with_rules)
    ]


def with_pass_required(task: Task, is_required: bool) -> Task:
    policy = task.contract.fairness.model_copy(update={"require_pass": is_required})
    return replace(task, contract=task.contract.model_copy(update={"fairness": policy}))


def ranked(task: Task, candidates: list[Candidate]) -> list[Candidate]:
    """The best first."""
    head_starts = task.head_starts.get(task.metric_name, {})
    return sorted(
        candidates, key=lambda each: -each.assessment.merit(task, task.metric_name) - head_starts.get(each.name, 0)
    )


def may_ship(task: Task, candidate: Candidate) -> bool:
    return all(map(task.may_ship, candidate.members))


def cost_of(task: Task, best: Assessment, other: Assessment) -> float:
    """What is given up in the fallback metric: points of one that runs from 0 to 1, and a share of any other."""
    metric, before = task.metrics[task.fallback_metric], best.value(task.fallback_metric)
    return metric.sign * (before - other.value(task.fallback_metric)) / (1 if metric.is_share else abs(before) or 1)
