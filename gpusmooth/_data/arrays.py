"""Users' arrays in, and results back out as the same kind of array."""

import datetime
import math
import sys
from decimal import Decimal
from numbers import Real
from typing import Any

import array_api_compat as compat
import numpy as np

from .._backend.arrays import Array, Strided, namespace, to_device_of
from .._backend.cuda import card_of, own_card
from .kinds import is_dask, is_dask_frame, is_dataset, is_labelled, is_lazy_polars, is_sparse
from .text import how_to_convert, is_number, is_text, read_times
from .wrappers import refuse_units, unwrapped

TIMES = (datetime.date, datetime.timedelta)


def as_array(value: Any, name: str, dates: bool = False, bulk: bool = False) -> Any:
    """An array of real numbers or, if allowed, of dates. Masks are kept, and units or gradients refused.

    Sparse and Dask arrays are loaded, unless they are `bulk` data that the caller reads in blocks.
    """
    if type(value) is not np.ndarray:
        if is_dask(value) or is_sparse(value):
            if bulk and (is_dask(value) or value.ndim > 1):
                return _checked_bulk(value, name, dates)
            return as_array(loaded(value), name, dates)
        refuse_collections(value, name)
        try:
            value = unwrapped(value, name)
            if not isinstance(value, np.ndarray | np.generic) and compat.is_array_api_obj(value):
                if not namespace(value).isdtype(value.dtype, ("bool", "integral", "real floating")):
                    raise TypeError(f"{name} must hold real numbers; got dtype {value.dtype}")
                return value
            # A file's variable may only show its mask once it is read.
            value = unwrapped(np.asanyarray(value), name)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array: {error}") from None
        if not np.ma.isMaskedArray(value):
            value = np.asarray(value)
    if value.dtype.kind in "OUT":
        if dates and is_text(value):
            value = read_times(value, name)
        if value.dtype.kind == "O" and (value.ndim or isinstance(value.item(), TIMES)):
            value = _from_objects(value, name, exact=dates)
    return _check_dtype(value, name, dates)


def refuse_collections(value: Any, name: str) -> None:
    """Say how to get an array out of the containers that are not one."""
    if is_dask_frame(value):
        raise TypeError(f"{name} is a Dask table; pass its to_dask_array(lengths=True), or compute it")
    if is_lazy_polars(value):
        raise TypeError(f"{name} is a LazyFrame; pass its collect()")
    if is_dataset(value):
        raise TypeError(f"{name} is a Dataset; pass one of its variables, {list(value.data_vars)}")
    if hasattr(value, "obs") and hasattr(value, "X") and not is_labelled(value):
        raise TypeError(f"{name} is an AnnData object; pass its X, or one of its layers")


def _check_dtype(value: Strided, name: str, dates: bool) -> Strided:
    if value.dtype.kind in ("biufmM" if dates else "biuf"):
        return value
    others = [item for item in value.flat if item is not None and not isinstance(item, Real)]
    # Of text, the best example is one that is no number.
    odd = next((item for item in others if not (isinstance(item, str) and is_number(item))), None)
    if odd is None and others:
        odd = others[0]
    example = ""
    if isinstance(odd, str):
        example = f", such as {str(odd)!r:.60}{how_to_convert(odd, dates)}"
    elif odd is not None:
        refuse_units(odd, name)
        example = f", such as {odd!r:.60}"
    wanted = "real numbers or dates" if dates else "real numbers"
    raise TypeError(f"{name} must hold {wanted}; got dtype {value.dtype}{example}")


def stack_columns(labelled: list[tuple[Any, Any]], name: str, predictors: bool) -> Any:
    """One array from a data frame's (label, values) pairs. Errors name the column."""
    try:
        columns = [as_array(values, f"column {label!r} of {name}", predictors) for label, values in labelled]
    except TypeError as error:
        if name != "y":
            raise
        raise TypeError(f"{error}. If it is no feature, drop it or move it to the index") from None
    kinds = [column.dtype.kind for column in columns]
    if len(set(kinds)) == 1:
        return (np.ma if any(map(np.ma.isMaskedArray, columns)) else np).stack(columns).T
    if timed := [label for (label, _), kind in zip(labelled, kinds, strict=True) if kind in "mM"]:
        raise TypeError(
            f"column {timed[0]!r} of {name} holds times, unlike the others; "
            "convert it to numbers, such as days since the start"
        )
    return np.stack([as_floats(column) for column in columns]).T


