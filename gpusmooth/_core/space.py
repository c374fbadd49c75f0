"""Neighbourhoods for several predictors: bandwidths by top-k of a distance matrix."""

import math
from collections.abc import Iterator, Sequence

import array_api_extra as xpx
import numpy as np

from .._backend.arrays import ALL, Array, namespace, slices
from .kernels import kernel_weights, window_rule, window_shapes
from .method import Method
from .operators import offsets
from .sample import Points, Sample
from .tile import Tile, TileSize, Windows

TARGETS_PER_TILE = 64


def distances(offsets: Sequence[Array]) -> Array:
    squares = offsets[0] * offsets[0]
    for offset in offsets[1:]:
        squares += offset * offset
    return namespace(squares).sqrt(squares)


def space_weights(
    sample: Sample, x: Points, at: Points, real: Array | None, method: Method
) -> tuple[Array, Windows]:
    """The (g, t, r) kernel weights of some rows `x` of the sample, which may be padding unless `real`."""
    xp, distance = namespace(x[0]), distances(offsets(x, at))
    distance = distance if real is None else xp.where(real[:, None, :], distance, xp.inf)
    nearest = xp.min(distance, axis=-1)
    if method.adaptive:
        q = sample.neighbors
        if (q == q[0]).all():
            h = xpx.partition(distance, int(q[0]) - 1, axis=-1, xp=xp)[..., int(q[0]) - 1]
        else:
            h = sample.row(xp.sort(distance, axis=-1, stable=False).mT, q - 1)[:, 0, :]
    else:
        h = xp.ones_like(nearest)  # the predictors are in units of their bandwidths
    h = h * sample.column(sample.stretch(method))
    windows = Windows(nearest, *window_shapes(method.kernel, method.adaptive, h, nearest, distances(at)))
    return kernel_weights(method.kernel, distance, *(field[..., None] for field in windows[:3])), windows


def spatial_order(at: Array) -> Array:
    """Order (d, m) host targets so that halving the order again and again gives compact groups."""
    order = np.arange(at.shape[1])
    pending = [order]
    while pending:
        part = pending.pop()
        if len(part) > TARGETS_PER_TILE:
            points = at[:, part]
            part[:] = part[np.argpartition(points[np.ptp(points, axis=1).argmax()], len(part) // 2)]
            pending += [part[: len(part) // 2], part[len(part) // 2 :]]
    return order


def space_tiles(sample: Sample, x: Array, at: Array, method: Method, size: TileSize) -> Iterator[Tile]:
    """Tile (d, m) host targets in `spatial_order`, discarding at each halving the rows out of reach."""
    q, stretch = int(sample.neighbors[0]), sample.stretch(method)[0]
    window = window_rule(method.kernel, method.adaptive, np.where, np.hypot)
    pending = [(0, at.shape[1], np.arange(x.shape[1]))]
    while pending:
        first, last, rows = pending.pop()
        low, high = at[:, first:last].min(axis=1)[:, None], at[:, first:last].max(axis=1)[:, None]
        points = x[:, rows]
        # Moving a target changes its distance to any k-th row by no more than the move.
        bound = distances(points - (low + high) / 2) + math.dist(low[:, 0], high[:, 0]) / 2
        h = np.partition(bound, q - 1)[q - 1] if method.adaptive else np.float64(1.0)
        reach = max(h * method.adaptive, window(h * stretch, bound.min(), 0.0)[1]) * (1 + 1e-5)
        within = distances(points - np.clip(points, low, high)) <= reach
        rows = rows[within] if within.any() else rows[:1]
        if last - first > TARGETS_PER_TILE and (last - first) * len(rows) > size.overhead:
            middle = first + (last - first) // 2
            pending += [(middle, last, rows), (first, middle, rows)]
            continue
        for part in slices(last - first, size.pairs // len(rows)):
            yield Tile(slice(first + part.start, first + part.stop), ALL if len(rows) == x.shape[1] else rows)
