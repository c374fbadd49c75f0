"""Putting several predictors on one scale, so that distances between rows make sense."""

import math

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, is_host, namespace, positions, slices, to_device_of
from .._backend.fusion import elementwise, stack
from .geometry import Geometry, Points
from .robust import mean_over_rows

TRIMMED_SHARE = 0.1


def on_one_scale(geometry: Geometry) -> Geometry:
    """Centre the predictors on their medians, and divide them by their bandwidths or spreads."""
    method, xp = geometry.method, namespace(geometry.x[0])
    summaries = [_summary(geometry, some) for some in _together(geometry.x)]
    medians, ranges, spreads = xp.unstack(xp.concat(summaries, axis=1))
    for i, period in enumerate(geometry.periods() or ()):
        if period is not None:
            ranges[i, ...] = period
            spreads[i, ...] = period * _circular_deviation(geometry, geometry.x[i] / period)
    if method.relative:
        units = ranges
    elif method.bandwidth is not None:
        units = xp.broadcast_to(to_device_of(np.array(method.bandwidth)[:, None, None], ranges), ranges.shape)
    elif method.normalize:
        units = spreads
    else:
        units = xp.broadcast_to(xp.max(ranges, axis=0), ranges.shape)
    if method.adaptive or method.relative:
        # A constant predictor has no scale. It must not decide distances, so it is left out of them.
        units = xp.where(units > 0, units, xp.inf)

    def scaled(points: Points) -> Points:
        parts = (_scaled(stack(points[i]), medians[i, ...], units[i, ...]) for i in _together(points))
        return tuple(axis for part in parts for axis in xp.unstack(part))

    x = scaled(geometry.x)
    at = x if geometry.at is geometry.x else scaled(geometry.at)
    return geometry._replace(x=x, at=at, units=xp.unstack(units))


def _together(points: Points) -> list[slice]:
    """The predictors that are worked on at once."""
    cells = tuning.BLOCK_CELLS if is_host(points[0]) else tuning.GPU_PREDICTOR_CELLS
    return slices(len(points), cells // max(math.prod(points[0].shape), 1))


@elementwise
def _scaled(x: Array, centre: Array, unit: Array) -> Array:
    return (x - centre) / unit


def _summary(geometry: Geometry, some: slice) -> Array:
    """The (3, predictors, g, 1) medians, ranges and, if they set the units, spreads of some predictors."""
    x, method = stack(geometry.x[some]), geometry.method
    xp, (predictors, groups, rows) = namespace(x), x.shape
    if geometry.present is not None:
        x = xp.where(geometry.present, x, xp.inf)
    ordered = xp.sort(xp.reshape(x, (predictors * groups, rows)), axis=1, stable=False)
    counts = np.tile(geometry.counts, predictors)
    median = geometry.row_at(ordered, counts // 2)
    spread = extent = geometry.row_at(ordered, counts - 1) - ordered[:, :1]
    if method.normalize and method.bandwidth is None and not method.relative:
        # Dividing by the range first keeps squares from overflowing, whatever the unit.
        spread = extent * _trimmed_deviation(geometry, _scaled(ordered, median, extent), counts)
    return xp.reshape(stack([median, extent, spread]), (3, predictors, groups, 1))


def _circular_deviation(geometry: Geometry, turns: Array) -> Array:
    """The (g, 1) standard deviation of points on a circle of length 1, which has no origin."""
    xp = namespace(turns)
    variance: Array | float = 0.0
    angles = 2 * math.pi * (turns - turns[:, :1])[..., None]
    for coordinate in (xp.cos(angles), xp.sin(angles)):
        variance += mean_over_rows(geometry, (coordinate - mean_over_rows(geometry, coordinate)) ** 2)
    return xp.sqrt(variance)[..., 0] / (2 * math.pi)


def _trimmed_deviation(geometry: Geometry, ordered: Array, counts: HostArray) -> Array:
    """R's scale for a predictor: the 10% trimmed standard deviation, or if that is 0 the plain one."""
    xp = namespace(ordered)
    rank = positions(ordered.shape[1], ordered)

    def deviation(trim: HostArray) -> Array:
        kept = (rank >= geometry.column(trim)) & (rank < geometry.column(counts - trim))
        size = geometry.column((counts - 2 * trim).astype(np.float64))
        mean = xp.sum(xp.where(kept, ordered, 0.0), axis=1, keepdims=True) / size
        squares = xp.sum(_kept_squares(ordered, mean, kept), axis=1, keepdims=True)
        return xp.sqrt(squares / (size - 1.0))

    trimmed = deviation(np.ceil(TRIMMED_SHARE * counts).astype(np.int64))
    return xp.where(trimmed > 0, trimmed, deviation(np.zeros_like(counts)))


@elementwise
def _kept_squares(values: Array, mean: Array, kept: Array) -> Array:
    return namespace(values).where(kept, (values - mean) ** 2, 0.0)
