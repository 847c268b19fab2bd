import json

import numpy as np
import pandas as pd
import pytest

from mlpipe.auditing.gate import judge
from mlpipe.auditing.skill import beats_no_skill
from mlpipe.auditing.tally import tally_binary, tally_classes, tally_errors
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import group_labels

pytestmark = pytest.mark.filterwarnings("error")

GOOD, WEAK = (1700, 300, 1700, 300), (1200, 800, 1700, 300)


def audit(cells, groups=("g",), judging=None, **policy):
    """`cells` gives each group's TP, FN, TN and FP."""
    policy, counts = Policy(groups=groups, **policy), np.ravel(list(cells.values()))
    labels = [label if isinstance(label, tuple) else (label,) for label in cells for _ in range(4)]
    frame = pd.DataFrame(labels, columns=[rule.column for rule in policy.groups])
    frame = frame.loc[frame.index.repeat(counts)]
    actual, predicted = (np.repeat(np.tile(pattern, len(cells)), counts) for pattern in ([1, 1, 0, 0], [1, 0, 0, 1]))
    return judge(tally_binary(group_labels(frame, policy.groups), actual, predicted), policy, **judging or {})


def verdicts(result):
    return [group["verdict"] for group in result.to_dict()["groups"]]


def test_the_three_verdicts():
    assert audit({"a": GOOD, "b": GOOD}).verdict == "pass"
    failed, unsure = audit({"a": GOOD, "b": WEAK}), audit({"a": GOOD, "b": (6, 4, 9, 1)})
    assert (failed.verdict, failed.clears, verdicts(failed)) == ("fail", False, ["pass", "fail"])
    assert "g = b the model finds 60% of the real positives, against 85%" in failed.sentence
    assert [(f["where"], f["measure"], f["shortfall"], f["limit"]) for f in failed.failures] == [
        ({"g": "b"}, "sensitivity", pytest.approx(0.25), 0.1)
    ]
    assert (unsure.verdict, unsure.clears, unsure.unproven[0]["name"]) == ("inconclusive", True, "g = b")
    assert not audit({"a": GOOD, "b": (6, 4, 9, 1)}, require_pass=True).clears


def test_a_gap_of_exactly_the_limit_does_not_fail():
    assert audit({"a": (8000, 2000, 900, 100), "b": (7000, 3000, 900, 100)}).verdict == "inconclusive"


def test_a_rate_with_no_cases_is_undefined_and_never_a_pass():
    result = audit({"a": GOOD, "b": GOOD, None: (0, 0, 1700, 300)})
    group = result.to_dict()["groups"][-1]
    assert (group["where"], group["sensitivity"], group["verdict"]) == ({"g": None}, None, "inconclusive")
    assert group["needs"][0]["cases"] == "positives"
    assert audit({"alone": GOOD}).verdict == "inconclusive"


@pytest.mark.parametrize("found", [(9, 1), (16, 4), (6, 4)])
def test_the_cases_said_to_be_needed_do_about_settle_it(found):
    def grown(times):
        return audit({"a": np.multiply(GOOD, 5), "b": (*np.rint(np.multiply(found, times)).astype(int), 1700, 300)})

    small, *large = grown(1).unproven
    (need,) = small["needs"]
    assert not need["outside"] and all(group["needs"][0]["outside"] for group in large)
    times = 1 + need["more"] / sum(found)
    assert grown(2 * times).verdict != "inconclusive"
    assert grown(max(times / 3, 1)).verdict == "inconclusive"


def test_everyone_else_may_fall_short_of_one_favoured_group():
    result = audit({"a": WEAK, "b": WEAK, "c": WEAK, "d": (285, 15, 255, 45)})
    assert [(failure["name"], failure["favoured"]) for failure in result.failures] == [("g = d", True)]
    assert "everyone outside g = d" in result.sentence


def test_an_intersection_can_fail_a_model_but_need_not_be_proven():
    cells = {(a, b): GOOD for a in "xy" for b in "uv"}
    assert audit({**cells, ("y", "v"): (4, 1, 4, 1)}, ["a", "b"]).verdict == "pass"
    result = audit({**cells, ("y", "v"): (50, 50, 85, 15)}, ["a", "b"])
    assert [failure["where"] for failure in result.failures] == [{"a": "y", "b": "v"}]


def test_many_intersections_do_not_drain_a_main_group():
    cells = {("large", site): (17, 3, 17, 3) for site in range(200)}
    cells |= {("small", site): (int(site < 26), int(site >= 26), int(site >= 6), int(site < 6)) for site in range(40)}
    assert [failure["where"] for failure in audit(cells, ["a", "site"]).failures] == [{"a": "small"}]


def test_reported_columns_and_own_limits():
    cells = {(a, b): WEAK if b == "v" else GOOD for a in "xy" for b in "uv"}
    reported = audit(cells, ["a", {"column": "b", "gate": False}])
    assert (reported.verdict, reported.failures, verdicts(reported)[3]) == ("pass", [], "fail")
    assert audit(cells, ["a", {"column": "b", "max_gap": 0.3}]).verdict == "pass"
    nothing = audit({"a": GOOD, "b": WEAK}, [{"column": "g", "gate": False}], require_pass=True)
    assert (nothing.verdict, nothing.clears) == ("not_audited", True)


