"""tr M and tr M² of each feature, for M = (I − L)(I − L)ᵀ, as in `SmootherMatrix.residual_traces`.

A feature's I − L stays in cache here, and its many small products need no call to BLAS each.
"""

from .simd import (
    AT,
    BANDWIDTH,
    LANES,
    NEAREST,
    NEW_LANES,
    R0,
    add_rows,
    lane_influence,
    lane_weight,
    place_targets,
    solve_influence,
)
from .stable_fit import influence, stable_fit
from .window import UNSIGNED, WEIGHTED, WINDOW, Vector, band

# This many targets against a whole block fill the vector registers.
AT_ONCE = 4


def write_block(
    x: Vector, w: Vector, lanes: Vector, used: int, low: int, high: int, reach: float, block: Vector
) -> None:
    """Write −L for the targets in `lanes`, with LANES numbers for each row from `low` to `high`."""
    centre = 0.5 * (x[UNSIGNED(low)] + x[UNSIGNED(high - 1)])
    unit = 1.0 / reach
    add_rows(x, x, w, lanes, low, high, centre, unit)
    solve_influence(lanes, centre, unit)
    for row in range(low, high):
        position = x[UNSIGNED(row)]
        t = (position - centre) * unit
        weight = -w[UNSIGNED(row)] if WEIGHTED else -1.0
        for j in range(LANES):
            share = weight * lane_weight(lanes, j, position) * lane_influence(lanes, j, t)
            block[UNSIGNED((row - low) * LANES + j)] = share if j < used else 0.0
    for j in range(used):
        if lanes[R0 + j] != lanes[R0 + j]:
            at, nearest = lanes[AT + j], lanes[NEAREST + j]
            scale, own_reach, rounding = WINDOW(lanes[BANDWIDTH + j], nearest, abs(at))
            own_low, own_high = band(x, high, at - own_reach, at + own_reach, low, high)
            fit = stable_fit(x, x, w, own_low, own_high, at, nearest, scale, own_reach, rounding)
            for row in range(low, high):
                weight = lane_weight(lanes, j, x[row]) * (w[row] if WEIGHTED else 1.0)
                share = weight * influence(x[row], *fit[2:])
                block[(row - low) * LANES + j] = -share if weight > 0.0 else 0.0


def squared_product(left: Vector, right: Vector, rows: int) -> float:
    """The sum of squares of leftᵀ·right, for blocks of that many `rows`."""
    sums = NEW_LANES()
    total = 0.0
    for first in range(0, LANES, AT_ONCE):
        for j in range(AT_ONCE * LANES):
            sums[j] = 0.0
        for row in range(rows):
            start = row * LANES + first
            r0, r1 = right[UNSIGNED(start)], right[UNSIGNED(start + 1)]
            r2, r3 = right[UNSIGNED(start + 2)], right[UNSIGNED(start + 3)]
            for j in range(LANES):
                entry = left[UNSIGNED(row * LANES + j)]
                sums[j] += entry * r0
                sums[LANES + j] += entry * r1
                sums[2 * LANES + j] += entry * r2
                sums[3 * LANES + j] += entry * r3
        total += sum_of_squares(sums, AT_ONCE * LANES)
    return total


def sum_of_squares(values: Vector, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += values[j] * values[j]
    return total


def sum_traces(
    x: Vector, w: Vector, count: Vector, q: Vector, factor: Vector, room: Vector, bands: Vector,
    traces: Vector,
) -> bool:  # fmt: skip
    """Fill the (2, g) `traces`, or return False if a feature's blocks overflow `room`.

    `bands` notes each block's rows, and where in `room` a row 0 would start.
    """
    lanes = NEW_LANES()
    for f in range(len(count)):
        xs = x[min(f, len(x) - 1)]
        cursor = (0, 0, 0, 0)
        used = 0
        traces[0, f] = traces[1, f] = 0.0
        for i in range(-(-count[f] // LANES)):
            at = xs[i * LANES : min((i + 1) * LANES, count[f])]
            cursor, reach, _, _ = place_targets(xs, lanes, count[f], q[f], factor[f], at, cursor)
            low, high = cursor[2:]
            bands[i, 0], bands[i, 1], bands[i, 2] = low, high, used - low * LANES
            block, used = room[used:], used + (high - low) * LANES
            if used > len(room):
                return False
            write_block(xs, w[min(f, len(w) - 1)], lanes, len(at), low, high, reach, block)
            for j in range(len(at)):
                block[(i * LANES + j - low) * LANES + j] += 1.0
            traces[0, f] += sum_of_squares(block, (high - low) * LANES)
            for k in range(i + 1):
                start, stop = max(low, bands[k, 0]), min(high, bands[k, 1])
                if start < stop:
                    left, right = block[(start - low) * LANES :], room[bands[k, 2] + start * LANES :]
                    # M is symmetric, so what lies left of the diagonal counts twice.
                    traces[1, f] += (1.0 if k == i else 2.0) * squared_product(left, right, stop - start)
    return True


ENTRY_POINTS = (sum_traces,)
REORDERED = (sum_of_squares,)
