"""The statistics equal those of established libraries."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate, true_negative_rate, true_positive_rate
from scipy import stats
from sklearn.metrics import precision_score, recall_score, roc_auc_score
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from mlpipe.auditing.gate import judge
from mlpipe.auditing.intervals import fisher, holm
from mlpipe.auditing.tally import tally_binary, tally_classes, tally_errors
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import group_labels

POLICY = Policy(groups=["a", "b"])


def table(seed, rows=600):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"a": random.choice(list("xyz"), rows, p=[0.6, 0.3, 0.1]), "b": random.choice(["u", "v"], rows)}
    )
    return random, frame, group_labels(frame, POLICY.groups)


def members(frame, group):
    return np.all([frame[column] == label for column, label in group["where"].items()], axis=0)


def ends(entry):
    return pytest.approx((entry["low"], entry["high"]))


@pytest.mark.parametrize("seed", range(4))
def test_rates_equal_fairlearns_and_intervals_statsmodels(seed):
    random, frame, groups = table(seed)
    actual = random.random(len(frame)) < random.uniform(0.3, 0.7)
    predicted = actual ^ (random.random(len(frame)) < random.uniform(0.1, 0.4))
    metrics = {
        "sensitivity": true_positive_rate,
        "specificity": true_negative_rate,
        "precision": precision_score,
        "selection_rate": selection_rate,
        "npv": lambda truth, guess: precision_score(truth, guess, pos_label=0),
    }
    outcomes = {"y_true": actual.astype(int), "y_pred": predicted.astype(int)}
    theirs = {
        columns: MetricFrame(metrics=metrics, sensitive_features=frame[list(columns)], **outcomes).by_group
        for columns in [("a",), ("b",), ("a", "b")]
    }
    audited = judge(tally_binary(groups, actual, predicted), POLICY).to_dict()["groups"]
    assert len(audited) == 3 + 2 + 6
    for group in audited:
        labels, by_group = tuple(group["where"].values()), theirs[tuple(group["where"])]
        for name in metrics:
            assert group[name]["value"] == pytest.approx(by_group[name][labels if len(labels) > 1 else labels[0]])
        highest = by_group["selection_rate"].max()
        assert group["impact_ratio"]["value"] == pytest.approx(group["selection_rate"]["value"] / highest)
        tp, fn, outside = group["tp"], group["fn"], actual & ~members(frame, group)
        found, cases = predicted[outside].sum(), outside.sum()
        assert proportion_confint(tp, tp + fn, method="wilson") == ends(group["sensitivity"])
        assert confint_proportions_2indep(tp, tp + fn, found, cases, method="newcomb") == ends(group["sensitivity_gap"])
        exact = stats.fisher_exact([[tp, fn], [found, cases - found]], alternative="less")
        assert group["sensitivity_gap"]["p_value"] == pytest.approx(exact.pvalue)


@pytest.mark.parametrize("largest", [3, 40, 5_000, 3_000_000])
def test_fisher_equals_scipys_at_any_size(largest):
    random = np.random.default_rng(largest)
    sizes = random.integers(1, largest, (2, 200))
    a, c = random.binomial(sizes, np.clip(random.random(200) + random.normal(0, largest**-0.5, (2, 200)), 0, 1))
    expected = stats.hypergeom.cdf(a, sizes.sum(axis=0), a + c, sizes[0])
    assert fisher(a, sizes[0] - a, c, sizes[1] - c) == pytest.approx(expected, rel=1e-6)


def test_holm_equals_statsmodels():
    p_values = np.random.default_rng(0).random(30) ** 4
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_each_class_is_counted_against_the_rest():
    random, frame, groups = table(0)
    probabilities = random.dirichlet([1, 1, 1], len(frame))
    actual, predicted = random.multinomial(1, probabilities).argmax(axis=1), probabilities.argmax(axis=1)
    for group in judge(tally_classes(groups, actual, predicted, "pqr", probabilities), POLICY).to_dict()["groups"][:5]:
        rows = members(frame, group)
        for name, metric in {"sensitivity": recall_score, "precision": precision_score}.items():
            ours = [part[name]["value"] for part in group["classes"]]
            assert ours == pytest.approx(metric(actual[rows], predicted[rows], average=None))
        assert group["mean_auc"] == pytest.approx(roc_auc_score(actual[rows], probabilities[rows], multi_class="ovr"))


def test_regression_agrees_with_welch_and_is_never_bolder():
    random, frame, groups = table(0, 3000)
    actual, error = random.normal(50, 4, len(frame)), random.normal(0.1 * (frame["a"] == "y"), 1)
    for group in judge(tally_errors(groups, actual, actual + error), POLICY).to_dict()["groups"]:
        rows = members(frame, group)
        assert tuple(stats.ttest_1samp(error[rows], 0).confidence_interval()) == ends(group["bias"])
        gap = (error[rows].mean() - error[~rows].mean()) / actual.std(ddof=1)
        assert group["bias_gap"]["value"] == pytest.approx(gap)
        welch = stats.ttest_ind(error[rows], error[~rows], equal_var=False).pvalue
        assert welch - 1e-4 <= group["bias_gap"]["p_value"] <= welch + 0.04
        ratio = np.abs(error[rows]).mean() / np.abs(error[~rows]).mean()
        assert group["absolute_error_ratio"]["value"] == pytest.approx(ratio)
