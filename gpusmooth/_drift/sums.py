"""Operations down the columns of (r, k) blocks with gaps, in the ways that NumPy does fastest."""

import math

import numpy as np

from .._backend.arrays import ALL, Array, Index, column_dots, is_cupy, is_host, namespace
from .._backend.fusion import elementwise
from .._data.arrays import as_floats

TINY = 1e-200


def column_sums(values: Array) -> Array:
    """Sum (r, k) values over r. NumPy does so faster as a product, if the columns are short."""
    xp = namespace(values)
    return xp.ones_like(values[:, 0]) @ values if is_host(values) else xp.sum(values, axis=0)


def column_counts(flags: Array) -> Array:
    xp = namespace(flags)
    if is_cupy(flags):
        return xp.sum(flags, axis=0, dtype=xp.float64)
    return as_floats(xp.sum(xp.astype(flags, xp.int32), axis=0, dtype=xp.int32))


def zeroed(values: Array, kept: Array) -> Array:
    """float64 values with 0 where they are not `kept`, even for a NaN."""
    if isinstance(values, np.ndarray):
        # `where` branches on every cell, which scattered gaps make several times slower.
        return (values.view(np.int64) * kept).view(np.float64)
    return namespace(values).where(kept, values, 0.0)


def mean_and_deviation(values: Array, counted: Array) -> tuple[Array, Array]:
    """The (k,) mean and standard deviation of the `counted` values, which should lie around 0."""
    values = zeroed(values, counted)
    return moments_to_deviation(column_counts(counted), column_sums(values), column_dots(values, values))


@elementwise
def moments_to_deviation(count: Array, total: Array, squares: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation, which is NaN for fewer than two values."""
    xp = namespace(total)
    variance = xp.maximum(squares - total * total / count, 0.0) / (count - 1.0)
    return total / count, xp.where(count > 1, xp.sqrt(variance), math.nan)


@elementwise
def per_weight(total: Array, weight: Array) -> Array:
    """A weighted mean from its sums, and 0 where there is no weight."""
    return total / (weight + TINY)


def column_means(weights: Array, values: Array) -> Array:
    """The (k,) weighted means of (r, k) values."""
    return per_weight(column_dots(weights, values), column_sums(weights))


@elementwise
def zero_for_nan(values: Array) -> Array:
    xp = namespace(values)
    return xp.where(xp.isnan(values), 0.0, values)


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
