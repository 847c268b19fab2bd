"""What monotone columns rule out: algorithms and repairs that cannot promise them."""

from typing import Any

from mlpipe.errors import listed
from mlpipe.estimators.base import LOSS, MONOTONE
from mlpipe.tasks.base import BLEND, Task


def directions(task: Task) -> dict[str, int]:
    return {name: sign for name, sign in task.contract.directions.items() if name in task.contract.features}


def left_out(task: Task) -> list[str]:
    names = [name for name in task.candidates if name != BLEND] if directions(task) else []
    return [name for name in names if not task.estimator(name).keeps_monotone]


def params_for(task: Task, name: str) -> dict[str, Any]:
    estimator, loss = task.estimator(name), task.contract.loss
    params = task.params(name) | ({LOSS: loss} if loss != "squared" and estimator.takes_loss else {})
    return params | ({MONOTONE: directions(task)} if directions(task) and estimator.takes_monotone else {})


def may_repair(task: Task) -> bool:
    """The default repair leans on every feature, in no set direction."""
    return task.may_repair and not (directions(task) and task.contract.fairness.repair == "plug_in")


def notes(task: Task) -> list[str]:
    names = [*left_out(task), *(["the plug_in repair"] if task.may_repair and not may_repair(task) else [])]
    return [f"Left out, as they cannot keep {listed(directions(task))} monotone: {listed(names, 20)}."] if names else []
