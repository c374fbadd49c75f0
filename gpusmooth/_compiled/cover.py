"""Fitting wide windows on the stand-ins of a `Digest`."""

import math
from typing import Any

from .digest import LEAF, POINTS, STAND_INS
from .window import GAUSSIAN, UNSIGNED, fit_target


def is_smooth(distance: Any, radius: Any, nearest: Any, scale: Any, reach: Any) -> Any:
    """Whether the kernel is a polynomial over a run, to rounding, and varies there by a modest factor."""
    if GAUSSIAN:
        return distance + radius <= reach and radius * scale * (3.0 + nearest * scale) <= 1.0
    # These kernels have a kink at the target and fall to 0 at the rim.
    return distance >= radius and distance + 3.0 * radius <= reach


def largest_run(runs: Any, row: Any, high: Any, at: Any, window: Any) -> Any:
    """The entry and length of the longest usable run from `row`; length 0 if there is none."""
    found = 0
    length = 0
    for level in range(runs.starts.size):
        size = LEAF << level
        if row & (size - 1) or row + size > high:
            break
        run = runs.starts[level] + (row >> level) // LEAF
        if not is_smooth(abs(runs.centres[run] - at), runs.radii[run], *window):
            break
        if runs.filled[run]:
            found = run
            length = size
    return found, length


def cover(x: Any, y: Any, w: Any, runs: Any, room: Any, row: Any, high: Any, at: Any, window: Any) -> Any:
    """Fill `room` with a window's stand-ins and leftover rows, x counted from the target.

    Return how many, or 0 if they do not fit.
    """
    used = 0
    while row < high:
        if used + LEAF > room.shape[1]:
            return 0
        run, length = largest_run(runs, row, high, at, window)
        if length:
            offset = runs.centres[run] - at
            for k in range(STAND_INS):
                i = UNSIGNED(used + k)
                room[0, i] = offset + runs.radii[run] * POINTS[k]
                room[1, i] = runs.values[run, k]
                room[2, i] = runs.weights[run, k]
            used += STAND_INS
        else:
            length = min(LEAF - row % LEAF, high - row)
            for k in range(length):
                i = UNSIGNED(used + k)
                j = UNSIGNED(row + k)
                room[0, i] = x[j] - at
                room[1, i] = y[j]
                room[2, i] = w[j]
            used += length
        row += length
    return used


def fit_stand_ins(
    x: Any, y: Any, w: Any, runs: Any, room: Any, low: Any, high: Any,
    at: Any, nearest: Any, scale: Any, reach: Any, blur: Any,
) -> Any:  # fmt: skip
    """The value and slope of one fit; NaN if `room` overflows or the window has no weight."""
    used = cover(x, y, w, runs, room, low, high, at, (nearest, scale, reach))
    if used == 0:
        return math.nan, math.nan
    return fit_target(room[0], room[1], room[2], room[2], 0, used, 0.0, nearest, scale, reach, blur)
