"""Study samples as witnesses: whether those around a QC share its jump.

Every test here compares two accounts of a jump J in the QCs. If it is drift, the samples' mean moves by J
too. If the QCs are at fault, it stays. The samples never set the trend themselves.
"""

from typing import NamedTuple

from .._backend.arrays import ALL, Array, Index, clipped, column_dots, namespace
from .._data.arrays import as_floats
from .readings import TINY, Readings
from .segments import Segments
from .sums import column_sums, flagged_columns, shifted

# The share of the samples' variance that no averaging removes, since neighbours may be alike in biology.
CORRELATION = 0.1
# The share of the variance between the batches' samples that may be biology too.
BATCH_SPREAD = 0.5
# The samples' deviation is taken to be at least this, in natural logs.
LEAST_DEVIATION = 0.01
# The degrees of freedom of the Student's t by which means are judged. `_odds` raises to (this + 1) / 2.
FREEDOM = 7
# The odds beyond which the samples overrule the QCs, and beyond which they confirm an outlying one.
OVERRULING_ODDS, CONFIRMING_ODDS = 100.0, 5.0
# Within a few QCs of a sudden jump, these odds are enough to overrule.
OVERRULING_NEAR_JUMP = 5.0
# The odds that drift shows on just one side of a QC, as at a step, against on both.
ONE_SIDE_ODDS = 0.1
# What an overruled QC keeps of its weight. Much less would be lost in the rounding of its batch's sums.
LEAST_WEIGHT = 1e-5
# A QC this many times its noise away from the trend is an outlier.
OUTLIER = 3.0
# A jump from one QC to the next that is this many times the usual one may be a step.
STEP = 3.0
# The log odds between which the samples' word on a step goes from not counting to counting in full.
STEP_EVIDENCE = (0.5, 2.0)
# The shares of a QC's true departure that may show in the mean of the samples beside it.
SHARES_BESIDE = (0.4, 0.8)


class Steps(NamedTuple):
    """How surely the jump into each QC is a lasting step, from 0 to 1, in some `features`."""

    features: Index
    shared: Array  # in the samples too
    unshared: Array  # in the QCs alone


class Departures(NamedTuple):
    """From a trend, as (q, k) arrays."""

    qc: Array
    samples: list[Array]  # of the mean on each side of the QC


