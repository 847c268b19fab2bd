"""The main job: from the files of a contract to an audited champion."""

from typing import Any

from prefect import flow

from mlpipe.contract.load import load_project
from mlpipe.data.snapshot import Snapshot, take_snapshot
from mlpipe.errors import InputError
from mlpipe.running.idle import Result, erase_removed, idle_result, unsettled_result
from mlpipe.state.ledger import read_ledger
from mlpipe.state.lock import exclusive
from mlpipe.state.project import Project

from .events import announce, final_state, reporting


@flow(name="train", persist_result=False)
def train(contract: str, force: bool = False, scheduler: str | None = None, accept: bool = False) -> Any:
    """Validate the data, train every algorithm, audit the best by subgroup, and promote it if it clears the gate."""
    return final_state(train_if_needed(load_project(contract), force, scheduler, accept=accept))


def train_if_needed(
    project: Project, force: bool, scheduler: str | None, quiet_seconds: float = 0, accept: bool = False
) -> Result:
    with reporting(), exclusive(project):
        snapshot = take_snapshot(project, quiet_seconds)
        erase_removed(project, snapshot)
        if result := idle_result(project, read_ledger(project.storage), snapshot, force or accept, quiet_seconds > 0):
            return result
        return announce(_train(project, snapshot, force, scheduler, accept))


def _train(project: Project, snapshot: Snapshot, force: bool, scheduler: str | None, accept: bool) -> Result:
    # Imported only now, so that an idle tick stays cheap.
    from mlpipe.data.quality import problem
    from mlpipe.running.cluster import cluster_for
    from mlpipe.running.preflight import preflight
    from mlpipe.running.run import Run

    from . import stages

    preflight(project, snapshot)
    with cluster_for(project, scheduler) as client:
        run = Run(project, client, accept)
        intake = stages.validate(run, snapshot)
        if intake.unsettled:
            return unsettled_result(project, run.ledger, intake.unsettled)
        if reason := problem(intake):
            return run.finish(intake, stages.publish_refusal(run, intake, reason))
        if not force and (waiting := run.reason_to_wait(intake)):
            return run.finish(intake, run.result(intake, *waiting))
        try:
            dataset, course = stages.split(run, intake)
            if not accept and (question := stages.check_changes(run, dataset, course)):
                return run.finish(intake, question)
            contest = stages.fit(run, dataset, course, force)
            choice, study = stages.choose(run, contest, dataset)
        except InputError as error:  # Recorded, so that a schedule does not try the same again and again.
            announce(run.finish(intake, run.result(intake, "blocked", str(error)), str(error)))
            raise
        decision = stages.confirm(run, contest, dataset, choice, study)
        return run.finish(intake, stages.publish(run, contest, dataset, choice, study, decision))
