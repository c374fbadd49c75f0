"""Sums down the columns of (r, k) blocks with gaps, in the ways that NumPy does fastest."""

import numpy as np

from .._backend.arrays import Array, namespace
from .._data.arrays import as_floats


def column_sums(values: Array) -> Array:
    """Sum (r, k) values over r, as a product, which is faster than `sum` for short columns."""
    return namespace(values).ones_like(values[:, 0]) @ values


def column_dots(left: Array, right: Array) -> Array:
    """Sum the products of two (r, k) arrays over r. NumPy can do so without storing them."""
    return np.einsum("rk,rk->k", left, right) if isinstance(left, np.ndarray) else column_sums(left * right)


def column_counts(flags: Array) -> Array:
    xp = namespace(flags)
    return as_floats(xp.sum(xp.astype(flags, xp.int32), axis=0, dtype=xp.int32))


def zeroed(values: Array, kept: Array) -> Array:
    """float64 values with 0 where they are not `kept`, even for a NaN."""
    if isinstance(values, np.ndarray):
        # `where` branches on every cell, which scattered gaps make several times slower.
        return (values.view(np.int64) * kept).view(np.float64)
    return namespace(values).where(kept, values, 0.0)
