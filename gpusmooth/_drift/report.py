"""Measuring each feature of the corrected table."""

import math

from .._backend.arrays import Array, clipped, column_dots, namespace
from .._backend.fusion import elementwise, stack
from .banded import Groups
from .fit import Fit
from .readings import LEAST_NOISE
from .sums import column_sums, mean_and_deviation, moments_to_deviation, per_weight, zero_for_nan
from .table import Block

MEASURES = ("rsd_before", "rsd_after", "d_ratio", "detected", "batch_r2")


def measure(block: Block, fit: Fit, batches: Groups, good_qcs: int) -> tuple[Array, Array]:
    """Return the (5, k) `MEASURES`, and (batches, k) flags for study samples that were left unaligned."""
    xp = namespace(fit.drift)
    count = batches.total(block.ones)
    total = column_sums(count)
    unaligned = (count > 0) & ~fit.aligned

    logs = _corrected(block.logs, fit.drift, fit.reference, block.ones)
    sums = batches.total(logs)
    between = column_dots(sums, per_weight(sums, count))
    batch_r2 = _explained_share(between, column_dots(logs, logs), column_sums(sums), total)
    if not good_qcs:
        unknown = xp.full_like(batch_r2, math.nan)
        return stack([unknown, unknown, unknown, unknown, batch_r2]), unaligned

    excess = _excess(logs)
    of_samples = moments_to_deviation(total, column_sums(excess), column_dots(excess, excess))[1]
    readings = fit.readings
    before = mean_and_deviation(_excess(readings.logs), readings.present)
    after = mean_and_deviation(_excess(fit.errors), fit.judged)
    detected = column_sums(readings.count) / good_qcs
    return stack(
        [*_percentages(before, after, of_samples, xp.any(unaligned, axis=0)), detected, batch_r2]
    ), unaligned


@elementwise
def _corrected(logs: Array, drift: Array, reference: Array, ones: Array) -> Array:
    """The study samples' logs, relative to the reference."""
    logs = logs - drift
    logs -= zero_for_nan(reference)
    logs *= ones
    return logs


@elementwise
def _explained_share(between: Array, squares: Array, total: Array, count: Array) -> Array:
    """From sums of squares around 0: those of the batches' means, and of the values."""
    of_mean = per_weight(total * total, count)
    squares = squares - of_mean
    varied = squares > count * LEAST_NOISE**2 + LEAST_NOISE * of_mean
    return namespace(total).where(varied, clipped((between - of_mean) / squares, 0.0, 1.0), math.nan)


@elementwise
def _excess(logs: Array) -> Array:
    """Over the reference, as a share of it."""
    excess = namespace(logs).exp(logs)
    excess -= 1.0
    return excess


@elementwise
def _percentages(
    before: tuple[Array, Array], after: tuple[Array, Array], of_samples: Array, unaligned: Array
) -> tuple[Array, Array, Array]:
    """The first three `MEASURES`, from the means and deviations of the QCs' `_excess`."""
    # No QC measures the offset that remains in an unaligned batch.
    deviation = namespace(of_samples).where(unaligned, math.nan, after[1])
    return (
        100 * before[1] / (1.0 + before[0]),
        100 * deviation / (1.0 + after[0]),
        100 * deviation / of_samples,
    )
