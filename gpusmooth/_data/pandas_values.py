"""pandas' column types as NumPy's, and results as nullable columns."""

from typing import Any

import numpy as np
import pandas as pd

from .._backend.arrays import Array
from .arrays import stack_columns
from .wrappers import refuse_units


def values_of(value: Any, name: str, predictors: bool) -> Any:
    """`predictors` may be times, and keep every digit of their integers."""
    if isinstance(value, pd.MultiIndex):
        value = value.to_frame(allow_duplicates=True)
    for dtype in value.dtypes.unique() if value.ndim == 2 else [value.dtype]:
        if dtype.kind not in "mM":  # whose unit is their resolution
            refuse_units(dtype, name)
    return _frame(value, name, predictors) if value.ndim == 2 else _column(value, predictors)


def _stored_as(dtype: Any) -> Any:
    """The NumPy type of a plain, nullable or sparse column of numbers; None for any other column."""
    stored = dtype.subtype if isinstance(dtype, pd.SparseDtype) else getattr(dtype, "numpy_dtype", dtype)
    return stored if isinstance(stored, np.dtype) and stored.kind in "biuf" else None


def _column(column: Any, exact: bool) -> Any:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return column.to_numpy()
    array = getattr(column, "array", column)
    if isinstance(dtype, pd.CategoricalDtype):
        # As nullable integers, categories lose no digits to a gap.
        categories = pd.array(dtype.categories.to_numpy())
        return _column(categories.take(array.codes, allow_fill=True), exact)
    if isinstance(dtype, pd.PeriodDtype):
        return array.to_timestamp().to_numpy()
    if isinstance(dtype, pd.IntervalDtype):
        return _column(array.mid, exact)
    if dtype.kind == "M":
        return pd.to_datetime(pd.DatetimeIndex(array), utc=True).tz_localize(None).to_numpy()
    if dtype.kind == "m":
        return pd.TimedeltaIndex(array).to_numpy()
    if (stored := _stored_as(dtype)) is None:
        return np.asarray(array, dtype=object)
    gaps = np.asarray(array.isna())
    if not gaps.any():
        return np.asarray(array.to_numpy(stored))
    if exact and stored.kind in "iu":
        return np.ma.MaskedArray(array.to_numpy(stored, na_value=0), gaps)
    return array.to_numpy(stored if stored.kind == "f" else np.float64, na_value=np.nan)


def _frame(frame: Any, name: str, predictors: bool) -> Any:
    dtypes = frame.dtypes.unique().tolist()
    if len(dtypes) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "biuf":
        return frame.to_numpy()
    stored = [_stored_as(dtype) for dtype in dtypes]
    if all(dtype is not None for dtype in stored):
        zeros_left_out = (isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes)
        if dtypes and not predictors and all(zeros_left_out):
            return frame.sparse.to_coo()
        if not (predictors and dtypes and all(dtype.kind in "iu" for dtype in stored)):
            single = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in stored)
            # Without a value for gaps, plain columns are spared a search for them.
            gaps = {} if all(isinstance(dtype, np.dtype) for dtype in dtypes) else {"na_value": np.nan}
            return frame.to_numpy(np.float32 if single and dtypes else np.float64, **gaps)

    columns = [(label, _column(column, predictors)) for label, column in frame.items()]
    return stack_columns(columns, name, predictors)


def nullable_like(result: Array, dtypes: list[Any]) -> list[Any] | None:
    """The columns of `result` with NA for NaN, if all of `dtypes` are nullable."""
    if not dtypes or not all(hasattr(dtype, "numpy_dtype") for dtype in dtypes):
        return None
    columns = np.ascontiguousarray(np.atleast_2d(result.T))
    if all(isinstance(dtype, pd.ArrowDtype) for dtype in dtypes):
        import pyarrow

        return [pd.arrays.ArrowExtensionArray(pyarrow.array(column, from_pandas=True)) for column in columns]
    return list(map(pd.arrays.FloatingArray, columns, np.isnan(columns)))