def _checked_bulk(array: Any, name: str, dates: bool) -> Any:
    _check_dtype(np.empty(0, array.dtype), name, dates)
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    if is_dask(array):
        refuse_units(array._meta, name)
        if hasattr(array._meta, "mask") and not np.ma.isMaskedArray(array._meta):
            raise TypeError(f"the chunks of {name} have a mask that would be lost; use numpy.ma's, or NaN")
        _check_card(array)
    if is_sparse(array) and array.ndim > 2:
        raise ValueError(f"a sparse {name} must have one or two dimensions; got shape {array.shape}")
    return array


def loaded(array: Any) -> Any:
    """A sparse or Dask array as a dense one in memory; any other as it is."""
    array = computed(array)
    if not is_sparse(array):
        return array
    with own_card(array):
        return array.toarray()


def computed(array: Any) -> Any:
    """A Dask array in memory, and perhaps sparse; any other as it is."""
    if not is_dask(array):
        return array
    _check_card(array)
    return array.compute()


def _check_card(chunked: Any) -> None:
    if (card := card_of(chunked._meta)) is not None and card.id != 0:
        raise ValueError(
            f"a Dask array has its chunks on cuda:{card.id}, but Dask joins chunks on cuda:0 and would "
            f"garble them. Start the process, or each worker, with CUDA_VISIBLE_DEVICES={card.id}"
        )


def _from_objects(objects: Strided, name: str, exact: bool) -> Strided:
    """Python dates and numbers, with None for a gap. Anything else is left for the caller to refuse."""
    if (pandas := sys.modules.get("pandas")) is not None:
        objects = np.where(pandas.isna(objects) | np.ma.getmask(objects), None, objects)
    items = [item for item in objects.flat if item is not None]
    if items and pandas and all(isinstance(item, pandas.Period) for item in items):
        return pandas.PeriodIndex(objects.ravel()).to_timestamp().to_numpy().reshape(objects.shape)
    if exact and all(isinstance(item, int | np.integer) for item in items):
        # Timestamps in nanoseconds have more digits than a float.
        gaps = np.array([item is None for item in objects.flat]).reshape(objects.shape)
        try:
            return np.ma.MaskedArray(np.where(gaps, 0, objects).astype(np.int64), gaps)
        except OverflowError:
            raise ValueError(f"{name} holds integers beyond 64 bits; subtract their origin first") from None
    if all(isinstance(item, Real | Decimal | np.bool_) for item in items):
        return objects.astype(np.float64)
    if all(isinstance(item, datetime.timedelta) for item in items):
        return objects.astype("timedelta64[us]")
    if all(hasattr(item, "calendar") for item in items):
        # cftime's calendars have days that NumPy's lacks, but their differences are ordinary.
        origin = items[0].replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        since = [None if item is None else item - origin for item in objects.flat]
        return np.array(since, "timedelta64[us]").reshape(objects.shape)
    if not all(isinstance(item, datetime.date) for item in items):
        return objects
    if len({getattr(item, "tzinfo", None) is None for item in items}) > 1:
        raise TypeError(f"only some dates in {name} have a time zone; give one to all, or to none")
    in_utc = [
        item.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(item, "tzinfo", None) else item
        for item in objects.flat
    ]
    # Nanoseconds are kept where there are any, as their range is only six centuries.
    unit = "ns" if any(getattr(item, "nanosecond", 0) for item in items) else "us"
    exactly = [item.to_datetime64() if hasattr(item, "to_datetime64") else item for item in in_utc]
    return np.array(exactly, f"datetime64[{unit}]").reshape(objects.shape)


def is_single_precision(array: Array) -> bool:
    if isinstance(array.dtype, np.dtype) and array.dtype.kind != "V":  # JAX's bfloat16 is a V
        return bool(array.dtype.kind == "f" and array.dtype.itemsize <= 4)
    xp = namespace(array)
    return bool(xp.isdtype(array.dtype, "real floating") and xp.finfo(array.dtype).bits <= 32)


def as_floats(array: Any, single: bool = False) -> Array:
    """Convert to float64 or float32, with NaN in masked cells, copying only if needed."""
    xp = namespace(array)
    dtype = xp.float32 if single else xp.float64
    if isinstance(array, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(array.astype(dtype), np.nan))
    return xp.astype(array, dtype, copy=False)


def to_type_of(result: Array, y: Array) -> Array:
    """Give `result` the array type and device of `y`."""
    if isinstance(y, np.ma.MaskedArray):
        return np.ma.masked_invalid(result, copy=False)
    return to_device_of(result, y)
