"""The drift of a block of features, from its anchors to every injection. Read this first.

1. The study samples take the weight from QCs whose jump they do not share (`witnesses.py`).
2. Steps that they share are set aside, and a curve is fitted to the rest in each batch
   (`blend.py` of `candidates.py`, or `fixed.py` at a given span).
3. Batch offsets that the samples do not share are taken out of the curve.
4. The curve moves to outlying QCs that the samples confirm, and steps are placed among them (`steps.py`).

Without QCs, the curve is fitted to the study samples, less their protected effects (`protect.py`).
"""

from collections.abc import Callable
from typing import NamedTuple

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.fusion import elementwise
from .._data.arrays import as_floats
from .banded import Interpolation
from .odds import OUTLIER
from .protect import ProtectedEffects
from .readings import Readings, Trends
from .segments import Segments
from .steps import StepLocator
from .sums import column_means, column_sums, flagged_columns, per_weight
from .table import Block, Table
from .witnesses import Departures, Steps, Witnesses

# Takes readings, and the most weight that each value may have.
Smoother = Callable[[Readings, Array], Trends]


class Fit(NamedTuple):
    """For k features, in natural logs."""

    readings: Readings
    drift: Array  # (n, k): what to take off each injection
    reference: Array  # (k,): the level to which that brings the anchors
    curved: Array  # (batches, k): whether the drift follows run order
    aligned: Array  # (batches, k): whether it holds the batch's level
    errors: Array  # (q, k): each anchor less a trend that has not seen it
    judged: Array  # (q, k): which of those errors stand for the samples'


class Stairs(NamedTuple):
    """What the `steps` add to each QC, in the features that have any."""

    steps: Steps
    shared: Array
    unshared: Array


class Evidence(NamedTuple):
    """What a curve is fitted from."""

    readings: Readings
    smooth: Readings  # the same less all steps, shared or not
    prior: Array  # (q, k): the most weight that each anchor's value may have
    sample_logs: Array  # (n, k): those of the `Block`, less any protected effects
    witnesses: Witnesses | None = None
    stairs: Stairs | None = None


