"""A team's own policy: monotone columns, the threshold, a liking for simple models, and the loss."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import CONTRACT, patients
from sklearn.metrics import mean_tweedie_deviance

import mlpipe
from mlpipe.data.project import load_project
from mlpipe.errors import InputError
from mlpipe.model.model import load_model
from mlpipe.tracking.lookup import find_model

MONOTONE = CONTRACT["columns"] | {
    "marker": {"type": "number", "monotone": "increasing"},
    "noise": {"type": "number", "monotone": "decreasing"},
}


@pytest.mark.parametrize("keys", [{}, {"task": "regression", "target": "cost", "positive": None}])
def test_every_candidate_that_is_left_in_is_monotone_even_where_the_data_is_not(folder, keys):
    frame = patients(2500, strength=1.5)
    frame = frame.assign(marker=frame.marker + np.sin(4 * frame.marker), noise=frame.noise + 0.7 * (frame.ill == "yes"))
    frame = frame.assign(
        cost=frame.marker + np.sin(3 * frame.marker) + frame.noise / 2, marker=frame.marker.mask(frame.index % 20 == 0)
    )
    result = folder.contract(algorithms=None, columns=MONOTONE, **keys).add("a", frame).run()
    [note] = [note for note in result["notes"] if "monotone" in note]
    assert all(name in note for name in ("svm", "knn", "neural_network", "decision_tree", "plug_in"))
    project = load_project(folder.path)
    models = [load_model(find_model(project, line["algorithm"])[1]) for line in result["candidates"]]
    assert len(models) >= 3
    numbers = st.floats(-8, 8)

    @given(
        fixed=numbers | st.none(),
        site=st.sampled_from(["north", "south", "new", None]),
        steps=st.lists(numbers, min_size=20),
    )
    def never_turns_back(fixed, site, steps):
        for model in models:
            for moving, other, sign in (("marker", "noise", 1), ("noise", "marker", -1)):
                scored = model.predict(pd.DataFrame({moving: sorted(steps), other: fixed, "site": site}))
                assert (sign * np.diff(scored.get("probability", scored.prediction)) >= -1e-12).all(), model.name

    never_turns_back()


def test_monotone_is_refused_where_nothing_could_keep_it(folder):
    with pytest.raises(InputError, match="can keep a column monotone"):
        folder.contract(algorithms=["svm"], columns=MONOTONE).add("a", patients(300)).run()


@pytest.mark.parametrize(
    ("point", "threshold"), [({"threshold": 0.2}, 0.2), ({"costs": {"false_negative": 9, "false_positive": 1}}, 0.1)]
)
def test_a_fixed_threshold_or_the_costs_of_the_errors_set_the_decision(folder, point, threshold):
    folder.contract(operating_point=point).add("a", patients(1500, strength=1.5)).run()
    scored = mlpipe.predict(folder.path, patients(2000, 1))
    assert ((scored.probability >= threshold) == (scored.prediction == "yes")).all()


def test_a_simple_model_is_preferred_only_if_it_is_not_clearly_worse(folder):
    keys = {"algorithms": ["gradient_boosting", "svm", "logistic_regression", "blend"], "prefer": "simple"}
    frame = patients(2500, strength=1.5)
    assert folder.contract(**keys).add("a", frame).run()["chosen"] == "logistic_regression"
    bent = frame.assign(noise=frame.noise * np.where(frame.ill == "yes", 3, 1))
    assert folder.contract(name="bent", **keys).add("a", bent).run()["chosen"] != "logistic_regression"


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5)])
def test_counts_and_costs_are_fitted_by_their_own_loss(folder, loss, power):
    def claims(rows, seed):
        frame = patients(rows, seed, strength=0)
        return frame.assign(claims=np.random.default_rng(seed).poisson(np.exp(frame.marker - 1)))

    keys = {
        "task": "regression",
        "target": "claims",
        "positive": None,
        "algorithms": ["linear_regression", "gradient_boosting"],
    }
    fresh, found = claims(20_000, 1), {}
    for name in ("squared", loss):
        result = folder.contract(name=name, loss=name, **keys).add("a", claims(2500, 0)).run()
        predicted = mlpipe.predict(folder.path, fresh).prediction
        found[name] = mean_tweedie_deviance(fresh.claims, np.maximum(predicted, 1e-3), power=power)
    assert result["metric"] == "deviance" and predicted.min() > 0 and found[loss] < found["squared"]
    assert mlpipe.predict(folder.path, fresh.assign(marker=19.0), model="linear_regression").prediction.max() < 200
    figure = result["test"]["metrics"]["deviance"]
    assert figure["low"] < found[loss] < figure["high"]
    slope = next(line for line in result["candidates"] if line["algorithm"] == "linear_regression")["explanation"][
        "terms"
    ][0]
    assert (slope["term"], slope["coefficient"]) == ("marker", pytest.approx(1, abs=0.1))
    with pytest.raises(InputError, match="never negative"):
        folder.add("a", claims(2500, 0).assign(claims=lambda rows: rows.claims - 1)).run(accept=True)


def test_a_monotone_column_may_not_be_multiplied_by_one_that_can_be_negative(folder):
    columns = {"marker": {"type": "number", "monotone": "increasing"}, "noise": {"type": "number"}}
    derived = {"both": {"sql": "marker * noise", "type": "number", "monotone": "increasing"}}
    with pytest.raises(InputError, match="the other way"):
        folder.contract(columns=columns, derived=derived).add("a", patients(200)).run()


def test_weights_are_refused_beside_a_gate_on_calibration(folder):
    folder.contract(weight="w", fairness={"groups": [{"column": "sex", "gate_on": "calibration"}]})
    with pytest.raises(InputError, match="calibration of a weighted model"):
        folder.add("a", patients(200).assign(w=1.0)).run()
