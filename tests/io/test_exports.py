"""Whole files as reporting tools, databases and spreadsheets export them."""

from datetime import datetime, time
from decimal import Decimal
from zipfile import ZipFile

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import mlpipe
from mlpipe.contract.columns import Column, Reading
from mlpipe.contract.policy import GroupRule
from mlpipe.data.groups import group_labels, refuse_uncut_numbers
from mlpipe.errors import FileError, InputError
from mlpipe.io import workbook
from mlpipe.io.files import find_files
from mlpipe.io.read import read_batches

ROWS = 400
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "name": [f"n{row}" for row in range(ROWS)],
        "risk": RANDOM.random(ROWS).round(2),
        "sex": RANDOM.choice(["f", "m"], ROWS),
        "y": RANDOM.integers(0, 2, ROWS),
        "x": RANDOM.integers(1, 95, ROWS),
    }
)
HEADER, *LINES = FRAME.to_csv(index=False).splitlines()
SUMS = f"{FRAME.risk.sum():.2f},,{FRAME.y.sum()},{FRAME.x.sum()}"
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, ROWS), "D")
MONTHS = DAYS.to_period("M").to_timestamp()


@pytest.fixture
def data(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def draft(data, **options):
    return mlpipe.init(data, data.parent / "a.yaml", force=True, **{"target": "y"} | options).contract


def audit(data, groups=("x",), **options):
    return mlpipe.audit(data, "y", 1, score="risk", groups=groups, slices=False, **{"threshold": 0.5} | options)


def groups_of(result):
    return {group["where"]["x"]: group["n"] for group in result.to_dict()["groups"]}


@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_padded_measure_is_audited_in_bands(data, width):
    FRAME.assign(x=FRAME.x.astype(str).str.zfill(width)).to_csv(data / "a.csv", index=False)
    contract = draft(data, groups=["x"])
    assert (contract.columns["x"].type, len(contract.fairness.groups[0].cuts)) == ("integer", 3)
    assert len(groups_of(audit(data))) == 4
    assert len(groups_of(audit(data, [{"column": "x", "cuts": []}]))) == FRAME.x.nunique()


def test_padded_numbers_are_amounts_unless_they_name_things(data):
    padded = FRAME.x.astype(str).str.zfill(3)
    FRAME.assign(pressure=padded, site=padded, x=padded.str.zfill(5)).to_csv(data / "a.csv", index=False)
    columns = draft(data).columns
    assert [columns[name].type for name in ("pressure", "site", "x")] == ["integer", "category", "category"]


@pytest.mark.parametrize(("mark", "last"), [("\t", 101), ("\t", 300), (",", 300)])
def test_two_stray_quotes_swallow_no_rows(data, load, mark, last):
    text = FRAME.to_csv(index=False, sep=mark).replace("n100", '"Big').replace(f"n{last}", 'pipe 5"')
    (data / "a.csv").write_text(text)
    with pytest.raises(FileError, match="rows between would be lost"):
        load(data, x="number")


def test_spark_s_escape_may_come_late(data, load):
    (data / "a.csv").write_text("a,b\n" + "pipe,1\n" * 50_000 + '"a 5\\" pipe, bent",2\n')
    assert load(data, a="text")["a"][-2:] == ["pipe", 'a 5" pipe, bent']


@pytest.mark.parametrize(
    "lines",
    [
        [*LINES, f"Total,{SUMS}", ",,,,", '"Applied filters:\nYear is 2024",,,,'],
        [*LINES, f"Total,{SUMS}", "", "Confidential", "All rights reserved."],
        [*LINES, f"Total,{SUMS}", "Average,0.5,,0.4,44.3", "Std Dev,1.1,,0.49,25.1"],
        [*LINES[:9], "North Total,4.5,,5,410", *LINES[9:], "South Total,190,,180,18000", f"Grand Total,{SUMS}"],
        [*LINES[:200], "Total,100,,99,9000", HEADER, *LINES[200:], "Total,100,,99,9000"],
        [*LINES, f"NULL,{SUMS.replace(',,', ',NULL,')}"],
        *([f"{label},{SUMS}", *LINES] for label in ("Total", "")),
        *([*LINES, f"{label},{SUMS}"] for label in ("Total: 400", "Total all sites")),
        [HEADER.upper() + "?", ",".join(['"{""ImportId"":""Q""}"'] * 5), *LINES],
        ["Id,1. Risk,2. Sex,3. Ill,4. Age", ",".join(['"{""ImportId"":""Q""}"'] * 5), *LINES],
    ],
)
def test_only_the_data_is_read(data, load, lines):
    (data / "a.csv").write_text("\n".join([HEADER, *lines]))
    assert load(data, x="number")["x"] == list(FRAME.x)


@pytest.mark.parametrize("row", ["Total knee,0.5,,1,900", "Max,0.5,,1,90", "Sum Yi,0.9,f,1,94"])
def test_a_row_that_only_sounds_like_a_total_is_data(data, load, row):
    (data / "a.csv").write_text("\n".join([HEADER, row, *LINES, row.replace(",", "s,", 1), "Min,0.1,f,0,1"]))
    assert len(load(data, x="number")["x"]) == ROWS + 3


@pytest.mark.parametrize("other", ["", ',"2,5"'])
def test_thousands_beside_decimal_answers_are_not_misread(data, other):
    lines = [f"20.{row:03},{20_000.5 + row},{'fm'[row % 2]}{other}" for row in range(ROWS)]
    (data / "a.csv").write_text("\n".join(["y,answer,sex" + ",m" * bool(other), *lines]))
    options = {"prediction": "answer", "task": "regression", "groups": ["sex"]}
    with pytest.raises(InputError, match="decimal"):
        mlpipe.audit(data, "y", **options)
    overall = mlpipe.audit(data, "y", reading={"decimal": ","}, **options).to_dict()["overall"]
    assert overall["mae"]["value"] == pytest.approx(0.5)


@pytest.mark.parametrize("shares", [[0.13, 1.11], [0.13, "<1%"]])
def test_a_workbook_s_percentages_are_not_read_as_they_are_stored(data, load, shares):
    percent = Column(type="number", unit="%")
    pd.DataFrame({"x": shares}).to_excel(data / "a.xlsx", index=False)
    with pytest.raises(FileError, match="is in percent"):
        load(data, x=percent)
    pd.DataFrame({"x": [13.5, 111]}).to_excel(data / "a.xlsx", index=False)
    assert load(data, x=percent) == {"x": [13.5, 111]}


def test_merged_cells_hold_their_value(data, load):
    FRAME.sort_values("sex").set_index(["sex", "name"]).to_excel(data / "a.xlsx", startrow=2, startcol=1)
    assert load(data, sex="category")["sex"] == sorted(FRAME.sex)


@pytest.mark.parametrize("limit", ["MAX_WORKBOOK_BYTES", "MAX_WORKBOOK_CELLS"])
def test_a_workbook_has_limits(data, load, monkeypatch, limit):
    monkeypatch.setattr(workbook, limit, 10)
    FRAME[:5].to_excel(data / "a.xlsx")
    with pytest.raises(FileError, match="limit for a workbook is 10"):
        load(data, x="number")


@pytest.mark.parametrize("mark", ["NA", "NULL", "\\N", "."])
def test_a_mark_is_no_id_and_no_group_even_in_a_later_file(data, load, mark):
    FRAME.to_parquet(data / "a.parquet")
    contract = draft(data, id="name", groups=["sex"])
    FRAME.assign(name=mark, sex=mark).to_csv(data / "b.csv", index=False)
    cast = load(data, contract.reading, **contract.columns)
    assert (cast["name"].count(None), cast["sex"].count(None)) == (ROWS, ROWS)


def test_rows_without_an_id_are_not_one_person_to_an_audit(data):
    frame = FRAME.assign(name=FRAME.name.where(FRAME.x > 40))
    frame.to_csv(data / "a.csv", index=False, na_rep="NA")
    assert audit(data, ["sex"], id="name").to_dict()["groups"] == audit(frame, ["sex"], id="name").to_dict()["groups"]


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        (["f", None], ["f", "NA"]),
        ([Decimal("1.00"), Decimal("2.50")], ["1.00", "2,5"]),
        ([True, False], ["t", "f"]),
        ([time(8), time(20)], ["08:00:00", "20:00:00"]),
        (pd.to_datetime(["2024-01-01", "2024-02-01"], utc=True), ["2024-01-01 00:00:00+00:00", "2024-02-01T02:00+02"]),
    ],
)
def test_a_group_is_the_same_in_every_format(data, stored, written):
    FRAME.assign(x=list(stored) * 200).to_parquet(data / "a.parquet")
    FRAME.assign(x=written * 200).to_csv(data / "b.csv", index=False)
    assert list(groups_of(audit(data)).values()) == [ROWS, ROWS]


