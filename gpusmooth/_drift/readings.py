"""The QC values of a block of features, on the log scale, and their sums within batches."""

import math
from typing import NamedTuple

from .._backend.arrays import Array, namespace
from .._backend.device import Place
from .._inputs.arrays import as_floats
from .banded import Banded
from .sequence import Sequence

TINY = 1e-200


class Scale(NamedTuple):
    """How values of y relate to natural logarithms of intensities."""

    log_base: float | None  # None if y holds the intensities themselves

    def logs(self, y: Array) -> Array:
        """Not finite where a value is missing."""
        xp = namespace(y)
        return xp.log(y) if self.log_base is None else xp.where(y == 0, xp.nan, y * math.log(self.log_base))

    def values(self, logs: Array) -> Array:
        return namespace(logs).exp(logs) if self.log_base is None else logs / math.log(self.log_base)


class Batches:
    """Moves between (q, k) arrays over the QCs and (batches, k) arrays."""

    def __init__(self, sequence: Sequence, place: Place) -> None:
        self._xp, starts = place.xp, sequence.starts
        self._members = Banded(starts[:-1], starts[1:], lambda _, __, inside: 1.0 * inside[None], place)
        self._batch = place.put(sequence.batch)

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
        logs = xp.where(self.present, logs, 0.0)
        self.centre = xp.sum(logs, axis=0) / xp.sum(self.count, axis=0)  # (k,), NaN without any QC
        self.logs = xp.where(self.present, logs - self.centre, 0.0)
        running, ends = xp.cumulative_sum(self.ones, axis=0), xp.cumulative_sum(self.count, axis=0)
        # Whether the feature has a value at an earlier QC of the batch, and at a later one.
        self.follows = running - self.ones > batches.spread(ends - self.count)
        self.precedes = running < batches.spread(ends)
        self.inner = self.present & self.follows & self.precedes

    def held_at_ends(self, trend: Array) -> Array:
        """Keep a trend constant before the feature's first QC in each batch, and after its last."""
        xp, batches = namespace(trend), self.batches
        for within in (self.follows, self.precedes):
            end = batches.total(xp.where(self.present & ~within, trend, 0.0))
            trend = xp.where(within, trend, batches.spread(end))
        return trend


class Trends(NamedTuple):
    """What a way of fitting finds for some readings, all relative to their centre."""

    level: Array  # (batches, k)
    reference: Array  # (k,): the level that all batches are brought to
    curve: Array  # (knots, k), level included
    unseen_level: Array  # (q, k): the batch's level without that QC
    unseen_curve: Array  # (q, k): the curve without that QC, for the inner ones
