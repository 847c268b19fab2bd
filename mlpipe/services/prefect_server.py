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
from mlpipe.services.web import local_server

UNDER_WAY = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
CRASHED = {"type": "CRASHED", "message": "The process ended without a word; it was killed, or the machine stopped."}


async def serve(options: dict[str, Any]) -> None:
    gc.disable()  # Starting makes a million objects, all of which stay.
    from mlpipe.services import prefect_internals

    app = await prefect_internals.create_server_app(Path("prefect.db"), lasting=options["lasting"])
    server = local_server(app, lifespan="on", log_config=None, access_log=False)
    stopping = asyncio.Event()
    with Path("servers.lock").open("a") as presence:
        serving = asyncio.create_task(server.serve([socket.socket(fileno=options["listener"])]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.005)
        await (_join_other_servers(presence, app) if server.started else serving)
        # uvicorn's own handler would close connections that still hold events.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        gc.freeze()
        gc.enable()
        announce(options)
        await stopping.wait()
        await prefect_internals.events_handled()
        server.should_exit = True
        await serving
    os._exit(0)  # All is written; unloading the interpreter would take most of a second.


async def _join_other_servers(presence: IO, app: Any) -> None:
    """Each server on a database holds a shared lock. Runs end with their server, so a lone one finds dead runs only."""
    try:
        fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        pass
    else:
        await _crash_unfinished_runs(app)
    await asyncio.to_thread(fcntl.flock, presence, fcntl.LOCK_SH)


async def _crash_unfinished_runs(app: Any) -> None:
    """This also frees their concurrency slots."""
    import httpx

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost/api") as api:

        async def post(path: str, **body: Any) -> Any:
            while (response := await api.post(path, json=body)).status_code == 503:  # SQLite is busy.
                await asyncio.sleep(0.1)
            return response.raise_for_status().json()

        for kind in ("flow_runs", "task_runs"):
            runs: list[dict[str, Any]] = []
            while page := await post(f"/{kind}/filter", offset=len(runs), **{kind: UNDER_WAY}):
                runs += page
            for run in runs:
                await post(f"/{kind}/{run['id']}/set_state", state=CRASHED, force=True)


if __name__ == "__main__":
    asyncio.run(serve(begin()))