def test_later_files_follow_the_drafted_spellings_and_may_bring_new_values(data, load):
    FRAME.assign(zip=["02134", "00501", "90210", "01002"] * 100).to_csv(data / "a.csv", index=False)
    columns = draft(data, groups=["sex", "zip"]).columns
    pd.DataFrame({"sex": ["F", "M", "x"], "zip": [2134, 501, 10001]}).to_excel(data / "b.xlsx", index=False)
    cast = load(data / "b.xlsx", sex=columns["sex"], zip=columns["zip"])
    assert cast == {"sex": ["f", "m", "x"], "zip": ["02134", "00501", "10001"]}


def test_an_unreadable_age_does_not_make_a_group_of_each_year():
    with pytest.raises(InputError, match="row 1 of column 'x' is not a finite number"):
        audit(FRAME.assign(x=["about 40", *FRAME.x[1:].astype(str)]))


def test_so_it_is_under_a_contract(data, load):
    FRAME.assign(x=[1.5, 2] * 200).to_csv(data / "a.csv", index=False)
    contract = draft(data, groups=["x"])
    FRAME.assign(x=["1,5", "2,00"] * 200).to_csv(data / "b.csv", index=False, sep=";")
    cast = pd.DataFrame(load(data, contract.reading, x=contract.columns["x"]))
    assert list(group_labels(cast, contract.fairness.groups)["x"]) == ["1.5", "2"] * ROWS


