"""Start Prefect, MLflow and Dask, and serve each contract's deployments."""

import atexit
import shlex
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mlpipe.data.outputs import check_scoring_places
from mlpipe.data.project import Project, load_project
from mlpipe.errors import InputError
from mlpipe.io.files import without_secrets
from mlpipe.services.accounts import user_id
from mlpipe.services.child import Child, listen, url_of
from mlpipe.services.launchers import launch_mlflow, launch_runner
from mlpipe.services.live import claim
from mlpipe.services.named import check_reachable
from mlpipe.services.session import Services
from mlpipe.tracking.views import trainings_page

RUNNER_GRACE_SECONDS = 10


@dataclass
class Serving:
    """What `up` started. It serves until `stop`, the end of a `with` block, or the end of this process."""

    prefect_api: str
    mlflow: str
    dashboard: str
    mlflow_pages: dict[str, str]
    """By model, the address of its trainings."""
    names: list[str]
    logs: Path
    _children: list[Child] = field(repr=False)
    _stack: ExitStack = field(repr=False)

    @property
    def prefect(self) -> str:
        return self.prefect_api.rstrip("/").removesuffix("/api")

    def command(self, name: str) -> str:
        """The shell line that trains a model now."""
        return f"PREFECT_API_URL={shlex.quote(self.prefect_api)} prefect deployment run train/{name} --watch"

    def wait(self) -> None:
        """Block until interrupted. Raises ServiceError if a server dies."""
        while True:
            for child in self._children:
                child.check()
            time.sleep(0.5)

    def stop(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def up(
    *contracts: str | Path,
    prefect_port: int = 4200,
    mlflow_port: int = 5000,
    dashboard_port: int = 8787,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    allow: str | Iterable[str | int] = (),
) -> Serving:
    """Returns once everything is ready; call `.wait()` on the result to go on serving. Port 0 takes any free port.

    The servers answer your own account, and those that `allow` names.
    """
    guests = [user_id(str(name)) for name in ([allow] if isinstance(allow, str) else allow)]
    projects = _neighbours(contracts)
    for project in projects:
        check_scoring_places(project)
    _refuse_shared_ports(prefect_port, mlflow_port, dashboard_port)
    home = projects[0].home
    with ExitStack() as stack:
        publish = stack.enter_context(claim(home))
        services = Services(home, stack, guests)
        services.find_or_start_prefect(prefect_port, lasting=True)
        services.find_or_start_cluster(scheduler, workers, memory_limit, dashboard_port)
        children = services.children
        mlflow = _find_or_start_mlflow(projects[0], mlflow_port, services, stack)
        pages = {project.contract.name: trainings_page(project, mlflow) for project in projects}
        prefect_url, address = services.prefect_url(), services.scheduler_address()
        children["runner"] = launch_runner(home, [project.path for project in projects], prefect_url, address)
        stack.callback(children["runner"].stop, RUNNER_GRACE_SECONDS)
        dashboard = children["cluster"].ready()["dashboard"] if "cluster" in children else _dashboard_of(address)
        for child in children.values():
            child.ready()
        prefect_api = without_secrets(prefect_url)
        publish({"prefect": prefect_api, "scheduler": address})
        stack.callback(publish, {})
        names = [project.contract.name for project in projects]
        addresses = (prefect_api, mlflow, dashboard, pages)
        serving = Serving(*addresses, names, home / "logs", [*children.values()], stack.pop_all())
    atexit.register(serving.stop)
    return serving


def _neighbours(contracts: tuple[str | Path, ...]) -> list[Project]:
    if not contracts:
        raise InputError("there is nothing to serve. Give at least one contract.")
    projects = list({project.path: project for project in map(load_project, map(Path, contracts))}.values())
    if len({project.home for project in projects}) > 1:
        raise InputError(
            "these contracts are in different folders, and each folder has its own history. "
            "Move them into one, or run one `mlpipe up` per folder, on different ports."
        )
    name, count = Counter(project.contract.name for project in projects).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} contracts have the name {name!r}. Give each its own.")
    return projects


def _refuse_shared_ports(*ports: int) -> None:
    for port in ports:
        if port and ports.count(port) > 1:
            raise InputError(f"port {port} is given to two servers. Give each its own.")


def _find_or_start_mlflow(project: Project, port: int, services: Services, stack: ExitStack) -> str:
    from mlpipe.tracking.store import open_store

    store = project.tracking_uri
    if store.startswith(("http://", "https://")):
        check_reachable("the MLflow server", store, "MLFLOW_TRACKING_URI", "http://HOST:5000")
        return without_secrets(store)
    with listen(port, "--mlflow-port") as listener:
        open_store(project)
        child = services.children["mlflow"] = launch_mlflow(project.home, services.guests, store, listener)
        stack.callback(child.stop)
        return url_of(listener)


def _dashboard_of(scheduler: str) -> str:
    from mlpipe.services.dask_client import connect

    with connect(scheduler) as client:
        return client.dashboard_link if "dashboard" in client.scheduler_info()["services"] else "none"
