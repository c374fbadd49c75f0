"""What a fit takes apart from y, and what it gives.

Arrays of values have shape (g, n, k): g geometries, each with n rows and k columns of y. Features that
share their rows are one geometry with k columns. Features with gaps or an x of their own are g geometries
with one column each. So the same code serves both.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from .._backend.arrays import (
    ALL,
    Array,
    HostArray,
    Index,
    differences,
    gather,
    namespace,
    nth_true,
    positions,
    to_device_of,
    to_host,
)
from .kernels import RIM
from .method import Method

Points: TypeAlias = tuple[Array, ...]  # one (g, n) array for each predictor
Box: TypeAlias = tuple[tuple[Array, Array], ...]  # the (g, 1) lowest and highest x of each predictor
Periods: TypeAlias = tuple[Array | None, ...]  # (g, 1) for each predictor that wraps


class Tile(NamedTuple):
    """A piece of the (targets × rows) matrix: some targets, and every row that has weight for one of them."""

    targets: Index
    rows: Index

    @classmethod
    def whole(cls) -> "Tile":
        return cls(ALL, ALL)


class Geometry(NamedTuple):
    """The rows, targets and windows of g fits.

    With one predictor, rows and targets are sorted. A geometry with fewer rows than the others is padded
    with repeats of its last x.
    """

    method: Method
    x: Points  # (g, n) each
    at: Points  # (g, m) each, and the same object as x if the targets are the rows
    counts: HostArray  # (g,): the rows before the padding, at least 1
    widths: HostArray  # (g,): the spans, or the factors on the method's bandwidth
    neighbors: HostArray  # (g,): q
    present: Array | None = None  # (g, n): False on padding; None if there is none
    weights: Array | None = None  # (g, n): prior weights of at most 1, and 0 on padding
    weight_unit: Array | None = None  # (g, 1): what the caller's weights were divided by
    extent: Box | None = None  # of the table's x, if some of its rows are absent here
    damped: Box | None = None  # where targets may be damped; `smoother.prepared` sets it
    rows_among_targets: Array | None = None  # (g, n): their places, if the targets are the table's rows
    units: Points | None = None  # (g, 1) each: what `smoother.prepared` has divided several predictors by
    turns: Array | None = None  # (g, n): the whole periods that were taken off one predictor

    @classmethod
    def of(cls, method: Method, x: Points, widths: HostArray, weights: Array | None = None) -> "Geometry":
        """Geometries in which every row is present, and is a target."""
        counts = np.full(x[0].shape[0], x[0].shape[1])
        neighbors = method.neighbor_counts(counts, widths)
        return cls(method, x, x, counts, widths, neighbors, None, *relative_weights(weights))

    def at_rows(self) -> "Geometry":
        return self._replace(at=self.x, damped=None)

    def with_widths(self, widths: HostArray) -> "Geometry":
        return self._replace(widths=widths, neighbors=self.method.neighbor_counts(self.counts, widths))

    def within(self, tile: Tile) -> tuple[Points, Points, Array | None]:
        """A tile's rows, targets and prior weights."""
        x = tuple(gather(axis, tile.rows) for axis in self.x)
        at = tuple(gather(axis, tile.targets) for axis in self.at)
        return x, at, None if self.weights is None else gather(self.weights, tile.rows)

    def part(self, some: slice, *, trim: bool) -> "Geometry":
        """Some of the geometries. With `trim`, the padding that all of them have is cut off."""
        counts = self.counts[some]
        rows = slice(int(counts.max()) if trim else self.x[0].shape[1])
        x = tuple(axis[some, rows] for axis in self.x)
        at = x if self.at is self.x and not trim else tuple(axis[some, :] for axis in self.at)
        # One row may stand for none: see `without_absent_rows`.
        padded = not trim or counts.min() < rows.stop or rows.stop == 1
        return Geometry(
            self.method,
            x,
            at,
            counts,
            self.widths[some],
            self.neighbors[some],
            self.present[some, rows] if self.present is not None and padded else None,
            None if self.weights is None else self.weights[some, rows],
            None if self.weight_unit is None else self.weight_unit[some, :],
            part_of_box(self.extent, some),
            part_of_box(self.damped, some),
            units=self.units and tuple(unit[some, :] for unit in self.units),
        )

    def column(self, values: HostArray) -> Array | int | float:
        """Make (g,) host values broadcast against (g, n) arrays."""
        return values.item() if values.size == 1 else to_device_of(values[:, None], self.x[0])

    def row_at(self, array: Array, index: HostArray) -> Array:
        """Take one row of each geometry, by (g,) positions, from a (g, n, ...) array."""
        return gather(array, to_device_of(index[:, None], array))

    def periods(self) -> Periods | None:
        """In the units that x now has."""
        if self.method.period is None:
            return None
        lengths = enumerate(self.method.period)
        return tuple(None if length is None else self._scaled(length, i) for i, length in lengths)

    def bandwidths(self, distances: Array) -> Array:
        """From the (g, t) distances to the q-th nearest rows, or from ones if the windows do not adapt."""
        method = self.method
        bandwidths = distances * self.column(self.bandwidth_factors())
        if method.min_bandwidth is None:
            return bandwidths
        return namespace(distances).maximum(bandwidths, self.least_bandwidth())

    def least_bandwidth(self) -> Array:
        """(g, 1). Several predictors have one unit if there is such a floor."""
        return self._scaled((self.method.min_bandwidth or 0.0) * self.method.sigma_ratio, 0)

    def _scaled(self, length: float, predictor: int) -> Array:
        xp = namespace(self.x[0])
        if self.units is None:
            return xp.full_like(self.x[0][:, :1], length)
        # A predictor that is left out of the distances has an infinite unit, and is 0 throughout.
        return xp.where(xp.isfinite(self.units[predictor]), length / self.units[predictor], 1e-100)

    def bandwidth_factors(self) -> HostArray:
        """(g,): the bandwidth over the q-th distance or, if it does not adapt, the bandwidth itself.

        Several predictors are in units of the method's bandwidths, once `smoother.prepared` has scaled them.
        """
        method = self.method
        if method.bandwidth is None:
            return np.sqrt(np.maximum(self.widths, 1.0)) * method.sigma_ratio
        if method.predictors > 1:
            return self.widths
        factors = self.widths * method.bandwidth[0]
        if method.relative and method.period is not None:
            factors = factors * np.array(method.period)
        elif method.relative:
            extent = to_host(self.x[0][:, -1] - self.x[0][:, 0])
            factors = factors * np.where(extent > 0, extent, 1e150)  # a single x serves every target
        return factors


