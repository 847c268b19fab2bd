"""Great Expectations on the user's own frame is the reference for every expectation that is passed through."""

import subprocess
import sys
from dataclasses import replace

import great_expectations as gx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from great_expectations.data_context import project_manager
from great_expectations.expectations.registry import (
    get_expectation_impl,
    list_registered_expectation_implementations,
)
from projects import CONTRACT, Folder, patients

import mlpipe
from mlpipe.contract.columns import Column, Reading
from mlpipe.data import expectations
from mlpipe.data.dataset_rules import outlying_rows
from mlpipe.data.expectation_kinds import KINDS, REFUSED
from mlpipe.data.expectations import failing_rows
from mlpipe.data.rules import column_rules, compile_rules
from mlpipe.errors import InputError
from mlpipe.io.cast import conform
from mlpipe.model.model import dump_model, load_model
from mlpipe.model.problems import problems
from mlpipe.model.row_expectations import row_expectations
from mlpipe.tracking.lookup import find_model
from mlpipe.training.preflight import check_contract

ROWS = 600
TYPES = {
    "category": ["site", "home", "code", "code2", "rare", "rare2", "serial", "day"],
    "number": ["marker", "noise", "wide", "skewed"],
    "integer": ["age", "count", "rest"],
    "boolean": ["smokes"],
    "datetime": ["seen", "left", "zoned"],
    "text": ["note"],
}
COLUMNS = {name: {"type": kind} for kind, names in TYPES.items() for name in names}


def own_frame():
    random, frame = np.random.default_rng(0), patients(ROWS)

    def some(values, share):
        return pd.Series(values).where(random.random(ROWS) < share)

    code, count = random.integers(1, 4, ROWS), random.integers(0, 11, ROWS)
    seen, rare = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 60, ROWS), "D"), some(code, 0.1)
    return frame.assign(
        ill=frame.ill.str.title(),
        home=frame.site.where(random.random(ROWS) < 0.97, "abroad"),
        code=code,
        code2=np.where(random.random(ROWS) < 0.9, code, 7),
        rare=rare,
        rare2=rare.where(rare != 3, 2),
        serial=np.arange(ROWS),
        day=some(seen.strftime("%Y-%m-%d"), 0.9).replace("2024-01-05", "soon"),
        wide=some(1000 * random.standard_t(2, ROWS), 0.9),
        skewed=random.exponential(size=ROWS),
        age=random.integers(5, 105, ROWS),
        count=count,
        rest=np.minimum(10 - count, 9),
        smokes=random.random(ROWS) < 0.2,
        seen=seen,
        left=seen + pd.to_timedelta(random.integers(-1, 9, ROWS), "D"),
        zoned=seen.tz_localize("Asia/Tokyo"),
        note=some(random.choice(['{"a": 1}', '{"b": 2}', "[1, 2]"], ROWS), 0.8),
    )


def cases(kind, *arguments, **shared):
    return [{"type": f"expect_{kind}", **shared, **own} for own in arguments]


def on(*names):
    return [{"column": name} for name in names]


def pair(a, b, **more):
    return {"column_A": a, "column_B": b, **more}


def listing(*lists):
    return [{"column_list": names.split()} for names in lists]


