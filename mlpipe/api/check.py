"""`mlpipe check`: validate the contract and the data; train nothing."""

import os
from pkgutil import resolve_name
from typing import Any

from mlpipe.contract.load import ContractError
from mlpipe.data.project import Project, load_project
from mlpipe.data.snapshot import take_snapshot
from mlpipe.services.session import services_for
from mlpipe.tracking.lock import exclusive
from mlpipe.tracking.state import read_state
from mlpipe.training.idle import require_data

# Prefect reads the schedule, so it is the judge. Found by name, as the library does not import Prefect.
SCHEDULE_OF = "mlpipe.flows.deployments:schedule_of"


def check(
    contract: str | os.PathLike,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    memory_limit: str | None = None,
) -> dict[str, Any]:
    """What validation finds, as counts. `ok` is false if a file is rejected or nothing could be trained.

    Files validated here are not validated again by the next run.
    """
    from mlpipe.training.preflight import preflight

    project = load_project(os.fspath(contract))
    snapshot = take_snapshot(project)
    require_data(project, snapshot)
    preflight(project, snapshot)
    _check_settings(project)
    cluster = services_for(project.home, scheduler=scheduler, workers=workers, memory_limit=memory_limit, prefect=False)
    with exclusive(project), cluster as services:
        from mlpipe.data.dataset import split_rows
        from mlpipe.data.quality import quality
        from mlpipe.data.validation import validate_files
        from mlpipe.services.run_cluster import cluster_for
        from mlpipe.training.plan import plan_folds

        with cluster_for(project, services.scheduler_address()) as client:
            state = read_state(project.storage)
            validated = validate_files(client, project, snapshot, state.key_columns, state.arrivals)
            found = quality(validated)
            if not found["problem"]:
                dataset = split_rows(client, validated, project.storage, state.split, will_learn=False)
                found |= {"split": dataset.describe(), "notes": [*found["notes"], *plan_folds(client, dataset).notes]}
    return {"ok": not found["problem"] and not validated.rejected, **found}


def _check_settings(project: Project) -> None:
    """Those that a run would meet only when it fits, or `up` when it serves."""
    if project.contract.retrain.cron:
        resolve_name(SCHEDULE_OF)(project.contract.retrain)
    if project.contract.parameters or project.contract.models:
        from mlpipe.training.trial_fits import check_parameters

        try:
            check_parameters(project.contract)
        except ContractError as error:
            raise error.located(project.text, project.path.name) from None
