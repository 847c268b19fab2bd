"""The folders that a local cluster needs while it runs."""

import contextlib
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from mlpipe.services.child import private_folder


@contextlib.contextmanager
def spill_folder(home: Path) -> Iterator[Path]:
    """For what does not fit in memory. Deleted afterwards, or after a kill by the next cluster."""
    root = private_folder(home / "spill")
    for other in root.glob("*.lock"):
        with contextlib.suppress(Timeout), FileLock(other, blocking=False):
            _delete(other)
    ours = root / f"{uuid.uuid4().hex}.lock"
    with FileLock(ours, mode=0o600):
        try:
            yield ours.with_suffix("")
        finally:
            _delete(ours)


def socket_folder() -> tempfile.TemporaryDirectory[str]:
    """For the fork server's socket, whose whole path must fit in 107 bytes."""
    return tempfile.TemporaryDirectory(prefix="mlpipe-", dir=None if len(tempfile.gettempdir()) < 50 else "/tmp")


def _delete(lock: Path) -> None:
    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
    lock.unlink(missing_ok=True)
