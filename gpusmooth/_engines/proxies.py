"""Replacing long runs of rows by a few weighted proxy points, for whole blocks of features at once.

On one side of a target, every sum of a fit is Σ w·y·f(x) for a polynomial f, exactly or to rounding. So f
can be interpolated between Chebyshev points, and the rows enter only through Σ w·y·ℓ(x) for each point's
Lagrange polynomial ℓ, as in the black-box fast multipole method (Fong and Darve 2009, J Comput Phys
228:8712). Those sums run through each of the `cells` from both ends, so a window of any width takes a few.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1

from .. import _tuning as tuning
from .._backend.arrays import (
    ALL,
    NUMPY,
    Array,
    HostArray,
    abs_in_place,
    differences,
    empty,
    matmul_into,
    namespace,
    positions,
    searchsorted,
    slices,
    take_rows,
    to_host,
    totals_from_both_ends,
)
from .._backend.context import Context
from .._backend.fusion import elementwise
from .._local.geometry import Geometry
from .._local.kernels import GAUSSIAN_CUT, Kernel, Windows, kernel_weights
from .._local.method import Method
from .._local.neighbors import SortedSearch
from .cells import Cells, Reach, batches_of_like_width, near_and_far

# The widest cell, in bandwidths. Its proxies may lie that far beyond a window's rim, where the tricube's
# formula gives −13. In a wider cell more would cancel.
CELL_BANDWIDTHS = 0.56
CELL_SIGMAS = 3.0
NEEDED_SIGMAS = 8.2  # beyond which weights are below 3e-15
# How far interpolation may miss, as a share of the largest value in a window.
MOST_MISS = 1e-13
MOST_PROXIES = 48
# Keeps rounding in a window's ends from moving a row across them.
MARGIN = 1e-12


def widest_cell(kernel: Kernel) -> float:
    """In bandwidths."""
    if not kernel.compact:
        return CELL_SIGMAS
    return min(CELL_BANDWIDTHS, CELL_SIGMAS / (kernel.truncate or 1.0))


def lagrange(t: Any, points: Any, factors: Any) -> Any:
    """The (..., points, r) polynomials at (..., r) places, by the barycentric formula."""
    terms = t[..., None, :] - points[:, None]
    terms += 1e-200  # for a place that is one of the points
    terms = factors[:, None] / terms
    terms /= namespace(t).sum(terms, axis=-2, keepdims=True)
    return terms


def barycentric_factors(count: int) -> HostArray:
    return np.asarray((-1.0) ** np.arange(count) * np.sqrt(1.0 - chebpts1(count) ** 2))


@cache
def proxy_count(kernel: Kernel, degree: int, power: int = 1) -> int | None:
    """How many points serve a fit's sums, and those of its entries to this `power`. None if none does."""
    radius = widest_cell(kernel) / 2
    reach = 1.0 if kernel.compact else math.sqrt(GAUSSIAN_CUT)
    centres = np.linspace(-radius, reach + radius, 33)[:, None]
    between = np.linspace(-1, 1, 97)

    def summand(t: HostArray) -> HostArray:
        u = centres + radius * t
        weights = kernel.profile(NUMPY)(u.copy()) if kernel.compact else np.exp(-0.5 * u * u)
        return np.asarray(weights**power * u ** (max(power, 2) * degree))

    exact = summand(between)
    for count in range(1, MOST_PROXIES + 1):
        points = chebpts1(count)
        miss = summand(points) @ lagrange(between, points, barycentric_factors(count)) - exact
        if np.abs(miss).max() <= MOST_MISS * np.abs(exact).max():
            return count
    return None


@cache
def has_kink(kernel: Kernel) -> bool:
    """Whether its formula differs between the two sides of a target."""
    return kernel.compact and kernel.profile(NUMPY)(-0.3) != kernel.profile(NUMPY)(0.3)


def is_rimless(method: Method, *, weighted: bool) -> bool:
    """Whether it is a plain Gaussian mean. Rows at its rim add nothing, so a tile may leave them out."""
    return not (method.kernel.compact or method.degree or weighted) and method.linear


