"""Finding each target's nearest rows in several predictors, without sorting the distance matrix."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import (
    ALL,
    Array,
    HostArray,
    column_dots,
    empty,
    gather,
    is_host,
    matmul_into,
    namespace,
    positions,
    slices,
    to_host,
)
from .._backend.context import Context
from .._backend.threads import thread_limit

# Squares of coordinates up to this, and their sums, are finite in float32.
MOST_SINGLE = 1e15
# The lowest bits of a float32 that has been made a float64, which are 0.
SPARE_BITS = 29


class Candidates(NamedTuple):
    """Rows that may lie in the windows of t targets."""

    targets: HostArray  # (t,)
    rows: Array  # (t, k)
    bounds: Array  # (t,): no row that is left out is nearer
    listed: Array | None = None  # (t, k): False where a shorter list is padded with its last row


class TreeSearch:
    """A k-d tree of (d, n) rows, for (d, m) targets. It discards most rows only in few dimensions.

    It is on the host for a GPU too, where the alternative is to go through all the distances.
    """

    def __init__(self, x: Array, at: Array, context: Context) -> None:
        from scipy.spatial import KDTree

        self._build = partial(
            KDTree, leafsize=tuning.TREE_LEAF_ROWS, balanced_tree=False, compact_nodes=False
        )
        self._tree = self._build(to_host(x).T)
        of_targets = self._tree if at is x else self._build(to_host(at).T)
        self._at = of_targets.data
        self._put = context.put
        self._workers = 1 if context.on_host else thread_limit()  # the host's threads each take some targets
        # Targets that follow each other in this order share most of their rows.
        self.order: HostArray = of_targets.indices

    def nearest(self, targets: HostArray, k: int, *, precise: bool) -> Candidates:
        distances, rows = self._tree.query(self._at[targets], k, workers=self._workers)
        # A distance that overflows gives the row number n, and settles nothing.
        rows = np.minimum(rows.reshape(-1, k), self._tree.n - 1)
        bounds = np.nan_to_num(distances.reshape(-1, k)[:, -1], posinf=0.0)
        return Candidates(targets, self._put(rows), self._put(bounds))

    def counts(self, targets: HostArray, radius: float) -> HostArray:
        return np.asarray(self._tree.query_ball_point(self._at[targets], radius, return_length=True))

    def within(self, targets: HostArray, radius: float) -> Iterator[Candidates]:
        """The rows within a radius, for groups of the targets that have about equally many."""
        pairs = self._build(self._at[targets]).sparse_distance_matrix(
            self._tree, radius, output_type="ndarray"
        )
        owners = pairs["i"].astype(np.min_scalar_type(len(targets)))  # short integers sort in linear time
        found = np.append(pairs["j"][np.argsort(owners, kind="stable")], 0)
        counts = np.bincount(pairs["i"], minlength=len(targets))
        starts = np.cumsum(counts) - counts
        counts = np.maximum(counts, 1)  # an empty list gets some row, which is out of its reach
        waiting = np.arange(len(targets))
        while waiting.size:
            short = counts[waiting] <= 2 * counts[waiting].mean()
            some, waiting = waiting[short], waiting[~short]
            ranks = np.arange(counts[some].max())
            last = counts[some, None] - 1
            rows = found.take(starts[some, None] + np.minimum(ranks, last))
            yield Candidates(
                targets[some], *map(self._put, (rows, np.full(len(some), radius), ranks <= last))
            )


class ProductSearch:
    """Takes the distances from a matrix product, as |a − x|² = |a|² − 2·a·x + |x|², for x centred on 0."""

    def __init__(self, x: Array, at: Array, context: Context) -> None:
        self._context = context
        xp, self._rows = context.xp, x.shape[1]
        self._at = at
        self._sizes = column_dots(at, at)
        # The padding lets `_smallest` divide the columns into groups, and those into groups.
        unit = tuning.TOP_K_GROUP_ROWS
        while unit * tuning.TOP_K_GROUP_ROWS**3 < self._rows:
            unit *= tuning.TOP_K_GROUP_ROWS
        self._columns = -(-self._rows // unit) * unit
        self._x = x
        self._terms: dict[Any, Array] = {}
        # A GPU may be set to multiply float32 with fewer digits than the bounds below allow for.
        single = context.on_host and max(_largest(x), _largest(at)) < MOST_SINGLE
        self._first_dtype = xp.float32 if single else xp.float64
        self._terms_of_rows(self._first_dtype)
        self.order: HostArray = np.arange(at.shape[1])

    def _terms_of_rows(self, dtype: Any) -> Array:
        """−2·x and |x|². Most searches never need them in float64."""
        if dtype not in self._terms:
            x, context = self._x, self._context
            terms = context.xp.zeros((x.shape[0] + 1, self._columns), dtype=dtype, device=context.device)
            terms[:-1, : self._rows] = x
            terms *= -2.0
            terms[-1, : self._rows] = column_dots(x, x)
            self._terms[dtype] = terms
        return self._terms[dtype]

    def nearest(self, targets: HostArray, k: int, *, precise: bool) -> Candidates:
        context, xp = self._context, self._context.xp
        right = self._terms_of_rows(xp.float64 if precise else self._first_dtype)
        terms, columns = right.shape
        index = context.put(targets)
        left = xp.ones((len(targets), terms), dtype=right.dtype, device=context.device)
        left[:, :-1] = gather(self._at, index).mT
        most = context.batch(4 * 8 * columns, max(tuning.TOP_K_PRODUCT_PAIRS / columns, tuning.TILE_TARGETS))
        rows, lasts = [], []
        room = empty((min(most, len(targets)), columns), right)
        precision: Any = np.finfo(right.dtype)
        for part in slices(len(targets), most):
            squares = room[: part.stop - part.start, :]
            matmul_into(squares, (ALL,), left[part, :], right)
            squares[:, self._rows :] = precision.max
            chosen = _smallest(squares, k)
            rows.append(chosen)
            lasts.append(gather(squares, chosen[:, -1:])[:, 0])
        size = xp.take(self._sizes, index)
        last = xp.maximum(xp.concat(lasts) + size, 0.0)
        # Only a row within that distance could have been missed, and so its own size is bounded too.
        rounding = (terms + 3) * precision.eps * (2.0 * xp.sqrt(size) + xp.sqrt(last)) ** 2
        bounds = xp.sqrt(last - rounding - terms * precision.tiny)
        return Candidates(
            targets, xp.minimum(xp.concat(rows), self._rows - 1), xp.where(xp.isfinite(bounds), bounds, 0.0)
        )


def _largest(values: Array) -> float:
    xp = namespace(values)
    return max(float(xp.max(values)), -float(xp.min(values)))


def _smallest(values: Array, k: int) -> Array:
    """The (t, k) columns of each row's k smallest values, with the largest of them last.

    They lie in the k groups of columns that have the smallest minima. So only a few times k values are ever
    put in order, however long the rows are.
    """
    xp, (targets, columns), size = namespace(values), values.shape, tuning.TOP_K_GROUP_ROWS
    groups = columns // size
    if columns % size or groups <= 2 * k:
        return _selected(values, k)
    best = _smallest(xp.min(xp.reshape(values, (targets, size, groups)), axis=1), k)
    members = xp.reshape(best[:, None, :] + groups * positions(size, values)[:, None], (targets, -1))
    return gather(members, _selected(gather(values, members), k))


def _selected(values: Array, k: int) -> Array:
    if not is_host(values):
        return namespace(values).argsort(values, axis=1, stable=False)[:, :k]
    if values.dtype != np.float32:
        return np.argpartition(values, k - 1, axis=1)[:, :k]
    # Values are partitioned much faster than positions. In float64, they have spare bits to carry theirs.
    keys = np.array(values, np.float64)
    bits = keys.view(np.int64)
    bits |= np.arange(keys.shape[1])
    keys.partition(k - 1, axis=1)
    columns: HostArray = bits[:, :k] & (2**SPARE_BITS - 1)
    return columns
