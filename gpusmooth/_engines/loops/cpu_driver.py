"""The CPU's way through the windows: feature by feature, each target starting from the one before.

Each entry point fits (g, n) features at the targets from `first` to `last`. They are compiled apart, so
that a job waits only for those that it needs.
"""

import math

from ..._tuning import FAR_SUMS, SINGLE_FIT_ROWS
from .prefix_sums import fit_by_prefix_sums
from .simd import (
    EXTRA,
    LANES,
    NEW_LANES,
    R0,
    R1,
    R2,
    VALUE,
    add_rows,
    add_squares,
    place_targets,
    solve_lane,
)
from .stable_fit import fit_target
from .window import SQUARED, UNSIGNED, WIDE_VECTORS, WINDOW, Vector, band, locate


def row_of(array: Vector, feature: int) -> int:
    """An array of one row serves all features."""
    return min(feature, len(array) - 1)


def fit_direct(
    rows: Vector, ys: Vector, ws: Vector, counts: Vector, qs: Vector, factors: Vector, targets: Vector,
    every_value: Vector, every_extra: Vector, first: int, last: int, widest: int,
) -> None:  # fmt: skip
    """Fit sorted targets by direct sums, and mark with NaN those that are better fitted one by one."""
    WIDE_VECTORS()
    lanes = NEW_LANES()
    for f in range(ys.shape[0]):
        x, y, w, at = rows[row_of(rows, f)], ys[f], ws[row_of(ws, f)], targets[row_of(targets, f)]
        values, extras = every_value[f], every_extra[f]
        cursor = (0, 0, 0, 0)
        for offset in range(first, last, LANES):
            some = at[offset : min(offset + LANES, last)]
            cursor, reach, length, distinct = place_targets(
                x, lanes, counts[f], qs[f], factors[f], some, cursor
            )
            low, high = cursor[2:]
            window = min(min(1.0, 2.0 * reach / length) * (high - low), widest)
            if LANES * (high - low) <= distinct * (window + SINGLE_FIT_ROWS):
                centre = 0.5 * (x[UNSIGNED(low)] + x[UNSIGNED(high - 1)])
                unit = 1.0 / reach
                add_rows(x, y, w, lanes, low, high, centre, unit)
                if SQUARED:
                    add_squares(x, y, w, lanes, low, high, centre, unit)
                else:
                    for j in range(LANES):
                        value, extra = solve_lane(
                            lanes, j, lanes[R0 + j], lanes[R1 + j], lanes[R2 + j], centre, unit
                        )
                        lanes[VALUE + j], lanes[EXTRA + j] = value, extra
            else:
                for j in range(LANES):
                    lanes[VALUE + j] = math.nan
            for j in range(len(some)):
                values[UNSIGNED(offset + j)] = lanes[VALUE + j]
            for j in range(len(some) if extras.size else 0):
                extras[UNSIGNED(offset + j)] = lanes[EXTRA + j]


def fit_marked(
    x: Vector, y: Vector, w: Vector, prior: Vector, widest: int, count: int, q: int,
    factor: float, at: Vector, values: Vector, extras: Vector, first: int, last: int,
) -> bool:  # fmt: skip
    """Fit, one by one, the targets whose value is NaN.

    Stop and return False once windows of over `widest` rows have cost as much as compressing them would.
    """
    allowance = FAR_SUMS * count
    start = 0
    middle = 0
    low = 0
    high = 0
    previous = math.nan
    value = math.nan
    extra = math.nan
    for i in range(UNSIGNED(first), UNSIGNED(last)):
        if values[i] == values[i]:
            continue
        if at[i] != previous:
            previous = at[i]
            start, middle, h, nearest = locate(x, count, q, factor, at[i], start, middle)
            scale, reach, rounding = WINDOW(h, nearest, abs(at[i]))
            low, high = band(x, count, at[i] - reach, at[i] + reach, low, high)
            if high - low > widest:
                allowance -= high - low
                if allowance < 0:
                    return False
            value, extra = fit_target(x, y, w, prior, low, high, at[i], nearest, scale, reach, rounding)
        values[i] = value
        if extras.size:
            extras[i] = extra
    return True


def fit_running(
    x: Vector, y: Vector, w: Vector, count: Vector, q: Vector, factor: Vector, at: Vector, values: Vector,
    extras: Vector, first: int, last: int, scratch: Vector,
) -> None:  # fmt: skip
    """As `fit_direct`, by running sums."""
    sums = NEW_LANES()
    for f in range(y.shape[0]):
        fit_by_prefix_sums(
            x[row_of(x, f)], y[f], w[row_of(w, f)], scratch, sums, count[f], q[f], factor[f],
            at[row_of(at, f)], values[f], extras[f], first, last,
        )  # fmt: skip


def fit_singly(
    x: Vector, y: Vector, w: Vector, count: Vector, q: Vector, factor: Vector, at: Vector, values: Vector,
    extras: Vector, first: int, last: int, widest: int, prior: Vector, finished: Vector,
) -> None:  # fmt: skip
    """`fit_marked` for each feature, and whether that `finished`."""
    for f in range(y.shape[0]):
        finished[f] = fit_marked(
            x[row_of(x, f)], y[f], w[row_of(w, f)], prior[row_of(prior, f)], widest, count[f], q[f],
            factor[f], at[row_of(at, f)], values[f], extras[f], first, last,
        )  # fmt: skip


ENTRY_POINTS = (fit_direct, fit_running, fit_singly)
