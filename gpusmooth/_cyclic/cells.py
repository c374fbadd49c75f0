"""Sorted rows cut at knots, and local lines at those knots from sums over the cells between them.

Arrays have shape (g, n) for g curves, or (1, n) where all curves share them. Values spread over about 1.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._backend.arrays import (
    Array,
    HostArray,
    compiles,
    differences,
    empty,
    gather,
    matmul_into,
    namespace,
    searchsorted,
    to_device_of,
)
from .._backend.fusion import elementwise, stack
from .._local.kernels import KERNELS, Windows, kernel_weights, windows_of
from .._local.method import Method
from .._local.robust import residual_size

LINE = Method(KERNELS["tricube"], degree=1, predictors=1)
# Shares of a total below this are the rounding of its running sum.
NEGLIGIBLE = 1e-11
# Rows that spread over less than this share of their window give no slope.
LEAST_SPREAD = 1e-3


class CellWeights(NamedTuple):
    kernel: Array  # (g, cells, knots)
    least_variance: Array  # (g, knots): of x in a window, for it to have a slope


class Cells:
    """Cell i holds the rows from knot i up to, but not at, the next."""

    def __init__(self, x: Array, knots: Array, blur: float) -> None:
        self.x, self.knots, self._blur = x, knots, blur
        # Cutting just below each knot keeps together the rows that only rounding sets apart from it.
        cuts = knots - blur
        self._starts = searchsorted(x, cuts)
        # The line from the last knot but one serves the rows at the last.
        self._line = searchsorted(cuts[:, 1:-1], x, "right")
        self._offset = x - gather(knots, self._line)

    def sums(self, values: Array) -> Array:
        """Over each cell, along the last axis of (g, n) values or, for our kernel, of (g, k, n) ones."""
        if isinstance(values, np.ndarray):
            # NumPy's running sums are slow and hold the GIL. This is neither, but needs empty cells cleared.
            starts = np.asarray(self._starts + values.shape[1] * np.arange(len(values))[:, None])
            sums: HostArray = np.add.reduceat(values.ravel(), starts.ravel()).reshape(starts.shape)
            sums[:, :-1] *= self._starts[:, 1:] > self._starts[:, :-1]
            return sums
        if compiles(values):
            from .._backend.cuda_rows import sum_runs

            return sum_runs(values, self._starts)
        xp = namespace(values)
        running = xp.cumulative_sum(values, axis=1, include_initial=True)
        before = along(running, self._starts)
        total = xp.broadcast_to(running[:, -1:], (before.shape[0], 1))
        return xp.concat([before[:, 1:], total], axis=1) - before

    def weights(self, prior: Array, total: Array, bandwidths: Array) -> CellWeights:
        """The kernel is read at the cells' centres of mass. `total` is the sum of the `prior` weights."""
        xp, knots = namespace(prior), self.knots
        origins = gather(knots, to_device_of(np.r_[: knots.shape[1] - 1, knots.shape[1] - 2], knots))
        centres = _centres(origins, self.sums(prior * self._offset), self.sums(prior), total)
        distance = xp.abs(differences(xp.broadcast_to(knots, centres.shape), centres))
        nearest = xp.min(distance, axis=1)
        bandwidths, least_variance = _widened(bandwidths, nearest, self._blur)
        windows = windows_of(LINE.kernel, True, bandwidths, nearest, (knots,))
        kernel = kernel_weights(LINE.kernel, distance, Windows(*(part[:, None, :] for part in windows)))
        return CellWeights(kernel, least_variance)

    def local_lines(
        self, windows: CellWeights, weights: Array, y: Array, total: Array, otherwise: Array | float
    ) -> Array:
        """The fits at the knots, and `otherwise` where a window has no weight."""
        if not compiles(y):
            sums = stack([self.sums(term) for term in _terms(weights, self.x, y)], axis=1)
        else:
            terms = empty((y.shape[0], 5, y.shape[1]), y)
            _store_terms([terms[:, i, :] for i in range(5)], weights, self.x, y)
            sums = self.sums(terms)
        products = empty(sums.shape, sums)
        matmul_into(products, (...,), sums, windows.kernel)
        moments = namespace(y).unstack(products, axis=1)
        return _line_at_knots(self.knots, windows.least_variance, total, otherwise, moments)

    def between(self, values: Array) -> Array:
        """Join values at the knots by straight lines, and read those at the rows."""
        return _on_line(*self._lines(values))

    def residual_sizes(self, values: Array, y: Array) -> Array:
        """|y − `between`|."""
        return _distance_from_line(*self._lines(values), y)

    def _lines(self, values: Array) -> tuple[Array, Array, Array]:
        slopes = _slopes(self.knots[:, :-1], self.knots[:, 1:], values[:, :-1], values[:, 1:])
        return along(slopes, self._line), self._offset, along(values, self._line)


def along(array: Array, index: Array) -> Array:
    """`gather`, for positions that all curves may share."""
    return gather(array, index[0, :] if index.shape[0] == 1 else index)


@elementwise
def _centres(origins: Array, moment: Array, mass: Array, total: Array) -> Array:
    xp = namespace(mass)
    return xp.where(mass > NEGLIGIBLE * total, origins + moment / mass, xp.inf)


@elementwise
def _widened(bandwidths: Array, nearest: Array, blur: float) -> tuple[Array, Array]:
    """To reach the nearest cell, and past ties that only rounding sets apart; and the `least_variance`."""
    xp = namespace(nearest)
    bandwidths = xp.maximum(xp.maximum(bandwidths, nearest), blur / LEAST_SPREAD)
    return bandwidths, xp.square(LEAST_SPREAD * bandwidths)


def _terms(weights: Array, x: Array, y: Array) -> Iterator[Array]:
    with_x = weights * x
    yield weights
    yield with_x
    yield with_x * x
    yield weights * y
    yield with_x * y


@elementwise
def _store_terms(places: Sequence[Array], weights: Array, x: Array, y: Array) -> None:
    for place, term in zip(places, _terms(weights, x, y), strict=True):
        place[...] = term


@elementwise
def _line_at_knots(
    knots: Array, least_variance: Array, total: Array, otherwise: Array | float, moments: Sequence[Array]
) -> Array:
    xp, (mass, *sums) = namespace(knots), moments
    mean, square, level, cross = (each / mass for each in sums)
    spread = square - mean * mean
    sloped = spread > NEGLIGIBLE * square + least_variance
    slope = xp.where(sloped, (cross - mean * level) / spread, 0.0)
    return xp.where(mass > NEGLIGIBLE * total, level + slope * (knots - mean), otherwise)


@elementwise
def _slopes(start: Array, end: Array, left: Array, right: Array) -> Array:
    return namespace(start).where(end > start, (right - left) / (end - start), 0.0)


@elementwise
def _on_line(slope: Array, offset: Array, level: Array) -> Array:
    """Overwrites the `slope`."""
    slope *= offset
    slope += level
    return slope


@elementwise
def _distance_from_line(slope: Array, offset: Array, level: Array, y: Array) -> Array:
    return residual_size(_on_line(slope, offset, level), y)
