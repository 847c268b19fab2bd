"""Addresses in MLflow's UI, and the saved view of a model's trainings that the first of them opens."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mlpipe.data.project import Project
from mlpipe.tracking.store import experiment_id, open_store, reaching_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUN_TAG = "mlpipe.run"
_VIEW = "mlpipe"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"
_CHAMPION, _TRAINING = "tags.`champion`", f"tags.`{RUN_TAG}`"
_NOT_GENAI = "workflowType=machine_learning"
_FILES = {"Report": "report.html", "Data version": "data/snapshot.json", "Test table": "test_groups.json"}


def trainings_page(project: Project, server: str) -> str:
    """The server's own address opens on pages about prompts."""
    client = open_store(project)
    with reaching_mlflow(project):
        experiment = experiment_id(client, project)
        if _VIEW_TAG not in client.get_experiment(experiment).tags:
            save_view(client, experiment)
    return f"{server.rstrip('/')}/#/experiments/{experiment}/runs?{_NOT_GENAI}&viewStateShareKey={_VIEW}"


def save_view(client: "MlflowClient", experiment: str, metrics: Sequence[str] = ()) -> None:
    """The latest training first. In any order but that of time, MLflow lists candidates without folding them away."""
    columns = [_CHAMPION, *(f"metrics.`{name}`" for name in metrics), "tags.`verdict`", _TRAINING]
    view: dict[str, object]
    view = {"selectedColumns": columns, "columnOrder": columns, "columnWidths": {_CHAMPION: 150, _TRAINING: 190}}
    view |= {"orderByKey": _TRAINING, "orderByAsc": False}
    client.set_experiment_tag(experiment, _VIEW_TAG, json.dumps(view))


def links_to_training(experiment: str, training: str) -> str:
    """As Markdown."""
    files = f"#/experiments/{experiment}/runs/{training}/artifacts"
    return " · ".join(f"[{title}]({files}/{name}?{_NOT_GENAI})" for title, name in _FILES.items())
