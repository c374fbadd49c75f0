"""Narrow windows in several predictors: L as a sparse matrix, with entries for each target's nearest rows.

Each target, with a few more rows than its window should hold, is a geometry of its own to the generic
pipeline. If the window turns out to reach as far as the rows that were left out, it is given more.
"""

import math
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, slices
from .._backend.context import Context
from .._local.geometry import Fit, Geometry, Tile, part_of_box
from .._local.pipeline import TopK, local_regression
from .matrix import SmootherMatrix
from .nearest import nearest_rows
from .protocol import Blocking, Workload
from .tiling import Stack

# The share by which the nearest row that is left out must clear a window, for rounding and for ties.
CLEARANCE = 1e-5


class SparseNeighborhoods(SmootherMatrix):
    name = "sparse_neighborhoods"
    shared = True

    @staticmethod
    def supports(work: Workload) -> bool:
        return (
            work.device == "cpu"
            and work.method.predictors > 1
            and work.one_matrix
            and work.plain_fit
            and not work.method.interpolate
        )

    @staticmethod
    def seconds(work: Workload) -> float:
        method, k = work.method, _first_guess(work)
        if method.predictors <= tuning.MOST_TREE_PREDICTORS:
            search_ns = k * tuning.TREE_NEIGHBOR_NS * 1.25 ** (method.predictors - 2)
        elif method.adaptive and method.kernel.compact:
            search_ns = work.rows * (
                tuning.PRODUCT_SEARCH_PAIR_NS + tuning.PRODUCT_PAIR_NS * method.predictors
            )
        else:
            return math.inf  # in many dimensions, a radius holds either no rows or most
        entry_ns = tuning.NEIGHBOR_NS * (method.predictors + method.terms**2 / 2)
        product_ns = k * tuning.NEIGHBOR_PRODUCT_NS / (2 if work.float32 else 1)
        feature_ns = work.targets * product_ns + work.cells_ns + work.densify_ns
        geometry_ns = tuning.NEIGHBORHOODS_SETUP_NS + work.targets * (search_ns + k * entry_ns)
        return 1e-9 * (geometry_ns + work.features * feature_ns)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        """Half the memory is for a block, its copy without offsets, and its result."""
        feature_bytes = 2 * 3 * (4 if work.float32 else 8) * work.longest
        return Blocking(context.batch(feature_bytes, math.inf), parallel=True)

    def __init__(self, work: Workload, context: Context, geometry: Geometry, passes: int = 1) -> None:
        super().__init__(work, context, geometry, passes)
        x = np.stack([axis[0, :] for axis in geometry.x], axis=1)
        self._at = x if geometry.at is geometry.x else np.stack([axis[0, :] for axis in geometry.at], axis=1)
        self._search = nearest_rows(x)
        self._order = self._search.order(self._at)
        self._calls = count()

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        """Without the leverage."""
        columns, order = np.ascontiguousarray(y[0, ...]), self._order
        values = np.empty((1, len(order), y.shape[2]), columns.dtype)
        k = _first_guess(self.work)

        def multiply(part: slice) -> None:
            stack = Stack.of(Tile(part, slice(k)), 1, k)
            for targets, matrix in self._remembered(
                "rows", stack, 1, partial(self._rows_of_l, order[part], y.dtype)
            ):
                values[0, targets] = matrix @ columns

        # Threads with other columns start elsewhere, so that they share the making of L instead of waiting.
        parts = slices(len(order), self._targets_at_once(k))
        start = next(self._calls) * len(parts) // self.context.threads % len(parts)
        self.context.map(multiply, parts[start:] + parts[:start])
        return Fit(values)

    def _targets_at_once(self, k: int) -> int:
        method = self.geometry.method
        pair_bytes = 4 * 8 * (6 + 3 * method.predictors + method.terms**2)
        return max(self.context.batch(pair_bytes, tuning.NEIGHBOR_PAIRS) // k, 1)

    def _rows_of_l(self, targets: HostArray, dtype: Any) -> list[tuple[HostArray, Any]]:
        """CSR matrices, each with the targets whose rows it holds."""
        from scipy.sparse import csr_array

        geometry, first = self.geometry, _first_guess(self.work)
        rows = int(geometry.counts[0])
        fewest = int(geometry.neighbors[0]) if geometry.method.adaptive else 0
        found = []
        pending = [(targets, max(first, fewest))]
        while pending:
            targets, k = pending.pop()
            if k < rows:
                nearest, bounds = self._search.find(self._at[targets], k, precise=k > first)
            else:
                nearest, bounds = np.broadcast_to(np.arange(rows), (len(targets), rows)), None
            entries, reach = self._entries(targets, nearest)
            complete = np.ones(len(targets), bool) if bounds is None else reach * (1 + CLEARANCE) < bounds
            entries = entries[complete]
            used = entries != 0
            starts = np.concatenate([[0], np.cumsum(np.count_nonzero(used, axis=1))]).astype(np.int32)
            stored = (entries[used].astype(dtype), nearest[complete][used].astype(np.int32), starts)
            found.append((targets[complete], csr_array(stored, (len(entries), rows))))
            rest = targets[~complete]
            pending += [(rest[part], 2 * k) for part in slices(len(rest), self._targets_at_once(2 * k))]
        return found

    def _entries(self, targets: HostArray, nearest: HostArray) -> tuple[HostArray, HostArray]:
        """The (t, k) entries of L on those rows, and the distance within which they need every row."""
        whole, size = self.geometry, len(targets)
        each = Geometry(
            whole.method,
            tuple(np.take(axis, nearest) for axis in whole.x),
            tuple(np.take(axis, targets)[:, None] for axis in whole.at),
            np.full(size, nearest.shape[1]),
            whole.widths,
            whole.neighbors,
            weights=None if whole.weights is None else np.take(whole.weights, nearest),
            damped=part_of_box(whole.damped, np.zeros(size, np.int64)),
        )
        regression = local_regression(each, TopK(each), Tile.whole())
        reach = np.asarray(regression.windows.reach)[:, 0]
        if whole.method.adaptive:
            reach = reach / min(whole.method.reach, 1.0)  # a narrow Gaussian still needs its q-th row
        return np.asarray(regression.fit(None).values)[:, 0], reach


def _first_guess(work: Workload) -> int:
    """How many rows to try for each target."""
    method = work.method
    return int(work.window * (1.0 if method.adaptive and method.kernel.compact else 1.2)) + 2
