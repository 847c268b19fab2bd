"""What every supervised algorithm must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from direct_fits import fit as fit_estimator
from direct_fits import learn_encoding, vectors
from sklearn.metrics import roc_auc_score

from mlpipe import stored
from mlpipe.estimators.base import Batch, IncrementalEstimator, MergingEstimator
from mlpipe.estimators.calibration import fit_calibration
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.exporting.onnx_model import as_table, made_up_inputs, to_onnx
from mlpipe.model.model import Model
from mlpipe.tasks.base import BLEND
from mlpipe.tasks.classification import Classification
from mlpipe.tasks.decision_rules import ManyClasses, Quantity, TwoClasses
from mlpipe.tasks.regression import Regression

ROWS, FRESH = 1200, 600
CASES = [(name, classes) for name in Classification.algorithms if name != BLEND for classes in (2, 3)]
CASES += [(name, 0) for name in Regression.algorithms if name != BLEND]
every_algorithm = pytest.mark.parametrize(("name", "classes"), CASES)
every_binary = pytest.mark.parametrize("name", [name for name, classes in CASES if classes == 2])
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def categories(values):
    return pa.array(values, pa.string()).dictionary_encode()


def columns_telling(signal, random):
    """For each kind of column, its type and values that carry the signal."""
    rows = len(signal)
    rank, gone = np.searchsorted([-1.3, -0.7, -0.3, 0, 0.3, 0.7, 1.3], signal), random.random(rows) < 0.05
    names = np.array([f"c{own}-{random.integers(12)}" for own in rank], object)
    names[ROWS::15] = "never seen"
    words = [[f"w{own}x{random.integers(4)}", *(f"n{n}" for n in random.integers(60, size=4))] for own in rank]
    return {
        "number": ("number", pa.array(1e6 + 1e3 * signal, mask=gone)),
        "category": ("category", categories(np.where(gone, None, rank.astype(str)))),
        "many values": ("category", categories(names)),
        "date": ("datetime", pa.array((1.6e15 + signal * 3e13).astype(int), pa.timestamp("us", "UTC"), mask=gone)),
        "text": ("text", pa.array([" ".join(own) for own in words], mask=gone)),
        "items": ("items", pa.array(words, mask=gone)),
        "vector": ("vector", vectors(signal[:, None] + random.normal(size=(rows, 6)) / 2, gone)),
    }


def columns_of_nothing(rows):
    return {
        "constant": ("number", pa.array(np.ones(rows))),
        "no number": ("number", pa.nulls(rows, pa.float64())),
        "no category": ("category", categories([None] * rows)),
        "no text": ("text", pa.nulls(rows, pa.string())),
        "no vector": ("vector", vectors(np.zeros((rows, 2)), np.ones(rows, bool))),
    }


KINDS = ("number", "category", "many values", "date", "text", "items", "vector")


@cache
def data(classes, kinds=KINDS, positives=0.5, with_nothing=False):
    """Rows to learn from, and fresh ones."""
    random = np.random.default_rng(0)
    signal = random.normal(size=ROWS + FRESH)
    noisy = signal + 0.3 * random.normal(size=len(signal))
    cuts = np.quantile(noisy, [1 - positives] if classes == 2 else [1 / 3, 2 / 3])
    y = np.searchsorted(cuts, noisy) if classes else 500 + 40 * noisy
    columns = {kind: own for kind, own in columns_telling(signal, random).items() if kind in kinds}
    columns |= columns_of_nothing(len(y)) if with_nothing else {}
    table = pa.table({name: values for name, (_, values) in columns.items()})
    encoder, rows = learn_encoding(table[:ROWS], {name: own[0] for name, own in columns.items()}, y[:ROWS], classes)
    return rows, Batch(encoder.encode(table[ROWS:]), y[ROWS:], np.ones(FRESH))


def fit(name, classes, rows, **options):
    return fit_estimator(name, classes, rows, **options).model_


@cache
def usual(name, classes):
    rows, fresh = data(classes)
    estimator = fit_estimator(name, classes, rows, fresh[:200])
    return estimator.model_, estimator.params_, fresh[200:]


def skill(model, fresh, classes):
    """0 for guessing and 1 for perfection."""
    margins = model.margins(fresh.x)
    assert margins.shape == (len(fresh), classes if classes > 2 else 1)
    assert margins.dtype == np.float64
    if not classes:
        return 1 - np.mean((margins[:, 0] - fresh.y) ** 2) / fresh.y.var()
    if classes == 2:
        return 2 * roc_auc_score(fresh.y, margins[:, 0]) - 1
    return (np.mean(margins.argmax(axis=1) == fresh.y) - 1 / 3) * 1.5


@every_algorithm
def test_learns_from_all_kinds_of_column_together(name, classes):
    model, _, fresh = usual(name, classes)
    assert skill(model, fresh, classes) > {0: 0.8, 2: 0.9, 3: 0.65}[classes]


@every_algorithm
@pytest.mark.parametrize("kind", KINDS)
def test_learns_from_each_kind_of_column_beside_empty_ones(name, classes, kind):
    rows, fresh = data(classes, (kind,), with_nothing=True)
    model = fit(name, classes, rows, check=fresh[:200])
    assert skill(model, fresh[200:], classes) > {0: 0.65, 2: 0.8, 3: 0.55}[classes]


@every_algorithm
def test_gives_one_answer_where_there_is_nothing_to_learn(name, classes):
    rows, fresh = data(classes, (), with_nothing=True)
    margins = fit(name, classes, rows, check=fresh).margins(fresh.x)
    assert np.isfinite(margins).all()
    assert np.ptp(margins, axis=0).max() < 1e-9


@every_algorithm
def test_predicts_as_a_scikit_learn_estimator_does(name, classes):
    rows, fresh = data(classes, ("number",))
    estimator = ALGORITHMS[name](classes).fit(rows.x, rows.y)
    assert np.corrcoef(estimator.predict(fresh.x), fresh.y)[0, 1] > 0.7
    if classes:
        np.testing.assert_allclose(estimator.predict_proba(fresh.x) @ np.ones(classes), 1)


@every_algorithm
def test_same_seed_same_model(name, classes):
    rows, fresh = data(classes)
    assert stored.dumps(fit(name, classes, rows, check=fresh[:200])) == stored.dumps(usual(name, classes)[0])


@every_algorithm
def test_settled_parameters_repeat_the_fit_without_rows_to_check_on(name, classes):
    model, params, fresh = usual(name, classes)
    again = fit(name, classes, data(classes)[0], params=params)
    np.testing.assert_allclose(again.margins(fresh.x), model.margins(fresh.x), atol=1e-6)


@every_algorithm
def test_saved_model_scores_and_explains_the_same(name, classes):
    model, _, fresh = usual(name, classes)
    loaded, outputs = stored.loads(stored.dumps(model)), ["a", "b", "c"][: classes if classes > 2 else 1]
    np.testing.assert_array_equal(loaded.margins(fresh.x), model.margins(fresh.x))
    assert loaded.explain(fresh.x, outputs) == model.explain(fresh.x, outputs)


@every_algorithm
def test_row_scores_the_same_in_any_batch_and_order(name, classes):
    model, _, fresh = usual(name, classes)
    margins = model.margins(fresh.x)
    for rows in (np.random.default_rng(0).permutation(len(fresh)), np.array([7]), np.arange(30, 33)):
        np.testing.assert_allclose(model.margins(fresh.x[rows]), margins[rows], rtol=1e-9, atol=1e-9)


@every_binary
def test_finds_a_rare_class(name):
    rows, fresh = data(2, positives=0.04)
    assert skill(fit(name, 2, rows, check=fresh[:200]), fresh[200:], 2) > 0.85


@every_algorithm
def test_follows_the_heavier_rows(name, classes):
    rows, fresh = data(classes, ("number",))
    lies = np.arange(ROWS) % 3 > 0
    y = np.where(lies, (rows.y + 1) % classes if classes else 1000 - rows.y, rows.y)
    weight = np.where(lies, 0.01, 2.98)
    plain, weighted = (
        fit(name, classes, own[300:], check=own[:300]) for own in (replace(rows, y=y), Batch(rows.x, y, weight))
    )
    assert skill(plain, fresh, classes) < 0.1
    assert skill(weighted, fresh, classes) > 0.55


@pytest.mark.parametrize(
    ("name", "classes"),
    [case for case in CASES if issubclass(ALGORITHMS[case[0]], IncrementalEstimator | MergingEstimator)],
)
def test_blocks_are_about_as_good_as_one_fit(name, classes):
    algorithm, (whole, _, fresh) = ALGORITHMS[name], usual(name, classes)
    rows, check = data(classes)[0], data(classes)[1][:200]
    estimator, rest = fit_estimator(name, classes, rows[: ROWS // 2], check, n_blocks=2), rows[ROWS // 2 :]
    first = estimator.model_
    if issubclass(algorithm, MergingEstimator):
        second = fit(name, classes, rest, check=check, n_blocks=2, init=first if algorithm.shares_init else None)
        model = algorithm.merge([first, second], np.array([0.5, 0.5]))
    else:
        model = estimator.partial_fit(rest.x, rest.y, rest.weight, check).model_
    assert stored.dumps(model) != stored.dumps(first)
    assert skill(model, fresh, classes) > skill(whole, fresh, classes) - 0.04


OF_TREES = {"n_estimators": 4, "max_depth": 1, "max_leaf_nodes": 3, "min_samples_leaf": 150, "max_features": 0.1}
OF_TREES |= {"subsample": 0.3, "colsample_bytree": 0.1, "reg_lambda": 200, "reg_alpha": 5, "max_bin": 4}
SETTINGS = {
    "linear_regression": {"alpha": 500, "positive": True},
    "logistic_regression": {"C": 0.001, "class_weight": "balanced", "l1_ratio": 1},
    "naive_bayes": {"alpha": 50},
    "decision_tree": {
        "criterion": "entropy",
        "ccp_alpha": 0.02,
        "max_depth": 1,
        "min_samples_leaf": 150,
        "max_leaf_nodes": 2,
        "class_weight": "balanced",
    },
    "random_forest": OF_TREES,
    "gradient_boosting": OF_TREES | {"learning_rate": 0.5},
    "svm": {"C": 0.01, "gamma": 2.0, "n_components": 5, "max_iter": 1},
    "knn": {"n_neighbors": 2, "weights": "uniform"},
    "neural_network": {
        "hidden_layer_sizes": [4],
        "activation": "tanh",
        "alpha": 5.0,
        "batch_size": 300,
        "learning_rate_init": 0.05,
        "max_iter": 1,
    },
}


@pytest.mark.parametrize(("name", "key"), [(name, key) for name, settings in SETTINGS.items() for key in settings])
def test_parameter_has_an_effect(name, key):
    classes = 0 if name == "linear_regression" else 2
    rows, fresh = data(classes, ("number", "category", "date", "vector"), positives=0.3)
    assert key in ALGORITHMS[name].parameter_names(classes)
    plain, changed = (fit(name, classes, rows, check=fresh, params=own) for own in ({}, {key: SETTINGS[name][key]}))
    assert np.abs(plain.margins(fresh.x) - changed.margins(fresh.x)).max() > 0.01


def test_scikit_learns_network_goes_on_from_weights_that_are_written_into_it():
    """Not a promise of scikit-learn's. If this fails, `NeuralNetwork._rounds` needs another way to use `init`."""
    from sklearn.neural_network import MLPRegressor

    x, network = np.ones((4, 2)), MLPRegressor(hidden_layer_sizes=[2], learning_rate_init=1e-9, batch_size=4)
    for layer in network.partial_fit(x, np.ones(4)).coefs_ + network.intercepts_:
        layer[:] = 7
    assert np.allclose(network.partial_fit(x, np.ones(4)).coefs_[0], 7)


