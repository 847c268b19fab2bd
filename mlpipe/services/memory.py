"""How much memory a Dask worker needs. docs/operations.md has the measurements."""

from mlpipe.errors import InputError

LIBRARY_BYTES = 500_000_000
BYTES_PER_FILE_BYTE = 35
ENOUGH_BYTES = 2_000_000_000
"""Rows are handled in blocks, so past some size the need stops growing."""


def needed_for(file_bytes: int) -> int:
    return min(ENOUGH_BYTES, LIBRARY_BYTES + BYTES_PER_FILE_BYTE * file_bytes)


def parse_limit(memory_limit: str) -> int:
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(memory_limit)
    except ValueError:
        size = 0
    if size < LIBRARY_BYTES:
        raise InputError(
            f"--memory-limit {memory_limit!r} is not a size of at least 500MB, which a worker's libraries need. "
            "Write a number and a unit, such as 2GB."
        )
    return size
