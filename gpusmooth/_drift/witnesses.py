"""Study samples as witnesses: whether those around a QC share its jump.

Every test here compares two accounts of a jump J in the QCs. If it is drift, the samples' mean moves by J
too. If the QCs are at fault, it stays. The samples never set the trend themselves.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._backend.arrays import Array, Index, column_dots, namespace
from .._backend.fusion import elementwise
from .._data.arrays import as_floats
from . import odds
from .odds import FREEDOM, OUTLIER, STEP, ramp
from .readings import Readings
from .segments import Segments
from .sums import TINY, column_means, column_sums, flagged_columns, per_weight, shifted, zero_for_nan

# The share of the samples' variance that no averaging removes, since neighbours may be alike in biology.
CORRELATION = 0.1
# The share of the variance between the batches' samples that may be biology too.
BATCH_SPREAD = 0.5
# The samples' deviation is taken to be at least this, in natural logs.
LEAST_DEVIATION = 0.01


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
        self._xp = namespace(logs)
        self._segments = segments
        self._readings = readings
        self._count = count = segments.members.total(ones)
        self._batch_count = segments.batches.total(count)
        sums = segments.members.total(logs), segments.members.total(logs * logs)
        self._mean, squares = _mean_and_squares(count, *sums, readings.centre)
        self._means = self._beside(self._mean)
        self.variance = self._pooled_variance(squares)
        self._precisions = self._beside(_precision(count, self.variance, readings.noise**2))
        self._contrast, self._qc_precision = _contrast(
            readings.logs, readings.ones, self._means, self._precisions
        )
        self._jump_size = _jump_size(readings.jumps, readings.noise)

    def _beside(self, values: Array) -> list[Array]:
        return [self._xp.take(values, side, axis=0) for side in self._segments.beside]

    def _pooled_variance(self, squares: Array) -> Array:
        """The (k,) variance among neighbouring samples, from the (s, k) sums of `squares` within segments."""
        freedom, alone = _freedom_and_alone(self._count)
        # Where QCs and samples alternate, only differences between segments tell.
        pairs = alone[1:, :] & alone[:-1, :]
        if flagged_columns(pairs) is not None:
            squares[1:, :], freedom[1:, :] = _with_pairs(
                squares[1:, :], freedom[1:, :], pairs, self._mean[1:, :], self._mean[:-1, :]
            )
        total = column_sums(freedom)
        # Winsorizing at a mean of roots keeps a blank or a failed sample from silencing all the others.
        roots = _sum_of_fourth_roots(squares, freedom)
        return _variance_or_huge(_winsorized_sum(squares, freedom, roots, total), total)

    def qc_weights(self) -> Array:
        """(q, k) weights: 1, but next to 0 for a QC that leaves its batch's level without the samples."""
        logs = self._readings.logs
        batches = self._readings.batches
        precision = self._qc_precision
        contrast = self._contrast

        # The level rests on the QCs that lie as far from their samples as QCs do throughout the table.
        weights = precision
        for _ in range(2):
            weights = odds.resistant_weights(precision, precision, contrast, column_means(weights, contrast))
        mass = batches.total(weights)
        level, level_contrast = (
            batches.spread(per_weight(batches.total(weights * each), mass)) for each in (logs, contrast)
        )
        near_jump = self._segments.nearby.times(ramp(self._jump_size, 1.0, 1.25))
        return odds.qc_weight(logs, level, level_contrast, self._means, self._precisions, near_jump)

    def steps(self, allowed: Array) -> Steps | None:
        """The lasting jumps into the `allowed` QCs, or None if there is no candidate."""
        readings = self._readings
        jumps = shifted(readings.jumps, 1), readings.jumps, shifted(readings.jumps, -1)
        size = odds.lasting_size(self._jump_size, jumps)
        candidates = (size > 1.0) & allowed
        if (some := flagged_columns(candidates)) is None:
            return None
        paired = as_floats(readings.paired[:, some])

        # Compare the samples outside the two QCs on each side with those QCs.
        def outside(side: int, by: int, linked: Array) -> tuple[Array, Array]:
            nearest = self._means[side][:, some], self._precisions[side][:, some]
            return odds.pooled_mean(nearest, [shifted(each, by) for each in nearest], linked)

        before = [shifted(each, 1) for each in outside(0, 1, paired)]
        after = outside(1, -1, shifted(paired, -1))
        evidence = odds.step_evidence([each[:, some] for each in jumps], before, after)
        parting = self._change_of_contrast(some) / readings.jumps[:, some]
        sudden = ramp(self._jump_size[:, some], 0.75, 1.0)
        in_batch = readings.batches.spread(readings.batches.total(sudden))
        return Steps(
            some, *odds.sure_steps(candidates[:, some], size[:, some], evidence, parting, sudden, in_batch)
        )

    def _change_of_contrast(self, features: Index) -> Array:
        """The mean `_contrast` from each QC to the end of its batch, less that of the QCs before."""
        batches = self._readings.batches
        sums = _seen(self._qc_precision[:, features], self._contrast[:, features])
        earlier = [self._segments.earlier.times(each) for each in sums]
        return _later_less_earlier(earlier, [batches.spread(batches.total(each)) for each in sums])

    def _batch_means(self, values: Array) -> Array:
        """The (batches, k) means over the samples of (s, k) values."""
        return per_weight(self._segments.batches.total(self._count * values), self._batch_count)

    def unshared_offsets(self, curve: Array) -> Array:
        """The (batches, k) part of the batch offsets in a (q, k) `curve` that the samples do not have."""
        qcs = self._readings.count
        count = self._xp.where(qcs > 0, self._batch_count, 0.0)
        trend = self._batch_means(self._segments.mean_of(curve))
        samples = self._batch_means(self._mean)
        spread = column_means(count, (samples - column_means(count, samples)) ** 2)
        precision = _precision_of_batch(count, self.variance, self._readings.noise, qcs, spread)

        # Offsets count from a typical batch, which is found in turns among those that are believed.
        weights, contrast = count, trend - samples
        for _ in range(2):
            weights = odds.resistant_weights(count, precision, contrast, column_means(weights, contrast))
        jump, shift = (each - column_means(weights, each) for each in (trend, samples))
        return odds.unshared_part(jump, shift, precision)

    def departures(self, curve: Array) -> Departures:
        """How far the QCs and their samples lie from a (q, k) `curve`, the samples against their batch."""
        residuals = self._mean - self._segments.mean_of(curve)
        residuals -= self._segments.batches.spread(self._batch_means(residuals))
        return Departures((self._readings.logs - curve) * self._readings.ones, self._beside(residuals))

    def confirmed(self, departures: Departures) -> Array:
        """(q, k), from 0 to 1: how surely a QC is an outlier from the trend that its samples share."""
        size = self._xp.abs(departures.qc) / (OUTLIER * self._readings.noise)
        sure = self._xp.zeros_like(size)
        if (some := flagged_columns(size > 1.0)) is not None:
            samples = [side[:, some] for side in departures.samples]
            precisions = [side[:, some] for side in self._precisions]
            sure[:, some] = odds.confirmation(departures.qc[:, some], size[:, some], samples, precisions)
        return sure

    def level_terms(self) -> tuple[Array, Array, Array]:
        """(q, k) terms whose sums over the features judge a QC by the table's other batches.

        They are its logs less their feature's mean, the part of that which its samples lack, and 1 or −1
        where that part is outlying upwards or downwards.
        """
        seen, contrast = _seen(self._qc_precision, self._contrast)
        usual = per_weight(column_sums(contrast), column_sums(seen))
        return _level_terms(self._readings.logs, seen, contrast, usual, self._readings.noise)

    def slope_terms(self, departures: Departures) -> list[Array]:
        """For each side, those of the samples' slope on a QC's departures: numerator, then denominator."""
        sides = zip(departures.samples, self._precisions, strict=True)
        return [term for side in sides for term in _slope_terms(departures.qc, *side)]


