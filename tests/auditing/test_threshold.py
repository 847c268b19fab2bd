import numpy as np
import pytest
from scipy.special import ndtr

from mlpipe.auditing.threshold import choose_threshold
from mlpipe.contract.policy import OperatingPoint
from mlpipe.errors import InputError

BALANCED = OperatingPoint()


def two_bells(seed, positives, negatives):
    """Scores centred on +1 and -1: at threshold t, sensitivity is ndtr(1 - t) and specificity ndtr(1 + t)."""
    actual = np.arange(positives + negatives) < positives
    return actual, np.random.default_rng(seed).normal(np.where(actual, 1, -1))


def test_small_samples_lose_less_than_the_plain_best_cut():
    chosen, plain = [], []
    for seed in range(300):
        actual, score = two_bells(seed, 30, 120)
        chosen.append(choose_threshold(actual, score, BALANCED))
        plain.append(max(score, key=lambda t: (score[actual] >= t).mean() + (score[~actual] < t).mean()))
    assert np.mean(np.square(chosen)) < 0.75 * np.mean(np.square(plain))


@pytest.mark.parametrize("cases", [60, 1000])
@pytest.mark.parametrize(("floor", "sign"), [("min_sensitivity", -1), ("min_specificity", 1)])
def test_a_floor_holds_on_fresh_rows_without_much_to_spare(cases, floor, sign):
    point = OperatingPoint(**{floor: 0.9})
    rates = np.array([ndtr(1 + sign * choose_threshold(*two_bells(s, cases, cases), point)) for s in range(300)])
    assert (rates >= 0.9).mean() >= 0.93
    assert rates.mean() < 0.9 + 0.75 / np.sqrt(cases)


def test_a_floor_too_high_to_prove_catches_every_case():
    actual, score = two_bells(0, 10, 100)
    threshold = choose_threshold(actual, score, OperatingPoint(min_sensitivity=0.99))
    assert score[score < score[actual].min()].max() < threshold <= score[actual].min()


@pytest.mark.parametrize("point", [BALANCED, OperatingPoint(min_sensitivity=0.5), OperatingPoint(min_specificity=0.5)])
@pytest.mark.parametrize("scores", [np.arange(200.0), np.where(np.arange(200) < 195, 1, np.nextafter(1, 2))])
def test_separable_rows_are_separated(point, scores):
    actual = np.arange(200) >= 195
    assert ((scores >= choose_threshold(actual, scores, point)) == actual).all()


def test_weights_move_the_threshold():
    actual, score = two_bells(0, 5000, 5000)
    # Tilting the positives' bell by exp(score) centres it on 2.
    assert choose_threshold(actual, score, BALANCED, np.exp(score * actual)) == pytest.approx(0.5, abs=0.15)


def test_unusable_rows_are_refused():
    with pytest.raises(InputError, match="both classes"):
        choose_threshold(np.ones(3, bool), np.arange(3), BALANCED)
    with pytest.raises(InputError, match="finite"):
        choose_threshold(np.array([True, False]), np.array([np.nan, 1]), BALANCED)
