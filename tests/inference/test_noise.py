"""`noise="auto"`: its formula against dense matrices, and its coverage on noise of known kinds."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._inference.bands import t_quantile

X = np.linspace(0, 1, 400)


def noise(correlation=0.0, features=400, rows=400, seed=0):
    white = np.random.default_rng(seed).normal(size=(rows + 50, features))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white, axis=0)[50:]


def coverage(y, truth, rows=slice(None), **options):
    low, high = gs.fit_loess(X, y, **options).interval()
    return ((low <= truth) & (truth <= high))[rows].mean()


@pytest.mark.parametrize("predictors", [1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_sandwich_against_dense_matrices(engine, predictors, weighted):
    rng = np.random.default_rng(0)
    x, at = rng.uniform(size=(40, predictors)), rng.uniform(size=(7, predictors))
    weights = rng.uniform(1, 5, 40) if weighted else np.ones(40)
    # Signs that alternate along x show no positive correlation.
    y = rng.uniform(0.5, 2, (40, 3)) * (-1.0) ** x[:, :1].argsort(axis=0).argsort(axis=0)
    y[rng.random(40) < 0.1, 2] = np.nan

    def results(x, y, at, weights):
        fit = gs.fit_loess(x, y, span=0.6, weights=weights)
        return fit.stderr(at), *fit.interval(at, 0.9), fit.interval(at, 0.9, kind="prediction", weight=2)[1]

    found = [to_host(result) for result in results(*map(engine.asarray, (x, y, at, weights)))]
    for f in range(3):
        at_rows, present = reference.operator(x, y[:, f], None, weights, span=0.6)
        matrix = reference.operator(x, y[:, f], at, weights, span=0.6)[0]
        own, w, h = y[present, f], weights[present], np.diag(at_rows)
        squares, kept = w * (own - at_rows @ own) ** 2, (1 - h) ** 1.25
        variances = (squares + 2 * h * squares.sum() / kept.sum()) / (kept + 2 * h)
        shares = matrix**2 / w
        stderr = np.sqrt(shares @ variances)
        t = stats.t.ppf(0.95, shares.sum(axis=1) ** 2 / (shares**2).sum(axis=1) + 2)
        new = np.sqrt(stderr**2 + shares @ variances / shares.sum(axis=1) / 2)
        assert_allclose(found[0][:, f], stderr, rtol=1e-8)
        assert_allclose(found[1][:, f] + found[2][:, f], 2 * matrix @ own, atol=1e-9)
        assert_allclose(found[2][:, f] - matrix @ own, t * stderr, rtol=1e-4)
        assert_allclose(found[3][:, f] - matrix @ own, t * new, rtol=1e-4)


@pytest.mark.parametrize("iterations", [0, 2])
def test_every_engine_gives_the_band_of_each_feature_alone(engine, iterations):
    rng = np.random.default_rng(1)
    x, y = np.sort(rng.integers(0, 70, 90)).astype(float), noise(0.7, 5, 90)
    y[:, 3:][rng.random((90, 2)) < 0.2] = np.nan
    options, order = {"span": 0.5, "iterations": iterations}, rng.permutation(90)
    found = engine.call(lambda x, y: gs.fit_loess(x, y, **options).interval()[1], x[order], y[order])
    for f, rows in enumerate(np.isfinite(y).T):
        alone = gs.fit_loess(x[rows], y[rows, f], **options).interval()[1]
        assert_allclose(found[order.argsort(), f][rows], alone, rtol=1e-7)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_t_quantiles_are_scipys(level):
    freedom = np.geomspace(2, 1e6, 200)
    assert_allclose(t_quantile(level, 1 / freedom), stats.t.ppf((1 + level) / 2, freedom), rtol=1e-3)


@pytest.mark.parametrize("iterations", [0, 3])
def test_unequal_noise_is_covered_at_its_noisy_end(iterations):
    y = X[:, None] + (0.1 + 0.9 * X[:, None]) * noise()
    assert 0.92 < coverage(y, X[:, None], X > 0.9, iterations=iterations) < 0.98
    assert coverage(y, X[:, None], X > 0.9, iterations=iterations, noise="equal") < 0.85


@pytest.mark.parametrize("correlation", [0, 0.3, 0.6])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_serial_noise_is_covered(correlation, missing):
    y = np.where(np.random.default_rng(1).random((400, 200)) < missing, np.nan, noise(correlation, 200))
    assert 0.92 < coverage(y, 0) < 0.98


@pytest.mark.parametrize("shared", [0, 1])
def test_replicates_are_covered_whether_or_not_they_share_an_error(shared):
    y = noise() + shared * np.repeat(noise(rows=40, seed=1), 10, axis=0)
    low, high = gs.fit_loess(np.repeat(np.arange(40), 10), y).interval()
    assert 0.9 < ((low <= 0) & (high >= 0)).mean() < 0.98


def test_plain_noise_costs_little_width():
    auto, equal = (
        np.ptp(gs.fit_loess(X, noise(), noise=kind).interval(), axis=0) for kind in ("auto", "equal")
    )
    assert 1 < auto.mean() / equal.mean() < 1.08


def test_predictions_follow_the_local_noise():
    spread = 0.1 + 0.9 * X[:, None]
    low, high = gs.fit_loess(X, spread * noise()).interval(kind="prediction")
    new = spread * noise(seed=1)
    covered = (low <= new) & (new <= high)
    assert 0.92 < covered[X > 0.9].mean() < 0.98
    assert np.median((high - low)[X < 0.1]) < 0.3 * np.median((high - low)[X > 0.9])


def test_a_long_series_has_the_errors_of_exact_sums(monkeypatch):
    x = np.random.default_rng(0).uniform(size=1500)
    y = (0.1 + x[:, None]) * noise(0, 2, 1500)
    exact = gs.fit_loess(x, y).stderr()
    monkeypatch.setattr("gpusmooth._engines.protocol.EXACT_ROWS", 100)
    assert_allclose(gs.fit_loess(x, y).stderr(), exact, rtol=5e-3)


@pytest.mark.parametrize("correlation", [0.3, 0.6])
def test_selection_does_not_chase_serial_noise(correlation):
    curve = np.sin(2 * np.pi * X)[:, None]
    y = curve + 0.5 * noise(correlation, 200)

    def error(fit):
        return np.sqrt(np.mean((fit - curve) ** 2))

    best = min(error(gs.loess(X, y, span=span)) for span in np.geomspace(0.05, 1, 12))
    assert error(gs.loess(X, y, span="auto")) < 1.2 * best
    assert error(gs.loess(X, y, span=gs.select_span(X, y, noise="equal").span)) > 2 * best
    best = min(error(gs.kernel_smooth(X, y, bandwidth=width)) for width in np.geomspace(0.01, 0.2, 12))
    assert error(gs.kernel_smooth(X, y, bandwidth="auto")) < 1.2 * best


@pytest.mark.parametrize(("even", "periods"), [(True, 10), (True, 20), (True, 35), (False, 10), (False, 20)])
def test_fine_signal_is_not_taken_for_serial_noise(even, periods):
    x = X if even else np.random.default_rng(0).uniform(size=400)
    curve = np.sin(2 * np.pi * periods * x)[:, None]
    for spread in (1e-4, 3e-3, 0.03, 0.3):
        y = curve + spread * noise(features=20)
        auto, equal = (
            np.sqrt(np.mean((gs.loess(x, y, span=gs.select_span(x, y, noise=kind).span) - curve) ** 2))
            for kind in ("auto", "equal")
        )
        assert auto < 1.2 * equal, spread


def test_the_choice_ignores_the_order_of_tied_rows_and_gaps(engine):
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.integers(0, 900, 150)).astype(float), noise(0.6, 4, 150)
    y[:, 2:][rng.random((150, 2)) < 0.2] = np.nan
    order = rng.permutation(150)
    found = engine.call(lambda x, y: gs.select_span(x, y, spans=[0.2, 0.5]).scores, x[order], y[order])
    for f, rows in enumerate(np.isfinite(y).T):
        assert_allclose(found[:, f], gs.select_span(x[rows], y[rows, f], spans=[0.2, 0.5]).scores, atol=1e-8)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5])
def test_sparse_counts_are_flagged(rate):
    y = np.random.default_rng(0).poisson(rate, (400, 50))
    fit = gs.fit_loess(X, y, iterations=3)
    lost = fit.fitted.mean(axis=0) < 0.5 * y.mean(axis=0)
    assert (fit.status[lost] & gs.FitStatus.SIGNAL_REMOVED).all()
    assert lost.all() or rate > 0.1


def test_a_rejected_peak_is_flagged_and_outliers_are_not():
    y = noise(features=60)
    y[195:205, :10] += 20
    y[:, 10:30] += 20 * (np.random.default_rng(1).random((400, 20)) < 0.05)
    flagged = gs.fit_loess(X, y, iterations=3).status & gs.FitStatus.SIGNAL_REMOVED > 0
    assert flagged.tolist() == [True] * 10 + [False] * 50


@pytest.mark.parametrize("iterations", [0, 1])
def test_a_long_series_takes_its_residuals_from_some_rows(monkeypatch, iterations):
    rng = np.random.default_rng(0)
    x, at = rng.beta(1, 2, 1500), np.linspace(0, 1, 7)
    y = np.sin(9 * x[:, None]) + rng.normal(0, 0.1, (1500, 2))
    y[:900, 1] = np.nan
    exact = gs.fit_loess(x, y, iterations=iterations).stderr(at)
    monkeypatch.setattr("gpusmooth._engines.protocol.EXACT_ROWS", 1000)
    found = gs.fit_loess(x, y, iterations=iterations).stderr(at)
    assert 0 < np.max(np.abs(found / exact - 1)[:, 0]) < 1e-2
    assert np.allclose(found[:, 1], exact[:, 1], rtol=1e-9, atol=0)
