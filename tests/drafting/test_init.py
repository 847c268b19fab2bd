import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlpipe
from mlpipe.cli.main import main
from mlpipe.data.project import load_project
from mlpipe.errors import InputError


def test_the_command_writes_a_contract_and_says_why(tmp_path, people, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people.to_parquet("data.parquet")
    call = ["init", "data.parquet", "--out", "contracts/care.yaml", "--target", "SICK", "--group", "age"]
    assert main(call) == 0
    printed, project = capsys.readouterr().out, load_project("contracts/care.yaml")
    assert "positive: yes  (a guess" in printed
    assert "Likely groups, suggested in comments: sex" in printed
    contract = project.contract
    assert (contract.name, contract.data, contract.target, contract.positive) == (
        "care",
        "../data.parquet",
        "sick",
        "yes",
    )
    assert [(rule.column, rule.cuts) for rule in contract.fairness.groups] == [("age", (40, 65))]
    assert list(contract.features) == ["sex", "plan"]

    project.path.write_text("edited")
    assert main(call) == 2
    assert project.path.read_text() == "edited"
    assert main([*call, "--force"]) == 0
    assert project.path.read_text() == project.text
    assert main([*call, "--force", "--out", "data.parquet"]) == 2


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_types(tmp_path, people, ending):
    random, rows = np.random.default_rng(1), len(people)
    columns = {
        "integer": random.integers(0, 50, rows),
        "number": random.normal(size=rows),
        "boolean": random.random(rows) < 0.5,
        "datetime": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D"),
        "text": [" ".join(random.choice(list("abcdefgh"), 8)) for _ in range(rows)],
        "vector": random.normal(size=(rows, 3)).tolist(),
        "items": [random.choice(["milk", "eggs"], size).tolist() for size in random.integers(1, 4, rows)],
        "category": random.choice(["007", "12", "13"], rows),
    }
    frame = people.assign(**columns, zip_code=random.integers(10_000, 10_050, rows), sick=people.sick == "yes")
    getattr(frame, f"to_{ending}")(tmp_path / f"a.{ending}", index=False)
    contract = mlpipe.init(tmp_path / f"a.{ending}", tmp_path / "a.yaml", target="sick").contract
    assert [contract.features[name].type for name in [*columns, "zip_code"]] == [*columns, "category"]
    assert contract.positive is True


def test_useless_columns_are_left_out_with_the_reason(draft, people):
    rows = np.arange(len(people))
    shuffled = np.random.default_rng(0).permutation(rows)
    frame = people.assign(n=rows, m=shuffled + 500, ref=[f"r{row}" for row in rows], one=1, none=None, skip=rows % 7)
    frame = frame.assign(patient_id=rows // 3, nested=[{"a": 1}] * len(rows), flag=np.where(rows % 2, 1, np.nan))
    result = draft(frame.assign(income=shuffled**2 + 9), target="sick", ignore=["skip"])
    assert list(result.contract.features) == ["age", "sex", "plan", "flag", "income"]
    for reason in ("a row id", "nearly every row", "constant", "empty", "ignored", "an id that recurs", "'nested'"):
        assert reason in result.path.read_text()
        assert reason in str(result)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [([1, 1, 0], 1), (["Y", "Y", "N"], "Y"), (["ham", "ham", "spam"], "spam"), ([1, 1, 2], 2), (["1", "0", "NA"], 1)],
)
def test_the_positive_class_is_the_yes_like_or_else_the_rarer(draft, people, labels, positive):
    assert draft(people.assign(sick=labels * 200), target="sick").contract.positive == positive


def test_tasks(draft, people):
    assert draft(people, target="age").contract.task == "regression"
    three = draft(people.assign(sick=[1, 2, 3] * 200), target="sick").contract
    assert (three.task, three.positive, three.columns["sick"].type) == ("classification", None, "label")
    for task in ("clustering", "anomaly"):
        assert draft(people, task=task).contract.task == task
    log = people.assign(action=["a", "b"] * 300, propensity=0.5)
    assert draft(log, task="decision", target="age").contract.columns["age"].type == "number"


@pytest.mark.parametrize(
    ("change", "options", "advice"),
    [
        ({}, {"target": "sik"}, "no column 'sik'. Did you mean 'sick'"),
        ({}, {"target": None}, "--target"),
        ({}, {"task": "regresion"}, "Did you mean 'regression'"),
        ({}, {"task": "regression"}, "does not hold numbers"),
        ({}, {"positive": "yess"}, "never occurs .* Did you mean 'yes'"),
        ({}, {"groups": ["sick"]}, "Choose one"),
        ({}, {"time": "plan"}, "neither dates nor numbers"),
        ({"sick": "no"}, {}, "one class only"),
        ({"sick": ["yes"] * 2 + ["no"] * 598}, {}, r"yes \(2\): a class needs at least 5"),
        ({"sick": ["yes", "no"] * 5 + [None] * 590}, {}, "only 10 rows"),
        ({"sick": ["a", "b", "c"] * 200}, {"positive": "a"}, "is for two classes"),
        ({"sick": [f"c{row}" for row in range(600)]}, {}, "limit for classes"),
        ({"x": [f"she came in on day {row}" for row in range(600)]}, {"groups": ["x"]}, "free text"),
        ({"x": range(600)}, {"groups": ["x"]}, "like an id"),
        ({"x": ["03/04/2024", "05/04/2024"] * 300}, {}, "ambiguous.*pass --date-format"),
        ({"x": ["3/24/24", "5/4/24"] * 300}, {}, "two digits.*pass --date-format"),
        ({"x": ["1,234", "12"] * 300}, {}, "ambiguous.*pass --decimal"),
    ],
)
def test_refusals_give_advice(draft, people, change, options, advice):
    with pytest.raises(InputError, match=advice):
        draft(people.assign(**change), **{"target": "sick", **options})


def test_ten_rows_are_refused(draft, people):
    with pytest.raises(InputError, match=r"only 10 rows.*at least 20"):
        draft(people[:10], target="sick")


def test_what_settles_a_spelling_is_written_down(draft, people):
    shown = draft(people.assign(x=["25/04/2024", "05/04/2024"] * 300), target="sick").contract
    assert shown.columns["x"].format == "%d/%m/%Y"
    told = draft(people.assign(x=["3/4/24", "5/4/24"] * 300), target="sick", reading={"date_format": "%m/%d/%y"})
    assert (told.contract.reading.date_format, told.contract.columns["x"].type) == ("%m/%d/%y", "datetime")
    words = draft(people.assign(x=people.age.astype(str).mask(people.age > 80, "unknown")), target="sick").contract
    assert (words.columns["x"].type, words.columns["x"].missing_values) == ("integer", ("unknown",))


def test_a_large_sorted_folder_is_sampled_all_through(tmp_path):
    (tmp_path / "data").mkdir()
    for part in range(4):
        values = np.random.default_rng(part).random(100_000) * 100**part
        rare = np.arange(100_000) < (6 if part == 3 else 0)
        pq.write_table(pa.table({"x": values, "y": rare}), tmp_path / f"data/{part}.parquet")
    (tmp_path / "data/broken.parquet").write_text("half")
    result = mlpipe.init(tmp_path / "data", tmp_path / "a.yaml", target="y")
    assert "out of about 400,000" in str(result)
    assert "Not used: broken.parquet" in str(result)
    assert result.contract.columns["x"].maximum > 1e6
    assert result.contract.positive is True


AWKWARD = [
    "no",
    "010",
    "1e3",
    "null",
    "~",
    "a: b",
    "x # y",
    'q"\\',
    "a\nname: evil",
    "\u2028\x1b[0m",
    "<<",
    "_1",
    "é😀",
]


@given(st.lists(st.sampled_from([*AWKWARD, "k" * 1100]) | st.text(min_size=1), min_size=3, max_size=3))
def test_names_and_values_stay_text(draft, texts):
    feature, target, label = texts
    target, label = f"{target}_", f"{label}z" if label not in AWKWARD[:-4] else label
    if feature.strip().casefold() == target.strip().casefold() or label == "null":
        return
    table = {feature: np.arange(40) % 7, target: [label, "other", "other", "other"] * 10}
    contract = draft(table, target=target, positive=label).contract
    assert (list(contract.columns), contract.positive, contract.name) == ([feature, target], label.strip(), "model")
