"""The QC values of a block of features, on the log scale, and their sums within batches."""

import math
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.context import Context
from .._data.arrays import as_floats
from .banded import Banded
from .sequence import Sequence
from .sums import column_sums, zeroed

TINY = 1e-200
# Above the natural logarithm of any float.
LARGEST_LOG = 710.0
# Intensities span decades. If this many features all lie in this range, with so low an RSD, they are logs.
MANY_FEATURES, RANGE_OF_LOGS, RSD_OF_LOGS = 20, (2.0, 64.0), 5.0
# Log differences below this are rounding.
LEAST_NOISE = 1e-9
# The mean root of a normal variable's size.
MEAN_ROOT = 0.82218


def robust_scale(size: Array, count: Array) -> Array:
    """The (k,) deviation behind (q, k) sizes of errors, of which all but `count` are 0."""
    xp = namespace(size)
    # A mean of roots resists outliers nearly as a median does, without sorting.
    return xp.square(column_sums(xp.sqrt(size)) / (xp.maximum(count, 1.0) * MEAN_ROOT)) + LEAST_NOISE


class Scale(NamedTuple):
    """How values of y relate to natural logarithms of intensities."""

    log_base: float | None  # None if y holds the intensities themselves

    @property
    def unit(self) -> float:
        return math.log(self.log_base or math.e)

    def logs(self, y: Array) -> Array:
        """Not finite where a value is missing."""
        xp = namespace(y)
        return xp.log(y) if self.log_base is None else xp.where(y == 0, xp.nan, y * self.unit)

    def check(self, highest: Array, rsd: Array) -> None:
        """Refuse a table that is plainly on the other scale, by each feature's highest QC log and RSD."""
        if (highest > LARGEST_LOG).any():
            raise ValueError(
                f"log_base is given, but y holds values up to {highest.max() / self.unit:.3g}, which "
                "no logarithm reaches; leave it out for intensities"
            )
        varied = rsd > 0
        if self.log_base is None and varied.sum() >= MANY_FEATURES and np.median(rsd[varied]) < RSD_OF_LOGS:
            low, high = np.exp(np.quantile(highest[varied], [0.1, 1]))
            if RANGE_OF_LOGS[0] < low and high < RANGE_OF_LOGS[1]:
                raise ValueError(
                    f"y looks like logs: its QCs hardly vary, and none is above {high:.3g}. Pass their "
                    "log_base or, if they are intensities after all, y * 1000"
                )

    def values(self, logs: Array) -> Array:
        return namespace(logs).exp(logs) if self.log_base is None else logs / self.unit


class Batches:
    """Moves between (q, k) arrays over the QCs and (batches, k) arrays."""

    def __init__(self, sequence: Sequence, context: Context) -> None:
        self._xp, starts = context.xp, sequence.starts
        self._members = Banded(starts[:-1], starts[1:], lambda _, __, inside: 1.0 * inside[None], context)
        self._batch = context.put(sequence.batch)

    def total(self, values: Array) -> Array:
        return self._members.times(values)[0, ...]

    def spread(self, values: Array) -> Array:
        return self._xp.take(values, self._batch, axis=0)


class Readings:
    """(q, k) arrays for k features, unless stated."""

    def __init__(self, logs: Array, batches: Batches) -> None:
        xp = namespace(logs)
        self.batches, self.present = batches, xp.isfinite(logs)
        self.ones = as_floats(self.present)
        self.count = batches.total(self.ones)  # (batches, k)
        logs = zeroed(logs, self.present)
        self.centre = xp.sum(logs, axis=0) / xp.sum(self.count, axis=0)  # (k,), NaN without any QC
        logs -= xp.where(xp.isnan(self.centre), 0.0, self.centre)
        logs *= self.ones
        self.logs = logs  # less the centre, and 0 where missing
        ones, count = xp.astype(self.present, xp.int32), xp.astype(self.count, xp.int32)
        running, ends = (xp.cumulative_sum(each, axis=0, dtype=xp.int32) for each in (ones, count))
        # Whether the feature has a value at an earlier QC of the batch, and at a later one.
        self.follows = running - ones > batches.spread(ends - count)
        self.precedes = running < batches.spread(ends)
        self.inner = self.present & self.follows & self.precedes
        self.accompanied = self.present & (self.follows | self.precedes)
        # How much a QC tells about predictions: 1 with neighbours on both sides, and half on one.
        self.sides = 0.5 * as_floats(xp.astype(self.inner, xp.uint8) + xp.astype(self.accompanied, xp.uint8))

    def held_at_ends(self, trend: Array) -> Array:
        """Keep a trend constant before the feature's first QC in each batch, and after its last."""
        xp, batches = namespace(trend), self.batches
        for within in (self.follows, self.precedes):
            end = batches.total(as_floats(self.present & ~within) * trend)
            trend = xp.where(within, trend, batches.spread(end))
        return trend


class Trends(NamedTuple):
    """What a way of fitting finds for some readings, all relative to their centre."""

    level: Array  # (batches, k)
    reference: Array  # (k,): the level that all batches are brought to
    curve: Array  # (knots, k), level included
    level_residuals: Array  # (q, k): each QC less the level of the others in its batch
    curve_residuals: Array  # (q, k): each inner QC less a curve that has not seen it
