"""Where the bulk of a table's logs lies, and which values are wild."""

import math
import sys
from typing import NamedTuple

from .._backend.arrays import Array, gather, namespace
from .._data.arrays import as_floats
from .._scale.recognize import WILD

# The bulk leaves out this share of a sample's values on each side of its median, and at least one.
TAIL = 0.02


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
    def factor(self) -> float:
        """The power of two that brings the width near 1, where no square overflows or vanishes."""
        return 2.0 ** -max(math.frexp(self.width or self.high)[1], sys.float_info.min_exp)


def sample_ranges(logs: Array) -> Array:
    """Return, for (g, genes) samples, (g, 4): the bulk's low end, the minimum, its high end, the maximum.

    A sample without values has lows of inf and highs of -inf.
    """
    xp = namespace(logs)
    ordered = xp.sort(xp.where(xp.isfinite(logs), logs, xp.inf), axis=1, stable=False)

    def count_of(flags: Array) -> Array:
        return as_floats(xp.count_nonzero(flags, axis=1, keepdims=True))

    def at_rank(rank: Array) -> Array:
        return gather(ordered, xp.astype(xp.maximum(rank, 0.0), xp.int64))

    count = count_of(ordered < xp.inf)
    last = count - 1.0
    # Counting from the median keeps the few values of a sparse sample in the bulk.
    median = at_rank(xp.floor(last / 2))
    low = at_rank(xp.ceil(TAIL * count_of(ordered < median)))
    high = at_rank(last - xp.ceil(TAIL * (count - count_of(ordered <= median))))
    highs = xp.where(count > 0, xp.concat([high, at_rank(last)], axis=1), -xp.inf)
    return xp.concat([low, ordered[:, :1], highs], axis=1)
