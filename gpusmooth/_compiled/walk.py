"""The CPU's way through the windows: feature by feature, each target starting from the one before."""

import math
from typing import Any

from .cover import fit_stand_ins
from .sweep import fit_running
from .target import fit_target
from .window import (
    DEGREE,
    SQUARES,
    UNSIGNED,
    WEIGHTED,
    WINDOW,
    band,
    kernel_weight,
    locate,
    solve_direct,
)

RUNNING: Any = None
NEW_LANES: Any = None  # returns room for LANES_LENGTH numbers

# Neighbouring targets are fitted side by side, one in each lane of a vector: a tile in miniature.
LANES = 32
# Where each quantity's lanes start in one flat array, which shows the compiler that they do not overlap.
AT, BANDWIDTH, NEAREST, SCALE, REACH, VALUE, SLOPE, M0, M1, R0, M2, R1, M3, M4, R2, LANES_LENGTH = range(
    0, 16 * LANES, LANES
)
# Fitting a target by itself costs as much as this many more rows in its window.
SINGLE_OVERHEAD = 100
# Windows of more rows are fitted faster on a digest, which costs as much as summing all rows this often.
WIDE, DIGEST_COST = 4000, 30


def add_rows(x: Any, y: Any, w: Any, lanes: Any, low: Any, high: Any, centre: Any, unit: Any) -> Any:
    for j in range(M0, LANES_LENGTH if DEGREE == 2 else M3):
        lanes[j] = 0.0
    for row in range(UNSIGNED(low), UNSIGNED(high)):
        position = x[row]
        t = (position - centre) * unit
        w0 = w[row] if WEIGHTED else 1.0
        w1, y0 = w0 * t, w0 * y[row]
        w2, y1 = w1 * t, y0 * t
        w3, y2 = w2 * t, y1 * t
        for j in range(LANES):
            distance = abs(position - lanes[AT + j])
            weight = kernel_weight(distance, lanes[NEAREST + j], lanes[SCALE + j], lanes[REACH + j])
            lanes[M0 + j] += weight * w0
            lanes[R0 + j] += weight * y0
            if DEGREE >= 1:
                lanes[M1 + j] += weight * w1
                lanes[M2 + j] += weight * w2
                lanes[R1 + j] += weight * y1
            if DEGREE == 2:
                lanes[M3 + j] += weight * w3
                lanes[M4 + j] += weight * (w3 * t)
                lanes[R2 + j] += weight * y2


def fit_direct(
    x: Any, y: Any, w: Any, lanes: Any, count: Any, q: Any, width: Any,
    at: Any, values: Any, slopes: Any, first: Any, last: Any,
) -> Any:  # fmt: skip
    """Fit sorted targets by direct sums, and mark with NaN those that are better fitted one by one."""
    start = 0
    middle = 0
    low = 0
    high = 0
    for offset in range(first, last, LANES):
        used = min(LANES, last - offset)
        distinct = 0
        previous = math.nan
        for j in range(used):
            target = at[UNSIGNED(offset + j)]
            start, middle, h, nearest = locate(x, count, q, width, target, start, middle)
            lanes[AT + j], lanes[BANDWIDTH + j], lanes[NEAREST + j] = target, h, nearest
            distinct += target != previous
            previous = target
        for j in range(LANES):
            scale, reach, _ = WINDOW(lanes[BANDWIDTH + j], lanes[NEAREST + j], abs(lanes[AT + j]))
            lanes[SCALE + j], lanes[REACH + j] = scale, reach
        left, right, reach = math.inf, -math.inf, 0.0
        for j in range(used):
            reach = max(reach, lanes[REACH + j])
            left = min(left, lanes[AT + j] - lanes[REACH + j])
            right = max(right, lanes[AT + j] + lanes[REACH + j])
        low, high = band(x, count, left, right, low, high)
        window = min(1.0, 2.0 * reach / (right - left)) * (high - low)
        if LANES * (high - low) <= distinct * (min(window, WIDE) + SINGLE_OVERHEAD):
            centre = 0.5 * (x[UNSIGNED(low)] + x[UNSIGNED(high - 1)])
            unit = 1.0 / reach
            add_rows(x, y, w, lanes, low, high, centre, unit)
            for j in range(LANES):
                value, slope = solve_direct(
                    lanes[M0 + j], lanes[M1 + j], lanes[M2 + j], lanes[M3 + j], lanes[M4 + j],
                    lanes[R0 + j], lanes[R1 + j], lanes[R2 + j], (lanes[AT + j] - centre) * unit, unit,
                )  # fmt: skip
                lanes[VALUE + j], lanes[SLOPE + j] = value, slope
        else:
            for j in range(LANES):
                lanes[VALUE + j] = math.nan
        for j in range(used):
            values[UNSIGNED(offset + j)] = lanes[VALUE + j]
        for j in range(used if slopes.size else 0):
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
    for j in range(LANES_LENGTH):
        lanes[j] = 1.0
    for f in range(y.shape[0]):
        xs = x[min(f, x.shape[0] - 1)]
        ws = w[min(f, w.shape[0] - 1)]
        job = (count[f], q[f], width[f], at[min(f, at.shape[0] - 1)], values[f], slopes[f], first, last)
        if SQUARES:
            for i in range(first, last):
                values[f, i] = math.nan
        elif RUNNING:
            fit_running(xs, y[f], ws, scratch, lanes, *job)  # the lanes' room holds the running sums
        else:
            fit_direct(xs, y[f], ws, lanes, *job)
        finished[f] = fit_marked(xs, y[f], ws, prior[min(f, prior.shape[0] - 1)], None, None, *job)
