"""Where a running `mlpipe up` has its servers, for other commands on the same folder."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mlpipe.errors import InputError


def live_servers(home: Path) -> dict[str, str]:
    """Addresses by server, if `up` is serving. Its lock, which dies with it, shows that the file is current."""
    record = home / "up.json"
    if not record.exists():
        return {}
    try:
        with _lock(home):
            return {}
    except Timeout:
        return json.loads(record.read_text() or "{}")


@contextmanager
def claim(home: Path) -> Iterator[Callable[[dict[str, str]], None]]:
    """Be the only `up` on this folder. Yields the function that publishes its addresses."""

    def publish(addresses: dict[str, str]) -> None:
        (home / "up.json").touch(0o600)
        (home / "up.json").write_text(json.dumps(addresses))

    home.mkdir(0o700, parents=True, exist_ok=True)
    try:
        held = _lock(home).acquire()
    except Timeout:
        raise InputError(
            f"`mlpipe up` is already running for {home.parent}. Stop it, and give all contracts to one `up`."
        ) from None
    with held:
        publish({})
        yield publish


def _lock(home: Path) -> FileLock:
    """It waits a little, since a reader holds it for an instant. Any thread may stop `up`."""
    return FileLock(home / "up.lock", timeout=0.1, mode=0o600, thread_local=False)
