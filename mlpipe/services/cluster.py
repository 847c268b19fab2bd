"""The local Dask cluster, run as a child process.

This process holds Dask's nannies. The scheduler and the workers all need the same libraries, so they start from a fork
server that has imported them once. `LocalCluster` would keep the scheduler here, to import them a second time.
"""

import asyncio
import gc
import multiprocessing
import multiprocessing.forkserver
import sys
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from mlpipe.services.accounts import admit_only
from mlpipe.services.child import LOOPBACK, announce, begin
from mlpipe.services.memory import ENOUGH_BYTES

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"  # The libraries of macOS do not survive a fork.

SETTINGS = {
    # Python's default, which `main` sets. Told "forkserver", Dask would import pandas here to no purpose.
    "distributed.worker.multiprocessing-method": None,
    # A long fit holds the GIL. That is no sign of a dead worker; a closed connection is.
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.tick.limit": "1d",
    # Also how long a worker goes on asking a dead one for a result, before it computes that itself.
    "distributed.comm.timeouts.connect": "30s",
    # A second task on a worker would wait behind a long fit.
    "distributed.scheduler.worker-saturation": 1.0,
    # A worker paused by memory that it cannot spill would wait for ever.
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


def main(options: dict[str, Any]) -> None:
    multiprocessing.set_start_method(START_METHOD)
    if START_METHOD == "forkserver":
        tempfile.tempdir = options["sockets"]
        multiprocessing.set_forkserver_preload(["mlpipe.services.preload"])
        multiprocessing.forkserver.ensure_running()  # Its imports overlap with ours.
    gc.disable()
    import dask

    dask.config.set(SETTINGS)
    asyncio.run(_run_nannies(options))


async def _run_nannies(options: dict[str, Any]) -> None:
    from dask.system import CPU_COUNT
    from distributed import Nanny
    from distributed.system import MEMORY_LIMIT

    from mlpipe.services.dask_servers import LocalWorker

    gc.freeze()
    gc.enable()
    replies, reply_to = multiprocessing.Pipe(duplex=False)
    scheduler = multiprocessing.Process(target=_run_scheduler, args=(options, reply_to), daemon=True)
    scheduler.start()
    reply_to.close()
    addresses = replies.recv()
    count = options["workers"] or max(1, min(CPU_COUNT, MEMORY_LIMIT // (options["memory_limit"] or ENOUGH_BYTES)))
    settings = {
        "worker_class": LocalWorker,
        "guests": options["guests"],
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "nthreads": 1,
        "memory_limit": options["memory_limit"] or MEMORY_LIMIT // count,
        "local_directory": options["spill"],
    }
    nannies = await asyncio.gather(*(Nanny(addresses["scheduler"], **settings) for _ in range(count)))
    announce(options, **addresses)
    await asyncio.gather(*(nanny.finished() for nanny in nannies))
    sys.exit("every worker has closed" if scheduler.is_alive() else f"the scheduler ended with {scheduler.exitcode}")


def _run_scheduler(options: dict[str, Any], parent: Connection) -> None:
    import dask

    from mlpipe.services.dask_groups import mend_groups_tab
    from mlpipe.services.dask_servers import LocalScheduler

    async def serve() -> None:
        page = f"{LOOPBACK}:{options['dashboard_port']}"
        mend_groups_tab()
        async with LocalScheduler(host=LOOPBACK, port=0, protocol="tcp", dashboard=True, dashboard_address=page) as it:
            parent.send({"scheduler": it.address, "dashboard": f"http://{LOOPBACK}:{it.http_server.port}/status"})
            await it.finished()

    admit_only(options["guests"])
    dask.config.set(SETTINGS)
    asyncio.run(serve())


if __name__ == "__main__":
    main(begin())