class Witnesses:
    """What the study samples say about the QCs of k features.

    `logs` and `ones` are as in `Block`, and may have had protected effects taken off.
    """

    def __init__(self, segments: Segments, readings: Readings, logs: Array, ones: Array) -> None:
        xp = self._xp = namespace(logs)
        self._segments = segments
        self._readings = readings
        self._count = count = segments.members.total(ones)
        total = segments.members.total(logs)
        self._batch_count = segments.batches.total(count)
        self._mean = total / (count + TINY)
        squares = segments.members.total(logs * logs) - total * self._mean
        self._mean -= xp.where(xp.isnan(readings.centre), 0.0, readings.centre)
        self._means = self._beside(self._mean)
        self.variance = self._pooled_variance(squares)
        self._precisions = self._beside(self._precision(count, xp.square(readings.noise)))

        # How far each QC lies above the samples around it, and the precision of that.
        before, after = self._precisions
        precision = before + after
        around = (before * self._means[0] + after * self._means[1]) / (precision + TINY)
        self._contrast = readings.logs - around
        self._qc_precision = precision * readings.ones
        # Above 1 for a sudden jump.
        self._jump_size = xp.abs(readings.jumps) * (1.0 / (STEP * 2**0.5 * readings.noise + LEAST_DEVIATION))

    def _beside(self, values: Array) -> list[Array]:
        return [self._xp.take(values, side, axis=0) for side in self._segments.beside]

    def _pooled_variance(self, squares: Array) -> Array:
        """The (k,) variance among neighbouring samples, from the (s, k) sums of `squares` within segments."""
        xp = self._xp
        freedom = self._count - as_floats(self._count > 0.0)
        # Where QCs and samples alternate, only differences between segments tell.
        alone = self._count == 1.0
        pairs = alone[1:, :] & alone[:-1, :]
        if flagged_columns(pairs) is not None:
            pairs = as_floats(pairs)
            steps = self._mean[1:, :] - self._mean[:-1, :]
            squares[1:, :] += 0.5 * pairs * steps * steps
            freedom[1:, :] += pairs
        total = column_sums(freedom)
        # Winsorizing at a mean of roots keeps a blank or a failed sample from silencing all the others.
        roots = xp.sqrt(xp.sqrt(xp.abs(squares) / (freedom + TINY)))
        rough = xp.square(xp.square(column_dots(roots, freedom) / total))
        variance = column_sums(xp.minimum(squares, freedom * (4.0 * rough))) / total
        return xp.where(total > 1.0, variance + LEAST_DEVIATION**2, 1.0 / TINY)

    def _precision(self, count: Array, qc_variance: Array) -> Array:
        """Of the mean of `count` samples as a witness to QCs, divided by `FREEDOM`."""
        floor = FREEDOM * (CORRELATION * self.variance + qc_variance)
        return count / (count * floor + FREEDOM * self.variance)

    def _shared_odds(self, jump: Array, samples: list[Array], features: Index = ALL) -> Array:
        """The (q, k) odds that the samples on at least one side of each QC share its `jump`."""
        precisions = [side[:, features] for side in self._precisions]
        before, after = (_odds(jump, *side) for side in zip(samples, precisions, strict=True))
        seen_before, seen_after = (as_floats(precision > 0.0) for precision in precisions)
        return before * after + ONE_SIDE_ODDS * (before * seen_before + after * seen_after)

    def qc_weights(self) -> Array:
        """(q, k) weights: 1, but next to 0 for a QC that leaves its batch's level without the samples."""
        logs = self._readings.logs
        batches = self._readings.batches
        precision = self._qc_precision
        contrast = self._contrast

        # The level rests on the QCs that lie as far from their samples as QCs do throughout the table.
        weights = precision
        for _ in range(2):
            excess = contrast - column_dots(weights, contrast) / (column_sums(weights) + TINY)
            weights = precision / (1.0 + FREEDOM * precision * excess * excess)
        mass = batches.total(weights) + TINY
        level = batches.spread(batches.total(weights * logs) / mass)
        sample_level = level - batches.spread(batches.total(weights * contrast) / mass)

        odds = self._shared_odds(logs - level, [mean - sample_level for mean in self._means])
        # Drift is smooth as a rule, so near a sudden jump the QCs have less benefit of the doubt.
        near_jump = self._segments.nearby.times(_ramp(self._jump_size, 1.0, 1.25))
        odds /= 1.0 + (OVERRULING_ODDS / OVERRULING_NEAR_JUMP - 1.0) * clipped(near_jump, 0.0, 1.0)
        return clipped(_credence(odds), LEAST_WEIGHT, 1.0)

    def steps(self, allowed: Array) -> Steps | None:
        """The lasting jumps into the `allowed` QCs, or None if there is no candidate."""
        xp = self._xp
        readings = self._readings
        # A lone wild QC jumps too, but the jump before or after undoes it.
        earlier = shifted(readings.jumps, 1)
        later = shifted(readings.jumps, -1)
        undone = clipped(xp.minimum(earlier / readings.jumps, later / readings.jumps), -1.0, 0.0)
        size = self._jump_size * (1.0 + undone)
        candidates = (size > 1.0) & allowed
        if (some := flagged_columns(candidates)) is None:
            return None
        jump = readings.jumps[:, some]
        paired = as_floats(readings.paired[:, some])
        lasting = _ramp(size[:, some], 1.0, 1.25)

        # Compare the samples outside the two QCs on each side with those QCs.
        def outside(side: int, by: int, linked: Array) -> tuple[Array, Array]:
            precision = self._precisions[side][:, some]
            total = precision * self._means[side][:, some]
            precision = precision + linked * shifted(precision, by)
            return (total + linked * shifted(total, by)) / (precision + TINY), precision

        before, before_precision = (shifted(each, 1) for each in outside(0, 1, paired))
        after, after_precision = outside(1, -1, shifted(paired, -1))
        precision = before_precision * after_precision / (before_precision + after_precision + TINY)
        evidence = xp.log(_odds(jump, after - before - 0.5 * (earlier[:, some] + later[:, some]), precision))

        # A step in the QCs alone, as from a new vial, parts them from the samples for the rest of the batch.
        unshared = _ramp(-evidence, *STEP_EVIDENCE) * _ramp(self._change_of_contrast(some) / jump, 0.6, 0.8)
        # Beside other jumps it may be one end of a run of bad QCs, and is left to `qc_weights`.
        sudden = _ramp(self._jump_size[:, some], 0.75, 1.0)
        unshared *= 1.0 - xp.minimum(readings.batches.spread(readings.batches.total(sudden)) - sudden, 1.0)
        shared = _ramp(evidence, *STEP_EVIDENCE)
        return Steps(
            some, *(xp.where(candidates[:, some], lasting * sure, 0.0) for sure in (shared, unshared))
        )

    def _change_of_contrast(self, features: Index) -> Array:
        """The mean `_contrast` from each QC to the end of its batch, less that of the QCs before."""
        batches = self._readings.batches
        weights = as_floats(self._qc_precision[:, features] > 0.0)
        sums = weights, weights * self._contrast[:, features]
        mass_before, before = (self._segments.earlier.times(each) for each in sums)
        mass, total = (batches.spread(batches.total(each)) for each in sums)
        return (total - before) / self._xp.maximum(mass - mass_before, 1.0) - before / (mass_before + TINY)

    def _batch_means(self, values: Array) -> Array:
        """The (batches, k) means over the samples of (s, k) values."""
        return self._segments.batches.total(self._count * values) / (self._batch_count + TINY)

    def unshared_offsets(self, curve: Array) -> Array:
        """The (batches, k) part of the batch offsets in a (q, k) `curve` that the samples do not have."""
        xp = self._xp
        qcs = self._readings.count
        count = self._batch_count * as_floats(qcs > 0)
        trend = self._batch_means(self._segments.mean_of(curve))
        samples = self._batch_means(self._mean)
        # Where the samples' levels differ anyway, it takes a larger offset to make them worse.
        total = column_sums(count) + TINY
        spread = column_dots(count, xp.square(samples - column_dots(count, samples) / total)) / total
        qc_variance = xp.square(self._readings.noise) / xp.maximum(qcs, 1.0)
        precision = self._precision(count, qc_variance + BATCH_SPREAD * spread)

        # Offsets count from a typical batch, which is found in turns among those that are believed.
        weights = count
        for _ in range(3):
            mass = column_sums(weights) + TINY
            jump = trend - column_dots(weights, trend) / mass
            shift = samples - column_dots(weights, samples) / mass
            weights = count / (1.0 + FREEDOM * precision * xp.square(jump - shift))
        shared = xp.minimum(xp.maximum(shift, xp.minimum(jump, 0.0)), xp.maximum(jump, 0.0))
        return (1.0 - _credence(_odds(jump, shift, precision))) * (jump - shared)

    def departures(self, curve: Array) -> Departures:
        """How far the QCs and their samples lie from a (q, k) `curve`, the samples against their batch."""
        residuals = self._mean - self._segments.mean_of(curve)
        residuals -= self._segments.batches.spread(self._batch_means(residuals))
        return Departures((self._readings.logs - curve) * self._readings.ones, self._beside(residuals))

    def confirmed(self, departures: Departures) -> Array:
        """(q, k), from 0 to 1: how surely a QC is an outlier from the trend that its samples share."""
        xp = self._xp
        size = xp.abs(departures.qc) / (OUTLIER * self._readings.noise)
        sure = xp.zeros_like(size)
        if (some := flagged_columns(size > 1.0)) is not None:
            samples = [side[:, some] for side in departures.samples]
            each = [
                self._shared_odds(share * departures.qc[:, some], samples, some) for share in SHARES_BESIDE
            ]
            odds = sum(each) / len(each)
            sure[:, some] = _ramp(size[:, some], 1.0, 1.5) * xp.maximum(1.0 - CONFIRMING_ODDS / odds, 0.0)
        return sure

    def level_sums(self) -> list[Array]:
        """(q,) sums over the features, for judging a QC by the table's other batches.

        They are its logs less their feature's mean, the part of that which its samples lack, and how many
        more of those parts are outlying upwards than downwards.
        """
        xp = self._xp
        seen = as_floats(self._qc_precision > 0.0)
        lacking = (self._contrast - column_dots(seen, self._contrast) / (column_sums(seen) + TINY)) * seen
        limit = OUTLIER * self._readings.noise + LEAST_DEVIATION
        outlying = xp.sign(lacking) * as_floats(xp.abs(lacking) > limit)
        return [xp.sum(each, axis=1) for each in (self._readings.logs * seen, lacking, outlying)]

    def slope_sums(self, departures: Departures) -> list[Array]:
        """For each side, the (q,) numerator and denominator of the samples' slope on a QC's departures."""
        xp = self._xp
        sums = []
        for samples, precision in zip(departures.samples, self._precisions, strict=True):
            weights = precision * departures.qc / (1.0 + precision * xp.square(departures.qc))
            sums += [xp.sum(weights * samples, axis=1), xp.sum(weights * departures.qc, axis=1)]
        return sums


def _odds(jump: Array, shift: Array, precision: Array) -> Array:
    """The likelihood ratio of a mean's `shift` being `jump` against being 0, by Student's t."""
    miss = shift - jump
    miss *= miss
    miss *= precision
    miss += 1.0
    odds = shift * shift
    odds *= precision
    odds += 1.0
    odds /= miss
    odds *= odds
    odds *= odds
    return odds


def _ramp(values: Array, low: float, high: float) -> Array:
    """0 up to `low` and 1 from `high`, so that no decision makes a result jump."""
    return clipped((values - low) * (1.0 / (high - low)), 0.0, 1.0)


def _credence(odds: Array) -> Array:
    """1 while the `odds` that QCs are right exceed 1 to `OVERRULING_ODDS`, and falling fast from there."""
    xp = namespace(odds)
    return xp.square(clipped(OVERRULING_ODDS * odds, 0.0, 1.0))
