"""Every task, by the name that a contract uses."""

from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.errors import nearest
from mlpipe.tasks.base import Task
from mlpipe.tasks.classification import BinaryClassification, Classification
from mlpipe.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {"classification": Classification, "regression": Regression}


def task_type(contract: Contract) -> type[Task]:
    if contract.task not in TASKS:
        raise ContractError(("task",), f"{contract.task!r} is not available. {nearest('', TASKS)}")
    has_two_classes = contract.task == "classification" and contract.positive is not None
    return BinaryClassification if has_two_classes else TASKS[contract.task]
