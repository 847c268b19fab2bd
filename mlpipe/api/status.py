"""`mlpipe status`: the champion, the last runs, and waiting and rejected files."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

from mlpipe.data.project import Project, load_project
from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import DamagedModel, InputError, listed
from mlpipe.monitoring.history import known_failures, last_checks, page_of
from mlpipe.monitoring.schedule import files_to_score, read_ledger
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
        "monitoring": _monitoring(project, found["champion"], runs),
        "scoring": _scoring(project, runs),
    }
    try:
        snapshot = take_snapshot(project)
    except InputError as error:  # The history is still worth showing when the data has gone.
        found |= {"waiting_files": [], "skipped_files": [], "up_to_date": False, "problem": str(error)}
    else:
        new = [source.file.name for source in (*snapshot.sources, *snapshot.labels) if source.key not in state.arrivals]
        found |= {
            "waiting_files": [*new, *snapshot.waiting],
            "skipped_files": [{"name": name, "reason": why} for name, why in snapshot.skipped.items()],
            "up_to_date": snapshot.digest == state.snapshot,
            "problem": None,
        }
    to_do = list(_to_do(found, state, damage, shlex.quote(os.fspath(contract))))
    return found | {"up_to_date": found["up_to_date"] and not _is_champion_lost(found, state), "to_do": to_do}


def _monitoring(project: Project, champion: dict[str, Any] | None, count: int) -> dict[str, Any] | None:
    """The state is that of the latest batch, and of the latest labels for the champion's answers."""
    checks = [
        {name: check[name] for name in ("time", "source", "version")}
        | {name: check["findings"][name] for name in ("status", "rows", "labelled", "alarms")}
        | {"waiting": {group["name"]: group["n"] - group["labelled"] for group in check["findings"]["groups"]}}
        for check in reversed(last_checks(project, max(count, 1)))
    ]
    if not checks:
        return None
    failures = known_failures(project, champion["version"]) if champion else []
    state = "alarm" if failures else checks[0]["status"]
    return {"status": state, "measured_failures": failures, "batches": checks, "page": str(page_of(project))}


def _scoring(project: Project, count: int) -> dict[str, Any] | None:
    if not project.contract.scoring:
        return None
    ledger, problem, waiting = read_ledger(project), None, []
    try:
        waiting = [source.file.name for source in files_to_score(project, ledger)]
    except InputError as error:
        problem = str(error)
    entries = list(reversed(ledger.values()))
    return {
        "scored": [entry for entry in entries if "rows" in entry][:count],
        "failed": [{"name": entry["file"], "reason": entry["error"]} for entry in entries if "error" in entry][:count],
        "waiting": waiting,
        "problem": problem,
    }


def _is_champion_lost(found: dict[str, Any], state: State) -> bool:
    return bool(state.champion and not found["champion"])


def _to_do(found: dict[str, Any], state: State, damage: str | None, contract: str) -> Iterator[str]:
    """The most urgent last, where the terminal shows it."""
    if rejected := found["rejected_files"]:
        yield f"Fix or remove the rejected files: {listed(file['name'] for file in rejected)}."
    if found["problem"]:
        yield found["problem"]
    elif not found["runs"]:
        yield f"Start with `mlpipe run {contract}`."
    elif not found["up_to_date"]:
        yield f"The data or the contract has changed since the last run. Run `mlpipe run {contract}`."
    elif state.blocked:
        yield f"The last run was blocked: {state.blocked}"
    if version := found["waiting_version"]:
        yield f"Version {version} waits for approval. Run `mlpipe promote {contract} {version}`."
    yield from _live_to_do(found)
    if fault := found["champion_tags"].get("failing"):
        yield f"The champion is failing: {fault}. Fix or add data and run again, or stop using it."
    if damage:
        yield damage
    if _is_champion_lost(found, state):
        yield f"The champion is gone from MLflow. Train another with `mlpipe run {contract}`."


def _live_to_do(found: dict[str, Any]) -> Iterator[str]:
    if found["scoring"] and found["scoring"]["problem"]:
        yield found["scoring"]["problem"]
    if (watched := found["monitoring"]) and watched["status"] == "alarm":
        if alarms := (latest := watched["batches"][0])["alarms"]:
            yield f"The latest batch, {latest['source']}, raised an alarm. {alarms[0]['text']} See {watched['page']}."
        if failures := watched["measured_failures"]:
            yield f"The champion fails on the labels that have arrived. {failures[0]} Retrain it, or stop using it."
