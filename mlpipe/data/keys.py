"""The hash that gives each row its side of the split, its fold and its block. It must never change."""

from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.model import Contract
from mlpipe.io.arrays import as_floats, look_up, one_array

KEY = "__mlpipe_key"
"""The hash of the id; without one, of the frozen columns."""
FINGERPRINT = "__mlpipe_print"
"""The hash of the row: the same for every export of it, whatever its label."""
FIRST_FINGERPRINT = "__mlpipe_first_print"
"""The same, of the frozen columns alone. Only stored once features have been added."""
CONTENT = "__mlpipe_content"
"""The hash of the features and groups alone: the same for a copy, also under another id or date."""
UNIT = "__mlpipe_unit"
"""The key that a row shares with its copies. It decides the side and the fold, and is added when rows are loaded."""
ROW = "__mlpipe_row"
"""The row's position among those read into its part."""

_ODD = np.uint64(0x9E3779B97F4A7C15)


KeyColumns = list[dict[str, str]]
"""Columns and their types: those frozen at the first run, then each set of features or groups added since."""


def key_columns(contract: Contract, earlier: KeyColumns) -> KeyColumns:
    """Frozen afresh, which starts a new split, when the contract no longer has them all."""
    kinds = {
        name: column.type.replace("integer", "number")
        for name, column in contract.file_columns.items()
        if name != contract.target
    }
    wanted = {name: kinds[name] for name in sorted(_hashed(contract))}
    known = {name: kind for columns in earlier for name, kind in columns.items()}
    added = {name: kind for name, kind in wanted.items() if name not in known}
    # Beside a separate test set, a key is compared with other files' and must tell all rows apart.
    if not earlier or not known.items() <= kinds.items() or (added and contract.test_data):
        return [wanted]
    return [*earlier, added] if added else earlier


def content_columns(contract: Contract) -> list[str]:
    return sorted(_hashed(contract) - {contract.id, contract.time})


def _hashed(contract: Contract) -> set[str]:
    """A derived column counts by what it is made from, so that rows keep their sides when its definition changes."""
    return set(contract.sources([*contract.features, *contract.group_columns, *contract.logged.values()]))


def with_keys(
    contract: Contract, key_columns: KeyColumns, table: pa.Table, owners: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    """Adds the hashes and ROW. Also returns how many identical rows come before each in its file, among `owners`.

    They are numbered within their own file, so that a second export of it lands on the same sides.
    """
    frozen = hash_rows(table, [name for name in (contract.id, contract.time) if name] + list(key_columns[0]))
    added = [hash_rows(table, list(columns)) for columns in key_columns[1:]]
    labels = hash_rows(table, [contract.target] if contract.target else [])
    whole = reduce(combine, added, frozen)
    repeats = occurrences(combine(whole, owners), [labels])
    fingerprints = first_fingerprints = combine(whole, repeats)
    if added:
        # Added columns only order the rows that earlier models could not tell apart, so nothing that they saw moves.
        first_fingerprints = combine(frozen, occurrences(combine(frozen, owners), [labels, *added]))
        table = table.append_column(FIRST_FINGERPRINT, pa.array(first_fingerprints))
    keys = hash_rows(table, [contract.id]) if contract.id else first_fingerprints
    columns = content_columns(contract)
    is_all = columns == list(key_columns[0]) and not (contract.id or contract.time)
    contents = combine(frozen if is_all else hash_rows(table, columns), np.zeros(1))
    hashes = {KEY: keys, FINGERPRINT: fingerprints, CONTENT: contents}
    for name, values in (hashes | {ROW: np.arange(len(table), dtype=np.int32)}).items():
        table = table.append_column(name, pa.array(values))
    return table, repeats


def hash_rows(table: pa.Table, columns: list[str]) -> np.ndarray:
    hashes = np.zeros(len(table), np.uint64)
    for name in columns:
        hashes = combine(hashes, _hash_values(one_array(table[name])))
    return hashes


def combine(hashes: np.ndarray, more: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(hashes * _ODD + more.astype(np.uint64, copy=False))


def occurrences(hashes: np.ndarray, ties: list[np.ndarray]) -> np.ndarray:
    """0 for the first row with a hash, 1 for the second..., counted in the order of `ties`, not of the file."""
    numbers = np.zeros(len(hashes), np.uint64)
    repeated = np.flatnonzero(pd.Index(hashes).duplicated(keep=False))
    ordered = repeated[np.lexsort([column[repeated] for column in (*reversed(ties), hashes)])]
    numbers[ordered] = np.arange(len(ordered)) - np.searchsorted(hashes[ordered], hashes[ordered])
    return numbers


def position(keys: np.ndarray) -> np.ndarray:
    """Even in [0, 1), and rising with the key."""
    return (keys >> np.uint64(40)) / 2**24


def draw(keys: np.ndarray, purpose: int, choices: int) -> np.ndarray:
    """One of `choices`, independently of `position` and of the draws for other purposes."""
    return (combine(keys, np.array([purpose])) % np.uint64(choices)).astype(np.intp)


def distinct(hashes: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` takes twenty times as long on millions of hashes."""
    ordered = np.sort(hashes)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def repeated_hashes(hashes: np.ndarray) -> np.ndarray:
    """Sorted: those that occur more than once."""
    ordered = np.sort(hashes)
    return distinct(ordered[1:][ordered[1:] == ordered[:-1]])


def is_among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return ordered[np.searchsorted(ordered, keys) % len(ordered)] == keys


def _hash_values(values: pa.Array) -> np.ndarray:
    if pa.types.is_list(values.type):
        values = pc.binary_join(values, "\0")
    if pa.types.is_string(values.type):
        values = values.dictionary_encode()
    if pa.types.is_dictionary(values.type):
        texts = values.dictionary.to_numpy(zero_copy_only=False)
        return look_up(values, pd.util.hash_array(texts, categorize=False), 0)
    if pa.types.is_fixed_size_list(values.type):
        hashes = np.zeros(len(values), np.uint64)
        cells = _hash_values(values.flatten()).reshape(-1, values.type.list_size)
        hashes[as_floats(values.is_valid()) == 1] = cells @ (np.arange(cells.shape[1], dtype=np.uint64) * 2 + 1)
        return hashes
    numbers = as_floats(values)
    # A fraction counts as far as float32 holds it, so that a narrower or a printed export keeps its hash.
    with np.errstate(over="ignore"):
        numbers = np.where(numbers == np.rint(numbers), numbers, numbers.astype(np.float32)) + 0.0
    hashes = pd.util.hash_array(np.nan_to_num(numbers, nan=np.inf, posinf=np.inf))
    if pa.types.is_integer(values.type) and (is_long := np.abs(numbers) >= 2**53).any():
        hashes[is_long] = pd.util.hash_array(values.filter(is_long).to_numpy())
    return hashes
