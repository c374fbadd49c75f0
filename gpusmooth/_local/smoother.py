"""A whole fit: what happens before the local regressions (scaling, extrapolation), and their passes."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from .._backend.arrays import Array, namespace
from .extrapolate import held_within, hide_outside, hold_columns
from .geometry import Fit, Fitter, Geometry, Prepare, fitted_box
from .interpolate import interpolated_surface
from .pipeline import robustness_weights
from .robust import ARITHMETIC_SHARE, mean_over_rows, median_over_rows, residual_size
from .scaling import on_one_scale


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
        geometry = on_one_scale(geometry)
    if apart and method.damps:
        geometry = geometry._replace(damped=fitted_box(geometry))
    return geometry, outside
