"""Banded matrices over the injections, kept as small dense tiles, and the sums and lines that they give."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, HostArray, Strided, empty, matmul_into
from .._backend.context import Context
from .sequence import Knots


class Banded:
    """A stack of m matrices whose row i is zero outside the ascending columns `low[i]` to `high[i]`.

    `entries` takes (r,) rows and (c,) columns, and which of the pairs are in range. It gives (m, r, c).
    On the host a tile has about `tile_rows`. On a device the number of calls matters more than the zeros.
    """

    def __init__(
        self,
        low: HostArray,
        high: HostArray,
        entries: Callable[[HostArray, HostArray, HostArray], HostArray],
        context: Context,
        *,
        tile_rows: int = tuning.DRIFT_TILE_ROWS,
    ) -> None:
        self._rows, self._tiles = len(low), []
        step = tile_rows if context.on_host else tuning.GPU_DRIFT_TILE_ROWS
        start = 0
        # Tiles that end where the columns start afresh hold the fewest zeros.
        breaks = np.concat([[0], np.flatnonzero(low[1:] >= high[:-1]) + 1, [len(low)]])
        while start < len(low):
            stop = int(breaks[np.searchsorted(breaks, start + step, "right") - 1])
            stop = stop if stop > start else start + step
            end = max(int(high[stop - 1]), 1)  # rows without columns still get one, of zeros
            rows, band = slice(start, stop), slice(min(int(low[start]), end - 1), end)
            columns = np.arange(band.start, band.stop)
            inside = (low[rows, None] <= columns) & (columns < high[rows, None])
            self._tiles.append((rows, band, context.put(entries(np.arange(start, stop), columns, inside))))
            start = stop

    def each_times(self, values: Array, matrices: int) -> list[Array]:
        """The (rows, k) products of the first few `matrices` with (columns, k) values."""
        products = empty((matrices, self._rows, values.shape[1]), values)
        for rows, band, tile in self._tiles:
            matmul_into(products, (ALL, rows, ALL), tile[:matrices, ...], values[band, :])
        return [products[i, ...] for i in range(matrices)]

    def times(self, values: Array) -> Array:
        """The product of the first matrix alone."""
        return self.each_times(values, 1)[0]


def plain_sum(rows: HostArray, columns: HostArray, inside: HostArray) -> HostArray:
    """The `entries` of a `Banded` matrix that adds up its band."""
    return 1.0 * inside[None]


class Groups:
    """Moves between (r, k) arrays and (groups, k) arrays, given each row's `group` in ascending order."""

    def __init__(self, group: HostArray, groups: int, context: Context) -> None:
        starts = np.searchsorted(group, np.arange(groups + 1))
        self._xp = context.xp
        self._group = context.put(group)
        sizes = np.diff(starts)
        edges = np.r_[0, np.flatnonzero(np.diff(sizes)) + 1, groups].tolist()
        self.total: Callable[[Array], Array]
        if context.on_host and len(group) >= tuning.DRIFT_STACK_ROWS * (len(edges) - 1):
            stacks = [
                (slice(first, stop), slice(starts[first], starts[stop]), np.ones(sizes[first]))
                for first, stop in pairwise(edges)
            ]
            self.total = partial(_stacked_totals, stacks)
        else:
            self.total = Banded(starts[:-1], starts[1:], plain_sum, context).times

    def spread(self, values: Array) -> Array:
        return self._xp.take(values, self._group, axis=0)


def _stacked_totals(stacks: list[tuple[slice, slice, HostArray]], values: Strided) -> Array:
    """Sum each stack of equally large groups by vector products, which multiply no zeros and copy nothing."""
    columns = values.shape[1]
    totals: HostArray = np.empty((stacks[-1][0].stop, columns))
    for groups, rows, ones in stacks:
        stack = values[rows].reshape(groups.stop - groups.start, len(ones), columns)
        np.matmul(ones, stack, out=totals[groups])
    return totals


class Interpolation:
    """Joins (m, k) finite values at the knots by straight lines. A batch without knots gets zeros."""

    def __init__(self, knots: Knots, context: Context) -> None:
        def entries(rows: HostArray, columns: HostArray, inside: HostArray) -> HostArray:
            share = knots.share[rows, None]
            weights = np.where(columns == knots.before[rows, None], 1 - share, share)
            return (weights * (inside & knots.covered[rows, None]))[None]

        stop = np.minimum(knots.before + 2, len(knots.batch))
        # Tiles that span few knots hold few zeros, however many rows they have.
        rows = max(tuning.DRIFT_TILE_ROWS, tuning.DRIFT_TILE_KNOTS * len(stop) // len(knots.batch))
        self._lines = Banded(knots.before, stop, entries, context, tile_rows=rows)

    def __call__(self, values: Array) -> Array:
        return self._lines.times(values)
