"""Log everything, check that the saved model scores as the confirmed one did, and only then move the alias."""

from typing import Any

from distributed import Future

from mlpipe.data.dataset import Dataset
from mlpipe.data.validation import Validated
from mlpipe.errors import MlpipeError
from mlpipe.futures import submit
from mlpipe.progress import say, warn
from mlpipe.report.run import run_documents, summary
from mlpipe.tracking.lineage import log_lineage
from mlpipe.tracking.retention import remove_unlisted_row_models
from mlpipe.tracking.runs import RunLogger, run_logger, version_tags
from mlpipe.tracking.store import reaching_mlflow
from mlpipe.training.cohort import describe_cohorts
from mlpipe.training.data_checks import LostRows, UnlikeFile
from mlpipe.training.decision import Decision
from mlpipe.training.diagnostics import Diagnostics
from mlpipe.training.evaluation import scores_the_same, weak_slices
from mlpipe.training.findings import about_data, about_training
from mlpipe.training.fits import Folds
from mlpipe.training.idle import Result
from mlpipe.training.learned import record_of
from mlpipe.training.promotion import Reason
from mlpipe.training.reasons import why_decided, why_held
from mlpipe.training.run import Run
from mlpipe.training.shortlist import Shortlist


def publish_refusal(run: Run, validated: Validated, reason: str, **more: Any) -> Result:
    """For a run that trains nothing."""
    with reaching_mlflow(run.project), run_logger(run.registry.client, run.project, run.name) as logger:
        return _close(run, logger, validated, run.result(validated, "blocked", reason) | about_data(validated) | more)


def publish_question(run: Run, validated: Validated, lost: LostRows | None, unlike: list[UnlikeFile]) -> Result:
    reason = why_held(run.project, lost, unlike)
    columns = list({column["column"]: column for file in unlike for column in file.columns}.values())
    return publish_refusal(run, validated, reason, question=reason, drift={"columns": columns} if columns else None)


def publish(
    run: Run, dataset: Dataset, folds: Folds, shortlist: Shortlist, diagnostics: Diagnostics, decision: Decision
) -> Result:
    validated, task, selection, scored = dataset.validated, folds.task, shortlist.selection, decision.evaluation.scored
    margins, validation = shortlist.margins(selection.chosen), folds.holdout if folds.plan.test else None
    slices = submit(run.client, "find weak slices", weak_slices, task, validation, margins, scored, priority=3)
    internal = validation if task.contract.test_data else None
    cohort = submit(run.client, "describe cohort", describe_cohorts, task, scored, internal, priority=3)
    record = record_of(run.project.storage, run.name)
    noted = record.note_rows(run.client, dataset.everything)
    with reaching_mlflow(run.project), run_logger(run.registry.client, run.project, run.name) as logger:
        lines, logged = {}, {}
        run.private_candidates.remove()
        for line, saved in diagnostics.as_finished():
            name = line["algorithm"]
            lines[name], logged[name] = line, logger.log_candidate(line, None if line["private"] else saved)
            if line["private"]:
                (run.private_candidates / name).write(saved)
            for text in line["warnings"]:
                warn(f"Fitting {name} gave a {text}")
        for line in diagnostics.failed_lines:
            logger.log_candidate(line, None)
        findings = about_data(validated) | about_training(folds.plan, dataset, shortlist, decision)
        findings["audit"]["weak_slices"] = slices.result()
        findings["cohort"] = cohort.result()
        findings["notes"] = [*findings["notes"], *folds.plan.notes]
        findings["candidates"] = [
            *(lines[line.known["algorithm"]] for line in diagnostics.lines),
            *diagnostics.failed_lines,
        ]
        findings["learning_curve"] = diagnostics.learning_curve()
        run.registry.withdraw_waiting()  # It was judged on data that is no longer the latest.
        reason = why_decided(run.project, folds.plan, selection, decision)
        result = run.result(validated, decision.outcome, reason) | findings
        if decision.reason in (Reason.UNCONFIRMED_DATA, Reason.UNCONFIRMED_LOSS):
            result["question"] = reason
        run.client.gather(noted)
        if decision.outcome == "promoted":
            fold_models = shortlist.out_of_fold.models() if shortlist.out_of_fold and not folds.plan.test else []
            record.note_model(run.client, folds.plan.development, fold_models, decision.summary)
            log_lineage(run.registry, logged[selection.chosen.name][0], validated)
            result |= _register(
                run, shortlist.entries[selection.chosen.name].model, decision, result, *logged[selection.chosen.name]
            )
        _remember_audits(run, decision)
        remove_unlisted_row_models(run.registry)
        run.note_training(dataset, {name: model for name, (_, model) in logged.items() if model}, "question" in result)
        _close(run, logger, validated, result)
        if version := result.get("registered_version"):
            (run.registry.hold_for_approval if result["waiting_version"] else run.registry.set_champion)(version)
        return result


def _register(
    run: Run, model: Future, decision: Decision, result: Result, mlflow_run: str, model_id: str | None
) -> Result:
    """Returns what changes in the result once the new version has its alias."""
    registry = run.registry
    version = registry.register(mlflow_run, str(model_id), version_tags(result), result["reason"])
    say(f"Registered version {version}; checking that it loads")
    saved, scored = registry.read(version), decision.evaluation.scored
    if not submit(run.client, "reload model", scores_the_same, saved, model, scored, priority=9).result():
        raise MlpipeError(f"version {version} does not score as it did before it was saved, so it was not promoted.")
    if run.project.contract.retrain.approval:
        reason = f"Version {version} waits for approval: {result['reason']}"
        return {"registered_version": version, "outcome": "kept", "reason": reason, "waiting_version": version}
    reason, champion = (
        f"Version {version} is the champion: {result['reason']}",
        {"version": version, "algorithm": result["chosen"]},
    )
    return {"registered_version": version, "reason": reason, "champion": champion}


def _remember_audits(run: Run, decision: Decision) -> None:
    """A failed group is held to the limit itself until a model brings it back within it."""
    state, champion = run.state, decision.champion
    failures = [failure for failure in decision.audit.failures if failure["waiver"] is None]
    state.failed_before = _each_once(*state.failed_before, *failures) if decision.outcome == "blocked" else []
    if not champion:
        return
    faults = [fault.text for fault in champion.faults] or [champion.misfit or ""] * (decision.outcome != "promoted")
    run.registry.mark_failing(champion.version, "; ".join(faults))
    if champion.audit:
        state.champion_audits[str(champion.version)] = champion.audits
        kinds = {cohort: sorted({fault.kind for fault in some}) for cohort, some in champion.faults_by_cohort.items()}
        alarm: dict[str, Any] = {"files": champion.latest_files, "since": champion.latest_since, "kinds": kinds}
        alarm["failures"] = _each_once(*champion.failures)
        state.alarm = {"version": champion.version, **alarm} if champion.faults else {}


def _each_once(*failures: dict[str, Any]) -> list[dict[str, Any]]:
    return list(
        {
            (failure["name"], failure["measure"], failure["class"], failure.get("favoured")): failure
            for failure in failures
        }.values()
    )


def _close(run: Run, logger: RunLogger, validated: Validated, result: Result) -> Result:
    result["report"] = str(run.project.run_folder(run.name) / "report.html")
    result["mlflow"] = {"experiment_id": logger.experiment, "run_id": logger.parent}
    documents = run_documents(result)
    run.keep(result, documents)
    logger.log_data(result["quality"], validated.suite, result["snapshot"])
    logger.log_result(result, documents, summary(result))
    return result
