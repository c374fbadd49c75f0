"""Fits that are linear in a SciPy sparse y, in time proportional to its stored values."""

import math
from functools import partial
from typing import Any

import numpy as np

from .._backend.arrays import Array, gather, slices
from .._backend.device import place_for
from .._core.engine import Job
from .._core.method import Method
from .._core.operators import operator_rows
from .._core.smoother import Block, Smoother
from .._core.tile import Tile
from .._core.tiled import TiledEngine
from .._data.columns import Result
from .._data.sparse import SparseColumns, stored_bytes
from .._data.table import Table
from .._scatter.apart import smooth_apart
from .._scatter.choose import Work
from .._scatter.layout import Layout
from .._scatter.run import MOST_TERMS, smooth_table
from .._scatter.survey import survey

# Nanoseconds per target for a stored value in a sparse product and a cell in a dense one,
# and to make a cell dense.
SPARSE_PAIR, DENSE_PAIR, DENSE_CELL = 0.22, 0.023, 0.25
# A run of rows this long repays adding up its sums, yet reaches few more targets than one row does.
STORED_PER_FEATURE = 64


def is_product(table: Table, method: Method, span: Array, share: float) -> bool:
    """Whether y is sparse on the host, and is best multiplied by one operator as it is."""
    return (
        isinstance(table.y, SparseColumns)
        and isinstance(table.y.array, np.ndarray)
        and not (table.paired or table.own_weights or method.iterations)
        and method.terms <= MOST_TERMS
        and table.y.count * table.targets > 0
        and bool((span == span[0]).all())
        and Work(method, table.y.rows, table.targets, share).shares_windows(len(span), False, len(span))
        and _beats_dense_blocks(table.y.matrix, table.targets, share, table.single)
    )


def _beats_dense_blocks(matrix: Any, targets: int, share: float, single: bool) -> bool:
    """Compare rough nanoseconds per feature. Dense blocks write less, and can multiply in float32."""
    rows, stored, reached = matrix.shape[0], matrix.nnz / matrix.shape[1], targets * min(share, 1) + 16
    dense = rows * reached * DENSE_PAIR
    by_product = 7 * targets + 8 * stored + min(stored * reached * SPARSE_PAIR, 1.3 * dense)
    return bool(by_product < targets + 3 * rows + 20 * stored + dense / (1 + single))


def smooth_by_product(table: Table, method: Method, span: Array, share: float, device: str) -> Array:
    assert isinstance(table.y, SparseColumns)
    matrix, work = table.y.matrix, Work(method, table.y.rows, table.targets, share)
    # A GPU would be sent dense blocks, so it is used only if it is asked for.
    with place_for(table.y.array, device, 0.0, math.inf) as context:
        if not context.on_host:
            return smooth_table(table, method, span, share, device)
        result = Result(table.y, table.axis, table.targets, table.single, context)
        layout = Layout(table, method, span, context, result)
        # A gap spoils the product for its own feature only, which is then fitted again by itself.
        gapped = np.arange(table.y.count)
        if layout.usable_count:
            _multiply(layout, work, matrix)
            gapped = _features_with_gaps(matrix)
        if gapped.size:
            smooth_apart(layout, work, gapped, survey(layout, gapped).count)
        return result.finished()


def _features_with_gaps(matrix: Any) -> Array:
    if matrix.dtype.kind != "f" or np.isfinite(matrix.data.sum()):
        return np.zeros(0, int)
    return np.flatnonzero(~np.isfinite(np.ones(matrix.shape[0], matrix.dtype) @ matrix))


def _multiply(layout: Layout, work: Work, matrix: Any) -> None:
    features, first = matrix.shape[1], slice(0, 1)
    context = layout.context.for_work(
        1e-9 * SPARSE_PAIR * matrix.nnz * (1 + work.targets * min(work.share, 1))
    )
    rows, targets = layout.points(first)
    count = np.array([layout.usable_count])
    sample, kept = layout.sample(rows, rows.points[0], layout.shared_weights(rows), count, first)
    order = np.arange(matrix.shape[0])[None] if rows.order is None else rows.order
    order = order if kept is None else gather(order, kept)
    job = Job(sample, targets.points, layout.method, context, features)
    smoother = Smoother(job, partial(_SparseEngine, matrix, order[0]))

    def smooth_block(block: slice) -> None:
        numbers = np.arange(block.start, block.stop, dtype=np.float64)[None, None]
        layout.write(block, smoother(Block(numbers, layout.precision, as_it_is=True)).values, targets)

    # Half the memory is for sums. CSR rows are gathered in place, but a block of columns is a copy.
    sums_bytes = 2 * 3 * 8 * work.targets
    if matrix.format == "csr" and features * sums_bytes <= context.memory:
        smooth_block(slice(0, features))
    else:
        width = context.batch(sums_bytes + 6 * stored_bytes(matrix) / features, math.inf)
        context.map(smooth_block, slices(features, width))


class _SparseEngine(TiledEngine):
    """Reads the columns of `matrix` whose numbers y holds, with rows in `order`. Sums are in float64."""

    def __init__(self, matrix: Any, order: Array, job: Job) -> None:
        super().__init__(job)
        self._matrix, self._rows = matrix, order

    def _by_operators(self, y: Array, robust: Array | None) -> list[Array]:
        job, matrix, first = self._job, self._matrix, int(y[0, 0, 0])
        matrix = (matrix if y.shape[2] == matrix.shape[1] else matrix[:, first : first + y.shape[2]]).tocsr()
        outputs = np.zeros((1 + job.slopes, 1, self._at[0].shape[1], matrix.shape[1]))
        stored = np.diff(matrix.indptr)
        most = job.context.batch(8 * 24, STORED_PER_FEATURE * max(matrix.shape[1], 2**12))

        def build(tile: Tile) -> list[Array]:
            return operator_rows(self._weigh(tile), job.method.degree, job.slopes)

        def multiply(tile: Tile) -> None:
            rows, operators = (
                self._rows[tile.rows].reshape(-1),
                self._remembered("operators", tile, build, len(outputs)),
            )
            cuts = np.flatnonzero(np.diff(np.cumsum(stored[rows]) // most)) + 1
            for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True):
                run = matrix[rows[start:stop]]
                for output, operator in zip(outputs, operators, strict=True):
                    self._add_product(output[0, tile.targets], operator[0, :, start:stop], run)

        self._each_tile(multiply)
        return list(outputs)

    def _add_product(self, sums: Array, operator: Array, run: Any) -> None:
        # NaN, the mark of an empty window, must reach features that store nothing.
        sums[np.isnan(operator).any(axis=1)] = np.nan
        reached = np.flatnonzero(operator.any(axis=1))
        if not reached.size:
            return
        targets = slice(reached[0], reached[-1] + 1)
        sums, operator, cells = sums[targets], operator[targets], run.shape[0] * run.shape[1]
        if run.nnz * len(sums) * SPARSE_PAIR < cells * (DENSE_CELL + len(sums) * DENSE_PAIR):
            sums += operator @ run
            return
        for part in slices(run.shape[0], self._job.context.batch(8 * 8 * run.shape[1], 256)):
            sums += operator[:, part] @ run[part].astype(np.float64, copy=False).toarray()
