"""The classic trend: `loess` of each feature's QCs at a span that the user chose."""

import math
from dataclasses import dataclass

import numpy as np

from .._api.smoothers import loess
from .._backend.arrays import Array, empty, namespace, to_device_of
from .._backend.context import Context
from .._config import config
from .._execute.groups import should_compile
from .._local.method import Method
from .._local.robust import near_range
from .readings import TINY, Readings, Trends
from .sequence import Sequence
from .windows import Weighed

FOLDS = 3


@dataclass(frozen=True)
class FixedSpan:
    sequence: Sequence
    span: float
    method: Method
    context: Context
    seconds: float  # of the whole correction

    def __call__(self, readings: Readings) -> Trends:
        """The curves have a knot at every injection."""
        xp, sequence = namespace(readings.logs), self.sequence
        plain = Weighed(readings.logs, readings.ones, readings.batches)
        time, starts = sequence.row_time[sequence.ranked], sequence.starts_of(np.sort(sequence.row_batch))
        logs = xp.where(readings.present, readings.logs, math.nan)
        curve, unseen = empty((len(time), logs.shape[1]), logs), empty(logs.shape, logs)
        for batch in np.flatnonzero(np.diff(sequence.starts) >= self.method.fewest_neighbors):
            qcs, rows = (slice(*edges[batch : batch + 2].tolist()) for edges in (sequence.starts, starts))
            fit = self._loess(sequence.time[qcs], logs[qcs, :], time[rows])
            curve[rows, :] = near_range(fit, logs[qcs, :], readings.present[qcs, :], axis=0)
            # Each fold is hidden in a copy of its own, so that one call fits them all.
            fold = to_device_of((np.arange(qcs.stop - qcs.start) - 1)[:, None] % FOLDS, logs)
            hidden = xp.stack([readings.inner[qcs, :] & (fold == i) for i in range(FOLDS)], axis=1)
            seen = xp.where(hidden, math.nan, logs[qcs, :][:, None, :])
            fits = near_range(self._loess(sequence.time[qcs], seen, None), seen, xp.isfinite(seen), axis=0)
            unseen[qcs, :] = xp.sum(xp.where(hidden, fits, 0.0), axis=1)
        level, reference = plain.total / (plain.mass + TINY), xp.zeros_like(readings.centre)
        return Trends(level, reference, curve, logs - plain.unseen_level, logs - unseen)

    def _loess(self, time: Array, logs: Array, at: Array | None) -> Array:
        # Each call sees one batch of one block, and so cannot tell that the job is worth compiling for.
        with config(compiled=True if should_compile(self.seconds) else None):
            return loess(
                time,
                logs,
                at=at,
                span=max(self.span, self.method.fewest_neighbors / len(time)),
                degree=self.method.degree,
                kernel=self.method.kernel.name,
                iterations=self.method.iterations,
                extrapolate="constant",
                device="cpu" if self.context.on_host else "auto",
            )
