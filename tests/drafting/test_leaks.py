import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mlpipe
from mlpipe.drafting.leaks import find_leak


def leaks(result):
    return {line.split(":")[0].strip() for line in result.decisions if "gives the target away" in line}


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("wage", "wage", {"logwage"}),
        ("nhanes", "Diabetes", {"DiabetesAge"}),
        ("compas", "two_year_recid", {"is_recid"}),
        ("airline_tweets", "airline_sentiment", {"negativereason", "negativereason_confidence"}),
        ("default", "default", set()),
        ("penguins", "species", set()),
        ("flights", "arr_delay", set()),
        ("adult", "income", set()),
    ],
)
def test_reference_data(reference, tmp_path, name, target, expected):
    result = mlpipe.init(reference / f"{name}.parquet", tmp_path / "a.yaml", target=target)
    assert leaks(result) == expected
    assert not expected & result.contract.features.keys()


@pytest.mark.parametrize("rows", [1_000, 20_000])
@pytest.mark.parametrize("prevalence", [0.05, 0.5, 0.8])
def test_two_classes(draft, rows, prevalence):
    random = np.random.default_rng(rows)
    y = random.random(rows) < prevalence

    def chance(share):
        return random.random(rows) < share

    leaky = {
        "copy": ~y,
        "status": np.where(y, random.choice(["lost", "sold"], rows), random.choice(["open", "paid", "late"], rows)),
        "score": y + random.random(rows) * 0.9,
        "closed_on": pd.Series(pd.Timestamp("2024-01-01"), range(rows)).where(y & chance(0.95)),
        "loss": np.where(y & chance(0.97), random.lognormal(5, 1, rows), 0),
        "gone": np.where(y, np.nan, random.normal(size=rows)),
    }
    honest = {
        "marker": y * 3 + random.normal(size=rows),
        "test": y ^ chance(0.05),
        "sign": y & chance(0.3),
        "ordered_if_worried": np.where(chance(np.where(y, 0.8, 0.2)), random.normal(size=rows), np.nan),
        "children_only": np.where(~y & chance(0.15 if prevalence < 0.5 else 0), random.normal(size=rows), np.nan),
        "many_levels": random.integers(0, rows // 2, rows).astype(str).astype(object) + "x",
    }
    assert leaks(draft(pd.DataFrame({**leaky, **honest, "y": y}), target="y")) == set(leaky)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_amounts(draft, rows):
    random = np.random.default_rng(rows)
    cause, switch = random.normal(size=rows), random.random(rows) < 0.5
    y = np.exp(cause * 0.5 + random.normal(size=rows) * 0.08)
    leaky = {"inverse": 1 / y, "with_tax": (y * 1.2).round(2), "band": pd.qcut(y, 4, ["a", "b", "c", "d"])}
    assert leaks(draft(pd.DataFrame({**leaky, "cause": cause, "y": y}), target="y")) == set(leaky)
    assert leaks(draft(pd.DataFrame({"switch": switch, "y": 20 * switch + cause}), target="y")) == set()


def test_measurements_that_separate_classes_well_are_kept(draft):
    from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

    for load in (load_iris, load_wine, load_breast_cancer, load_digits):
        assert leaks(draft(load(as_frame=True).frame, target="target")) == set()


def test_an_amount_that_only_one_class_has_is_a_leak():
    random = np.random.default_rng(0)
    defaulted = random.random(3000) < 0.3
    recovered = random.exponential(500, 3000) * (defaulted & (random.random(3000) < 0.6))
    gains = random.exponential(500, 3000) * (random.random(3000) < np.where(defaulted, 0.5, 0.1))
    assert find_leak(pa.array(recovered), pa.array(defaulted), True).is_leak
    assert find_leak(pa.array(gains), pa.array(defaulted), True) is None
