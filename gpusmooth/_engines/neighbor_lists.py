"""The local regressions of narrow windows in several predictors, each on a list of nearby rows.

Each target, with about as many rows as its window should hold, is a geometry of its own to the generic
pipeline. If the window turns out to reach as far as the rows that were left out, it is given more.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, gather, namespace, positions, slices, to_host
from .._backend.context import Context
from .._local.geometry import Geometry, Points, Tile
from .._local.lstsq import WeightedLeastSquares
from .._local.method import Method
from .._local.pipeline import TopK, local_regression
from .nearest import Candidates, ProductSearch, TreeSearch

# The share by which the nearest row that is left out must clear a window's reach, for rounding.
# It is less than `RIM`, so a kernel that vanishes needs none of the rows that tie at its bandwidth.
CLEARANCE = 1e-12


class Neighborhoods(NamedTuple):
    targets: Array  # (t,)
    rows: Array  # (t, k)
    regression: WeightedLeastSquares  # of t geometries with one target each


class Part(NamedTuple):
    """Targets that are searched for together."""

    places: slice  # in the search's order
    width: int  # about how many rows each has


def uses_tree(method: Method) -> bool:
    return method.predictors <= tuning.MOST_TREE_PREDICTORS


class NeighborLists:
    """For one geometry. A piece of work takes `pair_bytes` for each listed row, and `target_bytes` more."""

    def __init__(self, geometry: Geometry, context: Context, pair_bytes: float, target_bytes: float) -> None:
        self._geometry = geometry
        self._context = context
        self._bytes = pair_bytes, target_bytes
        method, xp = geometry.method, context.xp
        self._x = xp.concat(geometry.x)
        self._at = self._x if geometry.at is geometry.x else xp.concat(geometry.at)
        self._search = (TreeSearch if uses_tree(method) else ProductSearch)(self._x, self._at, context)
        self._radius = None
        targets = self._at.shape[1]
        if not method.adaptive and isinstance(self._search, TreeSearch):
            # A Gaussian reaches further from a target that has no row close by.
            margin = 1e-5 if method.kernel.compact else tuning.GAUSSIAN_SEARCH_SHARE
            self._radius = float(geometry.bandwidth_factors()[0]) * method.reach * (1 + margin)
            self.parts = self._parts_by_density(self._search, self._radius)
        else:
            width = self._first_width()
            rounds = -(-targets // (context.threads * self._targets_at_once(width)))
            size = -(-targets // (context.threads * rounds))  # so that all threads end together
            self.parts = [Part(places, width) for places in slices(targets, size)]

    def _first_width(self) -> int:
        method = self._geometry.method
        if not method.adaptive:
            return tuning.FIRST_NEIGHBOR_ROWS
        q = int(self._geometry.neighbors[0])
        if method.kernel.vanishes and uses_tree(method):
            return q
        return int(q * (1.2 * method.reach**method.predictors if method.reach > 1 else 1)) + 2

    def _targets_at_once(self, width: int) -> int:
        pair_bytes, target_bytes = self._bytes
        return self._context.batch(width * pair_bytes + target_bytes, tuning.NEIGHBOR_PAIRS / width)

    def _parts_by_density(self, search: TreeSearch, radius: float) -> list[Part]:
        """A fixed window holds many more rows in some places than in others, so some targets count theirs."""
        step = min(tuning.DENSITY_SAMPLE_TARGETS, self._targets_at_once(tuning.FIRST_NEIGHBOR_ROWS))
        counts = search.counts(search.order[::step], radius) + 1
        loads = np.cumsum([step / self._targets_at_once(count) for count in counts.tolist()])
        edges = [0, *(np.flatnonzero(np.diff(loads // 1)) + 1).tolist(), len(counts)]
        parts = []
        for first, last in pairwise(edges):
            width = int(counts[first:last].mean())
            start = first * step
            for part in slices(min(last * step, len(search.order)) - start, 2 * self._targets_at_once(width)):
                parts.append(Part(slice(start + part.start, start + part.stop), width))
        return parts

    def neighborhoods(self, part: Part) -> Iterator[Neighborhoods]:
        """Those of all the part's targets, each with every row that has weight."""
        targets, search = self._search.order[part.places], self._search
        if self._radius is not None and isinstance(search, TreeSearch):
            for candidates in search.within(targets, self._radius):
                yield from self._completed(candidates)
        else:
            yield from self._completed(self._nearest(targets, part.width, precise=False))

    def _nearest(self, targets: HostArray, width: int, *, precise: bool) -> Candidates:
        xp, rows = self._context.xp, self._x.shape[1]
        if width < rows:
            return self._search.nearest(targets, width, precise=precise)
        every_row = xp.broadcast_to(positions(rows, self._x), (len(targets), rows))
        return Candidates(targets, every_row, self._context.put(np.full(len(targets), np.inf)))

    def _completed(self, candidates: Candidates) -> Iterator[Neighborhoods]:
        method, found = self._geometry.method, self._regressed(candidates)
        reach = found.regression.windows.reach[:, 0]
        if method.adaptive:
            reach = reach / min(method.reach, 1.0)  # a narrow Gaussian still needs its q-th row
        missing = to_host((reach * (1 + CLEARANCE) >= candidates.bounds) & (candidates.bounds < np.inf))
        if not missing.any():
            yield found
            return
        if not missing.all():
            kept = np.flatnonzero(~missing)
            yield Neighborhoods(*(_some(each, self._context.put(kept)) for each in found))
        del found
        rest, width = candidates.targets[missing], 2 * candidates.rows.shape[1]
        for some in slices(len(rest), self._targets_at_once(width)):
            yield from self._completed(self._nearest(rest[some], width, precise=True))

    def _regressed(self, candidates: Candidates) -> Neighborhoods:
        whole, xp, rows = self._geometry, self._context.xp, candidates.rows
        targets = self._context.put(candidates.targets)
        size, width = rows.shape
        weights = None if whole.weights is None else gather(whole.weights, rows)
        if candidates.listed is not None:
            weights = (
                xp.astype(candidates.listed, xp.float64) if weights is None else weights * candidates.listed
            )
        damped = whole.damped and tuple(
            (xp.broadcast_to(low, (size, 1)), xp.broadcast_to(high, (size, 1))) for low, high in whole.damped
        )
        each = Geometry(
            whole.method,
            *self._points(targets, rows),
            np.full(size, width),
            whole.widths,
            whole.neighbors,
            weights=weights,
            damped=damped,
            units=whole.units,
        )
        return Neighborhoods(targets, rows, local_regression(each, TopK(each), Tile.whole()))

    def _points(self, targets: Array, rows: Array) -> tuple[Points, Points]:
        """The (t, k) coordinates of the rows, and the (t, 1) ones of their targets."""
        xp, method = self._context.xp, self._geometry.method
        x = xp.reshape(gather(self._x, xp.reshape(rows, (-1,))), (-1, *rows.shape))
        at = gather(self._at, targets)[..., None]
        if method.degree or uses_tree(method):
            return tuple(xp.unstack(x)), tuple(xp.unstack(at))
        # A mean needs only the distances to the rows and to the origin, and two coordinates can hold those.
        x -= at
        x *= x
        size = xp.sqrt(xp.sum(at * at, axis=0))
        return (xp.sqrt(xp.sum(x, axis=0)), xp.broadcast_to(size, rows.shape)), (xp.zeros_like(size), size)


def _some(value: Any, kept: Array) -> Any:
    """Some geometries of every array in a nest of tuples."""
    if value is None or isinstance(value, int):
        return value
    if not isinstance(value, tuple):
        return namespace(value).take(value, kept, axis=0)
    parts = [_some(part, kept) for part in value]
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
