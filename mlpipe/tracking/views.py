"""Addresses in MLflow's UI, and the saved view of a model's trainings that the first of them opens."""

import json
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from mlpipe.data.project import Project
from mlpipe.tracking.store import experiment_id, open_store, reaching_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

_VIEW = "mlpipe"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"
_FILES = {"Report": "report.html", "Data version": "data/snapshot.json", "Test table": "test_groups.json"}


def trainings_page(project: Project, server: str) -> str:
    """The server's own address opens on pages about prompts."""
    client = open_store(project)
    with reaching_mlflow(project):
        experiment = experiment_id(client, project)
        if _VIEW_TAG not in client.get_experiment(experiment).tags:
            save_view(client, experiment)
    return (
        f"{server.rstrip('/')}/#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={_VIEW}"
    )


def save_view(
    client: "MlflowClient",
    experiment: str,
    training: str | None = None,
    headline: Sequence[str] = (),
    test_metrics: Collection[str] = (),
) -> None:
    """The table of runs with this training's candidates unfolded, and with the columns that tell them apart."""
    worst = [name for name in ("test_worst_sensitivity", "test_worst_mae") if name in test_metrics]
    metrics = [*headline[:1], *(f"test_{name}" for name in headline[:1]), *worst]
    columns = [f"tags.`{name}`" for name in ("champion", "verdict")] + [f"metrics.`{name}`" for name in metrics]
    view = {"selectedColumns": columns, "runsExpanded": {training: True} if training else {}}
    client.set_experiment_tag(experiment, _VIEW_TAG, json.dumps(view))


def links_to_training(experiment: str, training: str) -> str:
    """As Markdown."""
    files = f"#/experiments/{experiment}/runs/{training}/artifacts"
    return " · ".join(f"[{title}]({files}/{name})" for title, name in _FILES.items())
