"""The GPU's way through the windows, a thread for each.

`_backend.cuda.launch` enforces the kernels' annotations.
"""

import math
from typing import Any

import numpy as np

from ..._backend.cuda import Floats, Integers, Output
from ..chebyshev_tree import CENTRE, OFFSETS, PROXIES, SUMMARY, VALUES, WEIGHTS
from .stable_fit import fit_target, influence, stable_fit
from .tree import largest_node
from .window import (
    ADAPTIVE,
    TREE,
    WEIGHTED,
    WINDOW,
    Vector,
    band,
    kernel_weight,
    locate,
    moments,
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


def fit_on_nodes(
    x: Vector, y: Vector, w: Vector, nodes: Vector, row: int, high: int, at: float, nearest: float,
    scale: float, reach: float,
) -> tuple[float, float]:  # fmt: skip
    """The value and extra from the nodes of a tree, summed where they lie. NaN if they cannot be trusted."""
    middle = 0.5 * (x[row] + x[high - 1])
    unit = 1.0 / reach
    m0, m1, m2, m3, m4, r0, r1, r2 = moments(x, y, w, row, row, at, nearest, scale, reach, middle, unit)
    while row < high:
        node, length = largest_node(nodes, len(x), row, high, at, nearest, scale, reach)
        entry = nodes[max(node, 0)]
        if node >= 0:
            centre = entry[SUMMARY][CENTRE]
            sums = moments(
                entry[OFFSETS], entry[VALUES], entry[WEIGHTS], 0, PROXIES,
                at - centre, nearest, scale, reach, middle - centre, unit,
            )  # fmt: skip
        else:
            sums = moments(x, y, w, row, row + length, at, nearest, scale, reach, middle, unit)
        m0, m1, m2, m3, m4 = m0 + sums[0], m1 + sums[1], m2 + sums[2], m3 + sums[3], m4 + sums[4]
        r0, r1, r2 = r0 + sums[5], r1 + sums[6], r2 + sums[7]
        row += length
    return solve_direct(m0, m1, m2, m3, m4, r0, r1, r2, (at - middle) * unit, unit)


def fit_targets(
    x: Floats, y: Floats, w: Floats, prior: Floats, nodes: Floats, count: Integers, q: Integers,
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
    value = math.nan
    extra = math.nan
    if TREE:
        value, extra = fit_on_nodes(xs, y[f], ws, nodes[f], low, high, target, nearest, scale, reach)
    if value != value:
        priors = prior[min(f, len(prior) - 1)]
        value, extra = fit_target(
            xs, y[f], ws, priors, low, high, target, nearest, scale, reach, rounding, False
        )
    values[f][i] = value
    if extras.size:
        extras[f][i] = extra


def write_entries(
    x: Floats, w: Floats, q: Integers, factor: Floats, at: Floats, targets: Integers, starts: Integers,
    entries: Output,
) -> None:  # fmt: skip
    """One thread for each target of a stack. It fills a column of the (tiles, rows, targets) `entries`."""
    thread = np.int64(JIT.blockIdx.x) * JIT.blockDim.x + JIT.threadIdx.x
    if thread >= targets.size:
        return
    tile = thread // targets.shape[1]
    i = thread - tile * targets.shape[1]
    target = at[targets[tile][i]]
    low, high, nearest, scale, reach, rounding = find_window(x, len(x), q[0], factor[0], target)
    fit = stable_fit(x, x, w, low, high, target, nearest, scale, reach, rounding, False)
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
