"""Running sums for 32 columns on the same rows at once, one in each SIMD lane.

The columns may differ in their weights and their gaps, and so in their bandwidths. Rows within every lane's
window enter running sums as in `prefix_sums`, and the few that only some lanes reach are weighed directly.
"""

import math
from typing import Any

from ..._local.damping import may_need_damping
from ..._local.ldl import least_pivot
from ..running_sums import GROUP_WIDTH, MOST_POWERS
from .prefix_sums import POWERS, TAYLOR
from .simd import LANES
from .window import ADAPTIVE, DEGREE, UNSIGNED, WIDE_VECTORS, WINDOW, Vector, kernel_weight, seek, solve

# Returns LANES, unknown to the compiler. It would unroll a short loop of known length, and not vectorise it.
ALL_LANES: Any = None
SPACING: int = 1  # of the powers in the kernel's polynomial
NEW_ROOM: Any = None  # as `simd.NEW_LANES`, of ROOM_LENGTH

# Where each quantity's lanes start in a row of the table. END is the x of the q-th present row from there.
WEIGHT, VALUE, END, TABLE_WIDTH = range(0, 4 * LANES, LANES)
# The same for a target of the current group. Its row ends with the least and the most reach of any lane.
SCALE, REACH, SUMMED, M0, M1, R0, M2, R1, M3, M4, R2, LEAST = range(0, 12 * LANES, LANES)
MOST, GROUP_ROW = LEAST + 1, LEAST + 8
# The room starts with one side of such a row. The running sums of w·tᵏ and of w·y·tᵏ come last.
BANDWIDTH, OFFSET, TOP, FIRST, LAST, UNSOUND, SUMS = range(LEAST, LEAST + 7 * LANES, LANES)
WITH_Y = SUMS + (MOST_POWERS + 4) * LANES
EXPANSION = WITH_Y + (MOST_POWERS + 2) * LANES
ROOM_LENGTH = EXPANSION + MOST_POWERS * MOST_POWERS


def load_lanes(x: Vector, y: Vector, w: Vector, column: int, table: Vector, room: Vector) -> None:
    """Weights that are 0 in gaps, and those times y less its offset, as in `Block.remove_offset`."""
    WIDE_VECTORS()
    for j in range(ALL_LANES()):
        room[OFFSET + j] = room[FIRST + j] = math.inf
        room[TOP + j] = room[LAST + j] = -math.inf
    for row in range(UNSIGNED(len(x))):
        for j in range(UNSIGNED(ALL_LANES())):
            value = y[row, UNSIGNED(column) + j]
            present = abs(value) < math.inf
            room[OFFSET + j] = min(room[OFFSET + j], value if present else math.inf)
            room[TOP + j] = max(room[TOP + j], value if present else -math.inf)
            room[FIRST + j] = min(room[FIRST + j], x[row] if present else math.inf)
            room[LAST + j] = x[row] if present else room[LAST + j]
    for j in range(ALL_LANES()):
        room[OFFSET + j] = max(room[OFFSET + j], 0.0) + min(room[TOP + j], 0.0)
    for row in range(UNSIGNED(len(x))):
        cells, weights = table[row], w[min(row, UNSIGNED(len(w) - 1))]
        for j in range(UNSIGNED(ALL_LANES())):
            value, weight = y[row, UNSIGNED(column) + j], weights[UNSIGNED(column) + j]
            present = abs(value) < math.inf
            cells[UNSIGNED(WEIGHT) + j] = weight if present else 0.0
            cells[UNSIGNED(VALUE) + j] = weight * (value - room[OFFSET + j]) if present else 0.0


def find_ends(x: Vector, y: Vector, q: Vector, column: int, table: Vector, kept: Vector) -> None:
    """Fill the table's END from the last row up, while listing each lane's present x in `kept`."""
    for j in range(ALL_LANES()):
        own, count = UNSIGNED(column + j), 0
        kept[0] = math.inf
        for row in range(len(x) - 1, -1, -1):
            kept[UNSIGNED(count + 1)] = x[UNSIGNED(row)]
            count += abs(y[UNSIGNED(row), own]) < math.inf
            table[UNSIGNED(row), END + j] = kept[UNSIGNED(max(count - q[own] + 1, 0))]


