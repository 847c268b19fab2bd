"""`mlpipe status`: the champion, the last runs, and waiting and rejected files."""

import os
from typing import Any

from mlpipe.contract.load import load_project
from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import InputError
from mlpipe.state.history import last_decisions
from mlpipe.state.ledger import read_ledger
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.registry import CHAMPION, WAITING
from mlpipe.tracking.store import has_store, reaching_mlflow


def status(contract: str | os.PathLike, *, runs: int = 20) -> dict[str, Any]:
    project = load_project(os.fspath(contract))
    ledger = read_ledger(project.storage)
    found: dict[str, Any] = {
        "name": project.contract.name,
        "champion": None,
        "champion_tags": {},
        "waiting_version": None,
    }
    if has_store(project):
        registry = open_registry(project)
        with reaching_mlflow(project):
            champion = registry.describe(CHAMPION)
            tags = registry.tags(champion["version"]) if champion else {}
            found |= {"champion": champion, "champion_tags": tags, "waiting_version": registry.aliased(WAITING)}
    found |= {
        "rows": ledger.rows,
        "runs": last_decisions(project.storage, runs),
        "rejected_files": list(ledger.rejected.values()),
    }
    try:
        snapshot = take_snapshot(project)
    except InputError as error:  # The history is still worth showing when the data has gone.
        return found | {"waiting_files": [], "up_to_date": False, "problem": str(error)}
    new = [source.file.name for source in snapshot.sources if source.key not in ledger.arrivals]
    is_current = snapshot.digest == ledger.snapshot
    return found | {"waiting_files": [*new, *snapshot.waiting], "up_to_date": is_current, "problem": None}
