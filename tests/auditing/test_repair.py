import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from mlpipe.auditing.gate import judge
from mlpipe.auditing.repair import tune_classes, tune_group_thresholds, tune_plug_in, tune_shift
from mlpipe.auditing.tally import tally_binary, tally_classes, tally_errors
from mlpipe.auditing.threshold import choose_threshold
from mlpipe.contract.policy import OperatingPoint, Policy
from mlpipe.data.groups import group_labels
from mlpipe.estimators.membership import fit_membership, plan_layout
from mlpipe.stored import dumps, loads

BALANCED = OperatingPoint()
BY_SEX = Policy(groups=["sex"])


class Table:
    """Rows whose risk depends on a proxy for sex, with their true probabilities, in three parts."""

    def __init__(self, policy=BY_SEX, rows=8000, base=-1.0, proxy=1.0, seed=0, fresh=30_000):
        rng = np.random.default_rng(seed)
        size = 2 * rows + fresh
        self.train, self.tune, self.fresh = np.split(np.arange(size), [rows, 2 * rows])
        self.male, site = rng.random(size) < 0.6, rng.integers(0, 3, size)
        self.x = rng.normal(size=(size, 4)).astype(np.float32)
        self.x[:, 0] += proxy * np.where(self.male, 1, -1)
        self.x[:, 1] += 2 * (site - 1)
        self.log_odds = base + 0.55 / proxy * self.x[:, 0] + 0.25 * self.x[:, 1] + 1.6 * self.x[:, 2].astype(float)
        self.chance = expit(self.log_odds)
        self.actual = rng.random(size) < self.chance
        frame = pd.DataFrame({"sex": np.where(self.male, "m", "f"), "site": site, "zip": rng.integers(0, 200, size)})
        self.policy, self.groups, self.rng = policy, group_labels(frame, policy.groups), rng

    def membership(self, label):
        label = None if label is None else label[self.train].astype(int)
        return fit_membership(self.x[self.train], self.groups.iloc[self.train], label, self.policy, 0).predict(self.x)

    def repaired(self, point=BALANCED):
        """Every rule's decisions, for all rows."""
        known, rows = self.membership(self.actual), self.tune
        rules = tune_plug_in(
            self.chance[rows], known[rows], self.groups.iloc[rows], self.actual[rows], self.policy, point
        )
        return [rule.decide(self.chance, known) for rule in rules]

    def plain(self):
        return self.chance >= choose_threshold(self.actual[self.tune], self.chance[self.tune], BALANCED)

    def audit(self, decided):
        rows = self.fresh
        return judge(tally_binary(self.groups.iloc[rows], self.actual[rows], decided[rows]), self.policy)

    def rates(self, decided, among=True):
        counted = np.isin(np.arange(len(decided)), self.fresh) & among
        return np.array([decided[counted & self.actual].mean(), 1 - decided[counted & ~self.actual].mean()])

    def gap(self, decided):
        return np.abs(self.rates(decided, self.male) - self.rates(decided, ~self.male)).max()

    def cost(self, decided):
        return (self.rates(self.plain()) - self.rates(decided)).mean()


@pytest.mark.parametrize(("rows", "base", "proxy"), [(2000, 0, 1), (8000, -1, 0.8), (8000, -2, 2), (30_000, -4, 1)])
def test_gaps_stay_small_on_fresh_rows(rows, base, proxy):
    table = Table(rows=rows, base=base, proxy=proxy)
    tightest, *_, loosest = table.repaired()
    assert table.gap(table.plain()) > 0.15
    assert table.gap(tightest) < 0.1
    assert table.gap(tightest) < table.gap(loosest)
    assert table.cost(tightest) < 0.03


@pytest.mark.parametrize(
    "settings",
    [
        {"groups": ["sex", "site"]},
        {"groups": [{"column": "sex", "max_gap": 0.05}]},
        {"groups": [{"column": "site", "reference": 0}]},
        {"groups": ["sex"], "max_gap": 1, "max_error_ratio": 1.5},
        {"groups": ["sex", "zip"]},
    ],
    ids=["intersections", "own limit", "reference", "error ratio", "200 groups"],
)
def test_the_gate_clears_under_each_kind_of_policy(settings):
    table = Table(Policy(**settings))
    assert not table.audit(table.plain()).clears
    repaired = table.repaired()[0]
    assert table.audit(repaired).clears
    assert table.cost(repaired) < 0.04


@pytest.mark.parametrize(
    "settings",
    [
        {"groups": [{"column": "sex", "gate": False}]},
        {"groups": ["sex"], "waivers": [{"where": {"sex": sex}, "reason": "agreed"} for sex in "fm"]},
    ],
    ids=["reported only", "waived"],
)
def test_groups_that_do_not_gate_are_left_alone(settings):
    assert Table(Policy(**settings), fresh=100).repaired() == []


