"""A whole fit: what happens before the local regressions (scaling, extrapolation), and their passes."""

import math
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, namespace, positions
from .extrapolate import held_within, hide_outside, hold_columns
from .geometry import Fit, Fitter, Geometry, Points, Prepare, fitted_box
from .interpolate import interpolated_surface
from .pipeline import robustness_weights
from .robust import ARITHMETIC_SHARE, mean_over_rows, median_over_rows, residual_size

TRIMMED_SHARE = 0.1


class Block(NamedTuple):
    """Some columns of y on one `Geometry`."""

    y: Array  # (g, n, k), finite
    precision: float  # the relative rounding with which y was stored
    prior: Array | None = None  # the columns' own weights, for one geometry only
    robust: Array | None = None  # the weights of the last pass, if an earlier run has found them
    offset: Array | None = None  # (g, 1, k): what has been taken off y
    skip_centering: bool = False
    upstream: Array | None = None  # (g, m, k): for a backward pass, the gradient at the targets
    has_gaps: bool = False  # whether `prior` is 0 in some cells, which are then absent

    def remove_offset(self) -> "Block":
        """Subtract from each column its value in [min, max] closest to 0, to limit cancellation."""
        offset = self.range_and_offset()[1]
        return self._replace(y=self.y - offset, offset=offset)

    def range_and_offset(self) -> tuple[Array, Array, Array]:
        """Each column's (g, 1, k) lowest value, offset and highest value."""
        xp = namespace(self.y)
        low = xp.min(self.y, axis=1, keepdims=True)
        high = xp.max(self.y, axis=1, keepdims=True)
        return low, xp.maximum(low, 0.0) + xp.minimum(high, 0.0), high

    def rounding(self, geometry: Geometry) -> Array:
        """After `remove_offset`, the (g, 1, k) residual that our rounding or the input's would explain."""
        xp = namespace(self.y)
        ours = ARITHMETIC_SHARE * mean_over_rows(geometry, xp.abs(self.y))
        return ours + 4 * self.precision * xp.abs(self.offset)


class Smoother:
    """Prepares what depends on x once, and then smooths any number of blocks of y."""

    def __init__(self, geometry: Geometry, prepare: Prepare) -> None:
        geometry, self.outside = prepared(geometry)
        self.geometry = geometry
        method = geometry.method

        def fitter(geometry: Geometry, passes: int) -> Fitter:
            if method.interpolate and method.family == "gaussian":
                return interpolated_surface(geometry, prepare, passes)
            return prepare(geometry, passes)

        if geometry.at is geometry.x:
            self.at_rows = self.at_targets = fitter(geometry, 1 + method.iterations)
        else:
            self.at_targets = fitter(geometry, 1)
            if method.iterations:
                self.at_rows = fitter(geometry.at_rows(), method.iterations)

    def fit(self, block: Block) -> Fit:
        if not block.skip_centering and self.geometry.method.family == "gaussian":
            block = block.remove_offset()
        robust, doubtful = self.robust_weights(block)
        fit = self.at_targets.fit(block.y, robust, block.prior)
        values, short = fit.values, None
        if block.has_gaps and block.prior is not None:
            values, short = hold_columns(self.geometry, block.prior, values)
        if block.offset is not None:
            values += block.offset
        doubtful = either(doubtful, fit.doubtful, short)
        return Fit(hide_outside(values, self.outside, self.geometry), doubtful=doubtful)

    def robust_weights(self, block: Block) -> tuple[Array | None, Array | None]:
        """The weights for the last pass over a block without its offset, and the doubtful columns."""
        geometry = self.geometry
        if block.robust is not None or not geometry.method.iterations:
            return block.robust, None
        doubts = []

        def residual_sizes(robust: Array | None) -> Array:
            fit = self.at_rows.fit(block.y, robust, block.prior)
            doubts.append(fit.doubtful)
            return residual_size(fit.values, block.y)

        def median_and_mean(sizes: Array) -> tuple[Array, Array]:
            return median_over_rows(geometry, sizes), mean_over_rows(geometry, sizes)

        iterations = geometry.method.iterations
        robust = robustness_weights(residual_sizes, median_and_mean, block.rounding(geometry), iterations)
        return robust, either(*doubts)


def either(*masks: Array | None) -> Array | None:
    """Where any of the masks is True. None stands for a mask that is False everywhere."""
    given = [mask for mask in masks if mask is not None]
    return reduce(or_, given) if given else None


