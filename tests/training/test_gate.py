"""What is promoted, repaired and blocked."""

import numpy as np
import pandas as pd
import pytest
from projects import CONTRACT, patients, useless_for_women

import mlpipe
from mlpipe.errors import InputError


def unequal(rows, seed=0):
    """Men are ill more often, and `noise` gives sex away, so the best model flags more of the healthy men."""
    frame, random = patients(rows, seed), np.random.default_rng(seed + 1)
    is_man = frame.sex == "male"
    ill = random.random(rows) < np.where(is_man, 0.5, 0.2)
    marker, noise = random.normal(size=rows) + 1.8 * ill, random.normal(size=rows) + 3 * is_man
    return frame.assign(ill=np.where(ill, "yes", "no"), marker=marker, noise=noise)


def gaps(scored):
    rates = scored.assign(right=scored.prediction == scored.ill).groupby(["ill", "sex"]).right.mean()
    return (rates.unstack().female - rates.unstack().male).abs()


def test_a_failing_model_is_repaired_without_the_group_column(folder):
    result = folder.add("a", unequal(20_000)).run()
    verdicts = {line["algorithm"]: line["verdict"] for line in result["candidates"]}
    assert verdicts["logistic_regression"] == "fail"
    assert result["champion"] == {"version": 1, "algorithm": "logistic_regression_repaired"}
    assert result["repair"]["audit_before"]["verdict"] == "fail" and 0 < result["repair"]["cost"] <= 0.03
    fresh = unequal(20_000, 5)
    assert gaps(mlpipe.predict(folder.path, fresh.drop(columns="sex")).assign(sex=fresh.sex)).max() <= 0.1
    assert gaps(mlpipe.predict(folder.path, fresh, model="logistic_regression")).max() > 0.12


def test_thresholds_by_group_are_an_opt_in_that_needs_the_group(folder):
    folder.contract(fairness={"groups": ["sex"], "repair": "group_thresholds"}).add("a", unequal(20_000))
    assert folder.run()["repair"]["method"] == "group_thresholds"
    assert gaps(mlpipe.predict(folder.path, unequal(20_000, 5))).max() <= 0.1
    with pytest.raises(InputError, match="lack 'sex'"):
        mlpipe.predict(folder.path, unequal(5).drop(columns="sex"))


def test_a_model_that_fails_is_never_promoted_but_by_a_waiver(folder):
    folder.add("a", useless_for_women(4000))
    for force in (False, True):
        result = folder.run(force=force)
        assert (result["outcome"], result["champion"], result["audit"]["verdict"]) == ("blocked", None, "fail")
        assert "sex = female" in result["reason"] and any("waivers" in line for line in result["advice"])
    assert not folder.mlflow.search_registered_models()

    waiver = {"where": {"sex": "female"}, "reason": "Used for men only."}
    result = folder.contract(fairness={"groups": ["sex"], "waivers": [waiver]}).run()
    assert result["outcome"] == "promoted"
    assert "sex = female" in folder.mlflow.get_model_version("model", "1").tags["waived_groups"]


def test_a_lead_over_a_tiny_third_group_is_no_second_failure():
    frame = patients(3000).assign(said=lambda own: own.ill)
    frame.loc[(frame.sex == "female") & (frame.index % 2 == 0), "said"] = "no"
    frame.loc[frame.index[frame.ill == "yes"][:6], ["sex", "said"]] = [
        ["other", "yes"],
        ["other", "yes"],
        ["other", "no"],
    ] * 2
    audit = mlpipe.audit(frame, "ill", "yes", "said", groups=["sex"], slices=False)
    assert "sex = male" not in {failure["name"] for failure in audit.failures} and audit.verdict == "fail"


def test_a_poor_model_does_not_win_by_being_evenly_poor(folder):
    parameters = {"decision_tree": {"min_samples_leaf": 1500}}
    folder.contract(algorithms=["logistic_regression", "decision_tree"], parameters=parameters)
    assert folder.add("a", useless_for_women(4000)).run()["outcome"] == "blocked"


def test_a_model_without_skill_is_blocked(folder):
    result = folder.add("a", patients(2000, strength=0)).run()
    assert result["outcome"] == "blocked" and "better than guessing" in result["reason"]


