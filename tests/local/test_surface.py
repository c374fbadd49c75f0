"""The interpolated surface in several predictors."""

import numpy as np
import pytest
import reference
from conftest import R_VALUES
from numpy.testing import assert_allclose
from scipy import sparse

import gpusmooth as gs
from gpusmooth._config import use_engines

R = np.genfromtxt(R_VALUES / "surface.csv", delimiter=",", names=True)
X = np.column_stack([R[name] for name in ("x1", "x2", "x3", "x4")])
TWO = X[:, :2]
TIED = np.column_stack([R["tied1"], R["tied2"]])
Y = np.column_stack([R["y"], -R["y"], R["w"]])
DEFAULTS = {"span": 0.75, "degree": 2, "surface": "interpolate"}
R_FITS = {
    "two": (TWO, {}),
    "two_narrow": (TWO, {"span": 0.2, "degree": 1}),
    "two_constant": (TWO, {"span": 0.4, "degree": 0}),
    "two_wide": (TWO, {"span": 1.5}),
    "two_raw": (TWO, {"span": 0.5, "normalize": False}),
    "two_tied": (TIED, {"span": 0.6, "degree": 1}),
    "two_weighted": (TWO, {"span": 0.5, "weights": R["w"]}),
    "two_robust": (TWO, {"span": 0.6, "iterations": 3}),
    "two_predicted": (TWO, {"span": 0.4, "at": np.column_stack([R["at1"], R["at2"]])}),
    "three": (X[:, :3], {}),
    "three_robust": (X[:, :3], {"degree": 1, "iterations": 3}),
    "four": (X, {}),
    "four_limited": (X, {"span": 0.25, "degree": 1}),
}
ENGINES = ["shared_tiles", "own_tiles", "wide_shared_tiles", "sparse_neighborhoods"]


def assert_equals_r(fits, name):
    # R rounds robustness weights within 2e-6 of 1 and 4e-6 of 0.
    expected = np.column_stack([R[name], -R[name]])
    assert_allclose(fits, expected, rtol=0, atol=1e-5 if "robust" in name else 1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", R_FITS)
def test_r_loess(engine, name):
    x, options = R_FITS[name]
    with use_engines(engine):
        assert_equals_r(gs.loess(x, Y[:, :2], **DEFAULTS | options), name)


@pytest.mark.parametrize("name", ["two_predicted", "three_robust"])
def test_r_loess_on_every_engine(engine, name):
    x, options = R_FITS[name]
    assert_equals_r(engine.call(gs.loess, x, Y[:, :2], **DEFAULTS | options), name)


def test_sparse_y():
    with use_engines("sparse_products"):
        assert_equals_r(gs.loess(TWO, sparse.csr_array(Y[:, :2]), **DEFAULTS), "two")


@pytest.mark.parametrize("predictors", [2, 3])
def test_a_gap_is_a_dropped_row_and_targets_outside_the_box_are_exact(xp, predictors):
    rng = np.random.default_rng(0)
    x = X[:, :predictors]
    y = np.where(rng.random(Y.shape) < [0.1, 0.5, 1], np.nan, Y)
    at = np.vstack([x[:20] + 0.01, x.max(axis=0) + rng.random((3, predictors)) + 1])
    options = DEFAULTS | {"at": at, "degree": 1, "extrapolate": "polynomial"}
    fit = xp.call(gs.loess, x, y, **options)
    for f, rows in enumerate(np.isfinite(y[:, :2]).T):
        assert_allclose(fit[:, f], gs.loess(x[rows], y[rows, f], **options), atol=1e-10)
    assert np.isnan(fit[:, 2]).all()
    assert_allclose(fit[20:], reference.loess(x, y, at[20:], span=0.75, extrapolate="polynomial"), atol=1e-9)


@pytest.mark.parametrize("kind", ["lattice", "mostly tied", "constant", "clusters"])
def test_planes_are_reproduced_and_order_units_and_targets_do_not_matter(kind):
    rng = np.random.default_rng(1)
    x = {
        "lattice": np.indices((12, 12)).reshape(2, -1).T * 1.0,
        "mostly tied": np.column_stack([np.where(np.arange(60) == 0, -50, 0), rng.random(60)]),
        "constant": np.column_stack([rng.random(60), np.full(60, 3)]),
        "clusters": rng.integers(0, 2, (90, 1)) + 0.01 * rng.normal(size=(90, 2)),
    }[kind]
    options = DEFAULTS | {"span": 0.3 if kind != "mostly tied" else 2, "degree": 1}
    y = np.column_stack([x @ [2, -1], rng.normal(size=len(x))])
    fit = gs.loess(x, y, **options)
    assert_allclose(fit[:, 0], y[:, 0], atol=1e-9)
    order = rng.permutation(len(x))
    moved = x * [0.3, 700] + [5, -1]
    assert_allclose(gs.loess(moved[order], y[order], at=moved, **options), fit, atol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("predictors", [2, 3])
def test_the_gradient_is_the_transpose(engine, predictors):
    torch = pytest.importorskip("torch")
    x = X[:, :predictors]
    options = DEFAULTS | {"at": 1.1 * x[:70], "weights": R["w"]}
    upstream = np.random.default_rng(2).normal(size=(70, 3))
    y = torch.tensor(Y, requires_grad=True)
    with use_engines(engine):
        gs.loess(x, y, **options).backward(torch.tensor(upstream))
    assert_allclose(y.grad, gs.loess(x, np.eye(len(x)), **options).T @ upstream, atol=1e-9)
