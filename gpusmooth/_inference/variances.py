"""Functions of the smoother matrix at each target, which in a long series are interpolated between some."""

from collections.abc import Callable

import numpy as np

from .._backend.arrays import Array, HostArray, namespace, slices, to_device_of, to_host
from .._engines import protocol
from .._engines.matrix import SmootherMatrix
from .._execute.task import MatrixOf
from .._local.geometry import Fit, Geometry
from .._local.neighbors import SortedSearch

# So few are all exact.
FEW_TARGETS = 200
# Exact targets are at most this share of a window's reach apart.
NODE_SPACING = 1 / 16
# Their values differ by at most this share,
MOST_STEP = 0.02
# and the straight line between them has been seen to miss by at most this one.
MOST_MISS = 2e-4

# Gives (g, m, numbers) from a matrix and (g, n, k) values of its rows, such as their robust weights.
PerTarget = Callable[[SmootherMatrix, Array | None], Array]


def variance_factor(matrix: SmootherMatrix, robust: Array | None) -> Array:
    """Σ l²/w over a target's row l: the variance of its fit, in units of that of a row of weight 1."""
    xp, weights = matrix.context.xp, matrix.geometry.weights
    variances = None if weights is None else 1.0 / xp.where(weights > 0, weights, 1.0)[..., None]
    return matrix.squared_matmul(variances, robust).values


def leverage_and_squares(matrix: SmootherMatrix, robust: Array | None) -> Array:
    """What a row of weight 1 at the target counts in its fit, then Σ l²."""
    squares = matrix.squared_matmul(None, robust)
    return matrix.context.xp.concat([squares.leverage, squares.values], axis=-1)


def dropped_terms(matrix: SmootherMatrix, robust: Array | None) -> Array:
    return matrix.dropped_terms(robust)


class RowLeverage:
    """The (g, n) diagonal of L, for a `prepared` geometry whose targets are its rows."""

    def __init__(self, geometry: Geometry, matrix_of: MatrixOf) -> None:
        self._geometry, self._matrix_of = geometry, matrix_of
        self._found: Array | None = None

    def __call__(self, fit: Fit | None = None) -> Array:
        """From a plain `fit` that was asked for its leverage, if its engine gave it."""
        leverage, weights = None if fit is None else fit.leverage, self._geometry.weights
        if leverage is None:
            if self._found is None:
                matrix = self._matrix_of(self._geometry)
                self._found = at_each_target(leverage_and_squares, matrix, self._matrix_of)
            leverage = self._found
        return leverage[..., 0] if weights is None else leverage[..., 0] * weights


def at_each_target(
    function: PerTarget, matrix: SmootherMatrix, matrix_of: MatrixOf, of_rows: Array | None = None
) -> Array:
    """The (g, m, numbers) values of a function."""
    geometry = matrix.geometry
    few_targets = geometry.at[0].shape[1] <= FEW_TARGETS
    if geometry.method.predictors > 1 or few_targets or geometry.counts.max() <= protocol.EXACT_ROWS:
        return function(matrix, of_rows)
    parts = []
    for one in slices(len(geometry.counts), 1):
        alone = geometry.part(one, trim=True)
        rows = alone.x[0].shape[1]
        own = None if of_rows is None else of_rows[one, :rows, :]
        if rows > protocol.EXACT_ROWS:
            parts.append(_interpolated(function, alone, matrix_of, own))
        else:
            parts.append(function(matrix_of(alone), own))
    return namespace(parts[0]).concat(parts)


def _interpolated(
    function: PerTarget, geometry: Geometry, matrix_of: MatrixOf, of_rows: Array | None
) -> Array:
    """For one geometry. Intervals between exact targets are halved until a straight line is seen to serve."""
    targets = to_host(geometry.at[0])[0]
    at, first = np.unique(targets, return_index=True)
    reach = to_host(SortedSearch(geometry).every_window.reach)[0, first]
    travelled = np.cumsum(np.minimum(np.diff(at) / np.minimum(reach[:-1], reach[1:]), 1.0))
    crossings = np.flatnonzero(np.diff(travelled // NODE_SPACING, prepend=0))
    nodes = np.unique(np.concatenate([[0, len(at) - 1], crossings, crossings + 1]))

    def exact(some: HostArray) -> HostArray:
        matrix = matrix_of(geometry._replace(at=(to_device_of(at[None, some], geometry.at[0]),)))
        return to_host(function(matrix, of_rows)[0, ...])

    known = exact(nodes)
    values = np.full((len(at), known.shape[1]), np.nan)
    values[nodes] = known
    low, high = nodes[:-1], nodes[1:]
    while (wide := high - low > 1).any():
        low, high = low[wide], high[wide]
        middle = (low + high) // 2
        values[middle] = size = exact(middle)
        nodes = np.concatenate([nodes, middle])
        step = values[high] - values[low]
        line = values[low] + step * ((at[middle] - at[low]) / (at[high] - at[low]))[:, None]
        rough = ~((np.abs(step) <= MOST_STEP * size) & (np.abs(line - size) <= MOST_MISS * size)).all(axis=1)
        low, high = np.sort(np.concatenate([[low, middle], [middle, high]], axis=1)[:, np.tile(rough, 2)])
    nodes = np.sort(nodes)
    lines = [np.interp(targets, at[nodes], column) for column in values[nodes].T]
    return to_device_of(np.stack(lines, axis=-1)[None], geometry.at[0])
