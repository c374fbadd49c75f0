"""Cutting the (targets × rows) matrix into tiles that leave out the rows beyond their targets' reach."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import (
    ALL,
    Array,
    HostArray,
    Index,
    Runs,
    gather,
    is_host,
    namespace,
    positions,
    searchsorted,
    slices,
    to_device_of,
    to_host,
)
from .._local.geometry import Geometry, Tile
from .._local.kernels import Windows
from .._local.neighbors import SortedSearch
from .._local.pipeline import NeighborSearch, TopK
from .spatial import SpatialGroups

# A GPU multiplies matrices a third faster if their rows start and end on multiples of 16 bytes.
ALIGNMENT = 4
STACKS_AT_ONCE = 256
Within = tuple[slice, slice, slice]


class TileSize(NamedTuple):
    most_pairs: int  # (geometry, target, row) triples
    start_pairs: float  # as many as cost what starting a tile does
    fewest_targets: int  # for an efficient matrix product


class Stack(NamedTuple):
    """Tiles that are weighed together, as if each were a geometry. Only a device takes more than one.

    There the launches for weighing a tile would cost more than its arithmetic.
    """

    tile: Tile  # all of them, with one row of targets and of rows for each
    parts: list[tuple[Tile, Within]]  # each one, and its place in the stack's (g, t, r) matrices
    pairs: int

    @classmethod
    def of(cls, tile: Tile, groups: int, rows: int) -> "Stack":
        """A single tile, of that many geometries and rows."""
        if isinstance(tile.rows, Runs):
            width = tile.rows.width
        elif isinstance(tile.rows, slice):
            width = len(range(rows)[tile.rows])
        else:
            width = tile.rows.shape[0]
        return cls(tile, [(tile, (ALL, ALL, ALL))], groups * (tile.targets.stop - tile.targets.start) * width)

    @property
    def targets(self) -> range:
        return range(self.parts[0][0].targets.start, self.parts[-1][0].targets.stop)


class Tiling:
    """A geometry's tiles, and the neighbour search that goes with them.

    Each tile's targets are a slice of this `geometry`, in which those in several predictors have been
    reordered so that near ones follow each other.
    """

    def __init__(
        self, geometry: Geometry, size: TileSize, search: SortedSearch | None, *, stacked: bool
    ) -> None:
        """Only rows on a line have a `search` that does not depend on the tiles."""
        self._size = size
        self._order: Array | None = None
        self._stacks: list[Stack] | None = None
        (groups, rows), targets = geometry.x[0].shape, geometry.at[0].shape[1]
        self.neighbors: NeighborSearch
        if search is not None:
            self.neighbors = search
            tiles = bands(geometry, search.every_window, size, on_host=is_host(geometry.x[0]))
            if stacked and len(tiles) > 1:
                self._stacks = stack(tiles, geometry.x[0], size.most_pairs, tuning.GPU_TILE_START_PAIRS)
            else:
                self._stacks = [Stack.of(tile, groups, rows) for tile in tiles]
        else:
            # A surface's few vertices lie all over the rows, so no tile of them could leave any out.
            scattered = geometry.method.interpolate and 8 * geometry.neighbors[0] > rows
            large = rows > tuning.UNTILED_ROWS and rows * targets > size.start_pairs
            spatial = SpatialGroups(geometry) if groups == 1 and large and not scattered else None
            if spatial is not None and spatial.leave_out_rows():
                self._spatial = spatial
                self._order = to_device_of(spatial.order, geometry.at[0])
                self._places = to_device_of(np.argsort(spatial.order), geometry.at[0])
                geometry = geometry._replace(at=tuple(gather(axis, self._order) for axis in geometry.at))
            else:
                self._stacks = [Stack.of(tile, groups, rows) for tile in whole_rows(geometry, size)]
            self.neighbors = TopK(geometry)
        self.geometry = geometry

    def batches(self) -> Iterator[tuple[list[Stack], float]]:
        """All stacks, some at a time, with their share of the targets.

        Spatial tiles are worked out anew each time, as all their lists of rows may not fit in memory.
        """
        if self._stacks is not None:
            yield self._stacks, 1.0
            return
        stacks = self._spatial_stacks(self._spatial)
        while some := list(islice(stacks, STACKS_AT_ONCE)):
            yield some, sum(len(each.targets) for each in some) / self.geometry.at[0].shape[1]

    def original_targets(self, targets: slice) -> Index:
        """Where a tile's targets were before they were reordered."""
        return targets if self._order is None else self._order[targets]

    def to_tile_order(self, array: Array) -> Array:
        """Reorder the targets of a (g, m, ...) array as the tiles have them."""
        return array if self._order is None else gather(array, self._order)

    def from_tile_order(self, array: Array) -> Array:
        return array if self._order is None else gather(array, self._places)

    def _spatial_stacks(self, groups: SpatialGroups) -> Iterator[Stack]:
        x = self.geometry.x[0]
        for first, last, rows in groups.groups(self._size.start_pairs):
            index = ALL if rows is None else to_device_of(rows, x)
            for part in slices(
                last - first, self._size.most_pairs // (x.shape[1] if rows is None else len(rows))
            ):
                yield Stack.of(Tile(slice(first + part.start, first + part.stop), index), 1, x.shape[1])


