"""The deployments that `mlpipe up` serves for one contract."""

import os
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import EntrypointType
from prefect.events import DeploymentEventTrigger
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule

from mlpipe.contract.live import Retrain, Scoring
from mlpipe.data.project import Project, load_project
from mlpipe.errors import InputError

from .automations import send_news
from .retrain import retrain
from .score import score, score_new
from .train import train

TAG = "mlpipe"
DATA_ARRIVED = "mlpipe.data.arrived"
MEASURED_FAILURE = "mlpipe.monitor.failure"
# Intervals count from one fixed Monday, so that restarting `up` never puts the next tick off.
ANCHOR = datetime(2024, 1, 1, tzinfo=UTC)


async def deploy(project: Project, training: Runner, scoring: Runner, watching: Runner | None) -> dict[str, UUID]:
    name = project.contract.name

    async def add(runner: Runner, flow: Flow, **options: Any) -> UUID:
        # Given a flow, a runner hands it to each run. Given a name, it would import from the current folder first.
        options |= {"parameters": {"contract": str(project.path)}, "tags": [TAG]}
        return await runner.aadd_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **options)

    on_new_data = DeploymentEventTrigger(
        name=f"mlpipe: retrain {name} when data arrives",
        expect={DATA_ARRIVED, MEASURED_FAILURE},
        match={"prefect.resource.id": f"mlpipe.model.{name}"},
    )
    deployed = {
        "train": await add(training, train),
        "retrain": await add(training, retrain, schedule=schedule_of(project.contract.retrain), triggers=[on_new_data]),
        "score": await add(scoring, score),
    }
    if watching and (section := project.contract.scoring):
        deployed["score-new"] = await add(watching, score_new, schedule=schedule_of(section))
    return deployed


async def apply_schedules(contract: str, name: str) -> dict[str, Any]:
    """A step of deploy/prefect.yaml, whose own syntax cannot take a schedule from elsewhere."""
    loaded = load_project(contract).contract
    fallback = Retrain(cron=os.environ.get("MLPIPE_CRON") or None)
    schedules = {
        "retrain": schedule_of(loaded.retrain) or schedule_of(fallback),
        "score-new": loaded.scoring and schedule_of(loaded.scoring),
    }
    async with get_client() as client:
        for flow, schedule in schedules.items():
            deployment = await client.read_deployment_by_name(f"{flow}/{name}")
            for earlier in deployment.schedules:
                await client.delete_deployment_schedule(deployment.id, earlier.id)
            if schedule:
                wanted = DeploymentScheduleCreate.from_schedule(schedule).schedule
                await client.create_deployment_schedules(deployment.id, [(wanted, True)])
    return {}


def schedule_of(section: Retrain | Scoring) -> Schedule | None:
    if section.every:
        return Interval(section.every, anchor_date=ANCHOR, timezone="UTC")
    try:
        return Cron(section.cron, timezone="UTC") if section.cron else None
    except ValueError:
        raise InputError(
            f"{type(section).__name__.lower()}.cron is {section.cron!r}, which is not a cron schedule. "
            "Write minute, hour, day, month and weekday, such as '0 6 * * 1' for Mondays at 06:00 UTC."
        ) from None


async def drop_deployments_of_other_folders(client: PrefectClient, folder: Path) -> None:
    """For our own server, whose database may be a copy."""
    strays = [deployment for deployment in await _tagged(client) if not _runs_in(folder, deployment)]
    for deployment in strays:
        await _delete(client, deployment.id)
    for name in {deployment.name for deployment in strays}:
        await send_news(client, name, [], None)


async def claim_name(client: PrefectClient, project: Project) -> None:
    """For a shared server, where deploying under a name takes over the runs that are queued under it."""
    for deployment in await _tagged(client):
        if deployment.name == project.contract.name and not _runs_in(project.path.parent, deployment):
            if (other := Path(deployment.parameters.get("contract", ""))).is_file():
                raise InputError(
                    f"the Prefect server already has the name {deployment.name!r} for {other}. "
                    "Give this contract another name, unset PREFECT_API_URL, or delete those deployments in Prefect."
                )
            await _delete(client, deployment.id)


async def pause_all_but(client: PrefectClient, served: Collection[UUID]) -> None:
    """Deployments of contracts that an earlier `up` served would gather ticks that nobody runs."""
    for deployment in await _tagged(client):
        if deployment.id not in served and not deployment.paused:
            await client.pause_deployment(deployment.id)


async def _tagged(client: PrefectClient) -> list[DeploymentResponse]:
    ours, found = DeploymentFilter.model_validate({"tags": {"all_": [TAG]}}), list[DeploymentResponse]()
    while page := await client.read_deployments(deployment_filter=ours, offset=len(found)):
        found += page
    return found


def _runs_in(folder: Path, deployment: DeploymentResponse) -> bool:
    return Path(deployment.parameters.get("contract", "")).parent.resolve() == folder.resolve()


async def _delete(client: PrefectClient, deployment: UUID) -> None:
    """Its queued runs go with it, and its old ones can no longer be retried."""
    await client.delete_resource_owned_automations(f"prefect.deployment.{deployment}")
    await client.delete_deployment(deployment)