# The samples' means, and how precise they are


@elementwise
def _mean_and_squares(count: Array, total: Array, squares: Array, centre: Array) -> tuple[Array, Array]:
    """A segment's mean less the `centre`, and its sum of squares around that mean."""
    mean = per_weight(total, count)
    return mean - zero_for_nan(centre), squares - total * mean


@elementwise
def _freedom_and_alone(count: Array) -> tuple[Array, Array]:
    return count - as_floats(count > 0.0), count == 1.0


@elementwise
def _with_pairs(
    squares: Array, freedom: Array, paired: Array, mean: Array, previous: Array
) -> tuple[Array, Array]:
    pairs, step = as_floats(paired), mean - previous
    return squares + 0.5 * pairs * step * step, freedom + pairs


@elementwise
def _sum_of_fourth_roots(squares: Array, freedom: Array) -> Array:
    xp = namespace(squares)
    return column_dots(xp.sqrt(xp.sqrt(per_weight(xp.abs(squares), freedom))), freedom)


@elementwise
def _winsorized_sum(squares: Array, freedom: Array, roots: Array, total_freedom: Array) -> Array:
    xp = namespace(squares)
    rough = xp.square(xp.square(roots / total_freedom))
    return column_sums(xp.minimum(squares, freedom * (4.0 * rough)))


