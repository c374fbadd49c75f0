"""Fitting wide windows on the stand-ins of a digest."""

import math
from typing import Any

from .._core.digest import (
    CENTRE,
    FILLED,
    LEAF,
    OFFSETS,
    RADIUS,
    STAND_INS,
    SUMMARY,
    VALUES,
    WEIGHTS,
    is_smooth,
)
from .target import fit_target
from .window import GAUSSIAN, UNSIGNED


def largest_run(
    runs: Any, rows: Any, row: Any, high: Any, at: Any, nearest: Any, scale: Any, reach: Any
) -> Any:
    """The entry and length of the longest usable run from `row`, in the digest of that many `rows`.

    If there is none, the entry is −1 and the length leads to the next leaf.
    """
    found = -1
    length = min(LEAF - (row & (LEAF - 1)), high - row)
    first = 0
    level = 0
    while (row & ((LEAF << level) - 1)) == 0 and row + (LEAF << level) <= high:
        run = first + (row >> level) // LEAF
        summary = runs[run][SUMMARY]
        if not is_smooth(GAUSSIAN, abs(summary[CENTRE] - at), summary[RADIUS], nearest, scale, reach):
            break
        if summary[FILLED]:
            found = run
            length = LEAF << level
        first += (rows >> level) // LEAF
        level += 1
    return found, length


def cover(
    x: Any, y: Any, w: Any, runs: Any, room: Any, row: Any, high: Any,
    at: Any, nearest: Any, scale: Any, reach: Any,
) -> Any:  # fmt: skip
    """Fill `room` with a window's stand-ins and leftover rows, x counted from the target.

    Return how many, or 0 if they do not fit.
    """
    used = 0
    while row < high:
        if used + LEAF > room.shape[1]:
            return 0
        run, length = largest_run(runs, len(x), row, high, at, nearest, scale, reach)
        if run >= 0:
            entry = UNSIGNED(run)
            offset = runs[entry, SUMMARY, CENTRE] - at
            for k in range(STAND_INS):
                i = UNSIGNED(used + k)
                room[0, i] = offset + runs[entry, OFFSETS, k]
                room[1, i] = runs[entry, VALUES, k]
                room[2, i] = runs[entry, WEIGHTS, k]
            used += STAND_INS
        else:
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
    used = cover(x, y, w, runs, room, low, high, at, nearest, scale, reach)
    if used == 0:
        return math.nan, math.nan
    return fit_target(room[0], room[1], room[2], room[2], 0, used, 0.0, nearest, scale, reach, blur)
