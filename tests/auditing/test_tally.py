import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from mlpipe.auditing.gate import judge
from mlpipe.auditing.measures import RATES, estimate
from mlpipe.auditing.tally import tally_binary, tally_classes, tally_errors
from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.groups import group_labels
from mlpipe.errors import InputError

POLICY = Policy(groups=["a", {"column": "b", "cuts": [5, 10]}], max_error_ratio=2)
ROW = st.tuples(
    st.sampled_from(["x", "y", "é", None]), st.none() | st.integers(0, 14), st.integers(0, 2), st.integers(0, 2)
)


def tally(kind, frame):
    groups, actual, predicted = group_labels(frame, POLICY.groups), frame["actual"], frame["predicted"]
    if kind == "binary":
        return tally_binary(groups, actual > 0, predicted > 0, predicted / 2, frame["id"])
    if kind == "classes":
        return tally_classes(groups, actual, predicted, "pqr", np.eye(3)[predicted.to_numpy(int)], frame["id"])
    return tally_errors(groups, actual + 1e9, predicted * 1.1 + 1e9, frame["id"])


def figures(value):
    if isinstance(value, dict):
        return [leaf for key in ("tp", "n", "value", "where") if key in value for leaf in figures(value[key])] + [
            leaf for name in ("sensitivity", "auc", "bias", "classes") for leaf in figures(value.get(name, []))
        ]
    return [leaf for item in value for leaf in figures(item)] if isinstance(value, list) else [value]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["binary", "classes", "errors"])
@given(rows=st.lists(ROW, max_size=40), cut=st.integers(0, 20))
def test_groups_sum_to_the_total_however_the_rows_are_cut(kind, rows, cut):
    frame = pd.DataFrame(rows, columns=["a", "b", "actual", "predicted"]).assign(id=lambda f: f.index // 2)
    parts = [pickle.loads(pickle.dumps(tally(kind, part))) for part in (frame[2 * cut :], frame[: 2 * cut])]
    whole, merged = (judge(each, POLICY).to_dict() for each in (tally(kind, frame), sum(parts)))
    assert json.loads(json.dumps(merged, allow_nan=False)) == merged
    assert [group["where"] for group in merged["groups"]] == [group["where"] for group in whole["groups"]]
    assert figures(merged["groups"]) == pytest.approx(figures(whole["groups"]))
    assert merged["verdict"] == whole["verdict"]
    for columns in (["a"], ["b"], ["a", "b"]):
        family = [group for group in merged["groups"] if list(group["where"]) == columns]
        assert sum(group["n"] for group in family) == len(frame)
        if kind == "binary":
            assert all(sum(g[cell] for g in family) == merged["overall"][cell] for cell in ("tp", "fp", "tn", "fn"))


def test_regression_sums_merge_around_a_huge_mean():
    random = np.random.default_rng(0)
    actual = np.sort(random.normal(1e9, 1, 1000))
    frame = pd.DataFrame({"a": ["x", "y"] * 500})
    predicted, groups = actual + 0.5 * (frame["a"] == "x"), group_labels(frame, POLICY.groups[:1])
    merged = sum(tally_errors(groups[part], actual[part], predicted[part]) for part in (slice(300), slice(300, None)))
    assert judge(merged, Policy(groups=["a"])).failures[0]["shortfall"] == pytest.approx(0.5 / actual.std(ddof=1))


def test_all_other_rows_are_clustered_as_if_counted_alone():
    random = np.random.default_rng(0)
    ids = random.integers(150, size=900)
    frame = pd.DataFrame({"a": random.choice(list("xyz"), 900)})
    predicted = random.random(900) < random.random(150)[ids]
    three, two = (
        tally_binary(group_labels(each, POLICY.groups[:1]), np.ones(900), predicted, ids=ids)
        for each in (frame, frame.replace("z", "y"))
    )
    outside_x = estimate(three, three.families["a",], RATES["sensitivity"], others=True).effective[0]
    assert outside_x == pytest.approx(estimate(two, two.families["a",], RATES["sensitivity"]).effective[1])
    assert outside_x < 0.6 * (frame["a"] != "x").sum()


@pytest.mark.parametrize(
    "scale",
    [lambda z: z, lambda z: expit(12 * z), lambda z: 1e9 + z, lambda z: np.exp(20 * z), lambda z: np.maximum(z, 0)],
)
def test_auc_is_close_for_scores_of_any_scale_in_bounded_memory(scale):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.choice(["large", "small"], 120_000, p=[0.99, 0.01])})
    actual = random.random(len(frame)) < 0.2
    score, groups = scale(random.normal(actual)), group_labels(frame, POLICY.groups[:1])
    parts = np.array_split(np.arange(len(frame)), 12)
    merged = sum(tally_binary(groups.iloc[rows], actual[rows], actual[rows], score[rows]) for rows in parts)
    for group in judge(merged, Policy(groups=["a"])).to_dict()["groups"]:
        rows = frame["a"] == group["where"]["a"]
        assert group["auc"]["value"] == pytest.approx(roc_auc_score(actual[rows], score[rows]), abs=1e-4)
    assert len(pickle.dumps(merged)) < 400_000


def test_tied_scores_give_the_exact_auc_and_only_probabilities_are_calibrated():
    random = np.random.default_rng(0)
    score = random.integers(1, 11, 50_000)
    actual, nobody = random.random(len(score)) < score / 10, pd.DataFrame(index=range(len(score)))
    deciles, shares = (judge(tally_binary(nobody, actual, actual, s), Policy()).to_dict() for s in (score, score / 10))
    assert deciles["overall"]["auc"]["value"] == pytest.approx(roc_auc_score(actual, score), abs=1e-12)
    assert "calibration" not in deciles["overall"]
    assert shares["overall"]["calibration"]["value"] == pytest.approx(score.mean() / 10 - actual.mean())
    assert all(abs(point["predicted"] - point["value"]) < 0.02 for point in shares["overall"]["calibration_curve"])
    assert deciles["overall"]["roc"][5] == pytest.approx([(score[s] > 5).mean() for s in (~actual, actual)], abs=1e-4)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([1, 1.0, "1", Decimal("1.0"), None], ["1", "1", "1", "1", None]),
        (pd.array([True, None, False]), ["true", None, "false"]),
        (np.array([0.1, 2], np.float32), ["0.1", "2"]),
        (pd.array([2**60 + 1, None]), [str(2**60 + 1), None]),
        (["<=50K", "65+", "65-", "NA", "007"], ["<=50K", "65+", "65-", "NA", "007"]),
        (pd.Categorical(["b", None], ["unused", "b"]), ["b", None]),
    ],
)
def test_group_labels(values, labels):
    column = group_labels(pd.DataFrame({"g": values}), [GroupRule(column="g")])["g"]
    assert [None if pd.isna(label) else label for label in column] == labels


def test_ids_and_free_text_are_refused_with_advice():
    policy = Policy(groups=["g"])

    def counted(values):
        return tally_binary(group_labels(pd.DataFrame({"g": values}), policy.groups), *np.ones((2, len(values))))

    for refused in (
        lambda: counted(range(1001)),
        lambda: counted(range(600)) + counted(range(600, 1200)),
        lambda: judge(counted(range(100)), policy),
        lambda: counted(["word " * 60]),
        lambda: counted([[1], [2]]),
    ):
        with pytest.raises(InputError, match=r"'g' cannot be a group.*cuts"):
            refused()
    assert judge(counted(range(100)) + counted(range(100)), policy).verdict == "inconclusive"
