"""The result of a run that trains nothing. Nothing heavy is imported here."""

from typing import Any

from mlpipe.data.project import Project
from mlpipe.data.pruning import erase_removed_labels, erase_removed_rows, holds_removed_rows
from mlpipe.data.snapshot import Snapshot
from mlpipe.errors import InputError, listed
from mlpipe.tracking.champion import champion_version
from mlpipe.tracking.state import State, read_state

Result = dict[str, Any]
"""The JSON of `mlpipe run`; docs/commands.md lists its keys."""


def bare_result(project: Project, state: State, outcome: str, reason: str) -> Result:
    report = project.run_folder(state.trained["run"]) / "report.html" if state.trained else None
    return {
        "outcome": outcome,
        "reason": reason,
        "rows": state.rows,
        "champion": state.champion,
        "candidates": [],
        "audit": {},
        "report": str(report) if report and report.exists() else None,
        "name": project.contract.name,
        "waiting_version": state.waiting_version,
        "rejected_files": list(state.rejected.values()),
    }


def erase_removed(project: Project, snapshot: Snapshot) -> None:
    """Call under the contract's lock, also when nothing can be trained."""
    erase_removed_labels(project.storage, snapshot.labels)
    if not holds_removed_rows(project.storage, snapshot.sources):
        return
    if not read_state(project.storage).trained.get("files", {}).keys() <= {source.key for source in snapshot.sources}:
        for models_with_rows in ("candidates", "fits"):
            (project.storage / models_with_rows).remove()
    erase_removed_rows(project.storage, snapshot.sources)


def idle_result(
    project: Project, state: State, snapshot: Snapshot, force: bool, is_scheduled: bool = False
) -> Result | None:
    """None if there is work to do. A person who asks again is told again what was wrong; a schedule is not."""
    waiting = _waiting(snapshot)
    if is_scheduled and not snapshot.sources:
        return bare_result(project, state, "unchanged", f"There is no data yet.{waiting}")
    require_data(project, snapshot)
    is_erased = state.rows["quarantined"] and (project.storage / "quarantine.parquet") not in project.storage.children()
    if force or is_erased or snapshot.digest != state.snapshot:
        return None
    if (state.champion or {}).get("version") != champion_version(project):  # It was changed in MLflow itself.
        return None
    if state.question and not is_scheduled:
        return bare_result(project, state, "blocked", state.question) | {"question": state.question}
    if state.error and not is_scheduled:
        raise InputError(state.error)
    last = f" The last run was blocked: {state.blocked}" if state.blocked else ""
    return bare_result(project, state, "unchanged", f"The data and the contract have not changed.{waiting}{last}")


def unsettled_result(project: Project, state: State, files: list[str]) -> Result:
    """Nothing is recorded, so the next run looks again."""
    return bare_result(project, state, "unchanged", f"Still being written, so left for the next run: {listed(files)}.")


def require_data(project: Project, snapshot: Snapshot) -> None:
    if not snapshot.sources:
        raise InputError(f"{project.data_name} holds no finished data file. Add one.{_waiting(snapshot)}")


def _waiting(snapshot: Snapshot) -> str:
    notes = {
        "Still being written, or cut short": snapshot.waiting,
        "Skipped": [f"{name} ({why})" for name, why in snapshot.skipped.items()],
    }
    return "".join(f" {title}: {listed(names)}." for title, names in notes.items() if names)
