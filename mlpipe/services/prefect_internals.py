"""All that the embedded server needs of Prefect's insides. pyproject.toml holds Prefect to one minor release for it.

`prefect server start` takes no socket of ours, makes its database slowly, and loses the last task runs when it stops.
"""

import asyncio
import contextlib
import os
import warnings
from pathlib import Path
from typing import Any

import prefect
import sqlalchemy
from filelock import FileLock
from prefect.server.api.server import create_app
from prefect.server.database import provide_database_interface
from prefect.server.utilities.messaging.memory import Topic


async def create_server_app(database: Path, *, lasting: bool) -> Any:
    with FileLock(database.with_suffix(".lock")):  # Servers that start together must not both migrate.
        if not database.exists():
            _write_whole(database, _cached_empty_database())
        await provide_database_interface().create_db()
    return create_app(ephemeral=not lasting)


def empty_database() -> bytes:
    """Prefect's own migrations, run in memory on the plain driver: about twice as fast as through its async engine."""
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
