"""`mlpipe promote`: approve the version that waits."""

import os
from typing import Any

from mlpipe.api.aliases import move_alias
from mlpipe.data.project import load_project
from mlpipe.data.snapshot import contract_digest
from mlpipe.errors import InputError
from mlpipe.tracking.registry import WAITING, Registry
from mlpipe.tracking.state import read_state


def promote(contract: str | os.PathLike, version: int) -> dict[str, Any]:
    """Only the latest winner, waiting or rolled back: it alone has cleared the gate on the latest data."""

    project = load_project(os.fspath(contract))

    def approve(registry: Registry) -> str:
        waiting, trained = registry.aliased(WAITING), read_state(project.storage).trained
        was_rolled_back = int(version) in registry.versions() and registry.undone_in(int(version)) == trained.get(
            "run", ""
        )
        if waiting != int(version) and not was_rolled_back:
            instead = f"Version {waiting} is." if waiting else "None is; `mlpipe rollback` goes back to an earlier one."
            raise InputError(f"version {version} of {registry.name} is not waiting for approval. {instead}")
        if trained.get("contract") != contract_digest(project):
            raise InputError(f"the contract has changed since version {version} was judged. Run `mlpipe run` first.")
        registry.set_champion(int(version))
        return f"Version {version} is approved, and is the champion."

    return move_alias(project, "approved", approve)
