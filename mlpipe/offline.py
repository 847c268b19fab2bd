"""Switch off every library's calls home. The libraries read these switches from the environment alone."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

SWITCHES = {
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
QUIET_MLFLOW = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # By default it goes on trying a server that is down for minutes.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

_lock = threading.Lock()
_borrowers: Counter[str] = Counter()
_before: dict[str, str | None] = {}


@contextmanager
def offline(defaults: Mapping[str, str] | None = None) -> Iterator[None]:
    """Set the switches and `defaults`, where the user has not, until the last such block in any thread ends."""
    with _lock:
        wanted = SWITCHES | QUIET_MLFLOW | dict(defaults or {})
        changes = {name: value for name, value in wanted.items() if name not in os.environ} | _proxy_exemption()
        held = changes.keys() | (_before.keys() & {*wanted, "no_proxy"})
        for name in changes:
            _before.setdefault(name, os.environ.get(name))
        os.environ.update(changes)
        _borrowers.update(held)
    try:
        yield
    finally:
        with _lock:
            _borrowers.subtract(held)
            for name in (name for name in held if not _borrowers[name]):
                if (value := _before.pop(name)) is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def offline_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """For a child process."""
    return SWITCHES | QUIET_MLFLOW | dict(environment) | _proxy_exemption()


def stay_offline() -> None:
    """For a process that is ours from start to end."""
    os.environ.update(offline_environment(os.environ))


def _proxy_exemption() -> dict[str, str]:
    """A proxy would otherwise be sent the traffic to our own servers on loopback."""
    has_proxy = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ)
    exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if not has_proxy or exempt == "*" or "127.0.0.1" in exempt.split(","):
        return {}
    return {"no_proxy": f"{exempt},127.0.0.1".lstrip(",")}
