"""The repair on real data, with plain LightGBM as the model to be repaired."""

import numpy as np
import pandas as pd
import pytest

from mlpipe.auditing.gate import judge
from mlpipe.auditing.repair import tune_plug_in
from mlpipe.auditing.tally import tally_binary
from mlpipe.auditing.threshold import choose_threshold
from mlpipe.contract.policy import OperatingPoint, Policy
from mlpipe.data.groups import group_labels
from mlpipe.estimators.calibration import fit_calibration
from mlpipe.estimators.lightgbm_trees import grow, margins, objective
from mlpipe.estimators.membership import fit_membership

ADULT_TRAINING_FILE = 32_561


def decisions(features, groups, actual, policy, train, tune):
    """For all rows: the plain model's decisions, then each rule's."""
    codes = {name: features[name].astype("category").cat.codes for name in features.select_dtypes(exclude="number")}
    x, label = features.assign(**codes).to_numpy(np.float32), actual.astype(int)
    raw = margins(grow(x[train], label[train], None, objective(2), 100), x)
    chance = fit_calibration(raw[tune], label[tune]).probabilities(raw)[:, 1]
    known = fit_membership(x[train], groups.iloc[train], label[train], policy, 0).predict(x)
    rules = tune_plug_in(chance[tune], known[tune], groups.iloc[tune], actual[tune], policy, OperatingPoint())
    plain = chance >= choose_threshold(actual[tune], chance[tune], OperatingPoint())
    return [plain, *(rule.decide(chance, known) for rule in rules)]


def rates(actual, decided):
    return np.array([decided[actual].mean(), 1 - decided[~actual].mean()])


def adult(reference, columns, seed):
    """Groups, labels, and the plain and the repaired decisions, for the rows of the original test file."""
    frame, policy = pd.read_parquet(reference / "adult.parquet"), Policy(groups=columns)
    groups, actual = group_labels(frame, policy.groups), (frame.income == ">50K").to_numpy()
    tune, train = np.split(np.random.default_rng(seed).permutation(ADULT_TRAINING_FILE), [6000])
    plain, repaired, *_ = decisions(frame.drop(columns=["income", "sex", "race"]), groups, actual, policy, train, tune)
    return [part[ADULT_TRAINING_FILE:] for part in (groups, actual, plain, repaired)]


@pytest.mark.parametrize("seed", range(4))
def test_adult_by_sex(reference, seed):
    groups, actual, plain, repaired = adult(reference, ["sex"], seed)
    male = (groups.sex == "Male").to_numpy()
    before, after = (abs(rates(actual[male], d[male]) - rates(actual[~male], d[~male])) for d in (plain, repaired))
    assert after.max() <= 0.10 < before.max()
    assert rates(actual, repaired).mean() >= 0.825


def test_adult_by_sex_and_race_mostly_clears(reference):
    """Not always: a real gap in a group of 50 tuning rows can hide until the test rows show it."""
    policy, cleared = Policy(groups=["sex", "race"]), 0
    for seed in range(4):
        groups, actual, plain, repaired = adult(reference, ["sex", "race"], seed)
        assert not judge(tally_binary(groups, actual, plain), policy).clears
        assert (rates(actual, plain) - rates(actual, repaired)).mean() < 0.03
        cleared += judge(tally_binary(groups, actual, repaired), policy).clears
    assert cleared >= 3


def test_compas_costs_more_than_the_limit(reference):
    frame, policy = pd.read_parquet(reference / "compas.parquet"), Policy(groups=["race"])
    groups, actual = group_labels(frame, policy.groups), (frame.two_year_recid == 1).to_numpy()
    features = frame[["age", "priors_count", "juv_fel_count", "juv_misd_count", "juv_other_count", "c_charge_degree"]]
    train, tune = np.array_split(np.random.default_rng(0).permutation(len(frame)), 2)
    plain, *repairs = (
        rates(actual[tune], d[tune]).mean() for d in decisions(features, groups, actual, policy, train, tune)
    )
    assert plain - max(repairs) > policy.max_repair_cost
