"""Resisting wild values: Tukey's bisquare weights, the sizes that scale them, and a bound on curves."""

import numpy as np

from .._backend.arrays import Array, clipped, dot, namespace
from .._backend.fusion import elementwise
from .._backend.median import median
from .geometry import Geometry

# The weight is 0 from this many median residuals on, as in Cleveland's lowess,
CUTOFF_MEDIANS = 6.0
# or from this share of the mean residual, if most rows are fitted exactly.
CUTOFF_MEAN_SHARE = 1e-7
# Residuals below this share of the data are our own rounding. In exact arithmetic they are 0.
ARITHMETIC_SHARE = 1e-10


@elementwise
def bisquare_weights(size: Array, median_size: Array, mean_size: Array, rounding: Array | float) -> Array:
    """(1 − (size / cutoff)²)², overwriting the residual `size`. The cutoff is never below `rounding`."""
    xp = namespace(size)
    cutoff = xp.maximum(xp.maximum(CUTOFF_MEDIANS * median_size, CUTOFF_MEAN_SHARE * mean_size), rounding)
    size *= xp.where(cutoff > 0, 1.0 / cutoff, 0.0)
    size *= size
    weights = xp.maximum(1.0 - size, 0.0)
    weights *= weights
    return weights


@elementwise
def residual_size(fit: Array, y: Array) -> Array:
    """|y − fit|, overwriting the fit."""
    fit -= y
    return namespace(fit).abs(fit)


def mean_over_rows(geometry: Geometry, values: Array) -> Array:
    """The (g, 1, k) means of (g, n, k) values, without the padding."""
    xp = namespace(values)
    if geometry.present is None:
        return xp.mean(values, axis=1, keepdims=True)
    total = dot(values[..., 0], xp.astype(geometry.present, values.dtype))[:, None]
    return (total / geometry.column(geometry.counts.astype(np.float64)))[..., None]


def median_over_rows(geometry: Geometry, sizes: Array) -> Array:
    """The (g, 1, k) medians of (g, n, k) values that are not negative, without the padding."""
    xp, (groups, rows, columns) = namespace(sizes), sizes.shape
    if geometry.present is not None:
        return median(xp.where(geometry.present, sizes[..., 0], xp.inf), geometry.counts)[:, None, None]
    # Flattening makes each feature contiguous, which selection needs to be fast.
    by_feature = xp.reshape(xp.reshape(sizes.mT, (-1,)), (groups * columns, rows))
    return xp.reshape(median(by_feature), (groups, 1, columns))


def near_range(curve: Array, values: Array, counted: Array | None, axis: int) -> Array:
    """Keep a curve within half their range of the values that it was fitted to.

    A local line that is carried far from a few close rows can otherwise reach any height.
    """
    xp = namespace(curve)
    low = xp.min(values if counted is None else xp.where(counted, values, xp.inf), axis=axis, keepdims=True)
    high = xp.max(values if counted is None else xp.where(counted, values, -xp.inf), axis=axis, keepdims=True)
    return _within_margin(curve, low, high)


@elementwise
def _within_margin(curve: Array, low: Array, high: Array) -> Array:
    xp, margin = namespace(curve), 0.5 * (high - low)
    return xp.where(low <= high, clipped(curve, low - margin, high + margin), 0.0)
