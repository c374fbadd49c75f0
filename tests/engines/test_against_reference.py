"""Every engine on every array library against the brute-force reference."""

from functools import cache

import numpy as np
import problems
import pytest
import reference
from conftest import forced
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._engines.compressed import CompressedOwn


@cache
def solved(function, seed, rows=None):
    x, y, options = (problems.loess_problem if function == "loess" else problems.kernel_problem)(seed, rows)
    return x, y, options, getattr(reference, function)(x, y, **options)


@pytest.mark.parametrize(("function", "seeds", "compiled"), [("loess", 30, 5), ("kernel_smooth", 10, 2)])
def test_random_problems(request, engine, function, seeds, compiled):
    for seed in range(seeds):
        if seed == compiled:
            request.getfixturevalue("interpreted")  # each further variant would take numba seconds
        x, y, options, expected = solved(function, seed)
        with gs.config(memory=2**20 if seed % 2 else None):
            fit = engine.call(getattr(gs, function), x, y, **options)
        assert_allclose(fit, expected, rtol=1e-9, atol=1e-9, err_msg=f"seed {seed}")


@pytest.mark.parametrize("kernel", ["tricube", "gaussian"])
def test_compiled_weights_on_a_lattice_with_outliers_and_gaps(kernel):
    """Ties and distances of any size are the hard cases for finding the q-th by counting."""
    rng = np.random.default_rng(0)
    x = np.vstack([rng.integers(0, 5, (70, 2)), rng.lognormal(0, 3, (30, 2))])
    y = np.where(rng.random((100, 3)) < [0, 0.1, 0.7], np.nan, rng.normal(size=(100, 3)))
    options = {"kernel": kernel, "degree": 0, "span": np.array([0.04, 0.3, 1])}
    with forced("compiled"):
        assert_allclose(gs.loess(x, y, **options), reference.loess(x, y, **options), rtol=1e-9, atol=1e-9)


def test_gaussian_whose_nearest_row_is_missing_in_one_feature(engine):
    x, y, options, expected = solved("kernel_smooth", 2352, rows=200)
    assert_allclose(engine.call(gs.kernel_smooth, x, y, **options), expected, rtol=1e-9, atol=1e-9)


SHAPES = {
    "even": lambda rng, n: np.arange(n) + 0.0,
    "skewed": lambda rng, n: rng.lognormal(sigma=2.5, size=n),
    "clustered": lambda rng, n: rng.integers(0, 5, n) + 1e-3 * rng.normal(size=n),
    "tied": lambda rng, n: rng.geometric(0.2, n) + 0.0,
    "gapped": lambda rng, n: rng.uniform(size=n) + 50 * (rng.random(n) < 0.25),
}


@pytest.mark.parametrize("name", ["running", "compressed", "proxies", "compiled"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("degree", "kernel"), [(1, "tricube"), (2, "tricube"), (1, "epanechnikov"), (0, "uniform")]
)
def test_running_sums_on_long_series(name, shape, degree, kernel):
    rng = np.random.default_rng(3)
    x = SHAPES[shape](rng, 4000)
    y, weights = np.sin(3 * x / x.std()) + rng.normal(size=4000), rng.uniform(0.1, 2, 4000)
    rows = np.concatenate([rng.integers(4000, size=30), np.argsort(x)[[0, 1, -2, -1]]])
    options = {"degree": degree, "kernel": kernel, "weights": weights}
    with forced(name):
        fit = gs.loess(x, y, **options)
    assert_allclose(fit[rows], reference.loess(x, y, at=x[rows], **options), rtol=0, atol=1e-9 * np.ptp(y))


@pytest.mark.parametrize("name", ["running", "compressed", "proxies", "compiled"])
def test_running_sums_with_robustness_gaps_and_fixed_windows(name):
    rng = np.random.default_rng(4)
    x = rng.uniform(size=2500)
    y = np.sin(9 * x)[:, None] + rng.standard_t(2, (2500, 3))
    y[rng.random(y.shape) < 0.1] = np.nan

    def fits():
        return gs.loess(x, y, iterations=2), gs.kernel_smooth(x, y, bandwidth=0.2, kernel="tricube", degree=1)

    with forced("tiled"):
        expected = fits()
    with forced(name):
        assert_allclose(fits(), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", ["tricube", "gaussian"])
def test_spatial_tiles_lose_no_neighbour(xp, kernel):
    rng = np.random.default_rng(5)
    x = np.column_stack([rng.lognormal(size=1500), rng.normal(size=1500)])
    y, rows = rng.normal(size=(1500, 2)), rng.integers(1500, size=40)
    for function, options in (
        ("loess", {"span": 0.03}),
        ("kernel_smooth", {"bandwidth": np.array([0.3, 0.1])}),
    ):
        fit = xp.call(getattr(gs, function), x, y, kernel=kernel, **options)
        expected = getattr(reference, function)(x, y, at=x[rows], kernel=kernel, **options)
        assert_allclose(fit[rows], expected, rtol=0, atol=1e-9)


def test_interpolation_is_exact_outside_its_box_and_drops_missing_rows(engine):
    rng = np.random.default_rng(6)
    x = rng.integers(0, 40, (120, 4)).astype(float)
    y = np.sin(x / 6) + 0.1 * rng.normal(size=x.shape)
    y[rng.random(y.shape) < [0, 0.1, 0.5, 0.9]] = np.nan
    at = np.linspace(-5, 45, 26)
    options = {"span": 0.5, "extrapolate": "polynomial"}
    fit = engine.call(gs.loess, x, y, at=at, paired=True, surface="interpolate", **options)
    for f, rows in enumerate(np.isfinite(y).T):
        assert_allclose(
            fit[:, f], gs.loess(x[rows, f], y[rows, f], at=at, surface="interpolate", **options), atol=1e-9
        )
    outside = (at < -1) | (at > 41)
    assert_allclose(fit[outside], reference.loess(x, y, at=at[outside], paired=True, **options), atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "width", "degree", "iterations", "origin"),
    [
        ("tricube", 1e-4, 1, 0, 0),
        ("tricube", 1e-4, 2, 0, 1e6),
        ("tricube", 1e-4, 2, 1, 0),
        ("gaussian", 0.5, 2, 0, 0),
        ("gaussian", 0.01, 2, 0, 0),
    ],
)
def test_clustered_or_gaussian_series_are_compressed(monkeypatch, kernel, width, degree, iterations, origin):
    calls, compressed_fit = [], CompressedOwn.fit
    monkeypatch.setattr(
        CompressedOwn, "fit", lambda *given, **named: calls.append(1) or compressed_fit(*given, **named)
    )
    rng = np.random.default_rng(8)
    x = origin + rng.integers(0, 3, 12_000) + width * rng.normal(size=12_000)
    y = np.column_stack([np.sin(x - origin) + rng.standard_t(3, 12_000)] * 2)
    y[::7, 1] = np.nan
    options = {"span": 0.5, "kernel": kernel, "degree": degree, "iterations": iterations}
    with forced("compiled"):
        fit = gs.loess(x, y, **options)
        assert calls
        # Now every window is summed directly.
        rows = rng.integers(12_000, size=20)
        monkeypatch.setattr("gpusmooth._tuning.LOOP_COMPRESSED_ROWS", 12_000)
        expected = (
            gs.loess(x, y, **options)[rows] if iterations else reference.loess(x, y, at=x[rows], **options)
        )
    assert_allclose(fit[rows], expected, rtol=0, atol=1e-9)
    with gs.config(compiled=False):
        calls.clear()
        assert_allclose(gs.loess(x, y, **options)[rows], expected, rtol=0, atol=1e-9)
    assert calls
