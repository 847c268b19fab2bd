"""Sums over blocks give the linear fit of all rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from direct_fits import learn_encoding
from sklearn.metrics import mean_tweedie_deviance

from mlpipe.estimators.base import LOSS, MONOTONE, TWEEDIE_POWERS, Sums
from mlpipe.estimators.linear import LinearRegression, LogisticRegression

ROWS = 6000


def rows_for(classes):
    """With gaps, a level that the first block hardly has, and weights."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, ROWS))
    kind = np.where(random.random(ROWS) < np.linspace(0, 0.05, ROWS), 3, random.integers(3, size=ROWS))
    line = x - 0.3 * z + np.array([0, 0.5, -0.5, 2])[kind]
    y = (
        np.digitize(line + random.logistic(size=ROWS), [0, 1.5][: classes - 1])
        if classes
        else random.poisson(np.exp(line / 2)) * 1.0
    )
    table = pa.table({"x": x, "z": np.where(z > 2, np.nan, z), "kind": pa.array(kind.astype(str)).dictionary_encode()})
    rows = learn_encoding(table, {"x": "number", "z": "number", "kind": "category"}, y, classes)[1]
    return replace(rows, weight=random.uniform(0.5, 1.5, ROWS))


def by_sums(estimator, rows, passes):
    """The margins of the first block's fit, and of the settled one."""
    blocks = [rows[start : start + 500] for start in range(0, ROWS, 500)]
    sums = Sums(estimator.plan(blocks[0], ROWS), [], is_settled=False)
    first = sums.plan.margins(rows.x)
    for _ in range(passes):
        totals = [sum(each) for each in zip(*(estimator.sum_rows(sums.plan, block) for block in blocks), strict=True)]
        estimator.init = Sums(sums.plan, totals)
        sums = estimator.after(estimator.init, estimator.fit(blocks[0].x, blocks[0].y).model_)
        if sums.is_settled:
            break
    assert sums.is_settled
    return first, estimator.decision_function(rows.x)


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (0, {}),
        (0, {"alpha": 300}),
        (0, {LOSS: "poisson"}),
        (0, {LOSS: "tweedie"}),
        (2, {}),
        (2, {"C": 0.01}),
        (2, {MONOTONE: {"x": 1, "z": 1}}),
        (3, {}),
    ],
)
def test_sums_over_blocks_equal_one_fit(classes, params):
    rows, algorithm = rows_for(classes), LogisticRegression if classes else LinearRegression
    first, summed = by_sums(algorithm(classes, params), rows, passes=5)
    exact = {"tol": 1e-10} if classes else {}
    whole = algorithm(classes, params | exact).fit(rows.x, rows.y, rows.weight).decision_function(rows.x)

    def gap(margins):
        off = margins - whole
        return np.abs(off - off.mean(axis=1, keepdims=True) * (classes > 2)).max() / np.abs(whole).max()

    assert gap(summed) < 1e-3 < 0.03 < gap(first)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize("far", [30, 9999])
def test_a_far_row_outside_the_first_block_is_fitted_as_one_fit_does(loss, far):
    rows = rows_for(0)
    rows.x.numbers[-1, 0] = far
    summed = by_sums(LinearRegression(0, {LOSS: loss}), rows, passes=20)[1][:, 0]
    whole = LinearRegression(0, {LOSS: loss}).fit(rows.x, rows.y, rows.weight).predict(rows.x)
    ours, theirs = (
        mean_tweedie_deviance(rows.y, each + 1e-300, sample_weight=rows.weight, power=TWEEDIE_POWERS[loss])
        for each in (summed, whole)
    )
    assert ours < 1.001 * theirs
