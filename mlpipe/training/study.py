"""Everything that is measured for the leaderboard and the report, and decides nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from distributed import Future

from mlpipe.algorithms.base import Batch
from mlpipe.algorithms.catalogue import ALGORITHMS
from mlpipe.futures import submit
from mlpipe.scoring.model import dump_model
from mlpipe.tasks.base import Head
from mlpipe.training.assessment import Failures, validation_audit
from mlpipe.training.choice import Choice
from mlpipe.training.contest import Candidate, Contest
from mlpipe.training.faults import objections
from mlpipe.training.fitting import Fit
from mlpipe.training.importance import probe
from mlpipe.training.learning_curve import learning_curve
from mlpipe.training.packaging import Packager

_ROWS_TO_EXPLAIN_WITH = 5000


@dataclass(frozen=True, eq=False)
class Entry:
    """A candidate's line on the leaderboard, still being measured."""

    line: dict[str, Any]
    measured: list[Future]
    saved: Future

    def finish(self) -> tuple[dict[str, Any], bytes]:
        saved = self.saved.result()
        found = {key: value for part in self.measured for key, value in part.result().items()}
        return self.line | found | {"model_bytes": len(saved)}, saved


@dataclass(frozen=True)
class Study:
    entries: list[Entry]
    """The best first."""
    model: Future
    """The chosen candidate's, as it is saved."""
    tested: Future
    """The same, unless that has learned from the test rows."""
    curve: Future | None

    def as_finished(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Each line with its saved model, as soon as it is ready."""
        waiting = list(self.entries)
        while waiting:
            entry = next((own for own in waiting if all(part.done() for part in own.measured)), waiting[-1])
            waiting.remove(entry)
            yield entry.finish()


def start_study(contest: Contest, packager: Packager, choice: Choice, failed_before: Failures) -> Study:
    """Returns at once, so that the cluster works while the driver confirms and logs."""
    client, task = contest.client, contest.task
    ranked = contest.ranked()
    models = {own.name: packager.model(own, own.published or own.final) for own in ranked}

    def start_probe(own: Candidate) -> Future:
        pieces = (own.fits, contest.checks, contest.holdout, own.assessment.head, packager.main_columns)
        return submit(client, f"probe {own.name}", probe, task, *pieces, own is choice.chosen.unrepaired, priority=4)

    probes = {own.name: start_probe(own) for own in ranked if not own.repair_of}
    entries = [
        Entry(
            _line(contest, own, own is choice.chosen, failed_before),
            [
                submit(
                    client,
                    "explain",
                    _about_fit,
                    own.published or own.final,
                    contest.teacher_of(own).batch,
                    own.assessment.head,
                    priority=4,
                ),
                probes[own.unrepaired.name],
            ],
            submit(client, "save model", dump_model, models[own.name], priority=4),
        )
        for own in ranked
    ]
    chosen = choice.chosen
    tested = packager.model(chosen, chosen.final) if chosen.published else models[chosen.name]
    return Study(entries, models[chosen.name], tested, learning_curve(contest, chosen) if task.is_probed else None)


def failed_lines(contest: Contest) -> list[dict[str, Any]]:
    empty = {"rows_used": 0, "fit_seconds": 0.0, "metrics": {}, "verdict": "error", "chosen": False}
    return [{"algorithm": name, **empty, "error": reason} for name, reason in contest.failures.items()]


def _line(contest: Contest, candidate: Candidate, is_chosen: bool, failed_before: Failures) -> dict[str, Any]:
    task, assessment = contest.task, candidate.assessment
    audit = validation_audit(task, assessment, failed_before).to_dict()
    algorithms = [ALGORITHMS[name] for name in candidate.members]
    return {
        "algorithm": candidate.name,
        "chosen": is_chosen,
        "repair_of": candidate.repair_of and candidate.repair_of.name,
        "verdict": audit["verdict"],
        "objections": objections(task, assessment),
        "failures": audit["failures"],
        "groups": audit["groups"],
        "metrics": {name: own["value"] for name, own in assessment.metrics.items()},
        "intervals": assessment.metrics,
        "decision": assessment.head.describe(),
        "interpretability": algorithms[0].explanation if len(algorithms) == 1 else "feature importance",
        "holds_rows": any(algorithm.holds_rows for algorithm in algorithms),
        "private": not contest.may_ship(candidate),
    }


def _about_fit(fit: Fit, batch: Batch, head: Head) -> dict[str, Any]:
    return {
        "rows_used": fit.rows,
        "fit_seconds": round(fit.seconds, 3),
        "updated": fit.is_update,
        "warnings": fit.warnings,
        "parameters": {name: str(value) for name, value in fit.params.items()},
        "explanation": fit.fitted.explain(batch.x[:_ROWS_TO_EXPLAIN_WITH], head.outputs),
    }