def test_a_reference_group():
    cells = {1: (1800, 200, 1700, 300), 2: (1640, 360, 1700, 300), 3: (1560, 440, 1700, 300)}
    assert audit(cells).verdict != "fail"
    (failure,) = audit(cells, [{"column": "g", "reference": 1.0}]).failures
    assert (failure["name"], failure["compared_with"]) == ("g = 3", "g = 1")
    assert "reference group g = 9" in audit(cells, [{"column": "g", "reference": 9}]).to_dict()["notes"][0]


def test_a_waiver_clears_its_group_and_no_other():
    cells = {(a, b): WEAK if a == "z" else GOOD for a in "xyz" for b in "uv"}
    waivers = [{"where": {"a": "z"}, "reason": "a second test follows"}]
    waived = audit(cells, ["a", "b"], waivers=waivers)
    assert (waived.verdict, waived.clears) == ("fail", True)
    assert {failure["waiver"] for failure in waived.failures} == {"a second test follows"}
    assert not audit({**cells, ("x", "u"): (1700, 300, 1000, 1000)}, ["a", "b"], waivers=waivers).clears


def test_error_ratios_gate_only_when_limited():
    cells = {"a": (1700, 300, 1980, 20), "b": (1700, 300, 1840, 160)}
    assert audit(cells).verdict == "pass"
    (failure,) = audit(cells, max_error_ratio=2).failures
    assert (failure["measure"], failure["shortfall"]) == ("false_positive_ratio", pytest.approx(8))
    endless = audit({**cells, "a": (1700, 300, 2000, 0)}, max_error_ratio=2)
    assert json.loads(json.dumps(endless.to_dict(), allow_nan=False))["verdict"] == "fail"


def test_a_group_that_failed_must_come_back_within_the_limit():
    before = {"failed_before": json.loads(json.dumps(audit({"a": GOOD, "b": WEAK}).failures))}
    again = audit({"a": GOOD, "b": (7, 3, 9, 1)}, judging=before)
    assert (again.verdict, "failed before" in again.sentence) == ("fail", True)
    assert audit({"a": GOOD, "b": (8, 2, 7, 3)}, judging=before).verdict == "inconclusive"


def test_a_smaller_alpha_asks_for_more_evidence():
    cells = {"a": GOOD, "b": (26, 14, 34, 6)}
    assert (audit(cells).verdict, audit(cells, judging={"alpha": 0.001}).verdict) == ("fail", "inconclusive")


def test_shares_of_the_training_rows():
    training = pd.DataFrame({"g": ["a", None, "a"], "n": [50, 10, 40], "positives": [30, 1, 19]})
    frame = audit({"a": GOOD, "b": GOOD, None: GOOD}, judging={"training": training}).to_frame()
    assert frame["training_share"].tolist() == [0.9, 0, 0.1]
    assert frame["training_positives_share"].tolist() == [0.98, 0, 0.02]


@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_regression_fails_the_group_that_is_off(shift):
    random, frame = np.random.default_rng(0), pd.DataFrame({"g": ["a", "b"] * 1000})
    actual, noise, is_b = random.normal(size=2000), random.normal(0, 0.3, 2000), frame["g"] == "b"

    def failures(error, **limits):
        policy = Policy(groups=["g"], **limits)
        result = judge(tally_errors(group_labels(frame, policy.groups), actual, actual + error), policy)
        return [(failure["name"], failure["measure"]) for failure in result.failures]

    assert failures(noise + shift * is_b) == [("g = b", "bias")]
    assert failures(noise + shift * is_b, max_bias=0.6) == failures(noise * (1 + 2 * is_b)) == []
    assert failures(noise * (1 + 2 * is_b), max_error_ratio=2) == [("g = b", "absolute_error_ratio")]


def test_the_failing_class_is_named_and_an_absent_one_ignored():
    frame, actual = pd.DataFrame({"g": ["a", "b"] * 3000}), np.arange(6000) % 3
    policy = Policy(groups=["g"])
    groups = group_labels(frame, policy.groups)
    predicted = np.where((frame["g"] == "b") & (actual == 2) & (frame.index < 1000), 0, actual)
    (failure,) = judge(tally_classes(groups, actual, predicted, "pqrs"), policy).failures
    assert (failure["name"], failure["class"], failure["measure"]) == ("g = b", "r", "sensitivity")
    assert judge(tally_classes(groups, actual, actual, "pqrs"), policy).verdict == "pass"


def test_one_answer_for_all_has_no_skill():
    nobody, actual = pd.DataFrame(index=range(300)), np.arange(300) % 3
    assert not beats_no_skill(tally_binary(nobody, actual == 0, np.zeros(300)))
    assert not beats_no_skill(tally_binary(nobody, actual == 0, actual != 0))
    assert not beats_no_skill(tally_classes(nobody, actual, np.zeros(300), "pqr"))
    assert not beats_no_skill(tally_errors(nobody, actual / 7, np.full(300, 1 / 7)))
    assert beats_no_skill(tally_binary(nobody, actual == 0, actual < 2))
    assert beats_no_skill(tally_classes(nobody, actual, np.minimum(actual, 1), "pqr"))
    assert beats_no_skill(tally_errors(nobody, actual + 1e9, actual / 2 + 0.5 + 1e9))
