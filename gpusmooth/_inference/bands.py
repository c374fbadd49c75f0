"""Standard errors and intervals that assume neither equal variance nor independence: ``noise="auto"``.

The fit at a target is Σ lⱼ·yⱼ, so its variance is Σ lⱼ²·vⱼ. Each row's vⱼ comes from its own residual, as in
the HC2 sandwich estimator (MacKinnon and White 1985, J Econom 29:305). That sum has Satterthwaite's degrees
of freedom. Both are then adjusted for serial correlation.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, clipped, gather, namespace
from .._engines import protocol
from .._engines.matrix import SmootherMatrix
from .._execute.task import Length, MatrixOf, Task, Worker
from .._local.extrapolate import hide_outside
from .._local.geometry import Fit, Geometry
from .._local.polyline import Polyline
from .._local.smoother import Block, either, prepared
from .residuals import INTERPOLATING, LEAST_SLOPE, at_unit_weight, has_collapsed, standardised
from .serial import (
    Autocorrelation,
    absorbed_share,
    shown_correlation,
    sum_of_products,
    variance_inflation,
)
from .statistics import row_count
from .variances import RowLeverage, at_each_target, variance_factor

# A row of leverage h keeps about (1 − h) to this power of its variance in its residual, for every kernel.
KEPT_POWER = 1.25
# Each window's variance is drawn toward the feature's as by about this many rows, so that a window that is
# fitted exactly, or holds only zeros, does not claim to have no noise.
POOLED_ROWS = 2.0
# A smooth kernel's fit sums up correlations as a flat window does that has this many times 1 / absorbed rows.
FLAT_WINDOW = 1.5
LEAST_FREEDOM = 2.0
VERTICES_IN_WINDOW = 32


class RowNoise(NamedTuple):
    variances: Array  # (g, n, k): of a row of weight 1 there, if rows were independent
    correlation: Array  # (g, 1, k)
    absorbed: Array  # (g, 1, 1): the share of independent noise that the fit absorbs


def band(level: float | None, new_weight: float | None) -> Task:
    """The task of finding half the width of an interval or, without a `level`, the standard error.

    With the prior weight of a new observation, the interval is for that and not for the curve.
    """
    outputs: dict[str, Length] = {"half_width": "targets", "values": "targets"}
    return Task(partial(_band, level, new_weight), outputs, needs="squares", inspects="prior")


def _band(level: float | None, new_weight: float | None, geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, (ready, outside) = namespace(geometry.x[0]), prepared(geometry)
    at_targets = matrix_of(ready, 2)
    at_rows = at_targets.fit if ready.at is ready.x else _row_fit(ready.at_rows(), matrix_of)
    estimator = _NoiseEstimator(ready.at_rows(), at_rows, matrix_of)
    unit_variance = None if new_weight is None else at_each_target(variance_factor, at_targets, matrix_of)

    def work(block: Block) -> SimpleNamespace:
        standard, unit = standardised(block)
        # Asking each fit for its leverage lets one compiled loop serve them all.
        fit = at_targets.fit(standard.y, block.robust, leverage=True)
        if ready.at is ready.x:
            own = fit
        elif ready.rows_among_targets is not None:
            own = fit.map(partial(gather, index=ready.rows_among_targets))
        else:
            own = at_rows(standard.y, block.robust, leverage=True)
        noise = estimator.noise(standard, own)
        found = at_each_target(variance_and_freedom, at_targets, matrix_of, noise.variances)
        variance, freedom, correlation = found[..., :-1], found[..., -1:], noise.correlation
        # The fit absorbs more of correlated noise, so its residuals understate it by more.
        restored = (1.0 - noise.absorbed) / (1.0 - absorbed_share(correlation, noise.absorbed))
        factor = variance_inflation(correlation, FLAT_WINDOW / noise.absorbed)
        if unit_variance is not None:
            weight = (
                new_weight if geometry.weight_unit is None else new_weight / geometry.weight_unit[..., None]
            )
            factor = factor + 1.0 / (weight * unit_variance)
        half = xp.sqrt(variance * (factor * restored))
        half *= unit
        if level is not None:
            # Correlated rows say less about their variance.
            alike = correlation * correlation
            half *= t_quantile(level, (1.0 + alike) / (1.0 - alike) / (freedom + POOLED_ROWS))
        values = (fit.values + standard.offset) * unit
        return SimpleNamespace(
            half_width=hide_outside(half, outside, geometry),
            values=hide_outside(values, outside, geometry),
            doubtful=either(own.doubtful, fit.doubtful),
        )

    return work


def _row_fit(geometry: Geometry, matrix_of: MatrixOf) -> Callable[..., Fit]:
    """`Fitter.fit` at the rows. The residuals of a long series need it only approximately."""
    long = geometry.counts > protocol.EXACT_ROWS
    if geometry.method.predictors > 1 or not long.any():
        return matrix_of(geometry).fit
    polyline = Polyline(geometry, np.where(long, VERTICES_IN_WINDOW, geometry.counts))
    at_vertices = matrix_of(geometry._replace(at=(polyline.vertices,)))
    return lambda *arrays, leverage: at_vertices.fit(*arrays, leverage=leverage).map(polyline)


def variance_and_freedom(matrix: SmootherMatrix, variances: Array | None) -> Array:
    """`fit_variance` as one array, with the degrees of freedom as its last column."""
    assert variances is not None
    return matrix.context.xp.concat(matrix.fit_variance(variances), axis=-1)


class _NoiseEstimator:
    """For a `prepared` geometry whose targets are its rows."""

    def __init__(self, geometry: Geometry, fit: Callable[..., Fit], matrix_of: MatrixOf) -> None:
        self._fit = fit
        self._geometry = geometry
        self._leverage = RowLeverage(geometry, matrix_of)
        self._autocorrelation = Autocorrelation(geometry)

    def noise(self, block: Block, fit: Fit) -> RowNoise:
        """That of a `standardised` block, given its fit."""
        geometry, xp = self._geometry, namespace(block.y)
        plain = fit
        residuals = block.y - fit.values
        if block.robust is not None:
            # The bisquare's influence function over its mean slope nearby, as for any M-estimate.
            root = xp.sqrt(block.robust)
            plain = self._fit(root * (5.0 * root - 4.0), leverage=True)
            collapsed = has_collapsed(geometry, block, residuals)
            residuals *= block.robust
            residuals /= xp.maximum(plain.values, LEAST_SLOPE)
            residuals = xp.where(collapsed, xp.nan, residuals)
        residuals = at_unit_weight(geometry, residuals)
        leverage = clipped(self._leverage(plain), 0.0, 1.0)[..., None]
        kept = (1.0 - leverage) ** KEPT_POWER
        rows = row_count(geometry)[:, None, None]
        absorbed = xp.sum(1.0 - kept, axis=1, keepdims=True) / rows
        squares = sum_of_products(residuals, residuals)
        correlation = shown_correlation(self._autocorrelation, residuals, squares, absorbed, rows)
        pooled = squares / xp.where(absorbed < 1.0 - INTERPOLATING, rows * (1.0 - absorbed), xp.nan)
        variances = residuals
        variances *= residuals
        variances += (POOLED_ROWS * leverage) * pooled
        variances /= kept + POOLED_ROWS * leverage
        return RowNoise(variances, correlation, absorbed)


def t_quantile(level: float, inverse_freedom: Array) -> Array:
    """Student's two-sided quantile, for an array of 1 / degrees of freedom on any device."""
    xp = namespace(inverse_freedom)
    inverse_freedom = xp.minimum(inverse_freedom, 1.0 / LEAST_FREEDOM)
    *lower, highest = _log_quantile_polynomial(level)
    log = highest * inverse_freedom
    for coefficient in reversed(lower[1:]):
        log += coefficient
        log *= inverse_freedom
    log += lower[0]
    return xp.exp(log)


@lru_cache(16)
def _log_quantile_polynomial(level: float) -> list[float]:
    """SciPy's quantile would take longer than the rest of the band, and does not run on a GPU."""
    from scipy.special import stdtrit

    nodes = (1 + np.polynomial.chebyshev.chebpts1(5)) / (2 * LEAST_FREEDOM)
    logs = np.log(stdtrit(1 / nodes, (1 + level) / 2))
    return [float(c) for c in np.polynomial.polynomial.polyfit(nodes, logs, len(nodes) - 1)]
