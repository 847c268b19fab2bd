"""Log everything, check that the saved model scores as the confirmed one did, and only then move the alias."""

from mlpipe.data.dataset import Dataset
from mlpipe.data.intake import Intake
from mlpipe.errors import MlpipeError
from mlpipe.futures import submit
from mlpipe.progress import say
from mlpipe.report.run import run_documents, summary
from mlpipe.running.findings import about_data, about_training
from mlpipe.running.idle import Result
from mlpipe.running.run import Run
from mlpipe.tracking.runs import Logbook, logbook, verdict_tags
from mlpipe.tracking.store import reaching_mlflow
from mlpipe.training.choice import Choice
from mlpipe.training.confirmation import scores_the_same, weak_slices
from mlpipe.training.contest import Contest
from mlpipe.training.decision import Decision
from mlpipe.training.study import Study, failed_lines


def publish_refusal(run: Run, intake: Intake, reason: str) -> Result:
    """For a run that validation blocked."""
    with reaching_mlflow(run.project), logbook(run.registry.client, run.project, run.name) as book:
        return _close(run, book, intake, run.result(intake, "blocked", reason) | about_data(intake))


def publish(run: Run, contest: Contest, dataset: Dataset, choice: Choice, study: Study, decision: Decision) -> Result:
    intake, scored = dataset.intake, decision.confirmation.scored
    slices = submit(
        run.client,
        "find weak slices",
        weak_slices,
        contest.task,
        contest.holdout,
        choice.chosen.margins,
        scored,
        priority=3,
    )
    with reaching_mlflow(run.project), logbook(run.registry.client, run.project, run.name) as book:
        lines, logged = {}, {}
        for line, saved in study.as_finished():
            lines[line["algorithm"]], logged[line["algorithm"]] = line, book.log_candidate(line, saved)
        for line in failed_lines(contest):
            book.log_candidate(line, None)
        decision.audit.weak_slices = slices.result()
        findings = about_data(intake) | about_training(contest, dataset, choice, decision)
        findings["notes"] = [*findings["notes"], *contest.course.notes]
        findings["candidates"] = [*(lines[entry.line["algorithm"]] for entry in study.entries), *failed_lines(contest)]
        findings["learning_curve"] = study.curve and study.curve.result()
        run.registry.withdraw_waiting()  # It was judged on data that is no longer the latest.
        result = run.result(intake, decision.outcome, decision.reason) | findings
        if decision.outcome == "promoted":
            result |= _register(run, study, decision, result, *logged[choice.chosen.name])
        _remember_audits(run, decision)
        run.note_training(dataset, {name: model for name, (_, model) in logged.items() if model})
        _close(run, book, intake, result)
        if version := result.get("registered_version"):
            (run.registry.hold_for_approval if result["waiting_version"] else run.registry.crown)(version)
        return result


def _register(run: Run, study: Study, decision: Decision, result: Result, mlflow_run: str, model: str | None) -> Result:
    """Returns what changes in the result once the new version has its alias."""
    registry = run.registry
    version = registry.register(mlflow_run, str(model), verdict_tags(result) | {"run": run.name}, decision.reason)
    say(f"Registered version {version}; checking that it loads")
    saved, scored = registry.read(version), decision.confirmation.scored
    if not submit(run.client, "reload model", scores_the_same, saved, study.model, scored, priority=9).result():
        raise MlpipeError(f"version {version} does not score as it did before it was saved, so it was not promoted.")
    if run.project.contract.retrain.approval:
        reason = f"Version {version} waits for approval: {decision.reason}"
        return {"registered_version": version, "outcome": "kept", "reason": reason, "waiting_version": version}
    reason, champion = (
        f"Version {version} is the champion: {decision.reason}",
        {"version": version, "algorithm": result["chosen"]},
    )
    return {"registered_version": version, "reason": reason, "champion": champion}


def _remember_audits(run: Run, decision: Decision) -> None:
    """A failed group is held to the limit itself until a model brings it back within it."""
    ledger, defence = run.ledger, decision.defence
    failures = [failure for failure in decision.audit.failures if failure["waiver"] is None]
    if decision.outcome != "blocked":
        ledger.failed_before = []
    known = {(own["name"], own["measure"], own["class"]): own for own in (*ledger.failed_before, *failures)}
    ledger.failed_before = list(known.values())
    if defence:
        run.registry.mark_failing(
            defence.version, "; ".join(defence.faults) or (defence.misfit if decision.outcome == "blocked" else None)
        )
    if defence and defence.audit:
        ledger.alarm = defence.alarm
        ledger.champion_audits[str(defence.version)] = ledger.champion_audits.get(str(defence.version), 0) + 1


def _close(run: Run, book: Logbook, intake: Intake, result: Result) -> Result:
    result["report"] = str(run.project.run_folder(run.name) / "report.html")
    result["mlflow"] = {"experiment_id": book.experiment, "run_id": book.parent}
    documents = run_documents(result)
    run.keep(result, documents)
    book.log_data(result["quality"], intake.suite, result["snapshot"])
    book.log_result(result, documents, summary(result))
    return result