def prepared(geometry: Geometry) -> tuple[Geometry, Array | None]:
    """The geometry as engines take it and, if targets were moved into the rows' range, which (g, m, 1)."""
    method, outside = geometry.method, None
    apart = geometry.at is not geometry.x
    if apart and (box := held_within(geometry)):
        xp = namespace(geometry.x[0])
        inside = tuple(
            xp.minimum(xp.maximum(at, low), high) for at, (low, high) in zip(geometry.at, box, strict=True)
        )
        outside = either(*((moved != at)[..., None] for moved, at in zip(inside, geometry.at, strict=True)))
        geometry = geometry._replace(at=inside)
    if method.predictors > 1:
        geometry = _on_one_scale(geometry)
    if apart and method.damps:
        geometry = geometry._replace(damped=fitted_box(geometry))
    return geometry, outside


def _on_one_scale(geometry: Geometry) -> Geometry:
    """Centre the predictors and divide them by their bandwidths or spreads, so that distances make sense."""
    method, counts = geometry.method, geometry.counts
    xp = namespace(geometry.x[0])
    ordered = [
        xp.sort(x if geometry.present is None else xp.where(geometry.present, x, xp.inf), axis=1)
        for x in geometry.x
    ]
    medians = [geometry.row_at(x, counts // 2) for x in ordered]
    ranges = [geometry.row_at(x, counts - 1) - x[:, :1] for x in ordered]
    periods = geometry.periods() or [None] * len(ranges)
    ranges = [extent if period is None else period for extent, period in zip(ranges, periods, strict=True)]
    if method.relative:
        units = ranges
    elif method.bandwidth is not None:
        units = [xp.full_like(ranges[0], bandwidth) for bandwidth in method.bandwidth]
    elif method.normalize:
        # Dividing by the range first keeps squares from overflowing, whatever the unit.
        units = [
            extent
            * (_trimmed_deviation if period is None else _circular_deviation)(geometry, (x - middle) / extent)
            for x, middle, extent, period in zip(ordered, medians, ranges, periods, strict=True)
        ]
    else:
        units = [xp.max(xp.stack(ranges), axis=0)] * len(ranges)
    if method.adaptive or method.relative:
        # A constant predictor has no scale. It must not decide distances, so it is left out of them.
        units = [xp.where(unit > 0, unit, xp.inf) for unit in units]

    def scaled(points: Points) -> Points:
        return tuple((x - middle) / unit for x, middle, unit in zip(points, medians, units, strict=True))

    x = scaled(geometry.x)
    at = x if geometry.at is geometry.x else scaled(geometry.at)
    return geometry._replace(x=x, at=at, units=tuple(units))


def _circular_deviation(geometry: Geometry, turns: Array) -> Array:
    """The (g, 1) standard deviation of points on a circle of length 1, which has no origin."""
    xp = namespace(turns)
    variance: Array | float = 0.0
    angles = 2 * math.pi * xp.where(xp.isfinite(turns), turns, 0.0)[..., None]
    for coordinate in (xp.cos(angles), xp.sin(angles)):
        variance += mean_over_rows(geometry, (coordinate - mean_over_rows(geometry, coordinate)) ** 2)
    return xp.sqrt(variance)[..., 0] / (2 * math.pi)


def _trimmed_deviation(geometry: Geometry, ordered: Array) -> Array:
    """R's scale for a predictor: the (g, 1) 10% trimmed standard deviation, or if that is 0 the plain one."""
    xp, counts = namespace(ordered), geometry.counts
    rank = positions(ordered.shape[1], ordered)

    def deviation(trim: HostArray) -> Array:
        kept = (rank >= geometry.column(trim)) & (rank < geometry.column(counts - trim))
        size = geometry.column((counts - 2 * trim).astype(np.float64))
        mean = xp.sum(xp.where(kept, ordered, 0.0), axis=1, keepdims=True) / size
        squares = xp.sum(xp.where(kept, (ordered - mean) ** 2, 0.0), axis=1, keepdims=True)
        return xp.sqrt(squares / (size - 1.0))

    trimmed = deviation(np.ceil(TRIMMED_SHARE * counts).astype(np.int64))
    return xp.where(trimmed > 0, trimmed, deviation(np.zeros_like(counts)))
