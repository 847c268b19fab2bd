"""Ways in which a wrong model could become the champion."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from projects import CONTRACT, patients

import mlpipe
from mlpipe.cli.main import main
from mlpipe.data.split import TEST, VALIDATION

FIVE_NUMBERS = {name: {"type": "number"} for name in "abcde"}


def noise(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 5)), columns=list(FIVE_NUMBERS))
    return frame.assign(sex=random.choice(["female", "male"], rows), ill=random.choice(["yes", "no"], rows))


def day_of(frame, day):
    return frame.assign(day=pd.Timestamp("2024-01-01") + pd.Timedelta(days=day))


def go_on(result):
    """Runs the command that the reason states."""
    [command] = re.findall(r"`mlpipe (.*?)`", result["reason"])
    return main(shlex.split(command))


def width(interval):
    return interval["high"] - interval["low"]


def test_noise_is_seldom_promoted_with_or_without_copied_rows(folder):
    outcomes = []
    for seed in range(20):
        frame = noise(300, seed)
        frame = pd.concat([frame] * (1 + seed % 2))
        folder.contract(name=f"noise{seed}", columns=FIVE_NUMBERS, algorithms=["knn", "decision_tree"])
        outcomes.append(folder.add("a", frame).run()["outcome"])
    assert outcomes.count("promoted") <= 1


@pytest.mark.parametrize(
    ("copy", "keys"),
    [
        (lambda rows: pd.concat([rows, rows]), {}),
        (lambda rows: pd.concat([rows, *[rows[rows.ill == "yes"][:60]] * 20]), {}),
        (lambda rows: pd.concat([rows, rows]).assign(number=range(2 * len(rows))), {"id": "number"}),
        (
            lambda rows: pd.concat([day_of(rows[day * 100 : day * 100 + 300], day) for day in range(12)]),
            {"time": "day"},
        ),
    ],
    ids=["twice", "oversampled", "under new ids", "under new dates"],
)
def test_no_test_row_has_a_copy_on_an_earlier_side(folder, sides_of, copy, keys):
    _, rows = sides_of(folder.contract(columns=FIVE_NUMBERS, **keys).add("a", copy(noise(1500, 0))))
    tested = rows.a[rows.side == TEST]
    assert tested.nunique() > 150 and not tested.isin(rows.a[rows.side <= VALIDATION]).any()


def test_copies_count_once_as_evidence_and_are_reported(folder, tmp_path):
    frame = patients(1000, strength=1.5)
    once = folder.add("a", frame).run()
    many = folder.contract(name="many").add("a", pd.concat([frame] * 5)).run()
    assert many["split"]["copies"] == 4000 and "4,000 rows are copies" in " ".join(many["notes"])
    for figure in (lambda run: run["test"]["metrics"]["roc_auc"], lambda run: run["audit"]["overall"]["sensitivity"]):
        assert width(figure(many)) == pytest.approx(width(figure(once)), rel=0.3)


@pytest.mark.parametrize("error_rate", [0, 0.15])
def test_a_table_of_few_distinct_rows_still_trains(folder, error_rate):
    frame = patients(3000).assign(marker=lambda own: (own.marker > 1.25) * 1.0, noise=0.0)
    ill = (frame.marker == 1) ^ (np.random.default_rng(1).random(3000) < error_rate)
    result = folder.add("a", frame.assign(ill=np.where(ill, "yes", "no"))).run()
    assert result["outcome"] == "promoted" and result["split"]["copies"] == 0
    assert width(result["audit"]["overall"]["sensitivity"]) < 0.15, "each row counts as a person"


def test_few_distinct_rows_that_are_all_there_twice_are_copies(folder, sides_of):
    frame = noise(2000, 0).assign(a=lambda own: np.floor(own.a.rank() / 2001 * 150))
    _, rows = sides_of(folder.contract(columns={"a": {"type": "integer"}}).add("a", pd.concat([frame, frame])))
    assert (rows.groupby(["a", "sex", "ill", "side"]).size() % 2 == 0).all()


def test_one_unchanging_population_seldom_changes_the_champion(folder):
    outcomes = [folder.add(f"day{day:02}", patients(400, day, strength=1.5)).run()["outcome"] for day in range(25)]
    assert outcomes[0] == "promoted" and outcomes.count("promoted") <= 3
    assert not any(run["warnings"] for run in mlpipe.status(folder.path, runs=25)["runs"])


def test_another_seed_is_no_reason_but_much_more_data_is(folder):
    folder.contract(algorithms=["random_forest"]).add("a", patients(1500)).run()
    assert {folder.contract(algorithms=["random_forest"], seed=seed).run()["outcome"] for seed in (1, 2, 3)} == {"kept"}
    assert folder.add("b", patients(4000, 1)).run()["outcome"] == "promoted"


def test_a_required_sensitivity_must_not_be_clearly_missed_on_a_test_cohort(folder):
    folder.contract(operating_point={"min_sensitivity": 0.9}, test_data="incoming/cohort.parquet")
    result = folder.add("a", patients(3000)).add("cohort", patients(1500, 1, strength=1.5)).run()
    assert result["outcome"] == "blocked" and "misses the required minimum of 90%" in result["reason"]


def test_a_partial_sync_stops_the_run_until_it_is_accepted(folder, tmp_path):
    folder.contract(time="day")
    for day in range(10):
        folder.add(f"day{day}", pd.concat(day_of(patients(200, 3 * day + i), 3 * day + i) for i in range(3)))
    folder.run()
    away = [shutil.move(file, tmp_path) for file in sorted(folder.data.iterdir())[1:]]
    held = folder.run()
    assert (held["outcome"], held["champion"]["version"], held["candidates"]) == ("blocked", 1, [])
    assert "there are 600, where there were 6,000" in held["reason"]
    assert folder.run()["outcome"] == "blocked" and "--accept" in mlpipe.status(folder.path)["to_do"][-1]
    for file in away:
        shutil.move(file, folder.data)
    assert folder.run()["outcome"] == "unchanged" and mlpipe.status(folder.path)["to_do"] == []
    for file in sorted(folder.data.iterdir())[1:]:
        file.unlink()
    assert go_on(folder.run()) == 0 and mlpipe.status(folder.path)["champion"]["version"] == 2


def test_a_new_split_does_not_let_a_worse_model_win_unseen(folder):
    frame = patients(3000)
    folder.add("a", frame).run()
    blurred = frame.assign(marker=frame.marker + np.random.default_rng(1).normal(size=3000))
    result = folder.contract(id="patient").add("a", blurred).run()
    assert (result["outcome"], result["champion"]["version"]) == ("blocked", 1)
    assert go_on(result) == 0 and mlpipe.status(folder.path)["champion"]["version"] == 2


@pytest.mark.parametrize(("rows", "retrain"), [(1800, None), (150, {"window": "30d"})])
def test_rows_dated_far_in_the_future_are_set_aside_by_name(folder, rows, retrain):
    real = pd.concat(day_of(patients(100, day), day) for day in range(20))
    folder.contract(time="day", retrain=retrain).add("a", real)
    result = folder.add("b", patients(rows, 99).assign(day=pd.Timestamp("2061-03-01"))).run()
    assert result["rows"]["quarantined"] == rows and result["split"]["test_from"].startswith("2024-01")
    assert set(pd.read_parquet(result["quality"]["quarantine"]).rules_broken) == {
        "day is far in the future, on or after 2061-03-01"
    }


def test_dates_that_were_all_shifted_into_the_future_are_kept(folder, sides_of):
    frame = patients(600).assign(day=pd.date_range("2110-01-01", periods=600, freq="50D"))
    assert sides_of(folder.contract(time="day").add("a", frame))[0].rows["quarantined"] == 0


BROKEN = {
    "marker": lambda rows: rows.assign(marker=rows.marker * 3 + 4),
    "ill": lambda rows: rows.assign(ill="no"),
    "noise": lambda rows: rows.assign(noise=rows.noise * 12 + 100),
}


@pytest.mark.parametrize("column", BROKEN)
def test_a_file_that_breaks_with_the_rest_waits_for_a_word(folder, column):
    folder.add("a", patients(2000)).run()
    result = folder.add("b", patients(500, 1)).add("c", BROKEN[column](patients(1500, 2))).run()
    assert (result["outcome"], result["champion"]["version"]) == ("blocked", 1)
    assert f"c.parquet (in {column})." in result["reason"] and "b.parquet" not in result["reason"]
    assert folder.add("d", patients(300, 3)).run()["question"], "a later file does not confirm it"
    go_on(result)
    assert not folder.add("e", patients(300, 4)).run().get("question")


def test_such_a_file_is_found_on_the_first_run_too(folder):
    for name in range(4):
        folder.add(name, patients(500, name))
    result = folder.add("odd", BROKEN["ill"](patients(500, 9))).run()
    assert result["champion"] is None and "odd.parquet (in ill)" in result["reason"]


def test_files_that_differ_by_nature_ask_nothing(folder):
    for month, site in enumerate(["north", "south", "east"]):
        result = folder.add(site, patients(500, month).assign(site=site, noise=month + 1.0)).run()
        assert result["candidates"]
    frame = patients(1200)
    folder.contract(name="by_class", data="incoming/*s.parquet")
    folder.add("cases", frame[frame.ill == "yes"]).add("controls", frame[frame.ill == "no"])
    assert folder.run()["outcome"] == "promoted"


def test_one_file_exported_again_in_other_units_waits_too(folder):
    folder.add("a", patients(2000)).run()
    result = folder.add("a", BROKEN["marker"](patients(2200))).run()
    assert (result["outcome"], result["champion"]["version"]) == ("blocked", 1) and result["question"]


def test_a_repair_keeps_the_weighted_operating_point(folder):
    def rows(count, seed):
        random = np.random.default_rng(seed)
        frame = patients(count, seed, strength=2)
        is_man, is_hard = frame.sex == "male", (frame.ill == "yes") & (random.random(count) < 0.3)
        marker = frame.marker + 0.9 * is_man - 1.2 * is_hard
        return frame.assign(marker=marker, noise=frame.noise * 0.2 + is_man, weight=np.where(is_hard, 5.0, 1.0))

    frame = rows(12_000, 0)
    columns = {"marker": {"type": "number"}}
    fairness = {"groups": ["sex"], "repair": "group_thresholds", "max_repair_cost": 0.2}
    folder.contract(weight="weight", operating_point={"min_sensitivity": 0.75}, columns=columns, fairness=fairness)
    assert folder.add("a", frame).run()["repair"]
    ill = mlpipe.predict(folder.path, rows(40_000, 1)).query("ill == 'yes'")
    assert 0.75 <= np.average(ill.prediction == "yes", weights=ill.weight) <= 0.82


def test_predictions_stay_within_the_targets_bounds(folder):
    def rows(seed):
        return patients(1000, seed).assign(cost=lambda own: np.maximum(own.marker - 1, 0) ** 2)

    keys = {"task": "regression", "target": "cost", "positive": None, "algorithms": ["linear_regression"]}
    folder.contract(**keys).add("a", rows(0)).run()
    assert (mlpipe.predict(folder.path, rows(1)).prediction < 0).mean() > 0.09
    bounded = CONTRACT["columns"] | {"cost": {"type": "number", "minimum": 0}}
    assert "beyond the target's bounds" in folder.contract(**keys, columns=bounded).run()["reason"]
    assert mlpipe.predict(folder.path, rows(1)).prediction.min() == 0


def test_a_failing_champion_is_not_replaced_by_a_model_that_was_never_checked_on_those_rows(folder):
    folder.contract(time="day", fairness=None).add(
        "a", pd.concat(day_of(patients(100, day), 400 + day) for day in range(30))
    )
    folder.run()
    late = patients(1500, 99)
    late = day_of(late.assign(marker=late.marker + np.where(late.ill == "yes", -2.5, 2.5)), 0)
    result = folder.add("backfill", late).run(accept=True)
    assert result["warnings"] and result["champion"]["version"] == 1


@pytest.mark.parametrize("kind", ["blank rows", "snapshots"])
def test_copies_are_found_beside_blank_rows_and_a_few_changed_labels(folder, sides_of, kind):
    if kind == "blank rows":
        frame = pd.concat([noise(1500, 0)] * 2 + [noise(100, 1).assign(**dict.fromkeys("abcde", np.nan))])
        folder.contract(columns=FIVE_NUMBERS, id="number")
    else:
        frame = pd.concat([noise(300, 0)] * 12, ignore_index=True)
        frame.loc[frame.sample(frac=0.02, random_state=0).index, "ill"] = "yes"
        folder.contract(columns=FIVE_NUMBERS)
    _, rows = sides_of(folder.add("a", frame.assign(number=range(len(frame)))))
    assert (rows.groupby("a").side.nunique() == 1).all()


@pytest.mark.parametrize("layout", ["files by site", "one growing file"])
def test_rows_whose_labels_are_all_one_class_wait_however_they_arrive(folder, layout):
    first, bad = patients(3000), patients(2200, 9).assign(ill="no")
    if layout == "files by site":
        ill, well = first[first.ill == "yes"], first[first.ill == "no"]
        for site, (start, stop) in enumerate([(0, 80), (80, 330), (330, 1000)]):
            folder.add(site, pd.concat([ill[start:stop], well[site * 600 : site * 600 + 600]]))
        folder.run()
        folder.add("bad", bad)
    else:
        folder.add("a", first).run()
        folder.add("a", pd.concat([first, bad]))
    assert "(in ill)" in folder.run()["question"]


def test_a_feature_stuck_at_a_code_waits_but_a_week_number_does_not(folder):
    def month(number):
        return patients(800, number).assign(noise=lambda rows: 4.0 * number + 1 + rows.index % 4)

    folder.add("a", month(0)).run()
    assert folder.add("b", month(1)).run()["candidates"]
    assert "(in marker)" in folder.add("c", month(2).assign(marker=-19.0)).run()["question"]


def test_a_mistyped_year_in_a_time_written_as_a_number_is_set_aside(folder, sides_of):
    frame = patients(1200).assign(day=[20250301 + row % 28 if row < 900 else 20610401 for row in range(1200)])
    folder.contract(time="day", columns=CONTRACT["columns"] | {"day": {"type": "integer"}})
    assert sides_of(folder.add("a", frame))[0].rows["quarantined"] == 300


def test_rows_that_leave_the_window_have_not_vanished(folder):
    folder.contract(time="day", retrain={"window": "30d"})
    folder.add("busy", pd.concat(day_of(patients(60, day), day) for day in range(30))).run()
    assert folder.add("quiet", pd.concat(day_of(patients(15, day), day) for day in range(30, 58))).run()["candidates"]
