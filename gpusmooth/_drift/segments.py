"""Which study samples are the witnesses of each QC."""

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.context import Context
from .._backend.fusion import elementwise
from .banded import Banded, Groups, plain_sum
from .sequence import Sequence, short_runs

# A QC's witnesses are up to this many consecutive study samples on each side.
LONGEST_SEGMENT = 8
# A fault of the QCs, such as a bad vial, spans up to this many of them.
LONGEST_RUN = 4


class Segments:
    """The study samples in s short runs that no QC interrupts. A last, empty one stands for "none"."""

    def __init__(self, sequence: Sequence, context: Context) -> None:
        study = np.flatnonzero(sequence.is_study)
        segment = short_runs(np.cumsum(sequence.is_qc) + sequence.batch, sequence.is_study, LONGEST_SEGMENT)
        none = segment[-1] + 1
        self.members = Groups(segment, none + 1, context)
        batch = np.full(none + 1, sequence.batches - 1)
        batch[segment[study]] = sequence.batch[study]
        self.batches = Groups(batch, sequence.batches, context)

        # For each QC, the nearest segment before it in its batch, and the nearest after.
        padded = np.r_[segment[study], none]
        following = np.searchsorted(study, sequence.anchors)
        self.beside = [
            context.put(np.where(batch[padded[at]] == sequence.anchor_batch, padded[at], none))
            for at in (following - 1, following)
        ]

        # Sums over the QCs of a batch: those before each, and the jumps around it.
        numbers = np.arange(len(sequence.anchors))
        first = sequence.anchor_starts[sequence.anchor_batch]
        stop = sequence.anchor_starts[sequence.anchor_batch + 1]
        self.earlier = Banded(first, numbers, plain_sum, context)
        low = np.maximum(numbers - LONGEST_RUN + 1, first)
        self.nearby = Banded(low, np.minimum(numbers + LONGEST_RUN + 1, stop), plain_sum, context)

        knots = sequence.knots(sequence.is_qc)
        before = np.zeros(none + 1, np.int64)
        before[segment[study]] = knots.before[study]
        sizes = np.maximum(np.bincount(segment[study], minlength=none + 1), 1)
        share = np.bincount(segment[study], knots.share[study], none + 1) / sizes
        covered = np.diff(sequence.anchor_starts)[batch] > 0
        self._ends = [context.put(before), context.put(np.minimum(before + 1, len(knots.batch) - 1))]
        self._shares = [context.put((part * covered)[:, None]) for part in (1 - share, share)]

    def mean_of(self, curve: Array) -> Array:
        """The (s, k) means of a trend that joins (q, k) values at the QCs."""
        xp = namespace(curve)
        first, second = (xp.take(curve, ends, axis=0) for ends in self._ends)
        return _mixed(first, second, *self._shares)


@elementwise
def _mixed(first: Array, second: Array, first_share: Array, second_share: Array) -> Array:
    return first * first_share + second * second_share
