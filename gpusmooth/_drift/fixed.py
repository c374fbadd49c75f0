"""The classic trend: `loess` of each feature's QCs at a span that the user chose."""

import math
from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array, beside, empty, namespace
from .._core.method import Method
from .._loess import loess
from .blend import Weighed
from .readings import TINY, Readings, Trends
from .sequence import Sequence

FOLDS = 3


@dataclass(frozen=True)
class FixedSpan:
    sequence: Sequence
    span: float
    method: Method
    device: str

    def __call__(self, readings: Readings) -> Trends:
        """The curves have a knot at every injection."""
        xp, sequence, plain = namespace(readings.logs), self.sequence, Weighed(readings, readings.ones)
        time, starts = sequence.row_time[sequence.ranked], sequence.starts_of(np.sort(sequence.row_batch))
        logs = xp.where(readings.present, readings.logs, math.nan)
        curve, unseen = empty((len(time), logs.shape[1]), logs), empty(logs.shape, logs)
        for batch in np.flatnonzero(np.diff(sequence.starts) >= self.method.fewest_neighbors):
            qcs, rows = (slice(*edges[batch : batch + 2].tolist()) for edges in (sequence.starts, starts))
            curve[rows, :] = self._loess(sequence.time[qcs], logs[qcs, :], time[rows])
            # Each fold is hidden in a copy of its own, so that one call fits them all.
            fold = beside((np.arange(qcs.stop - qcs.start) - 1)[:, None] % FOLDS, logs)
            hidden = xp.stack([readings.inner[qcs, :] & (fold == i) for i in range(FOLDS)], axis=1)
            fits = self._loess(sequence.time[qcs], xp.where(hidden, math.nan, logs[qcs, :][:, None, :]), None)
            unseen[qcs, :] = xp.sum(xp.where(hidden, fits, 0.0), axis=1)
        level, reference = plain.total / (plain.mass + TINY), xp.zeros_like(readings.centre)
        return Trends(level, reference, curve, logs - plain.unseen_level, logs - unseen)

    def _loess(self, time: Array, logs: Array, at: Array | None) -> Array:
        method = self.method
        return loess(
            time,
            logs,
            at=at,
            span=max(self.span, method.fewest_neighbors / len(time)),
            degree=method.degree,
            kernel=method.kernel.name,
            iterations=method.iterations,
            extrapolate="constant",
            device=self.device,
        )