SETS = [
    {"column": column, "value_set": values}
    for column, sets in {
        "code": ([1, 2, 3], [3], [1, 2]),
        "rare": ([1, 2],),
        "site": (["north", "south", "east"], ["north"]),
        "ill": (["Yes", "No"], ["Yes"]),
        "count": (list(range(11)), [0, 1]),
        "smokes": ([True], [True, False]),
        "note": (["[1, 2]"],),
    }.items()
    for values in sets
]
HEADERS = list(own_frame())
CASES = [
    *(case for verb in ("be_in", "not_be_in") for case in cases(f"column_values_to_{verb}_set", *SETS)),
    *cases("column_values_to_not_be_in_set", {"column": "seen", "value_set": ["2024-01-05"]}),
    *(c for verb in ("be_in", "contain", "equal") for c in cases(f"column_distinct_values_to_{verb}_set", *SETS)),
    *cases("column_most_common_value_to_be_in_set", *SETS),
    *cases("column_values_to_be_null", *on("rare", "wide"), {"column": "rare", "mostly": 0.8}),
    *cases("column_values_to_not_be_null", *on("note", "age"), {"column": "note", "mostly": 0.9}),
    *cases("column_proportion_of_non_null_values_to_be_between", *on("rare", "wide"), min_value=0.5),
    *cases("column_proportion_of_unique_values_to_be_between", *on("serial", "code", "seen"), min_value=0.5),
    *cases("column_unique_value_count_to_be_between", *on("code", "code2", "ill", "rare"), max_value=3),
    *cases("column_values_to_be_unique", *on("serial", "age", "wide")),
    *cases("compound_columns_to_be_unique", *listing("serial code", "site code", "rare rare2")),
    *cases("column_values_to_be_between", *on("code", "count", "skewed", "rare", "wide"), min_value=1, max_value=2),
    *cases("column_values_to_be_between", *on("rare", "code2"), max_value=2, mostly=0.62),
    *cases("column_values_to_be_between", {"column": "seen", "min_value": "2024-01-10T00:00:00"}),
    *cases("column_values_to_be_between", {"column": "zoned", "min_value": "2024-01-10T00:00:00+09:00"}),
    *(
        case
        for name in ("min", "max", "mean", "median", "stdev")
        for case in cases(f"column_{name}_to_be_between", *on("code", "age", "rare"), min_value=0.5, max_value=3)
    ),
    *cases(
        "column_max_to_be_between", {"max_value": "2024-02-01T00:00"}, {"max_value": "2025-01-01T00:00"}, column="seen"
    ),
    *cases("column_mean_to_be_between", {"max_value": 0.1}, {"max_value": 0.3}, column="smokes"),
    *cases("column_sum_to_be_between", *on("code", "age"), max_value=5000),
    *cases(
        "column_quantile_values_to_be_between",
        *on("code", "age"),
        quantile_ranges={"quantiles": [0.5], "value_ranges": [[1, 3]]},
    ),
    *cases("column_value_z_scores_to_be_less_than", *on("code", "wide"), threshold=3, double_sided=True),
    *cases("column_values_to_not_be_outliers", *on("wide", "age"), {"column": "skewed", "mostly": 0.9}, mostly=0.99),
    *cases(
        "column_kl_divergence_to_be_less_than",
        {"column": "code", "partition_object": {"values": [1, 2, 3], "weights": [0.33, 0.33, 0.34]}},
        {"column": "code", "partition_object": {"values": [1, 2, 3], "weights": [0.9, 0.05, 0.05]}},
        {"column": "age", "partition_object": {"bins": [0, 55, 110], "weights": [0.5, 0.5]}},
        threshold=0.1,
    ),
    *cases(
        "column_pair_values_to_be_equal",
        *(pair(*names.split()) for names in ("site home", "code code2", "code count", "seen left", "rare rare2")),
        pair("rare", "rare2", mostly=0.9),
        pair("rare", "code", mostly=0.9),
        pair("rare", "code", mostly=0.9, ignore_row_if="either_value_is_missing"),
        pair("rare", "rare2", mostly=0.5, ignore_row_if="neither"),
    ),
    *cases("column_pair_values_a_to_be_greater_than_b", pair("left", "seen"), pair("count", "code", or_equal=True)),
    *cases("column_pair_values_to_be_in_set", pair("code", "ill", value_pairs_set=[[1, "Yes"], [2, "No"]])),
    *cases("multicolumn_values_to_be_equal", *listing("site home", "code code2 rare", "rare rare2")),
    *cases("multicolumn_values_to_be_equal", *listing("rare rare2"), mostly=0.9),
    *cases("select_column_values_to_be_unique_within_record", *listing("code count rest", "site home")),
    *cases("multicolumn_sum_to_equal", *listing("count rest", "count code"), sum_total=10),
    *cases("column_value_lengths_to_equal", *on("site", "age", "serial"), value=2),
    *cases("column_value_lengths_to_be_between", *on("site", "age", "note"), min_value=3, max_value=4),
    *(
        case
        for verb in ("match", "not_match")
        for end, patterns in {"": {"regex": "^(.0|north)$"}, "_list": {"regex_list": ["^n", "0$"]}}.items()
        for case in cases(f"column_values_to_{verb}_regex{end}", *on("site", "age", "serial"), **patterns)
    ),
    *cases("column_values_to_be_dateutil_parseable", *on("day")),
    *cases("column_values_to_match_strftime_format", *on("day"), strftime_format="%Y-%m-%d"),
    *cases("column_values_to_be_json_parseable", *on("note", "day")),
    *cases("column_values_to_match_json_schema", *on("note"), json_schema={"type": "object", "required": ["a"]}),
    *cases("column_to_exist", *on("age", "patient", "unwritten", "nowhere")),
    *cases("table_columns_to_match_set", {"column_set": HEADERS}, {"column_set": HEADERS[1:]}),
    *cases("table_columns_to_match_set", {"column_set": HEADERS[1:]}, {"column_set": ["unwritten"]}, exact_match=False),
    *cases("table_column_count_to_equal", {"value": len(HEADERS)}, {"value": len(HEADERS) - 1}),
    *cases("table_column_count_to_be_between", {"min_value": len(HEADERS)}, {"max_value": 5}),
    *cases("table_row_count_to_equal", {"value": ROWS}, {"value": ROWS - 1}),
    *cases("table_row_count_to_be_between", {"min_value": ROWS}, {"min_value": ROWS + 1}),
]


