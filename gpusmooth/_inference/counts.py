"""Noise, bands and the choice of window for counts.

Counts often vary more than their family says. With ``noise="auto"`` its variance is multiplied by a
dispersion, as in quasi-likelihood (Wedderburn 1974, Biometrika 61:439), which is never taken to be below 1.
"""

from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from .._backend.arrays import Array, namespace
from .._engines.counts import Estimates, LocalLikelihood
from .._execute.task import Length, MatrixOf, Task, Worker
from .._local.extrapolate import hide_outside
from .._local.families import FAMILIES
from .._local.geometry import Geometry
from .._local.smoother import Block, prepared
from .bands import FLAT_WINDOW, t_quantile, variance_and_freedom
from .residuals import Absorption, at_unit_weight, weighted_sum
from .serial import Autocorrelation, absorbed_share, shown_correlation, sum_of_products, variance_inflation
from .statistics import weight_unit
from .variances import RowLeverage, at_each_target, variance_factor

# For a row's variance, its mean is kept this share of its window's away from 0 and 1. A fit to a few counts
# can come as near to those as it likes.
LEAST_MEAN_SHARE = 0.05
# Each window's dispersion is drawn toward the feature's as by about this many counts.
POOLED_COUNTS = 10.0
# A wider half of an interval on the link scale means that the window holds about one count, or none.
MOST_HALF_WIDTH = 2.0


def least_squares(geometry: Geometry) -> Geometry:
    """The same windows without the family."""
    return geometry._replace(method=geometry.method._replace(family="gaussian", interpolate=False))


def likelihood_of(geometry: Geometry, matrix_of: MatrixOf) -> LocalLikelihood:
    found = matrix_of(geometry)
    assert isinstance(found, LocalLikelihood)
    return found


class Residuals(NamedTuple):
    """(g, n, k) each, scaled to a total of 1 and so 0 on padding."""

    residuals: Array
    variances: Array  # that the family gives them
    means: Array  # the fit, unscaled


class RowFits:
    """The fit at each row of a `prepared` geometry. For one predictor it is interpolated, to save time."""

    def __init__(self, geometry: Geometry, matrix_of: MatrixOf) -> None:
        method = geometry.method._replace(interpolate=geometry.method.predictors == 1)
        self.geometry = geometry = geometry.at_rows()._replace(method=method)
        self._likelihood = likelihood_of(geometry, matrix_of)
        linear = least_squares(geometry)
        self.absorption = Absorption.of(geometry, RowLeverage(linear, matrix_of)())

    def __call__(self, rates: Array) -> Residuals:
        xp, geometry, family = namespace(rates), self.geometry, self._likelihood.family
        found = self._likelihood.estimate(rates)
        means = family.mean(found.link)
        inner = xp.maximum(means, LEAST_MEAN_SHARE * found.window_mean)
        if family.highest == 1:
            inner = xp.minimum(inner, 1.0 - LEAST_MEAN_SHARE * (1.0 - found.window_mean))
        variances = family.variance(inner)
        if geometry.present is not None:
            variances = xp.where(geometry.present[..., None], variances, 0.0)
        residuals = at_unit_weight(geometry, rates - means) * weight_unit(geometry) ** 0.5
        return Residuals(residuals, variances, inner)

    def dispersion(self, found: Residuals) -> Array:
        """(g, 1, k): the squared residuals over what the family expects of them; 1 if it expects none."""
        xp = namespace(found.residuals)
        expected = xp.sum(found.variances * self.absorption.kept, axis=1, keepdims=True)
        return xp.where(expected > 0, sum_of_products(found.residuals, found.residuals) / expected, 1.0)

    def deviance(self, rates: Array, found: Residuals) -> Array:
        """(g, 1, k)."""
        each = self._likelihood.family.deviance(rates, found.means)
        return weighted_sum(each, self.geometry.weights) * weight_unit(self.geometry)


def count_band(level: float | None) -> Task:
    """The task of finding the ends of an interval or, without a `level`, the standard error."""
    outputs: dict[str, Length] = dict.fromkeys(["low", "high"] if level else ["stderr"], "targets")
    return Task(partial(_band, level), outputs, needs="squares", inspects="prior")


