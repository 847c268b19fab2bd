"""The folder to which a cluster's workers move what does not fit in memory."""

import fcntl
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlpipe.services.child import private_folder
from mlpipe.services.live import try_lock


@contextmanager
def spill_folder(home: Path) -> Iterator[Path]:
    """A folder that is deleted afterwards, or after a kill by the next cluster, which finds its lock free."""
    root = private_folder(home / "spill")
    for other in root.glob("*.lock"):
        with other.open("a") as lock:
            if try_lock(lock, fcntl.LOCK_EX):
                _delete(other)
    ours = root / f"{uuid.uuid4().hex}.lock"
    with ours.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield ours.with_suffix("")
        finally:
            _delete(ours)


def _delete(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