def reference(frame, configs):
    """For each, whether it holds and the rows that break it."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("own").add_dataframe_asset("own")
    batch = asset.add_batch_definition_whole_dataframe("own").get_batch({"dataframe": frame})
    for config in configs:
        arguments = {key: value for key, value in config.items() if key != "type"}
        found = batch.validate(get_expectation_impl(config["type"])(**arguments), result_format="COMPLETE")
        assert found.exception_info.get("raised_exception") is False, (config, found.exception_info)
        yield found.success, sorted(found.result.get("unexpected_index_list") or [])


def with_expectations(folder, configs):
    columns = COLUMNS | {"unwritten": {"type": "number"}}
    folder.contract(columns=columns, positive="Yes", expectations=configs, validation={"max_bad_rows": 1})
    check_contract(folder.project.contract)
    frame = own_frame()
    return folder.add("a", frame[:350]).add("b", frame[350:])


def test_every_kind_that_ships_is_compared_or_refused():
    assert set(list_registered_expectation_implementations()) == KINDS.keys() | REFUSED.keys()
    assert {case["type"] for case in CASES} == KINDS.keys()


def test_every_verdict_agrees(folder, sides_of):
    """As warnings, so that no rule's rows are lost to another."""
    validated, _ = sides_of(with_expectations(folder, [case | {"severity": "warning"} for case in CASES]))
    rules = compile_rules(validated.contract)[-len(CASES) :]
    expected = [success for success, _ in reference(own_frame(), CASES)]
    assert validated.rows["accepted"] == ROWS and 0.2 < np.mean(expected) < 0.8
    found = [rule not in validated.failed_rules for rule in rules]
    assert [case for case, ours, theirs in zip(CASES, found, expected, strict=True) if ours != theirs] == []


def test_the_same_rows_are_quarantined(folder, sides_of):
    by_row = [case for case in CASES if KINDS[case["type"]].is_by_row and "mostly" not in case]
    validated, _ = sides_of(with_expectations(folder, by_row))
    lost = pd.read_parquet(validated.quarantine.url)
    rows = lost.row_number + 350 * (lost.source_file == "b.parquet")
    for number, (case, (_, expected)) in enumerate(zip(by_row, reference(own_frame(), by_row), strict=True), 1):
        assert sorted(rows[lost.rules_broken.str.contains(f"expectation {number}:")]) == expected, case


def test_outliers_are_found_among_all_files_one_column_at_a_time(folder, sides_of, dask_client):
    configs = cases("column_values_to_not_be_outliers", *on("wide", "skewed", "marker", "noise", "age"))
    validated, _ = sides_of(with_expectations(folder, configs))
    expected = [rows for _, rows in reference(own_frame(), configs)]
    whole = replace(validated, repeats={})
    found = list(outlying_rows(dask_client, validated.contract, whole.parts(whole.usable)))
    assert sum(len(rows) for _, name, rows in found if name.startswith("expectation 1:")) == len(expected[0]) > 20
    assert sum(len(rows) for *_, rows in found) == len(set().union(*expected)) and not validated.failed_rules


@pytest.mark.parametrize(
    "config",
    [
        *({"type": kind, "column": "site"} for kind in REFUSED),
        *cases("column_to_exist", {"column": "site", "column_index": 0}),
        *cases("column_values_to_match_regex", *on("ill", "marker", "seen", "smokes"), regex="^Y"),
    ],
    ids=lambda config: config["type"],
)
def test_what_cannot_agree_is_refused_by_name(tmp_path, config):
    with pytest.raises(InputError, match=config["type"]):
        check_contract(Folder(tmp_path).contract(columns=COLUMNS, expectations=[config]).project.contract)


