"""The whole fit at one target: from moments where they are sound, and else by orthogonalising the rows."""

import math

from ..._local.damping import UNDAMPED_Z_SQUARED, may_need_damping
from ..._local.lstsq import IDENTIFIED_SHARE, SPREAD_SHARE
from .window import (
    DAMPED,
    DEGREE,
    FREEDOM,
    SQUARED,
    UNSIGNED,
    WEIGHTED,
    Vector,
    extra_output,
    kernel_weight,
    moments,
    solve_direct,
)


def damping_limit(
    x: Vector, w: Vector, low: int, high: int, at: float, nearest: float, scale: float, reach: float,
    origin: float, unit: float, mean: float, rest: float, square: float, lean: float, total: float,
    linear: float, quadratic: float,
) -> float:  # fmt: skip
    """That of `_local.damping.term_shares`, for the terms that `stable_fit` has found."""
    farthest = 0.0
    squares = 0.0
    for row in range(UNSIGNED(low), UNSIGNED(high)):
        weight = kernel_weight(abs(x[row] - at), nearest, scale, reach)
        v = centred((x[row] - origin) * unit, mean, rest)
        p = v * v - square - lean * v
        farthest = max(farthest, weight * total * (linear * v * v + quadratic * p * p))
        if WEIGHTED:
            weight *= w[row]
        squares += (weight / total) * (weight / total)
    return max(
        max(farthest / kernel_weight(nearest, nearest, scale, reach), 1.0 / squares), UNDAMPED_Z_SQUARED
    )


def stable_fit(
    x: Vector, y: Vector, w: Vector, low: int, high: int, at: float, nearest: float, scale: float,
    reach: float, rounding: float,
) -> tuple[float, ...]:  # fmt: skip
    """Orthogonalise the terms over the rows and drop the unidentified, as `_local.lstsq` does.

    Each sweep sums what the previous one left over. Return the value, the extra and the arguments
    of `influence`. An empty window gives NaN.
    The terms are 1, v = t − mean and p = v² − square − lean·v.
    """
    origin = x[UNSIGNED(low)]
    extent = x[UNSIGNED(high - 1)] - origin
    unit = 1.0 / extent if extent > 0.0 else 0.0
    total = 0.0
    level = 0.0
    slope = 0.0
    curve = 0.0
    mean = 0.0
    rest = 0.0  # of the mean, below its rounding
    square = 0.0
    lean = 0.0
    varies = False
    linear = 0.0  # the inverse sums of squares of the terms that are kept
    quadratic = 0.0
    for sweep in range(2 * DEGREE + 1):
        total = 0.0
        sum_v = 0.0
        sum_vv = 0.0
        sum_p = 0.0
        sum_pv = 0.0
        sum_pp = 0.0
        sum_v4 = 0.0
        sum_r = 0.0
        sum_rv = 0.0
        sum_rp = 0.0
        for row in range(UNSIGNED(low), UNSIGNED(high)):
            weight = kernel_weight(abs(x[row] - at), nearest, scale, reach)
            if WEIGHTED:
                weight *= w[row]
            v = centred((x[row] - origin) * unit, mean, rest)
            p = v * v - square - lean * v
            residual = weight * (y[row] - level - slope * v)
            total += weight
            sum_v += weight * v
            sum_vv += weight * v * v
            sum_r += residual
            sum_rv += residual * v
            if DEGREE == 2:
                sum_p += weight * p
                sum_pv += weight * p * v
                sum_pp += weight * p * p
                sum_v4 += weight * v * v * v * v
                sum_rp += residual * p
        if total <= 0.0:
            total = math.nan
            level = math.nan
            slope = math.nan
            break
        level += sum_r / total
        if sweep == 0:
            mean = sum_v / total
        elif sweep == 1:
            rest = sum_v / total
        else:
            if sweep == 2:
                floor = SPREAD_SHARE * abs((at - origin) * unit - mean) + rounding * unit
                varies = sum_vv > total * floor * floor
            if varies:
                linear = 1.0 / sum_vv
                slope += sum_rv * linear
                if sweep == 4 and sum_pp > IDENTIFIED_SHARE * sum_v4:
                    quadratic = 1.0 / sum_pp
                    curve = sum_rp * quadratic
                elif DEGREE == 2 and sweep < 4:
                    square += sum_p / total
                    lean += sum_pv / sum_vv
    v = centred((at - origin) * unit, mean, rest)
    p = v * v - square - lean * v
    inside = x[0] <= at and at <= x[len(x) - 1]
    if DAMPED and inside and may_need_damping(1.0 / total + linear * v * v + quadratic * p * p, total):
        limit = damping_limit(
            x, w, low, high, at, nearest, scale, reach,
            origin, unit, mean, rest, square, lean, total, linear, quadratic,
        )  # fmt: skip
        linear_share = limit / max(total * linear * v * v, limit)
        quadratic_share = limit / max(total * (linear * v * v + quadratic * p * p), limit)
        slope, linear = slope * linear_share, linear * linear_share
        curve, quadratic = curve * quadratic_share, quadratic * quadratic_share
    value = level + slope * v + curve * p
    extra = extra_output(
        (slope + curve * (2.0 * v - lean)) * unit,
        1.0 / total + linear * v * v + quadratic * p * p,
        DEGREE - (1.0 if varies else 0.0) - (1.0 if quadratic > 0.0 else 0.0),
    )
    return value, extra, origin, unit, mean, rest, square, lean, 1.0 / total, linear * v, quadratic * p


