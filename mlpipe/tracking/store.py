"""The connection to MLflow: the servers that the environment names, or a SQLite store beside the contract."""

import shlex
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from mlpipe.data.privacy import keep_private
from mlpipe.data.project import Project
from mlpipe.errors import DISK_FULL, MlpipeError, ServiceError
from mlpipe.io.files import without_secrets
from mlpipe.tracking.embedded import artifact_root, create_database, damaged, follow_move
from mlpipe.tracking.quiet import quiet_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient

_UPGRADE_COMMAND = "mlflow db upgrade"


def has_store(project: Project) -> bool:
    return not project.has_own_store or project.database.exists()


def open_store(project: Project) -> "MlflowClient":
    keep_private(project)
    with reaching_mlflow(project):
        from mlflow import MlflowClient

        if not has_store(project):
            # Processes that create one SQLite store at the same time crash.
            with FileLock(project.home / "mlflow.lock"):
                if not has_store(project):
                    create_database(project.database)
        follow_move(project)
        client = MlflowClient(project.tracking_uri, project.registry_uri)
        client.search_experiments(max_results=1)
    return client


def experiment_id(client: "MlflowClient", project: Project) -> str:
    name = project.contract.name
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        location = f"{artifact_root(project)}/{name}" if project.has_own_store else None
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
    """Wrap every call of MLflow in this: it keeps MLflow quiet, and gives its errors a remedy."""
    with quiet_mlflow():
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import DatabaseError

        try:
            yield
        except (MlflowException, DatabaseError, sqlite3.DatabaseError) as error:
            raise _explained(project, error) from None


def _explained(project: Project, error: Exception) -> MlpipeError:
    code = _sqlite_code(error)
    if code == sqlite3.SQLITE_FULL:
        return ServiceError(DISK_FULL)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) and project.has_own_store:
        return damaged(project)
    cause = str(error).partition("\n")[0][:300]
    if _UPGRADE_COMMAND in str(error):  # MLflow has no error code for this.
        cause = "its tables are those of another MLflow version"
        remedy = f"Back it up, run `{_UPGRADE_COMMAND} {shlex.quote(project.tracking_uri)}`"
    elif getattr(error, "error_code", None) in ("PERMISSION_DENIED", "UNAUTHENTICATED", "RESOURCE_ALREADY_EXISTS"):
        remedy = f"Check that your MLflow user may edit the experiment and the model {project.contract.name!r}"
    elif project.has_own_store and project.registry_uri == project.tracking_uri:
        remedy = "Check that the disk has room and that the project can be written to"
    else:
        remedy = "Check the server, MLFLOW_TRACKING_URI and MLFLOW_REGISTRY_URI"
    places = " and ".join(dict.fromkeys([project.tracking_uri, project.registry_uri]))
    return ServiceError(without_secrets(f"MLflow at {places} failed: {cause}. {remedy}, then try again."))


def _sqlite_code(error: BaseException | None) -> int | None:
    if error is None or isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None)
    return _sqlite_code(error.__cause__)
