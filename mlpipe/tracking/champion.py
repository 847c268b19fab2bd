"""Which version is the champion, at a cost that an idle run can afford."""

from contextlib import suppress

from mlpipe.state.project import Project
from mlpipe.state.storage import Storage
from mlpipe.tracking.store import has_store, open_store, reaching_mlflow


def champion_version(project: Project) -> int | None:
    """Importing MLflow takes a second, so the embedded store is asked only if it has changed since the last call."""
    if not has_store(project):
        return None
    if not project.has_own_store:
        return _ask_mlflow(project)
    cache, stamp = Storage(str(project.local / "champion.json")), _stamp(project)
    with suppress(ValueError):
        if (known := cache.read_json()) and known["stamp"] == stamp:
            return known["version"]
    version = _ask_mlflow(project)
    with suppress(OSError):  # A read-only project asks every time.
        cache.write_json({"stamp": stamp, "version": version})
    return version


def _stamp(project: Project) -> str:
    """SQLite counts every commit in the file's header."""
    database = project.home / "mlflow.db"
    with database.open("rb") as file:
        return f"{file.read(100).hex()} {database.stat().st_size} {database.stat().st_mtime_ns}"


def _ask_mlflow(project: Project) -> int | None:
    from mlpipe.tracking.registry import CHAMPION, Registry

    registry = Registry(open_store(project), project)
    with reaching_mlflow(project):
        return registry.aliased(CHAMPION)
