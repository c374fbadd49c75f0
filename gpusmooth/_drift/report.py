"""Measuring each feature of the corrected table."""

import math

from .._backend.arrays import Array, namespace
from .banded import Groups
from .fit import Fit
from .readings import LEAST_NOISE, TINY
from .sums import column_dots, column_sums, mean_and_deviation
from .table import Block

MEASURES = ("rsd_before", "rsd_after", "d_ratio", "detected", "batch_r2")


def measure(block: Block, fit: Fit, batches: Groups, good_qcs: int) -> tuple[Array, Array]:
    """Return the (5, k) `MEASURES`, and (batches, k) flags for study samples that were left unaligned."""
    xp = namespace(fit.drift)
    count = batches.total(block.ones)
    total = column_sums(count)
    unaligned = (count > 0) & ~fit.aligned

    # The corrected study samples, around their mean.
    logs = block.logs - fit.drift
    centre = column_dots(logs, block.ones) / (total + TINY)
    logs -= centre
    logs *= block.ones
    squares = column_dots(logs, logs)
    sums = batches.total(logs)
    between = column_dots(sums, sums / (count + TINY))
    batch_r2 = xp.where(squares > total * LEAST_NOISE**2, xp.minimum(between / squares, 1.0), math.nan)
    if not good_qcs:
        unknown = xp.full_like(batch_r2, math.nan)
        return xp.stack([unknown, unknown, unknown, unknown, batch_r2]), unaligned

    excess = xp.exp(logs)
    excess -= 1.0
    variance = (column_dots(excess, excess) - xp.square(column_sums(excess)) / total) / (total - 1.0)
    of_samples = xp.sqrt(xp.maximum(variance, 0.0)) * xp.exp(centre - fit.reference)
    of_samples = xp.where(total > 1, of_samples, math.nan)

    readings = fit.readings
    mean, deviation = mean_and_deviation(xp.exp(readings.logs) - 1.0, readings.present)
    rsd_before = 100 * deviation / (1.0 + mean)
    mean, deviation = mean_and_deviation(xp.exp(fit.errors) - 1.0, fit.judged)
    # No QC measures the offset that remains in an unaligned batch.
    deviation = xp.where(xp.any(unaligned, axis=0), math.nan, deviation)
    rsd_after = 100 * deviation / (1.0 + mean)
    detected = column_sums(readings.count) / good_qcs
    return xp.stack([rsd_before, rsd_after, 100 * deviation / of_samples, detected, batch_r2]), unaligned
