"""The embedded Prefect server, run as a child process in its own folder. `launch_prefect` gives its settings."""

import asyncio
import fcntl
import gc
import os
import signal
import socket
from pathlib import Path
from typing import IO, Any

from mlpipe.services.child import announce, begin
from mlpipe.services.live import try_lock
from mlpipe.services.web import local_server


async def serve(options: dict[str, Any]) -> None:
    gc.disable()  # Starting makes a million objects, all of which stay.
    from prefect.server.api.server import create_app

    from . import database

    await database.prepare(Path("prefect.db"))
    app = create_app(ephemeral=not options["lasting"])
    server = local_server(app, lifespan="off", log_config=None, access_log=False)
    # uvicorn's own loop would close connections that still hold events, and take tenths of a second over it.
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    stopping = asyncio.Event()
    with Path("servers.lock").open("a") as presence:
        async with app.router.lifespan_context(app):
            await _join_other_servers(presence)
            await server.startup([socket.socket(fileno=options["listener"])])
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
            gc.freeze()
            gc.enable()
            announce(options)
            await stopping.wait()
            await _events_handled()
    os._exit(0)  # All is written; unloading the interpreter would take most of a second.


async def _join_other_servers(presence: IO) -> None:
    """Each server on a database holds a shared lock. Runs end with their server, so a lone one finds dead runs only."""
    from .database import crash_unfinished_runs

    if try_lock(presence, fcntl.LOCK_EX):
        await crash_unfinished_runs()
    await asyncio.to_thread(fcntl.flock, presence, fcntl.LOCK_SH)


async def _events_handled() -> None:
    """Task runs arrive as events. Prefect's services write what they hold when they stop, but drop what is queued."""
    from prefect.server.utilities.messaging.memory import Topic

    queues = [subscription._queue for subscription in Topic.by_name("events")._subscriptions]
    quiet_turns = 0
    while quiet_turns < 3:
        await asyncio.sleep(0.005)
        quiet_turns = quiet_turns + 1 if all(queue.empty() for queue in queues) else 0


if __name__ == "__main__":
    asyncio.run(serve(begin()))
