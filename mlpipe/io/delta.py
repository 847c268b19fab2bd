"""What a Delta Lake table's log says. Nothing heavy is imported here, so that an idle run stays quick."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from mlpipe.errors import FileError
from mlpipe.io.files import filesystem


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
    """The version; a name and a time for its rows, which compaction and other upkeep do not change; and its bytes.

    The name ends in a digest of a commit, and the earliest version that the log shows to have the same rows. The commit
    is the one that made those rows or, after a "~", the oldest one left. It tells apart copies that have diverged.
    """
    fs, path = filesystem(url)
    with open_delta(url) as table:
        since, modified, actions, cleaned = table.version(), 0, b"", "~"
        for commit in table.history():
            if commit["version"] == since:
                actions = fs.cat_file(f"{path}/_delta_log/{since:020}.json")
                # The protocol has every writer say so of each file that a commit adds or removes.
                cleaned = "" if re.search(rb'"dataChange"\s*:\s*true', actions) else "~"
            if commit["version"] != since or not cleaned:
                modified = commit.get("timestamp", 0)
                break
            since -= 1
        size = sum(table.get_add_actions().column("size_bytes").to_pylist())
        columns = hashlib.sha256(str([(field.name, field.type) for field in table.schema().fields]).encode())
        origin = cleaned + hashlib.sha256(actions).hexdigest()[:16]
        return (
            table.version(),
            f"{table.metadata().id}:{columns.hexdigest()[:8]}:{origin}:{since}",
            modified / 1000,
            size,
        )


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
