"""What the terminal says is true of the contract, and can be read in one way only."""

import subprocess
import sys

import numpy as np
import pandas as pd
from projects import CONTRACT, Folder, useless_for_women
from rich.console import Console

import mlpipe
from mlpipe.cli.tables import monitoring_table
from mlpipe.cli.up import what_runs


def test_a_block_names_monotone_columns_as_the_reason_for_no_repair(folder):
    columns = CONTRACT["columns"] | {"marker": {"type": "number", "monotone": "increasing"}}
    reason = folder.contract(columns=columns).add("a", useless_for_women(2000)).run()["reason"]
    assert "cannot keep a column monotone" in reason and "switched off" not in reason


def test_up_says_what_is_scheduled(tmp_path):
    folder = Folder(tmp_path)
    served, warning = what_runs(str(folder.path))
    assert "score-new" not in served and "not retrained on a schedule" in warning
    folder.contract(retrain={"every": "1h"}, scoring={"data": "new/", "out": "scored/", "every": "1h"})
    assert what_runs(str(folder.path)) == ["Serving train/model, retrain/model, score/model, score-new/model."]


def test_a_group_of_missing_values_is_named_in_a_readable_sentence():
    frame = pd.DataFrame({"y": np.arange(41) % 2, "sex": ["f", "f", "m", "m"] * 10 + [None]})
    sentence = mlpipe.audit(frame.assign(said=frame.y), "y", 1, "said", groups=["sex"], slices=False).sentence
    assert "a gap of any size for the rows where sex is missing, and a verdict needs" in sentence
    assert "Unproven: sex is missing; sex = " in sentence


def test_a_monitored_group_fits_one_line_of_80_columns():
    figure = {"value": 0.84, "low": 0.79, "high": 0.88}
    rates = {"selection_rate": figure, "sensitivity": figure, "specificity": figure}
    group = {"name": "Marital = separated", "n": 20_000, "labelled": 0, "basis": "estimated", **rates}
    console = Console(width=80, record=True)
    console.print(monitoring_table([group], list(rates)))
    last = console.export_text().splitlines()[-1]
    assert last.split() == ["Marital", "=", "separated", "20,000", "0", *["84%", "79-88"] * 3, "estimated"]


def test_printing_a_result_imports_nothing_that_would_slow_an_idle_run():
    code = "import sys, mlpipe.cli.results; print({'numpy', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
