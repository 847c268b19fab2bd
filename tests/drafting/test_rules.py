import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

TARGETS = {
    "adult": "income",
    "advertising": "Sales",
    "airline_tweets": "airline_sentiment",
    "compas": "two_year_recid",
    "default": "default",
    "flights": "arr_delay",
    "mammography": "class",
    "nhanes": "Diabetes",
    "open_bandit_bts": "click",
    "penguins": "species",
    "sms_spam": "label",
    "wage": "wage",
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_contract_drafted_from_the_first_part_accepts_the_rest(reference, draft, broken_rules, name):
    table = pq.read_table(reference / f"{name}.parquet")
    rows = {"flights": 27_004, "penguins": 200}.get(name, len(table) // 3)  # January; two of three species
    contract = draft(table.slice(0, rows), target=TARGETS[name]).contract
    assert broken_rules(contract, table) == ({"species values"} if name == "penguins" else set())


def test_gross_errors_are_caught(draft, people, broken_rules):
    contract = draft(people, target="sick").contract
    assert broken_rules(contract, people.assign(age=-1, plan="???")) == {"age minimum", "plan values"}
    assert broken_rules(contract, people.assign(age=999, plan=None)) == {"age maximum", "plan required"}
    assert broken_rules(contract, people.assign(age=104, sex="other")) == set()


def test_sets_that_may_grow_stay_open(draft, people):
    frame = people.assign(wave=["a"] * 300 + ["b"] * 300, site=people.plan, gappy=people.plan.mask(people.age > 80))
    columns = draft(frame, target="sick", groups=["plan"]).contract.columns
    assert [name for name, column in columns.items() if column.values] == ["sick", "gappy"]
    assert (columns["gappy"].required, columns["site"].required, columns["site"].max_missing) == (False, True, 0.3)


CELLS = [
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_infinity=False),
    st.booleans(),
    st.datetimes(),
    st.text(max_size=8),
    st.sampled_from(["1", "2.5", "007", "NA", "true", "False", "x", "X", "2024-01-01", "[]", "[1]", ""]),
    st.lists(st.integers(0, 9), max_size=2),
]


@given(st.tuples(*(st.lists(cells | st.none(), min_size=1, max_size=6) for cells in CELLS)))
def test_a_contract_drafted_from_a_table_accepts_that_table(draft, broken_rules, pools):
    random = np.random.default_rng(0)
    columns = {f"c{n}": [pool[i] for i in random.integers(0, len(pool), 240)] for n, pool in enumerate(pools)}
    table = pa.table({**columns, "y": [0, 1] * 120})
    assert broken_rules(draft(table, target="y").contract, table) == set()
