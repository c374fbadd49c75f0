"""Putting rows and targets in the order that the core needs."""

from functools import reduce
from operator import and_
from typing import NamedTuple

from .._backend.arrays import Array, argsort, gather, namespace, to_host
from .._core.sample import Points


class Arranged(NamedTuple):
    points: Points  # finite, and sorted if there is one predictor
    order: Array | None  # (g, n): where each came from; None if none moved
    known: Array | None  # (g, n): False where a stand-in replaces a missing point; None if none does


def arrange(points: Points, look: bool = True) -> Arranged:
    """Unless it may `look` at the points, which waits for a device, this assumes gaps and disorder."""
    xp = namespace(points[0])
    known = reduce(and_, (xp.isfinite(axis) for axis in points))
    complete = look and bool(to_host(xp.all(known)))
    order = None
    if len(points) == 1:
        x = points[0] if complete else xp.where(known, points[0], xp.inf)
        if not (look and to_host(xp.all(x[:, :-1] <= x[:, 1:]))):
            order = argsort(x)
            x = gather(x, order)
        points, known = (x,), known if complete else xp.isfinite(x)
    if complete:
        return Arranged(points, order, None)
    return Arranged(tuple(filled(axis, known) for axis in points), order, known)


def filled(x: Array, known: Array) -> Array:
    """Give (g, n) rows without a place that of the highest row, where they disturb no range."""
    xp = namespace(x)
    highest = xp.max(xp.where(known, x, -xp.inf), axis=1, keepdims=True)
    return xp.where(known, x, xp.where(xp.isfinite(highest), highest, 0.0))
