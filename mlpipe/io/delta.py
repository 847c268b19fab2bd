"""Read one version of a Delta Lake table. Nothing heavy is imported here, so that an idle run stays quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from mlpipe.errors import FileError

_UPKEEP = {"OPTIMIZE", "REORG", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES", "ADD CONSTRAINT", "DROP CONSTRAINT"}
# One stream, so that rows come in the same order every time.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


@contextmanager
def open_delta(url: str, version: int | None = None) -> Iterator[DeltaTable]:
    # Unlike the other S3 clients, this one must be told that an endpoint without TLS is meant.
    is_plain = url.startswith("s3") and os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    try:
        yield DeltaTable(url, version, {"AWS_ALLOW_HTTP": "true"} if is_plain else None)
    except (DeltaError, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(". ")
        raise FileError(
            f"it is not a whole, readable Delta table ({cause}). Check the access to it, or restore it."
        ) from None


def live_version(url: str) -> tuple[int, str, float, int]:
    """The version; a name and a time for its rows, which compaction and other upkeep do not change; and its bytes."""
    with open_delta(url) as table:
        changes = (commit for commit in table.history() if commit.get("operation") not in _UPKEEP)
        last = next(changes, {"version": table.version()})
        size = sum(table.get_add_actions().column("size_bytes").to_pylist())
        return table.version(), f"{table.metadata().id}:{last['version']}", last.get("timestamp", 0) / 1000, size


def scan(table: DeltaTable, names: list[str]) -> Any:
    """A stream of Arrow batches, with deletion vectors applied and partition values filled in."""
    return table.scan(names, session_config=_IN_ORDER)
