"""The noise's serial correlation, estimated before a window is chosen.

Each candidate's own residuals would not do, since narrow windows absorb it. And a pilot fit's residuals also
hold the signal that it cannot follow, so what they show is checked on finer scales.
"""

from functools import cache, partial, reduce
from operator import add, and_, mul
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, clipped, gather, is_host, namespace, searchsorted, to_device_of
from .._data.arrays import as_floats
from .._execute.task import MatrixOf
from .._local.geometry import Geometry
from .._local.kernels import KERNELS
from .._local.method import Method, neighbors_in_span
from .residuals import at_unit_weight
from .serial import (
    Autocorrelation,
    absorbed_share,
    chance_correlation,
    in_serial_order,
    noise_correlation,
    sum_of_products,
    tied_with_next,
)
from .statistics import row_count

# Fewer rows cannot tell correlation from signal.
LEAST_ROWS = 80
# The pilots are local quadratics of these spans, with at least these many rows.
WIDE_PILOT = (0.15, 30)
NARROW_PILOT = (0.04, 20)
# Such a fit absorbs the noise of this many rows in each window.
ABSORBED_ROWS = 3.2
# Even if the noise is a random walk, a pilot's residuals have a lag-1 correlation below
# 1 − this × the share that the pilot absorbs. Residuals that are smoother still hold signal.
RANDOM_WALK_MARGIN = 4.0
# An oscillation that the narrow pilot misses has half its period near one of these.
LATER_LAGS = (3, 4, 6, 8, 11, 15)
# `DifferenceBound` takes third differences, which remove any signal that is locally quadratic.
DIFFERENCE_ORDER = 3
# The log of their variance at lag 2 over that at lag 1 has a standard error of this over √rows.
RATIO_ERROR = 2.5


class SerialNoise(NamedTuple):
    """(g, 1, k) each."""

    correlation: Array  # 0 where it does not show
    variance: Array  # of a row of weight 1


class PilotCorrelation:
    """For a geometry with one predictor, whose targets are its rows."""

    def __init__(self, geometry: Geometry, matrix_of: MatrixOf) -> None:
        self._rows = row_count(geometry)[:, None, None]
        self._autocorrelation = Autocorrelation(geometry)
        self._bound = cache(partial(DifferenceBound, geometry))
        self._wide, self._narrow = (_Pilot(geometry, matrix_of, *size) for size in (WIDE_PILOT, NARROW_PILOT))

    def __call__(self, y: Array) -> SerialNoise:
        residuals, squares = self._wide.residuals(y)
        first = self._autocorrelation(residuals, squares)
        if not is_host(y):
            return self._checked(y, residuals, squares, first)
        # Most columns show none, and need no further look.
        shows = noise_correlation(first, self._wide.absorbed) > chance_correlation(self._rows)
        some = np.flatnonzero(np.any(shows, axis=(0, 1)))
        found = np.zeros((2, *squares.shape))
        if some.size:
            found[..., some] = self._checked(*(array[..., some] for array in (y, residuals, squares, first)))
        return SerialNoise(*found)

    def _checked(self, y: Array, residuals: Array, squares: Array, first: Array) -> SerialNoise:
        """Given the wide pilot's residuals, their sum of squares and their lag-1 correlation."""
        xp, chance = namespace(y), chance_correlation(self._rows)
        wide = noise_correlation(first, self._wide.absorbed)
        later = [self._autocorrelation(residuals, squares, lag) for lag in LATER_LAGS]
        oscillates = xp.min(xp.stack(later), axis=0) < -(0.5 * first + chance)

        residuals, squares = self._narrow.residuals(y)
        first, absorbed = self._autocorrelation(residuals, squares), self._narrow.absorbed
        smoother_than_noise = first > 1.0 - RANDOM_WALK_MARGIN * absorbed + chance
        narrow = noise_correlation(first, absorbed)

        correlation = xp.minimum(xp.minimum(wide, narrow + chance), self._bound()(y))
        shown = (wide > chance) & (self._rows >= LEAST_ROWS) & ~oscillates & ~smoother_than_noise
        variance = squares / self._rows / (1.0 - absorbed_share(correlation, absorbed))
        return SerialNoise(xp.where(shown, correlation, 0.0), variance)


