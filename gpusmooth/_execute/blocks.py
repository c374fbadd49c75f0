"""Reading a table's features in blocks, sorted and without their absent rows; and writing results back."""

import math
from functools import cache, reduce
from operator import and_
from typing import NamedTuple, cast

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import (
    Array,
    HostArray,
    Index,
    argsort,
    contiguous,
    gather,
    namespace,
    scatter,
    searchsorted,
    slices,
    to_host,
)
from .._backend.context import Context
from .._data.arrays import as_floats
from .._data.columns import Columns, Result
from .._data.presence import filled, is_present, lowest_weight, refuse_negative
from .._data.sparse import SparseColumns
from .._data.table import Table
from .._local.geometry import Geometry, Points, bounding_box, relative_weights, without_absent_rows
from .._local.kernels import ROUNDING
from .._local.method import Method
from .._local.smoother import Block
from .groups import Gaps, Group
from .task import Length


def blocks_of(features: HostArray, size: int) -> list[Index]:
    """Cut ascending features into blocks, as slices where possible since those need no copy."""
    parts = (features[part] for part in slices(len(features), size))
    return [slice(int(p[0]), int(p[-1]) + 1) if p[-1] - p[0] < len(p) else p for p in parts]


class Sorted(NamedTuple):
    """Rows or targets as a `Geometry` needs them."""

    points: Points  # finite, and ascending if there is one predictor
    order: Array | None  # (g, n): where each came from; None if none moved
    known: Array | None  # (g, n): False where a missing point has been replaced; None if none was
    turns: Array | None = None  # (g, n): the whole periods that were taken off one predictor


def sort_points(points: Points, method: Method, *, look: bool) -> Sorted:
    """Unless it may `look` at the points, which waits for a device, this assumes gaps and disorder."""
    if method.period is not None and len(points) == 1:
        return _sort_on_circle(points[0], method, look=look)
    xp = namespace(points[0])
    known = reduce(and_, (xp.isfinite(axis) for axis in points))
    complete = look and bool(to_host(xp.all(known)))
    order = None
    if len(points) == 1:
        x = points[0] if complete else xp.where(known, points[0], xp.inf)
        if not (look and to_host(xp.all(x[:, :-1] <= x[:, 1:]))):
            order = argsort(x)
            x = gather(x, order)
        points = (x,)
        known = known if complete else xp.isfinite(x)
    if complete:
        return Sorted(points, order, None)
    return Sorted(tuple(filled(axis, known) for axis in points), order, known)


def _sort_on_circle(x: Array, method: Method, *, look: bool) -> Sorted:
    xp, (period,) = namespace(x), method.period or ()
    rounding = ROUNDING * xp.max(xp.where(xp.isfinite(x), xp.abs(x), 0.0), axis=1, keepdims=True)
    turns = xp.floor((x + rounding) / period)
    (phase,), order, known, _ = sort_points((x - turns * period,), method._replace(period=None), look=look)
    # Rows of one phase are ties, whatever rounding their turns have left in them.
    phase = gather(phase, searchsorted(phase, phase - 2.0 * rounding))
    return Sorted((phase,), order, known, turns if order is None else gather(turns, order))


class Arranged(NamedTuple):
    """A geometry, and how it relates to the table."""

    geometry: Geometry
    rows: Sorted
    targets: Sorted
    kept: Array | None  # (g, n): the places of the geometry's rows among the sorted ones, if any is absent


