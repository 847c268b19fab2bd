"""The embedded Prefect server, run as a child process."""

import asyncio
import gc
import os
import signal
import socket
from typing import Any

from mlpipe.services.child import LOOPBACK, announce, given_options


async def serve(options: dict[str, Any]) -> None:
    gc.disable()
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    with FileLock(options["folder"] + "/migrate.lock"):
        await provide_database_interface().create_db()
    app = create_app(ephemeral=not options["lasting"])
    gc.freeze()
    gc.enable()
    guarded = TrustedHostMiddleware(app, [LOOPBACK, "localhost"])
    server = uvicorn.Server(uvicorn.Config(guarded, lifespan="off", log_config=None, access_log=False))
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    async with app.router.lifespan_context(app):
        server.config.load()
        server.lifespan = server.config.lifespan_class(server.config)
        await server.startup([socket.socket(fileno=options["listener"])])
        announce(options)
        await stopping.wait()
        await asyncio.sleep(0.2)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(serve(given_options()))
