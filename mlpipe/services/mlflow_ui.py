"""The MLflow UI on the embedded store, run as a child process: one process where `mlflow server` starts many."""

import os
import socket
from typing import Any

from mlpipe.services.child import announce, begin
from mlpipe.services.web import local_server


def main(options: dict[str, Any]) -> None:
    from mlflow.server import constants

    store = os.environ["MLFLOW_TRACKING_URI"]
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = options["artifacts"]
    from mlflow.server.asgi import app

    announce(options)  # The socket already listens, so early requests wait in its queue.
    local_server(app, log_level="warning").run([socket.socket(fileno=options["listener"])])


if __name__ == "__main__":
    main(begin())
