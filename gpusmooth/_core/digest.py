"""Runs of sorted rows, each replaced by a few stand-ins that give the same sums of any polynomial.

Running sums fail where x is clustered and do not exist for the Gaussian, and direct sums take
quadratic time. But over a short run on one side of a target, every sum of a fit is that of a
polynomial of degree at most 13, exactly or to rounding. So a window can be covered by a few
dozen runs from a binary tree, and fitted on their stand-ins.
"""

from typing import Any

import numpy as np

from .._backend.arrays import Array, dot, namespace, slices, to_device_of
from .solve import PIVOT_SHARE, Factors, pairs

LEAF = 64
STAND_INS = 14
# A digest costs as much as summing all its rows this often.
DIGEST_COST = 30
# Chebyshev points, and the matrix from sums of Chebyshev polynomials to weights at those points.
_ANGLES = np.pi * (np.arange(STAND_INS)[::-1] + 0.5) / STAND_INS
POINTS = np.cos(_ANGLES)
_TO_POINTS = np.cos(np.outer(np.arange(STAND_INS), _ANGLES)) * 2 / STAND_INS
_TO_POINTS[0] /= 2
CELLS_IN_CACHE = 2**15

# The rows of a run's entry. Stand-ins lie at these offsets from its centre, and some weights are negative.
SUMMARY, OFFSETS, VALUES, WEIGHTS = range(4)
# FILLED is 0 if a polynomial could be small on the rows but large between them.
CENTRE, RADIUS, FILLED = range(3)


def is_smooth(gaussian: Any, distance: Any, radius: Any, nearest: Any, scale: Any, reach: Any) -> Any:
    """Whether the kernel is a polynomial over a run, to rounding, and varies there by a modest factor."""
    if gaussian:
        return (distance + radius <= reach) & (radius * scale * (3.0 + nearest * scale) <= 1.0)
    # These kernels have a kink at the target and fall to 0 at the rim.
    return (distance >= radius) & (distance + 3.0 * radius <= reach)


def run_counts(rows: int) -> list[int]:
    return [rows // (LEAF << level) for level in range((rows // LEAF).bit_length())]


def digest(x: Array, y: Array, w: Array) -> Array:
    """Digest (g, n) sorted rows of NumPy or CuPy into (g, runs, 4, STAND_INS).

    The entries follow level after level, and those of level k have LEAF·2ᵏ rows.
    """
    xp, (groups, rows) = namespace(y), y.shape
    counts = run_counts(rows)
    entries, first = xp.zeros((groups, sum(counts), 4, STAND_INS)), 0
    points, to_points = to_device_of(POINTS, y), to_device_of(_TO_POINTS, y)
    for level, count in enumerate(counts):
        runs, size = entries[:, first : first + count], LEAF << level
        low, high = x[:, : count * size : size, None], x[:, size - 1 :: size, None]
        centres, radii = 0.5 * low + 0.5 * high, 0.5 * (high - low)
        runs[..., SUMMARY, :FILLED], runs[..., OFFSETS, :] = (
            xp.concat([centres, radii], axis=-1),
            radii * points,
        )
        for part in slices(count, CELLS_IN_CACHE // LEAF if xp is np else count):
            if level:
                start = first - counts[level - 1]
                inner = entries[:, start + 2 * part.start : start + 2 * part.stop]
                inner = inner.reshape(groups, -1, 2, 4, STAND_INS)
                offsets = (inner[..., SUMMARY, CENTRE] - centres[:, part])[..., None] + inner[..., OFFSETS, :]
                weights, products = inner[..., WEIGHTS, :], inner[..., VALUES, :]
            else:
                offsets, weights, products = (a[:, part.start * LEAF : part.stop * LEAF] for a in (x, w, y))
                offsets, products = offsets.reshape(len(x), -1, LEAF) - centres[:, part], weights * products
            shape = (part.stop - part.start, 2 * STAND_INS if level else LEAF)
            t = offsets.reshape(-1, *shape) * xp.where(radii[:, part] > 0, 1.0 / radii[:, part], 0.0)
            masses = xp.stack(xp.broadcast_arrays(*(a.reshape(-1, *shape) for a in (weights, products))))
            runs[:, part, WEIGHTS], runs[:, part, VALUES] = _chebyshev_sums(t, masses) @ to_points
        first += count

    weights, products = entries[..., WEIGHTS, :], entries[..., VALUES, :]
    moments = xp.moveaxis(weights @ to_device_of(np.vander(POINTS, 5, increasing=True), y), -1, 0)
    least = xp.min(xp.stack(Factors([moments[i + j] for i, j in pairs(3)], 3).pivots), axis=0)
    entries[..., SUMMARY, FILLED] = (
        (least > PIVOT_SHARE * moments[0]) | (entries[..., SUMMARY, RADIUS] == 0) | (moments[0] == 0)
    )
    # A stand-in may happen to have no weight and yet a share of the weighted values.
    weights[...] = xp.where((weights == 0) & (products != 0), 1e-100, weights)
    products[...] = xp.where(weights != 0, products / weights, 0.0)
    return entries


def _chebyshev_sums(t: Array, masses: Array) -> Array:
    """The sums of `masses` times each Chebyshev polynomial of t, along the last axis."""
    xp = namespace(t)
    if xp is not np:
        # A GPU has cosines to spare, and would wait for each step of the recurrence to be launched.
        angles = xp.acos(t.clip(-1.0, 1.0))[..., None, :] * xp.arange(STAND_INS)[:, None]
        return dot(xp.cos(angles, out=angles), masses[..., None, :])
    sums, previous, current = [], t, np.ones_like(t)
    for _ in range(STAND_INS):
        sums.append(dot(current, masses))
        previous, current = current, 2.0 * t * current - previous
    return np.stack(sums, axis=-1)
