"""Run the selection on the cluster, and make a whole model of each candidate."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Future

from mlpipe.data.dataset import Dataset
from mlpipe.data.rows import Rows
from mlpipe.errors import InputError, listed
from mlpipe.futures import submit
from mlpipe.model.model import load_model
from mlpipe.progress import say
from mlpipe.tasks.base import Task
from mlpipe.training.assessment import Assessment, Failures, assess
from mlpipe.training.candidates import Candidate, Margins, candidates_of
from mlpipe.training.evaluation import CHALLENGER, UNREPAIRED, Scored, start_scoring
from mlpipe.training.fits import Failure, Fits, Folds, final_fit
from mlpipe.training.fitting import Fold, encode_folds
from mlpipe.training.loading import Holdout
from mlpipe.training.nested import (
    FoldChoice,
    Pooled,
    choose_for_fold,
    outlook_for,
    pool,
    rows_to_choose_on,
    select_and_audit,
)
from mlpipe.training.packaging import Packager
from mlpipe.training.repair import Hints, fit_hints
from mlpipe.training.selection import HeldOut, NeedsHints, Outlook, Selection, select


@dataclass(frozen=True)
class Entry:
    """A candidate as it is saved."""

    fold: Fold
    fit: Future
    model: Future


@dataclass(frozen=True)
class OutOfFold:
    """The audit of every row."""

    scored: Future
    pooled: Pooled
    models: Callable[[], list[tuple[Rows, Future]]]
    """Makes each fold's model, beside the rows that it learned from. The latest in time comes first."""


@dataclass(frozen=True)
class Shortlist:
    selection: Selection
    fits: dict[str, Fits]
    failures: list[Failure]
    entries: dict[str, Entry]
    tested: Future
    """The chosen model or, if a task saves one that learns from the test rows too, the same made without them."""
    scored: Future
    """Its answers for the test rows, or for the first block of them."""
    out_of_fold: OutOfFold | None
    main_columns: Future

    def margins(self, candidate: Candidate) -> Future:
        """On the validation rows."""
        margins = {name: self.fits[name].margins for name in candidate.members}
        return submit(self.tested.client, "combine margins", candidate.margins, margins, priority=5)

    def fits_by_fold(self, candidate: Candidate) -> list[Future]:
        by_fold = zip(*(self.fits[name].by_fold for name in candidate.members), strict=True)
        return [
            submit(self.tested.client, "combine fits", candidate.joined, list(fits), priority=5) for fits in by_fold
        ]


def make_shortlist(
    folds: Folds, dataset: Dataset, results: list[Fits | Failure], champion: bytes | None, failed_before: Failures
) -> Shortlist:
    client, task, plan = folds.client, folds.task, folds.plan
    fits, failures = _fits_and_failures(task, results)
    packager, selecting = Packager(folds, dataset), _Selecting(folds, fits, champion)

    def entry(candidate: Candidate, fold: Fold, members: list[Future], membership: Future | None) -> Entry:
        fit = submit(client, "combine fits", candidate.joined, members, priority=5)
        return Entry(fold, fit, packager.model(candidate, fold, fit, membership if candidate.repair_of else None))

    def shipped(selection: Selection) -> Entry:
        chosen = selection.chosen
        if plan.refits_winner and not task.publishes_all_rows and (plan.is_nested or not selection.refusal):
            return entry(chosen, *_refit(folds, fits, chosen, selecting.hints), selecting.final_membership)
        return entry(chosen, folds.final, [fits[name].final for name in chosen.members], selecting.final_membership)

    def fold_models() -> list[tuple[Rows, Future]]:
        assert pooled
        models = []
        for place, candidate in sorted(pooled.candidates.items(), reverse=True):
            fold, members = folds.each[place], [fits[name].by_fold[place] for name in candidate.members]
            models.append((fold.rows, entry(candidate, fold, members, selecting.membership(place)).model))
        return models

    def choose(failed: Failures) -> Selection:
        made = selecting.winner(failed)
        winners.append((made, shipped(made)))  # It is fitted while the folds choose.
        return made

    winners: list[tuple[Selection, Entry]] = []
    if plan.test:
        selection = choose(failed_before)
        pooled = selecting.nested(selection.chosen, failed_before) if plan.is_nested else None
    else:
        selection, pooled = select_and_audit(task, choose, selecting.nested, failed_before)
    chosen, winner = selection.chosen, next(entry for made, entry in winners if made is selection)
    entries = {
        each.name: winner if each.name == chosen.name else entry(each, *_as_fitted(folds, fits, each, selecting))
        for each in selection.candidates
    }
    if task.publishes_all_rows:
        fit = folds.final.update(chosen.name, task.params(chosen.name), plan.everything, fits[chosen.name].final)
        entries[chosen.name] = entry(chosen, folds.final, [fit], None)
    out_of_fold = None
    if pooled:
        out_of_fold = OutOfFold(
            submit(client, "pool folds", _scored, folds.holdout, pooled, chosen, priority=9), pooled, fold_models
        )
    scored = start_scoring(client, task, plan.test, winner.model) if plan.test else out_of_fold.scored  # type: ignore[union-attr]
    return Shortlist(selection, fits, failures, entries, winner.model, scored, out_of_fold, packager.main_columns)


