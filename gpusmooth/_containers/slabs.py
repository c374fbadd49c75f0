"""Filtering a sparse grid without making all of it dense at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend.arrays import ALL, Array, empty, slices
from .._backend.device import HOST_MEMORY
from .._config import settings
from .._data.sparse import compressed, positions_beside


def by_slabs(smooth: Callable[[Array], Array], matrix: Any, radii: dict[int, int], wrap: bool) -> Array:
    """Filter a sparse grid in dense slabs of rows or columns, each with a halo of the filter's radius."""
    matrix = compressed(matrix)
    axis = int(matrix.format == "csc")
    cells, radius = matrix.shape[axis], radii.get(axis, 0)
    # A slab and its result take a quarter of the budget, and leave the rest to the filter.
    fitting = (settings.get().memory or HOST_MEMORY) // (4 * 2 * 8 * max(matrix.shape[1 - axis], 1))
    parts = slices(cells, max(fitting - 2 * radius, 2 * radius, 1))
    if len(parts) <= 1:
        return smooth(matrix.toarray())
    result = None
    for part in parts:
        low, high = part.start - radius, part.stop + radius
        low, high = (low, high) if wrap else (max(low, 0), min(high, cells))
        lines = positions_beside(np.arange(low, high) % cells, matrix)
        slab = smooth((matrix[:, lines] if axis else matrix[lines]).toarray())
        result = empty(matrix.shape, slab) if result is None else result
        before = (ALL,) * axis
        result[(*before, part)] = slab[(*before, slice(part.start - low, part.stop - low))]
    return result
