"""The method: local polynomial regression in four steps, and its robust refits.

    robustness_weights              repeats the fit, each time with less weight on the outliers
    └─ local_regression             for a tile of t targets and r rows:
       ├─ 1. distance_matrix        from each target to each row
       ├─ 2. TopK.windows           a target's bandwidth is its distance to the q-th nearest row
       ├─ 3. kernel_weights         weight falls with distance over bandwidth
       └─ 4. WeightedLeastSquares   a polynomial around each target, read at that target

This is LOESS (Cleveland 1979, JASA 74:829; Cleveland and Devlin 1988, JASA 83:596). With a fixed bandwidth it
is kernel regression, and at degree 0 that of Nadaraya and Watson. The generic engine calls these functions
tile by tile, on any array library. Every other engine is a faster way to their result.

Arrays have a leading axis of g geometries: see `Geometry`.

>>> import numpy as np
>>> from gpusmooth._local.kernels import KERNELS
>>> from gpusmooth._local.method import Method
>>> x = np.arange(6.0)[None, :]
>>> geometry = Geometry.of(Method(KERNELS["tricube"], degree=1, predictors=1), (x,), np.array([1.0]))
>>> regression = local_regression(geometry, TopK(geometry), Tile.whole())
>>> regression.fit(y=2 * x[..., None]).values.ravel().round(6) + 0
array([ 0.,  2.,  4.,  6.,  8., 10.])
"""

from collections.abc import Callable
from typing import Protocol

from .._backend.arrays import Array, abs_in_place, gather, namespace, partition
from .geometry import Geometry, Periods, Points, Tile, offsets_to_rows
from .kernels import Windows, kernel_weights, windows_of
from .lstsq import WeightedLeastSquares
from .robust import bisquare_weights


class NeighborSearch(Protocol):
    """Step 2. `TopK` is its definition, and `neighbors.SortedSearch` is faster for one predictor."""

    def windows(self, tile: Tile, distances: Array) -> Windows:
        """The windows of a tile's targets, given its (g, t, r) distances."""


def local_regression(geometry: Geometry, neighbors: NeighborSearch, tile: Tile) -> WeightedLeastSquares:
    """The four steps, for a tile that holds every row within reach of its targets. None of them needs y."""
    x, at, prior = geometry.within(tile)
    periods = geometry.periods()
    distances = distance_matrix(x, at, periods)
    windows = neighbors.windows(tile, distances)
    weights = kernel_weights(geometry.method.kernel, distances, windows.as_columns())
    degree = geometry.method.degree
    return WeightedLeastSquares(weights, prior, x, at, windows, degree, geometry.damped, periods)


def distance_matrix(x: Points, at: Points, periods: Periods | None = None) -> Array:
    """The (g, t, r) Euclidean distances from (g, t) targets to (g, r) rows."""
    offsets = offsets_to_rows(x, at, periods)
    first = next(offsets)
    if len(x) == 1:
        return abs_in_place(first)
    squares = first * first
    for offset in offsets:
        squares += offset * offset
    return namespace(squares).sqrt(squares)


class TopK:
    """Finds each target's q-th nearest row by selection in the distance matrix."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry

    def windows(self, tile: Tile, distances: Array) -> Windows:
        xp, geometry = namespace(distances), self._geometry
        if geometry.present is not None:
            distances = xp.where(gather(geometry.present, tile.rows)[:, None, :], distances, xp.inf)
        nearest = xp.min(distances, axis=-1)
        q = geometry.neighbors
        if not geometry.method.adaptive:
            bandwidths = xp.ones_like(nearest)
        elif (q == q[0]).all():
            bandwidths = partition(distances, int(q[0]) - 1)[..., int(q[0]) - 1]
        else:
            bandwidths = geometry.row_at(xp.sort(distances, axis=-1, stable=False).mT, q - 1)[:, 0, :]
        bandwidths = geometry.bandwidths(bandwidths)
        at = tuple(gather(axis, tile.targets) for axis in geometry.at)
        return windows_of(geometry.method.kernel, geometry.method.adaptive, bandwidths, nearest, at)


def robustness_weights(
    residual_sizes: Callable[[Array | None], Array],
    median_and_mean: Callable[[Array], tuple[Array, Array]],
    rounding: Array | float,
    iterations: int,
) -> Array | None:
    """Cleveland's robust loop. Return the weights for the last fit, or None if there are no `iterations`.

    `residual_sizes` fits the rows with the weights so far, and returns |y − fit|. `median_and_mean`
    sums those up for each feature. Residuals up to `rounding` are never taken for outliers.
    """
    weights = None
    for _ in range(iterations):
        sizes = residual_sizes(weights)
        weights = bisquare_weights(sizes, *median_and_mean(sizes), rounding)
    return weights
