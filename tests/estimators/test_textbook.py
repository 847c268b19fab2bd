"""Published coefficients, from An Introduction to Statistical Learning."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from direct_fits import fit, learn_encoding

from mlpipe.estimators.catalogue import ALGORITHMS


def line(name, table, column, y, classes, params):
    _, rows = learn_encoding(table, {column: "number"}, y, classes)
    explanation = fit(name, classes, rows, params=params).model_.explain(rows.x, ["y"])
    return explanation["intercepts"]["y"], explanation["terms"][0]["coefficient"]


def test_least_squares_on_advertising(reference):
    table = pq.read_table(reference / "advertising.parquet")
    intercept, slope = line("linear_regression", table, "TV", table["Sales"].to_numpy(), 0, {})
    assert (round(intercept, 4), round(slope, 6)) == (7.0326, 0.047537)


@pytest.mark.parametrize("params", [{"C": np.inf}, {"penalty": None}])
def test_unpenalised_logistic_regression_on_default(reference, params):
    table = pq.read_table(reference / "default.parquet")
    assert params.keys() <= ALGORITHMS["logistic_regression"].parameter_names(2)
    y = (table["default"].to_pandas() == "Yes").to_numpy(int)
    intercept, slope = line("logistic_regression", table, "balance", y, 2, params)
    assert (round(intercept, 4), round(slope, 7)) == (-10.6513, 0.0054989)
