"""Robust local lines through long series, fitted at a few knots and joined by straight lines.

Unlike in `loess`, a window holds a share of the total weight rather than of the rows, as in limma.
The rows between two knots share one kernel weight, so a pass costs a few sums over the rows.
Arrays are shaped as in `cells.py`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._backend.arrays import Array, argsort, dot, namespace, positions, searchsorted, to_device_of, unsort
from .._backend.fusion import elementwise
from .._backend.median import median
from .._data.arrays import as_floats
from .._local.geometry import Geometry
from .._local.kernels import ROUNDING
from .._local.method import neighbors_in_span
from .._local.neighbors import farther_end, qth_distance
from .._local.pipeline import robustness_weights
from .._local.robust import ARITHMETIC_SHARE, near_range
from .cells import LINE, NEGLIGIBLE, Cells, along

# Knots at span 1, and at most. A table with no more rows than that has a knot at every row.
KNOTS, MOST_KNOTS = 128, 1024
# With fewer rows than this, the knots × cells weights take most of the time, so there are fewer knots.
SHORT_ROWS, SHORT_KNOTS = 2000, 96
# Beyond this many deviations from the median, knots thin out.
SQUEEZE = 16.0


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
        x, y, prior = along(x, order), along(y, order), self.weights
        alike = prior is None and present is None
        prior = xp.ones_like(x[:1, :]) if prior is None else along(prior, order)
        if present is not None:
            present = along(present, order)
            y, prior = xp.where(present, y, 0.0), xp.where(present, prior, 0.0)
        x = x - x[:, x.shape[1] // 2][:, None]
        cells = Cells(x, self._place_knots(x), self.blur)
        total = xp.sum(prior, axis=1, keepdims=True)
        windows = cells.weights(prior, total, self._bandwidths(cells, None if alike else prior))
        rounding = ARITHMETIC_SHARE + self.blur
        values: Array | float = 0.0

        def refit(robust: Array | None) -> Array:
            """The curves at the knots. A window that has lost all its weight keeps its last fit."""
            nonlocal values
            if robust is not None and not alike:
                robust *= prior
            values = cells.local_lines(windows, prior if robust is None else robust, y, total, values)
            return values

        def residual_sizes(robust: Array | None) -> Array:
            return cells.residual_sizes(refit(robust), y)

        def median_and_mean(size: Array) -> tuple[Array, Array]:
            if alike:
                return median(size)[:, None], xp.mean(size, axis=1, keepdims=True)
            return self._median(size, prior, total, present), dot(size, prior)[:, None] / total

        values = refit(robustness_weights(residual_sizes, median_and_mean, rounding, self.iterations))
        values = near_range(values, y, None if alike else prior > 0, axis=1)
        return unsort(cells.between(values), order)

    def _place_knots(self, x: Array) -> Array:
        """Rows at even steps of rank plus value, so that no cell is full or wide.

        A wide gap gets a knot at each end, and so no row is joined by a line to a far one.
        """
        rows = x.shape[1]
        if (count := self.knots(rows)) == rows:
            return x
        squeezed = _squeezed(x, dot(x, x)[:, None], float(rows), self.blur)
        place = _rank_plus_value(positions(rows, x), squeezed, squeezed[:, :1], squeezed[:, -1:], rows - 1.0)
        steps = _twice_the_steps(to_device_of(np.linspace(0, 1, count), x), place[:, -1:])
        return along(x, searchsorted(place[:, :-1] + place[:, 1:], steps))

    def _bandwidths(self, cells: Cells, prior: Array | None) -> Array:
        """The least distance from each knot that takes in its share of the weight."""
        xp, x, knots = namespace(cells.x), cells.x, cells.knots
        if prior is None:
            return qth_distance(Geometry.of(LINE, (x,), np.full(x.shape[0], self.span))._replace(at=(knots,)))
        rows, running = x.shape[1], xp.cumulative_sum(prior, axis=1, include_initial=True)
        total = running[:, -1:]
        if self.weights is None:
            share = xp.minimum(xp.maximum(neighbors_in_span(self.span, total), LINE.fewest_neighbors), total)
        else:
            share = self.span * total
        # A window that starts at a row ends at `last`, and suits the knots up to its midpoint.
        last = searchsorted(running[:, 1:], running[:, :-1] + (share - NEGLIGIBLE * total))
        end = xp.where(last < rows, along(x, xp.minimum(last, rows - 1)), xp.inf)
        midpoints = 0.5 * (x + end)
        start = searchsorted(midpoints, xp.broadcast_to(knots, (midpoints.shape[0], knots.shape[1])))
        before, after = (
            farther_end(knots, along(x, first), along(end, first))
            for first in (xp.maximum(start - 1, 0), xp.minimum(start, rows - 1))
        )
        return xp.minimum(before, after)

    def _median(self, size: Array, prior: Array, total: Array, present: Array | None) -> Array:
        xp = namespace(size)
        if self.weights is None:
            count = xp.broadcast_to(xp.astype(total, xp.int64), (size.shape[0], 1))
            return median(xp.where(present, size, xp.inf), count[:, 0])[:, None]
        order = argsort(size)
        running = xp.cumulative_sum(along(prior, order), axis=1)
        halves = running[:, -1:] * to_device_of(np.array([0.5 - NEGLIGIBLE, 0.5 + NEGLIGIBLE]), size)
        return xp.mean(along(size, along(order, searchsorted(running, halves))), axis=1, keepdims=True)


@elementwise
def _squeezed(x: Array, squares: Array, rows: float, blur: float) -> Array:
    """Into (−1, 1), so that far rows do not take the knots from the others."""
    xp = namespace(x)
    return x / (xp.abs(x) + (SQUEEZE * xp.sqrt(squares / rows) + blur))


@elementwise
def _rank_plus_value(rank: Array, value: Array, first: Array, last: Array, last_rank: float) -> Array:
    """With the values scaled to the range of the ranks."""
    place = value - first
    place *= last_rank / ((last - first) + NEGLIGIBLE)
    place += as_floats(rank)
    return place


@elementwise
def _twice_the_steps(shares: Array, last_place: Array) -> Array:
    # The nudge keeps rounding from choosing between two rows that are equally near.
    return 2.0 * last_place * shares + 0.01
