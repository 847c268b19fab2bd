"""The audit of every row, out of fold, and aiming at a pass."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from projects import CONTRACT, patients
from scipy.special import expit
from statsmodels.stats.proportion import confint_proportions_2indep

import mlpipe
from mlpipe.training import nested
from mlpipe.training.selection import HeldOut


@pytest.fixture(scope="module")
def simulations():
    spec = importlib.util.spec_from_file_location(
        "simulations", Path(__file__).parents[2] / "benchmarks" / "simulations.py"
    )
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def dated(rows, seed=0, **options):
    return patients(rows, seed, **options).assign(day=pd.date_range("2020-01-01", periods=rows, freq="h"))


def unequal(rows, seed, shift):
    """Men's marker is higher whether they are ill or not, and `noise` tells the sexes apart."""
    frame = patients(rows, seed, strength=2)
    random, is_man = np.random.default_rng(seed + 1), frame.sex == "male"
    ill = random.random(rows) < 0.35 + shift * (is_man - 0.5)
    return frame.assign(
        marker=random.normal(size=rows) + 2 * ill, noise=frame.noise + 4 * is_man, ill=np.where(ill, "yes", "no")
    )


def test_every_row_is_audited_and_learned_from_with_intervals_near_newcombes(folder):
    result = folder.add("a", patients(5000, strength=1.5)).run()
    audit, group = result["audit"], result["audit"]["groups"][0]
    assert audit["overall"]["n"] == result["test"]["rows"] == result["candidates"][0]["rows_used"] == 5000
    assert (audit["verdict"], result["repair"], result["split"]["audit"]) == ("pass", None, "out_of_fold")
    other = audit["groups"][1]
    low, high = confint_proportions_2indep(
        group["tp"], group["tp"] + group["fn"], other["tp"], other["tp"] + other["fn"], method="newcomb"
    )
    assert 1 < (group["sensitivity_gap"]["high"] - group["sensitivity_gap"]["low"]) / (high - low) < 1.25
    assert result["test"]["metrics"]["sensitivity"] == audit["overall"]["sensitivity"]


def test_a_folds_own_labels_have_no_part_in_its_answers(simulations, monkeypatch):
    seen, pool = [], nested.pool
    monkeypatch.setattr(nested, "pool", lambda *arguments: seen.append(arguments) or pool(*arguments))
    simulations.trial("base rates", 1500, 0, ["logistic_regression", "naive_bayes", "blend"])
    task, rows, folds, choices, *_ = seen[0]
    flipped = np.where(folds == 0, 1 - rows.truth.y, rows.truth.y)
    other = HeldOut(rows.margins, type(rows.truth)(flipped, rows.truth.weight, rows.truth.groups), rows.hints)
    outlook = nested.outlook_for(1500, 1200, [])
    rules = [
        nested.choose_for_fold(
            task, other[nested.rows_to_choose_on(folds, fold, False)], outlook, choices[0].like_winner
        ).free
        for fold in (0, 1)
    ]
    thresholds = [
        [each.assessment.decision_rule.threshold for each in some]
        for some in (rules, [choices[0].free, choices[1].free])
    ]
    assert thresholds[0][0] == thresholds[1][0] and thresholds[0][1] != thresholds[1][1]


@pytest.mark.parametrize(("world", "rows"), [("linear", 500), ("base rates", 1500)])
def test_intervals_cover_the_shipped_models_true_rates(simulations, world, rows):
    trials = [simulations.trial(world, rows, seed, ["logistic_regression", "naive_bayes"]) for seed in range(60)]
    assert np.mean([each.gaps_covered for each in trials]) >= 0.92
    assert np.mean([each.rates_covered for each in trials]) >= 0.92
    assert not any(each.verdict == "pass" and each.true_gap >= 0.12 for each in trials)


def test_a_required_sensitivity_holds_for_the_model_that_ships(simulations):
    point, algorithms = {"min_sensitivity": 0.8}, ["gradient_boosting"]
    trials = [simulations.trial("curved", 600, seed, algorithms, operating_point=point) for seed in range(30)]
    assert np.mean([each.true_sensitivity >= 0.8 for each in trials]) >= 0.93


