"""Public data, from `init` to a registered model."""

import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import mlpipe


def draft(folder, data, more="", **options):
    mlpipe.init(data, folder.path, force=True, **options)
    folder.path.write_text(folder.path.read_text() + more)
    return folder


@pytest.mark.parametrize("groups", [[], ["sex"], ["sex", "race"]])
def test_adult_on_its_original_split(folder, reference, groups):
    adult = pd.read_parquet(reference / "adult.parquet")
    folder.add("train", adult[:32_561])
    result = draft(folder, folder.data, target="income", positive=">50K", groups=groups).run()
    assert result["outcome"] == "promoted"
    rest = mlpipe.predict(folder.path, adult[32_561:])
    assert roc_auc_score(rest.income, rest.probability) >= 0.924
    if groups == ["sex"]:
        rates = (rest.prediction == rest.income).groupby([rest.income, rest.sex]).mean().unstack()
        assert (rates.Female - rates.Male).abs().max() <= 0.10
        assert balanced_accuracy_score(rest.income, rest.prediction) >= 0.825


@pytest.mark.parametrize(
    ("name", "options", "metric", "least"),
    [
        ("nhanes", {"target": "Diabetes", "positive": "Yes", "groups": ["Gender", "Race1"]}, "roc_auc", 0.87),
        ("penguins", {"target": "species", "groups": ["sex"]}, "accuracy", 0.95),
        ("wage", {"target": "wage", "groups": ["race"]}, "r2", 0.25),
    ],
)
def test_other_tables_end_promoted(folder, reference, name, options, metric, least):
    result = draft(folder, reference / f"{name}.parquet", **options).run()
    assert result["outcome"] == "promoted" and result["test"]["metrics"][metric]["value"] >= least
    assert not [line for line in result["candidates"] if "error" in line]


def test_flights_fed_month_by_month_for_a_year(folder, reference):
    months = [month for _, month in pd.read_parquet(reference / "flights.parquet").groupby("month")]
    options = {"target": "arr_delay", "time": "time_hour", "groups": ["origin"], "ignore": ["arr_time", "air_time"]}
    draft(folder.add("01", months[0]), folder.data, "algorithms: [linear_regression]\n", **options)
    results = [folder.add(f"{number:02}", month).run() for number, month in enumerate(months, 1)]
    assert results[-1]["rows"] == {"read": 336_776, "accepted": 327_346, "quarantined": 9430}
    assert all(result["candidates"] for result in results)
    assert all(result["previous_champion"]["metrics"] and result["drift"] for result in results[1:])
    status = mlpipe.status(folder.path)
    assert [(run["outcome"], run["new_files"]) for run in reversed(status["runs"])] == [
        (result["outcome"], [f"{number:02}.parquet"]) for number, result in enumerate(results, 1)
    ]
    assert status["champion"] == results[-1]["champion"] and status["up_to_date"]
