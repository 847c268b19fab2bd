"""The Dask client of one run."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from distributed import Client, KilledWorker, Semaphore

from mlpipe.data.files import without_secrets
from mlpipe.errors import ServiceError
from mlpipe.progress import say
from mlpipe.services.dask_client import connect
from mlpipe.services.session import services_for
from mlpipe.state.project import Project
from mlpipe.state.storage import digest

_SECONDS_FOR_A_WORKER = 120


@contextmanager
def cluster_for(project: Project, scheduler: str | None) -> Iterator[Client]:
    with (
        services_for(project.home, scheduler=scheduler, prefect=False) as services,
        connect(services.scheduler_address()) as client,
        _turn(project, client),
    ):
        say(f"Dask dashboard: {without_secrets(client.dashboard_link)}")
        try:
            _wait_for_a_worker(client)
            yield client
        except KilledWorker:
            raise ServiceError("workers keep dying, most likely for lack of memory. Raise --memory-limit.") from None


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