@pytest.mark.parametrize(("name", "classes"), [case for case in CASES if not ALGORITHMS[case[0]].holds_rows])
def test_gives_the_same_answers_in_onnx_runtime(name, classes):
    kinds = {
        "number": "number",
        "category": "category",
        "many values": "category",
        "date": "datetime",
        "vector": "vector",
    }
    random = np.random.default_rng(0)
    signal = random.normal(size=ROWS)
    noisy = signal + random.normal(size=ROWS)
    y = np.searchsorted([0, 1][: classes - 1], noisy) if classes else 500 + 40 * noisy
    table = pa.table({kind: values for kind, (_, values) in columns_telling(signal, random).items() if kind in kinds})
    encoder, rows = learn_encoding(table, kinds, y, classes)
    fitted, rule = fit(name, classes, rows[:800], check=rows[800:]), Quantity("y", minimum=450)
    if classes:
        calibration = fit_calibration(fitted.margins(rows.x[800:]), y[800:])
        rule = TwoClasses([0, 1], calibration, 0.4) if classes == 2 else ManyClasses(["a", "b", "c"], calibration)
    columns = {name: {"type": kind} | ({"size": 6} if kind == "vector" else {}) for name, kind in kinds.items()}
    model = Model(name, columns, {}, encoder, fitted, rule)
    session, inputs = onnxruntime.InferenceSession(to_onnx(model, {})), made_up_inputs(model)
    expected, last = model.score(as_table(model, inputs)), session.get_outputs()[-1].name
    assert np.std(expected[last]) > 0.05
    np.testing.assert_allclose(session.run([last], inputs)[0], expected[last], atol=1e-4)
