"""Fits that are linear in a SciPy sparse y, in time proportional to its stored values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, slices
from .._backend.context import Context
from .._data.sparse import SparseBlock
from .._local.geometry import Fit
from .matrix import SmootherMatrix
from .protocol import Blocking, Workload
from .tiles import SharedTiles, tile_rows
from .tiling import Stack


class SparseProducts(SmootherMatrix):
    """Multiplies the tiles of L by a `_data.sparse.SparseBlock`. Sums are in float64."""

    name = "sparse_products"
    shared = True
    reads_sparse = True
    options = ("min_bandwidth",)

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.sparsity is not None and work.device == "cpu" and work.one_matrix

    @staticmethod
    def seconds(work: Workload) -> float:
        assert work.sparsity is not None
        stored = work.sparsity.stored
        pairs = work.local_fits * tile_rows(work)
        # Where the rows are full, `_add_product` makes them dense, at a third more than dense blocks cost.
        pair_ns = min(stored / work.rows * tuning.SPARSE_PAIR_NS, 1.3 * tuning.PRODUCT_PAIR_NS)
        feature_ns = work.targets * tuning.SPARSE_CELL_NS + stored * tuning.SPARSE_STORED_NS + pairs * pair_ns
        return SharedTiles.seconds(work._replace(features=0)) + 1e-9 * work.features * feature_ns

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        """Half the memory is for sums. CSR rows are gathered in place, but a block of columns is a copy."""
        assert work.sparsity is not None
        sums_bytes = 2 * 3 * 8 * work.targets
        if not work.plain_fit:
            # A band holds its fit at some of the rows, and a few arrays like the stored values.
            feature_bytes = sums_bytes + 4 * work.rows + 12 * work.sparsity.stored_bytes
            return Blocking(
                min(context.batch(feature_bytes, math.inf), -(-work.features // context.threads)),
                parallel=True,
            )
        if work.sparsity.by_rows and work.features * sums_bytes <= context.memory:
            return Blocking(work.features, parallel=False)
        return Blocking(context.batch(sums_bytes + 6 * work.sparsity.stored_bytes, math.inf), parallel=True)

    def fit(
        self,
        y: Any,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        def entries_of(stack: Stack) -> list[HostArray]:
            fit = self.entries(stack, np.float64, slopes=slopes)
            return [block for output in fit if output is not None for block in np.asarray(output)]

        sums = self._products(y, entries_of, 1 + slopes * len(self.geometry.x))
        return Fit(sums[:1], sums[1:] if slopes else None).map(self.tiling.from_tile_order)

    def fit_variance(self, variances: Any) -> tuple[Array, Array]:
        if not isinstance(variances, SparseBlock):
            return super().fit_variance(variances)
        freedom: HostArray = np.empty((*self.geometry.at[0].shape, 1))

        def entries_of(stack: Stack) -> list[HostArray]:
            ((shares, freedom[:, stack.tile.targets]),) = self._shares_and_freedom(stack, np.float64)
            return list(np.asarray(shares))

        sums = self._products(variances, entries_of, 1)
        return self.tiling.from_tile_order(sums), self.tiling.from_tile_order(freedom)

    def _products(
        self, y: SparseBlock, entries_of: Callable[[Stack], list[HostArray]], count: int
    ) -> HostArray:
        """(count, m, k), for that many (t, r) matrices in each tile."""
        matrix, row_order = y.matrix, y.row_order
        sums = np.zeros((count, self.geometry.at[0].shape[1], matrix.shape[1]))
        stored = np.diff(matrix.indptr)
        # A run of rows this long repays adding up its sums, yet reaches few more targets than one row does.
        most = self.context.batch(8 * 24, tuning.SPARSE_RUN_STORED * max(matrix.shape[1], 2**12))

        def multiply(stack: Stack) -> None:
            targets, rows = stack.tile.targets, row_order[stack.tile.rows].reshape(-1)
            entries = entries_of(stack)
            cuts = np.flatnonzero(np.diff(np.cumsum(stored[rows]) // most)) + 1
            for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True):
                run = matrix[rows[start:stop]]
                for total, block in zip(sums, entries, strict=True):
                    self._add_product(total[targets], block[:, start:stop], run)

        for stacks, share in self.tiling.batches():
            self.context.map(multiply, stacks, share)
        return sums

    def _add_product(self, sums: HostArray, entries: HostArray, run: Any) -> None:
        """Add (t, r) entries of L times a CSR `run` of r rows to the (t, k) sums."""
        # NaN, the mark of an empty window, must reach features that store nothing.
        sums[np.isnan(entries).any(axis=1)] = np.nan
        reached = np.flatnonzero(entries.any(axis=1))
        if not reached.size:
            return
        sums = sums[reached[0] : reached[-1] + 1]
        entries = entries[reached[0] : reached[-1] + 1]
        dense_ns = math.prod(run.shape) * (tuning.DENSIFY_CELL_NS + len(sums) * tuning.PRODUCT_PAIR_NS)
        if run.nnz * len(sums) * tuning.SPARSE_PAIR_NS < dense_ns:
            sums += entries @ run
            return
        for part in slices(run.shape[0], self.context.batch(8 * 8 * run.shape[1], 256)):
            sums += entries[:, part] @ run[part].astype(np.float64, copy=False).toarray()
