"""`mlpipe rollback`: give the champion alias back to the previous version."""

import os
from typing import Any

from mlpipe.api.aliases import move_alias
from mlpipe.data.project import load_project
from mlpipe.tracking.registry import Registry


def rollback(contract: str | os.PathLike) -> dict[str, Any]:
    def go_back(registry: Registry) -> str:
        return "Rolled back from version {}: version {} is the champion again.".format(*registry.roll_back())

    return move_alias(load_project(os.fspath(contract)), "rolled back", go_back)
