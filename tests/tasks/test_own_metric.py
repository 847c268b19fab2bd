import numpy as np
import pandas as pd
import pytest

from mlpipe.contract.code import read_code
from mlpipe.errors import InputError
from mlpipe.tasks.metrics import TWO_CLASS_METRICS, Outcome, Truth
from mlpipe.tasks.own_metric import own_metric


def rows(seed, copies=1, weighted=False):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=600)
    chances = [np.repeat(1 / (1 + np.exp(1 - 2 * y + random.normal(size=600))), copies) for _ in range(2)]
    weight = np.repeat(1 + 4.0 * y * weighted, copies)
    ids = np.repeat(np.arange(600), copies)
    truth = Truth(np.repeat(y, copies), weight, pd.DataFrame(index=range(len(ids))), ids)
    return truth, *(Outcome((each > 0.5).astype(int), np.c_[1 - each, each]) for each in chances)


@pytest.mark.parametrize("copies", [1, 3])
def test_paired_errors_agree_with_the_built_in_ones(tmp_path, copies):
    (tmp_path / "m.py").write_text("def brier(y_true, y_prob):\n    return ((y_true - y_prob) ** 2).mean()")
    ours, built_in, ratios = own_metric(read_code("m.py:brier", tmp_path), 2), TWO_CLASS_METRICS["brier"], []
    for truth, one, other in (rows(seed, copies) for seed in range(30)):
        gaps = [metric.measure(truth, one) - metric.measure(truth, other) for metric in (ours, built_in)]
        assert gaps[0].value == pytest.approx(gaps[1].value)
        ratios.append(gaps[0].error(truth.ids) / gaps[1].error(truth.ids))
    assert ours.sign == -1 and 0.97 < np.mean(ratios) < 1.15


def test_a_total_is_per_row_and_weights_count_without_the_parameter(tmp_path):
    (tmp_path / "m.py").write_text("def hits(actual, said):\n    return (actual * said).sum()")
    metric, (truth, outcome, _) = own_metric(read_code("m.py:hits", tmp_path), 2), rows(0, weighted=True)
    expected = np.average(truth.y * outcome.value, weights=truth.weight)
    assert metric.sign == 1 and metric.measure(truth, outcome).value == pytest.approx(expected, abs=0.02)


def test_a_metric_without_a_direction_is_refused(tmp_path):
    (tmp_path / "m.py").write_text("def flat(y_true, y_pred):\n    return 1.0")
    with pytest.raises(InputError, match="greater_is_better"):
        own_metric(read_code("m.py:flat", tmp_path), 2)
