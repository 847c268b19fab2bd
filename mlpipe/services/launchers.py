"""How each embedded server is launched."""

import os
import socket
from collections.abc import Collection
from pathlib import Path

from mlpipe.errors import InputError
from mlpipe.services.child import Child, private_folder, url_of
from mlpipe.services.memory import parse_limit

# One worker has one core, so a library's own thread pool could only get in the way.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS"), "1"
)

# A schedule makes tens of thousands of runs a year. Prefect drops each 90 days after it ends.
LASTING_PREFECT = {"PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs"}

SINGLE_RUN_PREFECT = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    # Write seldom and in bulk: a request that meets a background write gets a 503, and its retry waits two seconds.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "1000",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "30",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "1000",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "30",
}


def prefect_home(home: Path) -> Path:
    return private_folder(home / "prefect")


def launch_prefect(home: Path, guests: Collection[int], listener: socket.socket, *, lasting: bool = False) -> Child:
    """A lasting server has the UI and the scheduler; one for a single run does without."""
    folder = prefect_home(home)
    # The user's own Prefect settings are meant for another server, perhaps with another database.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
        "PREFECT_HOME": str(folder),
        # Relative, because a folder's name may hold characters that mean something in a URL.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url_of(listener),
    }
    env |= LASTING_PREFECT if lasting else SINGLE_RUN_PREFECT
    return Child(
        "the Prefect server",
        "mlpipe.services.prefect_server",
        {"lasting": lasting},
        log=home / "logs" / "prefect.log",
        env=env,
        guests=guests,
        listener=listener,
        cwd=folder,
        umask=0o077,
    )


def launch_cluster(
    home: Path,
    guests: Collection[int],
    spill: Path,
    sockets: str,
    workers: int | None,
    memory_limit: str | None,
    dashboard_port: int,
) -> Child:
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers} is too few. Give 1 or more.")
    options = {
        "workers": workers,
        "memory_limit": parse_limit(memory_limit) if memory_limit else None,
        "dashboard_port": dashboard_port,
        "spill": str(spill),
        "sockets": sockets,
    }
    # A fixed hash seed makes all workers, and all runs, agree on the order of a set.
    env = {**os.environ, **ONE_THREAD, "PYTHONHASHSEED": "1"}
    log = home / "logs" / "dask.log"
    return Child("the Dask cluster", "mlpipe.services.cluster", options, log=log, env=env, guests=guests)


def launch_mlflow(home: Path, guests: Collection[int], store: str, listener: socket.socket) -> Child:
    env = {**os.environ, **ONE_THREAD, "MLFLOW_TRACKING_URI": store, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Child(
        "the MLflow UI",
        "mlpipe.services.mlflow_ui",
        {"artifacts": str(home / "artifacts")},
        log=home / "logs" / "mlflow.log",
        env=env,
        guests=guests,
        listener=listener,
        umask=0o077,
    )


def launch_runner(home: Path, contracts: list[Path], prefect_url: str, scheduler: str) -> Child:
    """The process that serves the deployments. Addresses may hold credentials, so they stay off its command line."""
    own_server = not os.environ.get("PREFECT_API_URL")
    env = {
        **os.environ,
        **({"PREFECT_HOME": str(prefect_home(home))} if own_server else {}),
        "PREFECT_API_URL": prefect_url,
        "DASK_SCHEDULER_ADDRESS": scheduler,
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",  # Prefect keeps each run's full log.
    }
    options = {"contracts": [str(path) for path in contracts], "own_server": own_server}
    return Child("the deployment runner", "mlpipe.flows.runner", options, log=home / "logs" / "runner.log", env=env)
