from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlpipe.contract.columns import Column, Reading
from mlpipe.errors import FileError
from mlpipe.io.cast import arrow_type, conform
from mlpipe.io.labels import label_key, label_spellings
from mlpipe.io.read import table_from_frame

BAD = "unreadable"
DAY = datetime(2024, 3, 4)
NAN, INF = float("nan"), float("inf")


def cast(cells, reading=None, **settings):
    column = Column(**settings)
    table = table_from_frame(pd.DataFrame({"x": cells})) if isinstance(cells, pd.Series) else pa.table({"x": cells})
    result = conform(table, {"x": column}, reading or Reading())
    assert result.table["x"].type == arrow_type(column)
    values, bad = result.table["x"].to_pylist(), result.unreadable.get("x", np.zeros(len(cells), bool))
    assert all(values[row] is None for row in np.flatnonzero(bad))
    return [BAD if wrong else value for value, wrong in zip(values, bad, strict=True)]


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("number", [1.5, NAN, INF, None], [1.5, None, BAD, None]),
        ("integer", [1.0, 1.5, -INF], [1, BAD, BAD]),
        ("number", [2**63 - 1], [2.0**63]),
        ("number", [True, False], [1, 0]),
        ("number", [" 1e3 ", "1,5", "1.234,5", "1 234", "12,34,567"], [1000, 1.5, 1234.5, 1234, 1234567]),
        ("number", ["\u22125", "(12)", "€3", "0,123", "N/A", ""], [-5, -12, 3, 0.123, None, None]),
        ("number", ["12%", "1_0", "inf", "1.2.3", "0x1F", "+", "about 3"], [BAD] * 7),
        ("number", pa.array([1500], pa.duration("ms")), [1.5]),
        ("number", [{"a": 1}, None], [BAD, None]),
        ("number", [DAY], [BAD]),
        ("boolean", ["TRUE", " no", "1.0", "maybe", "NA"], [True, False, True, BAD, None]),
        ("boolean", [1.0, 0.0, 2.0, NAN], [True, False, BAD, None]),
        ("category", [1.0, 2.5, NAN, -0.0, 0.0], ["1", "2.5", None, "0", "0"]),
        ("category", [2**63 - 1, None], ["9223372036854775807", None]),
        ("category", pa.array([0.1], pa.float32()), ["0.1"]),
        ("category", [Decimal("7.00")], ["7"]),
        ("category", [True, False], ["true", "false"]),
        ("category", ["NA", "007", " a ", "", "A", "3.0", "True"], ["NA", "007", "a", None, "A", "3", "true"]),
        ("category", ["<=50K", "65+", "65", "a-b", "a_b"], ["<=50K", "65+", "65", "a-b", "a_b"]),
        ("category", [b"abc", b"\xff"], ["abc", "\\xff"]),
        ("category", [UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        ("category", [DAY], ["2024-03-04"]),
        ("label", ["1", "1.0", "TRUE", " Yes", "007", "7", ""], ["1", "1", "1", "yes", "007", "7", None]),
        ("datetime", [date(2024, 3, 4), None], [DAY, None]),
        ("datetime", [20240304, 45355, 1709510400], [DAY, BAD, BAD]),
        ("datetime", pa.array([2**62, 0], pa.timestamp("s")), [BAD, datetime(1970, 1, 1)]),
        ("datetime", ["2024/3/4 1:30 PM", "Mon, 4 Mar 2024 01:00:00 +0100"], [DAY.replace(hour=13, minute=30), DAY]),
        ("datetime", ["2024-02-30", "May", "5", "March 4", "4 Mar 2024 10:00 CST", "31/31/2024"], [BAD] * 6),
        ("text", [" a b ", "", None], ["a b", None, None]),
        ("items", [["a", None, " b"], None, []], [["a", "b"], None, []]),
        ("items", [[1, 2]], [["1", "2"]]),
        ("items", ['["a,b", "c"]', "a, b", "['a' 'b c']"], [["a,b", "c"], ["a", "b"], ["a", "b c"]]),
    ],
)
def test_values(kind, cells, expected):
    assert cast(cells, type=kind) == expected


def test_vectors():
    cells = pa.array([[9, 9], [1, 2], None, [1], [1, None], [1e300, 0], [3, 4]]).slice(1)
    assert cast(cells, type="vector", size=2) == [[1, 2], None, BAD, BAD, BAD, [3, 4]]
    assert cast(["[1, 2.5]", "[1. 2.]", "[a, b]", ""], type="vector", size=2) == [[1, 2.5], [1, 2], BAD, None]


