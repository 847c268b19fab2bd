import gzip
from datetime import datetime

import pytest

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError
from mlpipe.io import delimited
from mlpipe.io.files import list_files
from mlpipe.io.read import column_names, plan_pieces, read_piece

TYPES = {"code": "category", "amount": "number", "day": "datetime", "label": "label"}
CLEAN = "code,amount,day,label\n007,1234.5,2024-03-25,yes\nNA,0.25,2024-04-03,no\né,,2024-12-01,no\n"
EXPECTED = {
    "code": ["007", "NA", "é"],
    "amount": [1234.5, 0.25, None],
    "day": [datetime(2024, 3, 25), datetime(2024, 4, 3), datetime(2024, 12, 1)],
    "label": ["yes", "no", "no"],
}


def with_days(*days):
    text = CLEAN
    for old, new in zip(("2024-03-25", "2024-04-03", "2024-12-01"), days, strict=True):
        text = text.replace(old, new)
    return text


AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2),
    "no last line ending": CLEAN.rstrip(),
    "title": "Monthly report\n\n" + CLEAN,
    "title with a comma": "Report, March\n" + CLEAN,
    "title from a spreadsheet": "Monthly report,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "letter case and spaces": CLEAN.upper().replace("É", "é").replace(",", " , "),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "thousands": CLEAN.replace("1234.5", '"$1,234.50"'),
    "R's missing numbers": CLEAN.replace(",,", ",NA,"),
    "day first": with_days("25/03/2024", "03/04/2024", "1/12/2024"),
    "month first": with_days("3/25/2024", "4/3/2024 12:00 AM", "12/1/2024 0:00"),
    "dots": with_days("25.03.2024", "03.04.2024", "2024.12.01"),
    "month names": with_days("25 Mar 2024", '"April 3, 2024"', "01-DEC-2024"),
    "zones": with_days("2024-03-25T00:00:00Z", "2024-04-03 02:00:00+02:00", "2024-12-01 00:00:00 UTC"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("way", AS_PEOPLE_SAVE_IT)
def test_each_way_of_saving_gives_the_clean_result(saved, load, way):
    assert load(saved(AS_PEOPLE_SAVE_IT[way]), **TYPES) == EXPECTED


@pytest.mark.parametrize("way", AS_PEOPLE_SAVE_IT)
@pytest.mark.parametrize(
    "drafted", [Reading(delimiter=",", decimal="."), Reading(delimiter=";", decimal=",", header_row=2)]
)
def test_so_it_does_under_a_contract_drafted_from_another_way(saved, load, way, drafted):
    assert load(saved(AS_PEOPLE_SAVE_IT[way]), drafted, **TYPES) == EXPECTED


def test_gzip_and_odd_file_names(saved, load):
    assert load(saved(gzip.compress(CLEAN.encode()), "it's [1]*.CSV.GZ"), **TYPES) == EXPECTED
    with pytest.raises(FileError, match="not a whole gzip file"):
        load(saved(gzip.compress(CLEAN.encode())[:-20], "a.csv.gz"), **TYPES)


@pytest.mark.parametrize(
    ("content", "setting", "reading"),
    [
        (CLEAN.encode("cp1252"), "encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        (with_days("25/03/24", "03/04/24", "01/12/24"), "date_format", {"date_format": "%d/%m/%y"}),
        (with_days("2024-03-25", "03/04/2024", "01/12/2024"), "date_format", {"date_format": "%d/%m/%Y"}),
        ("made,by,me\n" + CLEAN, "header_row", {"header_row": 2}),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(saved, load, content, setting, reading):
    with pytest.raises(FileError, match=setting):
        load(saved(content), **TYPES)
    assert load(saved(content), Reading(**reading), **TYPES) == EXPECTED


@pytest.mark.parametrize(
    ("text", "unaided"),
    [
        ("x;y\n1,234;2,5\n", 1.234),
        ('x,y\n"1,234",2.5\n', 1234),
        ("x,y\n1.234,2\n", 1.234),
        ("x;y\n1.234;2.5\n", 1.234),
        ('x,y\n"1,234",2\n', None),
        ("x;y\n1,234;2\n", None),
        ("x;y\n1.234;2\n", None),
        ("x;y\n1.234;2,5\n", None),
    ],
)
def test_three_digits_after_a_mark_need_evidence_or_a_setting(saved, load, text, unaided):
    if unaided is None:
        with pytest.raises(FileError, match=r"'x'.*ambiguous.*decimal"):
            load(saved(text), x="number")
    else:
        assert load(saved(text), x="number") == {"x": [unaided]}
    assert {load(saved(text), Reading(decimal=mark), x="number")["x"][0] for mark in ".,"} == {1.234, 1234}


def test_the_start_of_a_file_settles_dates_in_every_batch(saved, load):
    rows = "d\n25/03/2024\n" + "03/04/2024\n" * 260_000
    assert set(load(saved(rows), d="datetime")["d"]) == {datetime(2024, 3, 25), datetime(2024, 4, 3)}
    with pytest.raises(FileError, match="in some rows"):
        load(saved(rows + "03/25/2024\n"), d="datetime")


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ('a,b\n1,"x, ""y""\nz"\n', ['x, "y"\nz']),
        ('a,b\n1,"say \\"hi\\", ok"\n2,x\n', ['say "hi", ok', "x"]),
        ('a,b\n1,"C:\\dir\\"\n2,"x,y"\n', ["C:\\dir\\", "x,y"]),
        ("a,b\n#1,'x'\n2,5\" pipe\n", ["'x'", '5" pipe']),
        ('a\tb\n1\t"Hi" she said\n2\t"open\n3\tz\n', ['"Hi" she said', '"open', "z"]),
        ("a;b\n1,5;2,5\n3,5;4,25\n", ["2,5", "4,25"]),
        ("b\n1,5\n2,5\n", None),
        ("a,b,c\n1,x,3\n4\n", ["x", None]),
        (",b\n0,x\n", ["x"]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_cells_are_split_as_written_or_not_at_all(saved, load, text, cells):
    if cells is None:
        with pytest.raises(FileError, match="delimiter"):
            load(saved(text), b="text")
    else:
        assert load(saved(text), b="text") == {"b": cells}


@pytest.mark.parametrize("rows_before", [2, 300_000])
@pytest.mark.parametrize(("fault", "cause"), [("2,PRIVATE,z\n", "more cells"), ('2,"PRIVATE\n3,y\n', "never closed")])
def test_a_broken_row_never_loses_others_silently_nor_is_quoted(saved, load, rows_before, fault, cause):
    with pytest.raises(FileError, match=cause) as refusal:
        load(saved("a,b\n" + "1,x\n" * rows_before + fault), b="category")
    assert "PRIVATE" not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,A ,a\n1,2,3\n", "2 columns are called 'a'"),
        (b"PAR1\x15\x04\xff\xfe", "If it is Parquet"),
        ("a," * 400_000 + "\n", "the limit is 10,000"),
        ("a,b\n" + "x" * 2_000_000 + ",1\n", "the limit is 1,000,000"),
        ("a,b\n" + "x" * 20_000_000 + ",1\n", "over the limit"),
    ],
    ids=["duplicates", "parquet", "wide", "long cell", "long line"],
)
def test_refusals(saved, load, content, cause):
    with pytest.raises(FileError, match=cause):
        load(saved(content), a="text")


def test_names_and_size_come_from_the_start_of_the_file(saved):
    (file,) = list_files(str(saved("Title\n a ,b\n" + "1,x\n" * 600_000)))
    assert column_names(file, Reading()) == ["a", "b"]
    assert plan_pieces(file, Reading())[0].rows == pytest.approx(600_000, rel=0.01)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_blocks_of_a_large_file_cover_every_row_once(saved, monkeypatch, encoding):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)
    cells = ['"é,\r\n""x""\r\n"', '5" pipe', "", '"a\nb"']
    text = "Title\r\nn,t,u\r\n" + "".join(f"{n},{cells[n % 4]}{',z' * (n % 3 > 0)}\r\n" for n in range(400))
    (file,), reading = list_files(str(saved(text.encode(encoding)))), Reading(encoding=encoding)
    pieces = plan_pieces(file, reading)
    assert len(pieces) > 8 and sum(piece.rows for piece in pieces) == 400
    for piece in pieces:
        (table,) = read_piece(piece, reading)
        numbers = range(piece.first_row, piece.first_row + piece.rows)
        assert table["n"].to_pylist() == list(map(str, numbers))
        assert table["t"].to_pylist() == [['é,\n"x"\n', '5" pipe', None, "a\nb"][n % 4] for n in numbers]


def test_dates_far_into_a_file_settle_those_at_its_start(saved, load):
    assert load(saved("d\n" + "03/04/2024\n" * 120_000 + "25/03/2024\n"), d="datetime")["d"][0] == datetime(2024, 4, 3)


def test_a_file_with_its_months_first_is_not_read_by_a_contract_s_order(saved, load):
    days = load(saved("d\n03/25/2024\n04/03/2024\n"), Reading(date_format="%d/%m/%Y"), d="datetime")["d"]
    assert days == [datetime(2024, 3, 25), datetime(2024, 4, 3)]


@pytest.mark.parametrize(
    ("last", "is_data"),
    [
        *((row, False) for row in ("Total,21,3", "Grand Total,21,", "Summe:,21,3", ",21,3", "(6 rows)", "----,--,--")),
        ("Subtotal,21,3\nSource: the ward's records", False),
        ("\ufeffKIND,n,y", False),
        *((row, True) for row in ("Total knee,21,1", ",20,1", "knee,21,3", "hip")),
    ],
)
def test_rows_that_are_not_data(saved, load, last, is_data):
    text = "kind,n,y\n" + "".join(f"knee,{n},{n % 2}\n" for n in range(1, 7)) + last
    assert len(load(saved(text), n="text")["n"]) == 6 + is_data


@pytest.mark.parametrize(
    "legend", ["years,kg\n", ",kg\n", 'How old?,Weight\n"{""ImportId"":""Q1""}","{""ImportId"":""Q2""}"\n']
)
def test_a_second_header_is_not_data(saved, load, legend):
    assert load(saved("age,w\n" + legend + "30,70\n" * 25), age="text") == {"age": ["30"] * 25}
    assert len(load(saved("age,w\nNA,>200\n" + "30,70\n" * 25), age="text")["age"]) == 26


def test_a_contract_settles_what_a_file_saved_its_way_leaves_open(saved, load):
    reading = Reading(delimiter=";", decimal=",")
    assert load(saved("x;d\n1,234;25/03/2024\n1.234;26/03/2024\n"), reading, x="number") == {"x": [1.234, 1234]}


def test_total_is_a_value_where_other_rows_have_it(saved, load):
    assert len(load(saved("kind,n\n" + "Partial,1\nTotal,2\n" * 4), n="number")["n"]) == 8


def test_joined_files_whose_columns_differ_in_order_are_refused(saved, load):
    with pytest.raises(FileError, match="another order"):
        load(saved("age,dose,y\n1,2,0\ndose,age,y\n2,1,0\n"), age="number")


def test_r_s_row_names_have_no_header(saved, load):
    assert load(saved('"x"\t"sex"\n"1"\t0.5\t"f"\n"2"\t1.5\t"m"\n'), x="number") == {"x": [0.5, 1.5]}
    with pytest.raises(FileError, match="row names"):
        load(saved("x\tsex\n1\t0.5\tf\n2\t1.5\tm\n"), x="number")
