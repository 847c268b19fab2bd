import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from mlpipe.auditing.slices import find_weak_slices
from mlpipe.errors import InputError

PLANTS = {
    ("site",): lambda f: f.site == "north",
    ("lab",): lambda f: f.lab.isna(),
    ("seen",): lambda f: f.seen >= pd.Timestamp("2024-10-15", tz="UTC"),
    ("site", "age"): lambda f: (f.site == "north") & (f.age < 30),
    ("insured", "site", "age"): lambda f: (f.site == "north") & (f.age < 45) & f.insured,
}


def table(seed, rows=20_000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "patient_id": rng.permutation(rows),
            "site": rng.choice(["north", "south", "east", "west", "centre"], rows),
            "age": rng.integers(0, 90, rows),
            "insured": rng.random(rows) < 0.5,
            "lab": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(size=rows)),
            "seen": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.integers(0, 365, rows), "D"),
            "a": rng.normal(size=rows),
            "b": rng.normal(size=rows),
        }
    )
    return frame, rng


def planted(seed, columns, kind, rows=20_000):
    frame, rng = table(seed, rows)
    weak = PLANTS[columns](frame).to_numpy()
    log_odds = (1.8 * frame.a + 1.2 * frame.b + frame.age / 50 - 2).to_numpy()
    actual = rng.random(rows) < expit(np.where(weak, -0.5, log_odds))
    # A model trained on such rows learns that it cannot tell there; one trained elsewhere stays confident.
    score = np.where(weak, rng.normal(-0.5, 0.05, rows), log_odds) if kind == "aware" else log_odds
    return frame, actual, score > -1 if kind == "hard" else score, weak


def clean(seed, kind, rows=20_000):
    frame, rng = table(seed, rows)
    by_site = frame.site.map({"north": -3, "south": 2, "east": 0, "west": -1, "centre": 1})
    log_odds = {
        "one driver": 2.5 * frame.a - 3,
        "sites": by_site + frame.a + frame.age / 30 - 2,
        "many drivers": by_site + 2 * frame.a + frame.b + 2 * frame.insured - 2,
        "even errors": by_site + frame.age / 30 - 2,
    }[kind].to_numpy()
    actual = rng.random(rows) < expit(log_odds)
    return frame, actual, rng.normal(2 * actual - 1) if kind == "even errors" else log_odds


@pytest.mark.parametrize("kind", ["confident", "aware", "hard"])
@pytest.mark.parametrize("columns", PLANTS, ids="+".join)
def test_a_planted_slice_ranks_first(columns, kind):
    frame, actual, score, weak = planted(0, columns, kind)
    first = find_weak_slices(frame, actual, score)[0]
    assert tuple(first["columns"]) == columns
    assert first["n"] == pytest.approx(weak.sum(), rel=0.25)
    assert first["inside"] < 0.6 < 0.7 < first["outside"]


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("kind", ["one driver", "sites", "many drivers", "even errors"])
def test_clean_rows_with_very_different_base_rates_give_none(kind, hard):
    for seed, rows in enumerate([1000, 5000, 30_000]):
        frame, actual, score = clean(seed, kind, rows)
        assert find_weak_slices(frame, actual, score > 0 if hard else score) == []


def test_a_slice_is_reported_once_in_plain_values():
    frame, actual, score, weak = planted(1, ("site",), "confident")
    (found,) = json.loads(json.dumps(find_weak_slices(frame, actual, score)))
    assert (found["rule"], found["n"]) == ("site = north", weak.sum())


def test_a_weakness_absent_from_the_confirming_rows_is_dropped():
    frame, actual, score, weak = planted(0, ("site",), "confident")
    confirm = np.arange(len(frame)) >= 12_000
    assert find_weak_slices(frame, actual, score, confirm=confirm)[0]["n_confirming"] == (weak & confirm).sum()
    healed = np.where(confirm, np.random.default_rng(9).random(len(frame)) < expit(score), actual)
    assert find_weak_slices(frame, healed, score, confirm=confirm) == []


def test_larger_errors_are_a_weakness_only_beyond_what_larger_values_explain():
    frame, rng = table(0)
    predicted = np.exp(frame.a.to_numpy())
    loss = np.abs(rng.normal(0, predicted))
    assert find_weak_slices(frame, None, predicted, loss=loss) == []
    worse = np.where(PLANTS["site", "age"](frame), 3, 1)
    assert find_weak_slices(frame, None, predicted, loss=loss * worse)[0]["columns"] == ["site", "age"]
    assert find_weak_slices(frame, None, None, loss=loss / predicted * worse)[0]["columns"] == ["site", "age"]


def test_no_rule_names_ids_free_text_or_a_handful_of_people():
    frame, actual, score = clean(0, "sites", 4000)
    rows = np.arange(len(frame))
    private = pd.DataFrame(
        {
            "patient_id": rows,
            "note": [f"note {row // 15}" for row in rows],
            "letter": np.where(rows < 400, "Dear doctor, " * 9, "Dear nurse, " * 9),
            "village": np.where(rows < 25, "tiny", "large"),
            "list": [[row] for row in rows],
            "empty": None,
            "price": [Decimal(int(row % 7)) for row in rows],
        }
    )
    assert find_weak_slices(private, actual, np.where(rows < 400, -score, score)) == []


def test_a_wide_table_is_screened_first():
    frame, actual, score, _ = planted(0, ("site", "age"), "confident", 10_000)
    noise = pd.DataFrame(np.random.default_rng(5).normal(size=(len(frame), 150)))
    assert find_weak_slices(pd.concat([noise, frame], axis=1), actual, score)[0]["columns"] == ["site", "age"]


def test_too_little_to_search_gives_none_and_missing_scores_are_refused():
    frame, actual, score = clean(0, "sites", 500)
    assert find_weak_slices(frame[:20], actual[:20], score[:20]) == []
    assert find_weak_slices(frame, np.zeros(500, bool), score) == []
    assert find_weak_slices(frame[[]], actual, score) == []
    assert find_weak_slices(frame, actual, score, confirm=np.zeros(500, bool)) == []
    with pytest.raises(InputError, match="for every row"):
        find_weak_slices(frame, actual, np.where(actual, np.nan, score))
