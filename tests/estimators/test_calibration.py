import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from mlpipe.estimators.calibration import fit_calibration
from mlpipe.stored import dumps, loads

DISTORTIONS = {
    "none": lambda z: z,
    "overconfident": lambda z: 20 * np.sinh(z + 1),
    "saturating": lambda z: np.tanh(z / 3) / 100,
    "votes": lambda z: logit((np.round(expit(z) * 75) + 0.5) / 76),
}


def two_classes(seed, rows):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-1, 2, rows)
    return log_odds, rng.random(rows) < expit(log_odds)


def several_classes(seed, rows):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.5, (rows, 4))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("distort", DISTORTIONS.values(), ids=DISTORTIONS)
@pytest.mark.parametrize(("rows", "most"), [(50, 0.08), (20_000, 0.008)])
def test_true_chances_are_recovered(distort, rows, most):
    fresh, _ = two_classes(99, 2000)
    errors = []
    for seed in range(8):
        log_odds, actual = two_classes(seed, rows)
        calibration = fit_calibration(distort(log_odds)[:, None], actual)
        errors.append(np.abs(calibration.probabilities(distort(fresh)[:, None])[:, 1] - expit(fresh)).mean())
    assert np.mean(errors) < most


@pytest.mark.parametrize("labels", ["separable", "reversed", "one class", "constant score"])
def test_the_curve_rises_strictly_and_is_never_certain(labels):
    raw = np.zeros(400) if labels == "constant score" else np.linspace(-3, 3, 400)
    actual = {"separable": raw > 0, "reversed": raw < 0, "one class": raw > 9}.get(labels, np.arange(400) % 2)
    grid = np.concatenate([[-np.inf, -1e6], np.linspace(-50, 50, 2001), [1e6, np.inf]])
    chances = fit_calibration(raw[:, None], actual).probabilities(grid[:, None])
    assert (np.diff(chances[:, 1]) > 0).all()
    assert (chances > 0).all()
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_weights_undo_a_sample_taken_by_class():
    log_odds, actual = two_classes(0, 40_000)
    kept = actual | (np.arange(len(actual)) % 5 == 0)
    calibration = fit_calibration(log_odds[kept, None], actual[kept], np.where(actual, 1, 5)[kept])
    assert np.abs(calibration.probabilities(log_odds[:, None])[:, 1] - expit(log_odds)).mean() < 0.01


def test_temperature_and_offsets_are_recovered():
    logits, actual = several_classes(0, 100_000)
    raw = 3 * logits + [2, 0, -1, 0]
    assert np.abs(fit_calibration(raw, actual).probabilities(raw) - softmax(logits, axis=1)).mean() < 0.005


def test_an_absent_class_and_a_zero_probability_stay_possible():
    raw, actual = several_classes(0, 60)
    raw[0, actual[0]] = -np.inf
    chances = fit_calibration(raw[actual < 3], actual[actual < 3]).probabilities(raw)
    assert (chances > 0).all()
    assert chances[:, 3].mean() > 0.01


@pytest.mark.parametrize("make", [two_classes, several_classes])
def test_a_stored_calibration_scores_a_row_alone_as_in_a_batch(make):
    raw, actual = make(0, 200)
    raw = raw.reshape(200, -1)
    calibration = fit_calibration(raw, actual)
    restored = loads(dumps(calibration))
    assert (np.vstack([restored.probabilities(row[None]) for row in raw]) == calibration.probabilities(raw)).all()
