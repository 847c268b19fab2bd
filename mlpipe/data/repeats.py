"""Find rows that a later file exports again, and rows that repeat a unique value. The latest of each stays."""

from dataclasses import dataclass

import numpy as np

from mlpipe.data.keys import FINGERPRINT, FIRST_FINGERPRINT, ROW, draw, hash_rows, is_among
from mlpipe.data.parts import Part

EXPORTED_AGAIN = "a later file has the same row"
_VALUES_OF_A_VARIED_FILE = 20
_FEW_TWINS = 0.01
_FINGERPRINTS = (FINGERPRINT, FIRST_FINGERPRINT)


@dataclass(frozen=True)
class RowsByFile:
    """Parts, and which file each of their rows came from. Files are numbered from the earliest."""

    parts: list[Part]
    starts: list[np.ndarray]
    """For each part, the ROW at which each of its segments starts."""
    files: list[np.ndarray]
    rows: np.ndarray
    """By file."""
    twins: np.ndarray
    lacks_added: np.ndarray
    """By file: whether it lacks a feature that was added to the contract later."""


def beyond_chance(matches: np.ndarray, rows: np.ndarray, other_rows: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """Whether `rows` share more with `other_rows` than those, having `twins` among themselves, would by chance."""
    return matches >= 5 + 4 * (twins + 1) * rows / np.maximum(other_rows, 1)


def repeated_rows(rows_by_file: RowsByFile, column: str, has_id: bool, slice_: int, slices: int) -> list[np.ndarray]:
    """For each part, the ROWs to set aside, among one slice of the hashes of a unique column or of a print."""
    found = [_hashes(part, column, slice_, slices) for part in rows_by_file.parts]
    hashes, rows = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
    parts = np.repeat(np.arange(len(found), dtype=np.int32), [len(part_rows) for _, part_rows in found])
    files = np.concatenate(
        [
            files[np.searchsorted(starts, part_rows, side="right") - 1]
            for (_, part_rows), starts, files in zip(found, rows_by_file.starts, rows_by_file.files, strict=True)
        ]
    )
    ordered = np.sort(hashes)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return [rows[:0] for _ in found]
    among = np.flatnonzero(is_among(hashes, repeated))
    among = among[np.lexsort((rows[among], files[among], hashes[among]))]
    same = hashes[among[:-1]] == hashes[among[1:]]
    earlier, later = among[:-1][same], among[1:][same]
    if column in _FINGERPRINTS:
        earlier = earlier[_are_exports(rows_by_file, files[earlier], files[later], has_id, slices, np.bincount(files))]
    if column == FIRST_FINGERPRINT:  # Only such a file cannot be compared on the added features too.
        earlier = earlier[rows_by_file.lacks_added[files[earlier]]]
    return [rows[earlier[parts[earlier] == part]] for part in range(len(found))]


def _hashes(part: Part, column: str, slice_: int, slices: int) -> tuple[np.ndarray, np.ndarray]:
    table = part.read([column]).drop_null()
    hashes = table[column].to_numpy() if column in _FINGERPRINTS else hash_rows(table, [column])
    chosen = draw(hashes, 0, slices) == slice_
    return hashes[chosen], table[ROW].to_numpy()[chosen]


def _are_exports(
    rows_by_file: RowsByFile, earlier: np.ndarray, later: np.ndarray, has_id: bool, slices: int, in_slice: np.ndarray
) -> np.ndarray:
    """Two people can have the same values, so it takes more matches than chance to call a file an export of another."""
    count = len(rows_by_file.rows)
    pairs, pair_of, matches = np.unique(
        earlier.astype(np.int64) * count + later, return_inverse=True, return_counts=True
    )
    one, other = np.divmod(pairs, count)
    is_larger = rows_by_file.rows[one] > rows_by_file.rows[other]
    larger, smaller = np.where(is_larger, one, other), np.where(is_larger, other, one)
    exports = beyond_chance(
        matches * slices, rows_by_file.rows[smaller], rows_by_file.rows[larger], rows_by_file.twins[larger]
    )
    # Even where identical rows are common, chance does not give two files every one of many values equally often.
    is_varied = rows_by_file.rows[one] - rows_by_file.twins[one] >= _VALUES_OF_A_VARIED_FILE
    exports |= is_varied & (matches == in_slice[one]) & (matches == in_slice[other])
    id_tells = has_id and rows_by_file.twins.sum() <= _FEW_TWINS * rows_by_file.rows.sum()
    return ((exports | id_tells) & (one != other))[pair_of]
