"""The moments of 32 neighbouring targets at once, one in each SIMD lane: a tile in miniature."""

import math
from typing import Any

from .window import (
    DEGREE,
    FREEDOM,
    UNSIGNED,
    WEIGHTED,
    WIDE_VECTORS,
    WINDOW,
    Vector,
    band,
    kernel_weight,
    locate,
    solve_direct,
)

# Returns LANES_LENGTH ones. Unused lanes are computed too, and would be slow if they held subnormal numbers.
NEW_LANES: Any = None

LANES = 32
# Where each quantity's lanes start in one flat array, which shows the compiler that they do not overlap.
AT, BANDWIDTH, NEAREST, SCALE, REACH, VALUE, EXTRA, M0, M1, R0, M2, R1, M3, M4, R2, LANES_LENGTH = range(
    0, 16 * LANES, LANES
)


def place_targets(
    x: Vector, lanes: Vector, count: int, q: int, factor: float, at: Vector,
    cursor: tuple[int, int, int, int],
) -> tuple[tuple[int, int, int, int], float, float, int]:  # fmt: skip
    """Find the windows of up to LANES sorted targets, going on from the last call's `cursor`.

    Return the same for the next call, which ends with the band of rows; then the largest reach,
    the length in x of all windows together, and the number of distinct targets.
    """
    WIDE_VECTORS()
    start, middle, low, high = cursor
    distinct = 0
    previous = math.nan
    for j in range(len(at)):
        start, middle, h, nearest = locate(x, count, q, factor, at[j], start, middle)
        lanes[AT + j], lanes[BANDWIDTH + j], lanes[NEAREST + j] = at[j], h, nearest
        distinct += at[j] != previous
        previous = at[j]
    for j in range(LANES):
        scale, reach, _ = WINDOW(lanes[BANDWIDTH + j], lanes[NEAREST + j], abs(lanes[AT + j]))
        lanes[SCALE + j], lanes[REACH + j] = scale, reach
    left, right, reach = math.inf, -math.inf, lanes[REACH]
    for j in range(len(at)):
        reach = max(reach, lanes[REACH + j])
        left = min(left, lanes[AT + j] - lanes[REACH + j])
        right = max(right, lanes[AT + j] + lanes[REACH + j])
    low, high = band(x, count, left, right, low, high)
    return (start, middle, low, high), reach, right - left, distinct


def lane_weight(lanes: Vector, j: int, position: float) -> float:
    return kernel_weight(
        abs(position - lanes[AT + j]), lanes[NEAREST + j], lanes[SCALE + j], lanes[REACH + j]
    )


def add_rows(
    x: Vector, y: Vector, w: Vector, lanes: Vector, low: int, high: int, centre: float, unit: float
) -> None:
    """Sum the moments of every lane over one band of rows, in t = (x − centre)·unit."""
    WIDE_VECTORS()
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
            weight = lane_weight(lanes, j, position)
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


def solve_lane(
    lanes: Vector, j: int, r0: float, r1: float, r2: float, centre: float, unit: float
) -> tuple[float, float]:
    return solve_direct(
        lanes[M0 + j], lanes[M1 + j], lanes[M2 + j], lanes[M3 + j], lanes[M4 + j],
        r0, r1, r2, (lanes[AT + j] - centre) * unit, unit,
    )  # fmt: skip


def solve_influence(lanes: Vector, centre: float, unit: float) -> None:
    """A value is linear in the right-hand sides. Put its coefficients, NaN if doubtful, in their place."""
    for j in range(LANES):
        lanes[R0 + j] = solve_lane(lanes, j, 1.0, 0.0, 0.0, centre, unit)[0]
        lanes[R1 + j] = solve_lane(lanes, j, 0.0, 1.0, 0.0, centre, unit)[0]
        lanes[R2 + j] = solve_lane(lanes, j, 0.0, 0.0, 1.0, centre, unit)[0]


def lane_influence(lanes: Vector, j: int, t: float) -> float:
    """After `solve_influence`, how much a row of weight 1 at t counts in the value."""
    influence: float = lanes[R0 + j]
    if DEGREE == 1:
        influence += t * lanes[R1 + j]
    if DEGREE == 2:
        influence += t * (lanes[R1 + j] + t * lanes[R2 + j])
    return influence


def add_squares(
    x: Vector, y: Vector, w: Vector, lanes: Vector, low: int, high: int, centre: float, unit: float
) -> None:
    """After `add_rows`, what `stable_fit.squared_product_at` gives."""
    solve_influence(lanes, centre, unit)
    for j in range(LANES):
        lanes[VALUE + j] = 0.0
        lanes[EXTRA + j] = lane_influence(lanes, j, (lanes[AT + j] - centre) * unit)
        lanes[M0 + j] = lanes[M1 + j] = 0.0
    for row in range(UNSIGNED(low), UNSIGNED(high)):
        position = x[row]
        t = (position - centre) * unit
        value, factor = y[row], 1.0
        if WEIGHTED:
            factor = w[row] if FREEDOM else w[row] * w[row]
        for j in range(LANES):
            share = lane_weight(lanes, j, position) * lane_influence(lanes, j, t)
            share *= share * factor
            lanes[VALUE + j] += share * value
            if FREEDOM:
                lanes[M0 + j] += share
                lanes[M1 + j] += share * share
    for j in range(LANES if FREEDOM else 0):
        lanes[EXTRA + j] = lanes[M0 + j] * lanes[M0 + j] / lanes[M1 + j]
