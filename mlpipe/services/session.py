"""The Prefect server and the Dask cluster of one command: found if they exist, started if not."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mlpipe.services.child import Child, listen, url_of
from mlpipe.services.launchers import launch_cluster, launch_prefect
from mlpipe.services.live import live_servers
from mlpipe.services.named import check_reachable
from mlpipe.services.spill import socket_folder, spill_folder

FLUSH_SECONDS = 30


class Services:
    """Each server is either at a known address, or a child that announces its address."""

    def __init__(self, home: Path, stack: ExitStack, guests: Collection[int] = ()) -> None:
        self.home, self.guests = home, guests
        self.children: dict[str, Child] = {}
        self._stack = stack
        self._live = live_servers(home)
        self._prefect = self._scheduler = self._scheduler_source = ""

    def find_or_start_prefect(self, port: int = 0, *, lasting: bool = False) -> None:
        self._prefect = os.environ.get("PREFECT_API_URL") or self._live.get("prefect", "")
        if not self._prefect:
            with listen(port, "--prefect-port") as listener:
                child = self.children["prefect"] = launch_prefect(self.home, self.guests, listener, lasting=lasting)
                self._stack.callback(child.stop, FLUSH_SECONDS)
                self._prefect = f"{url_of(listener)}/api"

    def find_or_start_cluster(
        self, scheduler: str | None, workers: int | None, memory_limit: str | None, dashboard_port: int = 0
    ) -> None:
        self._scheduler_source = "--scheduler" if scheduler else "DASK_SCHEDULER_ADDRESS"
        # Whoever asks for a size of cluster would not get it from `up`.
        live = self._live.get("scheduler", "") if workers is None and memory_limit is None else ""
        self._scheduler = scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS") or live
        if not self._scheduler:
            listen(dashboard_port, "--dashboard-port").close()
            spill = self._stack.enter_context(spill_folder(self.home))
            sockets = self._stack.enter_context(socket_folder())
            child = launch_cluster(self.home, self.guests, spill, sockets, workers, memory_limit, dashboard_port)
            self.children["cluster"] = child
            self._stack.callback(child.stop)

    def prefect_url(self) -> str:
        if "prefect" in self.children:
            self.children["prefect"].ready()
        else:
            check_reachable("the Prefect server", self._prefect, "PREFECT_API_URL", "http://HOST:4200/api")
        return self._prefect

    def scheduler_address(self) -> str:
        if "cluster" in self.children:
            return self.children["cluster"].ready()["scheduler"]
        check_reachable("the Dask scheduler", self._scheduler, self._scheduler_source, "tcp://HOST:8786")
        return self._scheduler


@contextmanager
def services_for(
    home: Path,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    prefect: bool = True,
) -> Iterator[Services]:
    """Returns at once, so that the caller's imports overlap with the servers' start.

    A flow that is already running has its server, and passes `prefect=False` to get only a cluster.
    """
    with ExitStack() as stack:
        services = Services(home.absolute(), stack)
        if prefect:
            services.find_or_start_prefect()
        services.find_or_start_cluster(scheduler, workers, memory_limit)
        yield services
