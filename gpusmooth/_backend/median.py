"""Medians of many rows at once, which every library finds fastest in its own way."""

from typing import Any

import numpy as np

from .arrays import Array, compiles, gather, midway, namespace, partition, to_device_of


def median(sizes: Array, counts: Any = None) -> Array:
    """The (g,) medians along the rows of (g, n) float64 values, none negative.

    With (g,) `counts`, only that many of the smallest count. So absent values are given as infinity.
    """
    xp, rows = namespace(sizes), sizes.shape[1]
    if compiles(sizes):
        from .cuda_median import middle_values

        lower, upper = middle_values(sizes, np.array([rows]) if counts is None else counts)
    elif counts is None:
        parted = partition(sizes, rows // 2)
        upper = parted[:, rows // 2]
        lower = upper if rows % 2 else xp.max(parted[:, : rows // 2], axis=-1)
    else:
        counts = to_device_of(counts, sizes)[:, None]
        ranks = xp.concat([xp.maximum(counts - 1, 0), counts], axis=1) // 2
        lower, upper = xp.unstack(gather(xp.sort(sizes, axis=1, stable=False), ranks), axis=1)
    return midway(lower, upper)
