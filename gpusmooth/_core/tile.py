"""The pieces into which the (targets × rows) matrix is cut, so that it never exists whole."""

from typing import NamedTuple

from .._backend.arrays import Array, Index, Runs


class Tile(NamedTuple):
    targets: slice
    rows: Index  # every row that has weight for one of the targets

    def pairs(self, groups: int, rows: int) -> int:
        """The tile's size in a sample of that shape."""
        if isinstance(self.rows, Runs):
            width = self.rows.width
        elif isinstance(self.rows, slice):
            width = len(range(rows)[self.rows])
        else:
            width = self.rows.shape[0]
        return int(groups * (self.targets.stop - self.targets.start) * width)


class TileSize(NamedTuple):
    """Sizes, the first two in (geometry, target, row) triples, pairs for short."""

    pairs: int  # the most that one tile may hold
    overhead: float  # as many as cost what starting a tile does
    targets: int  # the fewest that make an efficient matrix product


class Windows(NamedTuple):
    """Per target, what `kernels.window_rule` takes and gives."""

    nearest: Array
    scale: Array
    reach: Array
    blur: Array
