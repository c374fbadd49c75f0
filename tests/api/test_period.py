"""Predictors that wrap."""

import numpy as np
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import gpusmooth as gs


def cycle(rows, features=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-24, 72, rows)
    return x, np.sin(2 * np.pi * x[:, None] / 24 + np.arange(features)) + rng.normal(0, 0.3, (rows, features))


@pytest.mark.parametrize(
    "options", [{"span": 0.2}, {"span": 1, "degree": 2}, {"span": 1, "kernel": "uniform"}]
)
def test_every_engine_equals_brute_force(engine, interpreted, options):
    x, y = cycle(60)
    y[:9, 0] = np.nan
    options = options | {"period": 24, "at": np.array([-0.1, 0, 0.1, 12, 23.9, 240])}
    assert_allclose(engine.call(gs.loess, x, y, **options), reference.loess(x, y, **options), atol=1e-9)


def test_an_even_grid_equals_scipy():
    y = np.random.default_rng(0).normal(size=(365, 3))
    found = gs.kernel_smooth(np.arange(365), y, bandwidth=7, truncate=4, period=365)
    assert_allclose(found, gaussian_filter1d(y, 7, axis=0, mode="wrap"), atol=1e-12)


@pytest.mark.parametrize("noise", ["auto", "equal"])
@pytest.mark.parametrize(
    ("fit_with", "width"), [(gs.fit_loess, {"span": "auto"}), (gs.fit_kernel, {"fwhm": 4, "degree": 1})]
)
def test_nothing_depends_on_where_the_seam_is(fit_with, width, noise):
    x, y = cycle(150)
    at = np.array([0.0, 5, 23.5])

    def members(shift):
        fit = fit_with(x + shift, y, period=24, noise=noise, **width)
        return [
            *fit.interval(at + shift),
            fit.derivative(at + shift),
            fit.trace,
            fit.df,
            fit.test().statistic,
        ]

    for moved, expected in zip(members(1000.3), members(0), strict=True):
        assert_allclose(moved, expected, rtol=1e-7)


def test_rows_of_one_phase_are_ties_whatever_their_rounding():
    y = np.random.default_rng(0).normal(size=400)
    found = gs.loess(0.1 * np.arange(400), y, period=1, neighbors=10)
    assert_allclose(found, np.tile(y.reshape(40, 10).mean(axis=0), 40))


def test_dates_with_targets_in_a_finer_unit():
    days = np.arange("2020-01-01", "2023-01-01", 3, dtype="datetime64[D]")
    y = np.random.default_rng(0).normal(size=len(days))
    fit = gs.fit_kernel(days, y, bandwidth="10D", period="365.25D")
    expected = gs.kernel_smooth(3 * np.arange(len(days)), y, at=[0.5], bandwidth=10, period=365.25)
    assert_allclose(fit.predict(["2020-01-01T12:00"]), expected)
    assert fit.bandwidth == np.timedelta64(10, "D")


def test_one_of_two_predictors_in_many_tiles():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, [360, 90], (1500, 2)), rng.normal(size=1500)
    options = {"period": [360, None], "neighbors": 40}
    assert_allclose(gs.loess(x, y, **options)[::30], reference.loess(x, y, at=x[::30], **options), atol=1e-9)


def test_longitudes_round_the_globe_wrap_by_themselves():
    longitudes = np.arange(-180.0, 180, 5)
    y = np.random.default_rng(0).normal(size=72)
    labelled = xr.DataArray(y, {"lon": ("lon", longitudes, {"units": "degrees_east"})})
    assert_allclose(gs.loess("lon", labelled), gs.loess(longitudes, y, period=360))


def test_bands_see_serial_noise_across_many_turns():
    rng = np.random.default_rng(0)
    noise = lfilter([1], [1, -0.7], rng.normal(size=(6 * 120, 200)), axis=0)
    low, high = gs.fit_loess(np.arange(6 * 120), noise, period=120).interval(np.arange(0, 120, 20))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98
