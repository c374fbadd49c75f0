"""Taking the trends off a table, a block of features at a time, and measuring what is left."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .._backend.arrays import ALL, Array, contiguous, namespace, slices, to_host
from .._backend.context import Context
from .._data.arrays import as_floats
from .._data.matrix import Matrix, store
from .readings import Batches, Readings, Scale, Trends
from .sequence import Knots, Sequence
from .sums import column_counts, column_dots, column_sums, zeroed

# QC values of a block, and values of all injections in a piece of it, that stay in cache.
QC_CELLS, ROW_CELLS = 2**17, 2**17
FEWEST_FEATURES = 32
# The arrays over the QCs that a fit holds at once.
QC_ARRAYS = 64


class DriftStatus(IntEnum):
    """What `correct_drift` did to one feature in one batch."""

    CURVE = 0  # a trend against run order was removed, and the level aligned
    LEVEL = 1  # too few QC values for a trend, so only the level was aligned
    UNCORRECTED = 2  # no QC value, so the values are as they were


class Removal:
    def __init__(
        self, matrix: Matrix, sequence: Sequence, knots: Knots, scale: Scale, context: Context
    ) -> None:
        self._matrix, self._sequence, self._scale, self._context = matrix, sequence, scale, context
        self._batches = Batches(sequence, context)
        cells = sequence.qcs + sequence.batches
        self.step = context.batch(
            8 * (QC_ARRAYS * cells + 8 * len(knots.batch)), max(QC_CELLS / cells, FEWEST_FEATURES)
        )
        # Threads finish together if each gets as many blocks.
        rounds = math.ceil(matrix.columns / self.step / context.threads)
        even = (
            math.ceil(matrix.columns / context.threads / rounds) if matrix.columns > self.step else self.step
        )
        self._blocks = slices(matrix.columns, even)
        self._knots = Knots(*map(context.put, (knots.batch, knots.before, knots.share[:, None])))
        self._is_study, self._row_batch = (
            context.put(~sequence.is_qc[:, None]),
            context.put(sequence.row_batch),
        )
        limits = np.finfo(np.float32 if matrix.single else np.float64)
        self._tiny, self._largest = float(limits.tiny), float(limits.max)
        self.corrected, self.trend = (matrix.output((matrix.rows, matrix.columns), context) for _ in range(2))
        self.status = matrix.output((sequence.batches, matrix.columns), context, "int8")
        self.report = matrix.output((3, matrix.columns), context)

    def _qc_logs(self, features: Array) -> Array:
        return self._scale.logs(self._matrix.read(self._sequence.qc_rows, features, self._context))

    def readings(self, features: Array) -> Readings:
        return Readings(self._qc_logs(features), self._batches)

    def survey(self) -> Array:
        """Report each feature's QC RSD as it came, and return that on the host."""
        xp = self._context.xp
        if not self._blocks:
            return np.empty(0)

        def look(block: slice) -> Array:
            logs = self._qc_logs(block)
            present = xp.isfinite(logs)
            highest = xp.max(xp.where(present, logs, -math.inf), axis=0)
            logs -= highest
            mean, deviation = _mean_and_deviation(_power_sums(xp.exp(zeroed(logs, present)) - 1.0, present))
            return xp.stack([100 * deviation / (1.0 + mean), highest])

        seen = xp.concat(self._context.map(look, self._blocks, 0.0), axis=1)
        store(self.report, (0, ALL), seen[0, :])
        before, highest = to_host(seen)
        self._scale.check(highest, before)
        return before

    def remove(self, fit: Callable[[Readings], Trends], min_qc: int) -> None:
        xp = self._context.xp
        negative = self._context.map(lambda block: self._remove_block(block, fit, min_qc), self._blocks)
        if negative and (count := int(to_host(xp.sum(xp.stack(negative))))):
            raise ValueError(
                f"y holds negative intensities ({count} of them), which have no logarithm. "
                "If y is already logged, pass its log_base; otherwise set them to 0 or NaN"
            )

    def _remove_block(self, block: slice, fit: Callable[[Readings], Trends], min_qc: int) -> Array:
        """Return the number of negative intensities."""
        xp, readings = self._context.xp, self.readings(block)
        trends, count = fit(readings), readings.count
        store(self.status, (ALL, block), as_floats(count < min_qc) + as_floats(count == 0))
        level = xp.where(count > 0, trends.level, trends.reference)
        curved, level = (xp.take(each, self._knots.batch, axis=0) for each in (count >= min_qc, level))
        knots = xp.where(curved, trends.curve, level) - trends.reference
        reference = readings.centre + trends.reference
        study, unaligned, negative = self._correct_rows(block, knots, reference, count == 0)

        # Samples lie between QCs, so a curve is judged by the QCs that do.
        curved = self._batches.spread(count >= min_qc)
        judged = readings.inner | (~curved & readings.accompanied)
        residuals = xp.where(curved, trends.curve_residuals, trends.level_residuals)
        mean, deviation = _mean_and_deviation(_power_sums(xp.exp(residuals) - 1.0, judged))
        # No QC measures the offset that remains in an unaligned batch.
        deviation = xp.where(unaligned, math.nan, deviation)
        store(self.report, (1, block), 100 * deviation / (1.0 + mean))
        store(self.report, (2, block), 100 * deviation / study)
        return negative

    def _correct_rows(
        self, block: slice, knots: Array, reference: Array, no_qc: Array
    ) -> tuple[Array, Array, Array]:
        """Join (m, k) `knots` by straight lines and take them off every row.

        Return the corrected samples' deviations relative to the reference, which features have a value
        in a batch where they have `no_qc`, and the number of negatives.
        """
        context, xp, scale, features = self._context, self._context.xp, self._scale, knots.shape[1]
        knots = xp.concat([knots, xp.zeros_like(knots[:1, :]), xp.zeros_like(knots[:1, :])])
        rises, usual = knots[1:, :] - knots[:-1, :], scale.values(reference)
        take_off = self._divide if scale.log_base is None else self._subtract
        sums, unaligned, negative = 0.0, xp.zeros_like(no_qc[0, :]), xp.count_nonzero(knots[-1, :])
        for rows in slices(self._matrix.rows, context.batch(4 * 8 * 8 * features, ROW_CELLS / features)):
            drift = xp.take(rises, self._knots.before[rows], axis=0)
            drift *= self._knots.share[rows, :]
            drift += xp.take(knots, self._knots.before[rows], axis=0)
            y = contiguous(self._matrix.read(rows, block, context))
            piece = take_off(y, scale.values(drift), usual)
            store(self.corrected, (rows, block), piece.corrected)
            store(self.trend, (rows, block), piece.trend)
            sums = sums + _power_sums(piece.excess, piece.measured & self._is_study[rows, :])
            unaligned |= xp.any(piece.measured & xp.take(no_qc, self._row_batch[rows], axis=0), axis=0)
            negative = negative + piece.negative
        return _mean_and_deviation(sums)[1], unaligned, negative

    def _divide(self, y: Array, drift: Array, usual: Array) -> "_Piece":
        xp, corrected, negative = self._context.xp, y / drift, 0
        drift *= usual
        measured = (corrected > self._tiny) & (corrected < self._largest)
        # Dividing keeps zeros, NaN and infinities. Only negative and extreme values need more care.
        if not self._context.on_host or (((y != 0) & xp.isfinite(y)) != measured).any():
            negative = xp.count_nonzero((y < 0) & xp.isfinite(y))
            corrected = xp.where(measured, corrected, y)
        excess = corrected * (1.0 / usual)
        excess -= 1.0
        return _Piece(corrected, drift, measured, excess, negative)

    def _subtract(self, y: Array, drift: Array, usual: Array) -> "_Piece":
        xp = self._context.xp
        measured = xp.isfinite(y) & (y != 0)
        corrected = xp.where(measured, y - drift, y)
        excess = xp.expm1((corrected - usual) * self._scale.unit)
        return _Piece(corrected, drift + usual, measured, excess, 0)


class _Piece(NamedTuple):
    corrected: Array
    trend: Array
    measured: Array
    excess: Array  # of the corrected intensities over the reference, as a share of it
    negative: Array  # how many intensities are


def _power_sums(values: Array, counted: Array) -> Array:
    """The (3, k) count, sum and sum of squares of values that lie around 0."""
    values = zeroed(values, counted)
    return namespace(values).stack([column_counts(counted), column_sums(values), column_dots(values, values)])


def _mean_and_deviation(sums: Array) -> tuple[Array, Array]:
    xp = namespace(sums)
    count, total, squares = xp.unstack(sums)
    variance = xp.maximum(squares - total * total / count, 0.0) / (count - 1.0)
    return total / count, xp.where(count > 1, xp.sqrt(variance), math.nan)