def find_windows(
    x: Vector, table: Vector, factor: float, at: float, least: float, most: float, row: int, room: Vector,
    target: Vector,
) -> tuple[float, float, int]:  # fmt: skip
    """Store a target's windows, given bounds on the lanes' q-th distances. Return the true ones, and a row.

    The q-th distance is the least, over the rows, that takes in both that row and its END.
    """
    WIDE_VECTORS()
    for j in range(ALL_LANES()):
        room[BANDWIDTH + j] = math.inf if ADAPTIVE else 1.0
    if ADAPTIVE:
        margin = 1e-12 * (most + abs(at))
        row = min(seek(x, len(x), at - most - margin, row), len(x) - 1)
        for start in range(UNSIGNED(row), UNSIGNED(len(x))):
            cells, left = table[start], at - x[start]
            for j in range(ALL_LANES()):
                room[BANDWIDTH + j] = min(room[BANDWIDTH + j], max(left, cells[END + j] - at))
            if left < least - margin:
                break
    least, most = math.inf, 0.0
    for j in range(ALL_LANES()):
        least, most = min(least, room[BANDWIDTH + j]), max(most, room[BANDWIDTH + j])
    for j in range(ALL_LANES()):
        target[SCALE + j], target[REACH + j], _ = WINDOW(factor * room[BANDWIDTH + j], 0.0, abs(at))
    target[LEAST] = WINDOW(factor * least, 0.0, abs(at))[1]
    target[MOST] = WINDOW(factor * most, 0.0, abs(at))[1]
    return least, most, row


def add_two_rows(
    room: Vector, one: Vector, t: float, sign: float, other: Vector, other_t: float, other_sign: float
) -> None:
    """Add rows of the table to the running sums, each times its sign."""
    WIDE_VECTORS()
    for j in range(LANES):
        weight, other_weight = one[WEIGHT + j], other[WEIGHT + j]
        value, other_value = one[VALUE + j], other[VALUE + j]
        power, other_power = sign, other_sign
        for k in range(POWERS + 2 * DEGREE):
            room[SUMS + k * LANES + j] += weight * power + other_weight * other_power
            if k < POWERS + DEGREE:
                room[WITH_Y + k * LANES + j] += value * power + other_value * other_power
            power *= t
            other_power *= other_t
        room[SUMMED + j] += weight * max(sign, 0.0) + other_weight * max(other_sign, 0.0)


def running_moments(room: Vector, target: Vector, offset: float, step: int, unit: float) -> None:
    """At u = (offset + step·t) · scale / unit the kernel is a polynomial in t, and each of its coefficients
    is one in (scale / unit)^SPACING. Those are the same for all lanes."""
    WIDE_VECTORS()
    terms = (POWERS - 1) // SPACING + 1
    for term in range(terms):
        power = 1.0
        for k in range(term * SPACING, -1, -1):
            room[EXPANSION + k * terms + term] = TAYLOR[k, term * SPACING] * power * (step if k & 1 else 1)
            power *= offset
    length = 1.0 / unit
    for j in range(LANES):
        ratio = 1.0
        for _ in range(SPACING):
            ratio *= target[SCALE + j] * length
        m0 = m1 = m2 = m3 = m4 = r0 = r1 = r2 = 0.0
        for k in range(POWERS):
            coefficient = 0.0
            for term in range(terms - 1, -1, -1):
                coefficient = coefficient * ratio + room[EXPANSION + k * terms + term]
            i = k * LANES + j
            m0 += coefficient * room[SUMS + i]
            r0 += coefficient * room[WITH_Y + i]
            if DEGREE >= 1:
                m1 += coefficient * room[SUMS + LANES + i]
                m2 += coefficient * room[SUMS + 2 * LANES + i]
                r1 += coefficient * room[WITH_Y + LANES + i]
            if DEGREE == 2:
                m3 += coefficient * room[SUMS + 3 * LANES + i]
                m4 += coefficient * room[SUMS + 4 * LANES + i]
                r2 += coefficient * room[WITH_Y + 2 * LANES + i]
        room[M0 + j], room[M1 + j], room[M2 + j], room[R0 + j], room[R1 + j] = m0, m1, m2, r0, r1
        if DEGREE == 2:
            room[M3 + j], room[M4 + j], room[R2 + j] = m3, m4, r2


def add_rim_row(room: Vector, target: Vector, cells: Vector, distance: float, t: float) -> None:
    WIDE_VECTORS()
    for j in range(LANES):
        kernel = kernel_weight(distance, 0.0, target[SCALE + j], target[REACH + j])
        weight, value = kernel * cells[WEIGHT + j], kernel * cells[VALUE + j]
        room[M0 + j] += weight
        room[R0 + j] += value
        if DEGREE >= 1:
            room[M1 + j] += weight * t
            room[M2 + j] += weight * (t * t)
            room[R1 + j] += value * t
        if DEGREE == 2:
            room[M3 + j] += weight * (t * t * t)
            room[M4 + j] += weight * (t * t * t * t)
            room[R2 + j] += value * (t * t)


