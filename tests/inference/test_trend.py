"""The test for a trend, against statsmodels and under permutation; and fits with a fixed bandwidth."""

import numpy as np
import pytest
import reference
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.stats.multitest import multipletests

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

RNG = np.random.default_rng(0)
X = np.sort(RNG.random(200))
Y = np.linspace(0, 1, 8) * np.sin(6 * X[:, None]) + RNG.normal(size=(200, 8))


def test_with_one_flat_window_it_is_the_f_test_of_a_regression():
    weights = np.linspace(1, 3, 200)
    found = gs.fit_loess(X, Y, span=4, kernel="uniform", degree=2, noise="equal").test()
    fits = [sm.OLS(y, np.vander(X, 3)).fit() for y in Y.T]
    assert_allclose(found.statistic, [fit.fvalue for fit in fits])
    assert_allclose(found.pvalue, [fit.f_pvalue for fit in fits])
    assert_allclose(found.qvalue, multipletests(found.pvalue, method="fdr_bh")[1])
    weighted = gs.fit_loess(X, Y[:, 3], weights=weights, span=4, kernel="uniform", noise="equal").test()
    assert weighted.pvalue == pytest.approx(
        sm.WLS(Y[:, 3], np.vander(X, 2), weights).fit().f_pvalue, rel=1e-6
    )


def test_for_counts_it_is_the_score_test():
    rng = np.random.default_rng(0)
    totals = rng.uniform(1, 5, 200)
    y = rng.poisson(totals * np.exp(0.2 * X))
    flat = sm.GLM(y, np.ones(200), sm.families.Poisson(), exposure=totals).fit()
    found = gs.fit_loess(
        X, y, family="poisson", totals=totals, span=4, kernel="uniform", noise="equal"
    ).test()
    assert found.pvalue == pytest.approx(flat.score_test(exog_extra=X[:, None])[1], rel=1e-5)


@pytest.mark.parametrize("span", [0.3, "auto"])
@pytest.mark.parametrize("kind", ["plain", "unequal", "serial", "logs", "counts", "outliers"])
def test_level(kind, span):
    rng, options = np.random.default_rng(1), {}
    shape = (200, 600 if kind in ("counts", "outliers") and span == "auto" else 2000)
    y = rng.normal(size=shape)
    if kind == "unequal":
        y *= 0.1 + X[:, None]
    elif kind == "serial":
        y = lfilter([1], [1, -0.6], y, axis=0)
    elif kind == "outliers":
        y, options = rng.standard_cauchy(shape), {"iterations": 1}
    elif kind != "plain":
        y = rng.negative_binomial(1, rng.uniform(0.05, 0.7, shape[1]), shape)
        y, options = (np.log1p(y), {}) if kind == "logs" else (y, {"family": "poisson"})
    with gs.config(compiled=False):
        pvalue = gs.fit_loess(X, y, span=span, **options).test().pvalue
    assert 0.02 < np.mean(pvalue < 0.05) < 0.08
    assert np.mean(pvalue < 0.001) < 0.005


def test_trends_are_found_despite_misfit_outliers_or_few_rows():
    rng = np.random.default_rng(0)
    switch = np.tanh(30 * (X - 0.5)) + rng.normal(0, 0.05, 200)
    assert gs.fit_loess(X, switch).test().pvalue < 1e-12
    assert gs.fit_loess(X, 10 * X + rng.standard_cauchy(200), iterations=2).test().pvalue < 1e-6
    times = np.repeat(np.arange(5), 3)
    assert gs.fit_loess(times, times + rng.normal(0, 0.3, 15), span=0.75).test().pvalue < 1e-3
    assert gs.fit_loess(X, np.sin(40 * X) + rng.normal(size=200), span="auto").test().pvalue < 1e-3


@pytest.mark.parametrize("options", [{}, {"span": "auto"}, {"noise": "equal", "iterations": 1}])
def test_gaps_units_and_order_change_nothing(engine, interpreted, options):
    rows = np.random.default_rng(0).permutation(200)[:40]
    x, y = X[rows], np.column_stack([Y[rows, 7], Y[rows, 6], np.full(40, 0.1), np.full(40, np.nan)])
    y[:10, 0] = np.nan
    found = gs.fit_loess(x, engine.asarray(1e9 + 1e3 * y), **options).test()
    pvalue, qvalue = to_host(found.pvalue), to_host(found.qvalue)
    assert pvalue[0] == pytest.approx(gs.fit_loess(x[:9:-1], y[:9:-1, 0], **options).test().pvalue, rel=1e-6)
    assert_allclose(pvalue[2:], [1, np.nan])
    assert_allclose(qvalue[:3], multipletests(pvalue[:3], method="fdr_bh")[1])


@pytest.mark.parametrize(("fit_with", "width"), [(gs.fit_loess, "span"), (gs.fit_kernel, "bandwidth")])
def test_the_widths_that_are_tried_follow_a_feature_s_own_rows(fit_with, width):
    options = {width: "auto", "degree": 0}
    gapped = np.where(np.arange(200)[:, None] % 3 < 2, Y, np.nan)
    kept = np.isfinite(gapped[:, 0])
    assert_allclose(fit_with(X, gapped, **options).test(), fit_with(X[kept], Y[kept], **options).test())


def test_a_kernel_fit_has_the_errors_of_its_operator(xp):
    x, y, at = X[::5], Y[::5, :2].copy(), np.array([0.1, 0.5])
    y[3, 0] = np.nan
    options = {"bandwidth": 0.1, "degree": 1, "truncate": 3}
    fit = gs.fit_kernel(x, xp.asarray(y), noise="equal", **options)
    rows, present = reference.operator(x, y[:, 0], **options)
    rest = np.eye(len(rows)) - rows
    scale = np.linalg.norm(rest @ y[present, 0]) / np.linalg.norm(rest)
    errors = scale * np.linalg.norm(reference.operator(x, y[:, 0], at, **options)[0], axis=1)
    assert_allclose(to_host(fit.stderr(at))[:, 0], errors)
    assert np.isnan(to_host(fit.residuals)[3, 0])
    assert_allclose(to_host(fit.bandwidth), 0.1)
    assert fit.span is None
    assert "bandwidth=0.1," in repr(fit)


@pytest.mark.parametrize("options", [{}, {"iterations": 2}, {"truncate": 3}, {"period": 1}])
def test_a_chosen_bandwidth_can_be_passed_back(options):
    fit = gs.fit_kernel(X, Y, bandwidth="auto", **options)
    assert_allclose(gs.kernel_smooth(X, Y, bandwidth=fit.bandwidth, **options), fit.fitted, atol=1e-9)
    assert fit.bandwidth[-1] < fit.bandwidth[0]
