"""Run the selection on the cluster, and make a whole model of each candidate."""

from dataclasses import dataclass
from typing import Any

from distributed import Future

from mlpipe.data.dataset import Dataset
from mlpipe.errors import InputError, listed
from mlpipe.futures import submit
from mlpipe.model.model import load_model
from mlpipe.progress import say
from mlpipe.tasks.base import Task
from mlpipe.training.assessment import Assessment, Failures, assess
from mlpipe.training.candidates import Candidate, Margins, candidates_of
from mlpipe.training.fits import Failure, Fits, Folds, final_fit
from mlpipe.training.fitting import Fold, encode_folds
from mlpipe.training.loading import Holdout
from mlpipe.training.packaging import Packager
from mlpipe.training.repair import Hints, fit_hints
from mlpipe.training.selection import NeedsHints, Selection, select


@dataclass(frozen=True)
class Entry:
    """A candidate as it is saved."""

    fold: Fold
    fit: Future
    model: Future


@dataclass(frozen=True)
class Shortlist:
    selection: Selection
    fits: dict[str, Fits]
    failures: list[Failure]
    entries: dict[str, Entry]
    tested: Future
    """The chosen model or, if that learns from the test rows too, the same made without them."""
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
    client, task = folds.client, folds.task
    fits = {result.algorithm: result for result in results if isinstance(result, Fits)}
    failures = [result for result in results if isinstance(result, Failure)]
    if not any(map(task.may_ship, fits)):
        reasons = listed((f"{failure.algorithm} ({failure.reason})" for failure in failures), 2)
        raise InputError(f"no algorithm could be fitted: {reasons}. Check `parameters` and the features.")
    packager = Packager(folds, dataset)
    selection, hints = _select(folds, fits, champion, failed_before)

    def entry(candidate: Candidate, fold: Fold, members: list[Future]) -> Entry:
        fit = submit(client, "combine fits", candidate.joined, members, priority=5)
        membership = hints.model if hints and candidate.repair_of else None
        return Entry(fold, fit, packager.model(candidate, fold, fit, membership))

    chosen = selection.chosen
    entries = {
        each.name: entry(each, folds.final, [fits[name].final for name in each.members])
        for each in selection.candidates
    }
    if folds.plan.refits_winner and not (selection.refusal or task.publishes_all_rows):
        entries[chosen.name] = entry(chosen, *_refit(folds, fits, chosen, hints))
    tested = entries[chosen.name].model
    if task.publishes_all_rows:
        fit = folds.final.update(chosen.name, task.params(chosen.name), folds.plan.everything, fits[chosen.name].final)
        entries[chosen.name] = entry(chosen, folds.final, [fit])
    return Shortlist(selection, fits, failures, entries, tested, packager.main_columns)


def _select(
    folds: Folds, fits: dict[str, Fits], champion: bytes | None, failed_before: Failures
) -> tuple[Selection, Hints | None]:
    client, task = folds.client, folds.task
    margins = {name: fit.margins for name, fit in fits.items()}
    assessments = {name: fit.assessment for name, fit in fits.items()}
    candidates = submit(client, "blend", _candidates, task, assessments, margins, folds.holdout, champion, priority=9)

    def selected(hints: Future | None) -> Selection | None:
        arguments = (task, candidates, margins, folds.holdout, hints, failed_before)
        return submit(client, "select", _selected, *arguments, priority=9).result()

    if selection := selected(None):
        return selection, None
    say("The best candidate does not clear the gate with room to spare; trying repairs")
    hints = fit_hints(folds)
    return selected(hints.validation), hints  # type: ignore[return-value]


def _candidates(
    task: Task, assessments: dict[str, Assessment], margins: Margins, holdout: Holdout, saved: bytes | None
) -> list[Candidate]:
    champion = saved and load_model(saved)
    for name, assessment in assessments.items():
        # Only a champion of the same kind that can still score today's rows is followed.
        if (
            champion
            and type(champion.decision_rule) is type(assessment.decision_rule)
            and not champion.columns_lacking(task.contract.features)
        ):
            its_margins = champion.fitted.margins(champion.encoder.encode(holdout.table))
            decision_rule = task.follow(assessment.decision_rule, margins[name], champion.decision_rule, its_margins)
            assessments = assessments | {name: assess(task, margins[name], holdout.truth, decision_rule)}
    return candidates_of(task, assessments, margins, holdout.truth)


def _selected(
    task: Task, candidates: list[Candidate], margins: Margins, holdout: Holdout, hints: Any, failed_before: Failures
) -> Selection | None:
    try:
        return select(task, candidates, margins, holdout.truth, hints, failed_before)
    except NeedsHints:
        return None


def _refit(folds: Folds, fits: dict[str, Fits], chosen: Candidate, hints: Hints | None) -> tuple[Fold, list[Future]]:
    """Learn from the validation rows too, now that they have done their work."""
    # A repair reads rows as they were encoded, and so do the centres that clusters go on from.
    encodes_anew = bool(folds.task.predicted) and not (chosen.repair_of and hints and hints.model)
    encoder = None if encodes_anew else folds.final.encoder
    [fold] = encode_folds(folds.client, folds.task, [(folds.plan.development, None)], folds.counts, encoder)
    return fold, [
        final_fit(fold, name, fits[name].by_fold)
        if encodes_anew or fold.rows.count <= fold.max_rows(name)
        else fits[name].final
        for name in chosen.members
    ]
