import io
import json
import re
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import mlpipe
from mlpipe.auditing import regroup
from mlpipe.auditing.from_file import sample
from mlpipe.cli.main import main
from mlpipe.cli.tables import print_audit
from mlpipe.errors import InputError
from mlpipe.report.audit import write_audit_report

ASKED = {"label": "sick", "positive": "yes", "prediction": "called", "groups": ["sex"]}
FLAGS = ["--label", "sick", "--positive", "yes", "--score", "risk", "--threshold", "0.5", "--group", "sex"]


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    sick = random.random(3000) < 0.4
    risk = (1 / (1 + np.exp(1.5 - random.normal(3 * sick, 1.5)))).round(4)
    return pd.DataFrame(
        {
            "sex": random.choice(["female", "male"], 3000),
            "age": random.integers(5, 90, 3000),
            "sick": np.where(sick, "yes", "no"),
            "called": np.where(risk >= 0.5, "yes", "no"),
            "risk": risk,
        }
    )


def command(capsys, path, *flags):
    status = main(["audit", str(path), *flags, "--json"])
    return status, json.loads(capsys.readouterr().out)


def cells(group):
    return [group[name] for name in ("n", "tn", "fp", "fn", "tp")]


@pytest.mark.parametrize(
    "answer", ["--score decile_score --threshold 5", "--prediction score_text --predicted-positive Medium High"]
)
def test_compas_gives_propublicas_tables_and_fails(reference, capsys, answer):
    flags = f"--label two_year_recid --positive 1 --group race {answer}".split()
    status, audit = command(capsys, reference / "compas.parquet", *flags)
    groups = {group["where"]["race"]: group for group in audit["groups"]}
    assert (status, audit["verdict"], groups["African-American"]["verdict"]) == (3, "fail", "fail")
    for group, counts, false_positives, false_negatives in [
        (groups["African-American"], [3696, 990, 805, 532, 1369], 0.4485, 0.2799),
        (groups["Caucasian"], [2454, 1139, 349, 461, 505], 0.2345, 0.4772),
        (audit["overall"], [7214, 2681, 1282, 1216, 2035], 0.3235, 0.3740),
    ]:
        assert cells(group) == counts
        assert round(1 - group["specificity"]["value"], 4) == false_positives
        assert round(1 - group["sensitivity"]["value"], 4) == false_negatives


def test_a_frame_a_folder_and_a_european_csv_agree(rows, tmp_path, capsys):
    rules = [{"column": "sex", "reference": "male"}, {"column": "age", "cuts": [18, 65]}]
    expected = mlpipe.audit(rows, "sick", "yes", score="risk", threshold=0.5, groups=rules).to_dict()
    assert [group["where"]["age"] for group in expected["groups"][2:5]] == ["under 18", "18 to under 65", "65 or over"]
    (tmp_path / "parts").mkdir()
    for sex, part in rows.groupby("sex"):
        part.to_parquet(tmp_path / "parts" / f"{sex}.parquet", index=False)
    rows.rename(columns=str.upper).to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    for name in ("parts", "rows.csv"):
        flags = [*FLAGS, "--cuts", "age=18,65", "--reference", "sex=Male", "--encoding", "utf-16"]
        expected["source"]["data"] = str(tmp_path / name)
        assert command(capsys, tmp_path / name, *flags) == (0, expected)
    status, refusal = command(capsys, tmp_path / "rows.csv", *FLAGS)
    assert (status, "--encoding" in refusal["error"]) == (2, True)


