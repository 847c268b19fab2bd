import json
import os
import resource
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest
from projects import Folder, patients

from mlpipe.cli.main import SUMMARIES, main
from mlpipe.contract.load import parse_contract
from mlpipe.contract.model import Contract
from mlpipe.data.project import load_project
from mlpipe.training.preflight import check_contract

HEAD = "name: m\ndata: incoming/\ntarget: ill\npositive: yes\n"
COLUMNS = "columns:\n  marker: {type: number}\n"


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "mlpipe", *map(str, arguments)], capture_output=True, text=True, **options
    )


def test_the_demo_from_nothing_to_a_champion_on_its_own_servers(tmp_path):
    done = command("demo", "--dir", tmp_path, "--rows", 8000, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["outcome"] == "promoted" and result["rows"] == {"read": 8000, "accepted": 7920, "quarantined": 80}
    assert result["audit"]["verdict"] in ("pass", "inconclusive")
    lines = {line["algorithm"]: line for line in result["candidates"]}
    assert len(lines) >= 8 and lines["logistic_regression"]["failures"][0]["where"] == {"age": "under 18"}
    for line in lines.values():
        assert line["metrics"]["roc_auc"] > 0.7 and line["rows_used"] > 5000 and line["model_bytes"] > 0
        assert line["robustness"]["missing"] > 0 and line["importance"][0]["column"].startswith("marker")
        assert all(group["sensitivity"]["low"] < group["sensitivity"]["high"] for group in line["groups"])
    assert len(result["learning_curve"]["overall"]["points"]) == 4
    assert "synthetic" in Path(result["report"]).read_text("utf-8")
    said = done.stderr.splitlines()
    assert "Dask dashboard: http://127.0.0.1:" in done.stderr and all(line[5:9] == " s  " for line in said[1:]), said

    contract, scored = tmp_path / "screening.yaml", tmp_path / "scored.csv"
    assert json.loads(command("run", contract, "--json").stdout)["outcome"] == "unchanged"
    assert json.loads(command("status", contract, "--json").stdout)["champion"] == result["champion"]
    assert (
        "60 of them break the contract" in command("predict", contract, tmp_path / "incoming", "--out", scored).stdout
    )
    assert len(pd.read_csv(scored)) == 8000


def test_the_terminal_tells_the_story_and_the_exit_status_the_outcome(folder, capsys):
    frame = patients(900).assign(sex=lambda own: own.sex.replace("male", "[red]\x1b[2Jm"))
    path = str(folder.add("a", frame).path)
    assert main(["check", path]) == 0 and main(["run", path]) == 0
    shown = capsys.readouterr().out
    places = [shown.index(words) for words in ("Leaderboard", "Sensitivity", "Promoted. Version 1", "mlpipe predict")]
    assert places == sorted(places) and "[red]\\x1b[2Jm" in shown
    folder.add("b", frame.drop(columns="marker"))
    assert main(["check", path]) == 3 and main(["run", path]) == 3 and main(["status", path]) == 0
    assert capsys.readouterr().out.count("b.parquet: it has no column 'marker'") == 3
    assert main(["rollback", path]) == 2 and main(["promote", path, "1"]) == 2 and main(["clean", path]) == 0


def test_a_name_that_the_terminal_cannot_spell_does_not_crash_it(tmp_path):
    patients(200).assign(sex=["é", "男"] * 100, said=lambda own: own.ill).to_parquet(tmp_path / "a.parquet")
    options = ["--label", "ill", "--positive", "yes", "--prediction", "said", "--group", "sex"]
    done = command("audit", tmp_path / "a.parquet", *options, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and r"\u7537" in done.stdout


@pytest.mark.parametrize("name", ["", *SUMMARIES])
def test_help_imports_nothing_heavy(name):
    script = f"import sys, atexit; atexit.register(lambda: print(*sys.modules)); sys.argv[1:] = '{name} --help'.split()"
    said = subprocess.run(
        [sys.executable, "-c", f"{script}; from mlpipe.cli.main import main; main()"], capture_output=True, text=True
    )
    assert "usage: mlpipe" in said.stdout and not {"numpy", "pydantic", "rich", "fsspec"} & set(said.stdout.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "colums: {}", "line 5: colums: unknown key. Did you mean 'columns'?"),
        (
            HEAD + COLUMNS + "  age: {type: integr}",
            "line 7: columns.age.type: 'integr' is not known. Did you mean 'integer'",
        ),
        (
            HEAD + COLUMNS + "fairness:\n  groups:\n    - {column: a, cut: [1]}",
            "line 9: fairness.groups.0.cut: unknown key",
        ),
        (HEAD + COLUMNS + "target: other", "line 7: found duplicate key"),
        (HEAD + COLUMNS + "  markr: {type: number}", "line 7: columns.markr: no file has a column 'markr'"),
        (
            HEAD.replace("ill", "il") + COLUMNS,
            "line 3: target: no file has a column 'il' (looked in a.parquet). Did you",
        ),
        (HEAD.replace("yes", "1") + COLUMNS, "line 4: positive: 1 never occurs in 'ill'"),
        (HEAD.replace("incoming", "gone") + COLUMNS, "gone does not exist"),
        (
            HEAD + COLUMNS + "algorithms: [svn]",
            "line 7: algorithms.0: 'svn' is not for classification. Did you mean 'svm'",
        ),
        (
            HEAD + COLUMNS + "parameters: {svm: {gama: 1}}",
            "parameters.svm.gama: unknown parameter. Did you mean 'gamma'",
        ),
        (HEAD + COLUMNS + "floors: {roc_auc: 80}", "line 7: floors.roc_auc: roc_auc runs from 0 to 1"),
        (HEAD + COLUMNS + "fairness: {max_gap: 10%}", "fairness.max_gap: write a plain number, such as 0.1"),
        (HEAD + COLUMNS + "metric: rmse", "line 7: metric: 'rmse' is not a metric of this task"),
        (HEAD + COLUMNS + "retrain: {every: soon}", "line 7: retrain.every: write a whole number and a unit"),
        (HEAD + COLUMNS + "  ill: {type: label, feature: true}", "cannot also be a feature"),
        (HEAD + COLUMNS + "expectations: [{type: expect_nothing}]", "must name a Great Expectations expectation"),
        (
            HEAD
            + COLUMNS
            + "expectations: [{type: expect_column_values_to_be_null, column: marker, row_condition: a}]",
            "not allowed",
        ),
        (HEAD + COLUMNS + "seed: !!python/object/apply:os.getcwd []", "line 7: could not determine a constructor"),
        (HEAD.replace("name: m", "name: ../m") + COLUMNS, "line 1: name: use up to 100 letters"),
        ("", "holds no `key: value` lines"),
    ],
)
def test_a_wrong_contract_gets_one_message_before_anything_starts(tmp_path, capsys, text, message):
    folder = Folder(tmp_path).add("a", patients(100))
    folder.path.write_text(text)
    assert main(["run", str(folder.path), "--json"]) == 2
    said = capsys.readouterr()
    assert message in said.err and len(said.err.splitlines()) == 1 and message in json.loads(said.out)["error"]
    assert not (tmp_path / ".mlpipe" / "logs").exists()


