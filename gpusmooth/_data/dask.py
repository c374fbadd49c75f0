"""Dask arrays: each chunk is an ordinary call, and Dask does all the scheduling."""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, namespace
from .._backend.cuda import own_card
from .._backend.threads import on_one_core
from .._config import Settings, settings
from .arrays import is_single_precision, to_type_of
from .kinds import is_dask, is_sparse
from .table import Table


def gpusmooth_chunk(chosen: Settings, chunks: int, function: Callable[..., Array], *arguments: Any) -> Array:
    """Smooth one of `chunks`, with the settings of the call that planned it, which no worker's thread has.

    Dask names its tasks after this function.
    """
    context = copy_context()
    context.run(settings.set, replace(chosen, progress=False))
    # Where Dask's threads fill the cores, ours and those of BLAS would only get in their way.
    crowded = 2 * chunks > CPU_COUNT and threading.current_thread() is not threading.main_thread()
    with on_one_core() if crowded else nullcontext():
        return context.run(function, *arguments)


def _meta(y: Any) -> Array:
    """An empty chunk of the result, by which Dask knows its type."""
    example = y._meta.data if is_sparse(y._meta) else y._meta
    dtype = np.float32 if is_single_precision(y) else np.float64
    empty = namespace(example).empty((0,) * y.ndim, dtype=dtype)
    return to_type_of(empty, example) if np.ma.isMaskedArray(example) else empty


def _rechunked(array: Any, chunks: Any, **options: Any) -> Any:
    # The exchange between workers that Dask prefers on a cluster is written for plain NumPy chunks.
    return array.rechunk(chunks, method=None if type(array._meta) is np.ndarray else "tasks", **options)


def _with_whole_axes(y: Any, axes: list[int], growth: float = 1.0, fewest_cells: int = 0) -> Any:
    """Join the chunks along `axes`. Cut the others anew if a chunk or its result would be badly sized."""
    limit = max(parse_bytes(dask.config.get("array.chunk-size")), y.itemsize * math.prod(y.chunksize))
    most = int(limit / max(growth, 1.0)) // y.itemsize
    cells = math.prod(y.shape[axis] if axis in axes else size for axis, size in enumerate(y.chunksize))
    wanted = min(max(cells, 2 * fewest_cells if cells < fewest_cells else 0), most)
    chunks = {axis: -1 if axis in axes else None if wanted == cells else "auto" for axis in range(y.ndim)}
    return _rechunked(y, chunks, block_size_limit=limit if wanted == cells else wanted * y.itemsize)


def _smooth_chunk(
    smooth: Callable[..., Array],
    table_of: Callable[..., Table],
    x: Any,
    y: Any,
    at: Any,
    weights: Any,
    totals: Any,
    widths: HostArray | None,
) -> Array:
    table = table_of(x, y, at, weights, totals=totals)
    if widths is not None:
        widths = np.full(table.fits, np.moveaxis(widths, table.axis % widths.ndim, 0).reshape(-1))
    return smooth(table, widths)


def over_features(smooth: Callable[..., Array], table: Table, widths: HostArray | None) -> Any:
    """Plan ``smooth(table, widths)`` for chunks that each hold all the rows of some features."""
    x, y, at, weights, totals = table.arrays
    leading = () if table.groups is None or at is None else (len(table.groups.sizes),)
    axis = table.axis
    growth = math.prod(leading) * table.targets / table.y.rows
    y = _with_whole_axes(y, [axis], growth, tuning.DASK_CHUNK_FEATURES * table.y.rows)

    def chunks(rows: int) -> tuple[tuple[int, ...], ...]:
        return (*y.chunks[:axis], (rows,), *y.chunks[axis + 1 :])

    def split(array: Any) -> Any:
        """Cut an array that has features of its own where y is cut."""
        wanted = chunks(array.shape[axis])
        if is_dask(array):
            return _rechunked(array, wanted)
        # Hashing a whole table to name it would take longer than smoothing it.
        with own_card(array):
            array = array.tocsc() if is_sparse(array) else array
            return da.from_array(array, wanted, name=False, asarray=False)

    if widths is not None and (widths != widths[:1]).any():
        widths = split(np.moveaxis(widths.reshape(-1, *table.y.feature_shape), 0, axis))
    elif widths is not None:
        widths = widths[:1]
    table_of = partial(Table, paired=table.labels.paired, axis=axis, groups=table.groups, family=table.family)
    return da.map_blocks(
        partial(gpusmooth_chunk, settings.get(), y.npartitions, partial(_smooth_chunk, smooth, table_of)),
        split(x) if table.paired else x,
        y,
        split(at) if table.own_targets else at,
        *(array if array is None or array.ndim == 1 else split(array) for array in (weights, totals)),
        widths,
        chunks=(*((size,) for size in leading), *chunks(table.targets)),
        new_axis=[0] if leading else None,
        meta=_meta(y),
    )


def cell_by_cell(function: Callable[[Array, Array], Array], y: Any, other: Any) -> Any:
    """Plan ``function(y, other)`` on chunks. `other` has y's dimensions, and broadcasts against it."""
    chunks = [own if size != 1 else (1,) for own, size in zip(y.chunks, other.shape, strict=True)]
    if is_dask(other):
        other = _rechunked(other, tuple(chunks))
    else:
        other = da.from_array(other, tuple(chunks), name=False, asarray=False)
    return da.map_blocks(function, y, other, chunks=y.chunks, meta=_meta(y))


def with_halos(smooth: Callable[[Array], Array], y: Any, radii: dict[int, int], wrapped: list[int]) -> Any:
    """Plan a filter on chunks that each borrow `radii` cells from their neighbours."""
    # Where a halo would cover most of an axis, the edge rule needs all of it anyway.
    whole = [axis for axis, radius in radii.items() if 2 * radius >= y.shape[axis] - 1]
    y = _with_whole_axes(y, whole)
    # Chunks much thinner than their halos would spend their time on the halos.
    thin = {axis: 2 * radius for axis, radius in radii.items() if axis not in whole}
    y = _rechunked(
        y, {axis: da.overlap.ensure_minimum_chunksize(size, y.chunks[axis]) for axis, size in thin.items()}
    )
    depth = {axis: radii.get(axis, 0) if y.numblocks[axis] > 1 else 0 for axis in range(y.ndim)}
    return da.map_overlap(
        partial(gpusmooth_chunk, settings.get(), y.npartitions, smooth),
        y,
        depth=depth,
        boundary={axis: "periodic" if axis in wrapped else "none" for axis in range(y.ndim)},
        meta=_meta(y),
    )