def part_of_box(box: Box | None, some: slice | HostArray) -> Box | None:
    """That of some geometries."""
    return box and tuple((low[some, :], high[some, :]) for low, high in box)


def wrapped(offsets: Array, period: Array) -> Array:
    """From −period/2 up to period/2. A row half a turn away lies behind, however its offset is rounded."""
    return offsets - period * namespace(offsets).floor(offsets / period + (0.5 + RIM))


def offsets_to_rows(x: Points, at: Points, periods: Periods | None) -> Iterator[Array]:
    """For each predictor, the (g, t, r) signed differences from (g, t) targets to (g, r) rows."""
    for rows, targets, period in zip(x, at, periods or [None] * len(x), strict=True):
        offsets = differences(rows, targets)
        yield offsets if period is None else wrapped(offsets, period[..., None])


def fitted_box(geometry: Geometry) -> Box:
    """That of the rows. A predictor that wraps has no ends."""
    box, period = bounding_box(geometry.x), geometry.method.period
    if period is None:
        return box
    return tuple(
        (low, high) if length is None else (low - math.inf, high + math.inf)
        for (low, high), length in zip(box, period, strict=True)
    )


def bounding_box(x: Points) -> Box:
    """For the rows of a geometry, or of a sorted table."""
    if len(x) == 1:
        return ((x[0][:, :1], x[0][:, -1:]),)
    xp = namespace(x[0])
    return tuple((xp.min(axis, axis=1, keepdims=True), xp.max(axis, axis=1, keepdims=True)) for axis in x)


