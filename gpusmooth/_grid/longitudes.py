"""An axis of longitudes, which has no edge where its numbers start again."""

import math

import numpy as np

from .._backend.arrays import HostArray
from .._data.longitudes import CIRCLE
from .containers import even_step

# Beyond this, a Gaussian's weight is below the precision of float64.
REACH_SIGMAS = 8.6


def continued(longitudes: HostArray) -> HostArray:
    """Without the jumps of 360°. All are made large, since `even_step` allows for rounding by size."""
    if not np.isfinite(longitudes).all():
        raise ValueError("the longitudes of y must be finite")
    return np.unwrap(longitudes.astype(np.float64), period=CIRCLE) + 2 * CIRCLE


def closes_the_circle(longitudes: HostArray) -> bool:
    """Whether they are even, with one more step from the last to the first."""
    if len(longitudes) < 2:
        return False
    positions = continued(longitudes)
    closed = np.append(positions, positions[0] + math.copysign(CIRCLE, positions[-1] - positions[0]))
    return even_step(closed, longitudes.dtype) is not None


def reaches_around(positions: HostArray, sigma: float, truncate: float | None) -> bool:
    """Whether the kernel reaches from the last of `continued` longitudes to the first."""
    return len(positions) > 1 and bool(CIRCLE - np.ptp(positions) <= sigma * (truncate or REACH_SIGMAS))


def around_the_circle(longitudes: HostArray, sigma: float) -> tuple[HostArray, HostArray]:
    """Repeat cells for the kernel's reach past both ends. Returns their numbers and their positions."""
    reach = REACH_SIGMAS * sigma
    count = math.ceil((reach + np.ptp(longitudes)) / CIRCLE)
    repeated = longitudes + CIRCLE * np.arange(-count, count + 1)[:, None]
    near = (repeated >= longitudes.min() - reach) & (repeated <= longitudes.max() + reach)
    return np.nonzero(near)[1], repeated[near]
