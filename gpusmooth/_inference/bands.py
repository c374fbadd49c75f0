"""Standard errors and intervals that assume neither equal variance nor independence: ``noise="auto"``.

The fit at a target is Σ lⱼ·yⱼ, so its variance is Σ lⱼ²·vⱼ. Each row's vⱼ comes from its own residual, as in
the HC2 sandwich estimator (MacKinnon and White 1985, J Econom 29:305). That sum has Satterthwaite's degrees
of freedom. Both are then adjusted for serial correlation.
"""

from functools import lru_cache, partial
from types import SimpleNamespace
from typing import NamedTuple, cast

import numpy as np

from .._backend.arrays import Array, gather, namespace
from .._data.sparse import SparseBlock
from .._engines import protocol
from .._engines.matrix import SmootherMatrix
from .._execute.task import Length, MatrixOf, Task, Worker
from .._local.extrapolate import hide_outside
from .._local.geometry import Fit, Geometry
from .._local.polyline import Polyline
from .._local.smoother import Block, either, prepared
from .residuals import INTERPOLATING, LEAST_SLOPE, Absorption, at_unit_weight, has_collapsed, standardised
from .serial import (
    Autocorrelation,
    absorbed_share,
    replicated,
    shown_correlation,
    sum_of_products,
    variance_inflation,
)
from .statistics import weight_unit
from .variances import RowLeverage, at_each_target, variance_factor

# Each window's variance is drawn toward the feature's as by about this many rows, so that a window that is
# fitted exactly, or holds only zeros, does not claim to have no noise.
POOLED_ROWS = 2.0
# A smooth kernel's fit sums up correlations as a flat window does that has this many times 1 / absorbed rows.
FLAT_WINDOW = 1.5
LEAST_FREEDOM = 2.0
VERTICES_IN_WINDOW = 40
# A sparse table stays so if its fit needs at most this share of its rows as vertices,
MOST_VERTEX_SHARE = 1 / 16
# and in the columns whose squared residuals are at least this share of the squared fit, from which they come.
LEAST_RESIDUAL_SHARE = 1e-4


class Noise(NamedTuple):
    variance: Array  # (g, m, k): of the fit, if rows were independent
    freedom: Array  # (g, m, 1)
    correlation: Array  # (g, 1, k)
    absorbed: Array  # (g, 1, 1): the share of independent noise that the fit absorbs


class _RowShares:
    """A row's variance is its squared residual times `own`, plus the feature's variance times `pooled`."""

    def __init__(self, geometry: Geometry, diagonal: Array) -> None:
        """Given the (g, n) diagonal of L."""
        xp = namespace(diagonal)
        leverage, kept, self.absorbed, self.rows = Absorption.of(geometry, diagonal)
        self.own = 1.0 / (kept + POOLED_ROWS * leverage)
        self.pooled = POOLED_ROWS * leverage * self.own
        # What the sum of squared residuals is divided by for the feature's variance.
        self.spare = xp.where(self.absorbed < 1.0 - INTERPOLATING, self.rows * (1.0 - self.absorbed), xp.nan)


def band(level: float | None, new_weight: float | None, *, values: bool) -> Task:
    """The task of finding half the width of an interval or, without a `level`, the standard error.

    With the prior weight of a new observation, the interval is for that and not for the curve.
    With `values`, the task gives the fit too.
    """
    outputs: dict[str, Length] = dict.fromkeys(["half_width", "values"][: 1 + values], "targets")
    prepare = partial(_band, level, new_weight, values)
    return Task(prepare, outputs, needs="squares", inspects="prior", reads_sparse=not values)


def _band(
    level: float | None, new_weight: float | None, values: bool, geometry: Geometry, matrix_of: MatrixOf
) -> Worker:
    xp, (ready, outside) = namespace(geometry.x[0]), prepared(geometry)
    at_targets = matrix_of(ready, 2)
    estimator = _NoiseEstimator(at_targets, matrix_of)
    unit_variance = None if new_weight is None else at_each_target(variance_factor, at_targets, matrix_of)

    def half_width(noise: Noise) -> Array:
        correlation = noise.correlation
        # The fit absorbs more of correlated noise, so its residuals understate it by more.
        restored = (1.0 - noise.absorbed) / (1.0 - absorbed_share(correlation, noise.absorbed))
        factor = variance_inflation(correlation, FLAT_WINDOW / noise.absorbed)
        if unit_variance is not None:
            factor = factor + weight_unit(geometry) / (new_weight * unit_variance)
        half = xp.sqrt(noise.variance * (factor * restored))
        if level is not None:
            # Correlated rows say less about their variance.
            alike = correlation * correlation
            half *= t_quantile(level, (1.0 + alike) / (1.0 - alike) / (noise.freedom + POOLED_ROWS))
        return hide_outside(half, outside, geometry)

    def work(block: Block) -> SimpleNamespace:
        if isinstance(block.y, SparseBlock):
            noise, doubtful = estimator.of_sparse(block.y)
            return SimpleNamespace(half_width=half_width(noise), doubtful=doubtful)
        standard, unit = standardised(block)
        # Asking each fit for its leverage lets one compiled loop serve them all.
        fit = at_targets.fit(standard.y, block.robust, leverage=True) if values else None
        if fit is not None and ready.at is ready.x:
            own = fit
        elif fit is not None and ready.rows_among_targets is not None:
            own = fit.map(partial(gather, index=ready.rows_among_targets))
        else:
            own = estimator.fit_rows(standard.y, block.robust)
        half = half_width(estimator.of_dense(standard, own))
        half *= unit
        outputs = SimpleNamespace(half_width=half, doubtful=own.doubtful)
        if fit is not None:
            outputs.values = hide_outside((fit.values + standard.offset) * unit, outside, geometry)
            outputs.doubtful = either(own.doubtful, fit.doubtful)
        return outputs

    return work


