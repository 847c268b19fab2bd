"""What the schedule runs."""

from dataclasses import replace
from typing import Any

from prefect import flow

from mlpipe.data.project import Project, load_project
from mlpipe.monitoring.history import known_failures
from mlpipe.tracking.state import read_state

from .events import final_state, run_name
from .train import train_if_needed

QUIET_SECONDS = 5


@flow(name="retrain", flow_run_name=run_name, persist_result=False)
def retrain(contract: str, scheduler: str | None = None) -> Any:
    """Train if the files or the contract have changed. A file that changed in the last few seconds waits."""
    project, force = load_project(contract), False
    if project.contract.retrain.min_new_rows:
        state = read_state(project.storage)
        if state.champion and known_failures(project, state.champion["version"]):
            has_waited = state.rows["accepted"] > sum(state.trained.get("files", {}).values())
            project, force = _without_waiting(project), has_waited and not state.blocked
    return final_state(train_if_needed(project, force, scheduler, QUIET_SECONDS))


def _without_waiting(project: Project) -> Project:
    """A champion that is measured to fail does not wait for `min_new_rows`."""
    retrain = project.contract.retrain.model_copy(update={"min_new_rows": 0})
    return replace(project, contract=project.contract.model_copy(update={"retrain": retrain}))
