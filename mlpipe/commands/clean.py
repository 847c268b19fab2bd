"""`mlpipe clean`: free old parts and losing models.

Kept: the parts of the present files under the present rules, every registered version, every run's metrics and
history, and the candidates and reports of the last `retrain.keep_runs` trainings.
"""

import os
from collections.abc import Iterator
from typing import Any

from mlpipe import stored
from mlpipe.contract.load import load_project
from mlpipe.data.segments import Segment
from mlpipe.data.snapshot import take_snapshot
from mlpipe.state.ledger import Ledger, read_ledger
from mlpipe.state.lock import exclusive
from mlpipe.state.project import Project
from mlpipe.state.storage import Storage
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.retention import remove_losing_models, remove_unlisted_row_models
from mlpipe.tracking.store import has_store, reaching_mlflow


def clean(contract: str | os.PathLike) -> dict[str, Any]:
    """Returns the `bytes` of parts and reports freed, the number of `models` removed, and `versions_holding_rows`."""
    project = load_project(os.fspath(contract))
    keep, models, holding = project.contract.retrain.keep_runs, 0, []
    with exclusive(project):
        ledger = read_ledger(project.storage)
        reports = Storage(str(project.local / "runs")).children()[:-keep]
        unwanted = [*_old_parts(project, ledger), *(run for run in reports if run.name != ledger.trained.get("run"))]
        unwanted += [file for file in (project.storage / "split").children() if not file.name.endswith(".learned")]
        freed = sum(file.remove() for file in unwanted)
        if has_store(project):
            registry = open_registry(project)
            with reaching_mlflow(project):
                models = remove_losing_models(registry, keep) + remove_unlisted_row_models(registry)
                holding = registry.versions_holding_rows()
    return {"bytes": freed, "models": models, "versions_holding_rows": holding}


def _old_parts(project: Project, ledger: Ledger) -> Iterator[Storage]:
    """Receipts come first, so that a clean that is cut short leaves none without its parts."""
    present = {*ledger.arrivals, *(source.key for source in take_snapshot(project).sources)}
    for folder in (project.storage / "parts").children():
        files, needed = folder.children(), set()
        for receipt in (file for file in files if file.name.endswith(".receipt")):
            segments: list[Segment] = stored.loads(receipt.read() or b"")
            if ledger.rules in ("", folder.name) and any(segment.key in present for segment in segments):
                needed |= {segment.part for segment in segments}
            else:
                yield receipt
        yield from (
            file for file in files if not file.name.endswith(".receipt") and file.name.split(".")[0] not in needed
        )
