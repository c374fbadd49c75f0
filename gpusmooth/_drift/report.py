"""Measuring each feature of the corrected table."""

import math

from .._backend.arrays import Array, clipped, column_dots, namespace
from .banded import Groups
from .fit import Fit
from .readings import LEAST_NOISE, TINY
from .sums import column_sums, mean_and_deviation
from .table import Block

MEASURES = ("rsd_before", "rsd_after", "d_ratio", "detected", "batch_r2")


def measure(block: Block, fit: Fit, batches: Groups, good_qcs: int) -> tuple[Array, Array]:
    """Return the (5, k) `MEASURES`, and (batches, k) flags for study samples that were left unaligned."""
    xp = namespace(fit.drift)
    count = batches.total(block.ones)
    total = column_sums(count)
    unaligned = (count > 0) & ~fit.aligned

    # The corrected study samples, relative to the reference.
    reference = xp.where(xp.isnan(fit.reference), 0.0, fit.reference)
    logs = block.logs - fit.drift
    logs -= reference
    logs *= block.ones
    sums = batches.total(logs)
    of_mean = xp.square(column_sums(sums)) / (total + TINY)
    squares = column_dots(logs, logs) - of_mean
    between = column_dots(sums, sums / (count + TINY)) - of_mean
    varied = squares > total * LEAST_NOISE**2 + LEAST_NOISE * of_mean
    batch_r2 = xp.where(varied, clipped(between / squares, 0.0, 1.0), math.nan)
    if not good_qcs:
        unknown = xp.full_like(batch_r2, math.nan)
        return xp.stack([unknown, unknown, unknown, unknown, batch_r2]), unaligned

    excess = xp.exp(logs)
    excess -= 1.0
    variance = (column_dots(excess, excess) - xp.square(column_sums(excess)) / total) / (total - 1.0)
    of_samples = xp.where(total > 1, xp.sqrt(xp.maximum(variance, 0.0)), math.nan)

    readings = fit.readings
    mean, deviation = mean_and_deviation(xp.exp(readings.logs) - 1.0, readings.present)
    rsd_before = 100 * deviation / (1.0 + mean)
    mean, deviation = mean_and_deviation(xp.exp(fit.errors) - 1.0, fit.judged)
    # No QC measures the offset that remains in an unaligned batch.
    deviation = xp.where(xp.any(unaligned, axis=0), math.nan, deviation)
    rsd_after = 100 * deviation / (1.0 + mean)
    detected = column_sums(readings.count) / good_qcs
    return xp.stack([rsd_before, rsd_after, 100 * deviation / of_samples, detected, batch_r2]), unaligned
