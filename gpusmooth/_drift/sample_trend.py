"""The slow trend that the corrected samples still have, as far as the QCs' own noise could have caused it."""

import numpy as np

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.context import Context
from .banded import Banded, Groups
from .sequence import Sequence, short_runs
from .sums import TINY, column_sums

# The σ of the Gaussian window, in usual steps from QC to QC, and its reach in σ.
WIDTH, REACH = 3.0, 3.0
# The share of the QCs' noise that is counted. All of it would cost biology that goes with run order.
CAUTION = 0.5


class SampleTrend:
    """Local means of the s study samples, each without that sample, taken over short runs of them."""

    def __init__(self, sequence: Sequence, context: Context) -> None:
        study = np.flatnonzero(sequence.is_study)
        step = len(sequence.batch) / len(sequence.anchors)
        run = short_runs(sequence.batch, sequence.is_study, round(step))[study]
        sizes = np.bincount(run)
        # Batches are set so far apart that no window spans two.
        reach = REACH * WIDTH
        position = np.arange(len(sequence.batch)) / step + 2 * reach * sequence.batch
        centres = np.bincount(run, position[study]) / sizes

        def weights(targets: HostArray, sources: HostArray) -> HostArray:
            distance = np.abs(targets[:, None] - sources)
            return np.where(distance < reach, np.exp(-0.5 * (distance / WIDTH) ** 2), 0.0)

        def variance_of_mean(weight: HostArray, counts: HostArray) -> float:
            return float(np.average(weight**2 @ counts / ((weight @ counts) ** 2 + TINY), weights=sizes))

        self._runs = Groups(run, len(sizes), context)
        low, high = np.searchsorted(centres, [centres - reach, centres + reach])
        self._window = Banded(low, high, lambda i, j, _: weights(centres[i], centres[j])[None], context)
        qcs = position[sequence.anchors]
        self._qc_share = variance_of_mean(weights(centres, qcs), np.ones(len(qcs)))
        self._sample_share = variance_of_mean(weights(centres, centres), sizes)

    def _sums(self, values: Array) -> Array:
        return self._runs.spread(self._window.times(self._runs.total(values))) - values

    def __call__(self, residuals: Array, ones: Array, qc_variance: Array) -> Array:
        """The part to remove of (s, k) `residuals`, 0 where `ones` is, given the QCs' (k,) variance."""
        xp = namespace(residuals)
        count = column_sums(ones) + TINY
        trend = self._sums(residuals) / xp.maximum(self._sums(ones), 1.0)
        from_qcs = self._qc_share * qc_variance
        expected = from_qcs + self._sample_share * column_dots(residuals, residuals) / count + TINY
        observed = column_dots(trend * ones, trend) / count
        # A trend that is larger than noise explains may be biology, and stays.
        plausible = xp.square(expected / xp.maximum(observed, expected))
        trend *= CAUTION * plausible * from_qcs / expected
        return trend
