"""Smoothing within a mask: the cells outside it are gaps on the way in, and NaN on the way out."""

import math
from typing import Any

import array_api_compat as compat
import numpy as np

from .._backend.arrays import Array, HostArray, namespace, to_device_of, to_host
from .._backend.cuda import own_card
from .._data.arrays import as_array, as_floats, is_single_precision, loaded, to_type_of
from .._data.kinds import is_dask
from .._data.labels import Labels


def read_mask(labels: Labels, mask: Any, chosen: list[int], smoothed: list[int]) -> Any:
    """An array that broadcasts against y, on the host or lazy.

    The mask may cover all axes, the `chosen` ones, or those of them that are `smoothed` by a width above 0.
    """
    shape = tuple(labels.y.shape)
    mask = as_array(labels.cells(mask, "mask", sorted(smoothed)), "mask", bulk=True)
    if not (is_dask(mask) and is_dask(labels.y)):
        mask = _as_flags(mask)
    seen = tuple(mask.shape)
    if len(seen) == len(shape) and all(size in (1, own) for size, own in zip(seen, shape, strict=True)):
        return mask
    for axes in (chosen, smoothed):
        if seen == tuple(shape[axis] for axis in sorted(axes)):
            return mask[tuple(slice(None) if axis in axes else None for axis in range(len(shape)))]
    raise ValueError(
        f"mask must have the shape of y, {shape}, or of its smoothed axes, "
        f"{tuple(shape[axis] for axis in sorted(smoothed))}; got {seen}"
    )


def _as_flags(mask: Any) -> HostArray:
    """Files hold masks as 0 and 1. Other numbers might be probabilities or labels of regions."""
    values: HostArray = np.ma.filled(to_host(loaded(mask)), 0)
    if values.dtype == bool:
        return values
    flags: HostArray = values == 1
    if (odd := values[~flags & (values != 0)]).size:
        raise ValueError(
            f"mask must hold True and False, or 1 and 0; got {odd[0]}. Compare it first, as in mask > 0.5"
        )
    return flags


def within(y: Any, mask: Any) -> Any:
    """`y` as floats, with NaN outside a mask from `read_mask`."""
    if is_dask(y):
        from .._data.dask import cell_by_cell

        return cell_by_cell(within, y, mask)
    y = loaded(y)
    with own_card(y):
        values: Array = as_floats(y, is_single_precision(y))
        # Some libraries warn about memory that is read-only, as a broadcast mask's is.
        inside = to_device_of(np.require(_as_flags(mask), requirements="W"), values)
        xp = namespace(values)
        gap = xp.full((), math.nan, dtype=values.dtype, device=compat.device(values))
        kept = xp.where(inside, values, gap)
    return to_type_of(kept, y) if isinstance(y, np.ndarray) else kept