@pytest.mark.parametrize(
    ("cells", "moments"),
    [
        (DAYS.strftime("%d%b%y").str.upper(), DAYS),
        (DAYS.strftime("%d%b%y:18:19:53").str.upper(), DAYS + pd.Timedelta("18:19:53")),
        (DAYS.strftime("%d-%b-%y 10.11.12.000000000 PM").str.upper(), DAYS + pd.Timedelta("22:11:12")),
        (DAYS.strftime("%Y/%m/%d 3:11:12 PM GMT+2"), DAYS + pd.Timedelta("13:11:12")),
        (DAYS.strftime("%a %b %d %Y 10:00:00 GMT+0200 (Eastern European Time)"), DAYS + pd.Timedelta("8h")),
        *((DAYS.strftime(spelling), MONTHS) for spelling in ("%b-%y", "%m/%Y")),
        ([f"{day.year}m{day.month}" for day in DAYS], MONTHS),
        (["00000000", "99991231", *DAYS[2:].strftime("%Y%m%d")], [None, None, *DAYS[2:]]),
        ([0, 99991231, *DAYS[2:].strftime("%Y%m%d").astype(int)], [None, None, *DAYS[2:]]),
        (["9999-12-31 23:59:59.9999999 -05:00", *DAYS[1:].astype(str)], [None, *DAYS[1:]]),
    ],
)
def test_exporters_dates_are_dates(data, load, cells, moments):
    FRAME.assign(x=cells).to_parquet(data / "a.parquet")
    result = mlpipe.init(data, data.parent / "a.yaml", target="y", time="x")
    assert load(data, x=result.contract.columns["x"])["x"] == list(moments)
    assert "quarantined" not in str(result)


def test_short_years_in_a_later_file_name_the_format_that_reads_both(data, load):
    (data / "a.csv").write_text("x\n03/25/2024\n03/26/24\n")
    with pytest.raises(FileError, match='set the format "%m/%d/%y"'):
        load(data, x=Column(type="datetime", format="%m/%d/%Y"))
    assert load(data, x=Column(type="datetime", format="%m/%d/%y"))["x"] == [datetime(2024, 3, n) for n in (25, 26)]


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz", "timestamp_ns"])
def test_duckdb_s_infinite_dates_are_missing(data, kind):
    query = f"select unnest(['infinity', '-infinity', '2024-01-01'])::{kind} x"
    duckdb.sql(query).write_parquet(str(data / "a.parquet"))
    (table,) = read_batches(str(data), Reading())
    assert list(table.to_pandas()["x"].isna()) == [True, True, False]


