"""Fits to counts, which take their windows from another engine's tiles."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, clipped, gather, namespace, searchsorted, to_device_of, to_host
from .._local.families import FAMILIES
from .._local.geometry import Fit, Geometry
from .._local.lstsq import WeightedLeastSquares
from .likelihood import TileLikelihood
from .matrix import SmootherMatrix

# An interpolated fit is exact at this many rows in each window.
VERTICES_IN_WINDOW = 16
# A link beyond this gives a mean of exactly 0 or 1, and unlike an infinite one can be interpolated.
MOST_LINK = 800.0


class Estimates(NamedTuple):
    """(g, m, k) each. What was not asked for is None."""

    window_mean: Array
    link: Array  # the log or logit of the fit; infinite for a window of zeros
    slope: Array | None  # of the link
    variance: Array | None  # of the link, if a weight of 1 is a total of 1 and there is no overdispersion


class LocalLikelihood(SmootherMatrix):
    """Its `fit` maximises a likelihood. The other methods describe least squares in the same windows.

    With `method.interpolate`, the link is exact at some rows, and a straight line between them.
    """

    shared = False

    def __init__(self, geometry: Geometry, matrix_of: Callable[[Geometry], SmootherMatrix]) -> None:
        self._vertices = _vertices(geometry) if geometry.method.interpolate else None
        self._matrix = matrix_of(
            geometry if self._vertices is None else geometry._replace(at=(self._vertices,))
        )
        super().__init__(self._matrix.work, self._matrix.context, geometry)
        self.family = FAMILIES[geometry.method.family]

    def estimate(
        self, rates: Array, prior: Array | None = None, *, slopes: bool = False, variances: bool = False
    ) -> Estimates:
        xp, count = self.context.xp, 2 + slopes + variances

        def describe(regression: WeightedLeastSquares, rates: Array, prior: Array | None) -> Array:
            tile = TileLikelihood(
                self.family, self.context, regression, rates, prior, slopes=slopes, variances=variances
            )
            numbers = tile.solve()
            return xp.reshape(numbers, (*numbers.shape[:2], -1))

        numbers = self._matrix.for_each_target(describe, count * rates.shape[2], rates, prior)
        found = list(xp.unstack(xp.reshape(numbers, (*numbers.shape[:2], -1, count)), axis=-1))
        if self._vertices is not None:
            found[1] = clipped(found[1], -MOST_LINK, MOST_LINK)
            found = list(map(partial(_between, self._vertices, self.geometry.at[0]), found))
        return Estimates(found[0], found[1], found[2] if slopes else None, found[-1] if variances else None)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        """Without the leverage."""
        found = self.estimate(y, prior, slopes=slopes)
        means = self.family.mean(found.link)
        return Fit(
            means,
            None if found.slope is None else found.slope * self.family.variance(means),
            doubtful=None if prior is None else self._matrix.fit(y, prior=prior).doubtful,
        )


def _vertices(geometry: Geometry) -> Array:
    """(g, v): the x of evenly spaced rows, with the last repeated; and the targets beyond them."""
    (x,), method, last = geometry.x, geometry.method, geometry.counts[:, None] - 1
    xp, window = namespace(x), geometry.neighbors
    if not method.adaptive:
        # As many rows as the window of a typical row holds.
        half = geometry.column(geometry.bandwidth_factors() * method.kernel.fwhm / 2)
        held = xp.minimum(searchsorted(x, x + half), geometry.column(geometry.counts)) - searchsorted(
            x, x - half
        )
        held = held if geometry.present is None else xp.where(geometry.present, held, x.shape[1])
        window = to_host(geometry.row_at(xp.sort(held, axis=1), geometry.counts // 4))[:, 0]
    step = np.maximum(window[:, None] // VERTICES_IN_WINDOW, 1)
    ranks = np.minimum(step * np.arange((last // step).max() + 2), last)
    vertices, (at,) = gather(x, to_device_of(ranks, x)), geometry.at
    if geometry.at is geometry.x:
        return vertices
    beyond = (at < x[:, :1]) | (at > x[:, -1:])
    ends = np.flatnonzero(to_host(xp.any(beyond, axis=0)))
    return xp.sort(
        xp.concat([vertices, gather(xp.where(beyond, at, x[:, :1]), to_device_of(ends, x))], axis=1), axis=1
    )


def _between(vertices: Array, at: Array, values: Array) -> Array:
    """Interpolate (g, v, k) values."""
    xp = namespace(at)
    cell = xp.minimum(searchsorted(vertices, at, "right"), vertices.shape[1] - 1) - 1
    low, high = gather(vertices, cell), gather(vertices, cell + 1)
    share = ((at - low) / (high - low))[..., None]
    first = gather(values, cell)
    return xp.where(share > 0, first + share * (gather(values, cell + 1) - first), first)
