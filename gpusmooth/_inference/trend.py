"""The test of a flat mean against the fitted curve.

With e the deviations from the mean, the statistic is e·W·L·e: how well the curve agrees with the rows. Its
diagonal part is what noise alone would give. The rest has mean 0 and a variance that can be read from the
rows, whatever their own variances are (Zheng 1996, J Econom 75:263). The ratio of the two is referred to an F
distribution with those moments (Satterthwaite 1946, Biom Bull 2:110). For counts this is their score test.
"""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, clipped, namespace
from .._backend.fusion import elementwise
from .._execute.task import Length, MatrixOf, Task, Worker
from .._local.families import FAMILIES
from .._local.geometry import Fit, Geometry
from .._local.robust import median_over_rows
from .._local.smoother import Block, prepared
from .bands import FLAT_WINDOW, variance_and_freedom
from .counts import least_squares
from .differences import DifferenceBound
from .residuals import CLIPPED_MEDIANS, Absorption, at_unit_weight, standardised, weighted_sum
from .serial import (
    MOST_CORRELATION,
    Autocorrelation,
    absorbed_share,
    noise_correlation,
    sum_of_products,
    variance_inflation,
)
from .statistics import row_count, weight_unit
from .variances import RowLeverage, at_each_target, variance_factor

# The curve's degrees of freedom are at most this many times tr L − 1. For plain noise it is about 1.2.
FREEDOM_PER_TRACE = 1.5
# Fewer rows cannot show serial correlation, and allowing for any would leave the test no power.
LEAST_SERIAL_ROWS = 25
# An estimated correlation falls short by about this over the rows, as a share.
CORRELATION_BIAS = 6.0
# After an automatic choice, windows are tried in this ratio, down to this many rows in all,
WIDTH_RATIO = 3.0
LEAST_WINDOW_ROWS = 16
# and this many for each parameter of the curve.
LEAST_ROWS_PER_PARAMETER = 8.0
# Stands for infinitely many degrees of freedom.
MOST_FREEDOM = 1e9


class FTest(NamedTuple):
    """The test at one width: (g, 1, k) arrays, or (g, 1, 1) where they do not depend on y."""

    statistic: Array
    numerator: Array  # degrees of freedom
    denominator: Array
    rows: Array
    trace: Array  # of L


NO_TREND = {"statistic": 0.0, "numerator": 1.0, "denominator": 1.0, "rows": 0.0, "trace": 1.0}


def trend_task(factors: HostArray) -> Task:
    """The task of finding an `FTest` at each of these factors on a feature's width."""
    outputs: dict[str, Length] = dict.fromkeys(FTest._fields, len(factors))
    return Task(partial(_tests, factors), outputs, needs="squares", inspects="prior", candidates=len(factors))


def tried_widths(widest: float, rows: int) -> HostArray:
    """In place of an automatic width, which has been chosen to suit the very noise that is tested."""
    count = 1 + max(int(np.log(rows / LEAST_WINDOW_ROWS) / np.log(WIDTH_RATIO) + 1e-9), 0)
    return widest / WIDTH_RATIO ** np.arange(count)


def combined(tests: dict[str, HostArray]) -> tuple[HostArray, HostArray, HostArray]:
    """Each fit's statistic, p-value and q-value, from its (widths, fits) tests.

    Several widths give the statistic of the best, and Simes' p-value (1986, Biometrika 73:751).
    """
    from scipy.special import fdtrc
    from scipy.stats import false_discovery_control

    statistics = tests["statistic"]
    pvalues = fdtrc(tests["numerator"], tests["denominator"], statistics)
    window_rows = tests["rows"] / WIDTH_RATIO ** np.arange(len(pvalues))[:, None]
    too_narrow = (window_rows < LEAST_WINDOW_ROWS) | (
        tests["rows"] < LEAST_ROWS_PER_PARAMETER * tests["trace"]
    )
    pvalues[1:][too_narrow[1:]] = np.nan
    order = np.argsort(pvalues, axis=0)
    ranks = np.arange(1, len(pvalues) + 1)[:, None]
    scaled = np.take_along_axis(pvalues, order, axis=0) * np.isfinite(pvalues).sum(axis=0) / ranks
    pvalue = np.fmin.reduce(scaled, axis=0)
    qvalue, known = pvalue.copy(), np.isfinite(pvalue)
    qvalue[known] = false_discovery_control(pvalue[known])
    statistic = np.where(known, np.take_along_axis(statistics, order[:1], axis=0)[0], np.nan)
    return statistic, pvalue, qvalue