def _band(level: float | None, geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, (ready, outside) = namespace(geometry.x[0]), prepared(geometry)
    likelihood, family = likelihood_of(ready, matrix_of), FAMILIES[geometry.method.family]
    linear = matrix_of(least_squares(ready), 2)
    flat_variance = at_each_target(variance_factor, linear, matrix_of) / weight_unit(geometry)
    row_fits = RowFits(ready, matrix_of) if geometry.method.noise == "auto" else None
    autocorrelation = Autocorrelation(ready)

    def dispersion_and_freedom(row_fits: RowFits, rates: Array) -> tuple[Array, Array]:
        """At each target, with 1 / its degrees of freedom."""
        found = row_fits(rates)
        _, kept, absorbed, rows = row_fits.absorption
        squares = found.residuals * found.residuals / xp.maximum(kept, LEAST_MEAN_SHARE)
        sums = at_each_target(variance_and_freedom, linear, matrix_of, squares)
        observed = sums[..., :-1]
        expected = at_each_target(variance_and_freedom, linear, matrix_of, found.variances)[..., :-1]
        # The window's rows say no more about their variance than its counts do.
        events = expected / weight_unit(geometry) / (flat_variance * flat_variance)
        pooled = xp.maximum(row_fits.dispersion(found), 1.0)
        freedom = 1.0 / (1.0 / sums[..., -1:] + 2.0 * pooled / events)
        local = xp.where(expected > 0, observed / expected, 0.0)
        dispersion = xp.maximum((freedom * local + POOLED_COUNTS * pooled) / (freedom + POOLED_COUNTS), 1.0)

        pearson = xp.where(found.variances > 0, found.residuals / xp.sqrt(found.variances), 0.0)
        of_residuals = autocorrelation.with_replicates(pearson, sum_of_products(pearson, pearson))
        correlation = shown_correlation(of_residuals, absorbed, rows)
        dispersion *= variance_inflation(correlation, FLAT_WINDOW / absorbed)
        dispersion *= (1.0 - absorbed) / (1.0 - absorbed_share(correlation, absorbed))
        # Only the excess over the family's variance is uncertain.
        return dispersion, (1.0 - 1.0 / dispersion) / (freedom + POOLED_COUNTS)

    def work(block: Block) -> SimpleNamespace:
        found = likelihood.estimate(block.y, variances=True)
        if row_fits is None:
            dispersion, inverse_freedom = xp.ones_like(flat_variance), xp.zeros_like(flat_variance)
        else:
            dispersion, inverse_freedom = dispersion_and_freedom(row_fits, block.y)
        squared_quantile = 1.0 if level is None else t_quantile(level, inverse_freedom) ** 2
        spread = squared_quantile * dispersion
        assert found.variance is not None
        half = xp.sqrt(spread * found.variance / weight_unit(geometry))
        low, high = _limits(geometry, found, half, spread * flat_variance)
        ends = {"low": low, "high": high}
        if level is None:
            by_slope = half * family.variance(family.mean(found.link))
            ends = {"stderr": xp.where(half <= 0.5 * MOST_HALF_WIDTH, by_slope, 0.5 * (high - low))}
        return SimpleNamespace(**{name: hide_outside(end, outside, geometry) for name, end in ends.items()})

    return work


def _limits(geometry: Geometry, found: Estimates, half: Array, spread: Array) -> tuple[Array, Array]:
    """The link ± `half`. With too few counts for that, no further out than a score interval reaches."""
    xp, family = namespace(half), FAMILIES[geometry.method.family]
    mean, ordinary = family.mean(found.link), half <= MOST_HALF_WIDTH
    low, high = family.mean(found.link - half), family.mean(found.link + half)
    lowest = family.score_limit(xp.minimum(mean, found.window_mean), spread, -1.0)
    highest = family.score_limit(xp.maximum(mean, found.window_mean), spread, 1.0)
    low = xp.where(ordinary | (low > lowest), low, xp.maximum(lowest, 0.0))
    high = xp.where(ordinary | (high < highest), high, xp.minimum(highest, family.highest))
    return xp.minimum(low, mean), xp.maximum(high, mean)


def _dispersion(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    row_fits = RowFits(prepared(geometry.at_rows())[0], matrix_of)
    return lambda block: SimpleNamespace(dispersion=row_fits.dispersion(row_fits(block.y)))


DISPERSION = Task(_dispersion, {"dispersion": 1}, needs="leverage", inspects="prior")
