"""Operations down the columns of (r, k) blocks with gaps, in the ways that NumPy does fastest."""

import math

import numpy as np

from .._backend.arrays import ALL, Array, Index, column_dots, namespace
from .._data.arrays import as_floats


def column_sums(values: Array) -> Array:
    """Sum (r, k) values over r, as a product, which is faster than `sum` for short columns."""
    return namespace(values).ones_like(values[:, 0]) @ values


def column_counts(flags: Array) -> Array:
    xp = namespace(flags)
    return as_floats(xp.sum(xp.astype(flags, xp.int32), axis=0, dtype=xp.int32))


def zeroed(values: Array, kept: Array) -> Array:
    """float64 values with 0 where they are not `kept`, even for a NaN."""
    if isinstance(values, np.ndarray):
        # `where` branches on every cell, which scattered gaps make several times slower.
        return (values.view(np.int64) * kept).view(np.float64)
    return namespace(values).where(kept, values, 0.0)


def mean_and_deviation(values: Array, counted: Array) -> tuple[Array, Array]:
    """The (k,) mean and standard deviation of the `counted` values, which should lie around 0."""
    xp = namespace(values)
    values = zeroed(values, counted)
    count = column_counts(counted)
    total = column_sums(values)
    variance = xp.maximum(column_dots(values, values) - total * total / count, 0.0) / (count - 1.0)
    return total / count, xp.where(count > 1, xp.sqrt(variance), math.nan)


def shifted(values: Array, by: int) -> Array:
    """(r, k) values moved towards later rows, with zeros coming in."""
    moved = namespace(values).zeros_like(values)
    rows = values.shape[0]
    moved[max(by, 0) : rows + min(by, 0), :] = values[max(-by, 0) : rows - max(by, 0), :]
    return moved


def flagged_columns(flags: Array) -> Index | None:
    """The columns of (r, k) flags that hold any, or None. On a device that is all, as asking would wait."""
    if not isinstance(flags, np.ndarray):
        return ALL
    columns = np.flatnonzero(flags.any(axis=0))
    return columns if len(columns) else None
