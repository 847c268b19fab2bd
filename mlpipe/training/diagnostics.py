"""Everything that is measured for the leaderboard and the report, and decides nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from distributed import Future

from mlpipe.errors import UserCodeError
from mlpipe.estimators.base import Batch
from mlpipe.futures import submit
from mlpipe.model.model import Model, dump_model
from mlpipe.monitoring.reference import reference_of
from mlpipe.tasks.base import DecisionRule, Task
from mlpipe.training.assessment import Failures, validation_audit
from mlpipe.training.block_fits import Fit
from mlpipe.training.candidates import Candidate, may_ship
from mlpipe.training.evaluation import CHALLENGER, Scored
from mlpipe.training.faults import faults_to_rule_out
from mlpipe.training.fits import Folds
from mlpipe.training.importance import probe
from mlpipe.training.learned import LEARNED_ALL
from mlpipe.training.learning_curve import learning_curve
from mlpipe.training.packaging import about_model
from mlpipe.training.shortlist import Shortlist

_ROWS_TO_EXPLAIN_WITH = 5000


@dataclass(frozen=True, eq=False)
class Line:
    """A candidate's line on the leaderboard, still being measured."""

    known: dict[str, Any]
    measured: list[Future]
    saved: Future

    def finish(self) -> tuple[dict[str, Any], bytes]:
        saved = self.saved.result()
        found = {key: value for part in self.measured for key, value in part.result().items()}
        return self.known | found | {"model_bytes": len(saved)}, saved


@dataclass(frozen=True)
class Diagnostics:
    lines: list[Line]
    """The best first."""
    failed_lines: list[dict[str, Any]]
    curve: Future | None

    def learning_curve(self) -> dict[str, Any] | None:
        """None too where a team's estimator cannot learn from the curve's few rows."""
        return None if not self.curve or isinstance(self.curve.exception(), UserCodeError) else self.curve.result()

    def as_finished(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Each line with its saved model, as soon as it is ready."""
        waiting = list(self.lines)
        while waiting:
            line = next((line for line in waiting if all(part.done() for part in line.measured)), waiting[-1])
            waiting.remove(line)
            yield line.finish()


def start_diagnostics(folds: Folds, shortlist: Shortlist, failed_before: Failures) -> Diagnostics:
    """Returns at once, so that the cluster works while the driver evaluates and logs."""
    task, chosen, start = folds.task, shortlist.selection.chosen, partial(submit, folds.client, priority=4)

    def start_probe(candidate: Candidate) -> Future:
        rows = (shortlist.fits_by_fold(candidate), folds.validation, folds.holdout)
        is_winner = candidate.name == chosen.unrepaired.name
        return start(
            f"probe {candidate.name}",
            probe,
            task,
            *rows,
            candidate.assessment.decision_rule,
            shortlist.main_columns,
            is_winner,
        )

    def start_line(candidate: Candidate) -> Line:
        entry, known = shortlist.entries[candidate.name], _known(task, candidate, chosen, failed_before)
        explained = start("explain", _about_fit, entry.fit, entry.fold.batch, candidate.assessment.decision_rule)
        probed, model = probes[candidate.unrepaired.name], entry.model
        if candidate.name == chosen.name:
            model = start("finish model", _finished, task, model, shortlist.scored, probed, not folds.plan.test)
        described = start("describe model", about_model, entry.model)
        return Line(known, [explained, probed, described], start("save model", dump_model, model))

    candidates = shortlist.selection.candidates
    probes = {candidate.name: start_probe(candidate) for candidate in candidates if not candidate.repair_of}
    empty = {"rows_used": 0, "fit_seconds": 0.0, "metrics": {}, "verdict": "error", "chosen": False}
    failed = [{"algorithm": failure.algorithm, **empty, "error": failure.reason} for failure in shortlist.failures]
    heaviest = shortlist.fits[max(chosen.members, key=chosen.members.__getitem__)]
    return Diagnostics(
        list(map(start_line, candidates)), failed, learning_curve(folds, heaviest) if task.is_probed else None
    )


def _finished(task: Task, model: Model, test: Scored, probed: dict[str, Any], has_learned_all: bool) -> Model:
    real, reference = slice(test.rows), {}
    if CHALLENGER in test.outcomes:
        reference = reference_of(
            task, model, test.holdout.table[real], test.outcomes[CHALLENGER][real], probed["importance"]
        )
    return replace(model, origin=model.origin | {LEARNED_ALL: has_learned_all, "reference": reference})


def _known(task: Task, candidate: Candidate, chosen: Candidate, failed_before: Failures) -> dict[str, Any]:
    assessment = candidate.assessment
    audit = validation_audit(task, assessment, failed_before).to_dict()
    algorithms = [task.estimator(name) for name in candidate.members]
    return {
        "algorithm": candidate.name,
        "chosen": candidate.name == chosen.name,
        "repair_of": candidate.repair_of and candidate.repair_of.name,
        "verdict": audit["verdict"],
        "objections": [fault.text for fault in faults_to_rule_out(task, assessment)],
        "failures": audit["failures"],
        "groups": audit["groups"],
        "metrics": {name: figure["value"] for name, figure in assessment.metrics.items()},
        "intervals": assessment.metrics,
        "decision": assessment.decision_rule.describe(),
        "interpretability": algorithms[0].explanation if len(algorithms) == 1 else "feature importance",
        "holds_rows": any(algorithm.holds_rows for algorithm in algorithms),
        "private": not may_ship(task, candidate),
    }


def _about_fit(fit: Fit, batch: Batch, decision_rule: DecisionRule) -> dict[str, Any]:
    return {
        "rows_used": fit.rows,
        "fit_seconds": round(fit.seconds, 3),
        "updated": fit.is_update,
        "warnings": fit.warnings,
        "parameters": {name: str(value) for name, value in fit.params.items()},
        "explanation": fit.fitted.explain(batch.x[:_ROWS_TO_EXPLAIN_WITH], decision_rule.outputs),
    }