def test_with_time_forward_windows_are_pooled_and_nothing_is_learned_from_the_future(folder):
    frame = dated(4000)
    late = frame.index >= 3400
    # Only in the last window does `noise` tell anything, so only a fit that saw that window could use it.
    frame = frame.assign(marker=frame.marker.where(~late, 0.0), noise=frame.noise + 6 * (late & (frame.ill == "yes")))
    result = (
        folder.contract(
            time="day", fairness={"groups": [{"column": "site", "gate": False}]}, columns=CONTRACT["columns"]
        )
        .add("a", frame.assign(site=np.where(late, "late", "early")))
        .run()
    )
    assert (result["split"]["audit"], result["audit"]["overall"]["n"]) == ("forward", 2400)
    assert result["candidates"][0]["rows_used"] == 4000
    by_site = {group["where"]["site"]: group["auc"] for group in result["audit"]["groups"]}
    assert by_site["early"]["value"] > 0.93
    ordinary = folder.contract(name="shuffled", fairness={"groups": [{"column": "site", "gate": False}]}).run()
    assert ordinary["audit"]["groups"][1]["auc"]["value"] > 0.99
    assert not by_site["late"]["value"] > 0.99 and result["split"]["test_from"].startswith("2020-03-07")


def test_a_test_cohort_decides_and_the_internal_figures_stand_beside_it(folder):
    folder.contract(test_data="incoming/cohort.parquet").add("a", patients(3000))
    result = folder.add("cohort", patients(800, 1, strength=1.5)).run()
    assert (result["audit"]["overall"]["n"], result["internal"]["audit"]["overall"]["n"]) == (800, 3000)
    assert result["internal"]["metrics"]["roc_auc"]["low"] > result["test"]["metrics"]["roc_auc"]["high"]


def test_a_champion_that_memorises_is_compared_on_answers_from_fits_that_did_not_see_the_rows(folder):
    keys = {"algorithms": ["knn"], "parameters": {"knn": {"n_neighbors": 1}}, "fairness": None}
    first = folder.contract(**keys).add("a", patients(1500)).run()
    assert (mlpipe.predict(folder.path, patients(1500)).pipe(lambda rows: rows.prediction == rows.ill)).mean() > 0.99
    again = folder.add("b", patients(200, 1)).run()["previous_champion"]
    assert again["metrics"]["roc_auc"]["value"] == pytest.approx(first["test"]["metrics"]["roc_auc"]["value"], abs=0.02)


def test_a_small_repair_is_made_only_where_it_proves_the_model(folder):
    proven = folder.add("a", unequal(6000, 0, 0.26)).run()
    assert proven["audit"]["verdict"] == "pass" and proven["repair"], proven["reason"]
    assert proven["repair"]["to_prove"]
    assert proven["repair"]["cost"] <= 0.01 and proven["repair"]["audit_before"]["verdict"] == "inconclusive"
    fresh = mlpipe.audit(
        mlpipe.predict(folder.path, unequal(60_000, 5, 0.26)), "ill", "yes", "prediction", groups=["sex"]
    )
    assert fresh.verdict == "pass"
    small = folder.contract(name="small").add("a", unequal(500, 0, 0.1)).run()
    assert (small["audit"]["verdict"], small["repair"]) == ("inconclusive", None)


def test_a_repair_works_beside_a_column_that_is_gated_on_calibration(folder):
    fairness = {"groups": ["sex", {"column": "site", "gate_on": "calibration"}], "max_repair_cost": 0.1}
    result = folder.contract(fairness=fairness).add("a", unequal(2500, 0, 0.45)).run()
    assert (result["outcome"], result["chosen"].endswith("_repaired")) == ("promoted", True)


