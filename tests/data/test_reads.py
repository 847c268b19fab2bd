"""What is read grows in line with the rows, and large files are read by the workers alone."""

from collections import Counter
from dataclasses import replace
from math import ceil, floor

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import patients

from mlpipe.data import shuffle, snapshot
from mlpipe.data.parts import MOST_BATCHES
from mlpipe.data.rows import Rows


def rows_of(parts):
    return Rows(tuple(range(parts)), None, None, None, (0,), parts * 160_000, times_from=tuple(range(parts)))


@given(st.integers(1, 1500), st.integers(140_000, 2_000_000), st.sampled_from([1, 0.7, 0.1]))
def test_blocks_hold_each_row_once_and_read_few_batches_twice(parts, most_rows, share):
    rows = rows_of(parts)
    rows = replace(rows, span=(0, share), count=int(rows.count * share))
    blocks, covered, batches = rows.blocks(most_rows), Counter(), 0
    for block in blocks:
        low, high = block.span
        covered.update(dict.fromkeys(block.parts, high - low))
        batches += len(block.parts) * (ceil(high * MOST_BATCHES) - floor(low * MOST_BATCHES))
        assert block.times_from == block.parts
        assert 160_000 * len(block.parts) * (high - low) <= 1.1 * most_rows
    assert list(covered.values()) == pytest.approx([share] * parts)
    assert batches <= parts * (ceil(share * MOST_BATCHES) + 6)


def test_blocks_that_keep_ids_whole_each_draw_on_every_part():
    rows = rows_of(1000)
    assert all(block.parts == rows.parts for block in rows.blocks(500_000, keeps_ids_whole=True))


def test_repeats_and_copies_are_the_same_however_the_hashes_are_sliced(folder, monkeypatch):
    first, second = patients(3000), patients(3000, 1)
    folder.add("a", pd.concat([first, first[:200]])).add("b", pd.concat([second, first[1000:2000]]))
    whole = folder.run()
    monkeypatch.setattr(shuffle, "_ROWS_A_SLICE", 1500)
    sliced = folder.run(force=True)
    assert sliced["rows"] == whole["rows"] == {"read": 7200, "accepted": 6200, "quarantined": 1000}
    assert sliced["split"] == whole["split"] and whole["split"]["copies"] == 200


def test_large_files_are_fingerprinted_on_the_workers(folder, monkeypatch):
    folder.add("a", patients(500)).add("b", patients(500, 1))
    expected = snapshot.take_snapshot(folder.project).digest
    (folder.project.storage / "fingerprints.json").remove()
    monkeypatch.setattr(snapshot, "_MOST_BYTES_TO_READ_HERE", 0)
    monkeypatch.setattr(snapshot, "fingerprint", lambda *_: pytest.fail("this process read a file"))
    assert folder.run()["rows"]["accepted"] == 1000
    assert snapshot.take_snapshot(folder.project).digest == expected
    assert folder.run()["outcome"] == "unchanged"
