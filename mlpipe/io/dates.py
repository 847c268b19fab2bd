"""Dates and times, however they are stored or spelled, as UTC microseconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from mlpipe.errors import FileError
from mlpipe.io.cells import DATE_ORDER, FIRM, UNREADABLE, Cast, CastSettings, as_text, is_number, parse_each, without

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
TIMESTAMP = pa.timestamp("us")
ZONE_NAME = (
    r"([:.]\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?(?:Z| ?[+-]\d\d:?\d\d)?)"
    r" ?[(\[]?([A-Z]{1,4}T|UTC|MSK|[ecmp][sd]t|[A-Za-z]{2,}/[\w/+-]+)[)\]]?( \d{4})?$"
)
"""After a time of day, and perhaps before the year."""
_ZONES_BY_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "MDT", -5: "EST CDT", -4: "EDT", 0: "UTC UT GMT WET",
    1: "CET WEST BST", 2: "CEST EET SAST", 3: "EEST MSK", 8: "HKT SGT AWST", 9: "JST KST", 10: "AEST", 11: "AEDT",
    12: "NZST", 13: "NZDT",
}  # fmt: skip
"""Not CST or IST, which are each in wide use for several zones."""
_ZONES_BY_REGION = {"ET": "America/New_York", "CT": "America/Chicago", "PT": "America/Los_Angeles"}
"""Not MT, as Arizona keeps no summer time."""

_MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_EARLIEST, _LATEST = (int(np.datetime64(moment, "us").astype(np.int64)) for moment in (datetime.min, datetime.max))
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T,]+(.+))?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?:[ T,]+(.+))?")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([AP]M)?\s*(?:UTC|GMT|Z|([+-]\d\d(?::?\d\d)?))?", re.I)
_NAMED_OFFSET = re.compile(r" ?(?:GMT|UTC)([+-])(\d\d?):?(\d\d)?( \(.*\))?$")
_MONTH_NAME = re.compile(r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)", re.IGNORECASE)
_NO_DATE = re.compile(r"(?i)(0000[-/.]?00[-/.]?00|00[-/.]00[-/.]0000)([ T][0:.]+)?|[+-]?infinity")
_MONTH_OR_QUARTER = re.compile(r"((?:19|20)\d\d)(?:-(0[1-9]|1[0-2])|-?Q([1-4]))")


def cast_datetime(array: pa.Array, source: CastSettings) -> Cast:
    """A day listed under `missing_values`, such as 9999-12-31, is missing however it is stored or spelled."""
    moments, bad = _moments(array, source)
    if days := [mark for mark in source.markers if re.fullmatch(r"\d{4}-\d\d-\d\d", mark)]:
        with suppress(ValueError):
            listed = np.array(days, "M8[D]")
            moments = without(moments, np.isin(moments.to_numpy(zero_copy_only=False).astype("M8[D]"), listed))
    return moments, bad


def _moments(array: pa.Array, source: CastSettings) -> Cast:
    if pa.types.is_timestamp(array.type):
        return _from_counts(array, array.type.unit)
    if pa.types.is_date(array.type):
        return _from_counts(array.cast(pa.date64()), "ms")
    if is_number(array.type):
        array = array.cast(pa.float64(), safe=False)
    array = as_text(array)
    if source.markers:
        array = without(array, np.asarray(pc.is_in(array, pa.array(source.markers))))
    if not (source.column.format or source.reading.date_format):
        with suppress(pa.ArrowInvalid):
            return _from_counts(array.cast(TIMESTAMP), "us")
    return parse_each(array, source, lambda text: _parse(text, source), TIMESTAMP)


def _from_counts(array: pa.Array, unit: str) -> Cast:
    """Arrow keeps a zoned time in UTC. A year outside 1 to 9999 is unreadable."""
    counts, gaps = array.view(pa.int64()), None
    if array.null_count:
        counts, gaps = counts.fill_null(0), np.asarray(array.is_null())
    values = counts.to_numpy()
    if unit == "ns":
        return pa.array(values // 1000, TIMESTAMP, mask=gaps), None
    scale = _MICROSECONDS[unit]
    bad = (values < _EARLIEST // scale) | (values > _LATEST // scale)
    return pa.array(values * scale, TIMESTAMP, mask=bad if gaps is None else bad | gaps), bad


def _parse(text: str, source: CastSettings) -> Any:
    if _NO_DATE.fullmatch(text):
        return None
    try:
        moment = _moment(text, source)
    except (ValueError, OverflowError):
        return UNREADABLE
    with suppress(OverflowError, ValueError):  # The last moment of 9999 has no later one to move to.
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None)


def _moment(text: str, source: CastSettings) -> datetime:
    given = source.column.format or source.reading.date_format
    if given and source.habit(FIRM) and given[:2] in ("%d", "%m") and source.habit(DATE_ORDER)[:2] in ("%d", "%m"):
        # A file that plainly puts its days and months the other way round is read its own way.
        given = given if given[:2] == source.habit(DATE_ORDER)[:2] else None
    if given:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"(?<=\.\d{6})\d+", "", text), given)
    if zone := re.search(ZONE_NAME, text):
        moment = _moment(text[: zone.end(1)] + (zone[3] or ""), source)
        return moment if moment.tzinfo else moment.replace(tzinfo=_named_zone(zone[2].upper()))
    # dateutil would read GMT+2 as POSIX does, two hours behind.
    text = _NAMED_OFFSET.sub(lambda zone: f"{zone[1]}{zone[2]:0>2}:{zone[3] or '00'}", text)
    if match := _YEAR_LAST.fullmatch(text):
        return _year_last(match, given, source)
    with suppress(ValueError):
        if not text.isdigit() or len(text) == 8:
            return datetime.fromisoformat(text)
    if match := _YEAR_FIRST.fullmatch(text):
        return _assemble(int(match[1]), int(match[2]), int(match[3]), match[4])
    if match := _MONTH_OR_QUARTER.fullmatch(text):
        return datetime(int(match[1]), int(match[2] or 3 * int(match[3]) - 2), 1)
    return _with_month_name(re.sub(r"(?<=[A-Za-z]\d{4}):", " ", text), source)  # SAS writes 04MAR2024:10:00:00


def _year_last(match: re.Match[str], given: str | None, source: CastSettings) -> datetime:
    first, second, year = int(match[1]), int(match[3]), int(match[4])
    if len(match[4]) == 2:
        if given and "%Y" in given:
            raise FileError(
                f"column {source.field.name!r} has years of two digits, and its format {given} has four. Save the "
                f'file with whole years or, if all are from 1969 to 2068, set the format "{given.replace("%Y", "%y")}".'
            )
        if not (given and re.match(r"%[dm]\W%[dm]\W%y", given)):
            raise _ambiguous(source, "03/04/24, with two digits for the year", "%d/%m/%y", "%m/%d/%y")
        year = datetime.strptime(match[4], "%y").year
    if given and (order := re.match(r"%([dm])\W%[dm]", given)):
        day_first = order[1] == "d"
    else:
        day_first = _shown_day_first(first, second, match[2], source)
    return _assemble(year, second, first, match[5]) if day_first else _assemble(year, first, second, match[5])


def _shown_day_first(first: int, second: int, separator: str, source: CastSettings) -> bool:
    habit = source.habit(DATE_ORDER)
    if habit == "?" and first != second and max(first, second) <= 12:
        raise _ambiguous(source, "25/03/2024 in some rows and 03/25/2024 in others", DAY_FIRST, MONTH_FIRST)
    habit = habit.strip("?")
    if max(first, second) > 12 or first == second:
        if habit and min(first, second) <= 12 < max(first, second) <= 31 and (habit == DAY_FIRST) != (first > 12):
            raise _ambiguous(source, "25/03/2024 in some rows and 03/25/2024 in others", DAY_FIRST, MONTH_FIRST)
        return first > 12
    if habit:
        return habit == DAY_FIRST
    if separator == ".":  # no country that uses dots puts the month first
        return True
    raise _ambiguous(source, "03/04/2024, where either the day or the month may come first", DAY_FIRST, MONTH_FIRST)


def _assemble(year: int, month: int, day: int, clock: str | None) -> datetime:
    if clock is None:
        return datetime(year, month, day)
    match = _CLOCK.fullmatch(clock)
    if not match:
        raise ValueError("not a time of day")
    hour = int(match[1]) % 12 + 12 * (match[3].upper() == "PM") if match[3] else int(match[1])
    return datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{hour:02}{match[2]}{match[4] or ''}")


def _with_month_name(text: str, source: CastSettings) -> datetime:
    if len(text) > 50 or not _MONTH_NAME.search(text):
        raise ValueError("not a date")
    if re.fullmatch(r"\d\d?[- ][A-Za-z]{3}[- ]\d\d", text):
        raise _ambiguous(source, "03-Apr-24, with two digits for the year", "%d-%b-%y", "%y-%b-%d")
    moment = parser.parse(text, default=datetime.min, tzinfos=_zone)
    if f"{moment.year:04}" not in text:
        raise ValueError("no year")
    return moment


def _named_zone(name: str) -> tzinfo:
    for hours, names in _ZONES_BY_HOURS.items():
        if name in names.split():
            return timezone(timedelta(hours=hours))
    with suppress(KeyError, OSError):
        return ZoneInfo(_zone_keys()[name])
    raise ValueError("not the name of one zone")


@cache
def _zone_keys() -> dict[str, str]:
    """By name in capitals, as Oracle writes them."""
    return {key.upper(): key for key in available_timezones()} | _ZONES_BY_REGION


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError("not the name of one zone")
    return offset


def _ambiguous(source: CastSettings, example: str, one: str, other: str) -> FileError:
    return FileError(
        f"column {source.field.name!r} has ambiguous dates, written like {example}. Say which with "
        f'`reading: {{date_format: "{one}"}}` or "{other}", or give the column a `format`.'
    )
