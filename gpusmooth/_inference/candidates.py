"""The windows that are tried when the caller names none."""

import math

import numpy as np

from .._backend.arrays import Array, to_host
from .._core.method import Method
from .._inputs.table import Table

FEWEST_CANDIDATES = 10
# Near its minimum the error is flat, so steps of this factor in the window lose only a few percent.
STEP = 1.55


def _least_share(method: Method, rows: int) -> float:
    """Twice the fewest rows that work, and more in long series, where so few would only follow noise."""
    return min(max(2 * method.fewest_neighbors, 6, math.sqrt(rows) / 2) / rows, 1.0)


def _ladder(lowest: float) -> Array:
    return np.geomspace(lowest, 1.0, max(FEWEST_CANDIDATES, 1 + math.ceil(-math.log(lowest, STEP))))


def default_spans(method: Method, rows: int) -> Array:
    """Ascending spans up to 1, each a different whole number of rows."""
    return np.unique(np.ceil(_ladder(_least_share(method, rows)) * rows - 1e-9)) / rows


def default_bandwidths(table: Table, method: Method) -> tuple[tuple[float, ...], Array]:
    """The widest bandwidth for each predictor, and ascending factors on it up to 1."""
    x = table.ruler(to_host(table.x.array)).reshape(-1, table.predictors)
    distinct = [np.unique(axis) for axis in x[np.isfinite(x).all(axis=1)].T]
    # A kernel's half maximum should enclose as many distinct rows, where they are dense, as a span's would.
    ranges = [float(axis[-1] - axis[0]) if len(axis) > 1 else 1.0 for axis in distinct]
    dense = [
        2 * float(np.subtract(*np.quantile(axis, [0.75, 0.25]))) if len(axis) > 1 else 1.0
        for axis in distinct
    ]
    share = _least_share(method, max(*map(len, distinct), 1)) ** (1 / table.predictors)
    lowest = 0.5 * share * min(np.divide(dense, ranges)) / 2
    return tuple(2 * extent / method.kernel.fwhm for extent in ranges), _ladder(lowest)
