"""Audit every row, out of fold, with all choosing kept apart from the rows that it is judged on.

Each algorithm has a margin for every row, from a fit that did not see it. For each fold, the winner, the blend, the
calibration, the threshold and the repair are chosen on the other folds' margins, and then answer for that fold's rows.
That takes no further fits. Nothing here needs the cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpipe.tasks.base import Task
from mlpipe.tasks.metrics import Outcome
from mlpipe.training.assessment import Assessment, Failures, assess, assess_outcome
from mlpipe.training.candidates import Candidate, candidates_of, repairs_of
from mlpipe.training.selection import UNREPAIRED_FAILED, HeldOut, NeedsHints, Outlook, Selection, select

GAP_WIDENING, OVERALL_WIDENING = 1.04, 1.2
"""The folds' fits share most of their rows, and the model that ships is yet another fit. Intervals allow for both."""
_WIDENING_IF_UNSTABLE = 0.75
"""Further, at 500 rows. A flexible algorithm's fits differ more in how their scores are spread."""


@dataclass(frozen=True)
class FoldChoice:
    free: Candidate
    """Chosen with no knowledge of the fold's rows."""
    like_winner: Candidate
    """The winner's algorithm and kind of repair, with all its numbers fitted without the fold's rows."""


@dataclass(frozen=True)
class Pooled:
    candidates: dict[int, Candidate]
    """By fold."""
    is_audited: np.ndarray
    outcome: Outcome
    unrepaired: Outcome
    assessment: Assessment
    free: Assessment
    """Of the free choices. Skill is judged on this, since a winner flatters itself."""
    widening: float


def rows_to_choose_on(folds: np.ndarray, fold: int, is_forward: bool) -> np.ndarray:
    return folds < fold if is_forward else folds != fold


def outlook_for(audited_rows: int, rows_chosen_on: int, failed_before: Failures) -> Outlook:
    return Outlook(failed_before, audited_rows / rows_chosen_on / GAP_WIDENING**2, is_on_other_rows=False)


def select_and_audit(
    task: Task,
    choose: Callable[[Failures], Selection],
    audit_of: Callable[[Candidate, Failures], Pooled],
    failed_before: Failures,
) -> tuple[Selection, Pooled]:
    """A winner that only just cleared the gate may fail its audit. It is then repaired like any other that fails."""
    selection = choose(failed_before)
    pooled = audit_of(selection.chosen, failed_before)
    audit = task.judge(pooled.assessment.tally, task.contract.fairness, failed_before=failed_before)
    if audit.failures and not (audit.clears or selection.refusal or selection.chosen.repair_of):
        failed = [*failed_before, *(failure | {UNREPAIRED_FAILED: True} for failure in audit.failures)]
        if (again := choose(failed)).chosen.repair_of:
            return again, audit_of(again.chosen, failed)
    return selection, pooled


def choose_for_fold(task: Task, rows: HeldOut, outlook: Outlook, winner: Candidate) -> FoldChoice:
    """`rows` are those of the other folds."""
    assessments = {
        name: assess(task, margins, rows.truth) for name, margins in rows.margins.items() if task.may_ship(name)
    }
    candidates = candidates_of(task, assessments, rows.margins, rows.truth)
    free = select(task, candidates, rows, outlook).chosen
    if (free.name, free.aim) == (winner.name, winner.aim):
        return FoldChoice(free, free)
    by_name = {candidate.name: candidate for candidate in candidates}
    like = by_name.get(winner.unrepaired.name) or by_name[max(winner.members, key=winner.members.__getitem__)]
    if winner.aim:
        if rows.hints is None:
            raise NeedsHints
        to_prove, step = winner.aim
        like = [like, *repairs_of(task, like, rows.margins, rows.truth, rows.hints, to_prove)][: step + 2][-1]
    return FoldChoice(free, like)


def pool(
    task: Task,
    rows: HeldOut,
    folds: np.ndarray,
    choices: dict[int, FoldChoice],
    winner: Candidate,
    failed_before: Failures,
) -> Pooled:
    """Where the folds chose another kind of model than the winner, the audit that shows less is the one that counts."""
    is_audited = np.isin(folds, list(choices))
    rows, folds = rows[is_audited], folds[is_audited]

    def answers(candidates: dict[int, Candidate], with_repair: bool) -> Outcome:
        parts = []
        for fold, candidate in candidates.items():
            inside, used = rows[folds == fold], candidate if with_repair else candidate.unrepaired
            parts.append(used.assessment.decision_rule.outcome(used.margins(inside.margins), inside.hints))
        return Outcome.joined(parts)

    def pooled(candidates: dict[int, Candidate], free: Assessment | None) -> Pooled:
        outcome, rule = answers(candidates, True), next(iter(candidates.values())).assessment.decision_rule
        plain = assess_outcome(task, rows.truth, outcome, rule, with_curves=True)
        apart = _standard_errors_apart(plain, winner.assessment) if winner.repair_of else 0
        widening = float(np.hypot(_overall_widening(task, list(candidates.values()), len(folds)), apart))
        assessment = widened(plain, task, widening)
        unrepaired = answers(candidates, False)
        return Pooled(candidates, is_audited, outcome, unrepaired, assessment, free or assessment, widening)

    def doubt(found: Pooled) -> tuple[Any, ...]:
        audit: Any = task.judge(found.assessment.tally, task.contract.fairness, failed_before=failed_before)
        return not audit.clears, audit.verdict != "pass"

    free = pooled({fold: choice.free for fold, choice in choices.items()}, None)
    if all(choice.free is choice.like_winner for choice in choices.values()):
        return free
    like = pooled({fold: choice.like_winner for fold, choice in choices.items()}, free.assessment)
    # Figures of repaired and unrepaired folds together would describe neither model.
    is_mixed = any(bool(choice.free.aim) != bool(choice.like_winner.aim) for choice in choices.values())
    return like if doubt(like) > doubt(free) or (is_mixed and doubt(like) == doubt(free)) else free


def _standard_errors_apart(folds: Assessment, winner: Assessment) -> float:
    """A repair may settle on another balance of the two rates than the folds' repairs did."""
    rates = [name for name in ("sensitivity", "specificity") if folds.errors.get(name, 0) > 0]
    return max((abs(folds.value(name) - winner.value(name)) / folds.errors[name] for name in rates), default=0)


def _overall_widening(task: Task, candidates: list[Candidate], rows: int) -> float:
    members = [member for candidate in candidates for member in candidate.members.items()]
    unstable = sum(weight for name, weight in members if not task.estimator(name).is_stable) / len(candidates)
    return OVERALL_WIDENING + unstable * _WIDENING_IF_UNSTABLE * float(np.clip(np.sqrt(500 / rows), 0.4, 1))


def widened(assessment: Assessment, task: Task, widening: float) -> Assessment:
    def wider(name: str, figure: dict[str, Any]) -> dict[str, Any]:
        value, bounds = figure["value"], task.metrics[name].bounds
        ends = {end: figure[end] for end in ("low", "high") if figure[end] is not None}
        return figure | {end: float(np.clip(value + widening * (at - value), *bounds)) for end, at in ends.items()}

    return replace(
        assessment,
        metrics={name: wider(name, figure) for name, figure in assessment.metrics.items()},
        errors={name: widening * error for name, error in assessment.errors.items()},
        tally=replace(assessment.tally, worth=GAP_WIDENING**-2, overall_worth=widening**-2),
    )