def _fits_and_failures(task: Task, results: list[Fits | Failure]) -> tuple[dict[str, Fits], list[Failure]]:
    fits = {result.algorithm: result for result in results if isinstance(result, Fits)}
    failures = [result for result in results if isinstance(result, Failure)]
    if not any(map(task.may_ship, fits)):
        reasons = listed((f"{failure.algorithm} ({failure.reason})" for failure in failures), 2)
        raise InputError(f"no algorithm could be fitted: {reasons}. Check `parameters` and the features.")
    return fits, failures


class _Selecting:
    """Selections on the cluster. The hints for repairs are fitted when the first one asks for them."""

    def __init__(self, folds: Folds, fits: dict[str, Fits], champion: bytes | None) -> None:
        self.folds, self.start = folds, partial(submit, folds.client, priority=9)
        self.margins = {name: fit.margins for name, fit in fits.items()}
        assessments = {name: fit.assessment for name, fit in fits.items()}
        self.candidates = self.start(
            "blend", _candidates, folds.task, assessments, self.margins, folds.holdout, champion
        )
        self.hints: Hints | None = None

    @property
    def final_membership(self) -> Future | None:
        return self.hints.final if self.hints else None

    def membership(self, fold: int) -> Future | None:
        return self.hints.by_fold[fold] if self.hints and self.hints.by_fold else None

    def winner(self, failed_before: Failures) -> Selection:
        plan = self.folds.plan
        chosen_on = sum(held_out.count for _, held_out in plan.folds)
        if plan.test:
            outlook = Outlook(failed_before, plan.test.count / chosen_on, is_on_other_rows=True)
        else:
            outlook = outlook_for(plan.audited_rows, chosen_on, failed_before)
        return self._each(
            [lambda rows: self.start("select", _or_none, select, plan.task, self.candidates, rows, outlook)]
        )[0]

    def nested(self, winner: Candidate, failed_before: Failures) -> Pooled:
        plan = self.folds.plan
        numbers = self.start("number folds", _fold_numbers, [fold.validation_table for fold in self.folds.each])
        arguments = (
            numbers,
            plan.is_forward,
            plan.test.count if plan.test else plan.audited_rows,
            failed_before,
            winner,
        )

        def start(fold: int, rows: Future) -> Future:
            return self.start("select for a fold", _or_none, _for_fold, plan.task, rows, fold, *arguments)

        choices = dict(
            zip(plan.audited_folds, self._each([partial(start, fold) for fold in plan.audited_folds]), strict=True)
        )
        return self.start(
            "audit folds", pool, plan.task, self._rows(), numbers, choices, winner, failed_before
        ).result()

    def _rows(self) -> Future:
        return self.start(
            "gather margins", _held_out, self.margins, self.folds.holdout, self.hints and self.hints.validation
        )

    def _each(self, starts: list[Callable[[Future], Future]]) -> list[Any]:
        rows = self._rows()
        found = self.folds.client.gather([start(rows) for start in starts])
        if all(found):
            return found
        say("Trying repairs")
        self.hints = fit_hints(self.folds)
        rows = self._rows()
        again = self.folds.client.gather(
            [None if done else start(rows) for done, start in zip(found, starts, strict=True)]
        )
        return [first or second for first, second in zip(found, again, strict=True)]