def _tests(factors: HostArray, geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, method = namespace(geometry.x[0]), geometry.method
    plain = least_squares(geometry.at_rows())
    plain = plain._replace(method=plain.method._replace(iterations=0))
    windows = [
        _TestAtWidth(plain.with_widths(plain.widths * factor), matrix_of) for factor in factors.tolist()
    ]
    weights = _weights(geometry)
    shares = weights / xp.sum(weights, axis=1, keepdims=True)
    may_be_serial = method.predictors == 1 and geometry.counts.max() >= LEAST_SERIAL_ROWS
    bound = DifferenceBound(geometry, by_rank=True) if may_be_serial else None

    def work(block: Block) -> SimpleNamespace:
        standard, unit = standardised(block)
        y = _clipped_at_median(geometry, standard.y) if method.iterations else standard.y
        mean = weighted_sum(y, shares)
        deviations = y - mean
        if method.noise == "auto":
            most_correlation = bound(y, errors=2.5, otherwise=1.0) if bound else 0.0
            tests = [each.for_any_noise(deviations, most_correlation) for each in windows]
        elif method.family == "gaussian":
            tests = [each.classical(deviations, None) for each in windows]
        else:
            variance = FAMILIES[method.family].variance((mean + standard.offset) * unit) / unit**2
            tests = [each.classical(deviations, variance / weight_unit(geometry)) for each in windows]
        # A constant has no trend, and the rounding of its mean must not be tested for one.
        flat = (xp.max(y, axis=1, keepdims=True) == xp.min(y, axis=1, keepdims=True)) & xp.isfinite(mean)
        outputs = {}
        for name, if_flat in NO_TREND.items():
            outputs[name] = xp.concat(
                [xp.where(flat, if_flat, getattr(test, name)) for test in tests], axis=1
            )
        return SimpleNamespace(**outputs)

    return work


def _weights(geometry: Geometry) -> Array:
    return namespace(geometry.x[0]).ones_like(geometry.x[0]) if geometry.weights is None else geometry.weights


def _clipped_at_median(geometry: Geometry, y: Array) -> Array:
    """Outliers are drawn in without a look at x, so that this cannot make a trend."""
    xp = namespace(y)
    y = y - xp.min(y, axis=1, keepdims=True)
    y = y - median_over_rows(geometry, y)
    limit = CLIPPED_MEDIANS * median_over_rows(geometry, xp.abs(y))
    return xp.where(limit > 0, clipped(y, -limit, limit), y)


class _TestAtWidth:
    """The methods take (g, n, k) deviations from the weighted mean."""

    def __init__(self, geometry: Geometry, matrix_of: MatrixOf) -> None:
        self._geometry = geometry = prepared(geometry)[0]
        xp = namespace(geometry.x[0])
        self._matrix_of = matrix_of
        self._matrix = matrix_of(geometry, 3)
        self._leverage = RowLeverage(geometry, matrix_of)
        self._autocorrelation = Autocorrelation(geometry)
        self._rows = row_count(geometry)[:, None, None]
        self._weights = _weights(geometry)[..., None]
        self._total = xp.sum(self._weights, axis=1, keepdims=True)

    def classical(self, deviations: Array, variance: Array | None) -> FTest:
        """For independent rows of one variance, which is known for counts."""
        xp, geometry = namespace(deviations), self._geometry
        fit = self._matrix.fit(deviations).values
        trace = xp.sum(self._leverage(), axis=1)[:, None, None]
        # ΣL² for rows that have been scaled to a weight of 1.
        enp = sum_of_products(self._weights, at_each_target(variance_factor, self._matrix, self._matrix_of))
        spare = self._rows - 2.0 * trace + enp
        if variance is None:
            variance = weighted_sum((deviations - fit) ** 2, geometry.weights) / spare
        else:
            spare = xp.full_like(spare, MOST_FREEDOM)
        agreement = xp.maximum(weighted_sum(deviations * fit, geometry.weights), 0.0)
        return FTest(
            agreement / (trace - 1.0) / variance, (trace - 1.0) ** 2 / (enp - 1.0), spare, self._rows, trace
        )

    def for_any_noise(self, deviations: Array, most_correlation: Array | float) -> FTest:
        """For any variances, and serial correlation."""
        xp, weights, rows = namespace(deviations), self._weights, self._rows
        fit = self._matrix.fit(deviations, leverage=True)
        leverage, _, absorbed, _ = Absorption.of(self._geometry, self._leverage(fit))
        trace = xp.sum(leverage, axis=1, keepdims=True)
        weighted = weights * deviations
        squares = weighted * deviations
        # The flat mean is fitted too, so the matrix in the statistic is L less each row's share of that.
        diagonal = (leverage - weights / self._total) * squares
        by_noise = xp.sum(diagonal, axis=1, keepdims=True)
        excess = sum_of_products(weighted, fit.values) - by_noise * (rows / (rows - 1.0))
        variance = 2.0 * (
            sum_of_products(squares, self._fit_variance(squares)) - sum_of_products(diagonal, diagonal)
        )
        # A few large deviations hardly count towards that variance, and leave the distribution as it is.
        freedom = xp.minimum(2.0 * by_noise * by_noise / variance, FREEDOM_PER_TRACE * (trace - 1.0))
        freedom = xp.maximum(freedom, 1.0)
        ratio = xp.where(variance > 0, 1.0 + excess * xp.sqrt(2.0 / (freedom * variance)), 1.0)
        noise_share, inverse_freedom = self._noise(deviations, fit, absorbed, most_correlation)
        statistic = (
            xp.maximum(ratio, 0.0) * xp.sum(squares, axis=1, keepdims=True) / (rows - 1.0) / noise_share
        )
        return FTest(statistic, freedom, 1.0 / inverse_freedom, rows, trace)

    def _fit_variance(self, squares: Array) -> Array:
        """Each row's weight times that of the fit less the mean, if rows have variances squares / weight."""
        xp = namespace(squares)
        of_fit = at_each_target(variance_and_freedom, self._matrix, self._matrix_of, squares)[..., :-1]
        with_mean = self._matrix.fit(squares, leverage=True).values / self._total
        of_mean = sum_of_products(self._weights + xp.zeros_like(squares), squares) / self._total**2
        return self._weights * (of_fit - 2.0 * with_mean + of_mean)

    def _noise(
        self, deviations: Array, fit: Fit, absorbed: Array, most_correlation: Array | float
    ) -> tuple[Array, Array]:
        """The residual variance as a window's mean feels it, correlation included; and 1 / its freedom."""
        residuals = at_unit_weight(self._geometry, deviations - fit.values)
        squares = sum_of_products(residuals, residuals)
        of_residuals = self._autocorrelation.with_replicates(residuals, squares)
        return _felt_noise(squares, of_residuals, most_correlation, absorbed, self._rows)


@elementwise
def _felt_noise(
    squares: Array, of_residuals: Array, most_correlation: Array | float, absorbed: Array, rows: Array
) -> tuple[Array, Array]:
    """As `_TestAtWidth._noise`, from the residuals' sum of squares and correlation."""
    xp = namespace(squares)
    # Signal that the curve cannot follow looks like correlation too, but not in the finest differences.
    correlation = xp.minimum(noise_correlation(of_residuals, absorbed), most_correlation)
    # It counts in the measure that it stands out from its standard error.
    z_squared = xp.where(rows >= LEAST_SERIAL_ROWS, correlation * correlation * rows, 0.0)
    credit = z_squared / (z_squared + 1.0)
    correlation = xp.minimum(correlation * credit * (1.0 + CORRELATION_BIAS / rows), MOST_CORRELATION)
    variance = squares / rows / (1.0 - absorbed_share(correlation, absorbed))
    # The second part is for the error of that correlation.
    inverse_freedom = (1.0 / (1.0 - absorbed) + 2.0 * credit / (1.0 - correlation * correlation)) / rows
    return variance * variance_inflation(correlation, FLAT_WINDOW / absorbed), inverse_freedom
