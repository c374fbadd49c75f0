"""Grids whose coordinates give the spacing, and may be uneven."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend.arrays import Array, namespace
from .._data.arrays import is_single_precision, loaded
from .._data.kinds import is_dask

# Steps that agree this well, relatively, are even: the result then moves by less than its own rounding.
EVEN = 1e-10


def even_step(positions: Array, stored: Any) -> float | None:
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

    if isinstance(y, np.ndarray) and present.all():
        return smooth(y)
    weight = smooth(xp.astype(present, xp.float32 if is_single_precision(y) else xp.float64))
    return smooth(xp.where(present, y, 0)) / xp.where(weight > 0, weight, math.nan)
