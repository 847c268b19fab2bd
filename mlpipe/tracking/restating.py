"""After an approval or a rollback, the latest run's pages say which version is in use now."""

import json
from contextlib import suppress
from typing import Any

from mlpipe.io.storage import Storage
from mlpipe.report.run import run_documents, summary
from mlpipe.tracking.registry import Registry
from mlpipe.tracking.state import State


def restate_latest_pages(registry: Registry, state: State, decision: dict[str, Any]) -> None:
    from mlflow.exceptions import MlflowException

    if not state.trained:
        return
    folder = Storage(str(registry.project.run_folder(state.trained["run"])))
    # The alias has moved, and a result or a run that was damaged or deleted must not make that look failed.
    with suppress(ValueError, MlflowException):
        if result := (folder / "result.json").read_json():
            result["since"] = decision | {"waiting_version": state.waiting_version}
            documents, run = run_documents(result), result["mlflow"]["run_id"]
            for name, text in (documents | {"result.json": json.dumps(result, indent=1)}).items():
                (folder / name).write(text.encode())
            for name, text in documents.items():
                registry.client.log_text(run, text, name)
            registry.client.set_tag(run, "mlflow.note.content", summary(result)[:4000])