def test_other_spellings_map_to_listed_values_and_the_rest_stays():
    cells = ["MALE", "7", "1.50", "other", "1"]
    assert cast(cells, type="category", values=["Male", "007", 1.5, True]) == ["Male", "007", "1.5", "other", "true"]
    assert cast(["aa", "AA", "Aa"], type="category", values=["aa", "AA"]) == ["aa", "AA", "Aa"]
    assert cast(["aa", "AA"], type="label", values=["aa", "AA"]) == ["aa", "AA"]


def test_missing_markers():
    reading = Reading(missing_values=["NA", -999])
    assert cast(["NA", "-999", "x"], reading, type="category") == [None, None, "x"]
    assert cast([-999, 1], reading, type="integer") == [None, 1]
    assert cast(["unknown", "-999.0", "2"], reading, type="number", missing_values=["unknown"]) == [None, None, 2]


def test_columns_are_matched_ordered_and_reported():
    columns = {name: Column(type="number") for name in ("age", "AGE", "gone", "b")}
    result = conform(pa.table({" B": [3], "AGE": [2], "prediction": [0], "age": [1]}), columns, Reading())
    assert result.table.to_pylist() == [{"age": 1, "AGE": 2, "gone": None, "b": 3}]
    assert (result.absent, result.extra, result.unreadable) == (["gone"], ["prediction"], {})
    with pytest.raises(FileError, match="2 columns are called 'b'"):
        conform(pa.table({" B": [3], "B": [2]}), columns, Reading())


def test_labels_come_back_as_the_user_spells_them():
    def spellings(cells, **settings):
        return label_spellings(pa.table({"Y": cells}), "y", Column(type="label", **settings), Reading())

    assert repr(spellings([1.0, NAN])) == "{'1': 1}"
    assert repr(spellings([True, None])) == "{'1': True}"
    assert spellings(["Yes", "YES", " Yes", "no"]) == {"yes": "Yes", "no": "no"}
    assert spellings(["YES", "no"], values=["Yes", "No"]) == {"yes": "Yes", "no": "No"}
    assert [label_key(value) for value in (None, NAN, " ", np.int8(1), np.True_)] == [None, None, None, "1", "1"]


@pytest.mark.parametrize(
    ("kind", "series", "expected"),
    [
        ("number", pd.Series([1, "2.5", None, NAN, "x", pd.NA]), [1, 2.5, None, None, BAD, None]),
        ("label", pd.Series([1, 1.0, "1", True]), ["1"] * 4),
        ("category", pd.Series([2**70, 1]), [str(2**70), "1"]),
        ("category", pd.Series([2**60 + 1, None], dtype="Int64"), [str(2**60 + 1), None]),
        ("category", pd.Series(["a", 1, None], dtype="category"), ["a", "1", None]),
        ("category", pd.cut(pd.Series([5]), [0, 18]), ["(0, 18]"]),
        ("boolean", pd.Series([True, None], dtype="boolean"), [True, None]),
        ("datetime", pd.Series([pd.Timestamp("2024-03-04 01:00", tz="Europe/Paris"), None]), [DAY, None]),
        ("datetime", pd.Series([date(2024, 3, 4), DAY.replace(hour=5)]), [DAY, DAY.replace(hour=5)]),
        ("datetime", pd.Series([pd.Period("2024-03-04")]), [DAY]),
        ("number", pd.Series([0.0, 2.0], dtype="Sparse[float]"), [0, 2]),
        ("items", pd.Series([["a", 1], np.array(["b"]), NAN]), [["a", "1"], ["b"], None]),
        ("number", pd.Series([], dtype=object), []),
    ],
)
def test_frames(kind, series, expected):
    assert cast(series, type=kind) == expected


def test_a_frames_names_become_text_and_a_named_index_a_column():
    frame = pd.DataFrame([[1, 2]], index=pd.Index(["k"], name="key"))
    assert table_from_frame(frame).to_pylist() == [{"0": 1, "1": 2, "key": "k"}]


TEXTS = st.one_of(
    st.none(),
    st.text("0123456789.,-+e ", max_size=6),
    st.sampled_from(["NA", "nan", "inf", "True", "1.0", " a", "é", "2024-03-04", "2024-03-04T10", "25/03/2024", "[1]"]),
)


@pytest.mark.parametrize("kind", ["number", "integer", "boolean", "category", "label", "datetime", "text", "items"])
@given(cells=st.lists(TEXTS, min_size=1, max_size=8), decimal=st.sampled_from(".,"))
def test_a_row_is_cast_the_same_alone_as_in_any_batch(kind, cells, decimal):
    reading = Reading(decimal=decimal, date_format="%d.%m.%y" if decimal == "," else None)
    try:
        alone = [cast(pa.array([cell], pa.string()), reading, type=kind)[0] for cell in cells]
    except FileError:
        with pytest.raises(FileError):
            cast(pa.array(cells, pa.string()), reading, type=kind)
    else:
        assert cast(pa.array(cells * 1000, pa.string()), reading, type=kind)[: len(cells)] == alone
