"""One small record for each decision: a run's outcome, an approval or a rollback."""

from datetime import UTC, datetime
from typing import Any

from mlpipe.state.storage import Storage


def new_run_name() -> str:
    """Names sort by time."""
    return datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]


def record_decision(storage: Storage, run: str, decision: dict[str, Any]) -> None:
    finished = datetime.now(UTC).isoformat(timespec="seconds")
    (storage / "history" / f"{run}.json").write_json({"run": run, "finished": finished, **decision})


def last_decisions(storage: Storage, count: int) -> list[dict[str, Any]]:
    """The latest first."""
    files = [file for file in (storage / "history").children() if file.name.endswith(".json")]
    return [file.read_json() for file in files[: -count - 1 : -1]]
