"""The documents say what the run found."""

import json
import re
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report_stories import blocked, card, failing_champion, of, parts, refused, repaired, ungrouped, waiting

import mlpipe
from mlpipe.report.run import run_documents, summary
from mlpipe.tracking.state import read_state
from mlpipe.training.idle import bare_result


def line_of(result, algorithm):
    return next(line for line in result["candidates"] if line["algorithm"] == algorithm)


def test_the_saved_documents_can_be_made_again_from_the_saved_result(result):
    folder = Path(result["report"]).parent
    again = run_documents(json.loads((folder / "result.json").read_text()))
    assert again == {name: (folder / name).read_text("utf-8") for name in ("report.html", "model_card.md")}
    assert not re.search(r"\b(nan|inf)\b|: None|\{'", " ".join(parts(result).values()))


def test_an_idle_result_has_a_summary(story):
    project = story[0].project
    text = summary(bare_result(project, read_state(project.storage), "unchanged", "Nothing has changed."))
    assert text.startswith("# model: Nothing was trained") and "Nothing has changed." in text
    assert f"{story[1]['rows']['read']:,} read" in text


@of(repaired)
def test_a_promotion_shows_the_groups_and_the_repair(result):
    page, female = parts(result), result["audit"]["groups"][0]
    assert "Version 1 is promoted" in page["top"]
    assert f"finds {result['audit']['overall']['sensitivity']['value']:.0%} of the real positives" in page["top"]
    assert f"{female['training_share']:.1%} {female['training_positives_share']:.1%}" in page["groups"]
    assert "ROC curve" in page["curves"] and "Calibration" in page["curves"]
    for when, group in (("before", result["repair"]["audit_before"]["groups"][0]), ("after", female)):
        assert re.search(rf"{when} [^%]*{group['sensitivity']['value']:.1%}", page["repair"])
    cost = f"costs {100 * result['repair']['test_cost']:.1f} points of balanced accuracy"
    assert cost in page["repair"] and cost in card(result)


@of(repaired)
def test_the_card_answers_a_reviewer_in_both_forms(result):
    rate = result["audit"]["groups"][0]["sensitivity"]
    facts = [
        "Decide whom to invite to a second test.",
        result["snapshot"],
        f"{line_of(result, result['chosen'])['decision']['threshold']:.4g} or more",
        "the best specificity at a sensitivity of at least 75%",
        f"{rate['value']:.1%} ({rate['low']:.1%} to {rate['high']:.1%})",
        "holds no training rows",
        *(
            f"{group['name']}: needs about {group['rows_to_collect']:,} more rows"
            for group in result["audit"]["unproven"]
        ),
    ]
    for text in (parts(result)["card"], card(result)):
        assert [fact for fact in facts if fact not in text] == []


@of(repaired)
def test_the_leaderboard_names_failures_samples_and_updates(result):
    assert "a sample" not in parts(result)["leaderboard"]
    result = deepcopy(result)
    line_of(result, "decision_tree")["rows_used"] = 100
    line_of(result, "naive_bayes")["updated"] = True
    board = parts(result)["leaderboard"]
    assert f"Could not be fitted: k-NN. {line_of(result, 'knn')['error']}" in board
    assert re.search(r"from a sample of the [\d,]+ rows: decision tree\.", board)
    assert "updated with the new rows: naive Bayes." in board
    assert (
        f"of {result['split']['rows_chosen_on']:,} rows, in {result['split']['folds']}-fold cross-validation" in board
    )


@of(repaired)
def test_each_kind_of_explanation_is_shown(result):
    text = parts(result)["explanations"]
    term = line_of(result, "logistic_regression")["explanation"]["terms"][0]
    assert f"{term['term']} {term['coefficient']:.3g} {term['odds_ratio']:.3g}" in text
    term = line_of(result, "naive_bayes")["explanation"]["terms"][0]
    assert f"{term['term']} yes {term['likelihood_ratio']:.3g}" in text
    node, path = line_of(result, "decision_tree")["explanation"]["root"], []
    while node["children"]:
        node = node["children"][0]
        path.append(node["condition"])
    assert f"{' and '.join(path)} {node['rows']:,} {node['value']:.0%} yes" in text


@of(repaired)
@pytest.mark.parametrize(("helps", "answer"), [(True, "Yes."), (False, "Not clearly."), (None, "There is no telling")])
def test_the_learning_curve_gives_an_answer(result, helps, answer):
    result = deepcopy(result)
    result["learning_curve"]["overall"]["more_data_helps"] = helps
    assert parts(result)["learning"].startswith(f"Would more data help? {answer}")


@of(refused)
def test_a_block_by_validation_shows_the_data_alone(result):
    page = parts(result)
    assert list(page) == ["top", "data", "card"]
    assert f"Blocked: the new data cannot be used {result['reason']}" in page["top"]
    assert f"first.parquet rejected {result['rejected_files'][0]['reason']}" in page["data"]
    group = result["quality"]["groups"][0]
    assert f"{group['name']} {group['read']} {group['read']} 100.0%" in page["data"]


