"""`mlpipe run`: the main job."""

import os
from contextlib import ExitStack, nullcontext
from functools import cache
from pkgutil import resolve_name

from mlpipe.data.privacy import keep_private
from mlpipe.data.project import load_project
from mlpipe.data.pruning import holds_removed_rows
from mlpipe.data.snapshot import Fingerprint, take_snapshot
from mlpipe.errors import naming_a_full_disk
from mlpipe.io.files import DataFile
from mlpipe.progress import say, shown
from mlpipe.services.session import Services, services_for
from mlpipe.tracking.embedded import follow_move
from mlpipe.tracking.lock import exclusive
from mlpipe.tracking.state import read_state
from mlpipe.training.idle import Result, erase_removed, idle_result

# Found by name, as a deployment finds its flow: the library does not import Prefect.
LAUNCH = "mlpipe.flows.launch:launch"


def run(
    contract: str | os.PathLike,
    *,
    force: bool = False,
    accept: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
    quiet: bool = False,
) -> Result:
    """Validate, train, audit and promote. Returns the run's JSON; a blocked run is a result, not an error."""
    project = load_project(os.fspath(contract))
    follow_move(project)
    keep_private(project)
    with ExitStack() as stack:

        @cache
        def services() -> Services:
            stack.enter_context(naming_a_full_disk(project.home))
            stack.enter_context(nullcontext() if quiet else shown())
            say("Getting Prefect and Dask ready")
            return stack.enter_context(
                services_for(project.home, scheduler=scheduler, workers=workers, memory_limit=memory_limit)
            )

        def on_workers(files: list[DataFile], quiet_seconds: float) -> list[Fingerprint]:
            started = services()
            from mlpipe.services.run_cluster import fingerprint_on_workers

            return fingerprint_on_workers(project, started.scheduler_address(), files, quiet_seconds)

        state, snapshot = read_state(project.storage), take_snapshot(project, on_workers=on_workers)
        if holds_removed_rows(project.storage, snapshot.sources):
            with exclusive(project):
                erase_removed(project, take_snapshot(project))
        if result := idle_result(project, state, snapshot, force or accept):
            return result
        from mlpipe.training.preflight import preflight

        preflight(project, snapshot)
        started = services()  # They start while the flow is imported.
        return resolve_name(LAUNCH)(project, started, force=force, accept=accept)
