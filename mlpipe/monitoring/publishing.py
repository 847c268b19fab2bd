"""Show the history: as time series in one MLflow run a model, and as a page."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from mlpipe.data.project import Project
from mlpipe.io.storage import Storage
from mlpipe.monitoring.history import Check, last_checks, page_of
from mlpipe.report.monitoring import MOST_CHECKS, monitoring_page
from mlpipe.tracking.champion import embedded_champion
from mlpipe.tracking.names import MOST_GROUP_METRICS, safe_names
from mlpipe.tracking.store import experiment_id, open_store, reaching_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

_TAG = "mlpipe.monitoring"
_MOST_INPUTS = 50


def publish_checks(project: Project, checks: list[Check]) -> None:
    """A figure is logged at its batch's step and time, also when its labels come months later."""
    from mlflow.entities import Metric

    page = monitoring_page(project.contract.name, last_checks(project, MOST_CHECKS))
    Storage(str(page_of(project))).write(page.encode())
    client = open_store(project)
    with reaching_mlflow(project), FileLock(project.local / "checks.lock"):
        run = _run(client, project)
        for check in checks:
            time = round(1000 * datetime.fromisoformat(check["time"]).timestamp())
            client.log_batch(run, [Metric(name, value, time, check["step"]) for name, value in _series(check).items()])
        client.log_text(run, page, "monitoring.html")
        client.set_terminated(run)
    embedded_champion(project)  # The store has changed. Asking now spares the next command its import of MLflow.


def _run(client: "MlflowClient", project: Project) -> str:
    experiment = experiment_id(client, project)
    found = client.search_runs([experiment], f"tags.`{_TAG}` = 'true'", max_results=1)
    return (
        found[0] if found else client.create_run(experiment, tags={_TAG: "true"}, run_name="monitoring")
    ).info.run_id


def _series(check: Check) -> dict[str, float]:
    findings = check["findings"]
    series = {name: findings[name] for name in ("rows", "labelled")}
    series |= {"alarms": len(findings["alarms"]), "version": check["version"]}
    figures = {
        (name, *(text for pair in group["where"].items() for text in pair), *filter(None, [part.get("class")])): value
        for group in findings["groups"]
        for part in [group, *group.get("classes", ())]
        for name, value in _figures(part, group["basis"]).items()
    }
    figures = dict(list(figures.items())[:MOST_GROUP_METRICS])
    figures |= {("psi", each["name"]): each["psi"] for each in findings["inputs"][:_MOST_INPUTS]}
    series |= {name: figures[path] for path, name in safe_names(list(figures)).items()}
    return {name: value for name, value in series.items() if value is not None}


def _figures(part: dict[str, Any], basis: str) -> dict[str, float | None]:
    entries = {name: part.get(name) for name in ("selection_rate", "bias", "mae")}
    for name in ("sensitivity", "specificity"):
        entries[f"estimated_{name}"] = part.get("estimated", {}).get(name)
        entries[f"{basis}_{name}"] = part.get(name)
    figures = {name: entry["value"] for name, entry in entries.items() if entry}
    return figures | (
        {"mean_score": part["mean_score"], "waiting": part["n"] - part["labelled"]} if "n" in part else {}
    )
