import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from mlpipe.estimators.sparse_logistic import near_minimum


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_it_finds_scikit_learn_s_coefficients(classes):
    random = np.random.default_rng(classes)
    x = (random.random((600, 80)) < np.geomspace(0.9, 0.005, 80)) * random.random((600, 80))
    y = (x @ random.normal(size=(80, classes)) + random.gumbel(size=(600, classes))).argmax(axis=1)
    weight = random.integers(0, 4, 600).astype(float)
    exact = LogisticRegression(C=3, solver="newton-cg", tol=1e-10).fit(x, y, sample_weight=weight)
    coefficients, intercepts = near_minimum(sparse.csr_array(x), y, weight, 3, 1e-6)
    assert coefficients == pytest.approx(exact.coef_, abs=0.01)
    assert intercepts == pytest.approx(exact.intercept_, abs=0.01)
