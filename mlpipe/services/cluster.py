"""The local Dask cluster, run as a child process.

This process imports the libraries once and forks the scheduler and the workers, which all need them. It then does the
job of Dask's nannies, since those would start every worker from nothing: it replaces workers that die or outgrow
their memory. It runs no other Python thread and no event loop, so it can fork safely at any time.
"""

import asyncio
import contextlib
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

from mlpipe.services.accounts import admit_only
from mlpipe.services.child import LOOPBACK, announce, begin
from mlpipe.services.memory import ENOUGH_BYTES
from mlpipe.services.preload import preload

FORKS = sys.platform == "linux"  # The system libraries of macOS do not survive a fork.
KILL_AT_SHARE_OF_LIMIT = 0.95

SETTINGS = {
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
    if FORKS:
        preload()
    from dask.system import CPU_COUNT
    from distributed.system import MEMORY_LIMIT

    count = options["workers"] or max(1, min(CPU_COUNT, MEMORY_LIMIT // (options["memory_limit"] or ENOUGH_BYTES)))
    limit = options["memory_limit"] or MEMORY_LIMIT // count
    addresses, send_address = multiprocessing.Pipe(duplex=False)
    scheduler = _start(options["guests"], _run_scheduler, options["dashboard_port"], count, send_address)
    send_address.close()
    address = addresses.recv()

    def start_worker() -> BaseProcess:
        return _start(options["guests"], _run_worker, address, limit, options["spill"])

    workers = [start_worker() for _ in range(count)]
    if addresses not in wait([addresses, *(worker.sentinel for worker in workers)]):
        sys.exit("a worker stopped while it was starting")
    announce(options, scheduler=address, dashboard=addresses.recv())
    while scheduler.is_alive():
        wait([process.sentinel for process in (scheduler, *workers)], timeout=0.1)
        for number, worker in enumerate(workers):
            if not worker.is_alive():
                print(f"worker {worker.pid} ended with status {worker.exitcode}; starting another")
                if worker.exitcode == 1:
                    time.sleep(1)  # It raised an error, as it may well do again at once.
                workers[number] = start_worker()
            elif _resident_bytes(worker) > KILL_AT_SHARE_OF_LIMIT * limit:
                print(f"worker {worker.pid} outgrew its {limit:,} bytes of memory")
                worker.kill()
    sys.exit(f"the scheduler ended with status {scheduler.exitcode}")


def _start(guests: list[int], target: Any, *arguments: Any) -> BaseProcess:
    context: Any = multiprocessing.get_context("fork" if FORKS else "spawn")
    process = context.Process(target=_run, args=(guests, target, *arguments), daemon=True)
    process.start()
    return process


def _run(guests: list[int], target: Any, *arguments: Any) -> None:
    import dask

    admit_only(guests)
    dask.config.set(SETTINGS)
    asyncio.run(target(*arguments))


def _resident_bytes(process: BaseProcess) -> int:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).memory_info().rss
    return 0


async def _run_scheduler(dashboard_port: int, workers: int, parent: Connection) -> None:
    from mlpipe.services.dask_servers import LocalScheduler as Scheduler

    dashboard = f"{LOOPBACK}:{dashboard_port}"
    async with Scheduler(host=LOOPBACK, port=0, protocol="tcp", dashboard=True, dashboard_address=dashboard) as server:
        parent.send(server.address)
        while len(server.running) < workers:
            await asyncio.sleep(0.01)
        parent.send(f"http://{LOOPBACK}:{server.http_server.port}/status")
        await server.finished()


async def _run_worker(scheduler: str, memory_limit: int, spill: str) -> None:
    from mlpipe.services.dask_servers import LocalWorker as Worker

    async with Worker(
        scheduler,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        nthreads=1,
        memory_limit=memory_limit,
        local_directory=spill,
    ) as worker:
        await worker.finished()


if __name__ == "__main__":
    main(begin())
