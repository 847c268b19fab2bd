"""All that the embedded server needs of Prefect's insides. pyproject.toml holds Prefect to one minor release for it.

`prefect server start` takes no socket of ours, makes its database slowly, and loses the last task runs when it stops.
"""

import asyncio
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
from prefect.server.api.server import create_app
from prefect.server.database import provide_database_interface
from prefect.server.utilities.messaging.memory import Topic

# Kept in the database's header once it is up to date, which saves loading the migrations at every start.
STAMP = zlib.crc32(prefect.__version__.encode()) >> 1


async def create_server_app(database: Path, *, lasting: bool) -> Any:
    await prepare(database)
    return create_app(ephemeral=not lasting)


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


async def events_handled() -> None:
    """Task runs arrive as events. Prefect's services write what they hold when they stop, but drop what is queued."""
    queues = [subscription._queue for subscription in Topic.by_name("events")._subscriptions]
    quiet_turns = 0
    while quiet_turns < 3:
        await asyncio.sleep(0.005)
        quiet_turns = quiet_turns + 1 if all(queue.empty() for queue in queues) else 0
