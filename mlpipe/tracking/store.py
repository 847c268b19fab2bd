"""The connection to MLflow: the server that the environment names, or a SQLite store beside the contract."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from mlpipe.data.files import without_secrets
from mlpipe.errors import ServiceError
from mlpipe.state.project import Project

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # By default it goes on trying a server that is down for minutes.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# MLflow stores these as absolute paths.
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def has_store(project: Project) -> bool:
    return not project.has_own_store or (project.home / "mlflow.db").exists()


def open_store(project: Project) -> "MlflowClient":
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # It also raises every error that it logs.
    project.home.mkdir(exist_ok=True)
    # Processes that create one SQLite store at the same time crash.
    with FileLock(project.home / "mlflow.lock"), reaching_mlflow(project):
        if project.has_own_store and not has_store(project):
            _create(project.home / "mlflow.db")
        follow_move(project)
        client = MlflowClient(project.tracking_uri, project.tracking_uri)
        client.get_experiment_by_name(project.contract.name)
    return client


def experiment_id(client: "MlflowClient", project: Project) -> str:
    name = project.contract.name
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        location = str(project.home / "artifacts" / name) if project.has_own_store else None
        return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def all_pages(search: Callable[[str | None], Any]) -> Iterator[Any]:
    """`search` takes a page token."""
    page = search(None)
    yield from page
    while page.token:
        page = search(page.token)
        yield from page


@contextmanager
def reaching_mlflow(project: Project) -> Iterator[None]:
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import OperationalError

    try:
        yield
    except (MlflowException, OperationalError, sqlite3.OperationalError) as error:
        remedy = "Check that the disk has room" if project.has_own_store else "Check the server and MLFLOW_TRACKING_URI"
        problem = (
            f"MLflow at {project.tracking_uri} failed: {str(error).splitlines()[0][:300]}. {remedy}, then try again."
        )
        raise ServiceError(without_secrets(problem)) from None


def _create(database: Path) -> None:
    """Under another name first: a store whose making was cut short could never be opened."""
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import create_engine, event

    draft = database.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    engine = create_engine(f"sqlite:///{draft}")
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = OFF"))
    _initialize_tables(engine)
    engine.dispose()
    draft.replace(database)


def follow_move(project: Project) -> None:
    """Point the embedded store at its artifacts again after the project's folder has moved."""
    home = project.home
    if not (project.has_own_store and has_store(project)):
        return
    with closing(sqlite3.connect(home / "mlflow.db", timeout=60)) as database, database:
        stored = database.execute("SELECT name, artifact_location FROM experiments").fetchall()
        for name, location in stored:
            root = str(location).removesuffix(f"/artifacts/{name}")
            if root != location and root.endswith("/.mlpipe") and root != str(home):
                for table, column in _PATH_COLUMNS.items():
                    moved = f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                    database.execute(f"{moved} WHERE instr({column}, :old) = 1", {"old": f"{root}/", "new": f"{home}/"})
