"""Keeps scheduled runs from piling up."""

from datetime import UTC, datetime
from uuid import UUID

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled


async def skip_stale_ticks(client: PrefectClient, deployment: UUID) -> None:
    """Of the ticks and events that are due, keep the newest: it will see all the data that the others would."""
    while stale := [run for run in await _due(client, deployment) if _automatic(run)][1:]:
        for run in stale:
            await client.set_flow_run_state(run.id, Cancelled(name="Skipped", message="A later run covers this one."))


async def _due(client: PrefectClient, deployment: UUID) -> list[FlowRun]:
    due = {
        "deployment_id": {"any_": [deployment]},
        "state": {"type": {"any_": ["SCHEDULED"]}},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    return await client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(due), sort=FlowRunSort.EXPECTED_START_TIME_DESC
    )


def _automatic(run: FlowRun) -> bool:
    return run.auto_scheduled or (run.created_by is not None and run.created_by.type == "AUTOMATION")