def sweep_side(
    x: Vector, table: Vector, at: Vector, row: int, step: int, centre: float, unit: float, group: Vector,
    room: Vector,
) -> None:  # fmt: skip
    """Sum one side's moments for a group of targets, the right side first. See `prefix_sums.add_one_side`."""
    WIDE_VECTORS()
    for j in range(SUMS, ROOM_LENGTH):
        room[j] = 0.0
    for j in range(ALL_LANES()):
        room[SUMMED + j] = 0.0
    near = far = row
    for done in range(len(at)):
        i = UNSIGNED(done if step > 0 else len(at) - 1 - done)
        target = group[i]
        waiting, t, sign = -1, 0.0, 0.0  # rows are added in pairs, which halves the loads and stores
        while True:
            if far >= 0 and far < len(x) and step * (x[UNSIGNED(far)] - at[i]) <= target[LEAST]:
                row, own_sign = far, 1.0
                far += step
            elif near >= 0 and near < len(x) and (x[UNSIGNED(near)] < at[i]) == (step > 0):
                row, own_sign = near, -1.0
                near += step
            elif waiting >= 0:
                row, own_sign = waiting, 0.0
            else:
                break
            own_t = (x[UNSIGNED(row)] - centre) * unit
            if waiting < 0:
                waiting, t, sign = row, own_t, own_sign
            else:
                add_two_rows(room, table[UNSIGNED(waiting)], t, sign, table[UNSIGNED(row)], own_t, own_sign)
                waiting = -1

        running_moments(room, target, step * (centre - at[i]) * unit, step, unit)
        row = far
        while row >= 0 and row < len(x) and step * (x[UNSIGNED(row)] - at[i]) <= target[MOST]:
            position = x[UNSIGNED(row)]
            add_rim_row(room, target, table[UNSIGNED(row)], abs(position - at[i]), (position - centre) * unit)
            row += step
        for j in range(SUMMED, LEAST if DEGREE == 2 else M3):
            target[j] = room[j] + (target[j] if step < 0 else 0.0)


def solve_lanes(room: Vector, target: Vector, at: float, t: float, damps: bool, holds: bool, values: Vector) -> None:
    WIDE_VECTORS()
    for j in range(LANES):
        m0 = target[M0 + j]
        value, leverage, pivot1, pivot2 = solve(
            m0, target[M1 + j], target[M2 + j], target[M3 + j], target[M4 + j],
            target[R0 + j], target[R1 + j], target[R2 + j], t, 1.0,
        )  # fmt: skip
        summed = max(target[SUMMED + j], m0)
        least = least_pivot(summed, summed)
        sound = (target[SCALE + j] > 0.0) & (m0 > least) & (pivot1 > least) & (pivot2 > least)
        within = (room[FIRST + j] <= at) & (at <= room[LAST + j])
        sound &= not (damps & within & may_need_damping(leverage, m0))
        room[UNSOUND + j] += 0.0 if sound | (holds & (not within)) else 1.0
        values[j] = value + room[OFFSET + j]


def fit_columns(
    x: Vector, y: Vector, w: Vector, q: Vector, factor: float, at: Vector, damps: bool, holds: bool,
    table: Vector, kept: Vector, group: Vector, values: Vector, ends: Vector, doubtful: Vector,
) -> None:  # fmt: skip
    """Fit at least LANES columns of (n, k) y, which is not finite in gaps, with (n or 1, k) weights.

    Also give the (2, k) `ends` of each column's x, and whether any of its fits cannot be trusted. That
    includes fits that the method `damps`, and not those beyond the ends if it `holds` them.
    """
    WIDE_VECTORS()
    room = NEW_ROOM()
    for start in range(0, y.shape[1], LANES):
        column = min(start, y.shape[1] - LANES)
        load_lanes(x, y, w, column, table, room)
        if ADAPTIVE:
            find_ends(x, y, q, column, table, kept)
        for j in range(ALL_LANES()):
            room[UNSOUND + j] = 0.0
        least, most, row, middle, first = 0.0, math.inf, 0, 0, 0
        while first < len(at):
            last, limit = first, math.inf
            while last < min(len(at), first + len(group)) and at[last] <= limit:
                # A q-th distance changes by no more than its target does.
                moved = at[last] - at[max(last - 1, 0)]
                least, most, row = find_windows(
                    x, table, factor, at[last], least - moved, most + moved, row, room, group[last - first]
                )
                limit = at[first] + GROUP_WIDTH * group[0, LEAST]
                last += 1
            some = at[first:last]
            centre, unit = 0.5 * (at[first] + at[last - 1]), 1.0 / group[0, MOST]
            for step in range(1, -2, -2):
                middle = seek(x, len(x), at[first] if step > 0 else at[last - 1], middle)
                sweep_side(x, table, some, middle - (step < 0), step, centre, unit, group, room)
            for i in range(last - first):
                solve_lanes(
                    room, group[i], some[i], (some[i] - centre) * unit, damps, holds, values[first + i, column:]
                )
            first = last
        for j in range(ALL_LANES()):
            ends[0, column + j], ends[1, column + j] = room[FIRST + j], room[LAST + j]
            doubtful[column + j] = room[UNSOUND + j] > 0.0


ENTRY_POINTS = (fit_columns,)
REORDERED = (add_two_rows,)
