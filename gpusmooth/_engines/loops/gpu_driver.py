"""The GPU's way through the windows, a thread for each.

`_backend.cuda.launch` enforces the kernels' annotations.
"""

import math
from typing import Any

import numpy as np

from ..._backend.cuda import Floats, Integers, Output
from ..power_sums import LEAST_SHARE
from .stable_fit import fit_target, influence, stable_fit
from .window import (
    ADAPTIVE,
    WEIGHTED,
    WINDOW,
    Vector,
    band,
    kernel_weight,
    locate,
    moments,
    solve,
    solve_direct,
)

JIT: Any = None  # cupyx.jit


def bisect(x: Vector, rows: int, step: int, value: float) -> int:
    """The first of `rows` from which the midpoint to the row `step` further on is at least `value`."""
    low = 0
    high = rows
    while low < high:
        row = (low + high) >> 1
        if 0.5 * x[row] + 0.5 * x[row + step] < value:
            low = row + 1
        else:
            high = row
    return low


def find_window(
    x: Vector, rows: int, q: int, factor: float, at: float
) -> tuple[int, int, float, float, float, float]:
    """The band of rows, then `nearest`, `scale`, `reach` and `rounding`. Bisection leaves nothing to walk."""
    start = 0
    if ADAPTIVE:
        start = bisect(x, rows - q, q, at)
    start, _, h, nearest = locate(x, rows, q, factor, at, start, bisect(x, rows, 0, at))
    scale, reach, rounding = WINDOW(h, nearest, abs(at))
    left = at - reach
    right = at + reach
    low, high = band(x, rows, left, right, bisect(x, rows, 0, left), bisect(x, rows, 0, right))
    return low, high, nearest, scale, reach, rounding


def fit_targets(
    x: Floats, y: Floats, w: Floats, prior: Floats, count: Integers, q: Integers,
    factor: Floats, at: Floats, values: Output, extras: Output,
) -> None:  # fmt: skip
    """One thread for each feature and target. Arrays of one row serve all features."""
    thread = np.int64(JIT.blockIdx.x) * JIT.blockDim.x + JIT.threadIdx.x
    if thread >= values.size:
        return
    f = thread // values.shape[1]
    i = thread - f * values.shape[1]
    xs = x[min(f, len(x) - 1)]
    ws = w[min(f, len(w) - 1)]
    target = at[min(f, len(at) - 1)][i]
    low, high, nearest, scale, reach, rounding = find_window(xs, count[f], q[f], factor[f], target)
    priors = prior[min(f, len(prior) - 1)]
    value, extra = fit_target(xs, y[f], ws, priors, low, high, target, nearest, scale, reach, rounding)
    values[f][i] = value
    if extras.size:
        extras[f][i] = extra


def write_entries(
    x: Floats, w: Floats, q: Integers, factor: Floats, at: Floats, targets: Integers, starts: Integers,
    entries: Output, leverages: Output,
) -> None:  # fmt: skip
    """One thread for each target of a stack. It fills a column of the (tiles, rows, targets) `entries`."""
    thread = np.int64(JIT.blockIdx.x) * JIT.blockDim.x + JIT.threadIdx.x
    if thread >= targets.size:
        return
    tile = thread // targets.shape[1]
    i = thread - tile * targets.shape[1]
    target = at[targets[tile][i]]
    low, high, nearest, scale, reach, rounding = find_window(x, len(x), q[0], factor[0], target)
    fit = stable_fit(x, x, w, low, high, target, nearest, scale, reach, rounding)
    if leverages.size:
        leverages[targets[tile][i]] = influence(
            target, fit[2], fit[3], fit[4], fit[5], fit[6], fit[7], fit[8], fit[9], fit[10]
        )
    matrix = entries[tile]
    for j in range(len(matrix)):
        row = starts[tile] + j
        weight = kernel_weight(abs(x[row] - target), nearest, scale, reach)
        if WEIGHTED:
            weight *= w[row]
        # A far row's influence may overflow, and an empty window's NaN must stay.
        position = x[row] if weight > 0.0 else fit[2]
        matrix[j][i] = weight * influence(
            position, fit[2], fit[3], fit[4], fit[5], fit[6], fit[7], fit[8], fit[9], fit[10]
        )


def fit_on_proxies(
    x: Floats, y: Floats, w: Floats, at: Floats, windows: Floats, tiles: Integers, leaves: Integers,
    far: Integers, cells: Floats, points: Floats, sums: Floats, values: Output,
) -> None:  # fmt: skip
    """One thread for each target of a `proxies.Batch`. NaN where its sums cannot be trusted.

    Rows are by leaves and targets by tiles. `far` has the sums, cells and sides, `cells` the centres and
    radii, and `sums` those of w and of w·y.
    """
    thread = np.int64(JIT.blockIdx.x) * JIT.blockDim.x + JIT.threadIdx.x
    if thread >= len(tiles) * at.shape[1]:
        return
    b = thread // at.shape[1]
    i = thread - b * at.shape[1]
    tile = tiles[b]
    target, nearest, scale, reach = at[tile][i], windows[0][tile][i], windows[1][tile][i], windows[2][tile][i]
    unit = 1.0 / reach
    m0, m1, m2, m3, m4, r0, r1, r2 = moments(
        x[0], y[0], w[0], 0, 0, target, nearest, scale, reach, target, unit
    )
    for j in range(leaves.shape[1]):
        leaf = leaves[b][j]
        more = moments(x[leaf], y[leaf], w[leaf], 0, x.shape[1], target, nearest, scale, reach, target, unit)
        m0, m1, m2, m3, m4 = m0 + more[0], m1 + more[1], m2 + more[2], m3 + more[3], m4 + more[4]
        r0, r1, r2 = r0 + more[5], r1 + more[6], r2 + more[7]
    added0, added2, added4 = m0, m2, m4  # the same without their cancellation
    for j in range(far.shape[2]):
        own, cell, side = sums[far[0][b][j]], far[1][b][j], far[2][b][j]
        size = 0.0
        for k in range(len(points)):
            size += abs(own[k][0]) / len(points)
        for k in range(len(points)):
            offset = ((cells[0][cell] - target) + cells[1][cell] * points[k]) * (side * side)
            kernel = kernel_weight(offset * side, nearest, scale, math.inf)
            t = offset * unit
            weight, value, bound = kernel * own[k][0], kernel * own[k][1], abs(kernel) * size
            m0, m1, m2 = m0 + weight, m1 + weight * t, m2 + weight * t * t
            m3, m4 = m3 + weight * t * t * t, m4 + weight * t * t * t * t
            r0, r1, r2 = r0 + value, r1 + value * t, r2 + value * t * t
            added0, added2, added4 = added0 + bound, added2 + bound * t * t, added4 + bound * t * t * t * t
    value, _, pivot1, pivot2 = solve(m0, m1, m2, m3, m4, r0, r1, r2, 0.0, unit)
    sound = (m0 > LEAST_SHARE * added0) & (pivot1 > LEAST_SHARE * added2) & (pivot2 > LEAST_SHARE * added4)
    values[tile][i] = solve_direct(m0, m1, m2, m3, m4, r0, r1, r2, 0.0, unit)[0] if sound else math.nan
