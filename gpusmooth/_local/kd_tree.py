"""The k-d tree of R's default surface (Cleveland and Grosse 1991, Stat Comput 1:47), and its patches.

Its shape depends on the values of x at every step, and it has few cells, so it is built on the host.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from .._backend.arrays import HostArray
from .geometry import Geometry
from .kernels import RIM

# A cell is split while it holds more than this share of a window's rows.
CELL = 0.2
# The tree's box reaches past the data by this share of their range.
MARGIN = 0.005
# A constant predictor is given this range.
LEAST_RANGE = 1e-30
# As in R, the tree has at most as many vertices, and cells, as there are rows, or else this many.
LEAST_ROOM = 200

Point = tuple[float, ...]


def rows_in_a_cell(geometry: Geometry) -> HostArray:
    """(g,): the most that a cell holds without being split."""
    if geometry.method.neighbors is None:
        most = geometry.counts * (geometry.widths * CELL)
    else:
        most = geometry.neighbors * CELL
    return np.maximum(most.astype(np.int64), 1)


@dataclass
class Cell:
    low: Point
    high: Point
    axis: int = 0
    halves: "tuple[Cell, Cell] | None" = None

    def split(self, axis: int, cut: float) -> "tuple[Cell, Cell]":
        self.axis = axis
        self.halves = (
            Cell(self.low, _moved(self.high, axis, cut)),
            Cell(_moved(self.low, axis, cut), self.high),
        )
        return self.halves

    def corners(self) -> Iterator[Point]:
        """In the reverse order, each is the opposite one."""
        return product(*zip(self.low, self.high, strict=True))


class Corner(NamedTuple):
    """A vertex's part in the surface: Hermite's cubics, which fall to 0 towards the `opposite` point."""

    vertex: Point
    opposite: Point
    sign: float


class Patch(NamedTuple):
    """Targets at which the surface is one polynomial."""

    targets: HostArray
    corners: list[Corner]


class KDTree:
    """Halves the (d, n) rows `x` at the median of their widest predictor, until no cell holds over `most`."""

    def __init__(self, x: HostArray, most: int) -> None:
        low = x.min(axis=1)
        high = x.max(axis=1)
        margin = MARGIN * np.maximum(high - low, LEAST_RANGE)
        self._root = Cell(tuple((low - margin).tolist()), tuple((high + margin).tolist()))
        vertices = set(self._root.corners())
        room = max(x.shape[1], LEAST_ROOM)
        cells = 1
        pending = deque([(self._root, x)])
        while pending and cells + 2 <= room and len(vertices) + 2 ** (len(x) - 1) <= room:
            cell, rows = pending.popleft()
            if rows.shape[1] <= most:
                continue
            ranges = rows.max(axis=1) - rows.min(axis=1)
            axis = int(np.argmax(ranges >= (1 - RIM) * ranges.max()))
            cut, lower = _lower_half(rows, axis)
            if cell.low[axis] < cut < cell.high[axis]:
                below, above = cell.split(axis, cut)
                pending += [(below, rows.compress(lower, axis=1)), (above, rows.compress(~lower, axis=1))]
                vertices.update(below.corners())
                cells += 2
        # In a plane: for an axis and a place on the other, where the vertices lie along that line.
        self._lines: dict[tuple[int, float], list[float]] = defaultdict(list)
        for first, second in sorted(vertices) if len(x) == 2 else ():
            self._lines[0, second].append(first)
            self._lines[1, first].append(second)

    def patches(self, at: HostArray) -> Iterator[Patch]:
        """For (d, m) targets. One outside the tree's box is a vertex, and so gets its exact fit."""
        low, high = np.array([self._root.low, self._root.high])[..., None]
        inside = ((low <= at) & (at <= high)).all(axis=0)
        for target in np.flatnonzero(~inside):
            point = tuple(at[:, target].tolist())
            yield Patch(np.array([target]), [Corner(point, (np.inf,) * len(at), 1.0)])
        pending = [(self._root, np.flatnonzero(inside))]
        while pending:
            cell, targets = pending.pop()
            if not targets.size:
                continue
            if cell.halves is not None:
                lower = at[cell.axis].take(targets) <= cell.halves[0].high[cell.axis]
                pending += [
                    (cell.halves[0], targets.compress(lower)),
                    (cell.halves[1], targets.compress(~lower)),
                ]
            elif len(at) == 2:
                yield from self._blended(cell, at, targets)
            else:
                yield Patch(targets, _tensor_product(cell, 1.0))

    def _blended(self, cell: Cell, at: HostArray, targets: HostArray) -> Iterator[Patch]:
        """In a plane, each edge follows the cubics between all its vertices, so that cells meet exactly.

        The cell blends its opposite edges, adds the two blends, and takes off what they have in common.
        """
        common = _tensor_product(cell, -1.0)
        edges = []
        patch_of = np.zeros(len(targets), np.int64)
        for axis in (0, 1):
            along = at[axis].take(targets)
            for side, far in ((cell.low, cell.high), (cell.high, cell.low)):
                line = self._lines[axis, side[1 - axis]]
                stops = line[bisect_left(line, cell.low[axis]) : bisect_right(line, cell.high[axis])]
                edges.append((axis, side, far, stops))
                if len(stops) > 2:
                    patch_of = patch_of * len(stops) + np.searchsorted(stops[1:-1], along)
        for patch in np.unique(patch_of).tolist():
            own = targets.compress(patch_of == patch)
            corners = list(common)
            for axis, side, far, stops in edges:
                after = bisect_left(stops, at[axis, own[0]], 1, len(stops) - 1)
                for here, there in ((stops[after - 1], stops[after]), (stops[after], stops[after - 1])):
                    corners.append(Corner(_moved(side, axis, here), _moved(far, axis, there), 1.0))
            yield Patch(own, corners)


def _tensor_product(cell: Cell, sign: float) -> list[Corner]:
    points = list(cell.corners())
    return [Corner(vertex, opposite, sign) for vertex, opposite in zip(points, points[::-1], strict=True)]


def _moved(point: Point, axis: int, place: float) -> Point:
    return (*point[:axis], place, *point[axis + 1 :])


def _lower_half(rows: HostArray, axis: int) -> tuple[float, HostArray]:
    """The cut, and the rows up to it. A tied median moves to the nearer end of its run within the cell."""
    x = rows[axis]
    middle = (len(x) - 1) // 2
    median = float(np.partition(x, middle)[middle])
    before = x < median
    through = x <= median
    below = np.count_nonzero(before) - 1
    above = np.count_nonzero(through) - 1
    if above - middle > middle - below:
        return float(x[before].max()), before
    if above == len(x) - 1:
        # The ties are shared out, in an order that does not depend on the table's.
        through[np.lexsort((*rows, x))[middle + 1 :]] = False
    return median, through
