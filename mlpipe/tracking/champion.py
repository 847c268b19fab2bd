"""Which version is the champion, at a cost that an idle run can afford."""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from mlpipe.data.project import Project
from mlpipe.errors import DamagedModel
from mlpipe.io.storage import Storage
from mlpipe.tracking.store import has_store, open_store, reaching_mlflow


def champion_version(project: Project) -> int | None:
    """None also if the embedded store has lost the champion's file."""
    if not has_store(project):
        return None
    return (embedded_champion(project) or _ask_mlflow(project))[0]


def embedded_champion(project: Project) -> tuple[int | None, str] | None:
    """Its version and its file, if the project has a store of its own.

    Importing MLflow takes a second, so that store is asked only if it has changed since the last call.
    """
    if not (project.has_own_store and project.registry_uri == project.tracking_uri and project.database.exists()):
        return None
    cache, database = Storage(str(project.local), is_private=True) / "champion.json", _database_stamp(project)
    with suppress(ValueError):
        if (known := cache.read_json()) and known["stamps"] == [database, _stamp(known["file"])]:
            return known["version"], known["file"]
    version, file = _ask_mlflow(project)
    with suppress(OSError):  # A read-only project asks every time.
        cache.write_json({"version": version, "file": file, "stamps": [database, _stamp(file)]})
    return version, file


def _database_stamp(project: Project) -> list[Any]:
    """SQLite counts every commit in the file's header."""
    with project.database.open("rb") as file:
        return [str(project.database), file.read(100).hex(), _stamp(str(project.database))]


def _stamp(file: str) -> list[int] | None:
    try:
        found = os.stat(file)
    except FileNotFoundError:
        return None
    return [found.st_size, found.st_mtime_ns]


def _ask_mlflow(project: Project) -> tuple[int | None, str]:
    """With the path of its file, if that is in the project."""
    from mlpipe.tracking.packaged import model_file
    from mlpipe.tracking.registry import CHAMPION, Registry

    registry = Registry(open_store(project), project)
    with reaching_mlflow(project):
        version = registry.aliased(CHAMPION)
        if version is None or not project.has_own_store or "algorithm" not in registry.tags(version):
            return version, ""
        file = unquote(model_file(project, registry.location(version)))
        try:
            registry.read(version)
        except DamagedModel:
            return None, file
        return version, file
