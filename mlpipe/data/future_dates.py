"""Rows dated far in the future. They would be the latest rows, and so the test rows, for good."""

from datetime import UTC, datetime

import numpy as np

from mlpipe.data.keys import ROW
from mlpipe.data.parts import Part
from mlpipe.io.arrays import as_floats

_MICROSECONDS_A_DAY = 86_400e6
_SHORTEST_LEAP_DAYS = 45


def rows_by_day(part: Part, time: str) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(as_floats(part.read([time])[time]) // _MICROSECONDS_A_DAY, return_counts=True)


def first_impossible_day(counts: list[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """The first future day that lies a long leap past the days before it.

    A steady run of dates may go on into the future: some studies shift all their dates to hide them.
    """
    days, places = np.unique(np.concatenate([part_days for part_days, _ in counts]), return_inverse=True)
    rows = np.bincount(places, np.concatenate([part_rows for _, part_rows in counts]))
    today = datetime.now(UTC).timestamp() * 1e6 // _MICROSECONDS_A_DAY
    gaps, before = np.diff(days), np.cumsum(rows)[:-1] / rows.sum()
    if rows[days <= today].sum() >= 0.1 * rows.sum():
        usual_gaps = gaps[days[1:] <= today]
        is_leap = gaps > 3 * (np.median(usual_gaps) if len(usual_gaps) else 0)
    else:
        is_leap = (gaps > days[:-1] - days[0]) & (before > 0.5)
    leaps = np.flatnonzero(is_leap & (gaps > _SHORTEST_LEAP_DAYS) & (days[1:] > today + 1))
    return float(days[leaps[0] + 1]) if len(leaps) else None


def rows_from(part: Part, time: str, day: float) -> np.ndarray:
    table = part.read([time])
    return table[ROW].to_numpy()[as_floats(table[time]) >= day * _MICROSECONDS_A_DAY]
