"""Columns as exporters write them: what `init` drafts, and what the cells then mean."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlpipe
from mlpipe.contract.columns import Column, Reading
from mlpipe.data.groups import group_labels
from mlpipe.errors import FileError
from mlpipe.features.encoder import fit_encoder
from mlpipe.io.cast import conform
from mlpipe.io.read import read_batches

ROWS = 400
RANDOM = np.random.default_rng(0)
AGES = [str(age) for age in RANDOM.integers(18, 90, ROWS)]
AMOUNTS = [f"{value:.2f}" for value in RANDOM.uniform(2, 90, ROWS)]
DAYS = [str(np.datetime64("2023-01-01") + day) for day in RANDOM.integers(0, 600, ROWS)]
LABELS = RANDOM.integers(0, 2, ROWS)


@pytest.fixture(params=["csv", "parquet"])
def drafted(request, tmp_path):
    """The contract for a column `v`, its cast values, and how many cells are unreadable."""

    def draft(cells, **options):
        path = tmp_path / f"a.{request.param}"
        getattr(pd.DataFrame({"v": cells, "y": LABELS}), f"to_{request.param}")(path, index=False)
        result = mlpipe.init(path, tmp_path / "a.yaml", **{"target": "y"} | options)
        contract = result.contract
        (table,) = read_batches(str(path), contract.reading)
        cast = conform(table, contract.all_columns, contract.reading)
        return result, cast.table["v"].to_pylist(), sum(cells.sum() for cells in cast.unreadable.values())

    return draft


def among(cells, odd, count=40):
    return [odd] * count + cells[count:]


@pytest.mark.parametrize(
    ("usual", "odd", "meaning"),
    [
        *((AGES, odd, 90) for odd in ("> 89", "90+", ">=90", "≥ 90", "90 or older", "over 89")),
        (AMOUNTS, "<1.8", 1.7),
        (AMOUNTS, "<=1.8", 1.8),
        (AMOUNTS, "< 0.05", 0.04),
        (AMOUNTS, "12.5-", -12.5),
        (AMOUNTS, ">1,000", 1001),
        (AMOUNTS, "($1,200.50)", -1200.5),
        *((AMOUNTS, odd, None) for odd in (".", ".A", "NA", "NULL", "\\N", "#N/A", "#DIV/0!", "n/a", "-", "refused")),
        *((AMOUNTS, odd, None) for odd in ("inf", "-Inf", "Infinity")),
        (list("12345") * 80, "Don't know", None),
        (list("0120") * 100, "3+", 3),
    ],
)
def test_a_column_of_numbers_with_odd_cells_is_a_number(drafted, usual, odd, meaning):
    result, values, unreadable = drafted(among(usual, odd))
    assert result.contract.features["v"].type in ("number", "integer")
    assert (values, unreadable) == (among(list(map(float, usual)), meaning), 0)


def test_a_top_coded_age_is_audited_in_its_top_band(drafted):
    result, values, _ = drafted(among(AGES, "> 89", 16), groups=["v"])
    bands = group_labels(pd.DataFrame({"v": values}), result.contract.fairness.groups)["v"]
    assert (set(bands[:16]), len(set(bands))) == ({bands.cat.categories[-1]}, 4)


@pytest.mark.parametrize("form", ["{}%", "{} %", "{} mg/dL", "{}kg", "${}", "{} €", "USD {}", "{} mL/min/1.73m2"])
def test_units_are_read_off(drafted, form):
    result, values, unreadable = drafted([form.format(cell) for cell in AMOUNTS])
    assert result.contract.features["v"].type == "number"
    assert (values, unreadable) == (list(map(float, AMOUNTS)), 0)


def test_another_unit_is_named_and_never_taken_for_the_usual_one(drafted):
    result, values, unreadable = drafted(among([f"{cell} kg" for cell in AMOUNTS], "150 lb"))
    assert (values[0], unreadable) == (None, 40)
    assert "'### lb', and will be quarantined: correct" in str(result)


@pytest.mark.parametrize(("usual", "odd"), [("0.{}", "12%"), ("{}000", "50k")])
def test_a_mark_that_changes_the_scale_is_not_dropped(drafted, usual, odd):
    _, values, unreadable = drafted(among([usual.format(age) for age in AGES], odd))
    assert (values[0], unreadable) == (None, 40)


def test_a_unit_is_only_taken_from_beside_a_number():
    column = {"v": Column(type="number", unit="h", missing_values=["high"])}
    cast = conform(pa.table({"v": ["2 h", "<3h", "1h30", "high"]}), column, Reading())
    assert (cast.table["v"].to_pylist(), list(cast.unreadable["v"])) == ([2, 2, None, None], [0, 0, 1, 0])


def test_fractions_are_not_taken_for_percentages():
    column = {"v": Column(type="number", unit="%", maximum=100)}
    with pytest.raises(FileError, match="is in percent, yet holds only fractions"):
        conform(pa.table({"v": np.linspace(0.1, 0.3, 30)}), column, Reading())


def test_an_ignored_column_costs_no_rows(drafted):
    assert drafted(among(AMOUNTS, "12 or so"), ignore=["v"])[2] == 0


@pytest.mark.parametrize(
    "codes",
    [
        ["038.9", "250.0", "250.00", "250.1", "250.10", "401.9", "428.0", "486"],
        ["250.1", "250.10", "401.9", "486"],
        [*(f"{code}.1" for code in range(400, 435)), "V45.81", "V58.6", "E849", "V10.3", "E878"],
        ["<18", "18-39", "40-64", "65+"],
        ["1+", "2+", "3+", "0"],
        ["1st", "2nd", "3rd", "4th"],
    ],
)
def test_codes_and_bands_stay_categories(drafted, codes):
    result, values, _ = drafted(codes * (ROWS // len(codes)))
    assert (result.contract.features["v"].type, len(set(values))) == ("category", len(codes))


def test_text_with_decimal_commas_sets_the_mark_for_its_thousands(drafted):
    result, values, _ = drafted(["1.234", "2.500,50"] * 200)
    assert (result.contract.reading.decimal, values[:2]) == (",", [1234, 2500.5])


@pytest.mark.parametrize(
    "odd", ["9999-12-31", "31DEC9999", "0001-01-01", "0000-00-00", "1900-01-01", "2099-12-31", "infinity", "ongoing"]
)
def test_a_stand_in_is_no_date(drafted, odd):
    result, values, unreadable = drafted(among(DAYS, odd, 240))
    assert result.contract.features["v"].type == "datetime"
    assert (values, unreadable) == (among(list(map(datetime.fromisoformat, DAYS)), None, 240), 0)


def test_a_stored_stand_in_is_remarked_on(drafted):
    result, values, _ = drafted(among(list(map(date.fromisoformat, DAYS)), date(9999, 12, 31)))
    assert values[0] is None and "9999-12-31 taken to mean no date" in str(result)


def test_a_far_date_that_no_contract_lists_does_not_set_the_scale():
    table = pa.table({"v": among(list(map(datetime.fromisoformat, DAYS)), datetime(9999, 12, 31))})
    (days,) = fit_encoder(table, {"v": "datetime"}, None, 0, np.zeros(ROWS, int)).numbers
    assert days.has_gaps and 150 < days.scale < 200


@pytest.mark.parametrize(("cells", "kept"), [(["m", "f", "NA", "\\N"], 2), (["EU", "NA", "APAC", "NULL"], 3)])
def test_exporters_marks_are_no_groups(drafted, cells, kept):
    assert set(drafted(cells * 100, groups=["v"])[1]) == {*cells[:kept], None}


def test_na_beside_other_classes_is_no_label(drafted):
    result, values, _ = drafted(among(["benign", "malignant"] * 200, "NA", 27), target="v")
    assert (result.contract.columns["v"].values, values.count(None)) == (("benign", "malignant"), 27)


def test_a_month_is_a_date_and_still_an_ordinal_to_a_contract_that_says_so(drafted, tmp_path, load):
    result, values, _ = drafted(pd.period_range("2020-01", periods=20, freq="M").repeat(20))
    assert (result.contract.features["v"].type, values[20]) == ("datetime", datetime(2020, 2, 1))
    pd.DataFrame({"v": pd.PeriodIndex(["2020-01", None], freq="M")}).to_parquet(tmp_path / "b.parquet")
    assert load(tmp_path / "b.parquet", v="integer") == {"v": [600, None]}


@pytest.mark.parametrize("first", [-(2**63), 17 * 10**17, 2**64 - 3])
def test_unique_integers_keep_every_bit(tmp_path, load, first):
    numbers = [first, first + 1, first + 2, None]
    column = Column(type="integer", unique=True, minimum=0 if first > 0 else None)
    pq.write_table(pa.table({"v": pa.array(numbers, "uint64" if first > 0 else "int64")}), tmp_path / "a.parquet")
    (tmp_path / "b.csv").write_text("v\n" + "\n".join(map(str, numbers)))
    assert load(tmp_path, v=column) == {"v": numbers * 2}
