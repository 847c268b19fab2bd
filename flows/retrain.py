"""What the schedule runs."""

from typing import Any

from prefect import flow

from mlpipe.data.project import load_project

from .events import final_state
from .train import train_if_needed

QUIET_SECONDS = 5


@flow(name="retrain", persist_result=False)
def retrain(contract: str, scheduler: str | None = None) -> Any:
    """Train if the files or the contract have changed. A file that changed in the last few seconds waits."""
    return final_state(train_if_needed(load_project(contract), False, scheduler, QUIET_SECONDS))
