from pathlib import Path

import pandas as pd
import pytest

import mlpipe
from mlpipe.contract.load import parse_contract
from mlpipe.data.project import load_project
from mlpipe.errors import InputError
from mlpipe.training.preflight import check_contract

ROWS = range(120)


@pytest.mark.parametrize("name", ["segments", "baskets", "payments", "offers"])
def test_the_examples_are_valid(name):
    check_contract(load_project(Path(mlpipe.__file__).parents[1] / f"data_contracts/{name}.yaml").contract)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: clustering\ntarget: y", "no use for this"),
        ("task: anomaly\nclustering: {k: 3}", "is for `task: clustering`"),
        ("task: anomaly\ntarget: y", "Add `positive:`"),
        ("task: association\nassociation: {item: item}", "name the column of baskets"),
        ("task: decision\ntarget: y", "Add `decision:"),
        ("task: decision\ntarget: y\ndecision: {action: a}", "both the action and the propensity"),
    ],
)
def test_what_a_task_lacks_is_named(text, message):
    with pytest.raises(InputError, match=message):
        check_contract(parse_contract(f"name: m\ndata: d\ncolumns: {{x: {{type: number}}}}\n{text}", "contract"))


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"a": [n // 3 for n in ROWS], "b": list("xyz") * 40}, {}, ("a", "b", "category")),
        (
            {"InvoiceNo": [n // 3 for n in ROWS], "item_price": 1.5, "ProductID": [7, 8, 9] * 40},
            {},
            ("InvoiceNo", "ProductID", "category"),
        ),
        (
            {"a": [n // 3 for n in ROWS], "b": list("xyz") * 40, "c": 1},
            {"id": "a", "item": "b"},
            ("a", "b", "category"),
        ),
        ({"order": ROWS, "items": ["milk,tea", "tea,jam,milk", "jam"] * 40}, {}, (None, "items", "items")),
    ],
)
def test_baskets_and_items_are_guessed(tmp_path, columns, options, expected):
    pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)
    contract = mlpipe.init(tmp_path / "rows.csv", tmp_path / "c.yaml", task="association", **options).contract
    check_contract(contract)
    assert (contract.id, *next((name, own.type) for name, own in contract.features.items())) == expected


def test_a_log_without_propensities_is_not_drafted(tmp_path):
    pd.DataFrame({"x": ROWS, "action": ["a", "b"] * 60, "y": [0, 0, 1] * 40}).to_csv(tmp_path / "rows.csv")
    with pytest.raises(InputError, match="--propensity"):
        mlpipe.init(tmp_path / "rows.csv", tmp_path / "c.yaml", task="decision", target="y")
