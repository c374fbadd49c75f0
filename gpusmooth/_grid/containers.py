"""Grids that are not one dense, even array: sparse ones, and those whose coordinates are uneven."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend.arrays import ALL, Array, HostArray, empty, namespace, slices
from .._backend.context import Context
from .._backend.cuda import own_card
from .._config import host_memory
from .._data.arrays import is_single_precision, loaded
from .._data.kinds import is_dask
from .._data.sparse import compressed, placeholder, positions_on_device_of
from .run import GridFilter

# Steps that agree this well, relatively, are even: the result then moves by less than its own rounding.
EVEN = 1e-10


def by_slabs(grid: GridFilter, matrix: Any, context: Context) -> Array:
    """Filter a sparse grid in dense slabs of rows or columns, each with a halo of the filter's radius."""
    with own_card(matrix):
        matrix = compressed(matrix)
    axis = int(matrix.format == "csc")
    cells, radius = matrix.shape[axis], grid.radii(matrix).get(axis, 0)
    # A slab and its result take a quarter of the budget, and leave the rest to the filter.
    fitting = host_memory() // (4 * 2 * 8 * max(matrix.shape[1 - axis], 1))
    parts = slices(cells, max(fitting - 2 * radius, 2 * radius, 1))
    if len(parts) <= 1:
        return grid.smooth(loaded(matrix), context)
    with own_card(matrix):
        result = empty(matrix.shape, placeholder(matrix))
    for part in parts:
        low, high = part.start - radius, part.stop + radius
        low, high = (low, high) if axis in grid.wrapped_axes() else (max(low, 0), min(high, cells))
        lines = positions_on_device_of(np.arange(low, high) % cells, matrix)
        with own_card(matrix):
            dense = (matrix[:, lines] if axis else matrix[lines]).toarray()
        slab, before = grid.smooth(dense, context), (ALL,) * axis
        with own_card(slab):
            result[(*before, part)] = slab[(*before, slice(part.start - low, part.stop - low))]
    return result


def even_step(positions: HostArray, stored: Any) -> float | None:
    """The distance between cells, or None if it varies by more than the rounding of dtype `stored`."""
    if len(positions) < 2:
        return 1.0
    step = abs(positions[-1] - positions[0]) / (len(positions) - 1)
    rounding = 2 * np.finfo(stored).eps * np.abs(positions).max() if stored.kind == "f" else 0.0
    error = np.abs(positions - np.linspace(positions[0], positions[-1], len(positions))).max()
    # Rounding is no excuse for a skipped or repeated cell.
    return float(step) if step > 0 and error <= min(max(EVEN * step, rounding), 0.1 * step) else None


def renormalized(y: Any, filters: list[Callable[[Array], Array]]) -> Any:
    """Apply weighted means, one per axis, so that gaps share out their weight over all axes at once."""
    if len(filters) == 1:
        return filters[0](y)
    y = y if is_dask(y) else loaded(y)
    xp = namespace(y)
    present = xp.isfinite(y)

    def smooth(values: Array) -> Array:
        for one_axis in filters:
            values = one_axis(values)
        return values

    if isinstance(y, np.ndarray) and xp.all(present):
        return smooth(y)
    weight = smooth(xp.astype(present, xp.float32 if is_single_precision(y) else xp.float64))
    return smooth(xp.where(present, y, 0)) / xp.where(weight > 0, weight, math.nan)
