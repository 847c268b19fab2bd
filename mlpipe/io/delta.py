"""Read one version of a Delta Lake table. Nothing heavy is imported here, so that an idle run stays quick."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from mlpipe.errors import FileError
from mlpipe.io.files import filesystem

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
        changes = (commit for commit in table.history() if _changes_rows(url, commit["version"]))
        last = next(changes, {"version": table.version()})
        size = sum(table.get_add_actions().column("size_bytes").to_pylist())
        columns = hashlib.sha256(str([(field.name, field.type) for field in table.schema().fields]).encode())
        name = f"{table.metadata().id}:{last['version']}:{columns.hexdigest()[:8]}"
        return table.version(), name, last.get("timestamp", 0) / 1000, size


def _changes_rows(url: str, version: int) -> bool:
    """The protocol has every writer say so of each file that a commit adds or removes."""
    fs, path = filesystem(url)
    return re.search(rb'"dataChange"\s*:\s*true', fs.cat_file(f"{path}/_delta_log/{version:020}.json")) is not None


def foreign_files(url: str) -> list[str]:
    """What was put in the table's folder by hand. Writers give their own files, live or replaced, a UUID."""
    fs, path = filesystem(url)
    names = (name.removeprefix(path).strip("/") for name in fs.find(path))
    found = [name for name in names if not re.search(r"(^|/)[._]|[0-9a-f]{8}(-[0-9a-f]{4}){3}-", name)]
    if not found:
        return []
    with open_delta(url) as table:
        live = set(map(unquote, table.get_add_actions().column("path").to_pylist()))
    return [name for name in found if name not in live]


def scan(table: DeltaTable, names: list[str]) -> Any:
    """A stream of Arrow batches, with deletion vectors applied and partition values filled in."""
    return table.scan(names, session_config=_IN_ORDER)
