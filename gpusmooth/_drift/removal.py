"""Taking the drift off a table, a block of features at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend.arrays import ALL, Array, HostArray, to_host
from .._data.arrays import as_floats
from .._data.matrix import store
from .._scale.scale import Scale, refuse_negative_values
from .fit import Fit
from .report import MEASURES, measure
from .table import Block, Table


class Removed(NamedTuple):
    """Tables with the features in columns, where y is."""

    corrected: Array
    trend: Array
    status: Array  # (batches, features)
    measures: Array  # (5, features)
    unaligned: (
        HostArray  # (batches,) on the host: in how many features the study samples were left as they were
    )
    scale: Scale


def remove_drift(table: Table, fit_block: Callable[[slice, Block], Fit], good_qcs: int) -> Removed:
    matrix = table.matrix
    context = table.context
    xp = context.xp
    corrected = matrix.output((matrix.rows, matrix.columns), context)
    trend = matrix.output((matrix.rows, matrix.columns), context)
    status = matrix.output((table.sequence.batches, matrix.columns), context, "int8")
    measures = matrix.output((len(MEASURES), matrix.columns), context)

    def remove(features: slice) -> Array:
        """Return the number of unaligned features in each batch, and then of negative intensities."""
        block = table.read(features)
        fit = fit_block(features, block)
        measured, unaligned = measure(block, fit, table.batches, good_qcs)
        store(measures, (ALL, features), measured)
        store(status, (ALL, features), as_floats(~fit.curved) + as_floats(~fit.aligned))
        take_off = _divide if table.scale.log_base is None else _subtract
        values, expected, negative = take_off(table, block, fit)
        table.write(corrected, features, values)
        table.write(trend, features, expected)
        return xp.concat([xp.count_nonzero(unaligned, axis=1), xp.reshape(negative, (1,))])

    counts = np.zeros(table.sequence.batches + 1, np.int64)
    if table.blocks:
        counts = to_host(xp.sum(xp.stack(context.map(remove, table.blocks)), axis=0))
    refuse_negative_values(int(counts[-1]))
    return Removed(corrected, trend, status, measures, counts[:-1], table.scale)


def _divide(table: Table, block: Block, fit: Fit) -> tuple[Array, Array, Array]:
    """Return the corrected intensities, the trend, and the number of negative intensities."""
    xp = table.context.xp
    trend = xp.exp(fit.drift)
    corrected = block.y / trend
    trend *= xp.exp(fit.reference)
    # Dividing keeps zeros, NaN and infinities. Only values at the ends of their type need more care.
    kept = table.matrix.holds_positive(corrected)
    if not table.context.on_host or (kept != block.measured).any():
        corrected = xp.where(kept, corrected, block.y)
    negative = block.y < 0
    if not table.context.on_host or negative.any():
        negative &= xp.isfinite(block.y)
    return corrected, trend, xp.count_nonzero(negative)


def _subtract(table: Table, block: Block, fit: Fit) -> tuple[Array, Array, Array]:
    """The same for logs, which may be negative."""
    xp = table.context.xp
    drift = table.scale.values(fit.drift)
    corrected = xp.where(block.measured, block.y - drift, block.y)
    return corrected, drift + table.scale.values(fit.reference), xp.count_nonzero(block.measured[:0, :])
