"""The main job: from the files of a contract to an audited champion."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from prefect import flow

from mlpipe.data.project import Project, load_project
from mlpipe.data.snapshot import Snapshot, take_snapshot
from mlpipe.errors import InputError, SchedulerLost
from mlpipe.progress import warn
from mlpipe.tracking.lock import exclusive
from mlpipe.tracking.state import read_state
from mlpipe.training.idle import Result, erase_removed, idle_result, unsettled_result

from .events import announce, final_state, reporting, run_name
from .graph import Graph

if TYPE_CHECKING:
    from mlpipe.training.run import Run

_SECONDS_FOR_A_SCHEDULER = 10


@flow(name="train", flow_run_name=run_name, persist_result=False)
def train(contract: str, force: bool = False, scheduler: str | None = None, accept: bool = False) -> Any:
    """Validate the data, train every algorithm, audit the best by subgroup, and promote it if it clears the gate."""
    return final_state(train_if_needed(load_project(contract), force, scheduler, accept=accept))


def train_if_needed(
    project: Project, force: bool, scheduler: str | None, quiet_seconds: float = 0, accept: bool = False
) -> Result:
    with reporting(), exclusive(project):
        snapshot = take_snapshot(project, quiet_seconds, partial(_fingerprint, project, scheduler))
        erase_removed(project, snapshot)
        if result := idle_result(project, read_state(project.storage), snapshot, force or accept, quiet_seconds > 0):
            return result
        return announce(_train(project, snapshot, force, scheduler, accept))


def _fingerprint(project: Project, scheduler: str | None, *arguments: Any) -> Any:
    from mlpipe.services.run_cluster import fingerprint_on_workers

    return fingerprint_on_workers(project, scheduler, *arguments)


def _train(project: Project, snapshot: Snapshot, force: bool, scheduler: str | None, accept: bool) -> Result:
    # Imported only now, so that an idle tick stays cheap.
    from mlpipe.services.run_cluster import cluster_for
    from mlpipe.training.preflight import preflight
    from mlpipe.training.run import Run

    preflight(project, snapshot)

    def attempt() -> Result:
        with cluster_for(project, scheduler) as client:
            return _stages(Run(project, client, accept), snapshot, force)

    try:
        return attempt()
    except SchedulerLost as error:
        warn(f"Starting again in {_SECONDS_FOR_A_SCHEDULER} s, since {error}")
        time.sleep(_SECONDS_FOR_A_SCHEDULER)
        return attempt()


def _stages(run: "Run", snapshot: Snapshot, force: bool) -> Result:
    from mlpipe.data.quality import problem
    from mlpipe.training.screening import contenders

    from . import stages

    start = Graph()
    validated = start(stages.validate, run, snapshot)
    if validated.unsettled:
        return unsettled_result(run.project, run.state, validated.unsettled)
    if reason := problem(validated):
        return run.finish(validated, start(stages.publish_refusal, run, validated, reason))
    if not force and (waiting := run.reason_to_wait(validated)):
        return run.finish(validated, run.result(validated, *waiting))
    try:
        dataset = start(stages.split, run, validated)
        plan = start(stages.plan, run, dataset)
        if not run.accepts and (question := start(stages.check_changes, run, dataset, plan)):
            return run.finish(validated, question)
        folds = start(stages.encode, run, dataset, plan, force)
        params = start(stages.set_parameters, folds)
        fits = start.side_by_side(stages.fit, [(folds, params, name) for name in params])
        trials = contenders(plan.task, fits)
        fits += start.side_by_side(stages.fit_all_rows, [(folds, params, trial.algorithm, trial) for trial in trials])
        shortlist = start(stages.select, run, dataset, folds, *{fit.algorithm: fit for fit in fits}.values())
    except InputError as error:  # Recorded, so that a schedule does not try the same again and again.
        announce(run.finish(validated, run.result(validated, "blocked", str(error)), str(error)))
        raise
    diagnostics = start(stages.explain, run, folds, shortlist)
    decision = start(stages.evaluate, run, dataset, plan, shortlist)
    return run.finish(validated, start(stages.publish, run, dataset, folds, shortlist, diagnostics, decision))
