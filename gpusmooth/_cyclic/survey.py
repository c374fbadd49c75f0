"""A first look at the table: where its values lie, which are wild, and whether they can be logs."""

import math
import sys
from typing import NamedTuple

from .._backend.arrays import Array, gather, namespace, to_host
from .._data.arrays import as_floats

# The bulk leaves out this share of a sample's values on each side of its median, and at least one.
TAIL = 0.02
# A value this many widths of the bulk away from it is a slip or a code, not a measurement.
WILD = 20.0
# Shares of a sample's positive values, from the top. An exponential tail rises between them in equal steps.
LADDER = (0.5, 0.1, 0.02, 0.004)
# A linear sample's last rung is above this value, and above this multiple of its first.
LARGEST_LOG, MOST_SKEW = 32.0, 6.0
# Its second step, and its last two together, are this many times its first. Logs stay below, in any unit.
LONGEST_STEP, LONGEST_TAIL = 1.5, 4.0
# Fewer positive values than this say nothing about their tail.
FEWEST_POSITIVE = 20


class Bulk(NamedTuple):
    """The range of all but the tails of every sample."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return min(self.high - self.low, sys.float_info.max)

    @property
    def fences(self) -> tuple[float, float]:
        """The values beyond these are wild."""
        return self.low - WILD * self.width, self.high + WILD * self.width

    @property
    def scale(self) -> float:
        """The power of two that brings the width near 1, where no square overflows or vanishes."""
        return 2.0 ** -max(math.frexp(self.width or self.high)[1], sys.float_info.min_exp)


class _Sorted:
    """The finite values of (g, genes) samples. Counts, ranks and results are (g, 1) floats."""

    def __init__(self, values: Array) -> None:
        self._xp = xp = namespace(values)
        self.values = xp.sort(xp.where(xp.isfinite(values), values, xp.inf), axis=1, stable=False)
        self.count = self.under(xp.inf)

    def under(self, limit: Array | float) -> Array:
        return as_floats(self._xp.count_nonzero(self.values < limit, axis=1, keepdims=True))

    def over(self, limit: Array | float) -> Array:
        return self.count - as_floats(self._xp.count_nonzero(self.values <= limit, axis=1, keepdims=True))

    def from_bottom(self, skipped: Array) -> Array:
        xp = self._xp
        return gather(self.values, xp.astype(xp.maximum(xp.ceil(skipped), 0.0), xp.int64))

    def from_top(self, skipped: Array) -> Array:
        return self.from_bottom(self.count - 1.0 - self._xp.ceil(skipped))


def _linear_vote(samples: _Sorted) -> Array:
    """1 for a sample that cannot be of logs, -1 for one that can, and 0 if there is no telling."""
    xp, positive = namespace(samples.values), samples.over(0.0)
    middle, upper, tail, top = (samples.from_top(share * positive) for share in LADDER)
    step = upper - middle
    linear = (top > LARGEST_LOG) & (top > MOST_SKEW * middle) & (top - upper > LONGEST_TAIL * step)
    # A few wild values do not make a tail. Log ratios, which lie around 0, may have any.
    linear &= (tail - upper > LONGEST_STEP * step) & (4 * samples.under(0.0) < samples.count)
    return xp.where(positive >= FEWEST_POSITIVE, 2 * as_floats(linear) - 1.0, 0.0)


def describe(values: Array) -> Array:
    """Return, for `survey`, a (g, 6) summary of (g, genes) samples."""
    xp, samples = namespace(values), _Sorted(values)
    count, none = samples.count, xp.zeros_like(samples.count)
    # Counting from the median keeps the few values of a sparse sample in the bulk.
    median = samples.from_top((count - 1.0) / 2)
    lows = [samples.from_bottom(skipped) for skipped in (TAIL * samples.under(median), none)]
    highs = [samples.from_top(skipped) for skipped in (TAIL * samples.over(median), none)]
    highs = [xp.where(count > 0, high, -xp.inf) for high in highs]
    return xp.concat([*lows, *highs, _linear_vote(samples), values.shape[1] - count], axis=1)


def survey(summaries: Array) -> tuple[Bulk, bool]:
    """The bulk of all samples, and whether no value is missing or wild. Refuse a linear table."""
    xp = namespace(summaries)
    lows, highs, counts = (summaries[:, start : start + 2] for start in (0, 2, 4))
    joined = xp.concat([xp.min(lows, axis=0), xp.max(highs, axis=0), xp.sum(counts, axis=0)])
    low, least, high, most, votes, missing = to_host(joined).tolist()
    if votes > 0:
        raise ValueError(
            "y must hold logs, but looks like linear intensities or counts: it has a long tail of values "
            f"up to {most:.3g}. Pass its logarithm, such as np.log2(y + 1), with NaN for missing values"
        )
    bulk = Bulk(low, high) if low <= high else Bulk(0.0, 0.0)
    lowest, highest = bulk.fences
    return bulk, not missing and lowest <= least and most <= highest
