"""No page says more than the run found, and a figure that appears twice is the same."""

import gzip
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import patients
from report_stories import by_nature, card, external, mixed, of, parts, repaired, ungrouped, words

import mlpipe
from mlpipe.report import layout
from mlpipe.report.pages import render
from mlpipe.report.run import run_documents, summary


def audit_page(audit):
    return render("audit_report.html", audit=audit.to_dict())


@given(
    rows=st.sampled_from([40, 600, 6000, 30_000]),
    harm=st.tuples(*[st.sampled_from([0, 0, 0.08, 0.3])] * 3),
    gates=st.tuples(st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)
@settings(max_examples=60)
def test_no_sentence_claims_more_than_the_audit_holds(rows, harm, gates, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: random.integers(count, size=rows) for name, count in {"sex": 2, "age": 3, "y": 2}.items()}
    )
    wrong = 0.1 + np.dot(harm, [frame.sex == 0, frame.age == 0, (frame.sex == 1) & (frame.age == 1)])
    frame["said"] = frame.y ^ (random.random(rows) < wrong)
    rules = [{"column": column, "gate": gate} for column, gate in zip(("sex", "age"), gates, strict=True)]
    result = mlpipe.audit(frame, "y", 1, "said", groups=rules, slices=False)
    audit, page = result.to_dict(), audit_page(result)
    sentence, groups = audit["sentence"], audit["groups"]
    gated = [group for group in groups if group["gated"]]
    failing = [group for group in groups if group["verdict"] == "fail"]

    if 'class="verdict pass"' in page:
        assert gated and not failing
    if claim := re.search(r"sensitivity and specificity are shown .* in every group of ([\w ]+)", sentence):
        for group in (group for group in groups if list(group["where"]) in ([c] for c in re.findall(r"\w+", claim[1]))):
            assert min(group["sensitivity_gap"]["low"], group["specificity_gap"]["low"]) >= -0.1
    assert bool(claim) == (audit["verdict"] == "pass")
    if "no intersection" in sentence:
        assert not any(len(group["where"]) == 2 for group in failing)
    assert sentence.startswith("Fail") == any(group["gated"] for group in failing)
    if claim and failing:
        assert "only reported do fail" in sentence
    if gap := re.search(r"cannot rule out a gap in \w+ of ([\d.]+) points", sentence):
        singles = [group for group in gated if len(group["where"]) == 1]
        lowest = min(group[key]["low"] for group in singles for key in ("sensitivity_gap", "specificity_gap"))
        assert float(gap[1]) >= -100 * lowest - 0.05 and f"about {audit['rows_to_collect']:,} more rows" in sentence
    is_open = any(len(group["where"]) == 2 and group["verdict"] == "inconclusive" for group in gated)
    assert ("Inconclusive intersections" in page) == is_open
    for group in layout.without_small_groups(failing):
        gaps = [group[key]["value"] for key in ("sensitivity_gap", "specificity_gap") if group[key]]
        assert not gaps or (min(gaps) < -0.1 if layout.status(group) == "fail" else max(gaps) > 0.1)


def test_a_group_that_leads_small_ones_is_called_favoured():
    site = np.repeat(np.arange(13), [4000, *[10] * 12])
    frame = pd.DataFrame({"site": site, "y": np.arange(len(site)) % 2})
    frame["said"] = frame.y * (np.arange(len(site)) % 10 != 1) * ((site == 0) | (np.arange(len(site)) % 10 != 3))
    audit = mlpipe.audit(frame, "y", 1, "said", groups=["site"])
    assert [layout.status(group) for group in audit.to_dict()["groups"][:2]] == ["favoured", "inconclusive"]
    assert "favoured the other rows fall short of this group" in words(audit_page(audit))


