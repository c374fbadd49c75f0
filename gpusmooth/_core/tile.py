"""The pieces into which the (targets × rows) matrix is cut, so that it never exists whole."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._backend.arrays import ALL, Array, Index, Runs

# A GPU multiplies matrices a third faster if their rows start and end on multiples of 16 bytes.
ALIGNMENT = 4


def _aligned(rows: int) -> int:
    return -(-rows // ALIGNMENT) * ALIGNMENT


class Tile(NamedTuple):
    targets: slice
    rows: Index  # every row that has weight for one of the targets
    # On a device, the tiles of one geometry are weighed many at a time, as if each were a geometry.
    stacked: tuple["Tile", ...] = ()

    def pairs(self, groups: int, rows: int) -> int:
        """The tile's size in a sample of that shape."""
        if isinstance(self.rows, Runs):
            width = self.rows.width
        elif isinstance(self.rows, slice):
            width = len(range(rows)[self.rows])
        else:
            width = self.rows.shape[0]
        return int(groups * (self.targets.stop - self.targets.start) * width)

    def common(self) -> "Tile":
        """On the host, this tile with one band that holds those of all its geometries."""
        if not isinstance(self.rows, Runs):
            return self
        starts = self.rows.starts
        return Tile(self.targets, slice(int(starts.min()), int(starts.max()) + self.rows.width))

    def target_index(self) -> Array:
        """The (stacked, t) targets of a stack, on the host. Short tiles repeat their last."""
        starts, stops = np.array([(tile.targets.start, tile.targets.stop) for tile in self.stacked]).T
        return np.minimum(starts[:, None] + np.arange((stops - starts).max()), stops[:, None] - 1)

    def parts(self) -> list[tuple["Tile", tuple[slice, slice, slice]]]:
        """The plain tiles in this one, each with its place in this one's (g, t, r) matrices."""
        if not self.stacked:
            return [(self, (ALL, ALL, ALL))]
        parts = []
        for i, (tile, start) in enumerate(zip(self.stacked, self.rows.starts.tolist(), strict=True)):
            low = (tile.rows.start - start) // ALIGNMENT * ALIGNMENT
            high = min(_aligned(tile.rows.stop - start), self.rows.width)
            within = slice(i, i + 1), slice(0, tile.targets.stop - tile.targets.start), slice(low, high)
            parts.append((Tile(tile.targets, slice(start + low, start + high)), within))
        return parts


def stack(tiles: Iterable[Tile], rows: int, most: int, overhead: float) -> list[Tile]:
    """Stack consecutive bands up to `most` pairs, while padding them costs less than `overhead` pairs."""
    groups: list[list[Tile]] = [[]]
    length = width = needed = 0
    for tile in tiles:
        tile = Tile(tile.targets, slice(*tile.rows.indices(rows)[:2]))
        own = tile.targets.stop - tile.targets.start, tile.rows.stop - tile.rows.start
        padded = (len(groups[-1]) + 1) * max(length, own[0]) * max(width, own[1])
        if groups[-1] and padded > min(most, 1.25 * needed + own[0] * own[1] + overhead):
            groups.append([])
            length = width = needed = 0
        groups[-1].append(tile)
        length, width, needed = max(length, own[0]), max(width, own[1]), needed + own[0] * own[1]

    def joined(group: list[Tile]) -> Tile:
        starts, stops = np.array([(tile.rows.start, tile.rows.stop) for tile in group]).T
        width = min(_aligned(int((stops - starts).max())), rows)
        targets = slice(group[0].targets.start, group[-1].targets.stop)
        return Tile(targets, Runs(np.minimum(starts, rows - width), width), tuple(group))

    return [joined(group) for group in groups]


class TileSize(NamedTuple):
    """Sizes, the first two in (geometry, target, row) triples, pairs for short."""

    pairs: int  # the most that one tile may hold
    overhead: float  # as many as cost what starting a tile does
    targets: int  # the fewest that make an efficient matrix product
    on_host: bool


class Windows(NamedTuple):
    """Per target, what `kernels.window_rule` takes and gives."""

    nearest: Array
    scale: Array
    reach: Array
    blur: Array