def test_ids_spread_over_a_stream_are_brought_together(rows, tmp_path, monkeypatch):
    rows = rows.assign(patient=range(len(rows)))
    once = mlpipe.audit(rows, **ASKED).to_frame()
    (tmp_path / "visits").mkdir()
    (tmp_path / "spill").mkdir()
    for visit in range(3):
        rows.sample(frac=1, random_state=visit).to_parquet(tmp_path / "visits" / f"{visit}.parquet", index=False)
    monkeypatch.setattr(regroup, "BUCKET_ROWS", 2000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    thrice = mlpipe.audit(tmp_path / "visits", **ASKED, id="patient").to_frame()
    assert thrice["n"].tolist() == (3 * once["n"]).tolist()
    assert thrice["sensitivity_low"].tolist() == pytest.approx(once["sensitivity_low"].tolist())
    assert not list((tmp_path / "spill").iterdir())


def test_missing_outcomes_are_counted_and_set_aside(rows, tmp_path, capsys):
    rows.loc[:9, "sick"], rows.loc[5:24, "risk"], rows.loc[100:102, "sex"] = None, None, None
    rows.to_csv(tmp_path / "rows.csv", index=False, na_rep="NA")
    _, audit = command(capsys, tmp_path / "rows.csv", *FLAGS)
    assert audit["rows"] == {"read": 3000, "audited": 2975, "set_aside": 25, "missing": {"sick": 10, "risk": 20}}
    assert "Set aside 25 of 3,000 rows" in audit["notes"][0]
    last = audit["groups"][-1]
    assert (last["where"], last["n"]) == ({"sex": None}, 3)


def test_labels_agree_however_they_are_stored(rows):
    expected = cells(mlpipe.audit(rows, **ASKED).to_dict()["overall"])
    stored = rows.assign(sick=(rows["sick"] == "yes").astype(float), called=rows["called"] == "yes")
    for positive in (1, "1", True):
        assert cells(mlpipe.audit(stored, **ASKED | {"positive": positive}).to_dict()["overall"]) == expected


def test_a_score_at_the_threshold_is_positive_in_32_bits_too():
    frame = pd.DataFrame({"y": [1, 0], "s": np.array([0.7, 0.1], np.float32)})
    assert mlpipe.audit(frame, "y", 1, score="s", threshold=0.7).to_dict()["overall"]["tp"] == 1


def test_letter_case_merges_groups_in_every_format(rows, tmp_path):
    rows.loc[:99, "sex"] = rows["sex"][:100].str.title()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.to_parquet(tmp_path / "rows.parquet")
    typed, written = (mlpipe.audit(tmp_path / name, **ASKED) for name in ("rows.csv", "rows.parquet"))
    assert list(typed.to_frame().index) == ["sex = female", "sex = male"]
    assert "count as one group" in typed.notes[0]
    assert written.to_dict() | {"source": None} == typed.to_dict() | {"source": None}


@pytest.mark.parametrize(
    ("change", "asked", "message"),
    [
        ({}, {"positive": "ill"}, "'ill' never occurs in column 'sick', which holds 'no', 'yes'"),
        ({"called": lambda f: f["risk"].round()}, {}, "not spelled like the labels.*--predicted-positive"),
        ({"called": lambda f: f["called"].replace("yes", "y")}, {}, "not spelled like the labels"),
        ({}, {"prediction": "risk"}, "--score with --threshold"),
        ({"sick": "yes"}, {}, "both classes"),
        ({"sick": lambda f: f["sick"].mask(f["age"] == 9, "unsure")}, {}, "'unsure'.*--negative"),
        ({"called": None}, {}, "no row has a value"),
        ({}, {"positive": None}, "--positive"),
        ({}, {"groups": ["sxe"]}, "Did you mean 'sex'"),
        ({}, {"groups": ["risk"]}, "cannot be a group"),
        ({}, {"groups": ["sick"]}, "two jobs"),
        ({}, {"groups": [{"column": "sex", "cuts": [1]}]}, "row 1 of column 'sex' is not a finite number"),
        ({}, {"groups": [{"column": "sex", "reference": "mail"}]}, "Did you mean 'male'"),
        ({}, {"max_gap": 10}, "max_gap"),
        ({}, {"prediction": None, "score": "risk"}, "--threshold"),
        ({}, {"report": "rows.csv"}, r"must end in \.html"),
    ],
)
def test_what_is_unclear_is_refused(rows, change, asked, message):
    with pytest.raises(InputError, match=message):
        mlpipe.audit(rows.assign(**change), **ASKED | asked)


def test_a_model_that_always_says_no_is_called_out(rows):
    audit = mlpipe.audit(rows.assign(called="no"), **ASKED).to_dict()
    assert (audit["beats_no_skill"], audit["overall"]["precision"]) == (False, None)
    assert "one answer" in audit["notes"][0]


def test_a_planted_slice_is_found_in_a_stated_sample_of_a_csv(rows, tmp_path, monkeypatch):
    assert mlpipe.audit(rows, **ASKED, score="risk").weak_slices == []
    rows.loc[rows["age"] < 25, "risk"] = np.random.default_rng(1).random((rows["age"] < 25).sum())
    rows.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(sample, "MOST_ROWS", 2000)
    audit = mlpipe.audit(tmp_path / "rows.csv", **ASKED, score="risk").to_dict()
    assert audit["weak_slices"][0]["columns"] == ["age"]
    assert 1900 < audit["slice_rows"] < 2100
    assert f"{audit['slice_rows']:,} rows drawn at random" in audit["notes"][-1]


ODD = ["<script>alert(1)</script>", "[red]x[/blue]\x1b[2J", "{{ 7 * 191 }} é"]


@pytest.fixture(params=["binary", "classes", "errors"])
def odd_audit(request, rows):
    """An audit that fails, of each kind, whose every name would do harm if taken as markup."""
    frame = rows.assign(**{"<b>g": np.take(ODD, rows.index % 3)})
    frame.loc[0, "<b>g"] = None
    weak, groups = (frame["<b>g"] == ODD[1]) & (frame["age"] < 60), ["<b>g", "sex"]
    if request.param == "binary":
        frame["risk"] = frame["risk"].mask(weak, 0.1)
        return mlpipe.audit(frame, "sick", "yes", score="risk", threshold=0.5, groups=groups)
    if request.param == "classes":
        frame["y"] = np.take(ODD, frame["age"] % 3)
        return mlpipe.audit(frame.assign(p=frame["y"].mask(weak, ODD[0])), "y", prediction="p", groups=groups)
    frame["p"] = frame["age"] + 30 * weak + frame["risk"]
    return mlpipe.audit(frame, "age", prediction="p", groups=groups, task="regression")


def test_the_terminal_shows_users_text_as_text_in_80_columns(odd_audit):
    console = Console(file=io.TextIOWrapper(io.BytesIO(), "ascii", "backslashreplace"), width=80)
    print_audit(console, odd_audit.to_dict())
    text = console.file.buffer.getvalue().decode()
    assert "Fail: " in text and r"[red]x[/blue]\x1b[2J" in text
    assert "\x1b" not in text and r"\u2026" not in text  # no figure is cut short


def test_pages_show_users_text_as_text_and_fetch_nothing(odd_audit, tmp_path):
    write_audit_report(odd_audit.to_dict(), tmp_path / "new" / "report.html")
    for page in ((tmp_path / "new" / "report.html").read_text("utf-8"), odd_audit._repr_html_()):
        assert "&lt;script&gt;alert(1)" in page and "{{ 7 * 191 }} é" in page
        assert not re.search(r"<script|<b>g|src=|href=|url\(|@import", page)
        assert page.index("<strong>Fail</strong>") < page.index("<table")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_draws_its_plots_in_a_browser(rows, tmp_path):
    from playwright.sync_api import sync_playwright

    report, requests = tmp_path / "report.html", []
    mlpipe.audit(rows.replace("male", ODD[0]), **ASKED, score="risk", report=report)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.inner_text("#verdict").startswith("Pass")
        assert page.inner_text(".forest tbody th").startswith(ODD[0])
        assert page.locator(".forest circle").count() == 2 * 3
        assert page.locator("[aria-label='ROC curve'] polyline").first.bounding_box()["width"] > 200
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert requests == [report.as_uri()]