@of(repaired, mixed, external, ungrouped)
def test_a_figure_that_appears_twice_is_the_same(story):
    folder, result = story
    page = parts(result)
    text = " ".join([page["top"], page["card"].partition("Results by group")[0], card(result)])
    names = {"sensitivity": "Sensitivity", "specificity": "Specificity", "auc": "AUC", "mae": "MAE", "rmse": "RMSE"}
    logged = folder.mlflow.get_run(result["mlflow"]["run_id"]).data.metrics
    for key, title in names.items():
        if entry := result["audit"]["overall"].get(key):
            found = re.findall(rf"(?<!Weighted ){title}[ |]+([\d.,%]+) \(?([\d.,%]+) to ([\d.,%]*[\d%])", text)
            assert len(set(found)) == 1 and len(found) >= (1 if result["contract"]["weight"] else 3)
            assert "{} {} to {}".format(*found[0]) in page["figures"]
            if not result["contract"]["weight"]:
                assert logged["test_" + key.replace("auc", "roc_auc")] == entry["value"]


@of(mixed)
def test_an_unproven_model_says_first_what_is_open(story):
    folder, result = story
    audit = result["audit"]
    tags = folder.mlflow.get_model_version("model", "1").tags
    for text in (parts(result)["top"], card(result), result["reason"], tags["audit"]):
        assert "cannot rule out" in text[:400] and f"about {audit['rows_to_collect']:,} more rows" in text[:500]
    assert "Inconclusive intersections" in card(result)
    assert "dealt at random into 5 folds" in card(result) and "test rows" not in " ".join(parts(result).values())


@of(mixed)
def test_the_outcome_of_a_group_of_one_is_not_passed_on(story):
    folder, result = story
    assert "| race = alone | 1 | too few | too few | too few | inconclusive |" in card(result)
    for name in ("groups", "figures", "curves"):
        assert not re.search(r"alone (\(1\)|1) \d", parts(result)[name]) and "alone" in parts(result)[name]
    assert "alone" not in parts(result)["learning"] + parts(result)["cohort"]
    assert not [name for name in folder.mlflow.get_run(result["mlflow"]["run_id"]).data.metrics if "alone" in name]


@of(mixed)
def test_the_cohort_its_missing_values_and_its_flow_are_those_of_the_file(story):
    folder, result = story
    rows = pd.read_parquet(folder.data).query("marker < 99")
    men, page = rows[rows.sex == "male"], parts(result)
    assert f"Rows {len(rows):,} {len(rows) - len(men):,} {len(men):,}" in page["cohort"]
    assert f"{men.marker.mean():.3g} ({men.marker.std():.3g})" in page["cohort"]
    assert f"{men.noise.isna().sum()} ({men.noise.isna().mean():.1%})" in page["cohort"]
    assert "Read 2,000 Less: quarantined 12 Accepted 1,988 Training rows 1,988 Of those, held out" in page["data"]
    assert "Calibration slope" in card(result) and "Decision curve" in page["curves"]
    hashes = sorted(hashlib.sha256(file.read_bytes()).hexdigest() + "\n" for file in folder.data.iterdir())
    assert f"Data version: {hashlib.sha256(''.join(hashes).encode()).hexdigest()}" in card(result)


@of(external)
def test_an_external_cohort_is_named_and_stands_beside_the_internal_figures(result):
    page = parts(result)
    internal, outside = (each["metrics"]["roc_auc"] for each in (result["internal"], result["test"]))
    assert f"Weighted AUC {layout.with_interval(internal)} {layout.with_interval(outside)}" in page["external"]
    assert "external test rows are from leeds.parquet" in page["card"]
    assert "Figures called weighted use people" in page["top"]


@of(by_nature)
def test_a_column_that_is_gated_on_calibration_shows_what_it_is_judged_on(result):
    assert "age judged on calibration and AUC Predicted minus real" in parts(result)["groups"]


