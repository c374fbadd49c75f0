"""A target's window, the moments of its rows, and their solve.

CuPy's JIT evaluates both sides of `and`, so indices are clamped even where a guard precedes them.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._backend.arrays import HostArray
from ..._local.damping import may_need_damping
from ..._local.kernels import gaussian_exponent
from ..._local.ldl import least_pivot

Vector: TypeAlias = HostArray  # or a GPU's, or a pointer
Moments: TypeAlias = tuple[float, float, float, float, float, float, float, float]

# `specialise` binds these, as `Variant` describes.
DEGREE: int = 1
ADAPTIVE: bool = True
GAUSSIAN: bool = False
WEIGHTED: bool = False
SQUARED: bool = False
DAMPED: bool = False
LEVERAGE: bool = False  # which extra there is, if not the slope
DROPPED: bool = False
FREEDOM: bool = False
PROFILE: Any = None  # the kernel's formula
WINDOW: Any = None  # `_local.kernels.window_rule`
WIDE_VECTORS: Callable[[], Any] = tuple  # a hint to the compiler, for the function that calls it
UNSIGNED: Callable[[Any], int] = int  # for an index, as a loop that allows negative ones is not vectorised


def choose(condition: bool, yes: float, no: float) -> float:
    """The `where` of scalars."""
    return yes if condition else no


def exponential(z: float) -> float:
    """exp(z) for −40 < z ≤ 0, to 1e-13. Unlike the library's, it vectorises."""
    z = z * (1.0 / 128.0)
    power = 1 / 362880 + z * (1 / 3628800 + z * (1 / 39916800))
    power = 1 / 720 + z * (1 / 5040 + z * (1 / 40320 + z * power))
    power = 1.0 + z * (1.0 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z * power)))))
    for _ in range(7):
        power = power * power
    return power


def kernel_weight(distance: float, nearest: float, scale: float, reach: float) -> float:
    if GAUSSIAN:
        weight = exponential(gaussian_exponent(distance, nearest, scale))
    else:
        weight = PROFILE(distance * scale)
    return weight if distance <= reach else 0.0


def seek(x: Vector, count: int, value: float, row: int) -> int:
    """The first row at or above `value`, found by walking from `row`."""
    while row < count and x[UNSIGNED(min(row, count - 1))] < value:
        row += 1
    while row > 0 and x[UNSIGNED(max(row - 1, 0))] >= value:
        row -= 1
    return row


def locate(
    x: Vector, count: int, q: int, factor: float, at: float, start: int, middle: int
) -> tuple[int, int, float, float]:
    """Advance the first of the q nearest rows, and the first row at or above the target.

    Also return the bandwidth and the distance to the nearest row. `factor` is the bandwidth,
    or if that adapts, its ratio to the distance of the q-th row.
    """
    h = factor
    if ADAPTIVE:
        while (
            start < count - q and 0.5 * x[UNSIGNED(start)] + 0.5 * x[UNSIGNED(min(start + q, count - 1))] < at
        ):
            start += 1
        h = factor * max(at - x[UNSIGNED(start)], x[UNSIGNED(start + q - 1)] - at)
    while middle < count and x[UNSIGNED(min(middle, count - 1))] < at:
        middle += 1
    nearest = min(abs(x[UNSIGNED(min(middle, count - 1))] - at), abs(x[UNSIGNED(max(middle - 1, 0))] - at))
    return start, middle, h, nearest


def solve(
    m0: float, m1: float, m2: float, m3: float, m4: float, r0: float, r1: float, r2: float, t: float,
    unit: float,
) -> tuple[float, float, float, float]:  # fmt: skip
    """`_local.ldl` written out for three terms: the value and extra at t = x·unit, and the pivots after m0.

    mₖ = Σ w·tᵏ and rₖ = Σ w·tᵏ·y. The value is NaN if it may need damping, which takes the rows.
    """
    inverse = 1.0 / m0
    value = r0 * inverse
    slope = 0.0
    leverage = inverse
    pivot1 = math.inf
    pivot2 = math.inf
    if DEGREE >= 1:
        mean = m1 * inverse
        pivot1 = m2 - mean * m1
        inverse1 = 1.0 / pivot1
        slope = (r1 - mean * r0) * inverse1
        value += slope * (t - mean)
        leverage += (t - mean) * (t - mean) * inverse1
        if DEGREE == 2:
            square = m2 * inverse
            cross = m3 - square * m1
            lean = cross * inverse1
            pivot2 = m4 - square * m2 - lean * cross
            curve = (r2 - square * r0 - cross * slope) / pivot2
            p = t * t - square - lean * (t - mean)
            value += curve * p
            leverage += p * p / pivot2
            slope += curve * (2.0 * t - lean)
    if DAMPED:
        value = math.nan if may_need_damping(leverage, m0) else value
    return value, extra_output(slope * unit, leverage, 0.0), pivot1, pivot2


def extra_output(slope: float, leverage: float, dropped: float) -> float:
    """The one that this variant returns beside each value."""
    extra = slope
    if LEVERAGE:
        extra = leverage
    if DROPPED:
        extra = dropped
    return extra


def band(x: Vector, count: int, left: float, right: float, low: int, high: int) -> tuple[int, int]:
    """The rows from `left` to `right`, at least one, found by walking from `low` and `high`."""
    # The margin keeps rounding from cutting off a row that has weight.
    margin = 1e-15 * (abs(left) + abs(right)) + 1e-300
    low = min(seek(x, count, left - margin, low), count - 1)
    return low, max(seek(x, count, right + margin, high), low + 1)


def moments(
    x: Vector, y: Vector, w: Vector, low: int, high: int, at: float, nearest: float, scale: float,
    reach: float, centre: float, unit: float,
) -> Moments:  # fmt: skip
    """One pass over a window: the weighted sums of powers of t = (x − centre)·unit, then of those times y."""
    m0 = 0.0
    m1 = 0.0
    m2 = 0.0
    m3 = 0.0
    m4 = 0.0
    r0 = 0.0
    r1 = 0.0
    r2 = 0.0
    for row in range(UNSIGNED(low), UNSIGNED(high)):
        weight = kernel_weight(abs(x[row] - at), nearest, scale, reach)
        if WEIGHTED:
            weight *= w[row]
        m0 += weight
        r0 += weight * y[row]
        if DEGREE >= 1:
            t = (x[row] - centre) * unit
            first = weight * t
            m1 += first
            m2 += first * t
            r1 += first * y[row]
            if DEGREE == 2:
                second = first * t
                m3 += second * t
                m4 += second * (t * t)
                r2 += second * y[row]
    return m0, m1, m2, m3, m4, r0, r1, r2


def solve_direct(
    m0: float, m1: float, m2: float, m3: float, m4: float, r0: float, r1: float, r2: float, t: float,
    unit: float,
) -> tuple[float, float]:  # fmt: skip
    """The value and extra from direct sums. The value is NaN if it cannot be trusted."""
    value, extra, pivot1, pivot2 = solve(m0, m1, m2, m3, m4, r0, r1, r2, t, unit)
    sound = (m0 > 0.0) & (pivot1 > least_pivot(m2, m0)) & (pivot2 > least_pivot(m4, m0))
    return (value if sound else math.nan), extra


REORDERED = (moments,)
