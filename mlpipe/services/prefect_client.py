"""Prefect's client side for a flow that runs in the calling process. Importing this module does not import Prefect."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from mlpipe.errors import ServiceError
from mlpipe.io.files import without_secrets
from mlpipe.offline import offline
from mlpipe.services.launchers import prefect_home
from mlpipe.services.session import Services

DRAIN_SECONDS = 30
ANSWER_SECONDS = 15


def import_prefect(home: Path) -> None:
    """Call before importing a flow: Prefect makes its home folder and its console log as it is imported."""
    if "prefect" in sys.modules:
        return
    wanted = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
    if not os.environ.get("PREFECT_API_URL"):  # A named server may need a key from the user's own profile.
        wanted["PREFECT_HOME"] = str(prefect_home(home))
    with offline(wanted):
        import_module("prefect.main")


@contextmanager
def connected(services: Services) -> Iterator[None]:
    """Flows called in this block report to the services' Prefect server, which has all their records when it ends."""
    import_prefect(services.home)
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with offline(), temporary_settings({PREFECT_API_URL: services.prefect_url()}):
        if "prefect" not in services.children:
            check_api()
        try:
            yield
        finally:
            # On threads of their own: under a notebook's event loop these calls would not wait.
            with ThreadPoolExecutor() as threads:
                for worker in (APILogWorker, EventsWorker):
                    threads.submit(worker.drain_all, DRAIN_SECONDS, at_exit=False)


def check_api() -> None:
    """Fail in plain words if what listens at Prefect's address is not an API that accepts us."""
    import httpx
    from prefect import get_client
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    try:
        with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
            # Not entered as a context, which would ask for the version first and hide the status of a refusal.
            get_client({"timeout": ANSWER_SECONDS}, sync_client=True).hello().json()
    except (httpx.HTTPError, ValueError) as error:
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        server = f"the Prefect server at {without_secrets(PREFECT_API_URL.value())}"
        if status in (401, 403):
            raise ServiceError(
                f"{server} refused our credentials. Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud."
            ) from None
        raise ServiceError(
            f"{server} did not answer as Prefect's API does ({status or type(error).__name__}). "
            "Check PREFECT_API_URL, which ends in /api. Another account's `mlpipe up` must name you with --allow."
        ) from None
