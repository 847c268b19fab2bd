from importlib.resources import files

import numpy as np
import pyarrow as pa
import pytest
from direct_fits import learn_encoding, vectors

from mlpipe.contract.load import parse_contract


def encoded(matrix, missing=None):
    return learn_encoding(pa.table({"v": vectors(matrix, missing)}), {"v": "vector"}, None, 0)[1].x


def test_shared_scale_keeps_a_faint_number_faint_and_tames_a_huge_one():
    spreads = [0, 0.01, 5, 5, 5, 1e6]
    x = encoded(np.random.default_rng(0).normal(size=(2000, 6)) * spreads + 3)
    assert x.numbers.std(axis=0) == pytest.approx([0, 0.002, 1, 1, 1, 3], rel=0.06)


def test_missing_vector_gets_one_flag():
    missing = np.arange(100) % 4 == 0
    x = encoded(np.random.default_rng(0).normal(size=(100, 8)), missing)
    assert (np.isnan(x.numbers) == missing[:, None]).all()
    assert x.for_linear().shape == (100, 9)
    assert (x.for_linear()[:, -1] == missing).all()


def test_vector_is_damaged_as_a_whole():
    gone = np.isnan(encoded(np.ones((200, 8))).with_gaps(0.5, np.random.default_rng(0)).numbers).sum(axis=1)
    assert set(gone) == {0, 8}


@pytest.mark.parametrize(("name", "kinds"), [("digits", {"vector"}), ("messages", {"text", "items", "category"})])
def test_example_contract_is_valid(name, kinds):
    contract = parse_contract((files("mlpipe.data_contracts") / f"{name}.yaml").read_text(), name)
    assert {column.type for column in contract.features.values()} == kinds
