"""Agreement with R, statsmodels and published values."""

import numpy as np
import pytest
from conftest import R_VALUES
from numpy.testing import assert_allclose
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

import gpusmooth as gs

R = np.genfromtxt(R_VALUES / "loess.csv", delimiter=",", names=True)
ONE, TWO = R["x1"], np.column_stack([R["x1"], R["x2"]])
R_FITS = {
    "linear": (ONE, {"span": 0.3}),
    "constant": (ONE, {"span": 0.3, "degree": 0}),
    "quadratic": (ONE, {"span": 0.5, "degree": 2}),
    "wide": (ONE, {"span": 2, "degree": 2}),
    "weighted": (ONE, {"span": 0.4, "weights": R["w"]}),
    "robust": (ONE, {"span": 0.4, "iterations": 3}),
    "robust_weighted": (ONE, {"span": 0.5, "degree": 2, "iterations": 3, "weights": R["w"]}),
    "predicted": (ONE, {"span": 0.4, "degree": 2, "at": R["at1"]}),
    "two_linear": (TWO, {"span": 0.4}),
    "two_quadratic": (TWO, {"span": 0.6, "degree": 2}),
    "two_raw": (TWO, {"span": 0.6, "normalize": False}),
    "two_wide": (TWO, {"span": 1.5, "degree": 2}),
    "two_robust": (TWO, {"span": 0.7, "iterations": 3}),
    "two_predicted": (TWO, {"span": 0.6, "degree": 2, "at": np.column_stack([R["at1"], R["at2"]])}),
    "blended": (ONE, {"span": 0.75, "degree": 2}),
    "blended_linear": (ONE, {"span": 0.3}),
    "blended_tied": (R["tied"], {"span": 0.6, "degree": 2}),
    "blended_robust": (ONE, {"span": 0.5, "iterations": 3}),
    "blended_predicted": (ONE, {"span": 0.5, "degree": 2, "at": R["at1"]}),
}


@pytest.mark.parametrize("name", R_FITS)
def test_r_loess(engine, name):
    x, options = R_FITS[name]
    surface = "interpolate" if name.startswith("blended") else "exact"
    fits = engine.call(gs.loess, x, np.column_stack([R["y"], -R["y"]]), surface=surface, **options)
    # R rounds robustness weights within 2e-6 of 1 and 4e-6 of 0.
    assert_allclose(
        fits, np.column_stack([R[name], -R[name]]), rtol=0, atol=1e-5 if "robust" in name else 1e-10
    )


@pytest.mark.parametrize("iterations", [0, 3])
def test_statsmodels_lowess(engine, iterations):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 150)
    y = np.sin(x)[:, None] + 0.2 * rng.standard_t(3, (150, 3))
    expected = [lowess(column, x, frac=0.3, it=iterations, return_sorted=False) for column in y.T]
    assert_allclose(engine.call(gs.loess, x, y, iterations=iterations).T, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
@pytest.mark.parametrize("bandwidth", [[0.6], [0.9, 1.7]])
def test_statsmodels_kernel_regression(engine, degree, kind, bandwidth):
    rng = np.random.default_rng(1)
    x, at = rng.uniform(0, 6, (80, len(bandwidth))), rng.uniform(0, 6, (15, len(bandwidth)))
    y = np.sin(x.sum(axis=1)) + 0.1 * rng.normal(size=80)
    expected, _ = KernelReg(y, x, "c" * len(bandwidth), kind, bw=bandwidth, rng=0).fit(at)
    fit = engine.call(gs.kernel_smooth, x, y, at=at, bandwidth=bandwidth, degree=degree)
    assert_allclose(fit, expected, rtol=0, atol=1e-10)


def test_worked_gaussian_values(xp):
    y = np.random.RandomState(5).normal(size=40)
    assert gs.sigma_to_fwhm(1) == 2.3548200450309493
    assert gs.fwhm_to_sigma(2.3548200450309493) == 1
    assert xp.call(gs.gaussian_smooth, y, fwhm=4)[13] == pytest.approx(-0.34796859011845732, abs=1e-15)
    assert xp.call(gs.kernel_smooth, np.arange(40), y, fwhm=4)[13] == pytest.approx(
        -0.34796859011845732, abs=1e-15
    )


def test_nist_handbook_example(real_data, engine):
    data = real_data("nist_loess.csv")
    assert_allclose(engine.call(gs.loess, data.x, data.y, neighbors=7), data.fitted, rtol=5e-7)


def test_seurat_mean_variance_trend(real_data, engine):
    genes = real_data("meanvar_pbmc3k_seurat.csv.gz")
    trend = engine.call(
        gs.loess, np.log10(genes["mean"]), np.log10(genes.variance), degree=2, surface="interpolate"
    )
    assert_allclose(trend, np.log10(genes.variance_expected), rtol=0, atol=1e-7)


def test_metabolomics_table_with_gaps(real_data):
    data = real_data("metab_man_qc.csv.gz")
    order, y = data["order"].to_numpy(), np.log(data.iloc[:, 4:].to_numpy())
    fit = gs.loess(order, y, iterations=3)
    assert np.isfinite(fit).all()
    for feature in range(0, y.shape[1], 50):
        rows = np.isfinite(y[:, feature])
        expected = lowess(y[rows, feature], order[rows], frac=0.3, it=3, return_sorted=False)
        assert_allclose(fit[rows, feature], expected, rtol=0, atol=1e-9)
