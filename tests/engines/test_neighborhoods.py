"""The sparse L of narrow windows against the definition, by both ways of finding neighbours."""

from functools import partial

import numpy as np
import pytest
import reference
from conftest import library
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.context import Context
from gpusmooth._backend.cuda import own_card
from gpusmooth._config import use_engines
from gpusmooth._engines.nearest import ProductSearch, TreeSearch
from gpusmooth._engines.neighborhoods import SparseNeighborhoods
from gpusmooth._engines.protocol import Workload
from gpusmooth._execute.task import TRANSPOSED
from gpusmooth._local.geometry import Geometry
from gpusmooth._local.kernels import KERNELS
from gpusmooth._local.method import Method
from gpusmooth._local.smoother import Block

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


ENGINES = ["sparse_neighborhoods", "own_neighborhoods"]
HOST = Context.host(2**28)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("search", [TreeSearch, ProductSearch])
@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize("k", [1, 12])
def test_no_row_that_is_left_out_lies_within_the_bound(kind, search, precise, k):
    x = np.vstack([points(kind, 8) + 0.1 * copy for copy in range(5)])
    with np.errstate(all="ignore"):
        _, rows, bounds, _ = search(x.T, x[:50].T, HOST).nearest(np.arange(50), k, precise=precise)
    distances = cdist(x[:50], x)
    kth = np.sort(distances)[:, k - 1]
    np.put_along_axis(distances, rows, np.inf, axis=1)
    assert (distances.min(axis=1) >= bounds * (1 - 1e-12)).all()
    if kind == "normal":
        assert_allclose(bounds, kth, rtol=1e-3, atol=1e-9)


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


def taken_by(caplog):
    return {message.split()[0] for message in caplog.messages if " takes " in message}


@pytest.fixture(params=["numpy", "cupy"])
def device(request):
    return library(request.param)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("predictors", "degree", "features"), [(2, 2, 5), (3, 1, 2), (8, 0, 5)])
def test_robust_passes_with_gaps_and_weights(device, caplog, engine, predictors, degree, features):
    rng = np.random.default_rng(1)
    x, y = points("normal", predictors)[:150], rng.standard_t(3, (150, features))
    y[rng.random(150) < 0.1] = np.nan
    y[:9, -1] = np.nan
    options = {"neighbors": 25, "degree": degree, "iterations": 1, "weights": rng.uniform(0.5, 2, 150)}
    with use_engines(engine), caplog.at_level("DEBUG", "gpusmooth"):
        fit = device.call(gs.loess, x, y, **options)
    assert engine in taken_by(caplog)
    assert_allclose(fit[:, [0, -1]], reference.loess(x, y[:, [0, -1]], **options), atol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("options", [{"truncate": 4}, {}, {"kernel": "uniform"}], ids=str)
def test_fixed_windows_with_gaps_where_the_density_varies(device, engine, degree, options):
    rng = np.random.default_rng(2)
    x, y = points("normal", 2) ** 3, rng.normal(size=(ROWS, 5))
    y[rng.random(y.shape) < 0.1] = np.nan
    options = options | {"at": np.vstack([x[:150], x[:50] + 0.5]), "bandwidth": 0.2, "degree": degree}
    with use_engines(engine):
        fit = device.call(gs.kernel_smooth, x, y, **options)
    with use_engines("own_tiles"):
        assert_allclose(fit, gs.kernel_smooth(x, y, **options), rtol=1e-8, atol=1e-9)


def inference(x, y, options):
    fit = gs.fit_loess(x, y, span=0.1, **options)
    selection = gs.select_span(x, y, spans=[0.08, 0.15], **options)
    found = [*fit.interval(), *fit.interval(x[:9] + 0.1, kind="prediction"), fit.residuals, fit.enp, fit.df]
    return [to_host(each) for each in (*found, fit.residual_scale, fit.status, selection.scores)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("options", [{}, {"noise": "equal"}, {"iterations": 1}], ids=str)
def test_bands_statistics_and_selection(device, caplog, engine, options):
    rng = np.random.default_rng(3)
    x, y = points("normal", 2)[:300], rng.normal(size=(300, 4))
    options = options | {"weights": rng.uniform(0.5, 2, 300)}
    with use_engines(engine), caplog.at_level("DEBUG", "gpusmooth"):
        found = inference(x, device.asarray(y), options)
    assert engine in taken_by(caplog)
    with use_engines("shared_tiles", "own_tiles"):
        for ours, expected in zip(found, inference(x, y, options), strict=True):
            assert_allclose(ours, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"iterations": 1}, {"weights": np.arange(ROWS) % 3}], ids=str)
def test_narrow_windows_never_take_tiles(caplog, options):
    x, y = points("normal", 20), np.random.default_rng(4).normal(size=(ROWS, 6))
    x, y = np.vstack([x, x + 1, x - 1]), np.tile(y, (3, 1))
    y[:5, 0] = np.nan
    options = {name: np.tile(value, 3) if np.ndim(value) else value for name, value in options.items()}
    with caplog.at_level("DEBUG", "gpusmooth"):
        gs.fit_loess(x, y, neighbors=15, degree=0, **options).interval()
    assert taken_by(caplog) == set(ENGINES)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_a_table_with_a_gap_and_a_far_feature_in_float32(layout):
    rng = np.random.default_rng(5)
    x, y = points("normal", 2), rng.poisson(0.3, (ROWS, 8)).astype(np.float32)
    y[7, 1] = np.inf
    y[:, 2] = 1000.1
    options = {"neighbors": 20, "at": 1.5 * x[:60], "extrapolate": "nan"}
    with use_engines("sparse_neighborhoods"):
        fit = gs.loess(x, layout(y), **options)
    assert fit.dtype == np.float32
    assert_allclose(fit[:, :2], reference.loess(x, y[:, :2], **options), atol=2e-6)
    assert set(fit[~np.isnan(fit[:, 0]), 2]) == {y[0, 2]}


@pytest.mark.parametrize("surface", ["exact", "interpolate"])
def test_the_transpose(device, surface):
    rng = np.random.default_rng(6)
    x, upstream = points("normal", 2)[None, :200], rng.normal(size=(1, 200, 3))
    method = Method(KERNELS["tricube"], 1, 2, interpolate=surface == "interpolate")
    context = Context(device.namespace, device.device, 2**20)
    work = Workload(method, 200, 200, 3, 0.1)
    with own_card(upstream_there := device.asarray(upstream)), np.errstate(all="ignore"):
        geometry = Geometry.of(
            method, (device.asarray(x[..., 0]), device.asarray(x[..., 1])), np.array([0.1])
        )
        worker = TRANSPOSED.prepare(geometry, partial(SparseNeighborhoods, work, context))
        gradient = to_host(worker(Block(upstream_there, 0.0, upstream=upstream_there)).gradient)
    matrix = gs.loess(x[0], np.eye(200), span=0.1, normalize=False, surface=surface)
    assert_allclose(gradient[0], matrix.T @ upstream[0], atol=1e-9)


@pytest.mark.parametrize("engine", [*ENGINES, "wide_shared_tiles", "wide_own_tiles"])
def test_a_floor_under_the_bandwidth(caplog, engine):
    x, y = points("normal", 2), np.random.default_rng(7).normal(size=(ROWS, 2))
    options = {"neighbors": 12, "min_bandwidth": 0.4, "normalize": False}
    with use_engines(engine), caplog.at_level("DEBUG", "gpusmooth"):
        fit = gs.loess(x, y, **options)
    assert taken_by(caplog) == {engine}
    with use_engines("own_tiles"):
        assert_allclose(fit, gs.loess(x, y, **options), atol=1e-10)
