"""The parts of serving that need a lasting Prefect server, but no pipeline."""

import asyncio
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
from servers import eventually

from mlpipe.contract.model import Retrain
from mlpipe.errors import InputError
from mlpipe.services.prefect_client import connected
from mlpipe.services.session import Services


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with ExitStack() as stack:
        services = Services(tmp_path_factory.mktemp("lasting"), stack)
        services.find_or_start_prefect(lasting=True)
        stack.enter_context(connected(services))
        from prefect import get_client

        yield stack.enter_context(get_client(sync_client=True))


def call(function, *arguments):
    from prefect import get_client

    async def with_client():
        async with get_client() as client:
            await function(client, *arguments)

    asyncio.run(with_client())


def deploy(client, name):
    return client.create_deployment(client.create_flow_from_name("job"), name, tags=["mlpipe"])


def test_only_the_newest_due_tick_is_kept_and_manual_runs_all_are(client):
    from mlpipe.flows.ticks import skip_stale_ticks

    deployment = deploy(client, "ticking")

    def schedule(minutes, maker):
        time = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": time}}
        path = f"/deployments/{deployment}/create_flow_run"
        headers = {"Prefect-Automation-ID": str(deployment), "Prefect-Automation-Name": "eA=="} if maker else {}
        return client._client.post(path, json={"state": state}, headers=headers).json()["id"]

    runs = [
        schedule(-4, None),
        schedule(-3, "event"),
        schedule(-2, "event"),
        schedule(-1, "event"),
        schedule(9, "event"),
    ]
    call(skip_stale_ticks, deployment)
    skipped = [client.read_flow_run(run).state_name == "Skipped" for run in runs]
    assert skipped == [False, True, True, False, False]


def test_deployments_that_are_no_longer_served_are_paused(client):
    from mlpipe.flows.deployments import pause_all_but

    served, left = deploy(client, "served"), deploy(client, "left")
    call(pause_all_but, [served])
    assert [client.read_deployment(deployment).paused for deployment in (served, left)] == [False, True]


def test_a_run_whose_heartbeat_stops_is_marked_crashed(client):
    from mlpipe.flows.automations import HEARTBEAT, crash_silent_runs
    from prefect.events import emit_event
    from prefect.states import Completed, Running

    call(crash_silent_runs, "silence", None, timedelta(seconds=10))
    deployment = deploy(client, "beating")
    silent, finished = (client.create_flow_run_from_deployment(deployment, state=Running()).id for _ in range(2))

    def beat(run):
        emit_event(HEARTBEAT, {"prefect.resource.id": f"prefect.flow-run.{run}"})

    beat(finished)
    beat(silent)
    beat(silent)
    beats = {"filter": {"event": {"name": [HEARTBEAT]}}}
    eventually(lambda: client._client.post("/events/filter", json=beats).json()["total"] == 3, 30)
    client.set_flow_run_state(finished, Completed(name="Promoted"))
    eventually(lambda: client.read_flow_run(silent).state_name == "Crashed", 90)
    assert client.read_flow_run(finished).state_name == "Promoted"


def test_schedules_come_from_the_contract(client):
    from mlpipe.flows.deployments import schedule_of

    assert schedule_of(Retrain()) is None
    assert schedule_of(Retrain(every="1d")) == schedule_of(Retrain(every="24h"))  # So a restart moves no tick.
    assert schedule_of(Retrain(cron="0 6 * * 1")).cron == "0 6 * * 1"
    with pytest.raises(InputError, match=r"retrain\.cron is 'daily'"):
        schedule_of(Retrain(cron="daily"))
