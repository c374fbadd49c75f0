"""In several predictors, L applied to all features at once, straight from the table into the result.

Blocks of features would each be copied several times and, if L is too large to keep, work it out anew.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import HostArray, slices
from .._backend.context import Context
from .._data.columns import Result
from .._data.sparse import SparseColumns
from .._data.table import Table
from .._engines.matrix import SmootherMatrix
from .._engines.neighborhoods import SparseNeighborhoods, stays_sparse
from .._engines.tiling import Stack
from .._local.smoother import prepared
from .blocks import Arranged
from .groups import Group


def fit_in_place(
    table: Table, arranged: Arranged, group: Group, result: Result, context: Context
) -> HostArray | None:
    """Return the features that are left undone, or None if this is not the way and nothing was done."""
    work = group.work
    if work.method.predictors == 1 or work.method.interpolate or not context.on_host:
        return None
    whole_table = group.gaps == "unknown" and arranged.kept is None and arranged.targets.known is None
    if not whole_table or work.features == 1 or result.view.ndim != 2:
        return None
    y: Any
    if isinstance(table.y, SparseColumns):
        if not (
            group.engine is SparseNeighborhoods and stays_sparse(work) and table.y.matrix.format == "csr"
        ):
            return None
        block, unfit = table.y.read_sparse(slice(0, work.features), None)
        y = block.matrix
    else:
        y = table.y.view
        if not (type(y) is np.ndarray and y.ndim == 2 and y.flags.c_contiguous):
            return None
        if not np.may_share_memory(table.y.read(slice(0, 1), context), y):
            return None  # reading converts it
        unfit = _needs_preparing(y, context)
    undone = group.features[:0] if unfit is None else np.flatnonzero(unfit)
    if 2 * len(undone) > work.features or y.dtype != result.view.dtype:
        return None
    geometry, outside = prepared(arranged.geometry)
    matrix = group.engine(work, context, geometry)
    if isinstance(matrix, SparseNeighborhoods):
        matrix.fit_into(y, result.view)
    else:
        for stacks, share in matrix.tiling.batches():
            context.map(partial(_multiply_tile, matrix, y, result.view), stacks, share)
    if outside is not None and work.method.extrapolate == "nan":
        result.view[np.asarray(outside)[0, :, 0]] = math.nan
    return undone


def _multiply_tile(matrix: SmootherMatrix, y: HostArray, out: Any, stack: Stack) -> None:
    entries = np.asarray(matrix.regress()(stack.tile).fit(None).values[0, ...], y.dtype)
    targets, rows = matrix.tiling.original_targets(stack.tile.targets), stack.tile.rows
    if isinstance(rows, slice) and isinstance(targets, slice):
        np.matmul(entries, y[rows], out=out[targets])
        return
    width = min(tuning.IN_PLACE_COLUMNS, tuning.IN_PLACE_CELLS // len(entries) + 1, y.shape[1])
    for columns in slices(y.shape[1], width):
        if isinstance(rows, slice):
            out[targets, columns] = entries @ y[rows, columns]
        else:
            runs = slices(len(rows), tuning.IN_PLACE_CELLS // width)
            out[targets, columns] = sum(entries[:, run] @ y[rows[run], columns] for run in runs)


def _needs_preparing(y: HostArray, context: Context) -> HostArray:
    """Which columns have gaps or, in float32, would lose over a bit if their offset were not taken off."""

    if y.dtype == np.float64:
        # A product with ones would leave BLAS's threads spinning beside ours.
        return np.asarray(~np.isfinite(y.sum(axis=0)))

    def ends(rows: slice) -> tuple[HostArray, HostArray]:
        return y[rows].min(axis=0), y[rows].max(axis=0)

    step = max(4 * tuning.BLOCK_CELLS // y.shape[1], tuning.BLOCK_COLUMNS)
    found = np.array(context.map(ends, slices(len(y), step), 0.0))
    low = found[:, 0].min(axis=0)
    high = found[:, 1].max(axis=0)
    far = np.maximum(low, -high) > high - low
    return np.asarray(far | ~np.isfinite(high - low))