@elementwise
def _variance_or_huge(squares: Array, freedom: Array) -> Array:
    return namespace(squares).where(freedom > 1.0, squares / freedom + LEAST_DEVIATION**2, 1.0 / TINY)


@elementwise
def _precision(count: Array, variance: Array, qc_variance: Array) -> Array:
    """Of the mean of `count` samples as a witness to QCs, divided by `FREEDOM`."""
    floor = FREEDOM * (CORRELATION * variance + qc_variance)
    return count / (count * floor + FREEDOM * variance)


@elementwise
def _precision_of_batch(count: Array, variance: Array, noise: Array, qcs: Array, spread: Array) -> Array:
    """Where the samples' levels have a `spread` anyway, it takes a larger offset to make them worse."""
    return _precision(
        count, variance, noise * noise / namespace(qcs).maximum(qcs, 1.0) + BATCH_SPREAD * spread
    )


# The QCs against the samples


@elementwise
def _contrast(
    logs: Array, ones: Array, means: Sequence[Array], precisions: Sequence[Array]
) -> tuple[Array, Array]:
    """How far a QC lies above the samples around it, and the precision of that."""
    before, after = precisions
    precision = before + after
    return logs - per_weight(before * means[0] + after * means[1], precision), precision * ones


@elementwise
def _jump_size(jump: Array, noise: Array) -> Array:
    """Above 1 for a sudden jump."""
    return namespace(jump).abs(jump) * (1.0 / (STEP * 2**0.5 * noise + LEAST_DEVIATION))


@elementwise
def _seen(precision: Array, contrast: Array) -> tuple[Array, Array]:
    """1 where a QC has a contrast, and that contrast; and elsewhere 0."""
    seen = as_floats(precision > 0.0)
    return seen, seen * contrast


@elementwise
def _later_less_earlier(earlier: Sequence[Array], whole: Sequence[Array]) -> Array:
    """The difference of two means, from the count and sum of the earlier values, and those of all."""
    later = (whole[1] - earlier[1]) / namespace(whole[0]).maximum(whole[0] - earlier[0], 1.0)
    return later - per_weight(earlier[1], earlier[0])


@elementwise
def _level_terms(
    logs: Array, seen: Array, contrast: Array, usual: Array, noise: Array
) -> tuple[Array, Array, Array]:
    lacking, limit = (contrast - usual) * seen, OUTLIER * noise + LEAST_DEVIATION
    return logs * seen, lacking, as_floats(lacking > limit) - as_floats(lacking < -limit)


@elementwise
def _slope_terms(departure: Array, samples: Array, precision: Array) -> tuple[Array, Array]:
    weights = precision * departure / (1.0 + precision * departure * departure)
    return weights * samples, weights * departure
