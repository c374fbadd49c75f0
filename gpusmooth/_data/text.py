"""Dates and durations that are written as text."""

import datetime
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from .._backend.arrays import HostArray

# ISO 8601. Other orders of day and month are ambiguous.
DATE = r"(\d{4})-(\d\d)(?:-(\d\d)(?:[T ](\d\d)(?::(\d\d)(?::(\d\d)(\.\d+)?)?)? ?(Z|[-+]\d\d(?::?\d\d)?)?)?)?"
AMOUNT = r"(\d+(?:\.\d*)?|\.\d+) ?([A-Za-zµ]+)[ ,]*"
# The spellings that NumPy, pandas and polars use. Case matters: to pandas, M and MS are months.
UNITS = {
    "W w week weeks": 7 * 86_400 * 10**9,
    "D d day days": 86_400 * 10**9,
    "H h hr hour hours": 3_600 * 10**9,
    "m min minute minutes": 60 * 10**9,
    "s sec second seconds": 10**9,
    "ms millisecond milliseconds": 10**6,
    "us µs microsecond microseconds": 10**3,
    "ns nanosecond nanoseconds": 1,
}
NANOSECONDS = {spelling: length for spellings, length in UNITS.items() for spelling in spellings.split()}
NANOSECONDS |= {word.capitalize(): length for word, length in NANOSECONDS.items() if len(word) > 2}
CALENDAR_UNITS = r"[MQY][ES]?|B|mo|q|y|(?i:months?|quarters?|years?)"


def is_text(value: Any) -> bool:
    """Whether it is a string, or a list or NumPy array whose first value is one."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind != "O":
            return value.dtype.kind in "UT" and value.size > 0
        return is_text(next((item for item in value.flat if not _is_gap(item)), None))
    if isinstance(value, list | tuple):
        return is_text(next((item for item in value if not _is_gap(item)), None))
    return isinstance(value, str)


def _is_gap(item: Any) -> bool:
    return item is None or (isinstance(item, float) and item != item) or type(item).__name__ == "NAType"


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def is_date(text: str) -> bool:
    return re.fullmatch(DATE, text.strip()) is not None


def is_duration_text(text: str) -> bool:
    if re.fullmatch(f"-?(?:{AMOUNT})+", text.strip()) is None:
        return False
    return all(
        unit in NANOSECONDS or re.fullmatch(CALENDAR_UNITS, unit) for _, unit in re.findall(AMOUNT, text)
    )


def how_to_convert(text: str, dates: bool) -> str:
    """The end of an error about text that cannot be read."""
    if is_number(text):
        return ". These are numbers held as text: convert them, as with numpy.asarray(values, float)"
    if dates:
        return ". As text, write dates like '2024-01-31' or '2024-01-31 14:30', and durations like '3D'"
    return ""


def read_times(
    text: Any, name: str, zones: Sequence[datetime.tzinfo] = (), calendar: Any = None
) -> HostArray:
    """An array of dates or time deltas, or of the text itself if that is neither.

    Dates are read as those of x are: in its time zone, if `zones` holds exactly one, and in the
    calendar of the cftime date `calendar`. Those with a zone or a calendar come as objects.
    """
    array = np.asarray(text, object)
    written = np.array([not _is_gap(item) and item not in ("", "NaT") for item in array.flat], bool)
    written = written.reshape(array.shape) & ~np.ma.getmaskarray(text if np.ma.isMA(text) else array)
    items = [str(item).strip() for item in array[written]]
    if all(map(is_date, items)):
        try:
            values = _dates(items, zones, calendar)
        except ValueError as error:
            raise ValueError(f"{name} holds a date that cannot be read: {error}") from None
    elif all(map(is_duration_text, items)):
        values = _durations(items, name)
    else:
        return array
    times = np.full(array.shape, None, values.dtype)
    times[written] = values
    return times


def _dates(items: list[str], zones: Sequence[datetime.tzinfo], calendar: Any) -> HostArray:
    fields = [re.findall(DATE, item)[0] for item in items]
    if calendar is None and not zones and not any(offset for *_, offset in fields):
        dates = np.array(items, "datetime64")
        return dates.astype(np.result_type(dates.dtype, "datetime64[us]"))
    return np.array([_date_object(one, zones, calendar) for one in fields], object)


def _date_object(fields: tuple[str, ...], zones: Sequence[datetime.tzinfo], calendar: Any) -> Any:
    year, month, day, hour, minute, second, fraction, offset = fields
    parts: dict[str, Any] = {
        "year": int(year),
        "month": int(month),
        "day": int(day or 1),
        "hour": int(hour or 0),
        "minute": int(minute or 0),
        "second": int(second or 0),
        "microsecond": int(Decimal(fraction or 0) * 10**6),
    }
    if calendar is not None and not offset:
        return calendar.replace(**parts)
    date = datetime.datetime(**parts)
    if offset:
        zone = zones[0] if len(zones) == 1 else datetime.UTC
        return datetime.datetime.fromisoformat(date.isoformat() + offset).astimezone(zone)
    if len(zones) != 1:
        raise ValueError(f"the time zone of '{date}' is not clear; add its offset, such as +01:00")
    date = date.replace(tzinfo=zones[0])
    if date.utcoffset() != date.replace(fold=1).utcoffset():
        raise ValueError(
            f"clocks in {zones[0]} skip or repeat '{date:%F %T}'; add its offset, such as +01:00"
        )
    return date


def _durations(items: list[str], name: str) -> HostArray:
    lengths = []
    for item in items:
        amounts = re.findall(AMOUNT, item)
        if any(unit not in NANOSECONDS for _, unit in amounts):
            raise ValueError(
                f"{name} must have a fixed length, as days do and months do not, in W, D, h, min, s, ms, "
                f"us or ns; got {item!r}"
            )
        length = round(sum(Decimal(number) * NANOSECONDS[unit] for number, unit in amounts))
        lengths.append(-length if item.startswith("-") else length)
    if any(length % 1000 for length in lengths):
        return np.array(lengths, "timedelta64[ns]")
    # Nanoseconds end at 292 years.
    return np.array([length // 1000 for length in lengths], "timedelta64[us]")
