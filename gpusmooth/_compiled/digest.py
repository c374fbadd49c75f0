"""Runs of sorted rows, each replaced by a few stand-ins that give the same sums of any polynomial.

Running sums fail where x is clustered and do not exist for the Gaussian, and direct sums take
quadratic time. But over a short run on one side of a target, every sum of a fit is that of a
polynomial of degree at most 13, exactly or to rounding. So a window can be covered by a few
dozen runs from a binary tree, and fitted on their stand-ins.
"""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, slices
from .._core.solve import PIVOT_SHARE, Factors, pairs

LEAF = 64
STAND_INS = 14
# Chebyshev points, and the matrix from sums of Chebyshev polynomials to weights at those points.
_ANGLES = np.pi * (np.arange(STAND_INS)[::-1] + 0.5) / STAND_INS
POINTS = np.cos(_ANGLES)
_TO_POINTS = np.cos(np.outer(np.arange(STAND_INS), _ANGLES)) * 2 / STAND_INS
_TO_POINTS[0] /= 2
LEAVES_IN_CACHE = 512


class Digest(NamedTuple):
    """One entry per run, level after level. Those of level k have LEAF·2ᵏ rows."""

    starts: Array  # (levels,): where each level's entries start
    centres: Array
    radii: Array
    weights: Array  # (runs, STAND_INS), at centre + radius·POINTS; some are negative
    values: Array  # (runs, STAND_INS)
    filled: Array  # False if a polynomial could be small on the rows but large between them


def digest(x: Array, y: Array, w: Array) -> Digest:
    """Digest sorted rows, at least LEAF of them."""
    levels: list[tuple[Array, ...]] = []
    while runs := len(x) // (size := LEAF << len(levels)):
        first, last = x[: runs * size : size], x[size - 1 :: size]
        centres, radii = 0.5 * first + 0.5 * last, 0.5 * (last - first)
        parts = []
        for part in slices(runs, LEAVES_IN_CACHE):
            if levels:
                inner, reach, weights, products, _ = (a[2 * part.start : 2 * part.stop] for a in levels[-1])
                offsets = (inner - np.repeat(centres[part], 2))[:, None] + reach[:, None] * POINTS
            else:
                rows = slice(part.start * LEAF, part.stop * LEAF)
                offsets, weights, products = (
                    x[rows] - np.repeat(centres[part], LEAF),
                    w[rows],
                    w[rows] * y[rows],
                )
            shape = (part.stop - part.start, -1)
            parts.append(_stand_ins(radii[part], *(a.reshape(shape) for a in (offsets, weights, products))))
        levels.append((centres, radii, *map(np.concatenate, zip(*parts, strict=True))))
    starts = np.cumsum([0, *(len(level[0]) for level in levels[:-1])])
    centres, radii, weights, products, filled = map(np.concatenate, zip(*levels, strict=True))
    # A stand-in may happen to have no weight and yet a share of the weighted values.
    weights[(weights == 0) & (products != 0)] = 1e-100
    return Digest(starts, centres, radii, weights, np.where(weights != 0, products / weights, 0.0), filled)


def _stand_ins(radii: Array, offsets: Array, weights: Array, products: Array) -> tuple[Array, Array, Array]:
    t = offsets * np.where(radii > 0, 1.0 / radii, 0.0)[:, None]
    sums = np.empty((2, len(t), STAND_INS))
    previous, current = t, np.ones_like(t)
    for k in range(STAND_INS):
        sums[0, :, k], sums[1, :, k] = np.vecdot(current, weights), np.vecdot(current, products)
        previous, current = current, 2.0 * t * current - previous
    at_points, products_at_points = sums @ _TO_POINTS
    moments = (at_points @ np.vander(POINTS, 5, increasing=True)).T
    least = np.min(Factors([moments[i + j] for i, j in pairs(3)], 3).pivots, axis=0)
    return (
        at_points,
        products_at_points,
        (least > PIVOT_SHARE * moments[0]) | (radii == 0) | (moments[0] == 0),
    )
