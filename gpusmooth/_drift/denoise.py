"""`denoise=True`: adding each injection's technical error to the drift, as far as held-out QCs confirm it."""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, Index, clipped, column_dots, namespace
from .._data.arrays import as_floats
from .fit import DriftModel, Fit
from .readings import LEAST_NOISE, robust_scale
from .sample_trend import SampleTrend
from .shared_error import Predictions, SharedError
from .sums import TINY, column_sums, zeroed
from .table import Block

# The features that the injections' errors are estimated from. More add time, but little precision.
PANEL = 3000
# Values count up to this many deviations of their feature: the QCs' errors, and the samples' residuals.
QC_CLIP, SAMPLE_CLIP = 6.0, 3.0
# A feature's gain is drawn to that of all features, as by this many QCs.
POOLED_QCS = 50.0
# In standard errors: the pooled covariance of predictions with errors that is put down to chance.
SIGNIFICANCE = 4.0
# The ridge shrinks predictions, and so the gain may somewhat exceed 1.
LARGEST_GAIN = 1.25
# The samples' own trend comes in as shared error explains from this to this share of the QCs' variance.
# With less, the noise is independent, and the QCs' trend is as good as it gets.
EXPLAINED_FOR_TREND = (0.02, 0.08)


class Standardized(NamedTuple):
    """k features in units of their QCs' noise, clipped, and 0 where missing."""

    unit: Array  # (k,)
    residuals: Array  # (s, k): the corrected study samples less their mean
    sample_ones: Array
    errors: Array  # (q, k)
    qc_ones: Array


class Denoiser:
    """Learns from a `panel` of features, and then refines the `model`'s fit of any block."""

    def __init__(self, model: DriftModel, panel: HostArray) -> None:
        table = self._table = model.table
        context = table.context
        sequence = table.sequence
        xp = context.xp
        self._study = context.put(np.flatnonzero(sequence.is_study))
        self._study_batch = context.put(sequence.batch[sequence.is_study])
        self._in_panel = np.zeros(table.matrix.columns, bool)
        self._in_panel[panel] = True
        self._trend = SampleTrend(sequence, context)
        # Each injection's position among the samples, then the QCs, then one row of zeros for the rest.
        sources = np.r_[np.flatnonzero(sequence.is_study), sequence.anchors]
        position = np.full(len(sequence.batch), len(sources))
        position[sources] = np.arange(len(sources))
        self._position = context.put(position)

        def standardized(features: HostArray) -> Standardized:
            block = table.read(features)
            return self._standardize(block, model(block))

        def gram(features: HostArray) -> Array:
            data = standardized(features)
            values = xp.concat([data.residuals, data.errors])
            return values @ values.mT

        def gain_sums(features: HostArray) -> Array:
            data = standardized(features)
            covariance, variance, error_variance = _moments(data, self._predict(data, features))
            return xp.stack([covariance, variance]) @ (1.0 / (error_variance + LEAST_NOISE))

        self._shared = SharedError(table.sum_over(panel, gram), sequence.anchor_batch, context)
        covariance, variance = table.sum_over(panel, gain_sums)
        # A covariance that chance could give counts for nothing.
        by_chance = SIGNIFICANCE * np.sqrt(variance / len(sequence.anchors))
        self._confidence = float(1.0 - (by_chance / covariance) ** 2) if covariance > by_chance else 0.0
        self._pooled_gain = float(covariance / (variance + TINY))
        explained = self._confidence * self._pooled_gain * covariance / len(panel)
        self._trend_share = float(np.interp(explained, EXPLAINED_FOR_TREND, (0.0, 1.0)))

    def _standardize(self, block: Block, fit: Fit) -> Standardized:
        xp = self._table.context.xp
        qc_ones = as_floats(fit.readings.accompanied)
        errors = zeroed(fit.errors, fit.readings.accompanied)
        unit = robust_scale(xp.abs(errors), column_sums(qc_ones))
        # A feature without noise in its QCs has no unit, and is left alone, as is an unaligned batch.
        inverse = as_floats(unit > 100 * LEAST_NOISE) / unit
        ones = xp.take(block.ones, self._study, axis=0)
        ones *= xp.take(as_floats(fit.aligned), self._study_batch, axis=0)
        count = column_sums(ones)
        residuals = xp.take(block.logs - fit.drift, self._study, axis=0)
        residuals -= column_dots(residuals, ones) / (count + TINY)
        residuals *= ones
        residuals *= inverse
        limit = SAMPLE_CLIP * robust_scale(xp.abs(residuals), count)
        errors = clipped(errors * inverse, -QC_CLIP, QC_CLIP)
        return Standardized(unit, clipped(residuals, -limit, limit), ones, errors, qc_ones)

    def _predict(self, data: Standardized, features: Index) -> Predictions:
        in_panel = self._table.context.put(self._in_panel[features][None, :])
        samples, qcs, chance = self._shared(data.residuals, data.errors, in_panel)
        return Predictions(samples * data.sample_ones, qcs * data.qc_ones, chance)

    def __call__(self, features: slice, block: Block, fit: Fit) -> Fit:
        xp = self._table.context.xp
        data = self._standardize(block, fit)
        predictions = self._predict(data, features)
        covariance, variance, error_variance = _moments(data, predictions)
        count = column_sums(data.qc_ones)
        gain = count * covariance / (variance + LEAST_NOISE) + POOLED_QCS * self._pooled_gain
        gain = self._confidence * clipped(gain / (count + POOLED_QCS), 0.0, LARGEST_GAIN)

        of_samples = gain * predictions.samples
        left = data.residuals - of_samples
        left -= column_sums(left) / (column_sums(data.sample_ones) + TINY)
        left *= data.sample_ones
        of_samples += self._trend(left, data.sample_ones, error_variance) * (
            self._trend_share * data.sample_ones
        )
        of_samples *= data.unit
        of_qcs = gain * data.unit * predictions.qcs
        added = xp.concat([of_samples, of_qcs, xp.zeros_like(of_qcs[:1, :])])
        return fit._replace(
            drift=fit.drift + xp.take(added, self._position, axis=0), errors=fit.errors - of_qcs
        )


def _moments(data: Standardized, predictions: Predictions) -> tuple[Array, Array, Array]:
    """The (k,) covariance of predictions with the QCs' errors, their variance, and that of the errors.

    Predictions that vary more in the samples than in the QCs hold some biology, so both variances count.
    """
    xp = namespace(data.errors)
    qcs = column_sums(data.qc_ones) + TINY
    in_qcs = column_dots(predictions.qcs, predictions.qcs) / qcs
    in_samples = column_dots(predictions.samples, predictions.samples) / (
        column_sums(data.sample_ones) + TINY
    )
    covariance = (column_dots(predictions.qcs, data.errors) - predictions.chance) / qcs
    of_errors = column_dots(data.errors, data.errors) / qcs
    # A gain above twice the covariance over the variance in the samples would add more error than it removes.
    variance = xp.maximum(xp.sqrt(in_qcs * in_samples), 0.5 * in_samples)
    # Taking off `chance` must not lift a covariance above what any can be.
    return xp.minimum(covariance, xp.sqrt(in_qcs * of_errors)), variance, of_errors
