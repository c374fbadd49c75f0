"""Users' arrays in, and results back out as the same kind of array."""

import datetime
from typing import Any

import array_api_compat as compat
import numpy as np

from .._backend.arrays import Array, beside, namespace


def as_array(value: Any, name: str, dates: bool = False) -> Array:
    """An array of real numbers or, if allowed, of dates. Masked arrays keep their mask."""
    if not isinstance(value, np.ndarray):
        if compat.is_array_api_obj(value) and not isinstance(value, np.generic):
            if not namespace(value).isdtype(value.dtype, ("bool", "integral", "real floating")):
                raise TypeError(f"{name} must hold real numbers; got dtype {value.dtype}")
            return value.detach() if compat.is_torch_array(value) else value
        try:
            value = np.ma.asarray(value) if _holds_masks(value) else np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
    elif type(value) is not np.ndarray and not np.ma.isMaskedArray(value):
        value = np.asarray(value)
    if value.dtype.kind == "O" and value.ndim:
        value = _from_objects(value)
    if value.dtype.kind not in ("biufmM" if dates else "biuf"):
        example = f", such as {value.flat[0]!r}" if value.size else ""
        wanted = "real numbers or dates" if dates else "real numbers"
        raise TypeError(f"{name} must hold {wanted}; got dtype {value.dtype}{example}")
    return value


def _holds_masks(value: Any) -> bool:
    """NumPy would drop the masks of a list of masked arrays."""
    return isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value))


def _from_objects(objects: Array) -> Array:
    """Python dates and numbers, with None for a gap. Anything else is left for the caller to refuse."""
    items = [item for item in objects.flat if item is not None]
    if all(isinstance(item, int | float | np.integer | np.floating) for item in items):
        return objects.astype(np.float64)
    if all(isinstance(item, datetime.timedelta) for item in items):
        return objects.astype("timedelta64[us]")
    if not all(isinstance(item, datetime.date) for item in items):
        return objects
    in_utc = [
        item.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(item, "tzinfo", None) else item
        for item in objects.flat
    ]
    # pandas' NaT is a datetime that NumPy cannot read, and is the only one unequal to itself.
    return np.array([item if item == item else None for item in in_utc], "datetime64[us]").reshape(
        objects.shape
    )


def is_single_precision(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return bool(array.dtype.kind == "f" and array.dtype.itemsize <= 4)
    xp = namespace(array)
    return bool(xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits <= 32)


def as_floats(array: Array, single: bool = False) -> Array:
    """Convert to float64 or float32, with NaN in masked cells, copying only if needed."""
    xp = namespace(array)
    dtype = xp.float32 if single else xp.float64
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(dtype), np.nan)
    return xp.astype(array, dtype, copy=False)


def like(result: Array, y: Array) -> Array:
    """Give `result` the array type and device of `y`."""
    if isinstance(y, np.ma.MaskedArray):
        return np.ma.masked_invalid(result, copy=False)
    return beside(result, y)
