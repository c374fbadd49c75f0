"""Damping a polynomial's higher terms at targets that lie far from their window's rows.

A target's distance z from the rows is the length of its orthonormal terms: for a line, how many weighted
standard deviations it lies from their mean. The fit magnifies noise by about z / √rows. Beyond a limit, a
term's share of the fit falls as limit / z², so that the fit tends to the window's mean.
"""

from typing import Any

from .._backend.arrays import Array, dot, namespace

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
    nearness = kernel / xp.max(kernel, axis=-1, keepdims=True)
    of_rows = xp.where(nearness > 0, nearness * xp.sum(at_rows[1:, ...] ** 2, axis=0), 0.0)
    limit = xp.maximum(xp.maximum(xp.max(of_rows, axis=-1), 1.0 / dot(weights, weights)), UNDAMPED_Z_SQUARED)
    shares = [xp.ones_like(limit)]
    for end in (1 + predictors, at_target.shape[-1]):
        distance = xp.sum(at_target[..., 1:end] ** 2, axis=-1)
        shares += [limit / xp.maximum(distance, limit)] * (end - len(shares))
    return xp.stack(shares, axis=-1)
