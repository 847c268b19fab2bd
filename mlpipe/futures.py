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
    key = f"{name.replace(' ', '_')}-{uuid.uuid4().hex}"
    passed = [parse_input(argument) if _holds_futures(argument) else _Opaque(argument) for argument in arguments]
    task = Task(key, _call, function, *passed, _data_producer=queued)
    return client.get({key: task}, key, sync=False, priority=priority)


def _holds_futures(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return any(isinstance(item, Future) for item in items)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    # A library's warning may quote values from the rows, and a worker's log is no place for them.
    with warnings.catch_warnings(action="ignore"):
        return function(*(argument.value if isinstance(argument, _Opaque) else argument for argument in arguments))
