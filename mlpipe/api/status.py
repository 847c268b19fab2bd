"""`mlpipe status`: the champion, the last runs, and waiting and rejected files."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

from mlpipe.data.project import load_project
from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import DamagedModel, InputError, listed
from mlpipe.tracking.history import last_decisions
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.registry import CHAMPION, WAITING
from mlpipe.tracking.state import State, read_state
from mlpipe.tracking.store import has_store, reaching_mlflow


def status(contract: str | os.PathLike, *, runs: int = 20) -> dict[str, Any]:
    project = load_project(os.fspath(contract))
    state = read_state(project.storage)
    found: dict[str, Any] = {
        "name": project.contract.name,
        "champion": None,
        "champion_tags": {},
        "waiting_version": None,
        "versions_holding_rows": [],
    }
    damage = None
    if has_store(project):
        registry = open_registry(project)
        with reaching_mlflow(project):
            champion = registry.describe(CHAMPION)
            tags = registry.tags(champion["version"]) if champion else {}
            found |= {"champion": champion, "champion_tags": tags, "waiting_version": registry.aliased(WAITING)}
            try:
                if champion:
                    registry.read(champion["version"])
            except DamagedModel as error:
                damage = str(error)
            found["versions_holding_rows"] = registry.versions_holding_rows()
    found |= {
        "rows": state.rows,
        "runs": last_decisions(project.storage, runs),
        "rejected_files": list(state.rejected.values()),
    }
    try:
        snapshot = take_snapshot(project)
    except InputError as error:  # The history is still worth showing when the data has gone.
        found |= {"waiting_files": [], "skipped_files": [], "up_to_date": False, "problem": str(error)}
    else:
        new = [source.file.name for source in snapshot.sources if source.key not in state.arrivals]
        found |= {
            "waiting_files": [*new, *snapshot.waiting],
            "skipped_files": [{"name": name, "reason": why} for name, why in snapshot.skipped.items()],
            "up_to_date": snapshot.digest == state.snapshot,
            "problem": None,
        }
    to_do = list(_to_do(found, state, damage, shlex.quote(os.fspath(contract))))
    return found | {"up_to_date": found["up_to_date"] and not _is_champion_lost(found, state), "to_do": to_do}


def _is_champion_lost(found: dict[str, Any], state: State) -> bool:
    return bool(state.champion and not found["champion"])


def _to_do(found: dict[str, Any], state: State, damage: str | None, contract: str) -> Iterator[str]:
    """The most urgent last, where the terminal shows it."""
    if rejected := found["rejected_files"]:
        yield f"Mend or remove the rejected files: {listed(file['name'] for file in rejected)}."
    if found["problem"]:
        yield found["problem"]
    elif not found["runs"]:
        yield f"Start with `mlpipe run {contract}`."
    elif not found["up_to_date"]:
        yield f"The data or the contract has changed since the last run. Do `mlpipe run {contract}`."
    elif state.blocked:
        yield f"The last run was blocked: {state.blocked}"
    if version := found["waiting_version"]:
        yield f"Version {version} waits for approval. Do `mlpipe promote {contract} {version}`."
    if fault := found["champion_tags"].get("failing"):
        yield f"The champion is failing: {fault}. Mend the data or add better data, and run again; or stop using it."
    if damage:
        yield damage
    if _is_champion_lost(found, state):
        yield f"The champion is gone from MLflow. Train another with `mlpipe run {contract}`."
