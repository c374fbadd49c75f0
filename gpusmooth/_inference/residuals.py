"""The residuals from which the noise is estimated."""

import numpy as np

from .._backend.arrays import Array, namespace
from .._execute.task import MatrixOf
from .._local.geometry import Fit, Geometry
from .._local.robust import CUTOFF_MEDIANS, mean_over_rows, median_over_rows
from .._local.smoother import Block, Smoother, either

# A robustness cutoff below this share of the mean residual says nothing about the noise.
COLLAPSED = 1e-4
# The slope is about 0.75 for normal noise. On discrete data it can pass through 0, and blow up the scale.
LEAST_SLOPE = 0.25
# The pilot's windows, for a line: at least this many rows, and this many times the root of their number.
PILOT_ROWS = 20
PILOT_ROOTS = 2.5
CLIPPED_MEDIANS = 4.0


def standardised(block: Block) -> tuple[Block, Array]:
    """Without its offset, and divided by a (g, 1, k) unit so that squares cannot overflow; and that unit."""
    xp, block = namespace(block.y), block.remove_offset()
    y = block.y
    unit = xp.maximum(xp.max(y, axis=1, keepdims=True), -xp.min(y, axis=1, keepdims=True))
    unit = xp.where(unit > 0, unit, 1.0)
    y /= unit
    return block._replace(offset=block.offset / unit), unit


def weighted_sum(values: Array, weights: Array | None) -> Array:
    """Sum (g, n, k) values with (g, n) weights into (g, 1, k)."""
    if weights is None:
        return namespace(values).sum(values, axis=1, keepdims=True)
    return weights[:, None, :] @ values


def squared_residuals(smoother: Smoother, block: Block, *, leverage: bool = False) -> tuple[Array, Fit]:
    """The (g, n, k) squares, and their fit, whose values they have overwritten.

    After robust passes they are those of R's pseudo-values, in which outliers have been drawn in.
    """
    y = block.y
    robust, doubtful = smoother.robust_weights(block)
    fit = smoother.at_rows.fit(y, robust, leverage=leverage)
    if robust is not None:
        y = _pseudo_values(smoother.geometry, block, fit.values, robust)
        fit = smoother.at_rows.fit(y)._replace(doubtful=either(doubtful, fit.doubtful))
    squares = fit.values
    squares -= y
    squares *= squares
    return squares, fit


def _sizes(geometry: Geometry, residuals: Array) -> Array:
    """The absolute residuals that rows of weight 1 would have."""
    xp = namespace(residuals)
    return xp.abs(residuals) * (1.0 if geometry.weights is None else xp.sqrt(geometry.weights)[..., None])


def robust_pilot(geometry: Geometry, matrix_of: MatrixOf) -> Smoother:
    """A robust fit that is narrow enough to follow peaks, yet wide enough to outvote outliers."""
    wanted = np.maximum(PILOT_ROWS, PILOT_ROOTS * np.sqrt(geometry.counts)) * max(
        geometry.method.terms / 2, 1
    )
    neighbors = np.minimum(wanted.astype(np.int64), geometry.counts)
    return Smoother(geometry.at_rows()._replace(neighbors=neighbors), matrix_of)


def winsorised(pilot: Smoother, block: Block) -> tuple[Block, Array | None]:
    """With outliers drawn in, so that plain fits of every span can be compared; and the doubtful columns.

    Each span's own robust fit would not do: a wide one looks good by rejecting a peak, and a
    narrow one by finding so little noise that it rejects ordinary rows.
    """
    xp, fit = namespace(block.y), pilot.fit(block)
    residuals = block.y - fit.values
    sizes = _sizes(pilot.geometry, residuals)
    limit = CLIPPED_MEDIANS * median_over_rows(pilot.geometry, sizes)
    y = xp.where(sizes > limit, fit.values + residuals * (limit / sizes), block.y)
    return block._replace(y=y), fit.doubtful


def _pseudo_values(geometry: Geometry, block: Block, fit: Array, robust: Array) -> Array:
    """NaN for a feature whose fit passes through most rows and rejects the rest, as with sparse counts."""
    xp = namespace(fit)
    residuals = block.y - fit
    sizes = _sizes(geometry, residuals)
    cutoff = CUTOFF_MEDIANS * median_over_rows(geometry, sizes)
    usual = mean_over_rows(geometry, sizes)
    collapsed = (cutoff < COLLAPSED * usual) & (usual > block.rounding(geometry))
    sizes *= xp.where(cutoff > 0, 1.0 / cutoff, 0.0)
    # The mean slope of the bisquare's influence function.
    slope = mean_over_rows(geometry, xp.where(robust > 0, xp.sqrt(robust) * (1.0 - 5.0 * sizes * sizes), 0.0))
    return fit + robust * residuals / xp.where(collapsed, xp.nan, xp.maximum(slope, LEAST_SLOPE))
