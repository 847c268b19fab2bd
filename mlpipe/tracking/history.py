"""One small record for each decision: a run's outcome, an approval or a rollback."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from mlpipe.io.storage import Storage

_NAME_FORMAT = "%Y%m%d-%H%M%S-%f"


def new_run_name() -> str:
    """Names sort by time."""
    return datetime.now(UTC).strftime(_NAME_FORMAT)[:-3]


def start_of(run: str) -> datetime:
    return datetime.strptime(run, _NAME_FORMAT).replace(tzinfo=UTC)


def record_decision(storage: Storage, run: str, decision: dict[str, Any]) -> None:
    finished = datetime.now(UTC).isoformat(timespec="seconds")
    (storage / "history" / f"{run}.json").write_json({"run": run, "finished": finished, **decision})


def last_decisions(storage: Storage, count: int) -> list[dict[str, Any]]:
    """The latest first."""
    files = [file for file in (storage / "history").children() if file.name.endswith(".json")]
    return [_read_decision(file) for file in files[: -count - 1 : -1]]


def _read_decision(file: Storage) -> dict[str, Any]:
    with suppress(ValueError):
        if decision := file.read_json():
            return decision
    reason = f"The record {file} is damaged. Restore it from a backup, or delete it."
    return {
        "run": file.name.removesuffix(".json"),
        "finished": "",
        "outcome": "unknown",
        "reason": reason,
        "champion": None,
    }
