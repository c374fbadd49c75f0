"""The GPU's way through the windows, a thread for each.

`_backend.cuda.launch` enforces the kernels' annotations.
"""

from typing import Any

import numpy as np

from ..._backend.cuda import Floats, Integers, Output
from .stable_fit import fit_target, influence, stable_fit
from .window import (
    ADAPTIVE,
    WEIGHTED,
    WINDOW,
    Vector,
    band,
    kernel_weight,
    locate,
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
    fit = stable_fit(x, x, w, low, high, target, nearest, scale, reach, rounding)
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
