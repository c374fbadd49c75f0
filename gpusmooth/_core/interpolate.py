"""R's default surface: exact fits at the vertices of a median-split tree, cubics between them."""

from dataclasses import replace

import numpy as np

from .._backend.arrays import Array, gather, namespace, searchsorted, to_device_of, to_host
from .engine import Exact, Fit, Job
from .sample import Sample

# A cell is split while it holds more than this share of a window's rows.
CELL = 0.2
# The tree's box reaches past the data by this share of their range.
MARGIN = 0.005


class InterpolatingEngine:
    diagnoses = False

    def __init__(self, job: Job, exact: Exact) -> None:
        xp, (at,) = job.context.xp, job.at
        vertices = _with_outliers(_tree_vertices(job.sample, job.method.neighbors), at)
        self._exact = exact(replace(job, at=(vertices,), slopes=True))
        self._cell = xp.minimum(searchsorted(vertices, at, "right"), vertices.shape[1] - 1) - 1
        width = vertices[:, 1:] - vertices[:, :-1]
        self._width = width[..., None]
        unit = xp.where(width > 0, 1.0 / width, 0.0)
        self._u = ((at - gather(vertices, self._cell)) * gather(unit, self._cell))[..., None]

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        values, slopes, doubtful, _ = self._exact.fit(y, prior, robust)
        assert slopes is not None
        xp = namespace(values)
        width, u = (xp.astype(array, y.dtype, copy=False) for array in (self._width, self._u))
        rise = values[:, 1:, :] - values[:, :-1, :]
        left, right = slopes[:, :-1, :] * width, slopes[:, 1:, :] * width
        blend = gather(left + right - 2.0 * rise, self._cell)
        for coefficient in (3.0 * rise - 2.0 * left - right, left, values[:, :-1, :]):
            blend *= u
            blend += gather(coefficient, self._cell)
        return Fit(blend, None, doubtful)


def _tree_vertices(sample: Sample, neighbors: int | None) -> Array:
    """The sorted (g, v) vertices, the last one repeated where a tree has fewer. Built level by level."""
    (x,) = sample.x
    xp = namespace(x)
    low, high = sample.bounds(0)
    margin = MARGIN * (high - low)
    floor, top = low - margin, high + margin
    most = sample.count * (sample.span * CELL) if neighbors is None else sample.neighbors * CELL
    # Each cell holds the rows from `first` to `last`, inclusive, and runs from `floor` to `ceiling`.
    last = to_device_of(sample.count[:, None] - 1, x)
    first, ceiling, vertices = xp.zeros_like(last), top, [floor, top]
    crowded = sample.column(np.maximum(most.astype(np.int64), 1))
    while True:
        cut = _cut(x, first, last)
        vertex = gather(x, cut)
        splits = (last - first >= crowded) & (floor < vertex) & (vertex < ceiling)
        most_splits = int(to_host(xp.max(xp.count_nonzero(splits, axis=1))))
        if most_splits == 0:
            return xp.sort(xp.concat(vertices, axis=1), axis=1)
        live = xp.argsort(xp.astype(~splits, xp.uint8), axis=1)[:, :most_splits]
        splits, first, last, cut, floor, vertex, ceiling = (
            gather(array, live) for array in (splits, first, last, cut, floor, vertex, ceiling)
        )
        vertices.append(xp.where(splits, vertex, top))
        # The children of a cell that does not split hold one row, and so never do.
        first, last = xp.where(splits, first, cut), xp.where(splits, last, cut)
        first, last = xp.concat([first, xp.minimum(cut + 1, last)], axis=1), xp.concat([cut, last], axis=1)
        floor, ceiling = xp.concat([floor, vertex], axis=1), xp.concat([vertex, ceiling], axis=1)


def _cut(x: Array, first: Array, last: Array) -> Array:
    """Each cell's middle row, moved to the nearer end of its run of ties unless the cell ends there."""
    xp = namespace(x)
    middle = (first + last) // 2
    tied = gather(x, middle)
    below = xp.maximum(searchsorted(x, tied), first) - 1
    above = xp.minimum(searchsorted(x, tied, "right") - 1, last)
    nearer = xp.where(above - middle <= middle - below, above, below)
    return xp.where((nearer >= first) & (nearer < last), nearer, middle)


def _with_outliers(vertices: Array, at: Array) -> Array:
    """Make targets outside the tree's box vertices too, so that they get their exact fit."""
    xp = namespace(at)
    low, high = vertices[:, :1], vertices[:, -1:]
    counts = [xp.max(searchsorted(at, low)), at.shape[1] - xp.min(searchsorted(at, high, "right"))]
    before, after = to_host(xp.stack(counts)).tolist()
    beyond = xp.maximum(at[:, at.shape[1] - after :], high) if after else high
    # The last vertex is doubled so that a target on it has a cell to start.
    return xp.concat([xp.minimum(at[:, :before], low), vertices, beyond, beyond[:, -1:]], axis=1)
