"""Taking the trends off a table, a block of features at a time, and measuring what is left."""

import math
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from .._backend.arrays import ALL, Array, namespace, slices, to_host
from .._backend.device import Place
from .._inputs.arrays import as_floats
from .._matrix import Matrix, store
from .readings import Batches, Readings, Scale, Trends
from .sequence import Knots, Sequence

# QC values of a block, and values of all injections in a piece of it, that stay in cache.
QC_CELLS, ROW_CELLS = 2**15, 2**15
FEWEST_FEATURES = 32
# The arrays over the QCs that a fit holds at once.
QC_ARRAYS = 100


class DriftStatus(IntEnum):
    """What `correct_drift` did to one feature in one batch."""

    CURVE = 0  # a trend against run order was removed, and the level aligned
    LEVEL = 1  # too few QC values for a trend, so only the level was aligned
    UNCORRECTED = 2  # no QC value, so the values are as they were


class Removal:
    def __init__(self, matrix: Matrix, sequence: Sequence, knots: Knots, scale: Scale, place: Place) -> None:
        self._matrix, self._sequence, self._scale, self._place = matrix, sequence, scale, place
        self._batches = Batches(sequence, place)
        cells = sequence.qcs + sequence.batches
        self.step = place.batch(
            8 * (QC_ARRAYS * cells + 8 * len(knots.batch)), max(QC_CELLS / cells, FEWEST_FEATURES)
        )
        self._blocks = slices(matrix.columns, self.step)
        self._knots = Knots(*map(place.put, (knots.batch, knots.before, knots.share[:, None])))
        self._is_study = place.put(~sequence.is_qc[:, None])
        self._largest = float(np.finfo(np.float32 if matrix.single else np.float64).max)
        self.corrected, self.trend = (matrix.output((matrix.rows, matrix.columns), place) for _ in range(2))
        self.status = matrix.output((sequence.batches, matrix.columns), place, "int8")
        self.report = matrix.output((3, matrix.columns), place)

    def _qc_logs(self, features: Array) -> Array:
        return self._scale.logs(self._matrix.read(self._sequence.qc_rows, features, self._place))

    def readings(self, features: Array) -> Readings:
        return Readings(self._qc_logs(features), self._batches)

    def survey(self) -> Array:
        """Report each feature's QC RSD as it came, and return that on the host."""
        xp = self._place.xp

        def rsd(block: slice) -> Array:
            logs = self._qc_logs(block)
            present = xp.isfinite(logs)
            logs -= xp.max(xp.where(present, logs, -math.inf), axis=0)
            mean, deviation = _mean_and_deviation(_power_sums(xp.exp(logs), present))
            return 100 * deviation / mean

        before = xp.concat(self._place.map(rsd, self._blocks))
        store(self.report, (0, ALL), before)
        return to_host(before)

    def remove(self, fit: Callable[[Readings], Trends], min_qc: int) -> None:
        xp = self._place.xp
        lowest = self._place.map(lambda block: self._remove_block(block, fit, min_qc), self._blocks)
        if self._scale.log_base is None and (value := float(to_host(xp.min(xp.stack(lowest))))) < 0:
            raise ValueError(
                f"y holds the negative intensity {value:g}, which has no logarithm. "
                "If y is already logged, pass its log_base; otherwise set such values to 0 or NaN"
            )

    def _remove_block(self, block: slice, fit: Callable[[Readings], Trends], min_qc: int) -> Array:
        """Return the block's lowest value, or 0."""
        xp, spread = self._place.xp, self._batches.spread
        readings = self.readings(block)
        trends, count = fit(readings), readings.count
        store(self.status, (ALL, block), as_floats(count < min_qc) + as_floats(count == 0))
        level = xp.where(count > 0, trends.level, trends.reference)
        curved, level = (xp.take(each, self._knots.batch, axis=0) for each in (count >= min_qc, level))
        knots = xp.where(curved, trends.curve, level) - trends.reference
        study, lowest = self._correct_rows(block, knots, readings.centre + trends.reference)

        # Samples lie between QCs, so a curve is judged by the QCs that do.
        curved = spread(count >= min_qc)
        judged = readings.inner | (readings.present & ~curved & (readings.follows | readings.precedes))
        unseen = xp.where(curved, trends.unseen_curve, trends.unseen_level)
        mean, deviation = _mean_and_deviation(_power_sums(xp.exp(readings.logs - unseen), judged))
        store(self.report, (1, block), 100 * deviation / mean)
        store(self.report, (2, block), 100 * deviation / _mean_and_deviation(study)[1])
        return lowest

    def _correct_rows(self, block: slice, knots: Array, reference: Array) -> tuple[Array, Array]:
        """Join (m, k) `knots` by straight lines and take them off. Sum the corrected study samples."""
        xp, scale, matrix = self._place.xp, self._scale, self._matrix
        knots = xp.concat([knots, xp.zeros_like(knots[:1, :]), xp.zeros_like(knots[:1, :])])
        rises = knots[1:, :] - knots[:-1, :]
        usual = scale.values(reference)
        inverse = 1.0 / usual
        sums, lowest = 0.0, []
        features = knots.shape[1]
        for rows in slices(matrix.rows, self._place.batch(4 * 8 * 12 * features, ROW_CELLS / features)):
            y = matrix.read(rows, block, self._place)
            drift = xp.take(rises, self._knots.before[rows], axis=0)
            drift *= self._knots.share[rows, :]
            drift += xp.take(knots, self._knots.before[rows], axis=0)
            drift = scale.values(drift)
            if scale.log_base is None:
                corrected = y / drift
                drift *= usual
                measured = (corrected > 1 / self._largest) & (corrected < self._largest)
                relative = corrected * inverse
                lowest.append(xp.min(xp.where(xp.isfinite(y), y, 0.0)))
            else:
                corrected = y - drift
                drift += usual
                measured = xp.isfinite(y) & (y != 0)
                relative = xp.exp((corrected - usual) * math.log(scale.log_base))
            store(self.corrected, (rows, block), xp.where(measured, corrected, y))
            store(self.trend, (rows, block), drift)
            sums = sums + _power_sums(relative, measured & self._is_study[rows, :])
        return sums, xp.min(xp.stack(lowest)) if lowest else None


def _power_sums(values: Array, counted: Array) -> Array:
    """The (3, k) count, sum and sum of squares of values less 1, near which they lie."""
    xp = namespace(values)
    values = xp.where(counted, values - 1.0, 0.0)
    return xp.stack([xp.sum(term, axis=0) for term in (as_floats(counted), values, values * values)])


def _mean_and_deviation(sums: Array) -> tuple[Array, Array]:
    xp = namespace(sums)
    count, total, squares = xp.unstack(sums)
    variance = xp.maximum(squares - total * total / count, 0.0) / (count - 1.0)
    return 1.0 + total / count, xp.where(count > 1, xp.sqrt(variance), math.nan)
