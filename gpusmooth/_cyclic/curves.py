"""Robust local lines through long series, fitted at a few knots and joined by straight lines.

Unlike in `loess`, a window holds a share of the total weight rather than of the rows, as in limma.
The rows between two knots share one kernel weight, so a pass costs a few sums over the rows.
Arrays have shape (g, n) for g curves, or (1, n) where all curves share them. Values spread over about 1.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._backend.arrays import (
    Array,
    Namespace,
    argsort,
    differences,
    gather,
    is_host,
    namespace,
    positions,
    searchsorted,
    to_device_of,
    unsort,
)
from .._backend.cuda import elementwise
from .._backend.median import median
from .._data.arrays import as_floats
from .._local.kernels import KERNELS, ROUNDING, Windows, kernel_weights, windows_of
from .._local.method import Method, neighbors_in_span
from .._local.pipeline import robustness_weights
from .._local.robust import ARITHMETIC_SHARE, near_range, residual_size

LINE = Method(KERNELS["tricube"], degree=1, predictors=1)
# Knots at span 1, and at most. A table with no more rows than that has a knot at every row.
KNOTS, MOST_KNOTS = 128, 1024
# With fewer rows than this, the knots × cells weights take most of the time, so there are fewer knots.
SHORT_ROWS, SHORT_KNOTS = 2000, 96
# Beyond this many deviations from the median, knots thin out.
SQUEEZE = 16.0
# Shares of a total below this are the rounding of its running sum.
NEGLIGIBLE = 1e-11
# Rows that spread over less than this share of their window give no slope.
LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Lowess:
    span: float
    iterations: int
    weights: Array | None  # (1, n), not all equal, and 0 for an absent row
    blur: float = NEGLIGIBLE  # the difference in x or y that rounding could explain

    def for_values(self, low: float, high: float) -> "Lowess":
        """These curves, for values that mostly lie from `low` to `high`."""
        return replace(self, blur=NEGLIGIBLE * (high - low or 1.0) + 4 * ROUNDING * max(-low, high))

    def knots(self, rows: int) -> int:
        knots, fewer = (min(math.ceil(n / math.sqrt(self.span)), MOST_KNOTS) for n in (KNOTS, SHORT_KNOTS))
        return rows if rows <= knots else fewer if rows < SHORT_ROWS else knots

    def fit(self, x: Array, y: Array, present: Array | None) -> Array:
        """The curves at every finite `x`, fitted to the `y` that are `present`."""
        xp = namespace(y)
        order = argsort(x)
        x, y, prior = _along(x, order), _along(y, order), self.weights
        prior = xp.ones_like(x[:1, :]) if prior is None else _along(prior, order)
        if present is not None:
            present = _along(present, order)
            y, prior = xp.where(present, y, 0.0), xp.where(present, prior, 0.0)
        x = x - x[:, x.shape[1] // 2][:, None]
        cells = _Cells(x, self._place_knots(x), self.blur)
        kernel = cells.kernel(prior, self._bandwidths(cells, prior))
        rounding = ARITHMETIC_SHARE + self.blur
        total = xp.sum(prior, axis=1, keepdims=True)
        values: Array | float = 0.0

        def refit(robust: Array | None) -> Array:
            """The curves at the knots. A window that has lost all its weight keeps its last fit."""
            nonlocal values
            if robust is not None:
                robust *= prior
            values = cells.local_lines(kernel, prior if robust is None else robust, y, total, values)
            return values

        def residual_sizes(robust: Array | None) -> Array:
            return residual_size(cells.between(refit(robust)), y)

        def median_and_mean(size: Array) -> tuple[Array, Array]:
            return self._median(size, prior, total, present), xp.vecdot(size, prior)[:, None] / total

        values = refit(robustness_weights(residual_sizes, median_and_mean, rounding, self.iterations))
        values = near_range(values, y, prior > 0, axis=1)
        ranks = xp.broadcast_to(positions(x.shape[1], x), order.shape)
        return _along(cells.between(values), unsort(ranks, order))

    def _place_knots(self, x: Array) -> Array:
        """Rows at even steps of rank plus value, so that no cell is full or wide.

        A wide gap gets a knot at each end, and so no row is joined by a line to a far one.
        """
        xp, rows = namespace(x), x.shape[1]
        if (count := self.knots(rows)) == rows:
            return x
        # Squeezed, so that far rows do not take the knots from the others.
        spread = xp.sqrt(xp.vecdot(x, x)[:, None] / rows)
        place = x / (xp.abs(x) + (SQUEEZE * spread + self.blur))
        place = place - place[:, :1]
        place *= (rows - 1) / (place[:, -1:] + NEGLIGIBLE)
        place += as_floats(positions(rows, x))
        # The nudge keeps rounding from choosing between two rows that are equally near.
        steps = 2 * place[:, -1:] * to_device_of(np.linspace(0, 1, count), x) + 0.01
        return _along(x, searchsorted(place[:, :-1] + place[:, 1:], steps))

    def _bandwidths(self, cells: "_Cells", prior: Array) -> Array:
        """The least distance from each knot that takes in its share of the weight."""
        xp, x, knots = namespace(prior), cells.x, cells.knots
        rows, running = x.shape[1], _running(prior)
        total = running[:, -1:]
        if self.weights is None:
            share = xp.minimum(xp.maximum(neighbors_in_span(self.span, total), LINE.fewest_neighbors), total)
        else:
            share = self.span * total
        # A window that starts at a row ends at `last`, and suits the knots up to its midpoint.
        last = searchsorted(running[:, 1:], running[:, :-1] + (share - NEGLIGIBLE * total))
        end = xp.where(last < rows, _along(x, xp.minimum(last, rows - 1)), xp.inf)
        midpoints = 0.5 * (x + end)
        start = searchsorted(midpoints, xp.broadcast_to(knots, (midpoints.shape[0], knots.shape[1])))
        before, after = (
            xp.maximum(knots - _along(x, first), _along(end, first) - knots)
            for first in (xp.maximum(start - 1, 0), xp.minimum(start, rows - 1))
        )
        return xp.minimum(before, after)

    def _median(self, size: Array, prior: Array, total: Array, present: Array | None) -> Array:
        xp = namespace(size)
        if self.weights is None:
            count = xp.broadcast_to(xp.astype(total, xp.int64), (size.shape[0], 1))
            return median(size if present is None else xp.where(present, size, xp.inf), count[:, 0])[:, None]
        order = argsort(size)
        running = xp.cumulative_sum(_along(prior, order), axis=1)
        halves = running[:, -1:] * to_device_of(np.array([0.5 - NEGLIGIBLE, 0.5 + NEGLIGIBLE]), size)
        return xp.mean(_along(size, _along(order, searchsorted(running, halves))), axis=1, keepdims=True)


class _Kernel(NamedTuple):
    weights: Array  # (g, cells, knots)
    least_variance: Array  # (g, knots): of x in a window, for it to have a slope


class _Cells:
    """Sorted rows cut at knots. Cell i holds the rows from knot i up to, but not at, the next."""

    def __init__(self, x: Array, knots: Array, blur: float) -> None:
        xp, (groups, rows) = namespace(x), x.shape
        self.x, self.knots, self._blur = x, knots, blur
        # Cutting just below each knot keeps together the rows that only rounding sets apart from it.
        cuts = knots - blur
        self._edges = xp.concat([searchsorted(x, cuts), to_device_of(np.full((groups, 1), rows), x)], axis=1)
        self._filled = as_floats(self._edges[:, 1:] > self._edges[:, :-1])
        self._cell = searchsorted(cuts, x, "right") - 1
        self._widths = knots[:, 1:] - knots[:, :-1]
        self._offset = x - gather(knots, self._cell)

    def sums(self, values: Array) -> Array:
        if not isinstance(values, np.ndarray):
            running = _along(_running(values), self._edges)
            return running[:, 1:, ...] - running[:, :-1, ...]
        # NumPy's running sums are slow and hold the GIL. This is neither, but needs empty cells cleared.
        starts = self._edges[:, :-1] + values.shape[1] * np.arange(len(values))[:, None]
        sums: Array = np.add.reduceat(values.ravel(), starts.ravel()).reshape(starts.shape)
        return sums * self._filled

    def kernel(self, prior: Array, bandwidths: Array) -> _Kernel:
        """Weights are taken at the cells' centres of mass."""
        xp, mass = namespace(prior), self.sums(prior)
        occupied = mass > NEGLIGIBLE * xp.sum(mass, axis=1, keepdims=True)
        centres = xp.where(occupied, self.knots + self.sums(prior * self._offset) / mass, xp.inf)
        distance = xp.abs(differences(xp.broadcast_to(self.knots, centres.shape), centres))
        nearest = xp.min(distance, axis=1)
        # Rows that only rounding sets apart make a window of ties, however it falls.
        bandwidths = xp.maximum(xp.maximum(bandwidths, nearest), self._blur / LEAST_SPREAD)
        windows = windows_of(LINE.kernel, True, bandwidths, nearest, (self.knots,))
        weights = kernel_weights(LINE.kernel, distance, Windows(*(part[:, None, :] for part in windows)))
        return _Kernel(weights, xp.square(LEAST_SPREAD * bandwidths))

    def local_lines(
        self, kernel: _Kernel, weights: Array, y: Array, total: Array, otherwise: Array | float
    ) -> Array:
        """The fits at the knots, and `otherwise` where a window has no weight."""
        xp = namespace(y)
        with_x = weights * self.x
        terms = (weights, with_x, with_x * self.x)
        if is_host(y):
            sums = [self.sums(term) for term in terms] + [self.sums(term * y) for term in terms[:2]]
            moments = xp.stack(xp.broadcast_arrays(*sums), axis=1) @ kernel.weights
        else:  # one running sum for all five takes a fifth of the launches
            stacked = xp.stack(xp.broadcast_arrays(*terms, weights * y, with_x * y), axis=2)
            moments = self.sums(stacked).mT @ kernel.weights
        inputs = (self.knots, kernel.least_variance, total, otherwise, *xp.unstack(moments, axis=1))
        return elementwise(_line_at_knots, y)(*inputs)

    def between(self, values: Array) -> Array:
        """Join values at the knots by straight lines, and read those at the rows."""
        xp = namespace(values)
        slopes = elementwise(_slopes, values)(self._widths, values[:, :-1], values[:, 1:])
        line = _along(xp.concat([slopes, slopes[:, -1:]], axis=1), self._cell)
        line *= self._offset
        line += _along(values, self._cell)
        return line


def _line_at_knots(
    xp: Namespace,
    knots: Array,
    least_variance: Array,
    total: Array,
    otherwise: Array,
    mass: Array,
    *sums: Array,
) -> Array:
    mean, square, level, cross = (each / mass for each in sums)
    spread = square - mean * mean
    sloped = spread > NEGLIGIBLE * square + least_variance
    slope = xp.where(sloped, (cross - mean * level) / spread, 0.0)
    return xp.where(mass > NEGLIGIBLE * total, level + slope * (knots - mean), otherwise)


def _slopes(xp: Namespace, widths: Array, left: Array, right: Array) -> Array:
    return xp.where(widths > 0, (right - left) / widths, 0.0)


def _along(array: Array, index: Array) -> Array:
    return gather(array, index[0, :] if index.shape[0] == 1 else index)


def _running(values: Array) -> Array:
    return namespace(values).cumulative_sum(values, axis=1, include_initial=True)