class TableBlocks:
    """A table whose shared x, targets and weights have been put on a context's device and sorted."""

    def __init__(self, table: Table, method: Method, widths: HostArray, context: Context) -> None:
        self.table = table
        self._method = method
        self._widths = widths
        self._context = context
        self._precision = float(np.finfo(np.float32 if table.single else np.float64).eps)
        self._rows = None if table.paired else self._shared_points(table.x)
        self._targets = None if table.at is None or table.own_targets else self._shared_points(table.at)

        # Both are (1, n) in the table's order. A row is usable if it has its shared x and weight.
        self._weights: Array | None = None
        self._usable: Array | None = None
        xp = context.xp
        if table.weights is not None and not table.own_weights:
            self._weights = table.weights.read(slice(0, 1), context)[..., 0]
            refuse_negative(float(to_host(lowest_weight(self._weights))))
            self._usable = is_present(weights=self._weights)
        if self._rows is not None and self._rows.known is not None:
            known = xp.all(is_present(table.x.read(slice(0, table.x.count), context)), axis=2)
            self._usable = known if self._usable is None else self._usable & known
        self.usable_rows = (
            table.y.rows if self._usable is None else int(to_host(xp.count_nonzero(self._usable)))
        )

    def _shared_points(self, columns: Columns) -> Sorted:
        context = self._context
        sorts_on_host = not context.on_host and columns.rows <= tuning.HOST_SORT_ROWS
        block = columns.read(
            slice(0, columns.count), Context.host(context.memory) if sorts_on_host else context
        )
        # Several predictors are copied anyway, when they are put on one scale.
        points = tuple(namespace(block).unstack(contiguous(block) if columns.count == 1 else block, axis=-1))
        found = sort_points(points, self._method, look=True)
        if not sorts_on_host:
            return found
        others = (None if part is None else context.put(part) for part in found[1:])
        return Sorted(tuple(map(context.put, found.points)), *others)

    def find_gaps(self, features: HostArray) -> Gaps:
        """One read of these features, to learn which have the same rows."""
        table, xp, rows = self.table, self._context.xp, self.table.y.rows
        context = self._context.for_work(1e-9 * tuning.SCAN_CELL_NS * rows * len(features))

        @cache
        def row_keys() -> Array:
            return context.put(np.random.default_rng(0).integers(-(2**63), 2**63, (rows, 1)))

        def look(block: Index) -> tuple[Array, Array] | None:
            """The (2, features) counts and hashes of absent rows, and the lowest weight."""
            weights = table.weights.read(block, context) if table.weights and table.own_weights else None
            x = table.x.read(block, context) if table.paired else None
            present = is_present(table.y.read(block, context), x, weights=weights)[0, ...]
            if context.on_host and xp.all(present):
                return None
            absent = xp.astype(~present if self._usable is None else ~present & self._usable.mT, xp.int64)
            lowest = context.put(np.zeros(())) if weights is None else lowest_weight(weights)
            return xp.stack([xp.sum(absent, axis=0), xp.sum(absent * row_keys(), axis=0)]), lowest

        blocks = blocks_of(features, context.batch(40 * rows, max(4 * tuning.BLOCK_CELLS / rows, 256)))
        seen = [
            (block, *found)
            for block, found in zip(blocks, context.map(look, blocks, 0.0), strict=True)
            if found
        ]
        absent, patterns = np.zeros((2, table.y.count), np.int64)
        if seen:
            gapped, summaries, lowest = zip(*seen, strict=True)
            refuse_negative(float(to_host(xp.min(xp.stack(lowest)))))
            absent[np.r_[gapped]], patterns[np.r_[gapped]] = to_host(xp.concat(summaries, axis=1))
        return Gaps(self.usable_rows - absent, patterns)

    # Features on one geometry

    def arrange_shared(self, first: int, count: int) -> tuple[Arranged, Array | None]:
        """The geometry of the `count` rows of feature `first`, and their (1, count) table positions."""
        table, one = self.table, slice(first, first + 1)
        rows, targets = self._points(one)
        present = None
        if count < table.y.rows:
            present = self._present(rows, rows.points[0], self._shared_weights(rows))
        if count < self.usable_rows:
            present = self._present(rows, self._by_feature(table.y, one, rows), self._own_weights(one, rows))
        arranged = self._arrange(one, rows, targets, self._shared_weights(rows), present, np.array([count]))
        if arranged.kept is None or rows.order is None:
            return arranged, rows.order if arranged.kept is None else arranged.kept
        return arranged, gather(rows.order, arranged.kept)

    def read_shared(
        self, features: Index, order: Array | None, targets: Sorted, group: Group
    ) -> tuple[Block, Array | None]:
        """A (1, n, k) block and, if the group's gaps are unknown, which features turn out to have some."""
        table, context, xp = self.table, self._context, self._context.xp
        if group.engine.reads_sparse:
            assert isinstance(table.y, SparseColumns)
            stored, with_gaps = table.y.read_sparse(features, order)
            return Block(cast(Array, stored), self._precision, skip_centering=True), with_gaps

        y, gapped = table.y.read(features, context, order), None
        if group.gaps == "unknown" and not context.on_host:
            # Asking now would wait for the device, and a gap spoils only its own feature.
            gapped = ~xp.isfinite(xp.sum(y, axis=(0, 1)))
        elif group.gaps == "unknown" and not np.asarray(is_present(y)).all():
            gapped = np.ones(y.shape[2], bool)
        prior = table.weights.read(features, context, order) if table.weights and table.own_weights else None
        if group.gaps == "as weights":
            present = is_present(y, weights=prior)
            prior = as_floats(present) if prior is None else xp.where(present, prior, 0.0)
            # Any value of the feature's own can stand in for a gap, and keeps its range.
            y = xp.where(present, y, xp.max(xp.where(present, y, -math.inf), axis=1, keepdims=True))
        robust = None if table.robust is None else table.robust.read(features, context, order)
        # One product with L is accurate in float32 once centred, and in float64 as it is.
        one_product = group.work.one_matrix and group.work.plain_fit
        block = Block(
            y if one_product else as_floats(y),
            self._precision,
            relative_weights(prior)[0],
            robust,
            skip_centering=(one_product and not table.single) or group.gaps == "left in",
            upstream=table.upstream.read(features, context, targets.order) if table.upstream else None,
            has_gaps=group.gaps == "as weights",
        )
        return block, gapped

    # Features with a geometry each

    def read_own(self, features: Index, counts: HostArray) -> tuple[Arranged, Block]:
        """The geometries of features with these `counts` of rows, and their (g, n, 1) block."""
        table = self.table
        rows, targets = self._points(features)
        y, weights = as_floats(self._by_feature(table.y, features, rows)), self._own_weights(features, rows)
        present = self._present(rows, y, weights) if counts.min() < table.y.rows else None
        arranged = self._arrange(features, rows, targets, weights, present, counts)

        def column(values: Array) -> Array:
            return (values if arranged.kept is None else gather(values, arranged.kept))[..., None]

        robust = None if table.robust is None else column(self._by_feature(table.robust, features, rows))
        upstream = self._by_feature(table.upstream, features, targets)[..., None] if table.upstream else None
        return arranged, Block(column(y), self._precision, robust=robust, upstream=upstream)

    def write(
        self,
        result: Result,
        length: Length,
        features: Index,
        values: Array,
        arranged: Arranged,
        absent: float,
    ) -> None:
        """Store an output in the table's order."""
        if isinstance(length, int):
            result.write(features, values, None)
            return
        if length == "rows" and arranged.kept is not None:
            values = scatter(values, arranged.kept, self.table.y.rows, absent)
        points = arranged.rows if length == "rows" else arranged.targets
        if points.known is not None:
            values = self._context.xp.where(points.known[..., None], values, absent)
        result.write(features, values, points.order)

    def _points(self, features: Index) -> tuple[Sorted, Sorted]:
        """The rows and the targets of `features`; the same object if there is no `at`."""

        def own(columns: Columns) -> Sorted:
            points = contiguous(columns.read(features, self._context)[0, ...].mT)
            return sort_points((points,), self._method, look=self._context.on_host)

        rows = self._rows or own(self.table.x)
        return rows, rows if self.table.at is None else self._targets or own(self.table.at)

    def _by_feature(self, columns: Columns, features: Index, rows: Sorted) -> Array:
        """A (features, n) block in sorted order."""
        if rows.order is None or rows.order.shape[0] == 1:
            return contiguous(columns.read(features, self._context, rows.order)[0, ...].mT)
        return gather(columns.read(features, self._context)[0, ...].mT, rows.order)

    def _shared_weights(self, rows: Sorted) -> Array | None:
        return (
            self._weights
            if self._weights is None or rows.order is None
            else gather(self._weights, rows.order)
        )

    def _own_weights(self, features: Index, rows: Sorted) -> Array | None:
        """The sorted weights of `features`, which may be the shared ones."""
        if self.table.weights is not None and self.table.own_weights:
            return self._by_feature(self.table.weights, features, rows)
        return self._shared_weights(rows)

    @staticmethod
    def _present(rows: Sorted, y: Array, weights: Array | None) -> Array:
        present = is_present(y, weights=weights)
        return present if rows.known is None else present & rows.known

    def _arrange(
        self,
        features: Index,
        rows: Sorted,
        targets: Sorted,
        weights: Array | None,
        present: Array | None,
        counts: HostArray,
    ) -> Arranged:
        xp, groups = self._context.xp, len(counts)

        def for_each(array: Array) -> Array:
            return array if array.shape[0] == groups else xp.broadcast_to(array, (groups, array.shape[1]))

        x, widths = tuple(map(for_each, rows.points)), self._widths[features]
        weights = None if weights is None else for_each(weights)
        if present is None:
            geometry, kept = Geometry.of(self._method, x, widths, weights), None
        else:
            geometry, kept = without_absent_rows(self._method, x, widths, weights, present, counts)
            geometry = geometry._replace(
                extent=bounding_box(x), rows_among_targets=kept if targets is rows else None
            )
        if rows.turns is not None:
            geometry = geometry._replace(
                turns=for_each(rows.turns) if kept is None else gather(rows.turns, kept)
            )
        if targets is not rows or kept is not None:
            geometry = geometry._replace(at=tuple(map(for_each, targets.points)))
        return Arranged(geometry, rows, targets, kept)
