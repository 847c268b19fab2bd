"""`mlpipe clean`: free old parts and losing models.

Kept: the parts of the present files under the present rules, every registered version, every run's metrics and
history, and the candidates and reports of the last `retrain.keep_runs` trainings.
"""

import os
from typing import Any

from mlpipe.data.project import load_project
from mlpipe.data.pruning import erase_removed_labels, erase_removed_rows
from mlpipe.data.snapshot import take_snapshot
from mlpipe.io.storage import Storage
from mlpipe.tracking.lock import exclusive
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.retention import remove_losing_models, remove_unlisted_row_models
from mlpipe.tracking.state import read_state
from mlpipe.tracking.store import has_store, reaching_mlflow


def clean(contract: str | os.PathLike) -> dict[str, Any]:
    """Returns the `bytes` of parts and reports freed, the number of `models` removed, and `versions_holding_rows`."""
    project = load_project(os.fspath(contract))
    keep, models, holding = project.contract.retrain.keep_runs, 0, []
    with exclusive(project):
        state = read_state(project.storage)
        reports = Storage(str(project.local / "runs")).children()[:-keep]
        unwanted = [run for run in reports if run.name != state.trained.get("run")]
        unwanted += [file for file in (project.storage / "split").children() if not file.name.endswith(".learned")]
        freed = sum(file.remove() for file in unwanted)
        snapshot = take_snapshot(project)
        freed += erase_removed_rows(project.storage, snapshot.sources, state.rules or None)
        freed += erase_removed_labels(project.storage, snapshot.labels)
        if has_store(project):
            registry = open_registry(project)
            with reaching_mlflow(project):
                models = remove_losing_models(registry, keep) + remove_unlisted_row_models(registry)
                holding = registry.versions_holding_rows()
    return {"bytes": freed, "models": models, "versions_holding_rows": holding}
