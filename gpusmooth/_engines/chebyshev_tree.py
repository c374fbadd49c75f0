"""A binary tree of runs of sorted rows, in which each node is replaced by a few weighted proxy points.

Over a short run on one side of a target, every sum of a fit is that of a polynomial of degree at most 13,
exactly or to rounding. Weights at 14 Chebyshev points give the same sums as the rows do. So a window of
any width can be covered by a few dozen nodes, as in the black-box fast multipole method (Fong and Darve
2009, J Comput Phys 228:8712). This serves where running sums cannot: clustered x, and other kernels.
"""

from functools import cache
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import NUMPY, Array, Strided, dot, namespace, slices, to_device_of
from .._local.kernels import Kernel
from .._local.ldl import LDL, PIVOT_SHARE, lower_triangle

LEAF = 64
PROXIES = 14
# How far, relatively, the polynomial through the proxies may miss a kernel's moments.
MOST_MISS = 1e-10
# Chebyshev points, and the matrix from sums of Chebyshev polynomials to weights at those points.
_ANGLES = np.pi * (np.arange(PROXIES)[::-1] + 0.5) / PROXIES
POINTS = np.cos(_ANGLES)
_TO_POINTS = np.cos(np.outer(np.arange(PROXIES), _ANGLES)) * 2 / PROXIES
_TO_POINTS[0] /= 2

# The rows of a node's entry. Its proxies lie at these offsets from its centre, and some weights are negative.
SUMMARY, OFFSETS, VALUES, WEIGHTS = range(4)
# FILLED is 0 if a polynomial could be small on the rows but large between them.
CENTRE, RADIUS, FILLED = range(3)


@cache
def tree_represents(kernel: Kernel) -> bool:
    """Whether the kernel times u⁴ is a polynomial, to rounding, on the nodes that `is_smooth` allows."""
    if not kernel.compact:
        return True
    between = np.linspace(-1, 1, 4 * PROXIES)
    interpolate = np.cos(np.outer(np.arccos(between), np.arange(PROXIES))) @ _TO_POINTS
    for radius in (1 / 4, 1 / 8, 1 / 16, 1 / 64):
        centres = np.linspace(radius, 1 - 3 * radius, 64)
        at_proxies, exact = (
            kernel.profile(NUMPY)(centres + radius * t[:, None]) * t[:, None] ** 4 for t in (POINTS, between)
        )
        if (np.abs(interpolate @ at_proxies - exact) > MOST_MISS * exact.max(axis=0)).any():
            return False
    return True


def is_smooth(gaussian: bool, distance: Any, radius: Any, nearest: Any, scale: Any, reach: Any) -> Any:
    """Whether the kernel is a polynomial over a node, to rounding, and varies there by a modest factor."""
    if gaussian:
        return (distance + radius <= reach) & (radius * scale * (3.0 + nearest * scale) <= 1.0)
    # These kernels have a kink at the target and fall to 0 at the rim.
    return (distance >= radius) & (distance + 3.0 * radius <= reach)


def node_counts(rows: int) -> list[int]:
    """For each level of the tree, from the leaves up."""
    return [rows // (LEAF << level) for level in range((rows // LEAF).bit_length())]


def build_tree(x: Strided, y: Strided, w: Strided) -> Strided:
    """The (g, nodes, 4, PROXIES) tree of (g, n) sorted rows, in NumPy or CuPy.

    The entries follow level after level, and those of level k have LEAF·2ᵏ rows.
    """
    xp, (groups, rows) = namespace(y), y.shape
    counts = node_counts(rows)
    entries: Strided = xp.zeros((groups, sum(counts), 4, PROXIES))
    first = 0
    points, to_points = to_device_of(POINTS, y), to_device_of(_TO_POINTS, y)
    for level, count in enumerate(counts):
        nodes, size = entries[:, first : first + count], LEAF << level
        low, high = x[:, : count * size : size, None], x[:, size - 1 :: size, None]
        centres, radii = 0.5 * low + 0.5 * high, 0.5 * (high - low)
        nodes[..., SUMMARY, :FILLED], nodes[..., OFFSETS, :] = (
            xp.concat([centres, radii], axis=-1),
            radii * points,
        )
        for part in slices(count, tuning.BLOCK_CELLS // (2 * LEAF) if xp is np else count):
            if level:
                start = first - counts[level - 1]
                inner = entries[:, start + 2 * part.start : start + 2 * part.stop]
                inner = inner.reshape(groups, -1, 2, 4, PROXIES)
                offsets = (inner[..., SUMMARY, CENTRE] - centres[:, part])[..., None] + inner[..., OFFSETS, :]
                weights, products = inner[..., WEIGHTS, :], inner[..., VALUES, :]
            else:
                offsets, weights, products = (a[:, part.start * LEAF : part.stop * LEAF] for a in (x, w, y))
                offsets, products = offsets.reshape(len(x), -1, LEAF) - centres[:, part], weights * products
            shape = (part.stop - part.start, 2 * PROXIES if level else LEAF)
            t = offsets.reshape(-1, *shape) * xp.where(radii[:, part] > 0, 1.0 / radii[:, part], 0.0)
            masses = xp.stack(xp.broadcast_arrays(*(a.reshape(-1, *shape) for a in (weights, products))))
            nodes[:, part, WEIGHTS], nodes[:, part, VALUES] = _chebyshev_sums(t, masses) @ to_points
        first += count

    weights, products = entries[..., WEIGHTS, :], entries[..., VALUES, :]
    moments = xp.moveaxis(weights @ to_device_of(np.vander(POINTS, 5, increasing=True), y), -1, 0)
    least = xp.min(xp.stack(LDL([moments[i + j] for i, j in lower_triangle(3)], 3).pivots), axis=0)
    entries[..., SUMMARY, FILLED] = (
        (least > PIVOT_SHARE * moments[0]) | (entries[..., SUMMARY, RADIUS] == 0) | (moments[0] == 0)
    )
    # A proxy may happen to have no weight and yet a share of the weighted values.
    weights[...] = xp.where((weights == 0) & (products != 0), 1e-100, weights)
    products[...] = xp.where(weights != 0, products / weights, 0.0)
    return entries


def _chebyshev_sums(t: Strided, masses: Array) -> Strided:
    """The sums of `masses` times each Chebyshev polynomial of t, along the last axis."""
    xp = namespace(t)
    if xp is not np:
        # A GPU has cosines to spare, and would wait for each step of the recurrence to be launched.
        angles = xp.acos(t.clip(-1.0, 1.0))[..., None, :] * xp.arange(PROXIES)[:, None]
        return dot(xp.cos(angles, out=angles), masses[..., None, :])
    sums, previous, current = [], t, np.ones_like(t)
    for _ in range(PROXIES):
        sums.append(dot(current, masses))
        previous, current = current, 2.0 * t * current - previous
    return np.stack(sums, axis=-1)
