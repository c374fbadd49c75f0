"""The CPU's way through the windows: feature by feature, each target starting from the one before."""

import math
from typing import Any

from ..._tuning import LOOP_TREE_ROWS, SINGLE_FIT_ROWS, TREE_BUILD_SUMS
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
from .tree import fit_on_proxies
from .window import SQUARED, TREE, UNSIGNED, WINDOW, Vector, band, locate

PREFIX_SUMS: bool = False


def fit_direct(
    x: Vector, y: Vector, w: Vector, lanes: Vector, count: int, q: int, factor: float, at: Vector,
    values: Vector, extras: Vector, first: int, last: int,
) -> None:  # fmt: skip
    """Fit sorted targets by direct sums, and mark with NaN those that are better fitted one by one."""
    cursor = (0, 0, 0, 0)
    for offset in range(first, last, LANES):
        some = at[offset : min(offset + LANES, last)]
        cursor, reach, length, distinct = place_targets(x, lanes, count, q, factor, some, cursor)
        low, high = cursor[2:]
        window = min(1.0, 2.0 * reach / length) * (high - low)
        if TREE:
            window = min(window, LOOP_TREE_ROWS)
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
    x: Vector, y: Vector, w: Vector, prior: Vector, nodes: Vector | None, room: Any, count: int, q: int,
    factor: float, at: Vector, values: Vector, extras: Vector, first: int, last: int,
) -> bool:  # fmt: skip
    """Fit, one by one, the targets whose value is NaN, on the `nodes` of a Chebyshev tree if there are any.

    Without them, stop and return False once the wide windows have cost as much as building them would.
    """
    allowance = TREE_BUILD_SUMS * count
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
            window = (low, high, at[i], nearest, scale, reach, rounding)
            value = math.nan
            if nodes is not None:
                value, extra = fit_on_proxies(x, y, w, nodes, room, *window)
            elif high - low > LOOP_TREE_ROWS and TREE:
                allowance -= high - low
                if allowance < 0:
                    return False
            if value != value:
                value, extra = fit_target(x, y, w, prior, *window, False)
        values[i] = value
        if extras.size:
            extras[i] = extra
    return True


def fit_on_tree(
    x: Vector, y: Vector, w: Vector, prior: Vector, nodes: Vector, room: Vector, count: int, q: int,
    factor: float, at: Vector, values: Vector, extras: Vector, first: int, last: int,
) -> None:  # fmt: skip
    """`fit_marked` for callers in Python, which cannot reach a function that is compiled for inlining."""
    fit_marked(x, y, w, prior, nodes, room, count, q, factor, at, values, extras, first, last)


def fit_features(
    x: Vector, y: Vector, w: Vector, prior: Vector, count: Vector, q: Vector, factor: Vector, at: Vector,
    values: Vector, extras: Vector, first: int, last: int, scratch: Vector, finished: Vector,
) -> None:  # fmt: skip
    """Fit the (g, n) features at targets `first` to `last`. Arrays of one row serve all features."""
    lanes = NEW_LANES()
    for f in range(y.shape[0]):
        xs = x[min(f, x.shape[0] - 1)]
        ws = w[min(f, w.shape[0] - 1)]
        job = (count[f], q[f], factor[f], at[min(f, at.shape[0] - 1)], values[f], extras[f], first, last)
        if PREFIX_SUMS:
            fit_by_prefix_sums(xs, y[f], ws, scratch, lanes, *job)  # the lanes' room holds the running sums
        else:
            fit_direct(xs, y[f], ws, lanes, *job)
        finished[f] = fit_marked(xs, y[f], ws, prior[min(f, prior.shape[0] - 1)], None, None, *job)


ENTRY_POINTS = (fit_features, fit_on_tree)
