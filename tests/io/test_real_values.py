"""Real values are not taken for marks or copies, and subtotals and spellings are not taken for values."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import mlpipe
from mlpipe.contract.columns import Column, Reading
from mlpipe.contract.model import Contract
from mlpipe.data.snapshot import by_content
from mlpipe.errors import InputError
from mlpipe.io.cast import conform
from mlpipe.io.files import list_files
from mlpipe.io.labels import label_spellings
from mlpipe.io.read import column_names, read_batches
from mlpipe.io.storage import Storage
from mlpipe.io.stray_rows import TOTAL, find_strays

ROWS = 600
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=ROWS), "y": RANDOM.integers(0, 2, ROWS), "b": np.arange(ROWS) // 3})
BASKETS = {"task": "association", "target": None, "id": "b", "item": "v"}
MARKS = Reading(missing_values=("NA", "null", "."))


@pytest.fixture
def drafted(tmp_path):
    """The drafted contract, its column `v` as read, and what `init` said of that."""

    def run(cells, **options):
        frame = FRAME.assign(v=cells * (ROWS // len(cells)))
        frame.to_parquet(tmp_path / "a.parquet")
        result = mlpipe.init(tmp_path / "a.parquet", tmp_path / "a.yaml", force=True, **{"target": "y"} | options)
        (said,) = (line for line in result.decisions if line.startswith("  v:"))
        return result.contract, cast(frame.v, result.contract.columns["v"], result.contract.reading), said

    return run


def cast(cells, column, reading=MARKS):
    return conform(pa.table({"v": cells}), {"v": column}, reading).table["v"].to_pylist()


@pytest.mark.parametrize("key", ["values", "spellings"])
def test_a_listed_value_wins_over_the_marks_for_all_columns_but_not_over_its_own(key):
    cells, listed = ["NA", "W", "null"], {key: ["NA", "W"]}
    assert cast(cells, Column(type="category", **listed)) == ["NA", "W", None]
    assert cast(cells, Column(type="category", missing_values=["NA"], **listed)) == [None, "W", None]
    label = Column(type="label", **listed)
    assert cast(cells, label) == ["na", "w", None]
    assert label_spellings(pa.table({"v": cells}), "v", label, MARKS) == {"na": "NA", "w": "W"}


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": ["v"]}, {"id": "v"}, {"ignore": ["v"]}, {"target": "v"}, BASKETS],
)
def test_a_mark_that_takes_cells_is_counted_and_undone_by_the_edit_that_is_named(drafted, options):
    contract, cells, said = drafted(["NA", "white", "black", "asian"], **options)
    assert cells.count(None) == 150 and "in 150 of the rows seen" in said
    column, key = contract.columns["v"], said.partition("add it to `")[2].partition("`")[0]
    edited = column.model_copy(update={key: (*getattr(column, key), "NA")})
    assert cast(["NA"], edited, contract.reading) in (["NA"], ["na"])


def test_items_keep_their_names(drafted):
    lists = [["NA"], ["NA", "K"], ["null", "."]]
    assert drafted(lists)[1][:3] == lists
    assert cast(['["NA", null]', "NA,K", "NA"], Column(type="items")) == [["NA"], ["NA", "K"], None]
    assert cast(lists, Column(type="items", missing_values=["NA"])) == [[], ["K"], ["null", "."]]
    _, cells, said = drafted(["NA", "K", "GLU", "BUN"], **BASKETS)
    assert cells.count("NA") == 150 and "kept as a value in 150" in said


def test_each_mark_is_judged_by_itself_and_a_kept_one_is_named(drafted):
    assert drafted(["NA", "EU", "AS", "N/A"], target="v")[1][:4] == ["na", "eu", "as", None]
    assert "'NA' is kept as a value in 120" in drafted(["A", "B", "AB", "O", "NA"], groups=["v"])[2]
    contract, cells, _ = drafted(["null", "alt"], target="v", positive="null")
    assert (contract.positive, cells[:2]) == ("null", ["null", "alt"])


@pytest.mark.parametrize("positive", [None, ">50K."])
def test_a_final_full_stop_makes_no_class(drafted, positive):
    contract, cells, said = drafted([">50K", ">50K", ">50K.", *["<=50K"] * 4, "<=50K."], target="v", positive=positive)
    assert (contract.columns["v"].values, contract.positive) == (("<=50K", ">50K"), ">50K")
    assert cells.count(">50k") == 225 and "full stop" in said
    assert set(drafted(["a", "a", "a.", "b", "c"], target="v")[1]) == {"a", "b", "c"}


def test_a_final_full_stop_makes_no_value_of_a_feature(drafted):
    contract, cells, said = drafted(["a", "a", "a.", "b"])
    assert (contract.columns["v"].values, set(cells)) == (("a", "b"), {"a", "b"}) and "full stop" in said
    contract, cells, _ = drafted(["a", "a", "a.", *"bcdefghij"])
    assert (contract.columns["v"].values, set(cells)) == (None, set("abcdefghij"))


@pytest.mark.parametrize(
    ("spelling", "hours"),
    [
        ("%m/%d/%Y 03:12 am EST", (8, 8)),
        ("%Y-%m-%d 03:12 ET", (8, 7)),
        ("%Y-%m-%d 03:12 (EST)", (8, 8)),
        ("%d-%b-%y 03.12.00.000000000 AM AMERICA/NEW_YORK", (8, 7)),
        ("%d-%b-%y 03.12.00.000000 AM -05:00", (8, 8)),
        ("%Y-%m-%dT03:12Z[UTC]", (3, 3)),
        ("%Y-%m-%dT03:12:00Z[Europe/London]", (3, 3)),
    ],
)
def test_a_zone_is_read_however_it_is_spelled(drafted, spelling, hours):
    days = pd.to_datetime(["2024-01-31", "2024-07-30"])
    expected = [day + pd.Timedelta(hours=hour, minutes=12) for day, hour in zip(days, hours, strict=True)]
    assert drafted(list(days.strftime(spelling)))[1][:2] == expected


@pytest.mark.parametrize("cell", ["2024-01-31 03:12 (IST)", "2024-01-31 03:12 MT", "31-JAN-24 03.12.00 AM MARS/BASE"])
def test_any_other_zone_is_refused_by_name(drafted, cell):
    with pytest.raises(InputError, match=r"(IST|MT|MARS/BASE), which is not a zone that mlpipe knows, or names"):
        drafted([cell])


@pytest.mark.parametrize(
    ("sizes", "edited", "cut"),
    [([8] * 20, 40, 0), ([4, 2, *[8] * 9], None, 0), ([8] * 9, None, 6), ([8, 1, 2] * 40, None, 0)],
)
def test_subtotals_are_found_all_through_a_block(sizes, edited, cut):
    random, rows = np.random.default_rng(0), []
    for group, size in enumerate(sizes):
        amounts = random.integers(100, 999, (size, 2))
        rows += [[f"r{group}", f"i{n}", *map(str, each)] for n, each in enumerate(amounts)]
        rows.append([None, None, *map(str, amounts.sum(axis=0))])
    if edited:
        rows[edited][2] = "1"
    rows = [*rows[cut:], [None, None, "500", "500"], ["r", "i", "1", "1"]]
    table = pa.table(list(map(list, zip(*rows, strict=True))), names=["region", "item", "cost", "price"])
    assert list(find_strays(table, not cut, False)[TOTAL]) == list(np.cumsum(np.add(sizes, 1)) - 1 - cut)


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_copies_of_a_delta_table_that_have_diverged_are_two_tables(tmp_path, is_cleaned):
    data = tmp_path / "d"
    write_deltalake(data / "north", FRAME)
    shutil.copytree(data / "north", data / "south")
    for name, rows in (("north", FRAME[:5]), ("south", FRAME[5:10])):
        write_deltalake(data / name, rows, mode="overwrite")
        if is_cleaned:
            DeltaTable(data / name).alter.set_table_description("visits")
            DeltaTable(data / name).create_checkpoint()
            for version in (0, 1):
                (data / name / f"_delta_log/{version:020}.json").unlink()
    shutil.copytree(data / "south", data / "twin")
    sources, copies, _ = by_content(dict.fromkeys(list_files(str(data)), False), Storage(str(tmp_path / "f.json")), 0)
    assert ([source.file.name for source in sources], copies) == (["north", "south"], ["twin"])


def test_an_unnamed_index_is_no_column_of_a_delta_table(tmp_path):
    write_deltalake(tmp_path, pa.table({"__index_level_0__": [2, 0], "a": [5, 6]}))
    assert column_names(list_files(str(tmp_path))[0], Reading()) == ["a"]
    assert pa.concat_tables(read_batches(str(tmp_path), Reading())).to_pydict() == {"a": [5, 6]}


def test_the_positive_class_wins_over_the_marks_for_all_columns():
    keys = {"name": "m", "data": "d", "target": "v", "positive": "NA", "columns": {"x": {"type": "number"}}}
    target = Contract.model_validate(keys | {"reading": MARKS}).all_columns["v"]
    assert [cell is None for cell in cast(["NA", "EU", "null"], target)] == [False, False, True]
