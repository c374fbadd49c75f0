"""The GPU's way through the windows, a thread for each. `gpu.launch` enforces their annotations."""

import math
from typing import Annotated, Any

import numpy as np

from .._core.digest import CENTRE, OFFSETS, STAND_INS, SUMMARY, VALUES, WEIGHTS
from .cover import largest_run
from .target import fit_carefully, fit_target, influence
from .window import (
    ADAPTIVE,
    WEIGHTED,
    WINDOW,
    band,
    kernel_weight,
    locate,
    moments,
    solve_direct,
)

JIT: Any = None  # cupyx.jit
RUNNING: Any = None  # whether there is a digest

Floats = Annotated[Any, np.float64]
Integers = Annotated[Any, np.int64]
Output = Any  # contiguous, as the caller made it

WARP = 32


def bisect(x: Any, rows: Any, step: Any, value: Any) -> Any:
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


def find_window(x: Any, rows: Any, q: Any, width: Any, at: Any) -> Any:
    """The band of rows, then `nearest`, `scale`, `reach` and `blur`. Bisection leaves nothing to walk."""
    start = 0
    if ADAPTIVE:
        start = bisect(x, rows - q, q, at)
    start, _, h, nearest = locate(x, rows, q, width, at, start, bisect(x, rows, 0, at))
    scale, reach, blur = WINDOW(h, nearest, abs(at))
    left = at - reach
    right = at + reach
    low, high = band(x, rows, left, right, bisect(x, rows, 0, left), bisect(x, rows, 0, right))
    return low, high, nearest, scale, reach, blur


def fit_runs(
    x: Any, y: Any, w: Any, runs: Any, row: Any, high: Any, at: Any, nearest: Any, scale: Any, reach: Any
) -> Any:
    """The value and slope from a digest's runs, summed where they lie. NaN if they cannot be trusted."""
    middle = 0.5 * (x[row] + x[high - 1])
    unit = 1.0 / reach
    m0, m1, m2, m3, m4, r0, r1, r2 = moments(x, y, w, row, row, at, nearest, scale, reach, middle, unit)
    while row < high:
        run, length = largest_run(runs, len(x), row, high, at, nearest, scale, reach)
        entry = runs[max(run, 0)]
        if run >= 0:
            centre = entry[SUMMARY][CENTRE]
            sums = moments(
                entry[OFFSETS], entry[VALUES], entry[WEIGHTS], 0, STAND_INS,
                at - centre, nearest, scale, reach, middle - centre, unit,
            )  # fmt: skip
        else:
            sums = moments(x, y, w, row, row + length, at, nearest, scale, reach, middle, unit)
        m0, m1, m2, m3, m4 = m0 + sums[0], m1 + sums[1], m2 + sums[2], m3 + sums[3], m4 + sums[4]
        r0, r1, r2 = r0 + sums[5], r1 + sums[6], r2 + sums[7]
        row += length
    return solve_direct(m0, m1, m2, m3, m4, r0, r1, r2, (at - middle) * unit, unit)


def fit_targets(
    x: Floats, y: Floats, w: Floats, prior: Floats, runs: Floats, count: Integers, q: Integers, width: Floats,
    at: Floats, values: Output, slopes: Output,
) -> Any:  # fmt: skip
    """One thread for each feature and target. Arrays of one row serve all features."""
    thread = np.int64(JIT.blockIdx.x) * JIT.blockDim.x + JIT.threadIdx.x
    if thread >= values.size:
        return
    f = thread // values.shape[1]
    i = thread - f * values.shape[1]
    xs = x[min(f, len(x) - 1)]
    ws = w[min(f, len(w) - 1)]
    target = at[min(f, len(at) - 1)][i]
    low, high, nearest, scale, reach, blur = find_window(xs, count[f], q[f], width[f], target)
    value = math.nan
    slope = math.nan
    if RUNNING:
        value, slope = fit_runs(xs, y[f], ws, runs[f], low, high, target, nearest, scale, reach)
    if value != value:
        value, slope = fit_target(
            xs, y[f], ws, prior[min(f, len(prior) - 1)], low, high, target, nearest, scale, reach, blur
        )
    values[f][i] = value
    if slopes.size:
        slopes[f][i] = slope


def write_operators(
    x: Floats, w: Floats, q: Integers, width: Floats, at: Floats, targets: Integers, starts: Integers,
    operators: Output,
) -> Any:  # fmt: skip
    """One thread for each target of a stack. It fills a column of the (tiles, rows, targets) `operators`."""
    thread = np.int64(JIT.blockIdx.x) * JIT.blockDim.x + JIT.threadIdx.x
    if thread >= targets.size:
        return
    tile = thread // targets.shape[1]
    i = thread - tile * targets.shape[1]
    target = at[targets[tile][i]]
    low, high, nearest, scale, reach, blur = find_window(x, len(x), q[0], width[0], target)
    fit = fit_carefully(x, x, w, low, high, target, nearest, scale, reach, blur)
    matrix = operators[tile]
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
