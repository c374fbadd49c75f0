"""Resisting wild values: bisquare weights from residuals, and a bound on curves."""

import array_api_extra as xpx
import numpy as np

from .._backend.arrays import Array, Namespace, dot, gather, namespace, to_device_of
from .._backend.cuda import compiles, elementwise
from .sample import Sample

MEDIANS = 6.0
MEAN_SHARE = 1e-7
# Residuals below this share of the data are our own rounding. In exact arithmetic they are 0.
ARITHMETIC_SHARE = 1e-10


def rounding_level(sample: Sample, centred: Array, centre: Array, precision: float) -> Array:
    """The (g, 1, k) residual size that rounding, ours or the input's, would explain."""
    xp = namespace(centred)
    return ARITHMETIC_SHARE * mean(sample, xp.abs(centred)) + 4 * precision * xp.abs(centre)


def robust_weights(sample: Sample, y: Array, fit: Array, rounding: Array) -> Array:
    """Weights for the residuals of a (g, n, k) `fit`, which is overwritten."""
    size = elementwise(_residual_size, (), fit, y)
    return bisquare_weights(size, median(sample, size), mean(sample, size), rounding)


def bisquare_weights(size: Array, median_size: Array, mean_size: Array, rounding: Array | float) -> Array:
    """The weights of residual sizes, which are overwritten. The cutoff is never below `rounding`."""
    xp = namespace(size)
    cutoff = xp.maximum(xp.maximum(MEDIANS * median_size, MEAN_SHARE * mean_size), rounding)
    return elementwise(_bisquare, (), size, xp.where(cutoff > 0, 1.0 / cutoff, 0.0))


def _residual_size(xp: Namespace, fit: Array, y: Array) -> Array:
    fit -= y
    return xp.abs(fit)


def _bisquare(xp: Namespace, size: Array, scale: Array) -> Array:
    """The weights of residual sizes, which are overwritten, for a cutoff of 1 / `scale`."""
    size *= scale
    size *= size
    weights = xp.maximum(1.0 - size, 0.0)
    weights *= weights
    return weights


def mean(sample: Sample, size: Array) -> Array:
    xp = namespace(size)
    if sample.real is None:
        return xp.mean(size, axis=1, keepdims=True)
    total = dot(size[..., 0], xp.astype(sample.real, size.dtype))[:, None]
    return (total / sample.column(sample.count.astype(np.float64)))[..., None]


def median(sample: Sample, size: Array) -> Array:
    xp, (groups, rows, columns) = namespace(size), size.shape
    if compiles(size):
        from .._compiled.gpu import medians

        return xp.reshape(medians(xp.reshape(size.mT, (-1, rows)), sample.count), (groups, 1, columns))
    if sample.real is not None:
        padded = xp.where(sample.real, size[..., 0], xp.inf)
        return padded_median(padded, to_device_of(sample.count[:, None], size))[..., None]
    # Flattening makes each feature contiguous, which selection needs to be fast.
    by_feature = xp.reshape(xp.reshape(size.mT, (-1,)), (groups, columns, rows))
    parted = xpx.partition(by_feature, rows // 2, axis=-1, xp=xp)
    upper = parted[..., rows // 2]
    lower = upper if rows % 2 else xp.max(parted[..., : rows // 2], axis=-1)
    return (0.5 * (lower + upper))[:, None, :]


def padded_median(size: Array, count: Array) -> Array:
    """The (g, 1) medians of the (g, 1) `count` smallest of (g, n) sizes."""
    xp = namespace(size)
    ordered = xp.sort(size, axis=1, stable=False)
    middle = gather(ordered, xp.concat([xp.maximum(count - 1, 0), count], axis=1) // 2)
    return 0.5 * (middle[:, :1] + middle[:, 1:])


def near_range(curve: Array, values: Array, counted: Array, axis: int) -> Array:
    """Keep a curve within half their range of the values that it was fitted to.

    A local line that is carried far from a few close rows can otherwise reach any height.
    """
    xp = namespace(curve)
    low = xp.min(xp.where(counted, values, xp.inf), axis=axis, keepdims=True)
    high = xp.max(xp.where(counted, values, -xp.inf), axis=axis, keepdims=True)
    margin = 0.5 * (high - low)
    return xp.where(low <= high, xp.minimum(xp.maximum(curve, low - margin), high + margin), 0.0)
