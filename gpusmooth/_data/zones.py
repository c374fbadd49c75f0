"""The time zones and calendars of dates, which NumPy's arrays do not hold."""

import datetime
from typing import Any

import array_api_compat as compat
import numpy as np

from .kinds import is_pandas, is_polars, is_xarray
from .labels import unlabelled
from .text import is_text, read_times


def zones_of(times: Any) -> list[datetime.tzinfo]:
    """The distinct time zones of dates, as the user passed them."""
    if is_xarray(times):
        times = times.to_index() if times.ndim == 1 else times.data
    if is_polars(times):
        dtypes = times.dtypes if len(times.shape) == 2 else [times.dtype]
    elif is_pandas(times) and (times.ndim == 2 or hasattr(times, "levels")):
        dtypes = list(times.dtypes)
    else:
        dtypes = [getattr(times, "dtype", getattr(times, "type", None))]
    zones = [zone for zone in map(_zone_of_dtype, dtypes) if zone is not None]
    if not zones:
        values = unlabelled(times, "x")
        if compat.is_array_api_obj(values) and not isinstance(values, np.ndarray):
            return []
        values = np.asarray(values)
        if is_text(values):
            values = read_times(values, "x")
            # An offset in text does not tell where the clocks are, so it suits no other date.
            return [datetime.UTC, datetime.UTC] if values.dtype == object else []
        if values.dtype == object:
            zones = [item.tzinfo for item in values.flat if getattr(item, "tzinfo", None)]
    return [_standard(zone) for zone in {str(zone): zone for zone in zones}.values()]


def _zone_of_dtype(dtype: Any) -> Any:
    if getattr(dtype, "name", None) == "category":
        dtype = dtype.categories.dtype
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)


def _standard(zone: Any) -> Any:
    """A zone that can be attached to a date, which names and pytz's zones cannot."""
    name = getattr(zone, "zone", None) or zone
    if not isinstance(name, str):
        return zone
    if name.startswith(("+", "-")):
        return datetime.datetime.strptime(name, "%z").tzinfo
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def calendar_date(values: Any) -> Any:
    """One of the values, if they are cftime's dates."""
    if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
        return next((item for item in np.asarray(values, object).flat if hasattr(item, "calendar")), None)
    return None
