"""Where the bulk of a table's logs lies, and which values are wild."""

import math
import sys
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, gather, namespace, searchsorted, to_device_of
from .._backend.fusion import elementwise, stack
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
    count = searchsorted(ordered, xp.full_like(ordered[:, :1], xp.inf))
    # Counting from the median keeps the few values of a sparse sample in the bulk.
    median = gather(ordered, _lower_middle(count))
    ranks = _ranks(count, searchsorted(ordered, median), searchsorted(ordered, median, "right"))
    ends = gather(ordered, stack(ranks, axis=1)[..., 0])
    return xp.where(count > 0, ends, to_device_of(np.array([1, 1, -1, -1]) * math.inf, ends))


@elementwise
def _lower_middle(count: Array) -> Array:
    return namespace(count).maximum(count - 1, 0) // 2


@elementwise
def _ranks(count: Array, below_median: Array, up_to_median: Array) -> tuple[Array, ...]:
    """Where the four `sample_ranges` lie among a sample's sorted values."""
    xp, last = namespace(count), count - 1

    def tail(values: Array) -> Array:
        return xp.astype(xp.ceil(TAIL * as_floats(values)), count.dtype)

    return (
        tail(below_median),
        0 * count,
        xp.maximum(last - tail(count - up_to_median), 0),
        xp.maximum(last, 0),
    )