def test_types_that_arrow_gives_as_bytes_and_long_decimals_are_no_features(data):
    query = "select i % 2 y, to_days((i % 9)::int) span, (9007199254740993 + i)::decimal(38) x from range(99) t(i)"
    duckdb.sql(query).write_parquet(str(data / "a.parquet"))
    contract = draft(data)
    assert (contract.features, contract.columns["x"].type) == ({}, "category")
    pl.from_pandas(FRAME).with_columns(pl.col("x").cast(pl.Int128)).write_parquet(data / "a.parquet")
    assert set(draft(data).features) == {"risk", "sex"}


def test_long_integers_beside_an_empty_float_column(data):
    FRAME.assign(x=2**53 + 1 + np.arange(ROWS)).to_parquet(data / "a.parquet")
    FRAME.assign(x=np.nan).to_parquet(data / "b.parquet")
    assert draft(data).columns["x"].type == "category"


def test_a_few_odd_cells_at_the_end_of_a_long_file_are_seen(data):
    (data / "a.csv").write_text("x,z,y\n" + "".join(f"{n % 90},{n % 70},{n % 7 % 2}\n" for n in range(300_000)))
    with (data / "a.csv").open("a") as file:
        file.write("refused,1,0\n1,inf,0\n")
    columns = draft(data).columns
    assert (columns["x"].missing_values, columns["z"].missing_values) == (("refused",), ("inf", "-inf"))


@pytest.mark.parametrize("cell", ["<LOD", "BLQ", " $ -   "])
def test_next_to_nothing_is_zero(data, load, cell):
    FRAME.assign(x=[cell] * 40 + list(FRAME.x[40:])).to_csv(data / "a.csv", index=False)
    assert load(data, x=draft(data).columns["x"])["x"] == [0] * 40 + list(FRAME.x[40:])


def test_na_beside_words_in_capitals_is_no_class(data):
    FRAME.assign(y=["DEAD", "ALIVE", "ALIVE", "NA"] * 100).to_csv(data / "a.csv", index=False)
    assert draft(data).columns["y"].values == ("ALIVE", "DEAD")


def test_only_rows_and_columns_make_a_delta_table_new(data):
    write_deltalake(data / "t", FRAME)
    (before,) = find_files(str(data)).files
    DeltaTable(data / "t").alter.set_table_description("visits")
    DeltaTable(data / "t").alter.set_column_metadata("x", {"comment": "age"})
    write_deltalake(data / "t", FRAME[:0], mode="append")
    FRAME.to_parquet(data / "t" / "more.parquet")
    after = find_files(str(data))
    assert (after.files[0].signature, list(after.skipped)) == (before.signature, ["t/more.parquet"])
    write_deltalake(data / "t", FRAME[:1], mode="append")
    assert find_files(str(data)).files[0].signature != before.signature


def test_a_threshold_is_on_the_scale_of_the_scores_and_on_record(data):
    with pytest.raises(InputError, match="all from 0 to 1"):
        audit(FRAME, ["sex"], threshold=50)
    FRAME.assign(risk=FRAME.risk * 100).to_parquet(data / "a.parquet")
    source = audit(data, ["sex"], threshold=50).to_dict()["source"]
    assert source == {
        "data": str(data),
        "label": "y",
        "positive": "1",
        "prediction": None,
        "score": "risk",
        "threshold": 50,
    }


@pytest.mark.parametrize("keeps_name", [False, True])
def test_subtotals_without_a_label_are_no_rows(data, keeps_name):
    frame = FRAME.assign(ward=[f"w{ward}" for ward in np.repeat(range(5), [100, 1, 3, 196, 100])])
    frame.loc[150, "name"] = None
    lines = [f"{HEADER},ward"]
    for ward, rows in [*frame.groupby("ward"), ("", frame)]:
        lines += rows.to_csv(index=False, header=False).splitlines() if ward else []
        kept = ward if keeps_name and len(rows) > 1 else ""
        lines.append(f",{rows.risk.sum():.2f},,{rows.y.sum()},{rows.x.sum()},{kept}")
    (data / "a.csv").write_text("\n".join(lines))
    (table,) = read_batches(str(data), Reading())
    assert table["x"].to_pylist() == list(FRAME.x.astype(str))


