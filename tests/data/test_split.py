import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import CONTRACT, Folder, patients

from mlpipe.data.keys import draw, hash_rows
from mlpipe.data.split import TEST, TRAINING, UNUSED, VALIDATION
from mlpipe.errors import InputError


def side_by_marker(rows):
    return dict(zip(rows.marker.astype("float32"), rows.side, strict=True))


def dated(rows, start, seed=0):
    return patients(rows, seed).assign(day=pd.Timestamp(start) + pd.to_timedelta(np.arange(rows) // 10, "D"))


def test_the_hash_never_changes():
    """Stored champions depend on it."""
    table = pa.table({"n": [1.0, 0.1, None], "c": pa.array(["a", None, "é"]).dictionary_encode()})
    assert hash_rows(table, ["n", "c"]).tolist() == [15831673202288575652, 13513897251998522123, 16195164331145405194]
    assert draw(np.arange(5, dtype=np.uint64), 1, 100).tolist() == [89, 65, 19, 90, 35]


@settings(max_examples=8)
@given(
    cuts=st.lists(st.integers(0, 300), max_size=4),
    bad=st.sets(st.integers(0, 299), max_size=30),
    seed=st.integers(0, 9),
)
def test_counts_and_sides_do_not_depend_on_the_files(sides_of, tmp_path_factory, cuts, bad, seed):
    frame = patients(300)
    frame.loc[list(bad), "marker"] = 50
    whole, cut = (Folder(tmp_path_factory.mktemp("cut")).contract(validation={"max_bad_rows": 1}) for _ in "ab")
    shuffled, edges = frame.sample(frac=1, random_state=seed), [0, *sorted(cuts), 300]
    for place in range(len(edges) - 1):
        cut.add(f"part{place}", shuffled[edges[place] : edges[place + 1]], row_group_size=37)
    (one, expected), (many, found) = sides_of(whole.add("all", frame)), sides_of(cut)
    assert one.rows == many.rows == {"read": 300, "accepted": 300 - len(bad), "quarantined": len(bad)}
    assert len(pd.read_parquet(many.quarantine.url)) == len(bad) and len(found) == 300 - len(bad)
    assert (found.marker.tolist(), found.side.tolist()) == (expected.marker.tolist(), expected.side.tolist())


def test_identical_rows_spread_over_the_sides(folder, sides_of):
    frame = patients(4000).assign(marker=1.0, noise=0.0, site="north")
    validated, rows = sides_of(folder.add("a", frame[:2100]).add("b", frame[2100:]))
    assert validated.rows["accepted"] == 4000
    assert np.allclose(np.bincount(rows.side) / 4000, [0.65, 0.15, 0.2], atol=0.04)


def test_all_rows_of_an_id_are_on_one_side(folder, sides_of):
    frame = patients(1500).assign(patient=np.arange(1500) % 300)
    folder.contract(id="patient").add("a", frame[:700]).add("b", frame[700:].astype({"patient": float}))
    _, rows = sides_of(folder)
    assert rows.groupby("patient").side.nunique().tolist() == [1] * 300 and rows.side.nunique() == 3


def test_a_row_keeps_its_side_through_exports_corrections_and_new_columns(folder, sides_of):
    frame = patients(600)
    folder.add("first", frame).run()
    before = side_by_marker(sides_of(folder)[1])
    again = pd.concat([frame.assign(ill=frame.ill[::-1].to_numpy()), patients(200, 1)]).sample(frac=1, random_state=0)
    folder.add("second", again.astype({"marker": "float32"}).assign(extra=1.0))
    validated, rows = sides_of(folder.contract(columns=CONTRACT["columns"] | {"extra": {"type": "number"}}))
    assert before.items() <= side_by_marker(rows).items()
    assert validated.rows == {"read": 1400, "accepted": 800, "quarantined": 600}
    assert rows.extra.notna().all(), "the later export counts, and only once"


def test_rows_that_only_added_features_tell_apart_keep_their_sides_and_all_count(folder, sides_of):
    frame = patients(1000).assign(score=lambda own: own.marker.round())
    coarse = {"score": {"type": "number"}}
    folder.contract(columns=coarse).add("a", frame).run()
    seen_coarsely = sides_of(folder)[1].groupby(["score", "sex", "ill", "side"]).size()
    assert folder.contract(columns=coarse | CONTRACT["columns"]).run()["previous_champion"]["metrics"]
    before = sides_of(folder)[1]
    assert before.groupby(["score", "sex", "ill", "side"]).size().equals(seen_coarsely)
    folder.add("a", frame.sample(frac=1, random_state=1)).add("b", frame.assign(marker=frame.marker + 1e-3))
    validated, after = sides_of(folder)
    assert side_by_marker(before).items() <= side_by_marker(after).items() and validated.rows["accepted"] == 2000


@pytest.mark.parametrize(("identifier", "copied", "accepted"), [(None, 2001, 2001), ("patient", 4, 2001)])
def test_an_export_is_known_among_identical_rows(folder, sides_of, identifier, copied, accepted):
    frame = patients(2000).round({"marker": 1, "noise": 0}).iloc[[*range(2000), 1999]]
    folder.contract(id=identifier).add("a", frame).add("b", frame[:copied], compression="gzip")
    assert sides_of(folder)[0].rows["accepted"] == accepted


def test_ten_ids_are_enough_for_every_algorithm(folder):
    frame = patients(500).assign(patient=[f"clinic{number % 10}" for number in range(500)])
    result = folder.contract(id="patient", algorithms=None).add("a", frame).run()
    assert 1 < result["split"]["folds"] < 5 and not [line for line in result["candidates"] if "error" in line]


def test_time_tests_on_the_latest_rows_and_keeps_a_straddling_id_out(folder, sides_of):
    frame = dated(1000, "2024-01-01")
    frame.loc[[700, 990], "patient"] = frame.patient[0]
    _, rows = sides_of(folder.contract(id="patient", time="day").add("a", frame))
    days = rows.groupby("side").day
    assert days.max()[TRAINING] < days.min()[VALIDATION] <= days.max()[VALIDATION] < days.min()[TEST]
    assert np.bincount(rows.side).tolist() == [650, 149, 199, 2]


def test_an_id_once_learned_is_never_tested_even_when_its_rows_are_gone(folder, sides_of):
    old, new = dated(500, "2023-01-01"), dated(500, "2024-01-01", 1)
    new.loc[499, "patient"] = old.patient[0]
    sides_of(folder.contract(id="patient", time="day").add("a", old))
    (folder.data / "a.parquet").unlink()
    _, rows = sides_of(folder.add("b", new))
    assert rows.side[rows.patient == old.patient[0]].tolist() == [UNUSED]


def test_late_old_rows_never_pull_the_test_rows_back(folder, sides_of):
    folder.contract(time="day").add("a", dated(1000, "2024-01-01")).run()
    cut = sides_of(folder)[1].query(f"side == {TEST}").day.min()
    _, rows = sides_of(folder.add("old", dated(2000, "2020-01-01", 1)))
    assert rows.day[rows.side == TEST].min() == pd.Timestamp(cut)


def test_a_window_uses_only_recent_rows(folder, sides_of):
    frame = dated(1000, "2024-01-01")
    frame.loc[999, "day"] = pd.Timestamp("2204-04-09")
    _, rows = sides_of(folder.contract(time="day", retrain={"window": "29d"}).add("a", frame))
    assert (rows.side != UNUSED).sum() == 299, "the mistyped row is quarantined"


@pytest.mark.parametrize("identifier", ["patient", None])
def test_a_separate_test_set_loses_the_rows_that_training_has(folder, sides_of, identifier):
    train = patients(600)
    folder.contract(test_data="incoming/test.parquet", id=identifier).add("train", train)
    _, rows = sides_of(folder.add("test", pd.concat([patients(200, 1), train[:50]])))
    assert (rows.side == TEST).sum() == 200 and (rows.side <= VALIDATION).sum() == 600
    assert not set(rows.marker[rows.side == TEST]) & set(train.marker)


@pytest.mark.parametrize(
    ("frame", "changes", "message"),
    [
        (patients(10), {}, "10 usable rows, and at least 50"),
        (patients(200).assign(ill="yes"), {}, "only one class"),
        (patients(200).assign(ill=["yes"] * 2 + ["no"] * 198), {}, "at least 10 rows each.*'yes' in 2 rows"),
        (patients(200).assign(weight=0.0), {"weight": "weight"}, "'weight' is 0 in all rows"),
        (patients(200), {"fairness": {"groups": [{"column": "sex", "reference": "males"}]}}, "Did you mean 'male'"),
        (patients(200), {"positive": "Y"}, "'Y' never occurs in 'ill', which has"),
        (patients(200), {"positive": None}, "Add `positive:` with 'no' or 'yes'"),
        (patients(300).assign(ill=["yes", "no", "maybe"] * 100), {}, "has 3 classes"),
        (
            patients(200).assign(day=1),
            {"time": "day", "columns": {"day": {"type": "integer"}, "marker": {"type": "number"}}},
            "1 different",
        ),
        (patients(200), {"fairness": {"groups": ["patient"]}}, "'patient' cannot be a group"),
    ],
)
def test_data_that_cannot_be_trained_on_says_what_is_needed(folder, frame, changes, message):
    folder.contract(**changes).add("a", frame)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            folder.run()


def test_a_side_with_few_of_a_class_is_pointed_out(folder):
    frame = patients(400).assign(ill=lambda own: np.where(own.marker > 1, "high", "low"))
    frame.loc[:15, "ill"] = "rare"
    folder.contract(positive=None, test_data="incoming/b.parquet")
    result = folder.add("a", frame.drop(frame.index[::4])).add("b", frame[::4]).run()
    assert result["outcome"] == "promoted"
    assert any("test rows have only" in note and "'rare'" in note for note in result["notes"])
