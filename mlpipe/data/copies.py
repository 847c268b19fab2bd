"""Rows with the same features and groups are either copies of one row, or different people who look alike.

Copies form one unit: they stay on one side of the split, and count once as evidence. Look-alikes are independent rows.
No row's own label decides which it is, since that would tie the split to the labels.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client

from mlpipe import stored
from mlpipe.contract.model import Contract
from mlpipe.data.keys import CONTENT, KEY, combine, content_columns, hash_rows, is_among, repeated_hashes
from mlpipe.data.parts import Part
from mlpipe.data.shuffle import Columns, joined, slices_by_hash
from mlpipe.futures import submit
from mlpipe.io.storage import Storage

_ROWS_TO_COUNT_VALUES = 20_000
_ROWS_A_COMBINATION = 5
"""With this many rows for each possible combination of values, every row has look-alikes by chance."""
_MOST_VALUES_OF_A_SCALE = 50
_LARGE_SET, _LARGEST_SHARE = 10, 0.05
_MOST_DISAGREEMENT = 0.2
"""As a share of how often two rows taken at random have different labels."""
_LIKE_STRANGERS, _SETS_TO_TELL = 0.6, 30
_LONGEST_CHAIN = 50
_NO_HASHES = np.zeros(0, np.uint64)


@stored.stored
@dataclass(frozen=True)
class Copies:
    keys: np.ndarray
    """Sorted: the keys whose unit is named after another key."""
    units: np.ndarray
    look_alikes: np.ndarray | None
    """Sorted: the contents that different people share. None if any content may be."""
    rows: int = 0
    """How many rows repeat another of their unit."""
    labels_agree: bool = False
    """Rows with the same content have the same label far more often than different people would."""

    def units_of(self, keys: np.ndarray) -> np.ndarray:
        units, moved = keys.copy(), is_among(keys, self.keys)
        units[moved] = self.units[np.searchsorted(self.keys, keys[moved])]
        return units

    def identifies(self, contents: np.ndarray) -> np.ndarray:
        """Whether each content belongs to one person."""
        return np.zeros(len(contents), bool) if self.look_alikes is None else ~is_among(contents, self.look_alikes)


def find_copies(client: Client, contract: Contract, parts: list[Part], rows: int, folder: Storage) -> Storage:
    """Returns the file that `read_copies` takes."""
    if contract.task == "association" and contract.features[str(contract.association.item)].type == "category":
        # A row is one item of a basket, so rows that are alike are no copies.
        return submit(client, "join copies", _join, [Copies(_NO_HASHES, _NO_HASHES, None)], folder).result()
    combinations = submit(client, "count values", _combinations, contract, parts, rows)
    slices = slices_by_hash(client, partial(_read_contents, contract, parts), len(parts), rows)
    found = [submit(client, "find copies", _links, contract, pieces, combinations, len(slices)) for pieces in slices]
    del slices  # So that Dask forgets each one once it is used.
    return submit(client, "join copies", _join, found, folder).result()


@lru_cache(maxsize=2)
def read_copies(file: Storage) -> Copies:
    """The file is named by its content."""
    with file.open() as stream:
        return stored.loads(stream.read())


def _combinations(contract: Contract, parts: list[Part], rows: int) -> float:
    """How many different rows the columns' values allow: endless with a measure or a text among them."""
    columns, share = content_columns(contract), min(1, _ROWS_TO_COUNT_VALUES / rows)
    combinations = 1.0
    for some in (columns[:10], columns[10:100]):  # The first few nearly always settle it.
        sample = pa.concat_tables(part.read(some, (0, share)) for part in parts)
        if np.isinf(combinations := combinations * prod(_possible_values(sample, name) for name in some)):
            break
    return combinations


def _possible_values(sample: pa.Table, name: str) -> float:
    seen, values = len(np.unique(hash_rows(sample, [name]))), sample[name]
    if seen <= _MOST_VALUES_OF_A_SCALE or pa.types.is_dictionary(values.type) or pa.types.is_integer(values.type):
        return float(seen)
    return float(seen) if pa.types.is_floating(values.type) and pc.floor(values).equals(values) else np.inf


def _read_contents(contract: Contract, parts: list[Part], place: int) -> Columns:
    target = [contract.target] if contract.target else []
    table = parts[place].read([CONTENT, *target])
    return [table[CONTENT].to_numpy(), table[KEY].to_numpy(), hash_rows(table, target)]