class Fit(NamedTuple):
    """One pass of local fits. What was not asked for is None."""

    values: Array  # (g, m, k)
    slopes: Array | None = None  # (d·g, m, k): those along the first of d predictors, then the next
    leverage: Array | None = None  # (g, m, 1): what a row of weight 1 at the target counts in its value
    doubtful: Array | None = (
        None  # (k,): columns whose own weights need a geometry of their own to be accurate
    )

    def map(self, function: Callable[[Array], Array]) -> "Fit":
        """With a function applied to the values, slopes and leverage."""
        slopes, leverage = self.slopes, self.leverage
        return Fit(
            function(self.values),
            None if slopes is None else function(slopes),
            None if leverage is None else function(leverage),
            self.doubtful,
        )


class Fitter(Protocol):
    """A geometry that is ready to fit any y: an engine's smoother matrix, or a surface on top of one."""

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        """Fit (g, n, k) values. The `robust` and `prior` weights, shaped alike, multiply the geometry's.

        A window that the robust weights would empty is fitted without them. `prior` is for one geometry
        only. The leverage is left out where it does not come cheaply with the values.
        """

    def rmatmul(self, values: Array, slopes: Array | None = None) -> Array:
        """The transpose of a plain fit: (g, n, k) from factors on its values and slopes, shaped like them.

        An empty window adds nothing.
        """


class Prepare(Protocol):
    """Makes the fitter of a geometry, through which each column will go that many `passes`."""

    def __call__(self, geometry: Geometry, passes: int = 1) -> Fitter: ...


def without_absent_rows(
    method: Method, x: Points, widths: HostArray, weights: Array | None, present: Array, counts: HostArray
) -> tuple[Geometry, Array]:
    """Move each geometry's `counts` present rows to the front. Also return where they came from."""
    xp = namespace(present)
    rows = present.shape[1]
    longest = max(int(counts.max()), 1)
    rank = positions(longest, present)
    count_column = to_device_of(counts[:, None], present)
    if not counts.all():
        # A feature without data keeps one row of weight 0, at a finite place, and so gives 0/0.
        present = present | ((count_column == 0) & (positions(rows, present) == 0))
    kept = np.maximum(counts, 1)
    ends = np.cumsum(kept)[:, None]
    ranks = xp.minimum(to_device_of(ends - kept[:, None], present) + rank, to_device_of(ends - 1, present))
    origins = xp.reshape(nth_true(xp.reshape(present, (-1,)), xp.reshape(ranks, (-1,))), ranks.shape)
    origins -= rows * positions(len(counts), present)[:, None]
    x = tuple(gather(axis, origins) for axis in x)
    if weights is not None:
        weights = gather(weights, origins)
    if counts.min() == longest:
        return Geometry.of(method, x, widths, weights), origins

    present = rank < count_column
    if weights is None:
        weights, unit = xp.astype(present, xp.float64), None
    else:
        weights, unit = relative_weights(xp.where(present, weights, 0.0))
    neighbors = method.neighbor_counts(kept, widths)
    return Geometry(method, x, x, kept, widths, neighbors, present, weights, unit), origins


def relative_weights(weights: Array | None) -> tuple[Array | None, Array | None]:
    """Weights divided by their largest along the rows, so that no sum overflows; and that largest."""
    if weights is None:
        return None, None
    xp = namespace(weights)
    largest = xp.max(weights, axis=1, keepdims=True)
    largest = xp.where(largest > 0, largest, 1.0)
    return weights / largest, largest