def influence(
    position: float, origin: float, unit: float, mean: float, rest: float, square: float, lean: float,
    constant: float, linear: float, quadratic: float,
) -> float:  # fmt: skip
    """How much a row of weight 1 at `position` counts in the value that `stable_fit` gave."""
    v = centred((position - origin) * unit, mean, rest)
    return constant + linear * v + quadratic * (v * v - square - lean * v)


def squared_product_at(
    x: Vector, y: Vector, w: Vector, prior: Vector, low: int, high: int, at: float, nearest: float,
    scale: float, reach: float, rounding: float,
) -> tuple[float, float]:  # fmt: skip
    """One target's `SmootherMatrix.squared_matmul` and leverage, or with FREEDOM its `fit_variance`."""
    weights = w
    fit = stable_fit(x, y, weights, low, high, at, nearest, scale, reach, rounding)
    if fit[0] != fit[0]:
        weights = prior
        fit = stable_fit(x, y, weights, low, high, at, nearest, scale, reach, rounding)
    _, _, origin, unit, mean, rest, square, lean, constant, linear, quadratic = fit
    total = 0.0
    shares = 0.0
    squares = 0.0
    for row in range(UNSIGNED(low), UNSIGNED(high)):
        share = influence(x[row], origin, unit, mean, rest, square, lean, constant, linear, quadratic)
        share *= kernel_weight(abs(x[row] - at), nearest, scale, reach)
        share *= share
        if WEIGHTED:
            share *= weights[row]
            if not FREEDOM:
                share *= weights[row]
        total += share * y[row]
        shares += share
        squares += share * share
    if FREEDOM:
        return total, shares * shares / squares
    return total, influence(at, origin, unit, mean, rest, square, lean, constant, linear, quadratic)


def centred(t: float, mean: float, rest: float) -> float:
    """Compiled without reordering, which would add `rest` to `mean` first and lose it."""
    return (t - mean) - rest


def fit_target(
    x: Vector, y: Vector, w: Vector, prior: Vector, low: int, high: int, at: float, nearest: float,
    scale: float, reach: float, rounding: float,
) -> tuple[float, float]:  # fmt: skip
    """The value and extra of one whole fit. `w` is `prior` times the robust weights."""
    if SQUARED:
        return squared_product_at(x, y, w, prior, low, high, at, nearest, scale, reach, rounding)
    centre = 0.5 * (x[UNSIGNED(low)] + x[UNSIGNED(high - 1)])
    unit = 1.0 / reach
    m0, m1, m2, m3, m4, r0, r1, r2 = moments(x, y, w, low, high, at, nearest, scale, reach, centre, unit)
    value, extra = solve_direct(m0, m1, m2, m3, m4, r0, r1, r2, (at - centre) * unit, unit)
    if value != value:
        # A window that the robust weights empty is fitted without them.
        weights = w if m0 > 0.0 else prior
        fit = stable_fit(x, y, weights, low, high, at, nearest, scale, reach, rounding)
        value, extra = fit[0], fit[1]
    return value, extra


REORDERED = (stable_fit, squared_product_at)