class _Pilot:
    def __init__(self, geometry: Geometry, matrix_of: MatrixOf, span: float, fewest: int) -> None:
        wanted = np.maximum(neighbors_in_span(span, geometry.counts), fewest)
        neighbors = np.minimum(wanted.astype(np.int64), geometry.counts)
        method = Method(KERNELS["tricube"], degree=2, predictors=1)
        method = method._replace(extrapolate=geometry.method.extrapolate, period=geometry.method.period)
        self._matrix = matrix_of(
            geometry._replace(method=method, widths=np.ones(len(wanted)), neighbors=neighbors)
        )
        self.absorbed = to_device_of(ABSORBED_ROWS / neighbors[:, None, None], geometry.x[0])

    def residuals(self, y: Array) -> tuple[Array, Array]:
        """Those of rows of weight 1, and their sum of squares."""
        residuals = at_unit_weight(self._matrix.geometry, y - self._matrix.fit(y).values)
        return residuals, sum_of_products(residuals, residuals)


class DifferenceBound:
    """The most correlation that the data's finest differences bear out.

    A signal that a pilot fit cannot follow makes its residuals look correlated. But it hardly enters
    high-order differences, whose variance at lag 2 is that at lag 1 for independent noise, and up to twice
    that for AR(1). These are divided differences (Gasser, Sroka and Jennen-Steinmetz 1986, Biometrika
    73:625), so x need not be evenly spaced. Those with tied rows or padding are left out.
    """

    def __init__(self, geometry: Geometry, *, by_rank: bool = False) -> None:
        """On uneven x the bound can fall short. `by_rank` it does not, but removes less of a signal."""
        geometry, self._order = in_serial_order(geometry)
        if by_rank:
            geometry = geometry._replace(x=(as_floats(searchsorted(geometry.x[0], geometry.x[0])),))
        self._stencils = [self._stencil(geometry, lag) for lag in (1, 2)]
        self._rows = row_count(geometry)[:, None, None]

    @staticmethod
    def _stencil(geometry: Geometry, lag: int) -> tuple[list[tuple[slice, Array]], Array]:
        """The rows and (g, n, 1) factors of each term, and how many differences there are."""
        xp, x = namespace(geometry.x[0]), geometry.x[0]
        parts = [
            slice(lag * i, x.shape[1] - lag * (DIFFERENCE_ORDER - i)) for i in range(DIFFERENCE_ORDER + 1)
        ]
        tied = tied_with_next(geometry)
        edge = xp.zeros_like(tied[:, :1])
        single = ~(xp.concat([edge, tied], axis=1) | xp.concat([tied, edge], axis=1))
        single = single if geometry.present is None else single & geometry.present
        usable = reduce(and_, (single[:, part] for part in parts))
        unit = 1.0 / (x[:, parts[-1]] - x[:, parts[0]])
        factors = [
            1.0 / reduce(mul, ((x[:, own] - x[:, other]) * unit for other in parts if other is not own))
            for own in parts
        ]
        variances = (
            factor * factor if geometry.weights is None else factor * factor / geometry.weights[:, part]
            for factor, part in zip(factors, parts, strict=True)
        )
        size = xp.sqrt(reduce(add, variances))
        usable = usable & xp.isfinite(size)
        terms = [
            (part, xp.where(usable, factor / size, 0.0)[..., None])
            for factor, part in zip(factors, parts, strict=True)
        ]
        return terms, xp.sum(xp.astype(usable, xp.float64), axis=1)[:, None, None]

    def __call__(self, y: Array, errors: float = 1.0, otherwise: float = 0.0) -> Array:
        """(g, 1, k), that many standard `errors` above the estimate.

        It is `otherwise` where the differences hold no AR(1) noise, or too few rows are free of ties.
        """
        xp, variances, y = namespace(y), [], gather(y, self._order)
        for terms, count in self._stencils:
            differences = reduce(add, (factor * y[:, part, :] for part, factor in terms))
            variances.append(sum_of_products(differences, differences) / count)
        ratio = variances[1] / variances[0]
        error = xp.exp(RATIO_ERROR / xp.sqrt(count))
        # The ratio for AR(1) is close to 2 − (1 − φ)^1.7. Far above 2, the differences hold signal alone.
        bound = 1.0 - clipped(2.0 - ratio * error**errors, 0.0, 1.0) ** (1 / 1.7)
        return xp.where((ratio < 2.0 * error**3) & (4 * count > self._rows), bound, otherwise)
