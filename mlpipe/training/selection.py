"""Select one candidate, from its margins on held-out rows alone. Nothing here needs the cluster."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from mlpipe.tasks.base import Task, Verdict
from mlpipe.tasks.metrics import Measured, Truth
from mlpipe.training.assessment import Failures, validation_audit
from mlpipe.training.candidates import Candidate, Margins, cost_of, may_ship, ranked, repairs_of
from mlpipe.training.faults import ALPHA, Fault, faults_to_rule_out
from mlpipe.training.monotone import may_repair

SMALL_COST = 0.01
"""What may be given up only to prove a model, in the units of `max_repair_cost`."""
UNREPAIRED_FAILED = "in_this_run"
"""Marks a failure of this run's first choice, which had only just cleared the gate on the rows to select on."""
_SIMPLEST_FIRST = ("logistic_regression", "linear_regression", "decision_tree")
_CANDIDATES_TO_REPAIR = 2
_TRIVIAL_LOSS, _LARGEST_LOSS = 0.002, 0.02
"""Points of a metric that runs from 0 to 1, and a share of any other."""


class NeedsHints(Exception):
    """A repair is wanted. What it knows of each row's groups takes further fits, so that is made only now."""


@dataclass(frozen=True)
class HeldOut:
    """What is known of some rows that no fit has learned from."""

    margins: Margins
    truth: Truth
    hints: Any = None

    def __getitem__(self, rows: np.ndarray) -> Self:
        margins = {name: scores[rows] for name, scores in self.margins.items()}
        return replace(
            self, margins=margins, truth=self.truth[rows], hints=None if self.hints is None else self.hints[rows]
        )


@dataclass(frozen=True)
class Outlook:
    """The audit that the selected candidate will face."""

    failed_before: Failures
    worth: float
    """How much evidence it has, as a multiple of what the rows to select on have."""
    is_on_other_rows: bool
    """A near miss on the rows to select on may then well fail."""

    @property
    def needs_repair(self) -> bool:
        return any(failure.get(UNREPAIRED_FAILED) for failure in self.failed_before)


@dataclass(frozen=True)
class Refusal:
    """Why nothing may be promoted: the best candidate's `faults`, or else its `failures` at the gate."""

    faults: list[Fault] = field(default_factory=list)
    failures: Failures = field(default_factory=list)
    cheapest_way: float | None = None
    """The cost of the cheapest candidate that would clear the gate."""


@dataclass(frozen=True)
class Selection:
    chosen: Candidate
    """With a refusal, only the one to report on."""
    best: Candidate
    """By the metric, whatever the gate says."""
    candidates: list[Candidate]
    """The best first, with the repairs that were tried."""
    refusal: Refusal | None = None


def select(task: Task, candidates: list[Candidate], rows: HeldOut, outlook: Outlook) -> Selection:
    candidates = ranked(task, candidates)
    offered = [candidate for candidate in candidates if may_ship(task, candidate)]
    able = [candidate for candidate in offered if not faults_to_rule_out(task, candidate.assessment)]
    if not able:
        return Selection(offered[0], offered[0], candidates, Refusal(faults_to_rule_out(task, offered[0].assessment)))
    selector = _Selector(task, able, rows, outlook)
    chosen, repairs = selector.choose()
    candidates = ranked(task, [*candidates, *repairs])
    if chosen:
        return Selection(chosen, able[0], candidates)
    cheapest = min(map(selector.cost, filter(selector.clears, (*repairs, *able[1:]))), default=None)
    return Selection(able[0], able[0], candidates, Refusal(failures=selector.audit.failures, cheapest_way=cheapest))