def test_scoring_flags_the_rows_that_training_would_quarantine_under_a_columns_rules():
    columns = {
        "wide": Column(type="number", minimum=-500, maximum=500, required=True),
        "count": Column(type="integer", values=(1, 2, 3)),
        "age": Column(type="integer", minimum=18),
        "rare": Column(type="category", values=(1, "2.0"), required=True),
    }
    conformed = conform(pa.Table.from_pandas(own_frame()), columns, Reading())
    flags = pd.Series(problems(columns, conformed).to_pylist()).fillna("")
    rules = [rule for name, column in columns.items() for rule in column_rules(name, column)]
    for name, rows in failing_rows(conformed.table, rules).items():
        assert len(rows) and np.flatnonzero(flags.str.contains(name, regex=False)).tolist() == rows.tolist()


def test_a_model_flags_rows_that_break_the_contracts_expectations(folder):
    configs = [
        {"type": "expect_column_values_to_not_be_in_set", "column": "site", "value_set": ["west"]},
        {"type": "expect_column_values_to_be_between", "column": "ward", "max_value": 5},
        {"type": "expect_column_values_to_not_be_null", "column": "ill"},
        {"type": "expect_column_values_to_be_between", "column": "noise", "max_value": 4, "mostly": 0.9},
    ]
    columns = CONTRACT["columns"] | {"ward": {"type": "category", "feature": False}}
    folder.contract(columns=columns, expectations=configs).add("a", patients(400).assign(ward=1)).run()
    model = load_model(find_model(folder.project, "champion")[1])
    model = load_model(dump_model(replace(model, expectations=row_expectations(folder.project.contract))))
    rows = patients(4).assign(site=["north", "west", "north", "west"], ward=["1", "2", "9", "x"], ill=None, noise=9)
    own_context = gx.get_context(mode="ephemeral")
    scored = model.predict(rows)
    first, second = (f"expectation {number}: {configs[number - 1]['type']}" for number in (1, 2))
    assert scored.problems.fillna("").tolist() == ["", first, second, f"{first}; {second}"]
    assert scored.prediction.notna().all() and project_manager.get_current_project() is own_context
    assert model.predict(rows[3:]).problems.tolist() == [f"{first}; {second}"]
    assert model.predict(rows.drop(columns="ward")).problems.fillna("").tolist() == ["", first, "", first]


def test_a_model_without_expectations_does_not_import_great_expectations(folder):
    folder.add("a", patients(400)).run()
    script = "import sys, mlpipe; mlpipe.predict(*sys.argv[1:3], out=sys.argv[3]); print(sorted(sys.modules))"
    command = [sys.executable, "-c", script, folder.path, folder.data, folder.root / "out.csv"]
    assert "great_expectations" not in subprocess.check_output(command, text=True)
    assert mlpipe.predict(folder.path, patients(3)).problems.isna().all()


@pytest.mark.parametrize("spoiled", [None, 0, 777, 1999])
def test_deciding_rows_find_what_all_rows_do(monkeypatch, spoiled):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"low": random.random(2000), "high": random.integers(9, size=2000), "gap": 1.0, "kind": "a"})
    frame = frame.assign(empty=np.nan, absent=pd.Categorical(["a"] * 2000))
    if spoiled is not None:
        frame.loc[spoiled] = [-1e-9, 10, np.nan, "c", 5, None]
    columns = {
        "low": Column(type="number", minimum=0),
        "high": Column(type="integer", maximum=9),
        "gap": Column(type="number", required=True),
        "kind": Column(type="category", values=["a", "b"]),
        "empty": Column(type="number", maximum=1),
        "absent": Column(type="category", required=True),
    }
    table = conform(pa.Table.from_pandas(frame), columns, Reading()).table
    rules = [rule for name, column in columns.items() for rule in column_rules(name, column)]
    expected = {name: rows.tolist() for name, rows in failing_rows(table, rules).items()}
    assert list(expected.values()) == [[] if spoiled is None else [spoiled]] * 6
    monkeypatch.setattr(expectations, "_MANY_ROWS", 0)
    assert {name: rows.tolist() for name, rows in failing_rows(table, rules).items()} == expected
