"""The pieces into which the (targets × rows) matrix is cut, so that it never exists whole."""

from typing import NamedTuple

from .._backend.arrays import Array, Index


class Tile(NamedTuple):
    targets: slice
    rows: Index  # every row that has weight for one of the targets


class TileSize(NamedTuple):
    """Sizes in (geometry, target, row) triples, pairs for short."""

    pairs: int  # the most that one tile may hold
    overhead: float  # as many as cost what starting a tile does


class Windows(NamedTuple):
    """Per target, what `kernels.window_rule` takes and gives."""

    nearest: Array
    scale: Array
    reach: Array
    blur: Array
