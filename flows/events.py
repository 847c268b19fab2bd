"""What a run tells Prefect: its log lines, its summary, its events and its final state."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect.artifacts import create_markdown_artifact
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Completed, State

from mlpipe.data.project import load_project
from mlpipe.errors import MlpipeError, explain_os_error
from mlpipe.offline import offline
from mlpipe.progress import heard_by, warn
from mlpipe.training.idle import Result

_WARNINGS = {
    "model.blocked": "Blocked. {reason}",
    "file.rejected": "{file} is rejected: {reason}",
    "champion.failing": "The champion, version {version}, is failing: {reason}",
    "data.drift": "{reason}",
    "monitor.alarm": "{file} raises an alarm. {reason}",
    "monitor.failure": "The champion, version {version}, fails on the labels that have arrived. {reason}",
}


@contextmanager
def reporting() -> Iterator[None]:
    try:
        with offline(), heard_by(APILogHandler()):
            yield
    except OSError as error:
        raise explain_os_error(error) from error


def tell(model: str, name: str, payload: dict[str, Any]) -> None:
    resource = {"prefect.resource.id": f"mlpipe.model.{model}", "prefect.resource.name": model}
    emit_event(f"mlpipe.{name}", resource, payload=payload)
    if name in _WARNINGS:
        warn(_WARNINGS[name].format(**payload))


def run_name() -> str:
    contract = flow_run.parameters["contract"]
    try:
        name = load_project(contract).contract.name
    except (MlpipeError, OSError):  # The flow itself says what is wrong.
        name = Path(contract).stem
    return f"{name} {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"


def announce(result: Result) -> Result:
    from mlpipe.report.run import summary

    if "run" not in result:
        return result
    for name, payload in _events(result):
        tell(result["name"], name, {"run": result["run"], **payload})
    key = "".join(character if character.isalnum() else "-" for character in result["name"].lower())
    create_markdown_artifact(summary(result), key=f"mlpipe-{key}", description=f"{result['name']}: {result['outcome']}")
    return result


def final_state(result: Result) -> State:
    """A block is a decision, not a fault, so it too is a completed state, under its own name."""
    return Completed(name=result["outcome"].capitalize(), message=result["reason"], data=result)


def _events(result: Result) -> Iterator[tuple[str, dict[str, Any]]]:
    decision = {"reason": result["reason"], "champion": result["champion"]}
    if result["outcome"] in ("promoted", "blocked"):
        yield f"model.{result['outcome']}", decision
    if result.get("registered_version") and result["outcome"] == "kept":
        yield "model.waiting", decision | {"version": result["registered_version"]}
    for file in result["newly_rejected"]:
        yield "file.rejected", {"file": file["name"], "reason": file["reason"]}
    previous = result.get("previous_champion")
    if previous and previous["faults"]:
        yield "champion.failing", {"version": previous["version"], "reason": "; ".join(previous["faults"])}
    if drifted := [column for column in (result.get("drift") or {}).get("columns", ()) if column["size"] == "large"]:
        yield "data.drift", {"columns": drifted[:50], "reason": result.get("question") or result["warnings"][-1]}
