"""Select one candidate, from margins of the validation rows alone. Nothing here needs the cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mlpipe.tasks.base import Task
from mlpipe.tasks.metrics import Truth
from mlpipe.training.assessment import Failures, validation_audit
from mlpipe.training.candidates import Candidate, Margins, cost_of, may_ship, ranked, repairs_of
from mlpipe.training.faults import Fault, faults_to_rule_out

_CANDIDATES_TO_REPAIR = 2


class NeedsHints(Exception):
    """A repair is wanted. What it knows of each row's groups takes further fits, so that is made only now."""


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


def select(
    task: Task, candidates: list[Candidate], margins: Margins, truth: Truth, hints: Any, failed_before: Failures
) -> Selection:
    policy, candidates = task.contract.fairness, ranked(task, candidates)
    offered = [candidate for candidate in candidates if may_ship(task, candidate)]
    able = [candidate for candidate in offered if not faults_to_rule_out(task, candidate.assessment)]
    if not able:
        return Selection(offered[0], offered[0], candidates, Refusal(faults_to_rule_out(task, offered[0].assessment)))
    best = able[0]
    worries = validation_audit(task, best.assessment, failed_before, cautious=True)
    if worries.clears:
        return Selection(best, best, candidates)
    audit = validation_audit(task, best.assessment, failed_before)
    # A group that the best one fails must come within the limit, not merely lose significance.
    held_to = [*failed_before, *audit.failures]

    def clears(candidate: Candidate, cautious: bool = False) -> bool:
        before = [*held_to, *worries.failures] if cautious else held_to
        is_able = not faults_to_rule_out(task, candidate.assessment)
        return is_able and validation_audit(task, candidate.assessment, before, cautious).clears

    def cost(candidate: Candidate) -> float:
        return cost_of(task, best.assessment, candidate.assessment)

    def is_affordable(candidate: Candidate) -> bool:
        return cost(candidate) <= policy.max_repair_cost

    to_repair = able[: 1 if audit.clears else _CANDIDATES_TO_REPAIR] if task.may_repair else []
    if to_repair and hints is None:
        raise NeedsHints
    tried = [repairs_of(task, candidate, margins, truth, hints) for candidate in to_repair]
    repairs = [_best_repair(some, clears, is_affordable) for some in tried if some]
    candidates = ranked(task, [*candidates, *repairs])
    # First those that clear with a margin, since a near miss tends to fail on the test rows.
    safe = [*filter(clears, repairs), *(other for other in able[1:] if not audit.clears and clears(other, True))]
    for pool in (safe, [best] if audit.clears else [], list(filter(clears, able[1:]))):
        if affordable := list(filter(is_affordable, pool)):
            return Selection(min(affordable, key=cost), best, candidates)
    cheapest = min(map(cost, filter(clears, (*repairs, *able[1:]))), default=None)
    return Selection(best, best, candidates, Refusal(failures=audit.failures, cheapest_way=cheapest))


def _best_repair(
    tried: list[Candidate], clears: Callable[[Candidate], bool], is_affordable: Callable[[Candidate], bool]
) -> Candidate:
    clearing = list(filter(clears, tried))
    return next(filter(is_affordable, clearing), (clearing or tried[:1])[-1])
