"""The CPU's way through the windows: feature by feature, each target starting from the one before."""

import math
from typing import Any

from .._core.digest import DIGEST_COST
from .cover import fit_stand_ins
from .lanes import (
    LANES,
    NEW_LANES,
    R0,
    R1,
    R2,
    SLOPE,
    VALUE,
    add_rows,
    add_squares,
    place_targets,
    solve_lane,
)
from .sweep import fit_running
from .target import fit_target
from .window import SQUARES, UNSIGNED, WINDOW, band, locate

RUNNING: Any = None

# Fitting a target by itself costs as much as this many more rows in its window.
SINGLE_OVERHEAD = 100
# Windows of more rows are fitted faster on a digest.
WIDE = 4000


def fit_direct(
    x: Any, y: Any, w: Any, lanes: Any, count: Any, q: Any, width: Any,
    at: Any, values: Any, slopes: Any, first: Any, last: Any,
) -> Any:  # fmt: skip
    """Fit sorted targets by direct sums, and mark with NaN those that are better fitted one by one."""
    walked = (0, 0, 0, 0)
    for offset in range(first, last, LANES):
        some = at[offset : min(offset + LANES, last)]
        walked, reach, length, distinct = place_targets(x, lanes, count, q, width, some, walked)
        low, high = walked[2:]
        window = min(1.0, 2.0 * reach / length) * (high - low)
        if LANES * (high - low) <= distinct * ((window if SQUARES else min(window, WIDE)) + SINGLE_OVERHEAD):
            centre = 0.5 * (x[UNSIGNED(low)] + x[UNSIGNED(high - 1)])
            unit = 1.0 / reach
            add_rows(x, y, w, lanes, low, high, centre, unit)
            if SQUARES:
                add_squares(x, y, w, lanes, low, high, centre, unit)
            else:
                for j in range(LANES):
                    value, slope = solve_lane(
                        lanes, j, lanes[R0 + j], lanes[R1 + j], lanes[R2 + j], centre, unit
                    )
                    lanes[VALUE + j], lanes[SLOPE + j] = value, slope
        else:
            for j in range(LANES):
                lanes[VALUE + j] = math.nan
        for j in range(len(some)):
            values[UNSIGNED(offset + j)] = lanes[VALUE + j]
        for j in range(len(some) if slopes.size else 0):
            slopes[UNSIGNED(offset + j)] = lanes[SLOPE + j]


def fit_marked(
    x: Any, y: Any, w: Any, prior: Any, runs: Any, room: Any, count: Any, q: Any, width: Any,
    at: Any, values: Any, slopes: Any, first: Any, last: Any,
) -> Any:  # fmt: skip
    """Fit, one by one, the targets whose value is NaN, on the digest `runs` if there is one.

    Without one, stop and return False once the wide windows have cost as much as making it would.
    """
    allowance = DIGEST_COST * count
    start = 0
    middle = 0
    low = 0
    high = 0
    previous = math.nan
    value = math.nan
    slope = math.nan
    for i in range(UNSIGNED(first), UNSIGNED(last)):
        if values[i] == values[i]:
            continue
        if at[i] != previous:
            previous = at[i]
            start, middle, h, nearest = locate(x, count, q, width, at[i], start, middle)
            scale, reach, blur = WINDOW(h, nearest, abs(at[i]))
            low, high = band(x, count, at[i] - reach, at[i] + reach, low, high)
            window = (low, high, at[i], nearest, scale, reach, blur)
            value = math.nan
            if runs is not None:
                value, slope = fit_stand_ins(x, y, w, runs, room, *window)
            elif high - low > WIDE and not SQUARES:
                allowance -= high - low
                if allowance < 0:
                    return False
            if value != value:
                value, slope = fit_target(x, y, w, prior, *window)
        values[i] = value
        if slopes.size:
            slopes[i] = slope
    return True


def fit_covered(
    x: Any, y: Any, w: Any, prior: Any, runs: Any, room: Any, count: Any, q: Any, width: Any,
    at: Any, values: Any, slopes: Any, first: Any, last: Any,
) -> Any:  # fmt: skip
    """`fit_marked` for callers in Python, which cannot reach a function that is compiled for inlining."""
    fit_marked(x, y, w, prior, runs, room, count, q, width, at, values, slopes, first, last)


def fit_features(
    x: Any, y: Any, w: Any, prior: Any, count: Any, q: Any, width: Any,
    at: Any, values: Any, slopes: Any, first: Any, last: Any, scratch: Any, finished: Any,
) -> Any:  # fmt: skip
    """Fit the (g, n) features at targets `first` to `last`. Arrays of one row serve all features."""
    lanes = NEW_LANES()
    for f in range(y.shape[0]):
        xs = x[min(f, x.shape[0] - 1)]
        ws = w[min(f, w.shape[0] - 1)]
        job = (count[f], q[f], width[f], at[min(f, at.shape[0] - 1)], values[f], slopes[f], first, last)
        if RUNNING:
            fit_running(xs, y[f], ws, scratch, lanes, *job)  # the lanes' room holds the running sums
        else:
            fit_direct(xs, y[f], ws, lanes, *job)
        finished[f] = fit_marked(xs, y[f], ws, prior[min(f, prior.shape[0] - 1)], None, None, *job)