@of(blocked)
def test_a_block_by_the_gate_says_who_by_how_much_and_what_to_change(result):
    top = parts(result)["top"]
    assert "Blocked: the new model cannot be used" in top and "In use after this run: no model" in top
    audited = result["audit"]["failures"][0]["text"]
    assert "On the held-out rows: F" + audited[1:] in top and audited in result["reason"]
    assert result["advice"] and all(advice in top for advice in result["advice"])
    assert "What you can change" in summary(result) and "was not put to use" in card(result)

    tried = [line for line in result["candidates"] if line["repair_of"]]
    assert tried and f"logistic regression ({tried[0]['verdict']})" in top

    failure = line_of(result, result["chosen"])["failures"][0]
    top = parts(result | {"blocked_by": {"rows": "validation", "failures": [failure]}})["top"]
    assert "On the validation rows: F" + failure["text"][1:] in top


@of(waiting)
def test_a_waiting_version_shows_its_waiver_and_that_it_holds_rows(result):
    top = parts(result)["top"]
    assert "Version 1 waits for approval" in top and "mlpipe promote CONTRACT 1" in top and "Fail, but waived" in top
    assert "- sex = female: Agreed by the ethics board." in card(result)
    assert "**Warning:** The saved model holds training rows." in card(result)


@of(failing_champion)
def test_a_failing_champion_is_loud_until_it_is_replaced(result):
    page, previous = parts(result), result["previous_champion"]
    alarm = f"Version 1 is still in use, although {previous['faults'][0]}."
    assert f"Warning: the model in use is failing {alarm}" in page["top"]
    assert f"**Warning:** {alarm}" in summary(result) and f"**Warning:** {alarm}" in card(result)
    assert result["warnings"][-1] in page["top"]
    assert re.search(r"noise [\d.]+ large", page["drift"])
    champion, challenger = (own["metrics"]["roc_auc"]["value"] for own in (previous, result["test"]))
    assert re.search(rf"AUC {champion:.3f} \(\S+ to \S+ {challenger:.3f}", page["champion"])

    top = parts(result | {"champion": {"version": 2, "algorithm": "svm"}})["top"]
    assert "in use is failing" not in top and result["warnings"][0] in top

    misfit = previous | {"misfit": "it reads a dropped column", "faults": [], "metrics": None, "audit": None}
    page = parts(result | {"previous_champion": misfit, "drift": None})
    assert "still in use, although it reads a dropped column" in page["top"]
    assert "cannot be compared" in page["champion"]


@of(ungrouped)
def test_a_model_without_groups_is_not_passed_off_as_audited(result):
    page = parts(result)
    assert "promoted, but no group was audited" in page["top"] and "groups" not in page
    assert "threshold" not in card(result) and "Not audited" in card(result)


@of(blocked)
def test_a_failing_group_that_is_only_reported_is_named_at_the_top(result):
    groups = [group | {"gated": False} for group in result["audit"]["groups"]]
    assert "do not block: sex = female." in parts(result | {"audit": result["audit"] | {"groups": groups}})["top"]


@of(ungrouped)
def test_sections_can_be_absent(result):
    optional = {"robustness", "importance", "droppable", "score_seconds_per_million"}
    lines = [{key: own[key] for key in own.keys() - optional} | {"explanation": None} for own in result["candidates"]]
    audit = {key: value for key, value in result["audit"].items() if key not in ("overall", "kind")}
    contract = result["contract"] | {"task": "unheard_of", "target": None}
    page = parts(result | {"candidates": lines, "audit": audit, "contract": contract, "learning_curve": None})
    assert list(page) == ["top", "leaderboard", "cohort", "data", "card"] and "Robustness" not in page["leaderboard"]


@of(repaired)
@pytest.mark.parametrize("classes", [2, 50])
def test_long_lists_are_cut_and_say_so(result, classes):
    random = np.random.default_rng(0)
    label, ward = random.integers(classes, size=20_000), random.integers(200, size=20_000)
    frame = pd.DataFrame({"label": label, "said": np.where(ward == 199, (label + 1) % classes, label), "ward": ward})
    positive = 1 if classes == 2 else None
    audit = mlpipe.audit(frame, label="label", positive=positive, prediction="said", groups=["ward"]).to_dict()
    result = deepcopy(result) | {"audit": audit, "repair": None}
    result["contract"]["features"] = {f"column {number}": "number" for number in range(2000)}
    files = [result["quality"]["files"][0] | {"name": f"file {number}"} for number in range(5000)]
    files[2500]["rejected"] = "it is cut short."
    result["quality"]["files"] = files
    page = parts(result)
    assert re.search(r"199 [^(]*\(\d+\).* fail And 140 more", page["groups"])
    assert "file 2500 rejected" in page["data"] and "And 4,980 more files" in page["data"]
    assert "and 1,970 more" in page["card"] and "And 170 more groups" in page["card"]
    assert len(run_documents(result)["report.html"]) < 500_000
