"""Submitting work to Dask."""

import uuid
import warnings
from collections.abc import Callable
from typing import Any

from dask._task_spec import Task, parse_input
from distributed import Client, Future


class _Opaque:
    """Keeps Dask from searching an argument for futures, which is slow and rebuilds dataclasses."""

    def __init__(self, value: Any) -> None:
        self.value = value


def submit(
    client: Client, name: str, function: Callable[..., Any], *arguments: Any, priority: float = 0, queued: bool = True
) -> Future:
    """The dashboard shows the task as `name`. An argument may be a future, or a list or dict of futures.

    A `queued` task waits on the scheduler, by priority, for the next free worker. Any other goes at once to the worker
    that has its data, and may wait there behind a long fit while another worker idles.
    """
    # The dashboard groups tasks by the key's first part, and cannot draw groups that depend on each other.
    depth = 1 + max((_depth(future) for argument in arguments for future in _futures_in(argument)), default=0)
    key = (f"{name.replace(' ', '_')}-{depth}", uuid.uuid4().hex)
    passed = [parse_input(argument) if _futures_in(argument) else _Opaque(argument) for argument in arguments]
    task = Task(key, _call, function, *passed, _data_producer=queued)
    return client.get({key: task}, key, sync=False, priority=priority)


def _futures_in(value: Any) -> list[Future]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, Future)]


def _depth(future: Future) -> int:
    return int(str(future.key[0]).rpartition("-")[2]) if isinstance(future.key, tuple) else 0


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    # A library's warning may quote values from the rows, and a worker's log is no place for them.
    with warnings.catch_warnings(action="ignore"):
        return function(*(argument.value if isinstance(argument, _Opaque) else argument for argument in arguments))
