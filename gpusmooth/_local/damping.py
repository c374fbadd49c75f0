"""Damping a polynomial's higher terms at targets that lie far from their window's rows.

A target's distance z from the rows is the length of its orthonormal terms: for a line, how many weighted
standard deviations it lies from their mean. The fit magnifies noise by about z / √rows. Beyond a limit, a
term's share of the fit falls as limit / z², so that the fit tends to the window's mean.
"""

from typing import Any

from .._backend.arrays import Array, dot, namespace
from .._backend.fusion import elementwise, stack

# No target within this z² is damped. The end of an even, flat window has 3, and 8 at degree 2.
UNDAMPED_Z_SQUARED = 49.0


def may_need_damping(leverage: Any, total: Any) -> Any:
    """A cheap test, for arrays or in a compiled loop, from a window's `total` of weights up to 1."""
    distance = leverage * total - 1.0
    return (distance > UNDAMPED_Z_SQUARED) & (distance > total)


def term_shares(kernel: Array, weights: Array, at_rows: Array, at_target: Array, predictors: int) -> Array:
    """The (g, t, terms) factors on orthonormal terms, from those at (terms, g, t, r) rows and at the target.

    `weights` are the (g, t, r) product of `kernel` and all others, and sum to 1. The limit is never below
    the effective number of rows, where the fit is as noisy as one row; nor below the z² of a row at the
    target, so a fit there is never damped.
    """
    xp = namespace(weights)
    of_rows = _by_nearness(
        xp.sum(at_rows[1:, ...] ** 2, axis=0), kernel, xp.max(kernel, axis=-1, keepdims=True)
    )
    sizes = xp.max(of_rows, axis=-1), dot(weights, weights)
    shares = [xp.ones_like(sizes[0])]
    for end in (1 + predictors, at_target.shape[-1]):
        terms = at_target[..., 1:end]
        shares += [_share(dot(terms, terms), *sizes)] * (end - len(shares))
    return stack(shares, axis=-1)


@elementwise
def _by_nearness(z_squared: Array, kernel: Array, highest: Array) -> Array:
    nearness = kernel / highest
    return namespace(kernel).where(nearness > 0, nearness * z_squared, 0.0)


@elementwise
def _share(z_squared: Array, most_of_rows: Array, squared_weights: Array) -> Array:
    xp = namespace(z_squared)
    limit = xp.maximum(xp.maximum(most_of_rows, 1.0 / squared_weights), UNDAMPED_Z_SQUARED)
    return limit / xp.maximum(z_squared, limit)
