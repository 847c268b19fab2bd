"""Drop Parquet files in a folder, and keep getting a validated model that is shown to work for every subgroup.

Every command is also a Python call of the same name: `mlpipe.run("contract.yaml")`, `mlpipe.audit(frame, ...)`.
"""

from importlib import import_module
from typing import Any

from mlpipe.offline import offline

__version__ = "0.2.0"

COMMANDS = (
    *("demo", "init", "check", "run", "predict", "export", "monitor", "audit", "status", "lineage"),
    *("promote", "rollback", "clean", "up"),
)


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that one command does not pay for another's imports.
    if name in COMMANDS:
        with offline():
            return offline()(getattr(import_module(f"mlpipe.api.{name}"), name))
    raise AttributeError(f"module 'mlpipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *COMMANDS]
