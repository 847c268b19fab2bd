"""The gate's promises, on seeded worlds of varied group sizes and rates."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

from mlpipe.auditing.gate import judge
from mlpipe.auditing.skill import beats_no_skill
from mlpipe.auditing.tally import tally_binary, tally_classes, tally_errors
from mlpipe.contract.policy import Policy

TRIALS = 300
POLICY = Policy(groups=["a", "b"])


def labelled(**codes):
    return pd.DataFrame({name: pd.Categorical.from_codes(c, list("012345")) for name, c in codes.items()})


def world(random, kind, repeats, skill=True):
    """A fair model's tally, its true figures, and the tally that ignores the ids."""
    people = int(random.choice([150, 400, 1200]))
    ids = np.repeat(np.arange(people), random.geometric(1 / random.uniform(2, 6), people) if repeats else 1)
    # Column a belongs to the person, while b varies between one person's rows.
    a = random.choice(5, people, p=random.dirichlet([6, 3, 1, 0.5, 0.3]))[ids]
    groups, shared = labelled(a=a, b=random.integers(2, size=len(ids))), random.uniform(0.4, 0.95)

    def normal():
        return shared**0.5 * random.normal(size=people)[ids] + (1 - shared) ** 0.5 * random.normal(size=len(ids))

    if kind == "binary":
        actual = ndtr(normal()) < random.uniform(0.2, 0.6, 5)[a]
        distance, threshold = random.uniform(0.8, 2.4) * skill, random.uniform(0.3, 1.2)
        score = normal() + distance * actual
        truth = {"sensitivity": ndtr(distance - threshold), "specificity": ndtr(threshold), "sensitivity_gap": 0}
        truth |= {"auc": ndtr(distance / 2**0.5), "false_positive_ratio": 1}
        return lambda ids=ids: tally_binary(groups, actual, score > threshold, score, ids), truth
    if kind == "classes":
        actual, right = np.digitize(normal(), [0, 0.8]), random.uniform(0.6, 0.9) if skill else 1 / 3
        predicted = (actual + np.digitize(normal(), ndtri([right, (1 + right) / 2]))) % 3
        truth = {"sensitivity": right, "sensitivity_gap": 0}
        return lambda ids=ids: tally_classes(groups, actual, predicted, "pqr", None, ids), truth
    signal, skew = normal() * skill * 0.5, random.uniform(0.01, 0.7)
    noise = (np.exp(skew * normal()) - np.exp(skew**2 / 2)) / skew
    return lambda ids=ids: tally_errors(groups, signal + noise, signal, ids), {"bias": 0, "bias_gap": 0}


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("kind", ["binary", "classes", "errors"])
def test_fair_models_are_rarely_blocked_and_intervals_cover(kind, repeats):
    random, blocked, covered = np.random.default_rng(1), 0, defaultdict(list)
    for _ in range(TRIALS):
        tally, truth = world(random, kind, repeats)
        result = judge(tally(), POLICY)
        blocked += result.verdict == "fail"
        for group in result.to_dict()["groups"]:
            for part in group.get("classes", [group]) if len(group["where"]) == 1 else []:
                for name in (name for name in truth if part[name] and part[name]["high"] is not None):
                    covered[name].append(part[name]["low"] <= truth[name] <= part[name]["high"])
    coverage = {name: float(np.mean(hits)) for name, hits in covered.items()}
    print(kind, repeats, blocked / TRIALS, coverage)
    assert blocked / TRIALS <= 0.05
    assert set(coverage) == set(truth)
    assert all(0.93 <= share <= 0.99 for share in coverage.values()), coverage


def test_repeated_rows_would_block_fair_models_without_their_ids():
    random = np.random.default_rng(2)
    assert np.mean([judge(world(random, "binary", True)[0](None), POLICY).verdict == "fail" for _ in range(60)]) > 0.2


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_a_shortfall_of_a_fifth_in_150_positives_is_caught(kind):
    random, caught = np.random.default_rng(3), 0
    for _ in range(TRIALS):
        positives = [150, random.integers(400, 2500), *random.integers(5, 150, random.integers(4))]
        a = np.repeat(np.arange(len(positives)), np.multiply(positives, 3))
        actual, groups = np.arange(len(a)) % 3, labelled(a=a, b=random.integers(2, size=len(a)))
        right = random.random(len(a)) < random.uniform(0.6, 0.95) - 0.2 * ((a == 0) & (actual == 0))
        if kind == "binary":
            tally = tally_binary(groups, actual == 0, (actual == 0) == right)
        else:
            tally = tally_classes(groups, actual, (actual + ~right) % 3, "pqr")
        caught += any(failure["where"] == {"a": "0"} for failure in judge(tally, POLICY).failures)
    print(kind, caught / TRIALS)
    assert caught / TRIALS >= 0.9


@pytest.mark.parametrize("kind", ["binary", "classes", "errors"])
def test_guessing_rarely_passes_for_skill_even_with_repeated_ids(kind):
    random = np.random.default_rng(4)
    assert np.mean([beats_no_skill(world(random, kind, True, skill=False)[0]()) for _ in range(150)]) <= 0.05
    assert np.mean([beats_no_skill(world(random, kind, True)[0]()) for _ in range(30)]) >= 0.8
