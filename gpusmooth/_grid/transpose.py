"""The transpose of a grid's filter, for gradients. Every edge rule is a step away from a symmetric matrix."""

import math

import numpy as np

from .._backend.arrays import ALL, Array, HostArray, namespace, to_device_of
from .._backend.context import Context
from .._config import host_memory
from .band import Band
from .run import GridFilter


def transposed(grid: GridFilter, y: Array, upstream: Array, context: Context) -> Array:
    """Fᵀ·upstream, where F is the filter with the gaps of y. `upstream` is 0 where F gives NaN."""
    xp = namespace(upstream)
    present = xp.isfinite(y)
    weight = grid.smooth(xp.astype(present, upstream.dtype), context)
    if "constant" in grid.modes.values():
        # The zeros beyond the edges count as present.
        outside = 1.0 - grid.smooth(xp.ones_like(upstream), context)
        weight = weight + xp.where(outside > 8 * xp.finfo(upstream.dtype).eps, outside, 0.0)
    values = upstream / xp.where(weight > 0, weight, math.inf)
    for axis, band in grid.bands(y).items() if 0 not in y.shape else ():
        values = _along(grid._replace(sigmas={axis: grid.sigmas[axis]}), axis, band, values, context)
    # The filter would take a NaN in the gradient for a gap, and hide it.
    return xp.where(present, values + 0.0 * xp.sum(upstream), 0.0)


def _along(grid: GridFilter, axis: int, band: Band, values: Array, context: Context) -> Array:
    xp = namespace(values)

    def on_axis(numbers: HostArray) -> Array:
        shaped = numbers.astype(band.dtype).reshape(-1, *[1] * (values.ndim - axis - 1))
        return to_device_of(shaped, values)

    if band.mode == "nearest":
        # Only the edge cells' columns differ from those of zero padding.
        result = grid._replace(modes={axis: "constant"}).smooth(values, context)
        line = GridFilter({0: grid.sigmas[axis]}, {0: "nearest"}, grid.truncate)
        column = np.asarray(line.smooth(np.eye(1, band.cells)[0], Context.host(host_memory())))
        for edge, weights in ((0, column), (-1, column[::-1])):
            result[(*[ALL] * axis, edge, ...)] = xp.sum(values * on_axis(weights), axis=axis)
        return result
    # With these on a diagonal D, D·F is symmetric, and so Fᵀ = D·F·D⁻¹.
    diagonal = np.ones(band.cells)
    if band.mode == "renormalize":
        diagonal -= band.beyond_edges(slice(0, band.cells))
    elif band.mode == "mirror":
        diagonal[[0, -1]] = 0.5
    return on_axis(diagonal) * grid._replace(modes={axis: band.mode}).smooth(
        values / on_axis(diagonal), context
    )