def whole_rows(geometry: Geometry, size: TileSize) -> list[Tile]:
    """Tiles that leave out no row."""
    return [
        Tile(part, ALL) for part in slices(geometry.at[0].shape[1], size.most_pairs // geometry.x[0].size)
    ]


def bands(geometry: Geometry, windows: Windows, size: TileSize, *, on_host: bool) -> list[Tile]:
    """For one predictor: runs of the sorted targets, each with the run of rows that its windows cover."""
    (groups, rows), (at,) = geometry.x[0].shape, geometry.at
    targets = at.shape[1]
    if on_host:
        small = groups * rows * targets <= min(size.start_pairs, size.most_pairs)
    else:
        small = rows * targets <= size.start_pairs  # finding the bands means waiting for the device
    if small or rows <= tuning.UNBANDED_ROWS:
        return whole_rows(geometry, size)

    # Longer tiles have fewer fixed costs, but more of their band lies outside each window.
    step = math.sqrt(size.start_pairs * targets / (groups * rows))
    if not on_host:
        step = size.fewest_targets * max(round(step / size.fewest_targets), 1)
    elif groups == 1:
        # A tile an eighth of a window long wastes little.
        typical = float(np.mean(windows.reach) / (at[0, -1] - at[0, 0]))
        step = max(step, size.fewest_targets, min(0.25 * typical * targets, 8 * size.fewest_targets))
    step = min(8 * math.ceil(step / 8), targets)
    while True:
        first, starts, widths = _band_edges(geometry, windows, step)
        fitting = max(size.most_pairs // (groups * max(int(np.median(widths)), 1)), 1)
        if not on_host or 2 * fitting > step:
            break
        step = max(
            fitting, step // 4
        )  # most tiles would be cut up anyway, and each part needs less of a band

    tiles = []
    for i, (start, width) in enumerate(zip(starts.tolist(), np.maximum(widths, 1).tolist(), strict=True)):
        band: slice | Runs
        if groups == 1:
            start = min(start, rows - width)
            band = slice(start, start + width)
        else:
            band = Runs(namespace(first).minimum(first[:, i], rows - width), width)
        for part in slices(min(step, targets - i * step), size.most_pairs // (groups * width)):
            tiles.append(Tile(slice(i * step + part.start, i * step + part.stop), band))
    return tiles


def _band_edges(geometry: Geometry, windows: Windows, step: int) -> tuple[Array, HostArray, HostArray]:
    """For runs of `step` targets: each geometry's first row, the first geometry's, and the widest band."""
    (x,), (at,) = geometry.x, geometry.at
    xp, (groups, targets) = namespace(at), at.shape
    count = -(-targets // step)
    padded = xp.minimum(positions(count * step, x), targets - 1)
    # The margin keeps rounding from cutting off a row that the weights would include.
    reach = windows.reach * (1 + 1e-9)
    low = xp.min(xp.reshape(gather(at - reach, padded), (groups, count, step)), axis=2)
    high = xp.max(xp.reshape(gather(at + reach, padded), (groups, count, step)), axis=2)
    first = searchsorted(x, low)
    last = xp.minimum(searchsorted(x, high, "right"), geometry.column(geometry.counts))
    starts, widths = to_host(xp.stack([first[0, :], xp.max(last - first, axis=0)]))
    return first, starts, widths


def stack(tiles: Iterable[Tile], x: Array, most_pairs: int, start_pairs: float) -> list[Stack]:
    """Stack consecutive bands of the (1, n) rows `x`, while padding them costs less than `start_pairs`."""
    rows = x.shape[1]
    groups: list[list[Tile]] = [[]]
    length = width = needed = 0
    for tile in tiles:
        tile = Tile(tile.targets, slice(*tile.rows.indices(rows)[:2]))
        own_length = tile.targets.stop - tile.targets.start
        own_width = tile.rows.stop - tile.rows.start
        padded = (len(groups[-1]) + 1) * max(length, own_length) * max(width, own_width)
        if groups[-1] and padded > min(most_pairs, 1.25 * needed + own_length * own_width + start_pairs):
            groups.append([])
            length = width = needed = 0
        groups[-1].append(tile)
        length = max(length, own_length)
        width = max(width, own_width)
        needed += own_length * own_width
    return [_stacked(group, x) for group in groups]


def _stacked(tiles: list[Tile], x: Array) -> Stack:
    """Short tiles repeat their last target, and narrow ones take rows beyond their reach."""
    first, last, low, high = np.array(
        [(t.targets.start, t.targets.stop, t.rows.start, t.rows.stop) for t in tiles]
    ).T
    targets = np.minimum(first[:, None] + np.arange((last - first).max()), last[:, None] - 1)
    width = min(_aligned(int((high - low).max())), x.shape[1])
    starts = np.minimum(low, x.shape[1] - width)
    parts = []
    for i, (tile, start) in enumerate(zip(tiles, starts.tolist(), strict=True)):
        band = slice(
            (tile.rows.start - start) // ALIGNMENT * ALIGNMENT, min(_aligned(tile.rows.stop - start), width)
        )
        within = slice(i, i + 1), slice(0, tile.targets.stop - tile.targets.start), band
        parts.append((Tile(tile.targets, slice(start + band.start, start + band.stop)), within))
    whole = Tile(to_device_of(targets, x), Runs(to_device_of(starts, x), width))
    return Stack(whole, parts, targets.size * width)


def _aligned(rows: int) -> int:
    return -(-rows // ALIGNMENT) * ALIGNMENT
