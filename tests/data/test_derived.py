import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from manual import write_example
from projects import Folder

import mlpipe
from mlpipe.contract.columns import Reading
from mlpipe.contract.load import ContractError
from mlpipe.data.derived import cast_for
from mlpipe.errors import FileError
from mlpipe.training.preflight import check_contract

COLUMNS = {
    "a": {"type": "number"},
    "n": {"type": "integer"},
    "day": {"type": "datetime"},
    "site": {"type": "category"},
}


def contract_with(tmp_path, derived, source="", columns=COLUMNS):
    (tmp_path / "f.py").write_text(source)
    return Folder(tmp_path).contract(columns=columns, derived=derived).project.contract


def computed(contract, **cells):
    check_contract(contract)
    cast = cast_for(contract, pa.table(cells), ["x"], Reading())
    return cast.table["x"].to_pylist(), np.flatnonzero(cast.unreadable.get("x", [])).tolist()


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("a - avg(a)", "aggregates are not allowed"),
        ("lag(a) OVER ()", "other rows"),
        ("a + (SELECT 1)", "other rows"),
        ("a FROM other", "one expression"),
        ("a, n", "one expression"),
        ("a * random()", "random number"),
        ("year(NOW()) - a", "clock"),
        ("date_diff('day', day, current_date)", "clock"),
        ("year(age(day))", "clock"),
        ("(ill = 'yes')::int", "'ill' is not known when"),
        ("(ILL = 'yes')::int", "'ill' is not known when"),
        ("sight", "Did you mean 'site'"),
        ("x + 1", "not derived yet"),
        ("a +", "not a DuckDB expression"),
        ("sqr(a)", "sqr"),
        ("day - day", "date_diff"),
    ],
)
def test_a_wrong_expression_is_named(tmp_path, sql, cause):
    with pytest.raises(ContractError, match=f"derived.x.sql: .*{cause}"):
        check_contract(contract_with(tmp_path, {"x": {"sql": sql, "type": "number"}}))


@pytest.mark.parametrize(
    ("sql", "values", "failed"),
    [
        ("ln(a)", [0, None, None], [1]),
        ("1 / a", [1, None, None], [1]),
        ("1 / nullif(a, 0) -- a comment", [1, None, None], []),
        ("N // 10", [2, 3, 4], []),
        ("n * 1.5", [37.5, 45, 73.5], []),
        ("list_sum(list_transform([n, 1], lambda v: v * 2))", [52, 62, 100], []),
        ("CASE site WHEN 'north' THEN 1 ELSE 0 END", [1, 0, 0], []),
    ],
)
def test_expressions(tmp_path, sql, values, failed):
    contract = contract_with(tmp_path, {"x": {"sql": sql, "type": "number"}})
    assert computed(contract, a=["1", "0", ""], n=[25, 30, 49], site=["north", "south", None]) == (values, failed)


@pytest.mark.parametrize(("monotone", "cause"), [(None, "could undo"), ("decreasing", "other way"), ("increasing", "")])
def test_a_feature_cannot_undo_a_monotone_column(tmp_path, monotone, cause):
    columns = COLUMNS | {"a": {"type": "number", "monotone": "decreasing"}}
    contract = contract_with(tmp_path, {"x": {"sql": "n / a", "type": "number", "monotone": monotone}}, "", columns)
    if cause:
        with pytest.raises(ContractError, match=cause):
            check_contract(contract)
    else:
        assert computed(contract, a=[2], n=[6]) == ([3], [])


def test_a_function_fails_only_the_rows_that_it_raises_for(tmp_path):
    derived = {"x": {"python": "f.py:f", "from": ["cell"], "with": {"base": 2}, "type": "number"}}
    source = "def f(rows, base):\n    return rows.cell.sort_values().map(lambda cell: int(cell, base))"
    contract = contract_with(tmp_path, derived, source)
    assert computed(contract, cell=["11", "two", "10", "1"]) == ([3, None, 2, 1], [1])
    with pytest.raises(FileError, match=r"(?s)ValueError.*f\.py\", line 2"):
        computed(contract, cell=["one", "two"])


@pytest.mark.parametrize("listed", [{}, {"blob": {"type": "text", "feature": False}}])
def test_bytes_reach_a_function_as_they_are(tmp_path, listed):
    derived = {"x": {"python": "f.py:f", "from": ["blob"], "type": "integer"}}
    contract = contract_with(tmp_path, derived, "def f(rows):\n    return rows.blob.map(len)", COLUMNS | listed)
    assert computed(contract, blob=[b" \xff ", b"\xff" * 2_000_000]) == ([3, 2_000_000], [])


def test_a_definition_ignores_code_that_the_function_does_not_reach(tmp_path):
    def definition(source):
        contract = contract_with(tmp_path, {"x": {"python": "f.py:f", "from": ["a"], "type": "number"}}, source)
        return contract.code["f.py:f"].definition

    source = "K = 1\ndef g(a): return a + K\ndef f(rows): return g(rows.a)\ndef other(): return 5\n"
    assert definition(source) == definition(source.replace("5", "6  # changed"))
    assert len({definition(source.replace(*change)) for change in [("", ""), ("1", "2"), ("+", "-")]}) == 3


def visits(rows, seed=0):
    random = np.random.default_rng(seed)
    height, bmi, drugs = random.uniform(150, 200, rows), random.uniform(18, 40, rows), random.integers(0, 5, rows)
    return pd.DataFrame(
        {
            "weight_kg": bmi * (height / 100) ** 2,
            "height_cm": height,
            "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(random.integers(0, 18_000, rows), "D"),
            "seen": pd.Timestamp("2024-06-01"),
            "prescription": [json.dumps(["drug"] * count) for count in drugs],
            "ill": np.where(bmi + 2 * drugs + random.normal(size=rows) > 33, "yes", "no"),
        }
    )


def test_the_manuals_example(folder):
    frame = visits(1500)
    frame.loc[3, "weight_kg"], frame.loc[5, "prescription"] = 900, "none"
    write_example("derived-features.md", folder).add("a", frame)
    result = folder.run()
    assert result["outcome"] == "promoted" and result["test"]["metrics"]["roc_auc"]["value"] > 0.98
    assert len({group["where"]["age"] for group in result["audit"]["groups"] if group["where"]}) == 2
    quarantine = pd.read_parquet((folder.project.storage / "quarantine.parquet").url)
    assert quarantine.rules_broken.tolist() == ["bmi must be at most 80", "drugs cannot be computed from this row"]
    assert quarantine.prescription[1] == "none" and float(quarantine.bmi[0]) > 80

    def results():
        return {file: file.stat().st_mtime_ns for file in (folder.project.local / "derived").rglob("*.arrow")}

    before = results()
    folder.path.write_text(folder.path.read_text().replace("(height_cm / 100) ^ 2", "(height_cm / 101) ^ 2"))
    again = folder.run()
    assert results() == before != {}
    assert "it uses bmi" in again["previous_champion"]["misfit"] and again["split"]["rows"] == result["split"]["rows"]

    (folder.root / "features.py").unlink()
    scored = mlpipe.predict(folder.path, frame[:200].drop(columns=["born", "seen"]), explain=True)
    assert (scored.prediction == scored.ill).mean() > 0.9 and "bmi = " in scored.reasons[0]
    assert scored.problems.dropna().to_dict() == dict(zip([3, 5], quarantine.rules_broken, strict=True))
