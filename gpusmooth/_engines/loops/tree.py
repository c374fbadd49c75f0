"""Fitting wide windows on the proxy points of a Chebyshev tree."""

import math

from ..chebyshev_tree import (
    CENTRE,
    FILLED,
    LEAF,
    OFFSETS,
    PROXIES,
    RADIUS,
    SUMMARY,
    VALUES,
    WEIGHTS,
    is_smooth,
)
from .stable_fit import fit_target
from .window import GAUSSIAN, UNSIGNED, Vector


def largest_node(
    nodes: Vector, rows: int, row: int, high: int, at: float, nearest: float, scale: float, reach: float
) -> tuple[int, int]:
    """The entry and length of the largest usable node from `row`, in the tree of that many `rows`.

    If there is none, the entry is −1 and the length leads to the next leaf.
    """
    found = -1
    length = min(LEAF - (row & (LEAF - 1)), high - row)
    first = 0
    level = 0
    while (row & ((LEAF << level) - 1)) == 0 and row + (LEAF << level) <= high:
        node = first + (row >> level) // LEAF
        summary = nodes[node][SUMMARY]
        if not is_smooth(GAUSSIAN, abs(summary[CENTRE] - at), summary[RADIUS], nearest, scale, reach):
            break
        if summary[FILLED]:
            found = node
            length = LEAF << level
        first += (rows >> level) // LEAF
        level += 1
    return found, length


def gather_proxies(
    x: Vector, y: Vector, w: Vector, nodes: Vector, room: Vector, row: int, high: int, at: float,
    nearest: float, scale: float, reach: float,
) -> int:  # fmt: skip
    """Fill `room` with a window's proxy points and leftover rows, x counted from the target.

    Return how many, or 0 if they do not fit.
    """
    used = 0
    while row < high:
        if used + LEAF > room.shape[1]:
            return 0
        node, length = largest_node(nodes, len(x), row, high, at, nearest, scale, reach)
        if node >= 0:
            entry = UNSIGNED(node)
            offset = nodes[entry, SUMMARY, CENTRE] - at
            for k in range(PROXIES):
                i = UNSIGNED(used + k)
                room[0, i] = offset + nodes[entry, OFFSETS, k]
                room[1, i] = nodes[entry, VALUES, k]
                room[2, i] = nodes[entry, WEIGHTS, k]
            used += PROXIES
        else:
            for k in range(length):
                i = UNSIGNED(used + k)
                j = UNSIGNED(row + k)
                room[0, i] = x[j] - at
                room[1, i] = y[j]
                room[2, i] = w[j]
            used += length
        row += length
    return used


def fit_on_proxies(
    x: Vector, y: Vector, w: Vector, nodes: Vector, room: Vector, low: int, high: int, at: float,
    nearest: float, scale: float, reach: float, rounding: float,
) -> tuple[float, float]:  # fmt: skip
    """The value and extra of one fit; NaN if `room` overflows or the window needs its rows."""
    used = gather_proxies(x, y, w, nodes, room, low, high, at, nearest, scale, reach)
    if used == 0:
        return math.nan, math.nan
    return fit_target(room[0], room[1], room[2], room[2], 0, used, 0.0, nearest, scale, reach, rounding, True)