def _links(contract: Contract, pieces: list[Columns], combinations: float, slices: int) -> Copies:
    """Among one slice of the contents: each copy's key, beside the key of a row that it repeats."""
    target, (contents, keys, labels) = contract.target, joined(pieces)
    is_coarse = combinations * _ROWS_A_COMBINATION <= len(contents) * slices
    if contract.id:  # The rows of one id are a unit already.
        once = ~pd.Index(combine(contents, keys)).duplicated()
        contents, keys, labels = contents[once], keys[once], labels[once]
    repeated = is_among(contents, repeated_hashes(contents))
    if not repeated.any():
        return Copies(_NO_HASHES, _NO_HASHES, None if is_coarse else _NO_HASHES)
    chance = 1 - ((pd.Series(labels[:: 1 + len(labels) // 100_000]).value_counts(normalize=True)) ** 2).sum()
    rows = pd.DataFrame({"content": contents[repeated], "label": labels[repeated], "key": keys[repeated]})
    rows = rows.sort_values(list(rows), ignore_index=True)
    alike = rows.groupby(["content", "label"]).size()
    sizes, pairs = (counts.groupby("content").sum() for counts in (alike, alike * (alike - 1)))
    # Each set counts once, or a few large sets, such as that of blank rows, would outvote all the others.
    disagreement = 1 - pairs / (sizes * (sizes - 1))
    labels_agree = bool(target) and disagreement.mean() < _MOST_DISAGREEMENT * chance
    is_large = sizes >= _LARGE_SET
    large_sets_differ = not target or disagreement[is_large].mean() >= _MOST_DISAGREEMENT * chance
    large_sets_are_people = large_sets_differ and (np.isfinite(combinations) or not target)
    is_common = is_large & (large_sets_are_people | (sizes > _LARGEST_SHARE * len(contents) * slices))
    # An id or a time says that rows are different observations, unless their labels give them away.
    all_common = is_coarse or bool((contract.id or contract.time) and not labels_agree)
    units = rows.content.to_numpy().copy()
    in_common = rows.content.map(is_common | all_common).to_numpy()
    # Even among look-alikes, counts that are all multiples of a number show that every row is there so many times.
    times = int(np.gcd.reduce(alike.to_numpy())) if repeated.all() else 1
    if times > 1 and (len(alike) >= 50 or len(rows) // times >= 100):
        runs = rows.groupby("content").cumcount().to_numpy() // times
        units[in_common] = combine(units[in_common], runs[in_common])
    else:
        rows, units = rows[~in_common], units[~in_common]
    first = rows.key.groupby(units).transform("min").to_numpy()
    moved, copies = rows.key.to_numpy() != first, int(pd.Index(units).duplicated().sum())
    # Such sets still stay on one side, in case some are copies, but their rows count as separate evidence.
    are_people = bool(target) and np.isfinite(combinations) and disagreement.mean() >= _LIKE_STRANGERS * chance
    copies = 0 if are_people and times == 1 and len(disagreement) >= _SETS_TO_TELL else copies
    look_alikes = None if all_common else is_common.index[is_common].to_numpy()
    return Copies(rows.key.to_numpy()[moved], first[moved], look_alikes, copies, labels_agree)


def _join(links: list[Copies], folder: Storage) -> Storage:
    """An id can have copies under several others, so a unit is a connected set of keys."""
    from scipy.sparse import coo_array, csgraph

    ends = np.concatenate([link.keys for link in links] + [link.units for link in links])
    keys, places = np.unique(ends, return_inverse=True)
    graph = coo_array((np.ones(len(ends) // 2, bool), tuple(places.reshape(2, -1))), (len(keys), len(keys)))
    sets = csgraph.connected_components(graph, directed=False)[1]
    units = keys[np.unique(sets, return_index=True)[1]][sets]
    sizes, links_of = np.bincount(sets), np.bincount(places)
    # A long chain of ids that each resemble the next is chance, and would put most rows on one side.
    is_chain = (sizes > _LONGEST_CHAIN) & (pd.Series(links_of).groupby(sets).max().to_numpy() < sizes / 2)
    units = np.where(is_chain[sets], keys, units)
    common = [link.look_alikes for link in links if link.look_alikes is not None]
    copies = Copies(
        keys[keys != units],
        units[keys != units],
        np.sort(np.concatenate(common)) if len(common) == len(links) else None,
        sum(link.rows for link in links),
        any(link.labels_agree for link in links),
    )
    content = stored.dumps(copies)
    file = folder / f"{hashlib.sha256(content).hexdigest()[:24]}.copies"
    file.write(content)
    return file