def test_noise_in_many_small_fair_groups_is_not_chased():
    table = Table(Policy(groups=["zip"]))
    rows = table.tune
    rule = tune_group_thresholds(
        table.chance[rows], table.groups.iloc[rows], table.actual[rows], table.policy, BALANCED
    )
    assert (rule[0].decide(table.chance, table.groups) != table.plain()).mean() < 0.005


@pytest.mark.parametrize(("floor", "place"), [("min_sensitivity", 0), ("min_specificity", 1)])
def test_the_floor_still_holds(floor, place):
    table = Table()
    repaired = table.repaired(OperatingPoint(**{floor: 0.9}))[0]
    assert 0.9 <= table.rates(repaired)[place] < 0.93
    assert table.gap(repaired) < 0.1


def test_group_thresholds_close_the_gap_and_fall_back_for_unknown_values():
    table = Table()
    rows = table.tune
    rules = tune_group_thresholds(table.chance[rows], table.groups.iloc[rows], table.actual[rows], BY_SEX, BALANCED)
    rule = loads(dumps(rules[0]))
    assert table.gap(rule.decide(table.chance, table.groups)) < 0.1
    female, male, unseen, missing = rule.thresholds(
        group_labels(pd.DataFrame({"sex": ["f", "m", "x", None]}), BY_SEX.groups)
    )
    assert female < unseen == missing == rule.threshold < male


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_shift_brings_biases_within_the_limit(unit):
    table = Table(Policy(groups=["sex", "site"]), proxy=2)
    predicted = unit * table.x[:, 2].astype(float)
    actual = predicted + unit * (0.7 * table.male + table.rng.normal(size=len(predicted)))
    known, tune, fresh = table.membership(None), table.tune, table.fresh
    shift = tune_shift(predicted[tune], known[tune], table.groups.iloc[tune], actual[tune], table.policy)[0]
    before, after = (
        judge(tally_errors(table.groups.iloc[fresh], actual[fresh], values[fresh]), table.policy)
        for values in (predicted, shift.decide(predicted, known))
    )
    assert (before.verdict, after.verdict) == ("fail", "pass")


def test_several_classes_are_repaired():
    table = Table()
    logits = np.column_stack([table.log_odds, 1.5 * table.x[:, 3], np.zeros(len(table.x))])
    chances, actual = softmax(logits, axis=1), (logits + table.rng.gumbel(size=logits.shape)).argmax(axis=1)
    known, tune, fresh = table.membership(actual), table.tune, table.fresh
    rule = tune_classes(chances[tune], known[tune], table.groups.iloc[tune], actual[tune], BY_SEX)[0]
    plain, repaired = chances.argmax(axis=1)[fresh], rule.decide(chances, known)[fresh]
    audits = [
        judge(tally_classes(table.groups.iloc[fresh], actual[fresh], p, "abc"), BY_SEX) for p in (plain, repaired)
    ]
    assert [audit.clears for audit in audits] == [False, True]
    assert (repaired == actual[fresh]).mean() > (plain == actual[fresh]).mean() - 0.03


def test_features_that_tell_nothing_of_the_groups_do_not_wreck_the_model():
    table = Table()
    table.x = table.rng.normal(size=table.x.shape).astype(np.float32)
    assert table.cost(table.repaired()[0]) < 0.03


def test_stored_parts_are_repeatable_and_score_a_row_alone_as_in_a_batch():
    table = Table(Policy(groups=["sex", "site"]), rows=1500, fresh=0)
    table.x[::7, 1] = np.nan

    def fitted():
        model = fit_membership(table.x, table.groups, table.actual.astype(int), table.policy, 0)
        rules = tune_plug_in(table.chance, model.predict(table.x), table.groups, table.actual, table.policy, BALANCED)
        return dumps([model, rules[0]])

    assert fitted() == fitted()
    model, rule = loads(fitted())
    batch = model.predict(table.x)
    for row in range(40):
        alone = model.predict(table.x[[row]])
        assert (alone == batch[row]).all()
        assert rule.decide(table.chance[[row]], alone) == rule.decide(table.chance, batch)[row]


def test_a_shared_layout_keeps_its_columns_when_a_fold_lacks_a_group():
    table = Table(Policy(groups=["sex", "site"]), rows=1000, fresh=0)
    table.groups.loc[:99, "site"] = None
    label = table.actual.astype(int)
    layout = plan_layout(table.groups, label, table.policy)
    assert None in layout.labels["site"]
    fold = np.flatnonzero(table.male & table.groups.site.notna())
    whole = fit_membership(table.x, table.groups, label, table.policy, 0).predict(table.x)
    part = fit_membership(table.x[fold], table.groups.iloc[fold], label[fold], table.policy, 0, layout).predict(table.x)
    assert part.shape == whole.shape
    assert np.isfinite(part).all()
