"""Moving the champion alias on a person's word."""

from collections.abc import Callable
from typing import Any

from mlpipe.data.project import Project
from mlpipe.tracking.champion import champion_version
from mlpipe.tracking.history import new_run_name, record_decision
from mlpipe.tracking.lock import exclusive
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.registry import CHAMPION, WAITING, Registry
from mlpipe.tracking.restating import restate_latest_pages
from mlpipe.tracking.state import read_state, write_state
from mlpipe.tracking.store import reaching_mlflow


def move_alias(project: Project, outcome: str, move: Callable[[Registry], str]) -> dict[str, Any]:
    """`move` does it, and says what it did. The snapshot stays done, so no idle run undoes it."""
    registry = open_registry(project)
    with exclusive(project), reaching_mlflow(project):
        state = read_state(project.storage)
        reason = move(registry)
        state.champion, state.waiting_version = registry.describe(CHAMPION), registry.aliased(WAITING)
        decision = {"outcome": outcome, "reason": reason, "champion": state.champion}
        record_decision(project.storage, new_run_name(), decision)
        write_state(project.storage, state)
        champion_version(project)  # So that the next idle run finds it noted.
        restate_latest_pages(registry, state, decision)
    return decision
