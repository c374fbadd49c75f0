"""`gaussian_smooth` against scipy.ndimage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import gpusmooth as gs

MODES = ["renormalize", "reflect", "nearest", "mirror", "wrap", "constant"]


def expected(y, sigma, mode, truncate, axes=None):
    present = np.isfinite(y)
    edge = {"mode": "constant" if mode == "renormalize" else mode, "truncate": truncate, "axes": axes}
    weight = gaussian_filter(present.astype(float), sigma, cval=float(mode == "constant"), **edge)
    with np.errstate(invalid="ignore"):
        return gaussian_filter(np.where(present, y, 0.0), sigma, **edge) / weight


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(25))
def test_random_grids(xp, mode, seed):
    rng = np.random.default_rng(seed)
    dimensions = int(rng.integers(1, 5))
    shape = rng.choice([1, 2, 3, 8, 17, 40, 150, 3000][: [8, 7, 6, 5][dimensions - 1]], dimensions)
    y = np.asarray(rng.normal(size=shape), order=rng.choice(["C", "F"]))
    y[rng.random(shape) < rng.choice([0, 0.2])] = rng.choice([np.nan, np.inf])
    axes = rng.permutation(dimensions)[: rng.integers(1, dimensions + 1)].tolist()
    sigma, truncate = rng.choice([0, 0.3, 1, 2.5, 30], len(axes)).tolist(), rng.choice([1.0, 2.7, 4.0])
    result = xp.call(gs.gaussian_smooth, y, sigma=sigma, axes=axes, mode=mode, truncate=truncate)
    assert_allclose(result, expected(y, sigma, mode, truncate, axes), rtol=0, atol=1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(100_001,), (40_000, 3), (300, 333), (50, 60, 45)])
def test_grids_larger_than_the_memory_budget(mode, shape):
    y = np.random.default_rng(0).normal(size=shape)
    y.flat[y.size // 3] = np.nan
    with gs.config(memory=2**20):
        result = gs.gaussian_smooth(y, sigma=1.7, mode=mode, truncate=4)
    assert_allclose(result, expected(y, 1.7, mode, 4), rtol=0, atol=1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "sigma", "truncate"), [((9000,), 500, 2.5), ((2500, 2), 900, 8.0)])
def test_wide_kernels(xp, mode, shape, sigma, truncate):
    y = np.random.default_rng(0).normal(size=shape)
    y[700:900] = np.nan
    with gs.config(memory=2**20):
        result = xp.call(gs.gaussian_smooth, y, sigma=sigma, axes=0, mode=mode, truncate=truncate)
    assert_allclose(result, expected(y, sigma, mode, truncate, (0,)), rtol=0, atol=1e-13)


def test_a_wide_kernel_keeps_its_tails_and_its_cut():
    offsets, sigma = np.arange(-500_000, 500_001), 50_000
    kernel = np.exp(-0.5 * (offsets / sigma) ** 2) * (np.abs(offsets) <= 8 * sigma)
    result = gs.gaussian_smooth(1e200 * (offsets == 0), sigma=sigma, mode="constant", truncate=8)
    assert_allclose(result, 1e200 * kernel / kernel.sum(), rtol=1e-12, atol=0)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float64, 1e-15), (np.float32, 3e-7)])
def test_the_default_cut_is_below_the_precision(xp, dtype, atol):
    y = np.random.default_rng(1).uniform(size=(70, 90)).astype(dtype)
    result = xp.call(gs.gaussian_smooth, y, sigma=2)
    assert result.dtype == dtype
    assert_allclose(result, expected(y.astype(float), 2, "renormalize", 30), rtol=0, atol=atol)


def test_widths_are_in_the_units_of_spacing(xp):
    y = np.random.default_rng(2).normal(size=(3, 20, 30))
    result = xp.call(gs.gaussian_smooth, y, fwhm=6, spacing=[3, 1.5], axes=(-1, 1))
    sigma = [0, gs.fwhm_to_sigma(4), gs.fwhm_to_sigma(2)]
    assert_allclose(result, expected(y, sigma, "renormalize", 12), rtol=0, atol=1e-14)


def test_integer_grid(xp):
    result = xp.call(gs.gaussian_smooth, (np.arange(41) == 20).astype(np.uint8), sigma=1)
    assert result.dtype == np.float64
    assert result[20] == pytest.approx(0.398942, abs=1e-6)


def test_missing_cell_leaves_no_dip(xp):
    y = np.full((21, 21), 10.0)
    y[10, 10] = np.nan
    assert_allclose(xp.call(gs.gaussian_smooth, y, sigma=2), 10, rtol=1e-14)


def test_masked_cells_and_holes_wider_than_the_kernel():
    y = np.ma.masked_equal(np.where(np.arange(60) < 10, 4, -999), -999)
    result = gs.gaussian_smooth(y, sigma=1)
    assert_array_equal(result.mask, np.arange(60) > 18)
    assert_allclose(result.compressed(), 4, rtol=1e-14)


def test_width_zero_returns_the_input(xp):
    y = np.array([[1.0, np.nan], [3, 4]])
    assert_array_equal(xp.call(gs.gaussian_smooth, y, sigma=0), y)


def test_extreme_widths():
    y = np.arange(10.0)
    assert_allclose(gs.gaussian_smooth(y, sigma=1e300), 4.5)
    assert_array_equal(gs.gaussian_smooth(y, sigma=1e-300), y)


def test_empty_grid(xp):
    assert xp.call(gs.gaussian_smooth, np.zeros((0, 5)), sigma=1).shape == (0, 5)
