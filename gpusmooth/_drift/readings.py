"""The logs of a block of features at the anchors, which are the QCs or, without any, the study samples."""

import math
from copy import copy
from functools import cached_property
from typing import NamedTuple

from .._backend.arrays import Array, Index, namespace
from .._backend.fusion import elementwise
from .._data.arrays import as_floats
from .banded import Groups
from .sums import column_counts, column_sums, shifted, zero_for_nan, zeroed

# Log differences below this are rounding.
LEAST_NOISE = 1e-9
# The mean root of a normal variable's size.
MEAN_ROOT = 0.82218


def robust_scale(size: Array, count: Array) -> Array:
    """The (k,) deviation behind (q, k) sizes of errors, of which all but `count` are 0."""
    # A mean of roots resists outliers nearly as a median does, without sorting.
    return _scale_from_roots(column_sums(namespace(size).sqrt(size)), count)


@elementwise
def _scale_from_roots(roots: Array, count: Array) -> Array:
    xp = namespace(roots)
    return xp.square(roots / (xp.maximum(count, 1.0) * MEAN_ROOT)) + LEAST_NOISE


class Readings:
    """(q, k) arrays for q anchors and k features, unless stated."""

    def __init__(self, logs: Array, present: Array, batches: Groups) -> None:
        """The `logs` must be finite, also where they are not `present`."""
        xp = namespace(logs)
        self.batches = batches
        self.present = present
        self.ones = as_floats(self.present)
        self.count: Array = batches.total(self.ones)  # (batches, k)
        logs = logs * self.ones
        self.centre = column_sums(logs) / column_sums(self.count)  # (k,), NaN without any value
        self.logs = _centred(logs, self.centre, self.ones)  # less the centre, and 0 where missing

        ones, count = xp.astype(present, xp.int32), xp.astype(self.count, xp.int32)
        running, ends = (xp.cumulative_sum(each, axis=0, dtype=xp.int32) for each in (ones, count))
        # Whether the feature has a value at an earlier anchor of the batch, and at a later one.
        self.follows, self.precedes = _others_in_batch(
            ones, running, batches.spread(ends - count), batches.spread(ends)
        )
        self.inner, self.accompanied, self.sides = _neighbor_flags(present, self.follows, self.precedes)

    @cached_property
    def paired(self) -> Array:
        """Whether there is a value both here and at the batch's previous anchor."""
        return self.present & self.follows & shifted(self.present, 1)

    @cached_property
    def jumps(self) -> Array:
        """The change from the previous anchor, and 0 where the two are not `paired`."""
        return zeroed(self.logs - shifted(self.logs, 1), self.paired)

    @cached_property
    def noise(self) -> Array:
        """The (k,) deviation of a value, from the `jumps`, to which drift adds little."""
        return robust_scale(namespace(self.logs).abs(self.jumps), column_counts(self.paired)) * math.sqrt(0.5)

    def less(self, part: Array, features: Index) -> "Readings":
        """These readings with a `part` taken off the logs of some `features`."""
        rest = copy(self)
        rest.logs = 1.0 * self.logs
        rest.logs[:, features] -= part * self.ones[:, features]
        return rest

    def held_at_ends(self, trend: Array) -> Array:
        """Keep a trend constant before the feature's first value in each batch, and after its last."""
        xp, batches = namespace(trend), self.batches
        for within in (self.follows, self.precedes):
            end = batches.total(_at_end(trend, self.present, within))
            trend = xp.where(within, trend, batches.spread(end))
        return trend


@elementwise
def _centred(logs: Array, centre: Array, ones: Array) -> Array:
    logs -= zero_for_nan(centre)
    logs *= ones
    return logs


@elementwise
def _others_in_batch(
    ones: Array, running: Array, before_batch: Array, up_to_end: Array
) -> tuple[Array, Array]:
    """From counts of a feature's values since the table's first anchor."""
    return running - ones > before_batch, running < up_to_end


@elementwise
def _neighbor_flags(present: Array, follows: Array, precedes: Array) -> tuple[Array, Array, Array]:
    """Whether a value has neighbours on both sides, and on any; and its weight in scoring a fit."""
    xp = namespace(present)
    inner = present & follows & precedes
    accompanied = present & (follows | precedes)
    return inner, accompanied, 0.5 * as_floats(xp.astype(inner, xp.uint8) + xp.astype(accompanied, xp.uint8))


@elementwise
def _at_end(trend: Array, present: Array, within: Array) -> Array:
    """The trend at the value that has none before it, or none after, as `within` says; elsewhere 0."""
    return as_floats(present & ~within) * trend


class Trends(NamedTuple):
    """What a way of fitting finds for some readings, all relative to their centre."""

    level: Array  # (batches, k)
    reference: Array  # (k,): the level that all batches are brought to
    curve: Array  # (knots, k), level included
    level_residuals: Array  # (q, k): each anchor less the level of the others in its batch
    curve_residuals: Array  # (q, k): each inner anchor less a curve that has not seen it
    error_sizes: Array | None = None  # (q, k): as from `Candidates.weigh`, for a blend