def test_codes_in_a_contract_stay_text():
    contract = parse_contract(HEAD + "columns:\n  2020: {type: category, values: [010, no, NO, 2020-01-01, 7]}")
    assert contract.positive == "yes" and contract.columns["2020"].values == ("010", "no", "NO", "2020-01-01", 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 100_000, "nest 12 levels"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30)), "200,000 values"),
        ("#" * 3_000_000, "2,000,000 bytes"),
    ],
    ids=["nesting", "aliases", "size"],
)
def test_a_contract_past_a_limit_is_refused_within_small_caps(tmp_path, text, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10,) * 2)

    (tmp_path / "c.yaml").write_text(text)
    done = command("run", tmp_path / "c.yaml", preexec_fn=cap)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": "patient", "positive": None}, "over 200 classes"),
        ({"fairness": {"groups": ["patient"]}}, "cannot be a group"),
    ],
)
def test_data_past_a_limit_is_refused_before_any_training(folder, changes, message):
    result = folder.contract(**changes).add("a", patients(5000)).run()
    assert (result["outcome"], result["candidates"]) == ("blocked", []) and message in result["reason"]


def test_the_example_contracts_and_the_schema_are_current():
    folder = files("mlpipe.data_contracts")
    examples = [file for file in folder.iterdir() if file.name.endswith(".yaml")]
    assert examples
    for file in examples:
        check_contract(load_project(file).contract)
    assert json.loads((folder / "contract.schema.json").read_text()) == Contract.model_json_schema()
