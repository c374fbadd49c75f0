"""The compressed matrix and the columns in lanes, on windows that are wide enough to be summed their way."""

from functools import cache
from itertools import dropwhile

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.context import Context
from gpusmooth._backend.cuda import own_card
from gpusmooth._config import use_engines
from gpusmooth._engines.compressed import CompressedOwn, CompressedShared
from gpusmooth._engines.protocol import Workload
from gpusmooth._engines.proxies import Compression
from gpusmooth._engines.tiles import OwnTiles, SharedTiles
from gpusmooth._local.geometry import Geometry
from gpusmooth._local.kernels import KERNELS, Kernel
from gpusmooth._local.method import Method

HOST = Context.host(2**26)
TRICUBE = Method(KERNELS["tricube"], 1, 1)
METHODS = {
    "tricube": TRICUBE,
    "quadratic": TRICUBE._replace(degree=2),
    "floor": TRICUBE._replace(min_bandwidth=2.0),
    "gaussian": Method(KERNELS["gaussian"], 1, 1, bandwidth=(0.5,)),
    "truncated": Method(Kernel("gaussian", 4.0), 1, 1, bandwidth=(3.0,)),
}


def every_product(engine, context, method, put):
    rng, groups, columns = np.random.default_rng(0), *((1, 3) if engine.shared else (2, 1))
    x = np.sort(rng.lognormal(0, 0.7, (groups, 700)))
    y, robust = put(rng.random((groups, 700, columns))), put(rng.uniform(0.5, 1, (groups, 700, columns)))
    geometry = Geometry.of(method, (put(x),), np.full(groups, 0.6), put(rng.uniform(0.2, 1, x.shape)))
    matrix = engine(Workload(method, 700, 700, columns, 0.6, context.kind), context, geometry)
    squares = matrix.squared_matmul(y[..., :1], None if engine.shared else robust)
    found = [*matrix.fit(y, slopes=True, leverage=True)[:3], *matrix.fit(y, robust, slopes=True)[:2]]
    return [to_host(array) for array in (*found, squares.values, squares.leverage, *matrix.fit_variance(y))]


@cache
def on_true_rows(engine, name):
    return every_product(engine, HOST, METHODS[name], np.asarray)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("engine", "plain"), [(CompressedShared, SharedTiles), (CompressedOwn, OwnTiles)])
def test_every_product_equals_that_on_the_true_rows(xp, engine, plain, name):
    with own_card(xp.asarray(np.ones(1))), np.errstate(all="ignore"):
        found = every_product(engine, Context(xp.namespace, xp.device, 2**26), METHODS[name], xp.asarray)
        for ours, theirs in zip(found, on_true_rows(plain, name), strict=True):
            assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("draw", ["random", "normal", "lognormal"])
def test_entries_for_each_target_do_not_grow_with_the_rows(draw):
    for rows in (2000, 100_000):
        x = np.sort(getattr(np.random.default_rng(0), draw)(size=(1, rows)))
        with np.errstate(all="ignore"):
            compression = Compression(Geometry.of(TRICUBE, (x,), np.array([0.3])), HOST, 12, 2**18)
        assert sum(batch.pairs for batch in compression.batches) < 250 * rows


def test_a_gaussian_mean_without_its_rims():
    rng = np.random.default_rng(1)
    x, y, rows = rng.random(9000), rng.normal(size=(9000, 2)), rng.integers(9000, size=20)
    with use_engines("compressed_shared"):
        fit = gs.kernel_smooth(x, y, bandwidth=0.05)
    assert_allclose(fit[rows], reference.kernel_smooth(x, y, at=x[rows], bandwidth=0.05), rtol=0, atol=1e-12)


@pytest.fixture
def taken(caplog):
    """The engines and their numbers of features, after the first try that meets the gaps."""
    caplog.set_level("DEBUG", "gpusmooth")

    def engines():
        every = (record.args for record in caplog.records if "takes" in record.msg)
        return list(dropwhile(lambda group: group[0] != "numba_columns", every))

    return engines


def with_gaps(kind, rows, features):
    rng = np.random.default_rng(2)
    x = {"even": np.arange(rows) + 1e9, "tied": rng.integers(0, 40, rows) + 0.0}.get(
        kind, rng.normal(size=rows)
    )
    y = 1e3 * (kind == "even") + rng.standard_t(3, (rows, features))
    y[rng.random(y.shape) < np.linspace(0.02, 0.35, features)] = np.nan
    y[np.argsort(x)[:9], 1] = np.inf
    if kind == "long gap":
        y[np.abs(x) < 0.5, 2] = np.nan
    if kind == "wild value":
        y[x.argmax()] = 1e15
    return x, y


@pytest.mark.parametrize("kind", ["even", "tied", "long gap", "wild value"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"extrapolate": "nan"},
        {"extrapolate": "polynomial", "span": 1.4},
        {"weights": 1 + np.arange(300) % 3},
    ],
    ids=["plain", "nan", "polynomial", "weights"],
)
def test_columns_with_gaps(taken, kind, options):
    x, y = with_gaps(kind, 300, 37)
    with use_engines("numba_columns"):
        fit = gs.loess(x, y, **options)
    assert taken()[0] == ("numba_columns", 37)
    assert sum(count for _, count in taken()[1:]) <= 4
    with use_engines("own_tiles"):
        assert_allclose(fit, gs.loess(x, y, **options), rtol=1e-9, atol=1e-9)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("loess", {"degree": 2, "kernel": "biweight", "span": 0.6, "extrapolate": "constant"}),
        ("loess", {"degree": 0, "kernel": "uniform", "neighbors": 9, "extrapolate": "constant"}),
        ("kernel_smooth", {"kernel": "triangular", "bandwidth": 1.5, "iterations": 1}),
    ],
)
def test_columns_with_other_methods(taken, function, options):
    x, y = with_gaps("normal", 45, 3)
    y = np.nan_to_num(y, posinf=0) if "iterations" in options else y
    with use_engines("numba_columns"):
        fit = getattr(gs, function)(x, y, **options)
    assert taken() == [("numba_columns", 3)]
    with use_engines("own_tiles"):
        assert_allclose(fit, getattr(gs, function)(x, y, **options), rtol=1e-9, atol=1e-9)


def test_robust_columns_at_other_targets(taken):
    rng = np.random.default_rng(3)
    x, y = rng.random(400), rng.standard_t(2, (400, 3))
    options = {"iterations": 2, "at": np.linspace(-0.1, 1.1, 50), "weights": rng.uniform(0.5, 2, y.shape)}
    with use_engines("numba_columns"):
        fit = gs.loess(x, y, extrapolate="polynomial", **options)
    assert taken() == [("numba_columns", 3)]
    assert_allclose(fit, reference.loess(x, y, **options), rtol=1e-9, atol=1e-9)
