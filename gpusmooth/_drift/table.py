"""The table in run order and on the log scale, a block of features at a time."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, HostArray, Index, Strided, contiguous, slices, to_host
from .._backend.context import Context
from .._data.arrays import as_floats
from .._data.matrix import Matrix, store
from .._scale.scale import Scale
from .banded import Groups
from .sequence import Sequence
from .sums import zeroed

# The arrays over the anchors, and over all injections, that a block holds at once.
ANCHOR_ARRAYS, ARRAYS = 72, 20


class Block(NamedTuple):
    """(n, k) arrays for n sorted injections and k features, unless stated."""

    y: Array
    anchor_logs: Array  # (q, k), and 0 where missing
    anchor_measured: Array  # (q, k)
    logs: Array  # of the study samples, and 0 for other injections and missing values
    ones: Array  # 1 for the study samples' values, and else 0
    measured: Array  # whether any injection has a value


class Table:
    """`extra_cells` is the number of further floats that each feature of a block needs."""

    def __init__(
        self, matrix: Matrix, sequence: Sequence, scale: Scale, context: Context, extra_cells: int
    ) -> None:
        self.matrix = matrix
        self.sequence = sequence
        self.scale = scale
        self.context = context
        self.batches = Groups(sequence.batch, sequence.batches, context)
        self.anchor_batches = Groups(sequence.anchor_batch, sequence.batches, context)
        self._anchors = context.put(sequence.anchors)
        self._is_study = context.put(1.0 * sequence.is_study[:, None])
        self._others = np.flatnonzero(~sequence.is_study)
        self._is_sorted = bool((np.diff(sequence.rows) == 1).all())
        self._rank = context.put(sequence.rank)

        anchor_cells = len(sequence.anchors) + sequence.batches
        feature_bytes = 8 * (ANCHOR_ARRAYS * anchor_cells + ARRAYS * matrix.rows + extra_cells)
        in_cache = min(tuning.DRIFT_BLOCK_ANCHOR_CELLS / anchor_cells, tuning.DRIFT_BLOCK_CELLS / matrix.rows)
        self._step = context.batch(feature_bytes, max(in_cache, tuning.DRIFT_BLOCK_COLUMNS))
        step = self._step
        if matrix.columns > step:
            # Threads finish together if each gets as many blocks.
            rounds = math.ceil(matrix.columns / step / context.threads)
            step = math.ceil(matrix.columns / context.threads / rounds)
        self.blocks = slices(matrix.columns, step)

    def anchor_logs(self, features: Index) -> Array:
        rows = self.sequence.rows[self.sequence.anchors]
        return self.scale.logs(self.matrix.read(rows, features, self.context))

    def at_anchors(self, values: Array) -> Array:
        """The (q, k) rows of (n, k) values that belong to the anchors."""
        return self.context.xp.take(values, self._anchors, axis=0)

    def read(self, features: Index) -> Block:
        y = contiguous(
            self.matrix.read(ALL if self._is_sorted else self.sequence.rows, features, self.context)
        )
        logs, measured, ones = self._logs(y)
        anchor_logs = self.at_anchors(logs)
        anchor_measured = self.at_anchors(measured)
        if self.context.on_host:
            logs[self._others] = 0.0
            ones[self._others] = 0.0
        else:
            logs *= self._is_study
            ones *= self._is_study
        return Block(y, anchor_logs, anchor_measured, logs, ones, measured)

    def _logs(self, y: Array) -> tuple[Array, Array, Array]:
        """Logs that are 0 where a value is missing, and where it is not, as flags and as ones."""
        if isinstance(y, np.ndarray) and self.scale.log_base is None and not np.isinf(y).any():
            return _logs_of_finite_or_nan(y)
        logs = self.scale.logs(y)
        measured = self.context.xp.isfinite(logs)
        return zeroed(logs, measured), measured, as_floats(measured)

    def write(self, output: Array, features: slice, values: Array) -> None:
        """Store (n, k) values in the rows that they came from."""
        if not self._is_sorted:
            values = self.context.xp.take(values, self._rank, axis=0)
        store(output, (ALL, features), values)

    def sum_over(self, features: HostArray, measure: Callable[[HostArray], Array]) -> HostArray:
        """Add up what `measure` gives for blocks of these `features`, and bring the sum to the host."""
        parts = [features[part] for part in slices(len(features), self._step)]
        total = None
        # A turn of the threads at a time, so that memory does not grow with the number of blocks.
        for turn in slices(len(parts), self.context.threads):
            summed = reduce(add, self.context.map(measure, parts[turn], 0.0))
            total = summed if total is None else total + summed
        return to_host(total)


def _logs_of_finite_or_nan(y: Strided) -> tuple[Array, Array, Array]:
    """NumPy takes twice as long over logs with scattered gaps, so those become ones first."""
    measured = y > 0
    ones = measured.astype(np.float64)
    logs = 1.0 - ones
    np.fmax(y, logs, out=logs)
    return np.log(logs, out=logs), measured, ones
