"""The Dask client of one run."""

import math
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext

from distributed import Client, KilledWorker, Semaphore
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from mlpipe import __version__
from mlpipe.data.project import Project
from mlpipe.data.snapshot import Fingerprint, fingerprint, fingerprint_all, total_bytes
from mlpipe.errors import InputError, SchedulerLost, ServiceError
from mlpipe.futures import submit
from mlpipe.io.files import DataFile, without_secrets
from mlpipe.io.storage import digest
from mlpipe.progress import say
from mlpipe.services.dask_client import connect
from mlpipe.services.memory import ENOUGH_BYTES, needed_for
from mlpipe.services.session import services_for

_SECONDS_FOR_A_WORKER = 120


@contextmanager
def cluster_for(project: Project, scheduler: str | None) -> Iterator[Client]:
    with _checked_client(project, scheduler) as client, _turn(project, client):
        say(f"Dask dashboard: {without_secrets(client.dashboard_link)}")
        yield client


def fingerprint_on_workers(
    project: Project, scheduler: str | None, files: list[DataFile], quiet_seconds: float
) -> list[Fingerprint]:
    with _checked_client(project, scheduler) as client:
        step = math.ceil(len(files) / (4 * sum(client.nthreads().values())))
        batches = (files[start : start + step] for start in range(0, len(files), step))
        tasks = [submit(client, "fingerprint", fingerprint_all, some, quiet_seconds) for some in batches]
        found = [each for some in client.gather(tasks) for each in some]
    # A file that a worker cannot see is not one that is being written. Validation says what is wrong with it.
    return [each or fingerprint(file, quiet_seconds) for file, each in zip(files, found, strict=True)]


@contextmanager
def _checked_client(project: Project, scheduler: str | None) -> Iterator[Client]:
    with (
        services_for(project.home, scheduler=scheduler, prefect=False) as services,
        connect(services.scheduler_address()) as client,
    ):
        try:
            _wait_for_a_worker(client)
            check_versions(client)
            _check_memory(client, project)
            yield client
        except KilledWorker:
            raise ServiceError("workers keep dying, most likely for lack of memory. Raise --memory-limit.") from None
        except (CancelledError, CommClosedError, ClosedClientError):
            raise SchedulerLost("the Dask scheduler was lost. Check it, then try again.") from None


def _turn(project: Project, client: Client) -> Semaphore | nullcontext:
    """Machines that share remote state share no file lock, but do share the scheduler. A dead run's lease runs out."""
    if not project.contract.state:
        return nullcontext()
    return Semaphore(name=f"mlpipe-{digest(str(project.storage))}", scheduler_rpc=client.scheduler, loop=client.loop)


def _wait_for_a_worker(client: Client) -> None:
    try:
        client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
    except TimeoutError:
        raise ServiceError("the Dask scheduler has no worker. Start one with `dask worker`, then try again.") from None


def check_versions(client: Client) -> None:
    """Tasks name our functions, so a worker with another release would compute something else."""

    def installed() -> str:  # Nested, so that it is sent whole and needs no mlpipe to arrive.
        try:
            import mlpipe
        except ImportError:
            return "none"
        return getattr(mlpipe, "__version__", "none")

    if others := set(client.run(installed, on_error="ignore").values()) - {__version__}:
        raise ServiceError(
            f"this is mlpipe {__version__}, but Dask workers have {' and '.join(sorted(others))}. "
            f"Install mlpipe-audit {__version__} on the workers and restart them, or restart `mlpipe up`."
        )


def _check_memory(client: Client, project: Project) -> None:
    limits = [worker["memory_limit"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()]
    least = min(filter(None, limits), default=ENOUGH_BYTES)
    if least >= ENOUGH_BYTES:
        return
    size = total_bytes(project)
    if least < (needed := needed_for(size)):
        raise InputError(
            f"a Dask worker has {least / 1e6:.0f}MB of memory, too little for {size / 1e6:,.0f}MB of files. "
            f"Give --memory-limit {math.ceil(needed / 1e8) / 10}GB or more, with fewer --workers if need be."
        )
