"""Rows dated far in the future. They would be the latest rows, and so the test rows, for good."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from mlpipe.data.keys import ROW
from mlpipe.data.parts import Part
from mlpipe.io.arrays import as_floats

_MICROSECONDS_A_DAY = 86_400e6
_SHORTEST_LEAP_DAYS = 45


def rows_by_day(part: Part, time: str) -> tuple[np.ndarray, np.ndarray]:
    days = _days(part.read([time])[time])
    return np.unique(days[~np.isnan(days)], return_counts=True)


def _days(times: pa.ChunkedArray) -> np.ndarray:
    """Since 1970, or about. A number is a date if it is written like 2024, 202402 or 20240205; any other is NaN."""
    values = as_floats(times)
    if pa.types.is_timestamp(times.type):
        return values // _MICROSECONDS_A_DAY
    padded = np.select([values < 1e4, values < 1e6], [values * 1e4 + 101, values * 100 + 1], values)
    year, month, day = padded // 1e4, padded // 100 % 100, padded % 100
    is_date = (year >= 1900) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return np.where(is_date & is_date.all(), np.floor((year - 1970) * 365.25 + (month - 1) * 30.44 + day), np.nan)


def first_impossible_day(counts: list[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """The first future day that lies a long leap past the days before it.

    A steady run of dates may go on into the future: some studies shift all their dates to hide them.
    """
    days, places = np.unique(np.concatenate([part_days for part_days, _ in counts]), return_inverse=True)
    if not len(days):
        return None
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
    return table[ROW].to_numpy()[_days(table[time]) >= day]
