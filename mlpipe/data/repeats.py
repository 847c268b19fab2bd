"""Find rows that a later file exports again, and rows that repeat a unique value. The latest of each stays."""

from dataclasses import dataclass

import numpy as np

from mlpipe.data.keys import FINGERPRINT, FIRST_FINGERPRINT, ROW, hash_rows, is_among, repeated_hashes
from mlpipe.data.parts import Part
from mlpipe.data.shuffle import Columns, joined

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


def read_hashes(parts: list[Part], column: str, place: int) -> Columns:
    """Of a unique column or of a fingerprint, beside each row's ROW and its part's place."""
    table = parts[place].read([column]).drop_null()
    hashes = table[column].to_numpy() if column in _FINGERPRINTS else hash_rows(table, [column])
    return [hashes, table[ROW].to_numpy(), np.full(len(table), place, np.int32)]


def repeated_rows(
    rows_by_file: RowsByFile, column: str, has_id: bool, pieces: list[Columns], slices: int
) -> dict[int, np.ndarray]:
    """By a part's place, the ROWs to set aside, among one slice of the hashes."""
    hashes, rows, parts = joined(pieces)
    repeated = repeated_hashes(hashes)
    if not len(repeated):
        return {}
    starts = np.concatenate([(place << 32) + starts for place, starts in enumerate(rows_by_file.starts)])
    segments = np.searchsorted(starts, (parts.astype(np.int64) << 32) + rows, side="right") - 1
    files = np.concatenate(rows_by_file.files)[segments]
    among = np.flatnonzero(is_among(hashes, repeated))
    among = among[np.lexsort((parts[among], rows[among], files[among], hashes[among]))]
    same = hashes[among[:-1]] == hashes[among[1:]]
    earlier, later = among[:-1][same], among[1:][same]
    if column in _FINGERPRINTS:
        earlier = earlier[_are_exports(rows_by_file, files[earlier], files[later], has_id, slices, np.bincount(files))]
    if column == FIRST_FINGERPRINT:  # Only such a file cannot be compared on the added features too.
        earlier = earlier[rows_by_file.lacks_added[files[earlier]]]
    return {int(part): rows[earlier[parts[earlier] == part]] for part in np.unique(parts[earlier])}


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
