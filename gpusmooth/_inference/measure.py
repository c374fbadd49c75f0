"""Numbers that describe each target's operator row, worked out a tile at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backend.arrays import (
    ALL,
    Array,
    dot,
    gather,
    namespace,
    positions,
    searchsorted,
    slices,
    to_device_of,
    to_host,
    unsort,
)
from .._core.engine import Exact, Job
from .._core.line import line_windows
from .._core.operators import Weighted, offsets, operator_rows, weighted_basis
from .._core.space import distances
from .._core.tile import Tile
from .._core.tiled import TiledEngine
from .._scatter.choose import LOOPS
from .._scatter.task import EXACT_ROWS

# Measured targets are at most this share of a window's reach apart. Their values differ by at most the
# second share, and the straight line between them has been seen to miss by at most the third.
NODE_SPACING, MOST_STEP, MOST_MISS = 1 / 16, 0.02, 2e-4

Measure = Callable[[Weighted, int], Array]  # of a tile and the degree, with shape (g, t, numbers)


def variances(tile: Weighted, degree: int) -> Array:
    """Σ l²/w: the variance of the fit, in that of a row of weight 1."""
    xp, (operator,) = namespace(tile.kernel), operator_rows(tile, degree, False)
    if tile.prior is None:
        return dot(operator, operator)[..., None]
    return dot(operator, operator / xp.where(tile.prior > 0, tile.prior, 1.0)[:, None, :])[..., None]


def leverages(tile: Weighted, degree: int) -> Array:
    """For targets that are rows: what a row of weight 1 there would count in the fit, then Σ l²."""
    xp, (operator,) = namespace(tile.kernel), operator_rows(tile, degree, False)
    if len(tile.x) == 1:
        own = searchsorted(tile.x[0], tile.at[0])
    else:
        own = xp.argmin(distances(offsets(tile.x, tile.at)), axis=-1)
    leverage = xp.take_along_axis(operator, own[..., None], axis=-1)[..., 0]
    leverage = leverage if tile.prior is None else leverage / gather(tile.prior, own)
    return xp.stack([leverage, dot(operator, operator)], axis=-1)


def dropped_terms(tile: Weighted, degree: int) -> Array:
    xp = namespace(tile.kernel)
    dropped = xp.zeros_like(tile.kernel[..., :1])
    for kept in weighted_basis(tile, degree, False).kept:
        dropped = dropped + xp.astype(~kept, dropped.dtype)
    return dropped


class Measurer(TiledEngine):
    def __init__(self, job: Job) -> None:
        super().__init__(replace(job, columns=1, passes=1, own_weights=False, slopes=False, diagnostic=None))

    def measure(self, measure: Measure, robust: Array | None) -> Array:
        """The (g, m, numbers) measures of the fit with (g, n) `robust` weights."""
        parts: dict[int, Array] = {}

        def one(tile: Tile) -> None:
            weighted = self._weigh(tile)._replace(
                robust=None if robust is None else gather(robust, tile.rows)
            )
            parts[tile.targets.start] = measure(weighted, self._job.method.degree)

        self._each_tile(one)
        measures = self._job.context.xp.concat([parts[start] for start in sorted(parts)], axis=1)
        return measures if self._order is None else unsort(measures, self._order)

    def residual_bands(self) -> list[tuple[slice, Array]]:
        """I − L, for targets that are the rows, in (g, t, r) blocks with the columns that they fill."""
        job, xp, x = self._job, self._job.context.xp, self._job.sample.x[0]
        (groups, rows), every_row = x.shape, positions(x.shape[1], x)
        own = every_row[None, :] if self._order is None else self._order
        banded = job.method.predictors == 1 and (groups == 1 or job.context.on_host)
        tiles = [tile.common() for tile in self._plan()] if banded else []

        def block(tile: Tile) -> tuple[slice, Array]:
            (operator,) = operator_rows(self._weigh(tile), job.method.degree, False)
            rest = xp.astype(own[:, tile.targets, None] == every_row[tile.rows], x.dtype) - operator
            if job.sample.real is not None:
                rest = xp.where(gather(job.sample.real, own[0, tile.targets])[..., None], rest, 0.0)
            return slice(*tile.rows.indices(rows)[:2]), rest

        whole = (Tile(part, ALL) for part in slices(rows, self._size.pairs // (groups * rows)))
        return job.context.map(block, tiles or list(whole))


def _at_every_target(job: Job, exact: Exact, measure: Measure, robust: Array | None) -> Array:
    """The scalar loops know each measure too, and are several times faster."""
    if exact not in LOOPS:
        return Measurer(job).measure(measure, robust)
    xp, weights = job.context.xp, job.sample.weights
    y = xp.ones_like(job.sample.x[0])
    if measure is variances and weights is not None:
        y /= xp.where(weights > 0, weights, 1.0)
    engine = exact(replace(job, diagnostic="dropped" if measure is dropped_terms else "squares"))
    fit = engine.fit(y[..., None], None, None if robust is None else robust[..., None])
    return xp.concat([fit.values, fit.diagnostic], axis=-1) if measure is leverages else fit.diagnostic


def measured(job: Job, exact: Exact, measure: Measure, robust: Array | None = None) -> Array:
    """The (g, m, numbers) measures at the targets of a prepared job."""
    sample = job.sample
    if job.method.predictors > 1 or sample.count.max() <= EXACT_ROWS:
        return _at_every_target(job, exact, measure, robust)

    def alone(one: slice) -> Array:
        part = replace(job, sample=sample.part(one), at=(job.at[0][one, :],))
        rows = part.sample.x[0].shape[1]
        weights = None if robust is None else robust[one, :rows]
        return (_interpolated if rows > EXACT_ROWS else measured)(part, exact, measure, weights)

    return job.context.xp.concat([alone(one) for one in slices(len(sample.count), 1)])


def _interpolated(job: Job, exact: Exact, measure: Measure, robust: Array | None) -> Array:
    """For one geometry. Intervals are halved until a straight line is seen to serve."""
    at, first = np.unique(to_host(job.at[0])[0], return_index=True)
    reach = to_host(line_windows(job.sample, job.at[0], job.method).reach)[0, first]
    travelled = np.cumsum(np.minimum(np.diff(at) / np.minimum(reach[:-1], reach[1:]), 1.0))
    crossings = np.flatnonzero(np.diff(travelled // NODE_SPACING, prepend=0))
    nodes = np.unique(np.concatenate([[0, len(at) - 1], crossings, crossings + 1]))

    def measure_at(targets: Array) -> Array:
        some = replace(job, at=(to_device_of(at[None, targets], job.at[0]),))
        return to_host(_at_every_target(some, exact, measure, robust))[0]

    known = measure_at(nodes)
    values = np.full((len(at), known.shape[1]), np.nan)
    values[nodes], low, high = known, nodes[:-1], nodes[1:]
    while (wide := high - low > 1).any():
        low, high = low[wide], high[wide]
        middle = (low + high) // 2
        values[middle], nodes = measure_at(middle), np.concatenate([nodes, middle])
        step, size = values[high] - values[low], values[middle]
        line = values[low] + step * ((at[middle] - at[low]) / (at[high] - at[low]))[:, None]
        rough = ~((np.abs(step) <= MOST_STEP * size) & (np.abs(line - size) <= MOST_MISS * size)).all(axis=1)
        low, high = np.sort(np.concatenate([[low, middle], [middle, high]], axis=1)[:, np.tile(rough, 2)])
    nodes, targets = np.sort(nodes), to_host(job.at[0])[0]
    lines = [np.interp(targets, at[nodes], column) for column in values[nodes].T]
    return to_device_of(np.stack(lines, axis=-1)[None], job.at[0])
