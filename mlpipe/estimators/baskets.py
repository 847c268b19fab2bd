"""Baskets of items, and counting in them with one bit for each basket."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mlpipe.io.arrays import one_array
from mlpipe.stored import stored

_WORDS_AT_ONCE = 60_000
"""Few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class Baskets:
    names: np.ndarray
    """Of the items in these baskets alone."""
    held: sparse.csr_array
    """True by [basket, item]."""

    def __len__(self) -> int:
        return self.held.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.names, self.held[rows])

    def of_items(self, items: list[str]) -> sparse.csr_array:
        """Ones by [basket, place in `items`]."""
        places = pd.Index(items, dtype=object).get_indexer(self.names)
        known = np.flatnonzero(places >= 0)
        moves = sparse.csr_array((np.ones(len(known), np.int32), (known, places[known])), (len(places), len(items)))
        return self.held @ moves

    def bits(self, items: list[str]) -> np.ndarray:
        """uint64 by [place in `items`, word]: which baskets hold each item."""
        held, words = self.of_items(items).tocoo(), -(-len(self) // 64)
        bits = np.zeros(len(items) * words, np.uint64)
        np.add.at(
            bits, held.col.astype(np.int64) * words + (held.row >> 6), np.uint64(1) << (held.row & 63).astype("u8")
        )
        return bits.reshape(len(items), words)


@stored
@dataclass(frozen=True)
class BasketEncoder:
    """It learns nothing: a vocabulary from a sample would miss items, and counts must be exact."""

    types: dict[str, str]
    basket: str | None
    """The column of ids."""
    width = narrow_width = 1
    kept: ClassVar[dict[str, list[Any]]] = {}

    def encode(self, table: pa.Table, folds: np.ndarray | None = None) -> Baskets:
        return baskets_of(one_array(table[next(iter(self.types))]))


def baskets_of(lists: pa.ListArray) -> Baskets:
    """An item counts once, however often a basket lists it."""
    items = lists.flatten().dictionary_encode()
    ends = np.cumsum(np.append(0, pc.list_value_length(lists).fill_null(0)))
    cells = (np.ones(len(items), bool), np.array(items.indices), ends)
    held = sparse.csr_array(cells, (len(lists), len(items.dictionary)))
    held.sum_duplicates()
    return Baskets(items.dictionary.to_numpy(zero_copy_only=False), held)


def gather(items: pa.Array, starts: np.ndarray) -> pa.ListArray:
    """One list for each run of rows that begins at one of `starts`. A row holds an item, a list of them, or nothing."""
    is_list = pa.types.is_list(items.type)
    sizes = pc.list_value_length(items).fill_null(0) if is_list else items.is_valid()
    offsets = np.cumsum(np.append(0, sizes))[np.append(starts, len(items))]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items.flatten() if is_list else items.drop_null())


def run_starts(keys: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def holding_all(bits: np.ndarray, itemsets: np.ndarray) -> np.ndarray:
    """By [itemset, word]: the baskets that hold every item of it."""
    found = bits[itemsets[:, 0]]
    for items in itemsets.T[1:]:
        found &= bits[items]
    return found


def count_itemsets(bits: np.ndarray, itemsets: np.ndarray) -> np.ndarray:
    counts, step = np.zeros(len(itemsets), np.int64), max(1, _WORDS_AT_ONCE // max(1, bits.shape[1]))
    for start in range(0, len(itemsets), step):
        counts[start : start + step] = np.bitwise_count(holding_all(bits, itemsets[start : start + step])).sum(axis=1)
    return counts
