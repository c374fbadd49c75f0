"""The running sums of `_engines.running_sums` as scalar loops."""

import math
from typing import Any

from ..._local.ldl import least_pivot
from ..._tuning import PREFIX_SUMS_ROWS, PREFIX_SUMS_TARGETS
from ..running_sums import GROUP_WIDTH, MOST_POWERS, taylor_coefficient
from .window import DEGREE, UNSIGNED, WEIGHTED, WINDOW, Vector, locate, solve

TAYLOR: Any = None  # `running_sums.taylor_table`
POWERS: int = 0  # the length of the kernel's polynomial

# Where things are kept in a target's row of the scratch array.
SCALE, REACH, SUMMED, MOMENTS, SIDES, SCRATCH_WIDTH = 0, 1, 2, 3, 8, 11
# Where the running sums of w·y·tᵏ start, after those of w·tᵏ, and then the kernel's coefficients.
# A fit of degree 2 needs four powers more than the kernel, and vectors start at multiples of 8.
WITH_Y = MOST_POWERS + 8
COEFFICIENTS = 2 * WITH_Y


def add_row(sums: Vector, t: float, weight: float, value: float) -> None:
    power = weight
    for k in range(POWERS + 2 * DEGREE):
        sums[k] += power
        if k < POWERS + DEGREE:
            sums[WITH_Y + k] += power * value
        power *= t


def add_one_side(
    x: Vector, y: Vector, w: Vector, count: int, at: Vector, first: int, last: int, row: int, step: int,
    centre: float, unit: float, scratch: Vector, sums: Vector,
) -> None:  # fmt: skip
    """Add one side's moments for a group of targets. `row` is the first on that side of all of them."""
    for k in range(COEFFICIENTS):
        sums[k] = 0.0
    near = row
    far = row
    summed = 0.0
    for done in range(last - first):
        i = UNSIGNED(done if step > 0 else last - first - 1 - done)
        target = at[UNSIGNED(first) + i]
        reach = scratch[i, REACH]
        while far >= 0 and far < count and step * (x[UNSIGNED(far)] - target) <= reach:
            weight = w[UNSIGNED(far)] if WEIGHTED else 1.0
            summed += weight
            add_row(sums, (x[UNSIGNED(far)] - centre) * unit, weight, y[UNSIGNED(far)])
            far += step
        # Rows at the target count as its right side.
        while near >= 0 and near < count and (x[UNSIGNED(near)] < target) == (step > 0):
            weight = w[UNSIGNED(near)] if WEIGHTED else 1.0
            add_row(sums, (x[UNSIGNED(near)] - centre) * unit, -weight, y[UNSIGNED(near)])
            near += step

        scale = step * scratch[i, SCALE]
        start = (centre - target) * scale
        stride = scale / unit
        power = 1.0
        for k in range(POWERS):
            sums[COEFFICIENTS + k] = taylor_coefficient(TAYLOR, k, start) * power
            power *= stride
        scratch[i, SUMMED] += summed
        for p in range(2 * DEGREE + 1):
            total = 0.0
            for k in range(POWERS):
                total += sums[COEFFICIENTS + k] * sums[k + p]
            scratch[i, MOMENTS + p] += total
        for p in range(DEGREE + 1):
            total = 0.0
            for k in range(POWERS):
                total += sums[COEFFICIENTS + k] * sums[WITH_Y + k + p]
            scratch[i, SIDES + p] += total


def fit_by_prefix_sums(
    x: Vector, y: Vector, w: Vector, scratch: Vector, sums: Vector, count: int, q: int, factor: float,
    at: Vector, values: Vector, extras: Vector, first: int, end: int,
) -> None:  # fmt: skip
    """Fit the targets that running sums serve well, and mark the rest with NaN for direct sums."""
    start = 0
    middle = 0
    while first < end:
        last = first
        limit = math.inf
        leftmost = 0
        while last < min(end, first + scratch.shape[0]) and at[UNSIGNED(last)] <= limit:
            target = at[UNSIGNED(last)]
            start, middle, h, nearest = locate(x, count, q, factor, target, start, middle)
            scale, reach, _ = WINDOW(h, nearest, abs(target))
            if last == first:
                limit = target + GROUP_WIDTH * reach
                leftmost = middle
            i = UNSIGNED(last - first)
            for k in range(SCRATCH_WIDTH):
                scratch[i, k] = 0.0
            scratch[i, SCALE] = scale
            # A window of ties at its rim has no polynomial, and must bring no rows into the sums.
            scratch[i, REACH] = reach if scale > 0.0 else -1.0
            values[UNSIGNED(last)] = math.nan
            last += 1

        reach = (limit - at[first]) / GROUP_WIDTH
        if (
            last - first >= PREFIX_SUMS_TARGETS
            and reach > 0.0
            and is_wide(x, count, leftmost, at[first], reach)
        ):
            centre = 0.5 * (at[first] + at[last - 1])
            unit = 1.0 / reach
            for step in range(1, -2, -2):
                row = leftmost if step > 0 else middle - 1
                add_one_side(x, y, w, count, at, first, last, row, step, centre, unit, scratch, sums)
            for j in range(UNSIGNED(first), UNSIGNED(last)):
                s = scratch[j - UNSIGNED(first)]
                value, extra, pivot1, pivot2 = solve(
                    s[MOMENTS], s[MOMENTS + 1], s[MOMENTS + 2], s[MOMENTS + 3], s[MOMENTS + 4],
                    s[SIDES], s[SIDES + 1], s[SIDES + 2], (at[j] - centre) * unit, unit,
                )  # fmt: skip
                least = least_pivot(s[SUMMED], s[SUMMED])
                if s[SCALE] > 0.0 and s[MOMENTS] > least and pivot1 > least and pivot2 > least:
                    values[j] = value
                    if extras.size:
                        extras[j] = extra
        first = last


def is_wide(x: Vector, count: int, middle: int, target: float, reach: float) -> bool:
    """Whether one side of a window alone has half the rows from which running sums pay."""
    below = middle - PREFIX_SUMS_ROWS // 2
    above = middle + PREFIX_SUMS_ROWS // 2
    return (below >= 0 and x[below] >= target - reach) or (above < count and x[above] <= target + reach)


REORDERED = (add_one_side,)
