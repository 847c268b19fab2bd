"""Calls Prefect tasks so that its UI draws an edge from each result to the tasks that take it."""

from collections.abc import Sequence
from typing import Any

from prefect import Task
from prefect.states import State
from prefect.utilities.annotations import quote


class Graph:
    """Prefect would find the edges by searching every argument, which is slow and rebuilds dataclasses."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, State]] = {}

    def __call__(self, task: Task, *arguments: Any) -> Any:
        return self._result(task(*map(quote, arguments), wait_for=self._sources(arguments), return_state=True))

    def side_by_side(self, task: Task, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = [task.submit(*map(quote, arguments), wait_for=self._sources(arguments)) for arguments in calls]
        for future in futures:
            future.wait()
        return [self._result(future.state) for future in futures]

    def _sources(self, arguments: Sequence[Any]) -> list[Any]:
        return [self._made[id(argument)][1] for argument in arguments if id(argument) in self._made]

    def _result(self, state: Any) -> Any:
        result = state.result()
        self._made[id(result)] = result, state
        return result
