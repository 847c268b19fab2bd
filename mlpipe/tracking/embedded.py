"""The embedded SQLite store: making its file, checking it, and following a moved project."""

import os
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

from mlpipe.data.project import Project, as_url_path
from mlpipe.errors import InputError
from mlpipe.tracking.internals import change_artifact_locations

_ARTIFACTS = "/.mlpipe/artifacts/"


def create_database(database: Path) -> None:
    """Under another name first: a store whose making was cut short could never be opened."""
    from mlflow import MlflowClient
    from sqlalchemy import Engine, event

    for leftover in database.parent.glob("mlflow-*.draft*"):
        leftover.unlink()
    draft = database.with_name(f"mlflow-{uuid.uuid4().hex}.draft")  # MLflow keeps a connection for each name.
    draft.touch(0o600)
    engines = set()

    def skip_syncing(connection: Any) -> None:
        if connection.engine.url.database == str(draft):
            engines.add(connection.engine)
            connection.connection.driver_connection.execute("PRAGMA synchronous = OFF")

    event.listen(Engine, "engine_connect", skip_syncing)
    try:
        MlflowClient(f"sqlite:///{as_url_path(draft)}").search_experiments(max_results=1)
    finally:
        event.remove(Engine, "engine_connect", skip_syncing)
    for engine in engines:
        engine.dispose()
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(database)


def damaged(project: Project) -> InputError:
    return InputError(
        f"{project.database} is damaged. Restore it from a backup, or delete it and train anew with `mlpipe run`."
    )


def artifact_root(project: Project) -> str:
    return as_url_path(project.home / "artifacts")


def relocated(project: Project, location: str) -> str:
    """Where these artifacts are now. A read-only project that has moved still names their old place."""
    _, found, rest = location.rpartition(_ARTIFACTS)
    return f"{artifact_root(project)}/{rest}" if found and project.has_own_store else location


def follow_move(project: Project) -> None:
    """Check the embedded store, and point it at its artifacts again if the project's folder has moved."""
    if not (project.has_own_store and project.database.exists()):
        return
    if not project.database.stat().st_size:
        raise damaged(project)
    try:
        with closing(sqlite3.connect(project.database, timeout=60)) as database, database:
            change_artifact_locations(database, lambda location: relocated(project, location))
    except sqlite3.DatabaseError as error:
        code = error.sqlite_errorcode & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise damaged(project) from None
        if code not in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise OSError(f"{project.database}: {error}") from None
