"""The classic trend: `loess` of each feature's anchors at a span that the user chose."""

import math
from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array, HostArray, empty, namespace, to_device_of
from .._backend.context import Context
from .._config import config
from .._data.table import Table
from .._execute.groups import should_compile
from .._execute.run import run
from .._execute.task import FIT, workload
from .._local.method import DEFAULT_SIGMA_RATIO, Method
from .._local.robust import near_range
from .readings import Readings, Trends
from .sequence import Sequence
from .sums import TINY
from .windows import Weighted

FOLDS = 3


@dataclass(frozen=True)
class FixedSpan:
    sequence: Sequence
    span: float
    method: Method
    context: Context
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
            fold = to_device_of((np.arange(qcs.stop - qcs.start) - 1)[:, None] % FOLDS, logs)
            hidden = xp.stack([readings.inner[qcs, :] & (fold == i) for i in range(FOLDS)], axis=1)
            seen = xp.where(hidden, math.nan, logs[qcs, :][:, None, :])
            fits = near_range(self._loess(anchor_time[qcs], seen, None), seen, xp.isfinite(seen), axis=0)
            unseen[qcs, :] = xp.sum(xp.where(hidden, fits, 0.0), axis=1)
        level, reference = plain.total / (plain.mass + TINY), xp.zeros_like(readings.centre)
        unseen = xp.where(readings.inner, unseen, plain.level.value)
        return Trends(level, reference, curve, logs - plain.level.value, logs - unseen)

    def _loess(self, time: HostArray, logs: Array, at: HostArray | None) -> Array:
        table = Table(time, logs, at, weights=None, paired=False, axis=0)
        sigma_ratio = 1.0 if self.method.kernel.compact else DEFAULT_SIGMA_RATIO
        method = self.method._replace(extrapolate="constant", sigma_ratio=sigma_ratio)
        spans = np.full(table.y.count, max(self.span, method.fewest_neighbors / len(time)))
        # Each call sees one batch of one block, and so cannot tell that the job is worth compiling for.
        with config(compiled=True if should_compile(self.seconds) else None):
            return run(table, workload(table, method, spans), spans, FIT, self.context._replace(threads=1))[
                "values"
            ]