def test_an_unproven_model_says_what_is_not_ruled_out_and_how_many_rows_to_collect(folder):
    result = folder.add("a", patients(500, strength=1.5)).run()
    gap, more = result["audit"]["largest_gap"], result["audit"]["rows_to_collect"]
    first_sentence = result["reason"].split(". ")[0]
    assert f"{100 * gap['at_most']:.1f} points" in first_sentence and f"about {more:,} more rows" in first_sentence
    ends = [-group[key]["low"] for group in result["audit"]["groups"] for key in ("sensitivity_gap", "specificity_gap")]
    assert gap["at_most"] == pytest.approx(max(ends)) and 300 < more < 100_000


def mortality(rows, seed):
    random = np.random.default_rng(seed)
    age, marker = random.uniform(30, 95, rows), random.normal(size=rows)
    died = random.random(rows) < expit((age - 75) / 8 + 1.2 * marker)
    return pd.DataFrame({"age": age, "marker": marker, "ill": np.where(died, "yes", "no")})


def test_groups_that_differ_by_nature_are_gated_on_calibration_and_auc(folder):
    def contract(age_is_known=True, **rule):
        columns = {"marker": {"type": "number"}, "age": {"type": "number", "feature": age_is_known}}
        return folder.contract(columns=columns, fairness={"groups": [{"column": "age", "cuts": [60, 80], **rule}]})

    blocked = contract().add("a", mortality(8000, 0)).run()
    assert blocked["outcome"] == "blocked" and "differ by nature" in blocked["reason"]
    promoted = contract(gate_on="calibration").run()
    assert (promoted["outcome"], promoted["audit"]["verdict"]) == ("promoted", "pass")
    assert "calibration and AUC" in promoted["audit"]["sentence"]
    blind = contract(age_is_known=False, gate_on="calibration").run()
    assert blind["outcome"] == "blocked" and {each["measure"] for each in blind["audit"]["failures"]} == {"calibration"}


def test_a_group_that_is_ranked_worse_fails_on_auc():
    frame = patients(6000)
    is_woman = frame.sex == "female"
    risk = np.where(is_woman, 0.35 + frame.noise / 1000, expit(2.5 * frame.marker - 3.125 + np.log(0.35 / 0.65)))
    groups = [{"column": "sex", "gate_on": "calibration"}]
    audit = mlpipe.audit(frame.assign(risk=risk), "ill", "yes", score="risk", threshold=0.5, groups=groups)
    assert [(each["name"], each["measure"]) for each in audit.failures] == [("sex = female", "auc")]


def test_samples_of_adult_pass_and_the_claims_hold_on_the_rest(folder, reference):
    adult, verdicts = pd.read_parquet(reference / "adult.parquet"), []
    for seed in (0, 2, 3):
        sample = adult.sample(6000, random_state=seed)
        path = folder.add("a", sample).root / f"adult{seed}.yaml"
        mlpipe.init(folder.data, path, target="income", positive=">50K", groups=["sex"])
        result = mlpipe.run(path, quiet=True)
        verdicts.append(result["audit"]["verdict"])
        rest = mlpipe.predict(path, adult.drop(sample.index))
        fresh = mlpipe.audit(rest, "income", ">50K", "prediction", groups=["sex"], slices=False).to_dict()["groups"][0]
        assert max(abs(fresh[key]["value"]) for key in ("sensitivity_gap", "specificity_gap")) <= 0.1
    assert verdicts.count("pass") >= 2


def test_people_who_look_alike_count_as_separate_evidence(folder):
    frame = patients(3000, strength=1)
    result = folder.add("a", frame.assign(marker=(4 * frame.marker).round(), noise=(4 * frame.noise).round())).run()
    group = result["audit"]["groups"][0]
    counts = [count for each in result["audit"]["groups"] for count in (each["tn"], each["tn"] + each["fp"])]
    low, high = confint_proportions_2indep(*counts, method="newcomb")
    assert (group["specificity_gap"]["high"] - group["specificity_gap"]["low"]) / (high - low) < 1.06
    assert result["split"]["copies"] == 0
