import pytest
from projects import Folder, patients

import mlpipe
from mlpipe.errors import InputError
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.tasks.catalogue import task_type
from mlpipe.training.trial_fits import check_parameters

TASKS = {
    "classification": {},
    "regression": {"target": "noise", "positive": None},
    "anomaly": {},
    "decision": {"target": "noise", "positive": None, "decision": {"action": "ill", "propensity": "chance"}},
}


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("logistic_regression", {"C": -1}),
        ("gradient_boosting", {"num_leaves": 8, "learning_rate": "fast"}),
        ("neural_network", {"activation": "rellu"}),
        ("knn", {"n_neighbors": 0}),
        ("knn", {"n_neighbors": "five"}),
    ],
)
def test_check_names_a_wrong_parameter_value(tmp_path, algorithm, params):
    folder = Folder(tmp_path).contract(algorithms=None, parameters={algorithm: params}).add("a", patients(100))
    with pytest.raises(InputError, match=rf"parameters\.{algorithm}\.{[*params][-1]}.*Fix the value"):
        mlpipe.check(folder.path)


@pytest.mark.parametrize("task", TASKS)
def test_every_value_that_a_search_may_try_passes(tmp_path, task):
    folder = Folder(tmp_path).contract(task=task, algorithms=None, **TASKS[task])
    spaces = {
        name: ALGORITHMS[name].search_space
        for name in task_type(folder.project.contract).algorithms
        if name in ALGORITHMS
    }
    parameters = {name: {key: values[-1] for key, values in space.items()} for name, space in spaces.items()}
    assert len(parameters) > 1
    check_parameters(folder.contract(task=task, algorithms=None, parameters=parameters, **TASKS[task]).project.contract)


def test_check_names_a_wrong_cron(folder):
    folder.add("a", patients(100))
    with pytest.raises(InputError, match=r"retrain\.cron is '61 \* \* \* \*'"):
        mlpipe.check(folder.contract(retrain={"cron": "61 * * * *"}).path)
    assert mlpipe.check(folder.contract(retrain={"cron": "@daily"}).path)["ok"]