def _or_none(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except NeedsHints:
        return None


def _held_out(margins: Margins, holdout: Holdout, hints: Any) -> HeldOut:
    return HeldOut(margins, holdout.truth, hints)


def _fold_numbers(tables: list[pa.Table]) -> np.ndarray:
    return np.repeat(np.arange(len(tables)), list(map(len, tables)))


def _for_fold(
    task: Task,
    rows: HeldOut,
    fold: int,
    numbers: np.ndarray,
    is_forward: bool,
    audited: int,
    failed: Failures,
    winner: Candidate,
) -> FoldChoice:
    others = rows_to_choose_on(numbers, fold, is_forward)
    return choose_for_fold(task, rows[others], outlook_for(audited, int(others.sum()), failed), winner)


def _scored(holdout: Holdout, pooled: Pooled, winner: Candidate) -> Scored:
    audited = Holdout(holdout.table.filter(pooled.is_audited), holdout.truth[pooled.is_audited])
    outcomes = {CHALLENGER: pooled.outcome} | ({UNREPAIRED: pooled.unrepaired} if winner.repair_of else {})
    return Scored(audited, outcomes, winner.assessment.decision_rule, len(audited.truth), pooled.widening)


def _candidates(
    task: Task, assessments: dict[str, Assessment], margins: Margins, holdout: Holdout, saved: bytes | None
) -> list[Candidate]:
    champion = load_model(saved) if saved else None
    # Only a champion of the same kind that can still score today's rows is followed.
    if champion and not champion.columns_lacking(task.contract.features):
        for name, rule in ((name, assessment.decision_rule) for name, assessment in assessments.items()):
            if type(champion.decision_rule) is type(rule):
                its_margins = champion.fitted.margins(champion.encoder.encode(holdout.table))
                followed = task.follow(rule, margins[name], champion.decision_rule, its_margins)
                assessments = assessments | {name: assess(task, margins[name], holdout.truth, followed)}
    return candidates_of(task, assessments, margins, holdout.truth)


def _as_fitted(
    folds: Folds, fits: dict[str, Fits], candidate: Candidate, selecting: _Selecting
) -> tuple[Fold, list[Future], Future | None]:
    """A candidate that lost is not fitted again."""
    if folds.plan.refits_all:
        return folds.final, [fits[name].final for name in candidate.members], selecting.final_membership
    return folds.each[-1], [fits[name].by_fold[-1] for name in candidate.members], selecting.membership(-1)


def _refit(folds: Folds, fits: dict[str, Fits], chosen: Candidate, hints: Hints | None) -> tuple[Fold, list[Future]]:
    """Learn from the validation rows too, now that they have done their work."""
    if folds.plan.is_cross_validated:
        return folds.final, [final_fit(folds.final, name, fits[name].by_fold) for name in chosen.members]
    # A repair reads rows as they were encoded, and so do the centres that clusters go on from.
    encodes_anew = bool(folds.task.predicted) and not (chosen.repair_of and hints and hints.final)
    encoder = None if encodes_anew else folds.final.encoder
    [fold] = encode_folds(folds.client, folds.task, [(folds.plan.development, None)], folds.counts, encoder)
    is_refitted = {name: encodes_anew or fold.rows.count <= fold.max_rows(name) for name in chosen.members}
    return fold, [
        final_fit(fold, name, fits[name].by_fold) if again else fits[name].final for name, again in is_refitted.items()
    ]
