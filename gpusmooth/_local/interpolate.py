"""R's default surface: exact fits at the vertices of a median-split tree, and cubics between them.

From Cleveland and Grosse 1991, Stat Comput 1:47. One predictor is here, and several are in `blending`.
"""

from .._backend.arrays import (
    Array,
    contiguous,
    gather,
    namespace,
    positions,
    searchsorted,
    to_device_of,
    to_host,
)
from .._backend.fusion import elementwise
from .blending import BlendedSurface
from .geometry import Fit, Fitter, Geometry, Prepare, bounding_box
from .kd_tree import MARGIN, rows_in_a_cell

MOST_PREDICTORS = 4


def interpolated_surface(geometry: Geometry, prepare: Prepare, passes: int) -> Fitter:
    """A fitter that joins the values and slopes of another, and has no slopes or leverage of its own."""
    surface = PiecewiseCubic if geometry.method.predictors == 1 else BlendedSurface
    return surface(geometry, prepare, passes)


class PiecewiseCubic:
    """Sorted rows need no search, so the trees of all geometries are built together, on their device."""

    def __init__(self, geometry: Geometry, prepare: Prepare, passes: int) -> None:
        (at,) = geometry.at
        xp = namespace(at)
        vertices = _with_outliers(_tree_vertices(geometry), at)
        self._at_vertices = prepare(geometry._replace(at=(vertices,)), passes)
        self._cell = xp.minimum(searchsorted(vertices, at, "right"), vertices.shape[1] - 1) - 1
        width = vertices[:, 1:] - vertices[:, :-1]
        self._width = width[..., None]
        unit = xp.where(width > 0, 1.0 / width, 0.0)
        # Each target's place in its cell, from 0 to 1.
        self._u = ((at - gather(vertices, self._cell)) * gather(unit, self._cell))[..., None]

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        """Hermite's cubic in each cell, by Horner's rule."""
        exact = self._at_vertices.fit(y, robust, prior, slopes=True)
        assert exact.slopes is not None
        xp, values = namespace(exact.values), exact.values
        width = xp.astype(self._width, values.dtype, copy=False)
        u = xp.astype(self._u, values.dtype, copy=False)
        ends = (array[:, part, :] for array in (values, exact.slopes) for part in (slice(-1), slice(1, None)))
        cubic, square, linear = _hermite(width, *ends)
        blend = gather(cubic, self._cell)
        for coefficient in (square, linear, values[:, :-1, :]):
            blend = _horner_step(blend, u, gather(coefficient, self._cell))
        return Fit(blend, doubtful=exact.doubtful)

    def rmatmul(self, values: Array, slopes: Array | None = None) -> Array:
        xp, u = namespace(values), self._u
        # A cell's targets are adjacent, so its sums are differences of running ones.
        cells = positions(self._width.shape[1] + 1, self._cell)
        starts = searchsorted(self._cell, xp.broadcast_to(cells, (values.shape[0], cells.shape[0])))

        def by_cell(basis: Array) -> Array:
            running = gather(xp.cumulative_sum(values * basis, axis=1, include_initial=True), starts)
            return running[:, 1:, :] - running[:, :-1, :]

        def by_vertex(left: Array, right: Array) -> Array:
            none = xp.zeros_like(left[:, :1, :])
            return xp.concat([left, none], axis=1) + xp.concat([none, right], axis=1)

        rise = u * u * (3.0 - 2.0 * u)
        return self._at_vertices.rmatmul(
            by_vertex(by_cell(1.0 - rise), by_cell(rise)),
            by_vertex(self._width * by_cell(u * (1.0 - u) ** 2), self._width * by_cell(u * u * (u - 1.0))),
        )


@elementwise
def _hermite(width: Array, start: Array, end: Array, left: Array, right: Array) -> tuple[Array, Array, Array]:
    """The coefficients of u³, u² and u, from a cell's values and slopes at its ends."""
    rise, left, right = end - start, left * width, right * width
    return left + right - 2.0 * rise, 3.0 * rise - 2.0 * left - right, left


@elementwise
def _horner_step(total: Array, u: Array, coefficient: Array) -> Array:
    total *= u
    total += coefficient
    return total


def _tree_vertices(geometry: Geometry) -> Array:
    """The sorted (g, v) vertices, the last one repeated where a tree has fewer. Built level by level."""
    (x,) = geometry.x
    xp = namespace(x)
    ((low, high),) = bounding_box(geometry.x)
    margin = MARGIN * (high - low)
    floor = low - margin
    top = high + margin
    # Each cell holds the rows from `first` to `last`, inclusive, and runs from `floor` to `ceiling`.
    last = to_device_of(geometry.counts[:, None] - 1, x)
    first, ceiling, vertices = xp.zeros_like(last), top, [floor, top]
    crowded = geometry.column(rows_in_a_cell(geometry))
    while True:
        cut = _cut(x, first, last)
        vertex = gather(x, cut)
        splits = _splits(last - first >= crowded, floor, vertex, ceiling)
        most_splits = int(to_host(xp.max(xp.count_nonzero(splits, axis=1))))
        if most_splits == 0:
            return xp.sort(xp.concat(vertices, axis=1), axis=1)
        if most_splits < splits.shape[1]:
            live = contiguous(xp.argsort(xp.astype(~splits, xp.uint8), axis=1)[:, :most_splits])
            splits, first, last, cut, floor, vertex, ceiling = (
                gather(array, live) for array in (splits, first, last, cut, floor, vertex, ceiling)
            )
        vertices.append(xp.where(splits, vertex, top))
        # The children of a cell that does not split hold one row, and so never do.
        first, last = xp.where(splits, first, cut), xp.where(splits, last, cut)
        first, last = xp.concat([first, xp.minimum(cut + 1, last)], axis=1), xp.concat([cut, last], axis=1)
        floor, ceiling = xp.concat([floor, vertex], axis=1), xp.concat([vertex, ceiling], axis=1)


@elementwise
def _splits(crowded: Array, floor: Array, vertex: Array, ceiling: Array) -> Array:
    splits: Array = crowded & (floor < vertex) & (vertex < ceiling)
    return splits


def _cut(x: Array, first: Array, last: Array) -> Array:
    """Each cell's middle row, moved to the nearer end of its run of ties unless the cell ends there."""
    middle = (first + last) // 2
    tied = gather(x, middle)
    ties = searchsorted(x, tied), searchsorted(x, tied, "right")
    return _nearer_end(first, middle, last, *ties)


@elementwise
def _nearer_end(first: Array, middle: Array, last: Array, start: Array, stop: Array) -> Array:
    xp = namespace(first)
    below = xp.maximum(start, first) - 1
    above = xp.minimum(stop - 1, last)
    nearer = xp.where(above - middle <= middle - below, above, below)
    return xp.where((nearer >= first) & (nearer < last), nearer, middle)


def _with_outliers(vertices: Array, at: Array) -> Array:
    """Make targets outside the tree's box vertices too, so that they get their exact fit."""
    xp = namespace(at)
    low, high = vertices[:, :1], vertices[:, -1:]
    counts = [xp.max(searchsorted(at, low)), at.shape[1] - xp.min(searchsorted(at, high, "right"))]
    before, after = to_host(xp.stack(counts)).tolist()
    beyond = xp.maximum(at[:, at.shape[1] - after :], high) if after else high
    # The last vertex is doubled so that a target on it has a cell to start.
    return xp.concat([xp.minimum(at[:, :before], low), vertices, beyond, beyond[:, -1:]], axis=1)
