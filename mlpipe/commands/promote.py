"""`mlpipe promote`: approve the version that waits."""

import os
from typing import Any

from mlpipe.contract.load import load_project
from mlpipe.errors import InputError
from mlpipe.running.by_hand import move_alias
from mlpipe.tracking.registry import WAITING, Registry


def promote(contract: str | os.PathLike, version: int) -> dict[str, Any]:
    """Only the waiting version can be promoted: it alone has cleared the gate on the latest data."""

    def approve(registry: Registry) -> str:
        waiting = registry.aliased(WAITING)
        if waiting != int(version):
            instead = f"Version {waiting} is." if waiting else "None is; `mlpipe rollback` goes back to an earlier one."
            raise InputError(f"version {version} of {registry.name} is not waiting for approval. {instead}")
        registry.crown(int(version))
        return f"Version {version} is approved, and is the champion."

    return move_alias(load_project(os.fspath(contract)), "approved", approve)
