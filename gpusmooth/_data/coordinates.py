"""Predictors as float64. Dates and integers lose their origin first, while they are still exact."""

import datetime
from typing import Any

import numpy as np

from .._backend.arrays import Array, HostArray, namespace, to_host
from .._backend.cuda import own_card
from .arrays import as_array, as_floats


def _time_kind(array: Any) -> str:
    kind = array.dtype.kind if isinstance(array, np.ndarray) else ""
    return {"M": "dates", "m": "time deltas"}.get(kind, "numbers")


def _is_wide_integer(array: Array) -> bool:
    xp = namespace(array)
    return bool(xp.isdtype(array.dtype, "integral") and xp.iinfo(array.dtype).bits == 64)


def is_duration(width: Any) -> bool:
    """Text can only be a duration, as can one of pandas' offsets."""
    return isinstance(width, datetime.timedelta | np.timedelta64 | str) or _is_offset(width)


def _is_offset(width: Any) -> bool:
    return hasattr(width, "freqstr") and np.ndim(width) == 0


class Ruler:
    """Measures x, the targets and the bandwidth from one origin and in one unit."""

    def __init__(self, x: Array, at: Array | None, name: str = "x") -> None:
        self._kind, self._name = _time_kind(x), name
        if at is not None and _time_kind(at) != self._kind:
            raise TypeError(f"x holds {self._kind} ({x.dtype}), so at must too; got {at.dtype}")
        self._unit: Any = None
        if self._kind != "numbers":
            # Months and years differ in length, so dates are counted in days at the coarsest.
            days = [np.dtype("datetime64[D]")] if self._kind == "dates" else []
            self._unit = np.result_type(x.dtype, *days, *([] if at is None else [at.dtype]))
            x = self._ticks(x, "x")
            if at is not None:
                self._ticks(at, "at")  # refuses targets that the unit cannot hold
        self._origin = 0
        if isinstance(x, np.ndarray) and x.dtype.kind == "f" and x.dtype.itemsize > 8:
            self._origin = int(float(np.ma.filled(np.ma.masked_invalid(x).min(), 0)))
        elif _is_wide_integer(x):
            with own_card(x):
                lowest = np.ma.filled(x.min(), 0) if np.ma.isMaskedArray(x) else to_host(namespace(x).min(x))
            # A float holds this origin exactly, so targets given as floats can share it.
            self._origin = int(float(lowest))

    @property
    def timed(self) -> bool:
        return self._unit is not None

    def _ticks(self, times: Array, name: str) -> Array:
        plain = np.ma.getdata(times)
        missing = np.isnat(plain) | np.ma.getmask(times)
        try:
            converted = plain.astype(self._unit, copy=False)
            fits = converted is plain or ((converted.astype(plain.dtype) == plain) | missing).all()
        except OverflowError:
            fits = False
        if not fits:
            raise ValueError(
                f"{name} holds times outside the range of {self._unit}; give x and at a coarser unit"
            )
        ticks = converted.astype(np.int64)
        return np.ma.MaskedArray(ticks, missing) if missing.any() else ticks

    def __call__(self, values: Array) -> Array:
        if self._unit is not None:
            values = self._ticks(values, "x")
        origin = self._origin
        if origin == 0:
            return as_floats(values)
        if isinstance(values, np.ndarray) and values.dtype.itemsize > 8:
            return as_floats(values - float(origin))
        if not _is_wide_integer(values):
            return as_floats(values) - float(origin)
        # Taking the halves apart cannot overflow, unlike subtracting whole 64-bit integers.
        upper = as_floats(values >> 32) - float(origin >> 32)
        return upper * 2.0**32 + (as_floats(values & 0xFFFFFFFF) - float(origin & 0xFFFFFFFF))

    def as_given(self, lengths: HostArray) -> HostArray:
        """Lengths in the ruler's unit as numbers or, if it measures time, as time deltas."""
        if self._unit is None:
            return lengths
        unit, count = np.datetime_data(self._unit)
        # A time delta is rounded to its unit, which must therefore be fine.
        step, microsecond = np.array(count, f"timedelta64[{unit}]"), np.timedelta64(1, "us")
        fits = lengths.max() < 2**63  # nanoseconds end at 292 years
        return np.asarray(
            lengths * (step + 0 * microsecond) if fits else lengths * (step / microsecond) * microsecond
        )

    def length(self, width: Any, name: str) -> Any:
        """A width in the ruler's unit."""
        if isinstance(width, datetime.timedelta):
            width = width.to_timedelta64() if hasattr(width, "to_timedelta64") else np.timedelta64(width)
        elif _is_offset(width):
            width = f"{width.n}{width.name}"
        array = as_array(width, name, dates=True)
        if self._unit is None and _time_kind(array) == "numbers":
            return array
        if self._unit is None or _time_kind(array) != "time deltas":
            wanted = "a number" if self._unit is None else "a time delta, like '3D' or '90min'"
            raise TypeError(f"{self._name} holds {self._kind}, so {name} must be {wanted}; got {width!r}")
        unit, count = np.datetime_data(self._unit)
        try:
            own_unit = np.ones((), array.dtype)  # converting the whole width might overflow
            return array / own_unit * (own_unit / np.array(count, f"timedelta64[{unit}]"))
        except TypeError:
            raise ValueError(
                f"{name} must have a fixed length, as days do and months do not; got {width!r}"
            ) from None