@dataclass(frozen=True)
class _Selector:
    task: Task
    able: list[Candidate]
    """The best first."""
    rows: HeldOut
    outlook: Outlook

    def choose(self) -> tuple[Candidate | None, list[Candidate]]:
        """The winner, if any clears the gate, and the repairs that were tried."""
        policy, favourites = self.task.contract.fairness, self._favourites()
        first = favourites[0]
        if self.audit.verdict == "not_audited" and self.audit.clears:
            return first, []
        may_stay = not self.outlook.needs_repair
        if may_stay and self.can_be_proven and (proven := next(filter(self.is_proven, favourites), None)):
            return proven, []
        if may_stay and self.is_safe(first):
            limit = policy.max_repair_cost if policy.require_pass else min(SMALL_COST, policy.max_repair_cost)
            proof = self._proof(first, limit)
            return proof or first, [proof] if proof else []
        repairs = [repair for each in self._to_repair(first) if (repair := self._best_repair(each))]
        others = [other for other in self.able if other is not first and not self.clears(first)]
        pools = (
            [
                other
                for other in others
                if self.can_be_proven and self.is_proven(other) and self.cost(other) <= SMALL_COST
            ],
            list(filter(self.is_proven, repairs)),
            [*filter(self.clears, repairs), *filter(self.is_safe, others)],
            list(filter(self.clears, [first])),
            list(filter(self.clears, others)),
        )
        affordable = (
            [each for each in pool if self.cost(each) <= policy.max_repair_cost or each is first] for pool in pools
        )
        return next((min(pool, key=self.cost) for pool in affordable if pool), None), repairs

    def _favourites(self) -> list[Candidate]:
        """Those that are not clearly worse than the best or, if the contract prefers them, the simple ones of those."""
        near = [self.able[0], *(other for other in self.able[1:] if not self._is_clearly_worse(other))]
        if self.task.contract.prefer != "simple":
            return near
        scores = [name for name, entry in self.task.contract.models.items() if entry.score]
        simple = [each for name in (*scores, *_SIMPLEST_FIRST) for each in near if each.name == name]
        return [each for each in simple if self.clears(each) or not self.audit.clears] or near

    def _is_clearly_worse(self, other: Candidate) -> bool:
        metric, best = self.task.metric, self._measured(self.able[0])
        loss, unit = (
            metric.sign * (best.value - other.assessment.value(self.task.metric_name)),
            1 if metric.is_share else abs(best.value),
        )
        if not _TRIVIAL_LOSS * unit < loss <= _LARGEST_LOSS * unit:
            return not loss <= _TRIVIAL_LOSS * unit
        return loss > -ndtri(ALPHA / 2) * (best - self._measured(other)).error(self.rows.truth.ids)

    def _measured(self, candidate: Candidate) -> Measured:
        outcome = candidate.assessment.decision_rule.outcome(candidate.margins(self.rows.margins))
        return self.task.metric.measure(self.rows.truth, outcome)

    @cached_property
    def audit(self) -> Verdict:
        """Of the best."""
        return validation_audit(self.task, self.able[0].assessment, self.outlook.failed_before)

    @cached_property
    def _worries(self) -> Failures:
        return validation_audit(self.task, self.able[0].assessment, self.outlook.failed_before, cautious=True).failures

    def clears(self, candidate: Candidate, cautious: bool = False) -> bool:
        # A group that the best one fails must come within the limit, not merely lose significance.
        before = [*self.outlook.failed_before, *self.audit.failures, *(self._worries if cautious else ())]
        is_able = not faults_to_rule_out(self.task, candidate.assessment)
        return is_able and validation_audit(self.task, candidate.assessment, before, cautious).clears

    def is_safe(self, candidate: Candidate) -> bool:
        return self.clears(candidate, cautious=self.outlook.is_on_other_rows)

    def _audit_ahead(self, candidate: Candidate) -> Any:
        tally = replace(candidate.assessment.tally, worth=self.outlook.worth)
        policy = self.task.contract.fairness.model_copy(update={"require_pass": True})
        return self.task.judge(tally, policy, failed_before=self.outlook.failed_before)

    def is_proven(self, candidate: Candidate) -> bool:
        return self.can_be_proven and self._audit_ahead(candidate).clears and self.clears(candidate)

    @cached_property
    def can_be_proven(self) -> bool:
        """Whether there are rows enough to prove even a model that has no gaps."""
        return self.task.predicted is not None and self._audit_ahead(self.able[0]).can_pass

    def cost(self, candidate: Candidate) -> float:
        return cost_of(self.task, self.able[0].assessment, candidate.assessment)

    def _to_repair(self, first: Candidate) -> list[Candidate]:
        others = [other for other in self.able if other is not first and not self.clears(first)]
        return [first, *others][:_CANDIDATES_TO_REPAIR] if may_repair(self.task) else []

    def _repairs(self, candidate: Candidate, to_prove: bool) -> list[Candidate]:
        if self.rows.hints is None:
            raise NeedsHints
        return repairs_of(self.task, candidate, self.rows.margins, self.rows.truth, self.rows.hints, to_prove)

    def _proof(self, candidate: Candidate, most_cost: float) -> Candidate | None:
        """A repair that proves it, at no more than this cost beyond the candidate's own."""
        if not (self.can_be_proven and may_repair(self.task)):
            return None
        most_cost = min(most_cost + max(0, self.cost(candidate)), self.task.contract.fairness.max_repair_cost)
        tried = self._repairs(candidate, to_prove=True)
        return next((repair for repair in tried if self.cost(repair) <= most_cost and self.is_proven(repair)), None)

    def _best_repair(self, candidate: Candidate) -> Candidate | None:
        """It has to be repaired anyway, so a proof may cost as much as any repair."""
        most_cost = self.task.contract.fairness.max_repair_cost
        if proof := self._proof(candidate, most_cost):
            return proof
        tried = self._repairs(candidate, to_prove=False)
        clearing = list(filter(self.clears, tried))
        last_resort = clearing[-1] if clearing else next(iter(tried), None)
        return next((each for each in clearing if self.cost(each) <= most_cost), last_resort)