def leaf_rows(proxies: int, rimless_window: float = 0.0) -> int:
    """No fewer than the proxies. Without rims, as many as let a tile's ends lie among the needless rows."""
    needless = rimless_window / 2 * (1 - NEEDED_SIGMAS / math.sqrt(GAUSSIAN_CUT))
    rows = max(proxies, min(needless / 4, tuning.RIMLESS_LEAF_ROWS))
    return tuning.LEAF_ROWS * math.ceil(rows / tuning.LEAF_ROWS)


def tile_targets(leaf: int, rows: int, targets: float) -> int:
    """Fewer where targets are sparse, since a tile's rims are as long as its targets are apart."""
    return max(1, leaf >> round(math.log2(max(rows / targets, 1.0)) / 2))


class Batch(NamedTuple):
    """b tiles of t targets, each padded to the same number of near rows and of far sums."""

    number: int
    tiles: HostArray  # (b,)
    pairs: int
    places: Array  # the tiles, on the device
    leaves: Array  # (b, leaves)
    sums: Array  # (b, sums)
    cells: Array
    sides: Array  # −1 left of the targets, 1 right of them, and 0 for padding


class Points(NamedTuple):
    """What the tiles of a batch are fitted on: r points each, of which the first are near rows."""

    kernel_weights: Array  # (b, t, r)
    x: Array  # (b, r), counted from each tile's first target
    at: Array  # (b, t), likewise
    windows: Windows
    near: int


Keep = Callable[[str, int, float, Callable[[], Array]], Array]