def test_floors_and_the_demand_for_a_pass(folder):
    frame = patients(3000)
    frame.loc[:20, "sex"] = "other"
    assert "misses the contract's floor" in folder.contract(floors={"roc_auc": 0.999}).add("a", frame).run()["reason"]
    assert folder.contract(fairness={"groups": ["sex"], "require_pass": True}).run()["outcome"] == "blocked"
    result = folder.contract().run()
    assert (result["outcome"], result["audit"]["verdict"]) == ("promoted", "inconclusive")
    assert "sex = other" in result["reason"]
    assert "sex = other" in folder.mlflow.get_model_version("model", "1").tags["unproven_groups"]


def test_without_groups_the_verdict_says_so(folder):
    result = folder.contract(fairness=None).add("a", patients(500)).run()
    assert (result["outcome"], result["audit"]["verdict"]) == ("promoted", "not_audited")


def test_a_required_sensitivity_holds_on_fresh_rows(folder):
    folder.contract(operating_point={"min_sensitivity": 0.95}).add("a", patients(6000, strength=1.5)).run()
    scored = mlpipe.predict(folder.path, patients(20_000, 1, strength=1.5))
    assert 0.95 <= (scored.prediction[scored.ill == "yes"] == "yes").mean() < 0.98


def test_every_classifier_gives_calibrated_probabilities(folder):
    result = folder.contract(algorithms=None).add("a", patients(14_000, strength=1.5)).run()
    fresh = patients(20_000, 1, strength=1.5)
    assert len(result["candidates"]) >= 8
    for line in result["candidates"]:
        scored = mlpipe.predict(folder.path, fresh, model=line["algorithm"])
        bins = scored.assign(ill=scored.ill == "yes").groupby(pd.qcut(scored.probability, 5, duplicates="drop"))
        assert (bins.probability.mean() - bins.ill.mean()).abs().max() < 0.05, line["algorithm"]


def test_weights_decide_what_is_learned(folder):
    trusted, doubted = patients(1000), patients(3000, 1, strength=-2.5)
    folder.contract(weight="weight", fairness=None).add("a", trusted.assign(weight=5.0))
    folder.add("b", doubted.assign(weight=0.01)).run()
    scored = mlpipe.predict(folder.path, patients(1000, 2), model="logistic_regression")
    assert (scored.prediction == scored.ill).mean() > 0.85


def test_the_largest_float_as_a_code_does_no_harm(folder):
    frame = patients(500)
    frame.loc[::50, "noise"] = 1.7e308
    result = folder.contract(algorithms=None).add("a", frame).run()
    assert result["outcome"] == "promoted" and all(line["metrics"]["roc_auc"] > 0.85 for line in result["candidates"])


def test_one_failing_algorithm_is_reported_and_the_others_go_on(folder):
    folder.contract(
        algorithms=["logistic_regression", "decision_tree"], parameters={"decision_tree": {"criterion": "x"}}
    )
    result = folder.add("a", patients(500)).run()
    failed = result["candidates"][-1]
    assert (failed["algorithm"], failed["verdict"]) == ("decision_tree", "error") and "criterion" in failed["error"]
    assert result["champion"]["algorithm"] == "logistic_regression"


def test_a_search_finds_what_the_defaults_miss(folder):
    frame = patients(400).assign(**{f"junk{n}": np.random.default_rng(n + 9).normal(size=400) for n in range(3)})
    columns = CONTRACT["columns"] | {f"junk{n}": {"type": "number"} for n in range(3)}
    plain = folder.contract(columns=columns, algorithms=["knn"]).add("a", frame).run()["candidates"][0]
    searched = folder.contract(columns=columns, algorithms=["knn"], search="60s").run()["candidates"][0]
    assert searched["parameters"]["n_neighbors"] != plain["parameters"]["n_neighbors"]
    assert searched["metrics"]["roc_auc"] > plain["metrics"]["roc_auc"]


def test_the_audit_counts_what_predict_gives(folder):
    rows = unequal(7500)[6000:]
    result = folder.contract(test_data="incoming/b.parquet").add("a", unequal(7500)[:6000]).add("b", rows).run()
    scored = mlpipe.predict(folder.path, rows, model=result["chosen"])
    again = mlpipe.audit(
        scored[["ill", "prediction", "sex"]], label="ill", positive="yes", prediction="prediction", groups=["sex"]
    )
    cells = [
        [[group[cell] for cell in ("tp", "fp", "tn", "fn")] for group in audit["groups"]]
        for audit in (result["audit"], again.to_dict())
    ]
    assert cells[0] == cells[1]
