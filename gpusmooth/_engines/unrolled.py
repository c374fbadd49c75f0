"""One predictor that wraps, laid out on a line with copies of its rows before and after the turn.

If no window reaches half a turn, each holds a row at most once, and any engine can fit the line.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, clipped, gather, namespace, positions, searchsorted, to_host
from .._local.geometry import Fit, Geometry
from .._local.neighbors import SortedSearch
from .matrix import SmootherMatrix


class Line(NamedTuple):
    geometry: Geometry  # without a period
    copies: HostArray  # (g,): how many rows are repeated on each side
    origins: Array  # (g, rows of the line): which row of the circle each is


def unrolled(circle: Geometry) -> Line | None:
    """With no more copies than the windows need; None if one of them reaches half a turn."""
    whole, counts = _laid_out(circle, circle.counts).geometry, circle.counts
    xp, (x,), (at,) = namespace(whole.x[0]), whole.x, whole.at
    reach = SortedSearch(whole).every_window.reach
    if not float(to_host(xp.max(reach))) < 0.5 * _period(circle):
        return None
    before = counts - to_host(searchsorted(x, xp.min(at - reach, axis=1, keepdims=True)))[:, 0]
    after = to_host(searchsorted(x, xp.max(at + reach, axis=1, keepdims=True), "right"))[:, 0] - 2 * counts
    # A narrow Gaussian must still find its q-th row, and every window its nearest.
    needed = 1 + max(before.max(), after.max(), circle.neighbors.max() * circle.method.adaptive)
    return _laid_out(circle, np.minimum(needed, counts))


def _period(circle: Geometry) -> float:
    assert circle.method.period is not None
    return circle.method.period[0] or 0.0


def _laid_out(circle: Geometry, copies: HostArray) -> Line:
    (x,), method, period = circle.x, circle.method, _period(circle)
    xp, counts = namespace(x), circle.counts + 2 * copies
    rank = positions(int(counts.max()), x)[None, :]
    place = xp.minimum(rank, circle.column(counts - 1)) - circle.column(copies)
    turn = place // circle.column(circle.counts)
    origins = place - turn * circle.column(circle.counts)
    weights = None if circle.weights is None else gather(circle.weights, origins)
    present = None
    if circle.present is not None:
        present = gather(circle.present, origins) & (rank < circle.column(counts))
        weights = xp.where(present, weights, 0.0)
    if method.relative:
        method = method._replace(relative=False, bandwidth=(period,))
    line = circle._replace(
        method=method._replace(period=None),
        x=(gather(x, origins) + period * xp.astype(turn, xp.float64),),
        counts=counts,
        present=present,
        weights=weights,
        rows_among_targets=None,
    )
    return Line(line, copies, origins)


class Unrolled(SmootherMatrix):
    """The matrix of the circle, given that of its `Line`. tr M² is left to the generic tiles."""

    shared = False

    def __init__(self, circle: Geometry, line: Line, matrix: SmootherMatrix) -> None:
        super().__init__(matrix.work, matrix.context, circle)
        self._line = line
        self._matrix = matrix

    def _repeated(self, array: Array | None) -> Array | None:
        return None if array is None else gather(array, self._line.origins)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        y = gather(y, self._line.origins)
        return self._matrix.fit(y, *map(self._repeated, (robust, prior)), slopes=slopes, leverage=leverage)

    def rmatmul(self, values: Array, slopes: Array | None = None) -> Array:
        xp, circle, on_line = self.context.xp, self.geometry, self._matrix.rmatmul(values, slopes)
        row, last = positions(circle.x[0].shape[1], on_line)[None, :], self._line.geometry.counts - 1

        def copy_of_each_row(turn: int) -> Array:
            place = row + circle.column(self._line.copies + turn * circle.counts)
            nearest = clipped(place, 0, circle.column(last))
            exists = (place == nearest) & (row < circle.column(circle.counts))
            return xp.where(exists[..., None], gather(on_line, nearest), 0.0)

        return reduce(add, map(copy_of_each_row, (-1, 0, 1)))

    def squared_matmul(self, variances: Array | None, robust: Array | None = None) -> Fit:
        return self._matrix.squared_matmul(self._repeated(variances), self._repeated(robust))

    def fit_variance(self, variances: Array) -> tuple[Array, Array]:
        return self._matrix.fit_variance(gather(variances, self._line.origins))

    def dropped_terms(self, robust: Array | None = None) -> Array:
        return self._matrix.dropped_terms(self._repeated(robust))

    def for_each_target(self, describe: Callable[..., Array], count: int, *of_rows: Array | None) -> Array:
        return self._matrix.for_each_target(describe, count, *map(self._repeated, of_rows))
