"""The noise's serial correlation, estimated before a window is chosen.

Each candidate's own residuals would not do, since narrow windows absorb it. And a pilot fit's residuals also
hold the signal that it cannot follow, so what they show is checked on finer scales.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, is_host, namespace, to_device_of
from .._backend.fusion import elementwise, stack
from .._execute.task import MatrixOf
from .._local.geometry import Geometry
from .._local.kernels import KERNELS
from .._local.method import Method, neighbors_in_span
from .differences import DifferenceBound
from .residuals import at_unit_weight
from .serial import (
    Autocorrelation,
    absorbed_share,
    chance_correlation,
    noise_correlation,
    sum_of_products,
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
        later = namespace(y).min(
            stack([self._autocorrelation(residuals, squares, lag) for lag in LATER_LAGS]), axis=0
        )
        wide = _PilotResiduals(first, self._wide.absorbed)
        residuals, squares = self._narrow.residuals(y)
        narrow = _PilotResiduals(self._autocorrelation(residuals, squares), self._narrow.absorbed)
        return _serial_noise(wide, later, narrow, squares, self._bound()(y), self._rows)


class _PilotResiduals(NamedTuple):
    """What a pilot fit's residuals show of the noise."""

    correlation: Array  # at lag 1
    absorbed: Array  # the share of independent noise that the pilot takes up


@elementwise
def _serial_noise(
    wide: _PilotResiduals,
    least_later: Array,
    narrow: _PilotResiduals,
    narrow_squares: Array,
    bound: Array,
    rows: Array,
) -> SerialNoise:
    """`least_later` is the wide pilot's lowest correlation at `LATER_LAGS`."""
    xp, chance = namespace(bound), chance_correlation(rows)
    oscillates = least_later < -(0.5 * wide.correlation + chance)
    smoother_than_noise = narrow.correlation > 1.0 - RANDOM_WALK_MARGIN * narrow.absorbed + chance
    by_wide = noise_correlation(*wide)
    correlation = xp.minimum(xp.minimum(by_wide, noise_correlation(*narrow) + chance), bound)
    shown = (by_wide > chance) & (rows >= LEAST_ROWS) & ~oscillates & ~smoother_than_noise
    variance = narrow_squares / rows / (1.0 - absorbed_share(correlation, narrow.absorbed))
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