class Compression:
    """The tiles of g geometries in one predictor, whose rows and targets are counted through."""

    def __init__(self, geometry: Geometry, context: Context, proxies: int, leaf: int, pairs: float) -> None:
        """A batch holds at most that many `pairs`, or else one tile.

        A tile whose targets jump across a gap in x may have too many near rows for any. It is left out.
        """
        xp, (x,), (at,) = context.xp, geometry.x, geometry.at
        self._context = context
        self._kernel = geometry.method.kernel
        self.proxies = proxies
        self._leaf = leaf
        self._points = context.put(chebpts1(proxies))
        self._factors = context.put(barycentric_factors(proxies))

        targets = tile_targets(leaf, x.shape[1], at.shape[1])
        in_tiles = partial(_in_runs, length=targets)
        self._at = in_tiles(at)
        self._windows = Windows(*map(in_tiles, SortedSearch(geometry).every_window))
        self.shape = self._at.shape
        reach, widest = self._reach(geometry)

        # Last comes a leaf without weight for each geometry, to pad its lists. Another's rows might hold NaN.
        groups, each = x.shape[0], -(-x.shape[1] // leaf)

        def in_leaves(array: Array, fill: float | None = None) -> Array:
            leaves = _in_runs(array, leaf, fill)
            return xp.concat(
                [leaves, leaves[::each, :] if fill is None else xp.zeros_like(leaves[::each, :])]
            )

        self._x = in_leaves(x)
        self._rows = in_leaves(xp.reshape(positions(math.prod(x.shape), x), x.shape))
        self._weights = in_leaves(xp.ones_like(x) if geometry.weights is None else geometry.weights, 0.0)
        low, high = to_host(xp.stack([self._x[:-groups, 0], self._x[:-groups, -1]]))
        cells = Cells.of(low.reshape(x.shape[0], -1), high.reshape(x.shape[0], -1), reach, widest)
        first, last = low[cells.edges[:-1]], high[cells.edges[1:] - 1]
        self._centres = context.put(0.5 * first + 0.5 * last)
        self._radii = context.put(0.5 * (last - first))

        # The sums of each slab's heads are followed by those of its tails, and all by one that is 0.
        heads, tails = np.zeros((2, len(low) + 1), np.int64)
        self._slabs: list[tuple[Array, Array]] = []
        self._sums = 0
        for leaves in cells.slabs(tuning.SLAB_PADDING if context.on_host else tuning.GPU_SLAB_PADDING):
            heads[leaves] = self._sums + np.arange(leaves.size).reshape(leaves.shape)
            tails[leaves] = heads[leaves] + leaves.size
            own_cells = np.searchsorted(cells.edges, leaves[0])
            padded = np.where(leaves < 0, len(low) + leaves[0] // each, leaves)
            self._slabs.append((context.put(padded), context.put(own_cells)))
            self._sums += 2 * leaves.size

        near, far = near_and_far(reach, cells, heads, tails)
        widths = leaf * near.lengths + proxies * far.lengths
        start = tuning.BATCH_START_PAIRS if context.on_host else tuning.GPU_BATCH_START_PAIRS
        self.batches: list[Batch] = []
        for tiles in batches_of_like_width(widths, pairs / targets, start / targets):
            if targets * widths[tiles[0]] > max(pairs, tuning.BATCH_PAIRS):
                continue
            padding = len(low) + tiles[:, None] // (self.shape[0] // groups)
            lists = [tiles, *near.padded(tiles, [padding], 0), *far.padded(tiles, [self._sums, 0, 0], 1)]
            size = targets * (leaf * lists[1].size + proxies * lists[2].size)
            self.batches.append(Batch(len(self.batches), tiles, size, *map(context.put, lists)))

    def _reach(self, geometry: Geometry) -> tuple[Reach, HostArray]:
        """And the widest cell for each tile."""
        xp, at, windows, method = self._context.xp, self._at, self._windows, geometry.method
        (x,), (groups, rows) = geometry.x, geometry.x[0].shape
        outer = windows.reach * (1 + MARGIN)
        inner = windows.reach * (1 - MARGIN)
        if is_rimless(method, weighted=geometry.weights is not None):
            outer = xp.minimum(outer, xp.hypot(windows.nearest, NEEDED_SIGMAS / windows.scale))

        def rows_below(values: list[Array], *, or_at: bool) -> Array:
            wanted = xp.reshape(xp.stack(values, axis=1), (groups, -1))
            return xp.reshape(searchsorted(x, wanted, "right" if or_at else "left"), (-1, len(values)))

        below = [xp.min(at - outer, axis=1), at[:, -1], xp.min(at + inner, axis=1)]
        up_to = [xp.max(at - inner, axis=1), at[:, 0], xp.max(at + outer, axis=1)]
        found = to_host(xp.concat([rows_below(below, or_at=False), rows_below(up_to, or_at=True)], axis=1))
        leaves = -(-rows // self._leaf)
        first, right, rim, left, centre, end = np.where(found < rows, found / self._leaf, leaves).T
        first, end = np.floor(first), np.ceil(end)
        left = np.ceil(left).clip(first, end)
        rim = np.floor(rim).clip(left, end)
        centre = np.floor(centre).clip(left, rim) if has_kink(self._kernel) else rim
        right = np.ceil(right).clip(centre, rim)
        before = leaves * np.repeat(np.arange(groups), len(first) // groups)
        edges = (edge.astype(np.int64) + before for edge in (first, left, centre, right, rim, end))

        steepness = xp.maximum(windows.scale, 1.0 / windows.reach)
        if not self._kernel.compact:  # far from its centre a Gaussian falls faster
            steepness = steepness * (1.0 + windows.nearest * windows.scale / CELL_SIGMAS)
        return Reach(*edges), widest_cell(self._kernel) / to_host(xp.max(steepness, axis=1))

    def far_sums(self, values: Array, keep: Keep) -> Array:
        """The (sums, proxies, k) heads and tails of all cells, of (rows, k) values times prior weights."""
        xp, columns = self._context.xp, values.shape[1]
        sums = empty((self._sums + 1, self.proxies, columns), values)
        sums[-1, ...] = 0.0
        most = self._context.batch(8 * 8 * (columns + self.proxies), tuning.BLOCK_CELLS / columns)

        def sum_leaves(first: int, leaves: Array, cells: Array, part: slice) -> None:
            some, start = leaves[part, :], first + part.start * cells.shape[0]
            size = 8 * math.prod(some.shape) * self._leaf * self.proxies
            basis = keep(f"basis {self.proxies} {most}", start, size, partial(self._basis, some, cells))
            rows = take_rows(values, take_rows(self._rows, xp.reshape(some, (-1,))))
            matmul_into(sums, (slice(start, start + rows.shape[0]), ALL, ALL), basis, rows)

        first = 0
        for leaves, cells in self._slabs:
            length, across = leaves.shape
            parts = slices(length, most // (across * self._leaf))
            self._context.map(partial(sum_leaves, first, leaves, cells), parts, 0.0)
            heads, tails = xp.unstack(
                xp.reshape(sums[first : first + 2 * length * across, ...], (2, length, -1), copy=False)
            )
            totals_from_both_ends(heads, tails)
            first += 2 * length * across
        return sums

    def _basis(self, leaves: Array, cells: Array) -> Array:
        """For (length, cells) leaves, the (length·cells, proxies, rows) polynomials times the weights."""
        xp, weights = self._context.xp, take_rows(self._weights, leaves)
        centres, radii = (take_rows(each, cells)[:, None] for each in (self._centres, self._radii))
        t = chebyshev_coordinate(take_rows(self._x, leaves), centres, radii, weights)
        basis = lagrange(t, self._points, self._factors)
        basis *= weights[..., None, :]
        return xp.reshape(basis, (-1, self.proxies, self._leaf))

    def near_rows(self, batch: Batch) -> Array:
        """Their (b, near) positions."""
        return self._of_leaves(self._rows, batch)

    def near_weights(self, batch: Batch) -> Array:
        return self._of_leaves(self._weights, batch)

    def _of_leaves(self, array: Array, batch: Batch) -> Array:
        return self._context.xp.reshape(take_rows(array, batch.leaves), (len(batch.tiles), -1))

    def kernel_inputs(self, y: Array, robust: Array | None) -> tuple[list[Array], list[Array]]:
        """For `gpu_driver.fit_on_proxies` on (rows, 1) values: what precedes a batch, and what follows it."""
        xp, weights = self._context.xp, self._weights
        factors = xp.ones_like(y) if robust is None else robust
        sums = self.far_sums(xp.concat([factors, factors * y], axis=1), lambda *given: given[-1]())
        if robust is not None:
            weights = weights * take_rows(robust[:, 0], self._rows)
        rows = [self._x, take_rows(y[:, 0], self._rows), weights, self._at, xp.stack(self._windows[:3])]
        return rows, [xp.stack([self._centres, self._radii]), self._points, sums]

    def points(self, batch: Batch) -> Points:
        """The first three steps of the pipeline. Proxies take the kernel's formula even beyond its ends."""
        xp, at, x = self._context.xp, take_rows(self._at, batch.places), self._of_leaves(self._x, batch)
        windows = Windows(*(take_rows(field, batch.places) for field in self._windows))
        near = kernel_weights(self._kernel, abs_in_place(differences(x, at)), windows.as_columns())

        origin = at[:, :1]
        centres, radii = (take_rows(each, batch.cells)[..., None] for each in (self._centres, self._radii))
        proxies, sides = (
            xp.reshape(array, (len(batch.tiles), -1))
            for array in _proxies(centres, radii, batch.sides[..., None], self._points, origin[..., None])
        )
        distances = differences(proxies, at - origin)
        if has_kink(self._kernel):
            distances *= sides[:, None, :]
        endless = windows._replace(reach=xp.full_like(windows.reach, math.inf))
        far = kernel_weights(self._kernel, distances, endless.as_columns())
        weights = xp.concat([near, far], axis=-1)
        return Points(weights, xp.concat([x - origin, proxies], axis=1), at - origin, windows, x.shape[1])


@elementwise
def chebyshev_coordinate(x: Array, centre: Array, radius: Array, weight: Array) -> Array:
    """Where a row lies in an interval, from −1 to 1. It is 0 for a row without weight."""
    return namespace(x).where((radius > 0) & (weight > 0), (x - centre) / radius, 0.0)


@elementwise
def _proxies(centre: Array, radius: Array, side: Array, points: Array, origin: Array) -> tuple[Array, Array]:
    """A cell's `points` from the origin, and the side of the target for each. Padding has 0 for both."""
    side = namespace(side).astype(side, points.dtype) + 0.0 * points
    return ((centre - origin) + radius * points) * (side * side), side


def _in_runs(array: Array, length: int, fill: float | None = None) -> Array:
    """Cut each row of a (g, n) array into runs. Its last is padded with `fill`, or else its last value."""
    xp, rows = namespace(array), array.shape[1]
    if missing := -rows % length:
        last = xp.broadcast_to(array[:, -1:], (array.shape[0], missing))
        array = xp.concat([array, last if fill is None else xp.full_like(last, fill)], axis=1)
    return xp.reshape(array, (-1, length))
