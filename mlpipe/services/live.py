"""Where a running `mlpipe up` has its servers, for other commands on the same folder."""

import fcntl
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mlpipe.errors import InputError


def live_servers(home: Path) -> dict[str, str]:
    """Addresses by server, if `up` is serving. Its lock, which dies with it, shows that the file is current."""
    try:
        with (home / "up.json").open() as record:
            return {} if try_lock(record, fcntl.LOCK_SH) else json.loads(record.read() or "{}")
    except FileNotFoundError:
        return {}


@contextmanager
def claim(home: Path) -> Iterator[Callable[[dict[str, str]], None]]:
    """Be the only `up` on this folder. Yields the function that publishes its addresses."""
    home.mkdir(0o700, parents=True, exist_ok=True)
    (home / "up.json").touch(0o600)
    with (home / "up.json").open("ab", buffering=0) as record:
        if not try_lock(record, fcntl.LOCK_EX):
            time.sleep(0.2)  # A reader holds the lock for an instant.
            if not try_lock(record, fcntl.LOCK_EX):
                raise InputError(
                    f"`mlpipe up` is already running for {home.parent}. Stop it, and give all contracts to one `up`."
                )

        def publish(addresses: dict[str, str]) -> None:
            record.truncate(0)
            record.write(json.dumps(addresses).encode())

        publish({})
        yield publish


def try_lock(file: IO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
