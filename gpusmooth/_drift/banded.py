"""Banded matrices over the injections, kept as small dense tiles, and the sums and lines that they give."""

from collections.abc import Callable

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, HostArray, empty, matmul_into
from .._backend.context import Context
from .sequence import Knots


class Banded:
    """A stack of m matrices whose row i is zero outside the ascending columns `low[i]` to `high[i]`.

    `entries` takes (r,) rows and (c,) columns, and which of the pairs are in range. It gives (m, r, c).
    With `few_columns` to multiply, as on a device, the number of calls matters more than the zeros.
    """

    def __init__(
        self,
        low: HostArray,
        high: HostArray,
        entries: Callable[[HostArray, HostArray, HostArray], HostArray],
        context: Context,
        *,
        few_columns: bool = False,
    ) -> None:
        self._rows, self._tiles = len(low), []
        step = tuning.DRIFT_TILE_ROWS if context.on_host and not few_columns else tuning.DRIFT_LONG_TILE_ROWS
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

    def times(self, values: Array, matrices: int | None = None) -> Array:
        """The (m, rows, k) products with (columns, k) values, or those of the first few `matrices`."""
        count = matrices or self._tiles[0][2].shape[0]
        products = empty((count, self._rows, values.shape[1]), values)
        for rows, band, tile in self._tiles:
            matmul_into(products, (ALL, rows, ALL), tile[:count, ...], values[band, :])
        return products


def plain_sum(rows: HostArray, columns: HostArray, inside: HostArray) -> HostArray:
    """The `entries` of a `Banded` matrix that adds up its band."""
    return 1.0 * inside[None]


class Groups:
    """Moves between (r, k) arrays and (groups, k) arrays, given each row's `group` in ascending order."""

    def __init__(self, group: HostArray, groups: int, context: Context, *, few_columns: bool = False) -> None:
        starts = np.searchsorted(group, np.arange(groups + 1))
        self._xp = context.xp
        self._members = Banded(starts[:-1], starts[1:], plain_sum, context, few_columns=few_columns)
        self._group = context.put(group)

    def total(self, values: Array) -> Array:
        return self._members.times(values)[0, ...]

    def spread(self, values: Array) -> Array:
        return self._xp.take(values, self._group, axis=0)


class Interpolation:
    """Joins (m, k) finite values at the knots by straight lines. A batch without knots gets zeros."""

    def __init__(self, knots: Knots, context: Context) -> None:
        def entries(rows: HostArray, columns: HostArray, inside: HostArray) -> HostArray:
            share = knots.share[rows, None]
            weights = np.where(columns == knots.before[rows, None], 1 - share, share)
            return (weights * (inside & knots.covered[rows, None]))[None]

        self._lines = Banded(knots.before, np.minimum(knots.before + 2, len(knots.batch)), entries, context)

    def __call__(self, values: Array) -> Array:
        return self._lines.times(values)[0, ...]
