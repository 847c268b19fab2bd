"""A layout for the dashboard's Groups tab. Dask's own fails whenever a group's name sorts after one that it needs."""

from collections import Counter
from typing import Any


def mend_groups_tab() -> None:
    from distributed.dashboard.components.scheduler import TaskGroupGraph

    TaskGroupGraph.update_layout = _layout  # type: ignore[method-assign]


def _layout(self: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each group stands to the right of the earlier ones that it needs. A refit's arrow back is left out."""
    nodes: dict[str, Any] = {}
    arrows, heights = {}, Counter[int]()
    for name, group in self.scheduler.task_groups.items():
        needed = [other.name for other in group.dependencies if other.name in nodes]
        x = max((nodes[other]["x"] + 1 for other in needed), default=0)
        nodes[name], arrows[name] = {"x": x, "y": heights[x]}, {"nstart": needed, "nend": [name] * len(needed)}
        heights[x] += 1
    return nodes, arrows
