"""Short runs of QCs that jump away from the others together, as a bad vial does.

Robust weights judge one QC at a time, and miss these: each is close to its neighbours in the run.
"""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.context import Context
from .._data.arrays import as_floats
from .banded import Banded
from .readings import TINY, Readings, robust_scale
from .sequence import Sequence
from .sums import column_counts

# A run is at most this many QC injections, and a third of its batch. Longer ones are drift.
LONGEST_RUN = 4
# A jump is over this many times the feature's usual step between QCs, and over this difference of logs.
JUMP, LEAST_JUMP = 3.0, 0.5
# Each earlier value counts this much less in finding the last one, and so is lost in its rounding.
FADE = 1e-17


class Jumps(NamedTuple):
    up: Array  # (q, k): whether a QC lies far above the feature's last value before it
    down: Array
    steep: Array  # whether it lies even half as far from that value
    limit: Array  # (k,): how far that is


class Runs:
    """Finds jumps, and the runs that they cut off."""

    def __init__(self, sequence: Sequence, context: Context) -> None:
        numbers, starts = np.arange(sequence.qcs), sequence.starts
        before, after = numbers - starts[sequence.batch], starts[sequence.batch + 1] - numbers
        longest = np.minimum((before + after) // 3, LONGEST_RUN)
        longest[longest < 2] = 0
        self.lengths = range(1, int(longest.max()) + 1)

        def fading(rows: Array, columns: Array, inside: Array) -> Array:
            return (inside * FADE ** np.maximum(rows[:, None] - columns - 1, 0))[None]

        def rows(chosen: Array) -> Array:
            return context.put(chosen[:, None])

        self._last = Banded(numbers - np.minimum(before, LONGEST_RUN), numbers, fading, context)
        # For each length, where a run may start if a QC is to follow it in the batch.
        self._inner = {n: rows((n <= longest) & (n < after)) for n in self.lengths}
        # Where a jump would cut off the first QCs of a batch, and the last.
        self._head = {n: rows((n <= longest) & (n == before)) for n in self.lengths}
        self._tail = {n: rows((n <= longest) & (n == after)) for n in self.lengths}
        self._middle = rows((longest > 0) & (longest < np.minimum(before, after)))

    def jumps(self, readings: Readings) -> Jumps:
        xp = namespace(readings.logs)
        steps, weight = (self._last.times(each)[0, ...] for each in (readings.logs, readings.ones))
        known = readings.present & (weight > 0)
        weight += TINY
        steps /= weight
        steps -= readings.logs
        steps *= as_floats(known)
        size = xp.abs(steps)
        limit = xp.maximum(JUMP * robust_scale(size, column_counts(known)), LEAST_JUMP)
        return Jumps(steps < -limit, steps > limit, size > 0.5 * limit, limit)

    def _returning(self, jumps: Jumps, length: int) -> Array:
        """Where a run starts that jumps back after `length` QCs."""
        back = (jumps.up & _moved(jumps.down, -length)) | (jumps.down & _moved(jumps.up, -length))
        return back & self._inner[length]

    def lasting(self, jumps: Jumps) -> Array:
        """For each QC in the middle of a batch, how many more of the jumps there last than are undone."""
        xp = namespace(jumps.up)
        undone = xp.zeros_like(jumps.up)
        for length in self.lengths:
            starts = self._returning(jumps, length)
            undone |= starts | _moved(starts, length)
        seen = (jumps.up | jumps.down) & self._middle
        return as_floats(xp.count_nonzero(seen & ~undone, axis=1) - xp.count_nonzero(seen & undone, axis=1))

    def cut_off(self, jumps: Jumps, present: Array, at_ends: bool) -> tuple[Array, Array]:
        """Which QCs lie in runs of two or more, and which jump and return alone.

        If `at_ends`, a run may also lie between one jump and an end of its batch.
        """
        jumped, runs = jumps.up | jumps.down, namespace(present).zeros_like(present)
        # Of the `length` QCs from each row on: whether they hold a jump, a steep step, a value, or several.
        broken, steep, some, several = runs, runs, present, runs
        for length in self.lengths[1:]:
            starts = self._returning(jumps, length)
            if at_ends:
                following = _moved(present, 1 - length)
                some, several = some | following, several | (some & following)
                broken, steep = broken | _moved(jumped, 1 - length), steep | _moved(jumps.steep, 1 - length)
                # An instrument that warms up also starts with a jump, but after steep steps.
                head = _moved(jumped & self._head[length], -length) & ~steep
                starts |= (head | (jumped & self._tail[length] & ~broken)) & several
            for offset in range(length):
                runs = runs | _moved(starts, offset)
        return runs & present, self._returning(jumps, 1)


def _moved(flags: Array, by: int) -> Array:
    """(q, k) flags moved towards later QCs, with False coming in."""
    moved, rows = namespace(flags).zeros_like(flags), flags.shape[0]
    moved[max(by, 0) : rows + min(by, 0), :] = flags[max(-by, 0) : rows - max(by, 0), :]
    return moved
