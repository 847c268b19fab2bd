"""Choose one candidate, on the validation rows alone."""

from dataclasses import dataclass

from mlpipe.errors import InputError, listed
from mlpipe.progress import say
from mlpipe.tasks.base import Supervised, Task
from mlpipe.training.assessment import Failures, validation_audit
from mlpipe.training.contest import Candidate, Contest
from mlpipe.training.faults import objections
from mlpipe.training.repairing import repairs_of

_CANDIDATES_TO_REPAIR = 2


@dataclass(frozen=True)
class Choice:
    chosen: Candidate
    best: Candidate
    """By the metric, whatever the gate says."""
    refusal: str | None = None
    """Why nothing may be promoted; `chosen` is then only the one to report on."""
    fails_gate: bool = False
    is_repair_too_costly: bool = False


def choose(contest: Contest, failed_before: Failures) -> Choice:
    choice = _choose(contest, failed_before)
    if contest.task.publishes_all_rows:
        contest.fit_on_everything(choice.chosen)
    elif contest.course.refits_winner and not choice.refusal:
        contest.refit(choice.chosen)
    return choice


def cost_of(task: Task, best: Candidate, other: Candidate) -> float:
    return task.cost(best.assessment.value(task.fallback_metric), other.assessment.value(task.fallback_metric))


def _choose(contest: Contest, failed_before: Failures) -> Choice:
    task, policy = contest.task, contest.task.contract.fairness
    ranked = [candidate for candidate in contest.ranked() if contest.may_ship(candidate)]
    if not ranked:
        raise InputError(f"only k-NN could be fitted, and it holds rows. {listed(contest.failures.values(), 1)}")
    able = [candidate for candidate in ranked if not objections(task, candidate.assessment)]
    if not able:
        faults = " and ".join(objections(task, ranked[0].assessment))
        advice = task.remedy + (", or lower `floors`." if task.contract.floors else ".")
        return Choice(
            ranked[0], ranked[0], f"No candidate is good enough: the best is {ranked[0].name}, and {faults}. {advice}"
        )
    best = able[0]
    worries = validation_audit(task, best.assessment, failed_before, cautious=True)
    if worries.clears:
        return Choice(best, best)

    audit = validation_audit(task, best.assessment, failed_before)
    # A group that the best one fails must come within the limit, not merely lose significance.
    held_to = [*failed_before, *audit.failures]

    def clears(candidate: Candidate, cautious: bool = False) -> bool:
        before = [*held_to, *worries.failures] if cautious else held_to
        is_able = not objections(task, candidate.assessment)
        return is_able and validation_audit(task, candidate.assessment, before, cautious).clears

    def is_affordable(candidate: Candidate) -> bool:
        return cost_of(task, best, candidate) <= policy.max_repair_cost

    repairs = []
    if policy.repair != "none" and isinstance(task, Supervised):
        say(f"{best.name} {'is near the limit of' if audit.clears else 'fails'} the gate; repairing it")
        for tried in filter(None, repairs_of(contest, able[: 1 if audit.clears else _CANDIDATES_TO_REPAIR])):
            clearing = [repair for repair in tried if clears(repair)]
            repairs.append(next(filter(is_affordable, clearing), (clearing or tried[:1])[-1]))
    contest.candidates |= {repair.name: repair for repair in repairs}

    # First those that clear with a margin, since a near miss tends to fail on the test rows.
    safe = [*filter(clears, repairs), *(own for own in able[1:] if not audit.clears and clears(own, cautious=True))]
    for pool in (safe, [best] if audit.clears else [], list(filter(clears, able[1:]))):
        if affordable := list(filter(is_affordable, pool)):
            return Choice(max(affordable, key=lambda own: own.assessment.merit(task, task.fallback_metric)), best)
    costs = [cost_of(task, best, own) for own in (*repairs, *able[1:]) if clears(own)]
    return Choice(best, best, _refusal(task, best, audit.failures, costs), True, bool(costs))


def _refusal(task: Task, best: Candidate, failures: Failures, costs: list[float]) -> str:
    policy = task.contract.fairness
    unwaived = [failure for failure in failures if failure["waiver"] is None]
    more = f" (and {len(unwaived) - 2} more)" if len(unwaived) > 2 else ""
    found = "; ".join(failure["text"] for failure in unwaived[:2]) + more
    if costs:
        rest = (
            f"The cheapest way to clear the gate costs {min(costs):.3f} of {task.fallback_metric}, and "
            f"fairness.max_repair_cost allows {policy.max_repair_cost:g}"
        )
    elif not isinstance(task, Supervised):
        rest = "No other candidate clears it"
    else:
        rest = "Repair is switched off" if policy.repair == "none" else "No repair clears the gate"
    return f"On the validation rows the best candidate, {best.name}, fails the subgroup gate: {found}. {rest}."
