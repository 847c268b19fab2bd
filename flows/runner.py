"""Serves the deployments of `mlpipe up`, as a child process.

Each contract has a runner of its own that takes one training at a time, so the others wait their turn as scheduled
runs. That limit lives in this process. A concurrency limit on the server would keep a killed run's slot.
"""

import asyncio
import logging
import os
import signal
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.runner import Runner

from mlpipe.data.project import load_project
from mlpipe.errors import MlpipeError
from mlpipe.services.child import announce, announce_failure, begin
from mlpipe.services.prefect_client import check_api

from .automations import crash_silent_runs, send_news
from .deployments import claim_name, deploy, drop_deployments_of_other_folders, pause_all_but
from .ticks import skip_stale_ticks

POLL_SECONDS = 2
SCORINGS_AT_ONCE = 2


async def serve(options: dict[str, Any]) -> None:
    async with get_client() as client:
        runners, served = await _deploy(client, options)
        scheduled = [ids[kind] for ids in served for kind in ("retrain", "score-new") if kind in ids]
        for deployment in scheduled:
            await skip_stale_ticks(client, deployment)
        stopping = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for runner in runners:
                tasks.create_task(runner.start())
            while not all(runner.started for runner in runners):
                await asyncio.sleep(0.02)
            # Each runner has just claimed this signal for itself alone.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
            tidying = tasks.create_task(_keep_skipping(client, scheduled))
            announce(options)
            await stopping.wait()
            tidying.cancel()
            await asyncio.gather(*(runner.astop() for runner in runners))


async def _deploy(client: PrefectClient, options: dict[str, Any]) -> tuple[list[Runner], list[dict[str, UUID]]]:
    scoring = _runner("mlpipe-score", SCORINGS_AT_ONCE)
    runners, served = [scoring], []
    projects = [load_project(Path(path)) for path in options["contracts"]]
    if options["own_server"]:
        await drop_deployments_of_other_folders(client, projects[0].path.parent)
    for project in projects:
        await claim_name(client, project)
    for project in projects:
        name = project.contract.name
        training = _runner(f"mlpipe-train-{name}", 1)
        watching = _runner(f"mlpipe-score-new-{name}", 1) if project.contract.scoring else None
        runners += filter(None, [training, watching])
        served.append(ids := await deploy(project, training, scoring, watching))
        await send_news(client, name, ids.values(), os.environ.get("MLPIPE_WEBHOOK_URL"))
        if not options["own_server"]:
            await crash_silent_runs(client, f"mlpipe: crash the silent runs of {name}", ids.values())
    if options["own_server"]:
        await crash_silent_runs(client, "mlpipe: crash silent runs", None)
        await pause_all_but(client, [deployment for ids in served for deployment in ids.values()])
    return runners, served


def _runner(name: str, limit: int) -> Runner:
    # Schedules stay on while we are down, so that a missed tick is made up for, once, at the next start.
    return Runner(name, query_seconds=POLL_SECONDS, prefetch_seconds=0, limit=limit, pause_on_shutdown=False)


async def _keep_skipping(client: PrefectClient, scheduled: list[UUID]) -> None:
    while True:
        await asyncio.sleep(POLL_SECONDS)
        try:
            for deployment in scheduled:
                await skip_stale_ticks(client, deployment)
        except httpx.HTTPError as error:
            logging.getLogger(__name__).warning("Prefect did not answer (%s); trying again", type(error).__name__)


def main(options: dict[str, Any]) -> None:
    try:
        check_api()
        asyncio.run(serve(options))
    except MlpipeError as error:
        announce_failure(options, error)


if __name__ == "__main__":
    main(begin())
