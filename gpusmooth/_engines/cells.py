"""Which rows and which proxy points each tile of a compressed matrix multiplies. Planned on the host.

    rows      |....|....|....|....|....|....|....|....|....|....|....|....|    in leaves of equal length
    cells     |              |              |              |              |    each narrow beside a window
    a tile        rim   tail      head        centre  tail      head   rim

The kernel is not smooth at a tile's rims and centre, so leaves there are *near*, and taken as they are.
What lies between is *far*: the tail of a cell, whole cells, and the head of another.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._backend.arrays import HostArray, slices

# Cells are laid out at this share of their limit, so that few pass it and have to be halved.
CELL_FILL = 0.9
# A leaf that is wider than this share of the limit, as across a gap in x, is always near.
WIDEST_LEAF = 0.5


class Reach(NamedTuple):
    """For each tile, as positions among the leaves of all geometries, in ascending order."""

    first: HostArray  # of those in some window of the tile
    left: HostArray  # from here they are in every window,
    centre: HostArray  # and up to here left of every target
    right: HostArray  # from here they are right of every target,
    rim: HostArray  # and up to here in every window
    end: HostArray


class Cells(NamedTuple):
    """Runs of leaves that share their proxy points."""

    edges: HostArray  # (cells + 1,)
    compressed: HostArray  # False where the leaves are too wide for that

    @classmethod
    def of(cls, low: HostArray, high: HostArray, reach: Reach, widest: HostArray) -> "Cells":
        """From the (g, leaves) ends of each leaf, and the `widest` cell that each tile can take."""
        leaves = low.shape[1]
        low, high = low.ravel(), high.ravel()
        limit = _least_over_ranges(reach.left, reach.rim, widest, len(low))
        narrow = (high - low <= WIDEST_LEAF * limit) & (limit < np.inf)
        steps = np.nan_to_num(np.diff(high, prepend=high[0]) / (CELL_FILL * limit))
        starts = np.diff(np.floor(np.cumsum(np.where(narrow, steps.clip(0, 1), 0))), prepend=0) > 0
        starts[1:] |= narrow[1:] != narrow[:-1]
        starts[::leaves] = True
        while True:
            edges = np.append(np.flatnonzero(starts), len(low))
            first, end = edges[:-1], edges[1:]
            too_wide = narrow[first] & (high[end - 1] - low[first] > np.minimum.reduceat(limit, first))
            if not too_wide.any():
                return cls(edges, narrow[first])
            starts[(first + end)[too_wide] // 2] = True

    def slabs(self, most_padded: float) -> list[HostArray]:
        """Cells side by side: (length, cells) leaves. Padding, −1, grows each by at most that factor."""
        first, lengths = self.edges[:-1][self.compressed], np.diff(self.edges)[self.compressed]
        order = np.argsort(-lengths, kind="stable")
        first, lengths, slabs = first[order], lengths[order], []
        while first.size:
            padded = lengths[0] * np.arange(1, len(first) + 1)
            count = np.count_nonzero(padded <= most_padded * np.cumsum(lengths))
            steps = np.arange(lengths[0])[:, None]
            slabs.append(np.where(steps < lengths[:count], first[:count] + steps, -1))
            first, lengths = first[count:], lengths[count:]
        return slabs


class Lists(NamedTuple):
    """A list of entries for each tile, one after the other."""

    entries: HostArray  # (fields, total)
    starts: HostArray
    lengths: HostArray

    @classmethod
    def of(cls, tile: HostArray, fields: list[HostArray], tiles: int) -> "Lists":
        """From entries in ascending order of their `tile`."""
        lengths = np.bincount(tile, minlength=tiles)
        return cls(np.stack(fields), np.cumsum(lengths) - lengths, lengths)

    def padded(self, tiles: HostArray, fill: Sequence[HostArray | int], shortest: int) -> HostArray:
        """The (fields, tiles, longest) lists of some tiles."""
        lengths = self.lengths[tiles]
        row, column = _expand(np.zeros_like(lengths), lengths)
        table = np.empty((len(fill), len(tiles), max(lengths.max(), shortest)), np.int64)
        for field, value in zip(table, fill, strict=True):
            field[...] = value
        table[:, row, column] = self.entries[:, self.starts[tiles][row] + column]
        return table


def near_and_far(reach: Reach, cells: Cells, heads: HostArray, tails: HostArray) -> tuple[Lists, Lists]:
    """Each tile's near leaves; and its far sums, with their cell and their side of the targets, ±1.

    `heads` numbers the sum from a cell's start up to each leaf, and `tails` that from the leaf to the end.
    """
    tiles = len(reach.first)
    cell_of = np.repeat(np.arange(len(cells.compressed)), np.diff(cells.edges))
    low = np.stack([reach.left, reach.right], axis=1).ravel()
    high = np.stack([reach.centre, reach.rim], axis=1).ravel()
    (filled,) = np.nonzero(low < high)
    side, cell = _expand(cell_of[low[filled]], cell_of[high[filled] - 1] + 1)
    side = filled[side]
    low = np.maximum(low[side], cells.edges[cell])
    high = np.minimum(high[side], cells.edges[cell + 1])
    is_head = low == cells.edges[cell]
    # The middle of a cell would be a difference of sums, in which rows outside the window leave rounding.
    far = cells.compressed[cell] & (is_head | (high == cells.edges[cell + 1]))
    sums = np.where(is_head, heads[high - 1], tails[low])

    owner = np.concatenate([np.tile(np.arange(tiles), 3), side[~far] // 2])
    order = np.argsort(owner, kind="stable")
    run, leaf = _expand(
        np.concatenate([reach.first, reach.centre, reach.rim, low[~far]])[order],
        np.concatenate([reach.left, reach.right, reach.end, high[~far]])[order],
    )
    return (
        Lists.of(owner[order][run], [leaf], tiles),
        Lists.of(side[far] // 2, [sums[far], cell[far], 2 * (side[far] % 2) - 1], tiles),
    )


def batches_of_like_width(widths: HostArray, most: float, start: float) -> list[HostArray]:
    """Tiles to be padded to one width. A batch holds `most` points, and costs as much as `start` more."""
    order = np.argsort(widths, kind="stable")
    widths = widths[order]
    edges = [0]
    for step in np.flatnonzero(np.diff(widths)).tolist():
        if ((widths[step + 1] - widths[edges[-1] : step + 1]).sum()) > start:
            edges.append(step + 1)
    return [
        order[first:end][part]
        for first, end in pairwise([*edges, len(order)])
        for part in slices(end - first, int(min(most / max(widths[end - 1], 1), end)))
    ]


def _expand(low: HostArray, high: HostArray) -> tuple[HostArray, HostArray]:
    """For every member of the ranges from `low` up to `high`: the number of its range, and itself."""
    lengths = high - low
    owner = np.repeat(np.arange(len(low)), lengths)
    return owner, np.arange(len(owner)) + (high - np.cumsum(lengths))[owner]


def _least_over_ranges(low: HostArray, high: HostArray, values: HostArray, length: int) -> HostArray:
    """At each position, the least value of the ranges that hold it, or else infinity.

    A range is two overlapping runs of 2ᵏ positions, and each run hands its value down to its halves.
    """
    levels = np.frexp(high - low)[1] - 1
    least = np.full(length, np.inf)
    for level in range(levels.max(), -1, -1):
        run, own = 2**level, levels == level
        least[run:] = np.minimum(least[run:], least[:-run])
        np.minimum.at(least, np.concatenate([low[own], high[own] - run]), np.tile(values[own], 2))
    return least
