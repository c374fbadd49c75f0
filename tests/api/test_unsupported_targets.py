"""`extrapolate="auto"`: held ends, damped gaps, and the textbook fit everywhere else."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import gpusmooth as gs

RNG = np.random.default_rng(0)
CLUSTERS = np.repeat(np.arange(4.0), 12) + RNG.uniform(-1e-3, 1e-3, 48)
BETWEEN = np.linspace(0.01, 2.99, 60)


def test_values_below_a_detection_limit_give_no_negative_trend():
    x = np.arange(200)
    y = 10_000 * np.exp(-x / 60)[:, None] + RNG.normal(0, 300, (200, 100))
    y[y < 2500] = np.nan
    assert gs.loess(x, y, iterations=3).min() > 0
    assert gs.loess(x, y, iterations=3, extrapolate="polynomial").min() < 0


def test_targets_beyond_the_table_follow_the_polynomial_unless_a_feature_stops_short(engine):
    x = np.arange(1.0, 13.0)
    y = np.column_stack([2 * x, np.where(x < 11, 2 * x, np.nan)])
    at, expected = np.array([0.0, 11, 14]), [[0, 0], [22, 20], [28, 20]]
    assert_allclose(engine.call(gs.loess, x, y, at=at, span=0.6), expected, atol=1e-9)
    assert_allclose(engine.call(gs.kernel_smooth, x, y, at=at, bandwidth=3, degree=1), expected, atol=1e-9)
    assert_allclose(engine.call(gs.kernel_smooth, x, y, bandwidth=3, degree=1)[-3:, 1], 20)


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("iterations", [0, 2])
def test_fits_between_clusters_stay_near_the_data(engine, degree, iterations):
    y = np.random.default_rng(1).normal(size=(48, 3))
    options = {"at": BETWEEN, "degree": degree, "iterations": iterations}
    fit = engine.call(gs.loess, CLUSTERS, y, **options)
    assert_allclose(fit, reference.loess(CLUSTERS, y, **options), atol=1e-6)
    assert np.abs(fit).max() < 10
    assert np.abs(gs.loess(CLUSTERS, y, extrapolate="polynomial", **options)).max() > 100


@pytest.mark.parametrize("kernel", ["tricube", "gaussian"])
def test_wide_windows_are_damped_by_every_engine(engine, kernel):
    rng = np.random.default_rng(2)
    x, y = rng.integers(0, 2, 3000) + rng.normal(0, 1e-4, 3000), rng.normal(size=3000)
    options = {"at": np.linspace(0.001, 0.4, 200), "kernel": kernel, "span": 0.4, "sigma_ratio": 0.1}
    fit = engine.call(gs.loess, x, y, **options)[::20]
    assert_allclose(fit, reference.loess(x, y, **{**options, "at": options["at"][::20]}), atol=1e-7)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_fit_at_a_row_is_the_textbook_one_even_if_the_row_is_far_and_light(degree):
    x, y = np.append(CLUSTERS, [0.4, 1.6]), RNG.normal(size=(50, 4))
    y[-1] = 50
    options = {"weights": np.append(np.ones(48), [1e-9, 1]), "degree": degree, "iterations": 2}
    assert_allclose(gs.loess(x, y, at=x, **options), gs.loess(x, y, extrapolate="polynomial", **options))


def test_damping_is_continuous_in_the_target():
    y = RNG.normal(size=48)
    steps = [
        np.abs(np.diff(gs.loess(CLUSTERS, y, at=np.linspace(0, 0.02, m), span=0.25))).max()
        for m in (2000, 20_000)
    ]
    assert steps[1] < 0.15 * steps[0]


def test_well_supported_fits_are_untouched():
    x, y, at = RNG.uniform(size=200), RNG.normal(size=(200, 3)), np.linspace(-0.1, 1.1, 99)
    for degree in (1, 2):
        fits = [gs.loess(x, y, at=at, degree=degree, extrapolate=rule) for rule in ("auto", "polynomial")]
        assert_allclose(*fits, atol=1e-10)
