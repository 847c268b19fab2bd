from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import mlpipe
from mlpipe.errors import InputError


def shopping(baskets, seed=0):
    """Bread brings butter, in the north alone."""
    random = np.random.default_rng(seed)
    names = np.array(["bread", "butter", "jam, plum", "milk", "tea", "<b>eggs</b>"])
    held, north = random.random((baskets, len(names))) < 0.3, random.random(baskets) < 0.5
    held[:, 1] |= held[:, 0] & north
    items = [names[row].tolist() for row in held]
    return pd.DataFrame({"order": np.arange(baskets) + seed * 10**6, "items": items, "shop": np.where(north, "n", "s")})


def rules_of(result):
    return {(tuple(own["left"]), own["right"]): own for own in result["candidates"][0]["explanation"]["rules"]}


def counted_by_hand(baskets, support, confidence):
    sets = [sorted(set(basket)) for basket in baskets]
    counts = Counter(part for own in sets for size in range(1, 7) for part in combinations(own, size))
    return {
        (left, right): count
        for itemset, count in counts.items()
        for right in itemset
        if (left := tuple(own for own in itemset if own != right))
        and count / len(sets) >= support
        and count / counts[left] >= confidence
    }


def test_groceries_gives_the_published_rules_with_baskets_split_over_files(folder, drafted, edit, reference):
    rows = pd.read_parquet(reference / "groceries.parquet")
    contract = drafted(rows, task="association")
    assert (contract.id, contract.association.item) == ("basket_id", "item")
    edit("min_support: 0.01", "min_support: 0.006")
    result = folder.add("first", rows[::2]).add("second", rows[1::2]).run()
    rules = result["candidates"][0]["explanation"]["rules"]
    assert result["outcome"] == "promoted"
    assert Counter(len(rule["left"]) for rule in rules) == {1: 150, 2: 297, 3: 16}
    assert (rules[0]["left"], rules[0]["right"], round(rules[0]["lift"], 6)) == (["herbs"], "root vegetables", 3.956477)


def test_lists_are_counted_exactly_by_group_and_again_on_new_files(folder, drafted, edit, served):
    frame = shopping(1000)
    drafted(frame, task="association", groups=["shop"])
    result = folder.run()
    rules = rules_of(result)
    assert {key: rule["count"] for key, rule in rules.items()} == counted_by_hand(frame["items"], 0.01, 0.25)
    north, south = rules[("bread",), "butter"]["by_group"]
    assert (north["confidence"], south["confidence"]) == (1, pytest.approx(0.3, abs=0.1))
    assert [group["where"] for group in result["audit"]["groups"]] == [{"shop": "n"}, {"shop": "s"}]
    answers = served().predict(pd.DataFrame({"items": [["bread"], ["bread", "butter"], ["new"], [], None]}))[
        "prediction"
    ]
    assert (answers[0][0], "butter" in answers[1], [len(own) for own in answers[2:]]) == ("butter", False, [0, 0, 0])

    result = folder.add("second", shopping(500, 1)).run()
    both = pd.concat([frame, shopping(500, 1)])["items"]
    assert {key: rule["count"] for key, rule in rules_of(result).items()} == counted_by_hand(both, 0.01, 0.25)
    assert result["champion"]["version"] == 2
    assert result["previous_champion"]["challenger_advantage"] is None


def test_rows_of_a_basket_get_its_answer_wherever_they_are(folder, drafted, tmp_path):
    frame = shopping(400)
    frame = frame[frame["items"].map(len) > 0]
    rows = frame.explode("items").rename(columns={"items": "product"}).sample(frac=1, random_state=0)
    drafted(pd.concat([rows, rows[:100]]), task="association")
    assert {key: rule["count"] for key, rule in rules_of(folder.run()).items()} == counted_by_hand(
        frame["items"], folder.project.contract.association.min_support, 0.25
    )
    as_lists = mlpipe.predict(folder.path, frame, explain=True).set_index("order")
    assert "bread => butter (confidence 0." in " ".join(as_lists["reasons"].explode().dropna())

    rows = pd.concat([rows.astype({"order": "Int64"}), pd.DataFrame({"product": ["bread", "butter"]})])
    (tmp_path / "new").mkdir()
    rows[:300].to_parquet(tmp_path / "new/a.parquet", index=False)
    rows[300:].to_csv(tmp_path / "new/b.csv", index=False)
    scored = mlpipe.predict(folder.path, tmp_path / "new")
    assert scored["product"].tolist() == rows["product"].tolist()
    assert list(map(list, scored["prediction"][:-2])) == list(map(list, as_lists["prediction"][rows["order"][:-2]]))
    assert scored["prediction"].iloc[-2][0] == "butter"


def test_counts_add_up_over_blocks(folder, drafted):
    frame = shopping(1000)
    drafted(pd.concat([frame[["items"]]] * 300), task="association")
    found = {key: rule["count"] for key, rule in rules_of(folder.run()).items()}
    assert found == {key: 300 * count for key, count in counted_by_hand(frame["items"], 0.01, 0.25).items()}


def test_dense_baskets_get_limits_that_run_and_looser_ones_are_refused(folder, drafted, edit):
    held = np.random.default_rng(0).random((300, 30)) < 0.7
    drafted(pd.DataFrame({"items": [[f"i{item}" for item in np.flatnonzero(row)] for row in held]}), task="association")
    assert folder.run()["outcome"] == "promoted"
    edit(", max_items: 3", "")
    with pytest.raises(InputError, match=r"over [\d,]+ .*raise min_support"):
        folder.run()