def variance_and_freedom(matrix: SmootherMatrix, variances: Array | None) -> Array:
    """`fit_variance` as one array, with the degrees of freedom as its last column."""
    assert variances is not None
    return matrix.context.xp.concat(matrix.fit_variance(variances), axis=-1)


class _NoiseEstimator:
    """For the matrix of a `prepared` geometry."""

    def __init__(self, at_targets: SmootherMatrix, matrix_of: MatrixOf) -> None:
        self._at_targets = at_targets
        self._matrix_of = matrix_of
        self._geometry = geometry = at_targets.geometry.at_rows()
        self._leverage = RowLeverage(geometry, matrix_of)
        self._autocorrelation = Autocorrelation(geometry)
        self._polyline = None
        long = geometry.counts > protocol.EXACT_ROWS
        if at_targets.geometry.at is geometry.x:
            self._at_rows = at_targets
        elif geometry.method.predictors == 1 and long.any():
            # The residuals of a long series need its fit only approximately.
            self._polyline = Polyline(geometry, np.where(long, VERTICES_IN_WINDOW, np.inf))
            self._at_rows = matrix_of(geometry._replace(at=(self._polyline.vertices,)))
        else:
            self._at_rows = matrix_of(geometry)

    def fit_rows(self, y: Array, robust: Array | None = None) -> Fit:
        fit = self._at_rows.fit(y, robust, leverage=True)
        return fit if self._polyline is None else fit.map(self._polyline)

    def of_dense(self, block: Block, fit: Fit) -> Noise:
        """That of a `standardised` block, given its fit at the rows."""
        geometry, xp = self._geometry, namespace(block.y)
        plain = fit
        residuals = block.y - fit.values
        if block.robust is not None:
            # The bisquare's influence function over its mean slope nearby, as for any M-estimate.
            root = xp.sqrt(block.robust)
            plain = self.fit_rows(root * (5.0 * root - 4.0))
            collapsed = has_collapsed(geometry, block, residuals)
            residuals *= block.robust
            residuals /= xp.maximum(plain.values, LEAST_SLOPE)
            residuals = xp.where(collapsed, xp.nan, residuals)
        residuals = at_unit_weight(geometry, residuals)
        shares = _RowShares(geometry, self._leverage(plain))
        squares = sum_of_products(residuals, residuals)
        of_residuals = self._autocorrelation.with_replicates(residuals, squares)
        variances = residuals
        variances *= residuals
        variances *= shares.own
        variances += shares.pooled * (squares / shares.spare)
        found = at_each_target(variance_and_freedom, self._at_targets, self._matrix_of, variances)
        correlation = shown_correlation(of_residuals, shares.absorbed, shares.rows)
        return Noise(found[..., :-1], found[..., -1:], correlation, shares.absorbed)

    def of_sparse(self, block: SparseBlock) -> tuple[Noise, Array]:
        """The same in time proportional to the stored values; and which columns must be made dense."""
        from scipy import sparse

        from .sparse_residuals import SparseResiduals

        geometry, polyline, rows = self._geometry, self._polyline, len(block.row_order)
        if polyline is None or polyline.vertices.size > MOST_VERTEX_SHARE * rows:
            unknown = np.full((1, self._at_targets.geometry.at[0].size, block.matrix.shape[1]), np.nan)
            return Noise(unknown, unknown, unknown, unknown), np.isnan(unknown[0, 0])
        y = sparse.csr_array(block.matrix)[block.row_order].astype(np.float64, copy=False)
        y.sum_duplicates()
        residuals = SparseResiduals.of(
            y, polyline, np.asarray(self._at_rows.fit(cast(Array, block)).values)[0]
        )
        leverage = self._at_rows.squared_matmul(None).map(polyline)
        shares = _RowShares(geometry, self._leverage(leverage))
        weights = np.ones(rows) if geometry.weights is None else np.asarray(geometry.weights)[0]
        stored, terms, factors = residuals.squares(polyline)
        squares = weights @ stored + (weights @ terms) @ factors
        adjacent, further = residuals.correlation_sums(geometry, weights)
        of_residuals = np.where(squares > 0, replicated(adjacent / squares, further / squares), -1.0)

        own = sparse.diags_array(weights * np.asarray(shares.own)[0, :, 0])
        parts = sparse.hstack(
            [own @ stored, own @ terms, sparse.csr_array(np.asarray(shares.pooled)[0])], format="csr"
        )
        sums, freedom = self._at_targets.fit_variance(cast(Array, SparseBlock(parts, np.arange(rows))))
        columns = y.shape[1]
        variance = (
            sums[..., :columns] + sums[..., columns:-1] @ factors + sums[..., -1:] * (squares / shares.spare)
        )
        correlation = shown_correlation(of_residuals[None, None, :], shares.absorbed, shares.rows)
        cancelled = ~(squares >= LEAST_RESIDUAL_SHARE * (weights @ terms) @ factors) | ~np.isfinite(squares)
        return Noise(variance, freedom, correlation, shares.absorbed), cancelled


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
