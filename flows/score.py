"""Batch scoring: of the files that are named, or of those that are new."""

from functools import partial
from typing import Any

from prefect import flow
from prefect.states import Completed

from mlpipe.data.project import load_project
from mlpipe.io.files import without_secrets
from mlpipe.monitoring.history import record_check
from mlpipe.monitoring.news import tell_check
from mlpipe.monitoring.schedule import score_new_files
from mlpipe.progress import say
from mlpipe.tracking.history import new_run_name

from .events import reporting, tell
from .retrain import QUIET_SECONDS


@flow(name="score", persist_result=False)
def score(contract: str, data: str, out: str, model: str = "champion") -> Any:
    """Write the rows of `data` to `out` with their predictions, and check them. Paths are relative to the contract."""
    from mlpipe.api.predict import predict
    from mlpipe.monitoring.publishing import publish_checks

    project = load_project(contract)
    with reporting():
        result = predict(contract, project.locate(data), project.locate(out), model=model)
        say("Scored {rows:,} rows with {model}; {flagged:,} break the contract".format(**result))
        if not (findings := result["monitoring"]):
            return result
        about = {"source": without_secrets(data), "version": result["version"], "findings": findings}
        check = record_check(project, new_run_name(), **about)
        tell_check(project, partial(tell, project.contract.name), check)
        publish_checks(project, [check])
    return Completed(name="Alarm", message=findings["alarms"][0]["text"], data=result) if findings["alarms"] else result


@flow(name="score-new", persist_result=False)
def score_new(contract: str) -> Any:
    """Score each new file of the contract's `scoring.data` once, and measure earlier answers against late labels."""
    project, news = load_project(contract), []

    def tell_and_keep(name: str, payload: dict[str, Any]) -> None:
        news.append(payload["reason"])
        tell(project.contract.name, name, payload)

    with reporting():
        result = score_new_files(project, tell_and_keep, QUIET_SECONDS)
    if news:
        return Completed(name="Alarm", message=news[0], data=result)
    return Completed(name="Completed" if any(result.values()) else "Unchanged", data=result)
