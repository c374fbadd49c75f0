"""A table on its place: blocks of features in the core's order, and their results back."""

import math

import numpy as np

from .._backend.arrays import Array, Index, contiguous, gather, positions, searchsorted, slices, to_host
from .._backend.context import Context
from .._core.method import Method
from .._core.sample import Sample, compact, full_sample
from .._data.columns import Columns, Result
from .._data.table import Table
from .._data.weights import lowest_weight, positive, refuse_negative
from .arrange import Arranged, arrange
from .task import SMOOTH, Task

# Blocks of this many cells stay in cache through all their passes.
CELLS_IN_CACHE = 2**16
# The host sorts this many points in less time than it takes to ask a device.
FEW_POINTS = 2**14


def blocks_of(features: Array, size: int) -> list[Index]:
    """Cut ascending features into blocks, as slices where possible since those need no copy."""
    parts = (features[part] for part in slices(len(features), size))
    return [slice(int(p[0]), int(p[-1]) + 1) if p[-1] - p[0] < len(p) else p for p in parts]


class Layout:
    def __init__(
        self, table: Table, method: Method, span: Array, context: Context, result: Result, task: Task = SMOOTH
    ) -> None:
        self.table, self.method, self.span, self.context, self._result = table, method, span, context, result
        self._output = task.output
        self.precision = float(np.finfo(np.float32 if table.single else np.float64).eps)
        self.longest = max(table.y.rows, table.targets)
        self._rows = None if table.paired else self._shared_points(table.x)
        self._targets = None if table.at is None or table.own_targets else self._shared_points(table.at)

        xp = context.xp
        # Both are (1, n) in the table's order. A row is usable if it has its shared x and weight.
        self._weights, self.usable = None, None
        if table.weights is not None and not table.own_weights:
            self._weights = table.weights.read(slice(0, 1), context)[..., 0]
            refuse_negative(float(to_host(lowest_weight(self._weights))))
            self.usable = positive(self._weights)
        if self._rows is not None and self._rows.known is not None:
            known = xp.all(xp.isfinite(table.x.read(slice(0, table.x.count), context)), axis=2)
            self.usable = known if self.usable is None else self.usable & known
        self.usable_count = (
            table.y.rows if self.usable is None else int(to_host(xp.count_nonzero(self.usable)))
        )

    def _shared_points(self, columns: Columns) -> Arranged:
        context = self.context
        where = (
            Context(np, "cpu", context.memory)
            if not context.on_host and columns.rows <= FEW_POINTS
            else context
        )
        block = columns.read(slice(0, columns.count), where)
        arranged = arrange(tuple(contiguous(block[..., i]) for i in range(columns.count)))
        if where is context:
            return arranged
        order, known = (None if part is None else context.put(part) for part in arranged[1:])
        return Arranged(tuple(map(context.put, arranged.points)), order, known)

    def points(self, features: Index) -> tuple[Arranged, Arranged]:
        """The rows and the targets of `features`; the same object if there is no `at`."""

        def own(columns: Columns) -> Arranged:
            return arrange(
                (contiguous(columns.read(features, self.context)[0, ...].mT),), self.context.on_host
            )

        rows = self._rows or own(self.table.x)
        return rows, rows if self.table.at is None else self._targets or own(self.table.at)

    def by_feature(self, columns: Columns, features: Index, rows: Arranged) -> Array:
        """A (features, n) block in the arranged order."""
        if rows.order is None or rows.order.shape[0] == 1:
            return contiguous(columns.read(features, self.context, rows.order)[0, ...].mT)
        return gather(columns.read(features, self.context)[0, ...].mT, rows.order)

    def shared_weights(self, rows: Arranged) -> Array | None:
        return (
            self._weights
            if self._weights is None or rows.order is None
            else gather(self._weights, rows.order)
        )

    def weights(self, features: Index, rows: Arranged) -> Array | None:
        """The arranged weights of `features`, their own or the shared ones."""
        if self.table.weights is not None and self.table.own_weights:
            return self.by_feature(self.table.weights, features, rows)
        return self.shared_weights(rows)

    def sample(
        self, rows: Arranged, y: Array, weights: Array | None, count: Array, features: Index
    ) -> tuple[Sample, Array | None]:
        """The `count` present rows of arranged (g, n) `y` and, if any is absent, their places in `rows`."""
        xp, span, x = self.context.xp, self.span[features], rows.points
        if x[0].shape != y.shape:
            x = tuple(xp.broadcast_to(axis, y.shape) for axis in x)
        if weights is not None:
            weights = xp.broadcast_to(weights, y.shape)
        if count.min() == self.table.y.rows:
            return full_sample(x, weights, span, self.method), None
        present = xp.isfinite(y)
        if rows.known is not None:
            present &= rows.known
        if weights is not None:
            present &= positive(weights)
        return compact(x, weights, present, count, span, self.method)

    def write(self, features: Index, values: Array, targets: Arranged, kept: Array | None = None) -> None:
        """Store a task's output. `kept` holds the places of the sample's rows, if any is absent."""
        xp = self.context.xp
        if isinstance(self._output, int):
            self._result.write(features, values, None)
            return
        if self._output == "rows" and kept is not None:
            rows = xp.broadcast_to(positions(self.table.y.rows, kept), (kept.shape[0], self.table.y.rows))
            slots = xp.minimum(searchsorted(kept, rows), kept.shape[1] - 1)
            values = xp.where((gather(kept, slots) == rows)[..., None], gather(values, slots), math.nan)
        if targets.known is not None:
            values = xp.where(targets.known[..., None], values, math.nan)
        self._result.write(features, values, targets.order)
