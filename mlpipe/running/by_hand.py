"""Moving the champion alias on a person's word."""

from collections.abc import Callable
from typing import Any

from mlpipe.state.history import new_run_name, record_decision
from mlpipe.state.ledger import read_ledger, write_ledger
from mlpipe.state.lock import exclusive
from mlpipe.state.project import Project
from mlpipe.tracking.champion import champion_version
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.registry import CHAMPION, WAITING, Registry
from mlpipe.tracking.store import reaching_mlflow


def move_alias(project: Project, outcome: str, move: Callable[[Registry], str]) -> dict[str, Any]:
    """`move` does it, and says what it did. The snapshot stays done, so no idle run undoes it."""
    registry = open_registry(project)
    with exclusive(project), reaching_mlflow(project):
        ledger = read_ledger(project.storage)
        reason = move(registry)
        ledger.champion, ledger.waiting_version = registry.describe(CHAMPION), registry.aliased(WAITING)
        decision = {"outcome": outcome, "reason": reason, "champion": ledger.champion}
        record_decision(project.storage, new_run_name(), decision)
        write_ledger(project.storage, ledger)
        champion_version(project)  # So that the next idle run finds it noted.
    return decision
