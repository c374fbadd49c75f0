"""Fits to counts, which take their windows from another engine's tiles."""

from collections.abc import Callable
from typing import NamedTuple

from .._backend.arrays import Array, clipped, contiguous
from .._local.families import FAMILIES
from .._local.geometry import Fit, Geometry
from .._local.lstsq import WeightedLeastSquares
from .._local.polyline import Polyline
from .likelihood import TileLikelihood
from .matrix import SmootherMatrix

# An interpolated fit is exact at about this many rows in each window.
VERTICES_IN_WINDOW = 20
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
        self._polyline = Polyline(geometry, VERTICES_IN_WINDOW) if geometry.method.interpolate else None
        self._matrix = matrix_of(
            geometry._replace(at=(self._polyline.vertices,)) if self._polyline else geometry
        )
        super().__init__(self._matrix.work, self._matrix.context, geometry)
        self.family = FAMILIES[geometry.method.family]

    def estimate(
        self, rates: Array, prior: Array | None = None, *, slopes: bool = False, variances: bool = False
    ) -> Estimates:
        xp, count = self.context.xp, 2 + slopes + variances
        # Products with a table that is laid out by columns are several times slower.
        rates = contiguous(rates)

        def describe(regression: WeightedLeastSquares, rates: Array, prior: Array | None) -> Array:
            tile = TileLikelihood(
                self.family, self.context, regression, rates, prior, slopes=slopes, variances=variances
            )
            numbers = tile.solve()
            return xp.reshape(numbers, (*numbers.shape[:2], -1))

        numbers = self._matrix.for_each_target(describe, count * rates.shape[2], rates, prior)
        found = list(xp.unstack(xp.reshape(numbers, (*numbers.shape[:2], -1, count)), axis=-1))
        if self._polyline is not None:
            found[1] = clipped(found[1], -MOST_LINK, MOST_LINK)
            found = list(map(self._polyline, found))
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
