"""False alarms, power and estimates, through the real monitoring code."""

import json

import numpy as np
import pytest
from lending import COLUMNS, Lender, alarms, applicants

FEMALE = {"sex": "female"}


@pytest.fixture(scope="module")
def lender():
    return Lender(applicants(10_000))


def share_that_alarms(lender, rows, trials, **world):
    """Each batch's people are a little richer or poorer than the training rows, and every other one has labels."""
    drifts = np.random.default_rng(rows).normal(0, 0.04, trials)
    found = [
        lender.check(applicants(rows, seed, poorer=drift, **world), labelled=seed % 2)
        for seed, drift in enumerate(drifts, 1)
    ]
    json.dumps(found, allow_nan=False)
    return np.mean([findings["status"] == "alarm" for findings in found])


@pytest.mark.parametrize(("rows", "trials"), [(1, 20), (12, 40), (100, 60), (2000, 60), (200_000, 4)])
def test_ordinary_batches_of_any_size_rarely_alarm(lender, rows, trials):
    assert share_that_alarms(lender, rows, trials) <= 0.05


@pytest.mark.parametrize("training_rows", [600, 6000])
def test_many_columns_and_groups_bring_no_more_false_alarms(training_rows):
    world = {"extra": 40, "regions": 30}
    columns = COLUMNS | {f"x{place}": {"type": "number"} for place in range(40)}
    wide = Lender(applicants(training_rows, **world), columns=columns, fairness={"groups": ["sex", "region"]})
    assert share_that_alarms(wide, 300, 20, **world) <= 0.05
    assert share_that_alarms(wide, 5000, 20, **world) <= 0.05


@pytest.mark.parametrize("algorithm", ["decision_tree", "random_forest", "knn"])
def test_a_model_whose_own_scores_differ_from_the_held_out_ones_raises_no_alarm(algorithm):
    assert share_that_alarms(Lender(applicants(1500), algorithm), 5000, 6) == 0


def test_a_long_tail_of_values_is_no_drift_but_a_recoding_is():
    def with_towns(frame, prefix="town"):
        return frame.assign(job=[f"{prefix} {n}" for n in np.random.default_rng(len(frame)).zipf(1.2, len(frame))])

    towns = Lender(with_towns(applicants(2000)))
    assert towns.check(with_towns(applicants(20_000, 1)))["status"] == "ok"
    assert alarms(towns.check(with_towns(applicants(2001, 1), "place")), "input") == [("job", {})]


@pytest.mark.parametrize("seed", range(1, 6))
def test_a_fault_is_caught_in_its_first_batch(lender, seed):
    batch = applicants(2000, seed)
    monthly = lender.check(batch.assign(income=batch.income * 12))
    assert alarms(monthly, "input") == [("income", {})] and (None, {}) in alarms(monthly, "selection")
    assert (None, {}) in alarms(monthly, "score") and "income has moved up" in monthly["alarms"][0]["text"]
    for column in COLUMNS:
        (alarm,) = (each for each in lender.check(batch.assign(**{column: None}))["alarms"] if each["kind"] == "input")
        assert alarm["text"] == f"Overall, {column} is missing in 100% of rows, against 0% in training."
    for column, shift in {"income": 5000, "debt": 0.7}.items():
        shifted = lender.check(batch.assign(**{column: batch[column] + shift * (batch.sex == "female")}))
        assert (column, FEMALE) in alarms(shifted, "input")
        assert all(alarm["where"] != {"sex": "male"} for alarm in shifted["alarms"])


def test_a_shift_counts_by_how_much_the_model_leans_on_the_column(lender):
    batch = applicants(2000, 1)
    assert lender.check(batch.assign(noise=batch.noise + 0.7))["status"] == "ok"
    assert alarms(lender.check(batch.assign(debt=batch.debt + 0.7)), "input") == [("debt", {})]


@pytest.mark.parametrize("mix", [{}, {"poorer": 0.7}, {"poorer": -0.7, "women": 0.8}])
def test_estimates_follow_the_mix_of_people(lender, mix):
    batch = applicants(60_000, 1, **mix)
    truth = lender.check(batch, labelled=True)["groups"]
    for estimated, measured in zip(lender.check(batch)["groups"], truth, strict=True):
        assert (estimated["basis"], measured["basis"]) == ("estimated", "measured")
        for rate in ("sensitivity", "specificity"):
            assert estimated[rate]["value"] == pytest.approx(measured[rate]["value"], abs=0.03)


def test_measured_rates_are_those_of_the_answers(lender):
    batch = applicants(3000, 1)
    women = batch[batch.sex == "female"]
    declined = lender.model.predict(women).prediction == "yes"
    (group,) = (each for each in lender.check(batch, labelled=True)["groups"] if each["where"] == FEMALE)
    assert group["n"] == len(women) and group["selection_rate"]["value"] == pytest.approx(declined.mean())
    assert group["sensitivity"]["value"] == pytest.approx(declined[women.defaults == "yes"].mean())
    assert group["specificity"]["value"] == pytest.approx(1 - declined[women.defaults == "no"].mean())


def test_only_labels_show_that_the_outcome_now_comes_about_otherwise(lender):
    batch = applicants(2000, 1, debt_counts=-1)
    assert lender.check(batch)["status"] == "ok"
    found = lender.check(batch, labelled=True)["alarms"]
    assert found and {(alarm["kind"], alarm["basis"]) for alarm in found} == {("performance", "measured")}


def test_tables_add_up_to_the_whole_also_where_one_lacks_a_group(lender):
    batch = applicants(3000, 1).sort_values("sex")
    whole, pieces = lender.check(batch, labelled=True), lender.check(batch[:700], batch[700:], labelled=True)
    rounded = [json.loads(json.dumps(each), parse_float=lambda text: round(float(text), 8)) for each in (whole, pieces)]
    assert rounded[0] == rounded[1]
    lacking = lender.check(batch[:700].drop(columns="sex"), batch[700:], labelled=True)
    assert lacking["rows"] == lacking["labelled"] == 3000 and lacking["notes"][0].startswith("sex could not be used")


@pytest.mark.parametrize("task", [{"target": "grade"}, {"target": "loss", "task": "regression"}])
def test_several_classes_and_numbers_are_watched_too(task):
    algorithm = "linear_regression" if "task" in task else "logistic_regression"
    other = Lender(applicants(5000), algorithm, positive=None, **task)
    assert share_that_alarms(other, 1000, 20) <= 0.05
    batch = applicants(2000, 1)
    assert {"input", "score"} <= {
        each["kind"] for each in other.check(batch.assign(income=batch.income * 12))["alarms"]
    }
    assert (None, {}) in alarms(other.check(applicants(2000, 1, debt_counts=-1), labelled=True), "performance")


def test_the_reference_is_small_and_has_nothing_of_a_tiny_group():
    frame = applicants(20_000).astype({"sex": str})
    frame.loc[:2, "sex"] = "undisclosed"
    kept = Lender(frame).model.origin["reference"]["held_out"]
    assert kept["groups"] == [[], ["sex", "male"], ["sex", "female"]]
    assert sum(array.nbytes for array in kept["arrays"].values()) < 5000
