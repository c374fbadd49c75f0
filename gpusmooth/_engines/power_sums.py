"""Polynomials from weighted sums of the powers of x, and whether those have kept enough digits."""

from collections.abc import Sequence
from typing import Any

from .._backend.arrays import Array, namespace
from .._backend.fusion import elementwise
from .._local.damping import UNDAMPED_Z_SQUARED
from .._local.ldl import LDL, lower_triangle
from .moments import LEAST_GAUSSIAN_PIVOT

# Sums over proxies cancel. A pivot below this share of what its terms add up to cannot promise 1e-9.
LEAST_SHARE = 1e-5
# Columns with weights of their own may lower a pivot by this factor before they need their own geometry.
OWN_WEIGHTS_MARGIN = 4.0


@elementwise
def least_pivots(added: Array, sums: Array) -> Array:
    return LEAST_SHARE * (added + namespace(sums).abs(sums))


def _factorised(sums: Sequence[Array]) -> LDL:
    terms = len(sums) // 2 + 1
    return LDL([sums[i + j] for i, j in lower_triangle(terms)], terms)


@elementwise
def influences(
    sums: list[Array], least: list[Array], at: Array, unit: Array, slopes: bool
) -> tuple[Array, ...]:
    """Where the sums are sound, the leverage, and for each output the coefficients of a row's influence."""
    gram = _factorised(sums)
    readouts = _readouts(at, unit, len(least), 1 + slopes)
    coefficients = [each for readout in readouts for each in gram.solve(readout)]
    return _above(gram.pivots, least) & gram.sound(), gram.inverse_form(readouts[0]), *coefficients


@elementwise
def for_own_weights(sums: list[Array], least: list[Array], fixed_gaussian: bool) -> tuple[Array, ...]:
    """Where the sums leave a margin for columns' own weights, and then the least pivots under those."""
    xp, pivots = namespace(sums[0]), _factorised(sums).pivots
    sound = _above(pivots, [OWN_WEIGHTS_MARGIN * limit for limit in least])
    if fixed_gaussian:
        least = [xp.maximum(a, LEAST_GAUSSIAN_PIVOT * b) for a, b in zip(least, pivots, strict=True)]
    return sound, *least


def _above(pivots: Sequence[Array], least: Sequence[Array]) -> Array:
    sound: Array = pivots[0] > least[0]
    for pivot, limit in zip(pivots[1:], least[1:], strict=True):
        sound = sound & (pivot > limit)
    return sound


def _readouts(at: Any, unit: Any, terms: int, outputs: int) -> list[list[Any]]:
    """`lstsq.terms_at`, in arithmetic alone so that it can be fused."""
    zero = 0.0 * at
    return [[zero + 1.0, at, at * at][:terms], [zero, zero + unit, 2.0 * unit * at][:terms]][:outputs]


@elementwise
def solve_for_columns(
    terms: int, outputs: int, damped: bool, at: Any, unit: Any, sound: Any, *arrays: Any
) -> Any:
    """From the least pivots, the moments and the right-hand sides: the outputs, and where doubtful."""
    least, sums, right = arrays[:terms], arrays[terms:-terms], arrays[-terms:]
    systems = _factorised(sums)
    coefficients, readouts = systems.solve(right), _readouts(at, unit, terms, outputs)
    fits = [coefficients[0], *(0.0 * coefficients[0] for _ in range(1, outputs))]
    for j, readout in enumerate(readouts):
        for i in range(1, terms):
            fits[j] += coefficients[i] * readout[i]
    doubtful = ~_above(systems.pivots, least)
    if damped:
        doubtful |= systems.inverse_form(readouts[0]) * sums[0] > 1.0 + UNDAMPED_Z_SQUARED
    return (*fits, doubtful & sound)