class DriftModel:
    """Fits blocks of a table. `correction.py` sets `smoother`, `effects`, `failed` and `trust`.

    `is_knot` marks the injections at which the smoother gives its curves. If `witnessed`, the study samples
    check the QCs; that needs the knots to be the QCs.
    """

    def __init__(
        self,
        table: Table,
        smoother: Smoother,
        is_knot: HostArray,
        *,
        fewest_for_curve: int,
        witnessed: bool,
    ) -> None:
        sequence = table.sequence
        context = table.context
        knots = sequence.knots(is_knot)
        self.table = table
        self.smoother = smoother
        self.failed: Array | None = None  # (q, 1): the QCs to leave out
        self.trust: Array | float = 1.0  # (q, 1): the most weight that each QC may have
        self.effects: ProtectedEffects | None = None
        self._fewest_for_curve = fewest_for_curve
        self._knot_batch = context.put(knots.batch)
        self._interpolate = Interpolation(knots, context)
        self._segments = Segments(sequence, context) if witnessed else None
        self._steps = StepLocator(sequence, context) if witnessed else None

    def evidence(self, block: Block) -> Evidence:
        anchor_logs = block.anchor_logs
        present = block.anchor_measured
        sample_logs = block.logs
        if self.failed is not None:
            present = present & ~self.failed
        if self.effects is not None and not self.table.sequence.has_qcs:
            anchor_logs = anchor_logs - self.table.at_anchors(self.effects(block.logs, block.ones))
        readings = Readings(anchor_logs, present, self.table.anchor_batches)
        prior = readings.ones * self.trust
        if self.effects is not None and self.table.sequence.has_qcs:
            # Effects are what the QCs leave, or drift that goes with a group would count as its effect.
            trends = self.smoother(readings, prior)
            drift = self._interpolate(self._curve(readings, trends))
            sample_logs = block.logs - self.effects(block.logs - drift, block.ones)
        evidence = Evidence(readings, readings, prior, sample_logs)
        if self._segments is None:
            return evidence
        witnesses = Witnesses(self._segments, readings, sample_logs, block.ones)
        evidence = evidence._replace(prior=prior * witnesses.qc_weights(), witnesses=witnesses)
        batches = readings.batches
        if (steps := witnesses.steps(batches.spread(readings.count >= self._fewest_for_curve))) is None:
            return evidence
        weights = evidence.prior[:, steps.features]
        mass = batches.total(weights)
        earlier = self._segments.earlier

        def staircase(sure: Array) -> Array:
            """The sum of the steps so far, less its mean in the batch."""
            stairs = sure * readings.jumps[:, steps.features]
            stairs += earlier.times(stairs)
            return stairs - batches.spread(per_weight(batches.total(stairs * weights), mass))

        stairs = Stairs(steps, staircase(steps.shared), staircase(steps.unshared))
        smooth = readings.less(stairs.shared + stairs.unshared, steps.features)
        return evidence._replace(smooth=smooth, stairs=stairs)

    def _curve(self, readings: Readings, trends: Trends) -> Array:
        """The (knots, k) trend: a level where a batch has few values, and the reference where it has none."""
        xp = self.table.context.xp
        level = xp.where(readings.count > 0, trends.level, trends.reference)
        curved = xp.take(readings.count >= self._fewest_for_curve, self._knot_batch, axis=0)
        return xp.where(curved, trends.curve, xp.take(level, self._knot_batch, axis=0))

    def smoothed(self, evidence: Evidence) -> tuple[Trends, Array, Array | None]:
        """Steps 2 and 3. Return the smoother's trends, the (knots, k) curve and the offsets taken out."""
        readings = evidence.readings
        trends = self.smoother(evidence.smooth, evidence.prior)
        curve = self._curve(readings, trends)
        if evidence.witnesses is None:
            return trends, curve, None
        if evidence.stairs is not None:
            curve[:, evidence.stairs.steps.features] += evidence.stairs.shared
        unshared = evidence.witnesses.unshared_offsets(curve)
        curve -= readings.batches.spread(unshared)
        shift = column_means(readings.count, unshared)
        return trends._replace(reference=trends.reference - shift), curve, unshared

    def __call__(self, block: Block) -> Fit:
        xp = self.table.context.xp
        evidence = self.evidence(block)
        readings = evidence.readings
        trends, curve, unshared = self.smoothed(evidence)
        curved = readings.count >= self._fewest_for_curve
        on_curve = readings.batches.spread(curved)
        fit = Fit(
            readings,
            drift=curve - trends.reference,  # at the knots, until it is interpolated
            reference=readings.centre + trends.reference,
            curved=curved,
            aligned=readings.count > 0,
            errors=xp.where(on_curve, trends.curve_residuals, trends.level_residuals),
            # Samples lie between QCs, so a curve is judged by the QCs that do.
            judged=readings.inner | (~on_curve & readings.accompanied),
        )
        if evidence.witnesses is None or unshared is None:
            fit = fit._replace(drift=self._interpolate(fit.drift))
        else:
            fit = fit._replace(errors=fit.errors + readings.batches.spread(unshared))
            fit = self._follow_confirmed(fit, evidence.witnesses.departures(curve), evidence, block.ones)
        if self.effects is not None and self.table.sequence.has_qcs:
            fit = self._level_by_samples(fit, evidence, block.ones)
        return fit

    def _follow_confirmed(self, fit: Fit, departures: Departures, evidence: Evidence, ones: Array) -> Fit:
        """Step 4, which takes a `fit` with its drift at the QCs to one with its drift at every injection."""
        assert evidence.witnesses is not None
        xp = self.table.context.xp
        readings = fit.readings
        confirmed = evidence.witnesses.confirmed(departures) * readings.batches.spread(as_floats(fit.curved))
        curve, miss, missed = _followed(fit.drift, confirmed, departures.qc, fit.judged, readings.noise)
        curve = readings.held_at_ends(curve)

        if evidence.stairs is not None:
            some = evidence.stairs.steps.features
            confirmed[:, some] = xp.maximum(confirmed[:, some], evidence.stairs.steps.shared)
            fit.errors[:, some] += evidence.stairs.unshared
        drift = self._interpolate(curve)
        self._place_steps(drift, curve, confirmed, evidence, ones)
        return fit._replace(
            drift=drift, errors=xp.where(missed, miss, fit.errors), judged=fit.judged | missed
        )

    def _place_steps(
        self, drift: Array, curve: Array, confirmed: Array, evidence: Evidence, ones: Array
    ) -> None:
        """Bend the (n, k) `drift` in place, next to `confirmed` QCs."""
        assert self._steps is not None
        assert evidence.witnesses is not None
        if (some := flagged_columns(confirmed > 0.0)) is None:
            return
        batches = self.table.batches
        ones = ones[:, some]
        residuals = (evidence.sample_logs[:, some] - drift[:, some]) * ones
        residuals -= batches.spread(per_weight(batches.total(residuals), batches.total(ones)))
        variance = evidence.witnesses.variance[some]
        drift[:, some] += self._steps.adjustment(
            curve[:, some], confirmed[:, some], residuals, ones, variance
        )

    def _level_by_samples(self, fit: Fit, evidence: Evidence, ones: Array) -> Fit:
        """Bring the samples of the batches that no QC aligns to the level of the others."""
        xp = self.table.context.xp
        batches = self.table.batches
        count = batches.total(ones)
        means = per_weight(batches.total((evidence.sample_logs - fit.drift) * ones), count)
        # A feature without any QC value has its batches brought to the mean of them all.
        weights = count * as_floats(fit.aligned | ~xp.any(fit.aligned, axis=0))
        usual = column_dots(weights, means) / column_sums(weights)
        levelled = ~fit.aligned & (count > 0) & xp.isfinite(usual)
        return fit._replace(
            drift=fit.drift + batches.spread(xp.where(levelled, means - usual, 0.0)),
            reference=xp.where(xp.isnan(fit.reference), usual, fit.reference),
            aligned=fit.aligned | levelled,
        )


@elementwise
def _followed(
    drift: Array, confirmed: Array, departure: Array, judged: Array, noise: Array
) -> tuple[Array, ...]:
    """The drift at a QC once it has followed, what it still misses, and whether that is a new error.

    An outermost QC is judged too if the trend misses it, as it may miss the samples there too.
    """
    miss = (1.0 - confirmed) * departure
    return drift + confirmed * departure, miss, ~judged & (namespace(miss).abs(miss) > OUTLIER * noise)
