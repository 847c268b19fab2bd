"""The embedded Prefect server's SQLite database: made quickly, upgraded once, and cleared of dead runs."""

import contextlib
import os
import sqlite3
import warnings
import zlib
from pathlib import Path
from typing import Any

import prefect
import sqlalchemy
from filelock import FileLock
from prefect.server import models
from prefect.server.database import provide_database_interface
from prefect.server.orchestration.core_policy import MinimalFlowPolicy
from prefect.server.schemas.states import Crashed, StateType

# Kept in the database's header once it is up to date, which saves loading the migrations at every start.
STAMP = zlib.crc32(prefect.__version__.encode()) >> 1
UNDER_WAY = (StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)


async def prepare(path: Path) -> None:
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _write_whole(path, _cached_empty_database())
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute("PRAGMA journal_mode = WAL").fetchall()
            if database.execute("PRAGMA user_version").fetchall() != [(STAMP,)]:
                await provide_database_interface().create_db()
                database.execute(f"PRAGMA user_version = {STAMP}")


def empty_database() -> bytes:
    """Prefect's own migrations, run in memory on the plain driver: three times as fast as through its async engine."""
    from alembic.migration import MigrationContext
    from alembic.operations import Operations
    from alembic.script import ScriptDirectory

    interface = provide_database_interface()
    versions = interface.orm.versions_dir
    scripts = ScriptDirectory(versions.parent.parent, version_locations=[versions])
    with sqlalchemy.create_engine("sqlite://").connect() as connection, warnings.catch_warnings(action="ignore"):
        options = {"target_metadata": interface.Base.metadata, "transactional_ddl": True}
        context = MigrationContext.configure(connection, opts=options)
        with Operations.context(context):
            for revision in reversed(list(scripts.walk_revisions())):
                with context.begin_transaction():
                    revision.module.upgrade()
        context.stamp(scripts, "head")
        connection.exec_driver_sql(f"PRAGMA user_version = {STAMP}")
        connection.commit()
        return connection.connection.serialize()


def _cached_empty_database() -> bytes:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mlpipe")
    cached = folder / f"prefect-{prefect.__version__}.db"
    with contextlib.suppress(OSError):
        return cached.read_bytes()
    content = empty_database()
    with contextlib.suppress(OSError):  # A home folder that is read-only costs only time.
        folder.mkdir(parents=True, exist_ok=True)
        _write_whole(cached, content)
    return content


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


async def crash_unfinished_runs() -> None:
    """Mark every run that is under way as crashed, which frees its concurrency slot. For when none can be alive."""
    interface = provide_database_interface()
    reason = "The process ended without a word; it was killed, or the machine stopped."
    async with interface.session_context(begin_transaction=True, with_for_update=True) as session:
        for run in (await session.scalars(_under_way(interface.FlowRun))).all():
            await models.flow_runs.set_flow_run_state(session, run, Crashed(message=reason), True, MinimalFlowPolicy)
        for run in (await session.scalars(_under_way(interface.TaskRun))).all():
            await models.task_runs.set_task_run_state(session, run, Crashed(message=reason), force=True)


def _under_way(table: Any) -> sqlalchemy.Select:
    return sqlalchemy.select(table.id).where(table.state_type.in_(UNDER_WAY))
