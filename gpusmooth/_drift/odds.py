"""Weighing two accounts of a jump in the QCs: drift, which the samples share, or a fault of the QCs alone.

These are the formulas of `witnesses.py`, cell by cell. A mean of samples comes with its precision, which has
been divided by `FREEDOM`.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

from .._backend.arrays import Array, clipped, namespace
from .._backend.fusion import elementwise
from .._data.arrays import as_floats
from .sums import TINY

# The degrees of freedom of the Student's t by which means are judged. Its power, (this + 1) / 2, is 4.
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


@elementwise
def odds_of_jump(jump: Array, shift: Array, precision: Array) -> Array:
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


@elementwise
def ramp(values: Array, low: float, high: float) -> Array:
    """0 up to `low` and 1 from `high`, so that no decision makes a result jump."""
    return clipped((values - low) * (1.0 / (high - low)), 0.0, 1.0)


def _credence(odds: Array) -> Array:
    """1 while the `odds` that QCs are right exceed 1 to `OVERRULING_ODDS`, and falling fast from there."""
    xp = namespace(odds)
    return xp.square(clipped(OVERRULING_ODDS * odds, 0.0, 1.0))


def _shared_odds(jump: Array, samples: Sequence[Array], precisions: Sequence[Array]) -> Array:
    """That the samples on at least one side of a QC share its `jump`."""
    before, after = (odds_of_jump(jump, *side) for side in zip(samples, precisions, strict=True))
    seen_before, seen_after = (as_floats(precision > 0.0) for precision in precisions)
    return before * after + ONE_SIDE_ODDS * (before * seen_before + after * seen_after)


@elementwise
def resistant_weights(weights: Array, precision: Array, values: Array, centre: Array) -> Array:
    """The `weights`, lowered for values far from their `centre` as Student's t has it."""
    excess = values - centre
    return weights / (1.0 + FREEDOM * precision * excess * excess)


@elementwise
def qc_weight(
    logs: Array,
    level: Array,
    level_contrast: Array,
    samples: Sequence[Array],
    precisions: Sequence[Array],
    near_jump: Array,
) -> Array:
    """Next to 0 for a QC that leaves its batch's `level`, which lies `level_contrast` above the samples'."""
    sample_level = level - level_contrast
    odds = _shared_odds(logs - level, [mean - sample_level for mean in samples], precisions)
    # Drift is smooth as a rule, so near a sudden jump the QCs have less benefit of the doubt.
    odds /= 1.0 + (OVERRULING_ODDS / OVERRULING_NEAR_JUMP - 1.0) * clipped(near_jump, 0.0, 1.0)
    return clipped(_credence(odds), LEAST_WEIGHT, 1.0)


@elementwise
def lasting_size(size: Array, jumps: Sequence[Array]) -> Array:
    """Of the middle one of three `jumps`. A lone wild QC jumps too, but another jump undoes that."""
    earlier, jump, later = jumps
    return size * (1.0 + clipped(namespace(jump).minimum(earlier / jump, later / jump), -1.0, 0.0))


@elementwise
def pooled_mean(one: Sequence[Array], other: Sequence[Array], linked: Array) -> tuple[Array, Array]:
    """The mean and precision from those of a segment and, where that is `linked`, of another."""
    (mean, precision), (other_mean, other_precision) = one, other
    other_precision = other_precision * linked
    pooled = precision + other_precision
    return (precision * mean + other_precision * other_mean) / (pooled + TINY), pooled


@elementwise
def step_evidence(jumps: Sequence[Array], before: Sequence[Array], after: Sequence[Array]) -> Array:
    """The log odds that the samples share the middle one of three `jumps`, from a `pooled_mean` each side."""
    earlier, jump, later = jumps
    precision = before[1] * after[1] / (before[1] + after[1] + TINY)
    return namespace(jump).log(odds_of_jump(jump, after[0] - before[0] - 0.5 * (earlier + later), precision))


@elementwise
def sure_steps(
    candidate: Array, size: Array, evidence: Array, parting: Array, sudden: Array, sudden_in_batch: Array
) -> tuple[Array, Array]:
    """How surely a jump is a step in QCs and samples, and in the QCs alone.

    `parting` is the share of it by which QCs and samples differ for the rest of the batch.
    """
    xp = namespace(size)
    lasting = ramp(size, 1.0, 1.25)
    # A step in the QCs alone, as from a new vial, parts them from the samples for good.
    unshared = ramp(-evidence, *STEP_EVIDENCE) * ramp(parting, 0.6, 0.8)
    # Beside other jumps it may be one end of a run of bad QCs, and is left to `qc_weight`.
    unshared *= 1.0 - xp.minimum(sudden_in_batch - sudden, 1.0)
    shared = ramp(evidence, *STEP_EVIDENCE)
    return xp.where(candidate, lasting * shared, 0.0), xp.where(candidate, lasting * unshared, 0.0)


@elementwise
def unshared_part(jump: Array, shift: Array, precision: Array) -> Array:
    """Of a `jump` in the QCs, what the samples' `shift` overrules."""
    xp = namespace(jump)
    shared = xp.minimum(xp.maximum(shift, xp.minimum(jump, 0.0)), xp.maximum(jump, 0.0))
    return (1.0 - _credence(odds_of_jump(jump, shift, precision))) * (jump - shared)


@elementwise
def confirmation(
    departure: Array, size: Array, samples: Sequence[Array], precisions: Sequence[Array]
) -> Array:
    """From 0 to 1: how surely the samples share a QC's `departure`, which is `size` times an outlier's."""
    odds = reduce(add, (_shared_odds(share * departure, samples, precisions) for share in SHARES_BESIDE))
    odds /= len(SHARES_BESIDE)
    return ramp(size, 1.0, 1.5) * namespace(size).maximum(1.0 - CONFIRMING_ODDS / odds, 0.0)
