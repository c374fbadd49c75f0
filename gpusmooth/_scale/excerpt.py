"""An evenly spaced part of a table, on the host, from which its scale and layout are read."""

import numpy as np

from .._backend.arrays import HostArray, to_host
from .._backend.context import Context
from .._data.matrix import Matrix

# Enough for percentiles, and small enough to copy from a device in no time.
MOST_CELLS = 2**15
# A table that is large both ways gives this many of its shorter side.
SHORT_SIDE = 16


def read_excerpt(matrix: Matrix, context: Context, rows: HostArray | None = None) -> HostArray:
    """Up to `MOST_CELLS` values as a float64 table. `rows` gives all rows in the order to step through."""
    short, long = sorted((matrix.rows, matrix.columns))
    short = min(short, max(SHORT_SIDE, MOST_CELLS // max(long, 1)))
    long = min(long, MOST_CELLS // max(short, 1))
    row_count, column_count = (short, long) if matrix.rows <= matrix.columns else (long, short)
    chosen = evenly_spaced(matrix.rows, row_count)
    if rows is not None:
        chosen = rows[chosen]
    return to_host(matrix.read(chosen, evenly_spaced(matrix.columns, column_count), context))


def evenly_spaced(total: int, count: int) -> HostArray:
    """At most `count` positions from the first to the last of `total`."""
    return np.linspace(0, total - 1, min(total, count)).astype(np.int64)