@pytest.mark.parametrize("spanned", [1, 2])
def test_cells_merged_down_in_an_open_document_are_named(data, load, spanned):
    names = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    cell = '<table:table-cell table:number-rows-spanned="{}" office:value-type="string"><text:p>{}</text:p>'
    rows = "".join(
        f"<table:table-row>{cell.format(*each)}</table:table-cell></table:table-row>"
        for each in [(1, "ward"), (spanned, "a")]
    )
    with ZipFile(data / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<doc {names}><table:table table:name="s">{rows}</table:table></doc>')
    if spanned == 1:
        assert load(data, ward="category") == {"ward": ["a"]}
    else:
        with pytest.raises(FileError, match="merged down a column"):
            load(data, ward="category")


@pytest.mark.parametrize(
    ("spelling", "hour"),
    [
        ("%Y-%m-%d 10:00:00 EST", 15),
        ("%m/%d/%Y 3:00 PM PDT", 22),
        ("%a %b %d 10:00:00 CEST %Y", 8),
        ("%d %b %Y 10:00 GMT", 10),
        ("%Y-%m-%d 10:00:00 +0800 CST", 2),
        ("%Y-%m-%d 10:00:00.000 Asia/Tokyo", 1),
        ("%Y-%m-%dT10:00+09:00[Asia/Tokyo]", 1),
    ],
)
def test_times_that_name_their_zone_are_dates(data, load, spelling, hour):
    FRAME.assign(seen=DAYS.strftime(spelling)).to_csv(data / "a.csv", index=False)
    assert load(data, seen=draft(data).columns["seen"])["seen"] == list(DAYS + pd.Timedelta(hours=hour))


def test_a_name_of_several_zones_is_named(data):
    FRAME.assign(seen=DAYS.strftime("%Y-%m-%d 10:00 CST")).to_csv(data / "a.csv", index=False)
    with pytest.raises(InputError, match="'seen' has times in CST, which is not a zone that mlpipe knows, or names"):
        draft(data)
    assert "seen" not in draft(data, ignore=["seen"]).features


@pytest.mark.parametrize("regions", [["north", "south"], ["EU", "NA"]])
@pytest.mark.parametrize("mark", ["NA", "NULL", "\\N"])
def test_a_mark_for_no_value_may_first_come_in_a_later_file(data, load, mark, regions):
    frame = FRAME.assign(y=RANDOM.choice(["a", "b", "c"], ROWS), job=FRAME.x.map("j{}".format), region=regions * 200)
    frame.to_parquet(data / "a.parquet")
    contract = draft(data)
    frame[:2].assign(y=mark, job=mark, sex=mark).to_csv(data / "b.csv", index=False)
    later = load(data / "b.csv", contract.reading, **contract.columns)
    assert (later["y"] + later["job"] + later["sex"], later["region"]) == ([None] * 6, regions)


def test_a_group_of_many_numbers_needs_cuts_or_to_be_meant_as_codes(data):
    ages = [*map(str, range(18, 90)), "> 89"]
    with pytest.raises(InputError, match=r"72 different numbers.*column: age, cuts: \[40, 65\]"):
        refuse_uncut_numbers(GroupRule(column="age"), ages)
    for rule in ({"cuts": []}, {"gate": False}, {"reference": 40}, {"column": "site"}):
        refuse_uncut_numbers(GroupRule(**{"column": "age"} | rule), ages)
    refuse_uncut_numbers(GroupRule(column="age"), ages[:12])
    codes = [f"{code:05}" for code in FRAME.x % 20 + 10]
    FRAME.assign(dx=[f"{code[2:]}.1" for code in codes]).to_csv(data / "a.csv", index=False)
    assert draft(data, groups=["dx"]).fairness.groups[0].model_fields_set == {"column", "cuts"}


def test_a_full_stop_makes_no_group_and_dashes_for_units_no_row(data, load):
    frame = FRAME.assign(x=["male.", *["female", "male"] * 199, "female"])
    FRAME.assign(x=frame.x.str.rstrip(".")).to_csv(data / "a.csv", index=False)
    before = draft(data, groups=["x"]).columns["x"]
    (data / "a.csv").write_text(frame.to_csv(index=False).replace("\n", "\n,-,,-,\n", 1))
    for column in (before, draft(data, groups=["x"]).columns["x"]):
        assert load(data, x=column)["x"] == ["male", *frame.x[1:]]
    assert groups_of(audit(data)) == {"female": 200, "male": 200}


def test_a_spreadsheet_s_day_numbers_are_remarked_on(data):
    FRAME.assign(seen=(DAYS - pd.Timestamp("1899-12-30")).days).to_csv(data / "a.csv", index=False)
    draft(data)
    (line,) = (line for line in (data.parent / "a.yaml").read_text().splitlines() if "spreadsheet's days" in line)
    assert line.startswith("  seen: {type: integer")
