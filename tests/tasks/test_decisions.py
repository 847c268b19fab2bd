import numpy as np
import pandas as pd
import pytest

import mlpipe
from mlpipe.auditing.averages import Measure, tally_averages
from mlpipe.auditing.harm import judge_gains
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import Policy
from mlpipe.errors import InputError
from mlpipe.tasks.decisions import Decisions
from mlpipe.tasks.metrics import Outcome, Truth


def simulate(rows, seed=0, scale=1.0):
    """A log, and the true chance of a reward for every row and action. The logging policy leans the wrong way."""
    random = np.random.default_rng(seed)
    need, sex = random.uniform(-1, 1, rows), random.choice(["f", "m"], rows)
    chances = scale * np.column_stack([0.3 + 0.25 * need, 0.3 - 0.25 * need, 0.15 + 0.4 * (np.abs(need) < 0.3)])
    odds = np.exp(np.column_stack([-need, need, 0 * need]))
    odds /= odds.sum(axis=1, keepdims=True)
    action = (random.random((rows, 1)) > odds.cumsum(axis=1)).sum(axis=1)
    taken = np.arange(rows), action
    log = {"need": need, "noise": random.normal(size=rows), "sex": sex, "offer": action + 10, "propensity": odds[taken]}
    return pd.DataFrame(log | {"bought": (random.random(rows) < chances[taken]).astype(int)}), chances


def test_the_policy_gains_most_of_what_can_be_gained(folder, drafted, served):
    log, _ = simulate(15_000)
    drafted(log, task="decision", target="bought", groups=["sex"])
    result = folder.run()
    assert (result["outcome"], result["audit"]["verdict"]) == ("promoted", "pass")
    assert all(group["gain"]["low"] > 0 for group in result["audit"]["groups"])
    new, chances = simulate(50_000, 1)
    value = chances[np.arange(len(new)), served().predict(new[["need", "noise"]])["prediction"] - 10].mean()
    logged, best = new["bought"].mean(), chances.max(axis=1).mean()
    assert (value - logged) / (best - logged) > 0.9
    estimate = result["test"]["metrics"]["policy_value"]
    assert estimate["low"] < value < estimate["high"]

    again = folder.add("second", simulate(3000, 2)[0]).run()
    lead = again["previous_champion"]["challenger_advantage"]
    assert again["outcome"] == "kept" and lead["low"] <= 0 <= lead["high"]


@pytest.mark.parametrize(("rows", "scale", "most"), [(2000, 1, 0.98), (300, 1, 0.99), (1000, 0.01, 1)])
def test_intervals_cover_the_truth_although_the_reward_model_is_wrong(rows, scale, most):
    contract = Contract(name="m", data="d", task="decision", target="y", columns={})
    covered = []
    for seed in range(400):
        log, chances = simulate(rows, seed, scale)
        believed = scale * np.column_stack([log["need"], -log["need"], log["noise"] / 9])
        y = np.column_stack([log["bought"], log["offer"] - 10, log["propensity"]])
        outcome = Outcome(believed.argmax(axis=1), believed)
        found = Decisions(contract).metric.measure(Truth(y, np.ones(rows), log[[]]), outcome).interval(None)
        covered.append(found["low"] <= chances[np.arange(rows), outcome.value].mean() <= found["high"])
    assert 0.93 <= np.mean(covered) <= most


@pytest.mark.parametrize("name", ["random", "bts"])
def test_forty_clicks_are_inconclusive(folder, drafted, reference, name):
    contract = drafted(pd.read_parquet(reference / f"open_bandit_{name}.parquet"), task="decision", target="click")
    assert contract.logged == {"action": "item_id", "propensity": "propensity_score"}
    result = folder.run()
    assert (result["outcome"], result["audit"]["verdict"], result["champion"]) == ("blocked", "inconclusive", None)
    assert "inconclusive" in result["reason"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda log: log.assign(propensity=log["propensity"].mask(log["need"] > 0.8)), "must have a value"),
        (lambda log: log.assign(propensity=log["propensity"].mask(log["need"] > 0.8, 0)), "above 0 and at most 1"),
        (lambda log: log.assign(bought=log["bought"].mask(log["need"] > 0)), "write 0"),
        (lambda log: log.assign(propensity=1.0), "deterministic"),
        (lambda log: log.assign(offer=2 * (log["need"] > 0) + log.index % 2, propensity=0.5), "no overlap"),
        (lambda log: log.assign(propensity=log["propensity"] / 2), "too small to be true"),
    ],
)
def test_logs_that_cannot_support_an_estimate_are_refused(folder, drafted, change, message):
    drafted(change(simulate(1000)[0]), task="decision", target="bought")
    with pytest.raises(InputError, match=message):
        mlpipe.check(folder.path)


def test_a_group_that_loses_fails_unless_it_is_waived():
    groups = pd.DataFrame({"sex": ["f"] * 200 + ["m"] * 800}, dtype="category")
    gains = np.random.default_rng(0).normal(np.where(groups["sex"] == "f", -0.4, 1))
    tally = tally_averages(groups, {Measure("gain", "Gain", False): gains}, None)
    view = judge_gains(tally, Policy(groups=["sex"]), 0, 0.05, ())
    assert (view.verdict, view.clears, [own["name"] for own in view.failures]) == ("fail", False, ["sex = f"])
    waiver = {"where": {"sex": "f"}, "reason": "agreed"}
    assert judge_gains(tally, Policy(groups=["sex"], waivers=[waiver]), 0, 0.05, ()).clears
    assert judge_gains(tally, Policy(groups=["sex"]), 1, 0.05, ()).verdict == "pass"


def test_averages_add_up_and_count_an_id_once():
    random, measure = np.random.default_rng(0), Measure("gain", "Gain", False)
    groups, gains = pd.DataFrame({"sex": random.choice(["f", "m", None], 300)}, dtype="category"), random.random(300)
    whole = tally_averages(groups, {measure: gains}, None)
    halves = [np.repeat(rows, 5) for rows in np.split(np.arange(300), 2)]
    first, second = (tally_averages(groups.iloc[rows], {measure: gains[rows]}, rows) for rows in halves)
    for group in ((), ("sex", "f"), ("sex", None)):
        assert (first + second).figures(group)["gain"] == pytest.approx(whole.figures(group)["gain"])
