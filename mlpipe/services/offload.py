"""Spread the work on a stream of tables over a Dask cluster, in order and in bounded memory.

The tables travel with their tasks, so workers need not reach the files, and the scheduler can repeat what a dead worker
was doing. Whatever the cluster does not do is handed back, for the caller to do itself.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import dask
from distributed import Future

from mlpipe.errors import MlpipeError
from mlpipe.futures import submit
from mlpipe.progress import say, warn
from mlpipe.services.dask_client import connect
from mlpipe.services.run_cluster import check_versions

Item = TypeVar("Item")

_MOST_BYTES_AWAY, _TASKS_A_THREAD = 500_000_000, 2
_PRIORITY = 100
"""Ahead of training's tasks, which are far longer."""
_PATIENCE_SECONDS = 1.0


def offloaded(
    address: str,
    name: str,
    work: Callable[..., Any],
    items: Iterator[Item],
    arrays_of: Callable[[Item], Sequence[Any]],
) -> Iterator[tuple[Item, Any]]:
    """Each item, with what `work` gives for its tables and arrays, or with None."""
    with ExitStack() as stack:
        cluster = _Cluster(stack, address, name, work)
        away: deque[tuple[Item, Future | None, int]] = deque()
        for item in items:
            arrays = arrays_of(item)
            away.append((item, cluster.start(arrays), sum(array.nbytes for array in arrays)))
            while len(away) > cluster.room or sum(size for _, _, size in away) > _MOST_BYTES_AWAY:
                oldest, future, _ = away.popleft()
                yield oldest, cluster.result(future)
        for item, future, _ in away:
            yield item, cluster.result(future)


class _Cluster:
    """It is left alone after its first failure."""

    def __init__(self, stack: ExitStack, address: str, name: str, work: Callable[..., Any]) -> None:
        self.name, self.room = name, 0
        with self._giving_up():
            self.client = stack.enter_context(connect(address))
            check_versions(self.client)
            self.work = self._submit(f"prepare to {name}", _same, work)
            self.room = _TASKS_A_THREAD * sum(self.client.nthreads().values())
            say("Using the Dask cluster" if self.room else "Going on without the Dask cluster, which has no worker")

    def start(self, arrays: Sequence[Any]) -> Future | None:
        with self._giving_up():
            return self._submit(self.name, _apply, self.work, *arrays) if self.room else None
        return None

    def result(self, future: Future | None) -> Any:
        """None also while the workers are all gone, or all busy with other work."""
        with self._giving_up():
            while future is not None and self.room:
                with suppress(TimeoutError):
                    future.exception(_PATIENCE_SECONDS)
                has_begun = future.done() or {future.key, self.work.key} & self._running()
                if future.done():
                    return future.result()
                if not has_begun:
                    future.cancel()
                    break
        return None

    def _running(self) -> set[Any]:
        return {key for keys in self.client.processing().values() for key in keys}

    def _submit(self, name: str, function: Callable[..., Any], *arguments: Any) -> Future:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return submit(self.client, name, function, *arguments, priority=_PRIORITY)

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Dask fails in many ways, and the caller needs none of them to finish.
            self.room = 0
            cause = str(error) if isinstance(error, MlpipeError) else f"it failed with {type(error).__name__}."
            warn(f"Going on without the Dask cluster, since {cause}")


def _same(work: Any) -> Any:
    return work


def _apply(work: Callable[..., Any], *arrays: Any) -> Any:
    with suppress(MlpipeError):  # The caller meets it again, and knows whose rows these are.
        return work(*arrays)
    return None