def test_calibration_and_net_benefit_match_a_direct_computation(tmp_path):
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(0)
    odds = random.normal(size=3000)
    frame = pd.DataFrame({"y": (random.logistic(size=3000) < 0.6 * odds - 0.5) * 1, "p": 1 / (1 + np.exp(-odds))})
    frame.to_parquet(tmp_path / "scored.parquet")
    audit = mlpipe.audit(tmp_path / "scored.parquet", "y", 1, score="p", threshold=0.3)
    overall = audit.to_dict()["overall"]
    slope, intercept = overall["calibration_slope"], overall["calibration_intercept"]
    assert slope["value"] == pytest.approx(LogisticRegression(C=1e9).fit(odds[:, None], frame.y).coef_[0, 0], abs=1e-3)
    assert slope["low"] < 0.6 < slope["high"] < slope["low"] + 0.2
    assert np.mean(1 / (1 + np.exp(-odds - intercept["value"]))) == pytest.approx(frame.y.mean())
    point = next(point for point in overall["decision_curve"] if point["threshold"] == 0.3)
    assert point["model"] == pytest.approx((overall["tp"] - overall["fp"] * 0.3 / 0.7) / 3000)
    page = words(audit_page(audit))
    assert "scored.parquet · label: y · positive: 1 · score: p · threshold: 0.3" in page
    assert f"off on average for: everyone ({100 * (frame.p - frame.y).mean():.1f} points too high)" in page


def test_an_interval_that_runs_off_the_plot_has_an_arrow():
    errors = np.random.default_rng(0).normal(size=205) * np.repeat([1, 30], [200, 5])
    frame = pd.DataFrame({"y": np.arange(205.0), "said": np.arange(205) + errors, "site": np.repeat([0, 1], [200, 5])})
    for rows, is_cut in ((frame, True), (frame[:200], False)):
        audit = mlpipe.audit(rows, "y", prediction="said", groups=["site"], task="regression")
        assert ('class="cut"' in audit_page(audit)) == is_cut


def test_each_groups_threshold_is_in_the_card(folder):
    frame = patients(2500)
    frame["marker"] += 1.2 * (frame.sex == "male")
    folder.contract(fairness={"groups": ["sex"], "repair": "group_thresholds"})
    result = folder.add("first", frame).run()
    scored = mlpipe.predict(folder.path, frame.drop(columns="ill"))
    assert len(result["repair"]["thresholds"]) == 2
    for each in result["repair"]["thresholds"]:
        rows = scored[frame.sex == each["where"]["sex"]]
        assert ((rows.probability >= each["threshold"]) == (rows.prediction == "yes")).all()
        assert f"| {each['name']} | {each['threshold']:.4g} |" in card(result)


def test_the_latest_pages_follow_an_approval_and_a_rollback(folder):
    folder.add("first", patients(300)).run()
    result = folder.contract(retrain={"approval": True}, algorithms=["naive_bayes"]).run()
    page = Path(result["report"])
    assert "Version 2 waits for approval" in page.read_text()
    mlpipe.promote(folder.path, 2)
    assert "Version 2 is promoted" in page.read_text() and "To approve" not in page.read_text()
    mlpipe.rollback(folder.path)
    logged = Path(folder.mlflow.download_artifacts(result["mlflow"]["run_id"], "model_card.md")).read_text()
    for text in (page.read_text(), logged):
        assert "In use then: version 1 (logistic regression)" in text and "Version 2 is promoted" not in text


def test_a_result_of_the_first_release_still_renders():
    result = json.loads(gzip.decompress(Path(__file__).with_name("result-0.1.0.json.gz").read_bytes()))
    for text in run_documents(result).values():
        assert "Version 1 is promoted, but some groups are unproven" in text and "on the test rows" in text


def test_each_bad_file_gets_its_own_reason_and_the_report_is_called_an_earlier_one(folder):
    folder.add("first", patients(300)).run()
    folder.add("no_marker", patients(100, 1).drop(columns="marker")).add("too_high", patients(100, 2).assign(marker=99))
    result = folder.run()
    assert len({file["reason"] for file in result["rejected_files"]}) == 2
    assert all(f"{file['name']}, as {file['reason']}" in result["reason"] for file in result["rejected_files"])
    assert "Earlier report: " in summary(result)
