"""The deployments that `mlpipe up` serves for one contract."""

from datetime import UTC, datetime
from typing import Any

from prefect import Flow
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.schedules import Cron, Interval, Schedule

from mlpipe.contract.model import Retrain
from mlpipe.errors import InputError
from mlpipe.state.project import Project

from .retrain import retrain
from .score import score
from .train import train

TAG = "mlpipe"
DATA_ARRIVED = "mlpipe.data.arrived"
# Intervals count from one fixed Monday, so that restarting `up` never puts the next tick off.
ANCHOR = datetime(2024, 1, 1, tzinfo=UTC)


def deployments_for(project: Project) -> dict[str, RunnerDeployment]:
    name = project.contract.name
    on_new_data = DeploymentEventTrigger(
        name=f"mlpipe: retrain {name} when data arrives",
        expect={DATA_ARRIVED},
        match={"prefect.resource.id": f"mlpipe.model.{name}"},
    )
    return {
        "train": _deployment(train, project),
        "retrain": _deployment(
            retrain, project, schedule=schedule_of(project.contract.retrain), triggers=[on_new_data]
        ),
        "score": _deployment(score, project),
    }


def schedule_of(retrain: Retrain) -> Schedule | None:
    if retrain.every:
        return Interval(retrain.every, anchor_date=ANCHOR, timezone="UTC")
    try:
        return Cron(retrain.cron, timezone="UTC") if retrain.cron else None
    except ValueError:
        raise InputError(
            f"retrain.cron is {retrain.cron!r}, which is not a cron schedule. "
            "Write minute, hour, day, month and weekday, such as '0 6 * * 1' for Mondays at 06:00 UTC."
        ) from None


def _deployment(flow: Flow, project: Project, **options: Any) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        flow,
        name=project.contract.name,
        parameters={"contract": str(project.path)},
        tags=[TAG],
        entrypoint_type=EntrypointType.MODULE_PATH,
        **options,
    )
