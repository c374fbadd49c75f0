"""The sparse L of narrow windows against the definition, by both ways of finding neighbours."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import gpusmooth as gs
from gpusmooth._config import use_engines
from gpusmooth._engines.nearest import ProductSearch, TreeSearch

ROWS = 900


def points(kind, predictors):
    rng = np.random.default_rng(predictors)
    x = rng.normal(size=(ROWS, predictors))
    if kind == "lattice":
        return np.round(0.7 * x)
    if kind == "far clusters":
        return x + 1e5 * rng.integers(0, 3, (ROWS, 1))
    if kind == "outlier":
        x[5] = 1e20
    return x


KINDS = ["normal", "lattice", "far clusters", "outlier"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("search", [TreeSearch, ProductSearch])
@pytest.mark.parametrize("precise", [False, True])
def test_no_row_that_is_left_out_lies_within_the_bound(kind, search, precise):
    x = points(kind, 8)
    with np.errstate(all="ignore"):
        rows, bounds = search(x).find(x[:50], 12, precise=precise)
    distances = cdist(x[:50], x)
    kth = np.sort(distances)[:, 11]
    np.put_along_axis(distances, rows, np.inf, axis=1)
    assert (distances.min(axis=1) >= bounds * (1 - 1e-12)).all()
    if kind == "normal":
        assert_allclose(bounds, kth, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("predictors", "options"),
    [
        (2, {"degree": 2}),
        (3, {"kernel": "gaussian", "sigma_ratio": 0.05, "degree": 0}),
        (3, {"kernel": "gaussian"}),
        (8, {"kernel": "uniform", "degree": 0}),
        (8, {"degree": 1}),
    ],
)
def test_loess(kind, predictors, options):
    rng = np.random.default_rng(0)
    x, y = points(kind, predictors), rng.normal(size=(ROWS, 2))
    x = x[6:] if kind == "outlier" and options.get("degree", 1) else x[:-6]
    at = np.vstack([x[:4], x[6:12] + rng.normal(size=(6, predictors))])
    options = options | {
        "neighbors": 25,
        "weights": rng.uniform(0.5, 2, len(x)),
        "normalize": False,
        "at": at,
    }
    with use_engines("sparse_neighborhoods"):
        fit = gs.loess(x, y[6:], **options)
    assert_allclose(fit, reference.loess(x, y[6:], **options), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_fixed_windows_with_empty_ones_in_small_blocks(kernel):
    x, y = points("normal", 2), np.random.default_rng(0).normal(size=(ROWS, 60))
    options = {"at": 2 * x[:200], "bandwidth": 0.15, "kernel": kernel}
    with use_engines("sparse_neighborhoods"), gs.config(memory=2**20):
        fit = gs.kernel_smooth(x, y, **options)
    assert_allclose(fit[:, -1], reference.kernel_smooth(x, y[:, -1], **options), atol=1e-10)


def test_an_embedding_is_smoothed_on_its_neighbours_by_default(caplog):
    x = np.random.default_rng(0).normal(size=(3000, 20))
    with caplog.at_level("DEBUG", "gpusmooth"):
        fit = gs.loess(x, np.full((3000, 4), 1000.1, np.float32), neighbors=15, degree=0)
    assert "sparse_neighborhoods takes 4 features" in caplog.messages
    assert (fit == np.float32(1000.1)).all()
