"""Tiles in several predictors: compact groups of targets, each with the rows in its reach."""

import math
from collections.abc import Iterator

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import HostArray, to_host
from .._local.geometry import Geometry, wrapped
from .._local.kernels import window_rule


class SpatialGroups:
    """For one geometry, on the host. Groups are runs of the targets in this `order`."""

    def __init__(self, geometry: Geometry) -> None:
        method = self._method = geometry.method
        self._x = np.concatenate([to_host(axis) for axis in geometry.x])
        at = self._x if geometry.at is geometry.x else np.concatenate([to_host(axis) for axis in geometry.at])
        self.order = _spatial_order(at)
        self._at = at[:, self.order]
        self._q = int(geometry.neighbors[0])
        self._factor = geometry.bandwidth_factors()[0]
        self._window = window_rule(method.kernel, method.adaptive, np.where, np.hypot)
        self._least_bandwidth = float(to_host(geometry.least_bandwidth())[0, 0])
        periods = enumerate(geometry.periods() or ())
        self._periods = [(i, to_host(period)[0]) for i, period in periods if period is not None]

    def leave_out_rows(self) -> bool:
        """Whether some of the smallest groups do. With wide windows in many predictors, none does."""
        for turns in (0b0000, 0b0101, 0b1010):  # three ways down the tree, where a 1 takes the upper half
            first, last = 0, self._at.shape[1]
            while last - first > tuning.TILE_TARGETS:
                middle = first + (last - first) // 2
                first, last = (middle, last) if turns & 1 else (first, middle)
                turns >>= 1
            if not self._are_most(self._in_reach(first, last, None)):
                return True
        return False

    def groups(self, start_pairs: float) -> Iterator[tuple[int, int, HostArray | None]]:
        """Each one's first target, end, and rows, or None for all.

        The targets are halved again and again as in a k-d tree, each time discarding the rows out of reach.
        """
        pending: list[tuple[int, int, HostArray | None]] = [(0, self._at.shape[1], None)]
        while pending:
            first, last, rows = pending.pop()
            rows = self._in_reach(first, last, rows)
            if last - first > tuning.TILE_TARGETS and (last - first) * len(rows) > start_pairs:
                middle = first + (last - first) // 2
                pending += [(middle, last, rows), (first, middle, rows)]
            else:
                yield first, last, None if self._are_most(rows) else rows

    def _are_most(self, rows: HostArray) -> bool:
        """Gathering them would cost more than the others do."""
        return bool(len(rows) > tuning.GATHERED_ROWS_SHARE * self._x.shape[1])

    def _in_reach(self, first: int, last: int, rows: HostArray | None) -> HostArray:
        """Of some targets, among these `rows` or all. It is at least one."""
        adaptive = self._method.adaptive
        low = self._at[:, first:last].min(axis=1)
        high = self._at[:, first:last].max(axis=1)
        centre = (low + high) / 2
        points = list(self._x if rows is None else self._x[:, rows])
        for i, period in self._periods:  # each row is taken on the turn nearest to these targets
            points[i] = centre[i] + wrapped(points[i] - centre[i], period)
        # Moving a target changes its distance to any k-th row by no more than the move.
        bound = _lengths(x - middle for x, middle in zip(points, centre, strict=True))
        bound += math.dist(low, high) / 2
        h = np.partition(bound, self._q - 1)[self._q - 1] if adaptive else np.float64(1.0)
        reach = self._window(max(h * self._factor, self._least_bandwidth), bound.min(), 0.0)[1]
        outside = _lengths(x - x.clip(*ends) for x, *ends in zip(points, low, high, strict=True))
        within = np.flatnonzero(outside <= max(h * adaptive, reach) * (1 + 1e-5))
        if not within.size:
            within = np.zeros(1, np.int64)
        return within if rows is None else rows[within]


def _lengths(coordinates: Iterator[HostArray]) -> HostArray:
    """`arrays.norm`, holding one predictor's coordinates at a time."""
    lengths: HostArray = np.sqrt(sum(np.square(each, out=each) for each in coordinates))
    return lengths


def _spatial_order(at: HostArray) -> HostArray:
    """Order (d, m) targets so that halving the order again and again gives compact groups."""
    order = np.arange(at.shape[1])
    pending = [order]
    while pending:
        part = pending.pop()
        if len(part) > tuning.TILE_TARGETS:
            points = at[:, part]
            part[:] = part[np.argpartition(points[np.ptp(points, axis=1).argmax()], len(part) // 2)]
            pending += [part[: len(part) // 2], part[len(part) // 2 :]]
    return order
