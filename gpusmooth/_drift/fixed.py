"""The classic trend: `loess` of each feature's anchors at a span that the user chose."""

import math
from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array, beside, empty, namespace
from .._backend.place import Place
from .._config import config
from .._core.method import Method
from .._core.robustness import near_range
from .._loess import loess
from .._scatter.choose import uses_numba
from .readings import TINY, Readings, Trends
from .sequence import Sequence
from .windows import Weighted

FOLDS = 3


@dataclass(frozen=True)
class FixedSpan:
    sequence: Sequence
    span: float
    method: Method
    place: Place
    seconds: float  # of the whole correction

    def __call__(self, readings: Readings, prior: Array) -> Trends:
        """The curves have a knot at every injection. `prior` weights count in the batches' levels only."""
        xp, sequence = namespace(readings.logs), self.sequence
        plain = Weighted(readings.logs, prior, readings.batches)
        time = sequence.time
        anchor_time = time[sequence.anchors]
        starts = sequence.starts_of(sequence.batch)
        logs = xp.where(readings.present, readings.logs, math.nan)
        curve, unseen = empty((len(time), logs.shape[1]), logs), empty(logs.shape, logs)
        for batch in np.flatnonzero(np.diff(sequence.anchor_starts) >= self.method.fewest_neighbors):
            qcs, rows = (
                slice(*edges[batch : batch + 2].tolist()) for edges in (sequence.anchor_starts, starts)
            )
            fit = self._loess(anchor_time[qcs], logs[qcs, :], time[rows])
            curve[rows, :] = near_range(fit, logs[qcs, :], readings.present[qcs, :], axis=0)
            # Each fold is hidden in a copy of its own, so that one call fits them all.
            fold = beside((np.arange(qcs.stop - qcs.start) - 1)[:, None] % FOLDS, logs)
            hidden = xp.stack([readings.inner[qcs, :] & (fold == i) for i in range(FOLDS)], axis=1)
            seen = xp.where(hidden, math.nan, logs[qcs, :][:, None, :])
            fits = near_range(self._loess(anchor_time[qcs], seen, None), seen, xp.isfinite(seen), axis=0)
            unseen[qcs, :] = xp.sum(xp.where(hidden, fits, 0.0), axis=1)
        level, reference = plain.total / (plain.mass + TINY), xp.zeros_like(readings.centre)
        unseen = xp.where(readings.inner, unseen, plain.level.value)
        return Trends(level, reference, curve, logs - plain.level.value, logs - unseen)

    def _loess(self, time: Array, logs: Array, at: Array | None) -> Array:
        # Each call sees one batch of one block, and so cannot tell that the job is worth compiling for.
        with config(compiled=True if uses_numba(self.seconds) else None):
            return loess(
                time,
                logs,
                at=at,
                span=max(self.span, self.method.fewest_neighbors / len(time)),
                degree=self.method.degree,
                kernel=self.method.kernel.name,
                iterations=self.method.iterations,
                extrapolate="constant",
                device="cpu" if self.place.on_host else "auto",
            )
