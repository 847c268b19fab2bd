"""Every task, by the name that a contract uses."""

from mlpipe.contract.model import Contract
from mlpipe.tasks.anomaly import Anomaly
from mlpipe.tasks.association import Association
from mlpipe.tasks.base import Task
from mlpipe.tasks.classification import Classification
from mlpipe.tasks.clustering import Clustering
from mlpipe.tasks.decisions import Decisions
from mlpipe.tasks.regression import Regression

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "clustering": Clustering,
    "association": Association,
    "anomaly": Anomaly,
    "decision": Decisions,
}


def task_type(contract: Contract) -> type[Task]:
    return TASKS[contract.task].variant(contract)
