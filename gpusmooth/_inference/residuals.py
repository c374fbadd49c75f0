"""The residuals from which the noise is estimated."""

from dataclasses import replace

import numpy as np

from .._backend.arrays import Array, namespace
from .._core.engine import Exact, Fit, Job
from .._core.robustness import MEDIANS, mean, median
from .._core.sample import Sample
from .._core.smoother import Block, Smoother, either

# A robustness cutoff below this share of the mean residual says nothing about the noise.
COLLAPSED = 1e-4
# The slope is about 0.75 for normal noise. On discrete data it can pass through 0, and blow up the scale.
LEAST_SLOPE = 0.25
# The pilot's windows, for a line: at least this many rows, and this many times the root of their number.
PILOT_ROWS, PILOT_ROOTS = 20, 2.5
CLIPPED_MEDIANS = 4.0


def standardised(block: Block) -> tuple[Block, Array]:
    """Centred, and divided by a (g, 1, k) unit so that squares cannot overflow; and that unit."""
    xp, block = namespace(block.y), block.centred()
    y = block.y
    unit = xp.maximum(xp.max(y, axis=1, keepdims=True), -xp.min(y, axis=1, keepdims=True))
    unit = xp.where(unit > 0, unit, 1.0)
    y /= unit
    return block._replace(centre=block.centre / unit), unit


def at_rows(job: Job, exact: Exact) -> Smoother:
    return Smoother(replace(job, at=job.sample.x), exact)


def weighted_sum(values: Array, weights: Array | None) -> Array:
    """Sum (g, n, k) values with (g, n) weights into (g, 1, k)."""
    if weights is None:
        return namespace(values).sum(values, axis=1, keepdims=True)
    return weights[:, None, :] @ values


def squared_residuals(smoother: Smoother, block: Block) -> Fit:
    """The (g, n, k) squares as values, and the diagnostic of the fit without robustness weights.

    After robust passes they are those of pseudo-values, in which outliers have been drawn in.
    """
    values = block.y
    robust, doubtful = smoother.robust_weights(block)
    fit = smoother.at_rows.fit(values, None, robust)
    if robust is not None:
        values = _pseudo_values(smoother.job.sample, block, fit.values, robust)
        doubtful, fit = either(doubtful, fit.doubtful), smoother.at_rows.fit(values, None, None)
    squares = fit.values
    squares -= values
    squares *= squares
    return Fit(squares, None, doubtful, fit.diagnostic)


def _sizes(sample: Sample, residuals: Array) -> Array:
    """Those that rows of weight 1 would have."""
    xp = namespace(residuals)
    return xp.abs(residuals) * (1.0 if sample.weights is None else xp.sqrt(sample.weights)[..., None])


def pilot_for(job: Job, exact: Exact) -> Smoother:
    """A robust fit that is narrow enough to follow peaks, yet wide enough to outvote outliers."""
    count = job.sample.count
    wanted = np.maximum(PILOT_ROWS, PILOT_ROOTS * np.sqrt(count)) * max(job.method.terms / 2, 1)
    sample = replace(job.sample, neighbors=np.minimum(wanted.astype(np.int64), count))
    return at_rows(replace(job, sample=sample, share=float(np.mean(sample.neighbors / count))), exact)


def with_outliers_drawn_in(pilot: Smoother, block: Block) -> tuple[Block, Array | None]:
    """One set of values on which plain fits of every span can be compared, and the doubtful columns.

    Each span's own robust fit would not do: a wide one looks good by rejecting a peak, and a
    narrow one by finding so little noise that it rejects ordinary rows.
    """
    xp, sample, fit = namespace(block.y), pilot.job.sample, pilot(block)
    residuals = block.y - fit.values
    size = _sizes(sample, residuals)
    limit = CLIPPED_MEDIANS * median(sample, size)
    return block._replace(
        y=xp.where(size > limit, fit.values + residuals * (limit / size), block.y)
    ), fit.doubtful


def _pseudo_values(sample: Sample, block: Block, fit: Array, robust: Array) -> Array:
    """NaN for a feature whose fit passes through most rows and rejects the rest, as with sparse counts."""
    xp, y = namespace(fit), block.y
    residuals = y - fit
    size = _sizes(sample, residuals)
    cutoff = MEDIANS * median(sample, size)
    usual = mean(sample, size)
    collapsed = (cutoff < COLLAPSED * usual) & (usual > block.rounding(sample))
    size *= xp.where(cutoff > 0, 1.0 / cutoff, 0.0)
    # The mean slope of the bisquare's influence function.
    slopes = xp.where(robust > 0, xp.sqrt(robust) * (1.0 - 5.0 * size * size), 0.0)
    slope = mean(sample, slopes)
    return fit + robust * residuals / xp.where(collapsed, xp.nan, xp.maximum(slope, LEAST_SLOPE))
