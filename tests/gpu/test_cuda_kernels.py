"""Our kernels and our calls of cuBLAS, against NumPy."""

import numpy as np
import pytest
from calls import CALLS, assert_as_on_the_cpu
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend import blas
from gpusmooth._backend.cuda import launch
from gpusmooth._backend.median import median
from gpusmooth._config import use_engines
from gpusmooth._engines import cuda


@pytest.mark.parametrize("name", CALLS)
def test_each_kind_of_call(cupy, name):
    assert_as_on_the_cpu(name, CALLS[name](cupy.asarray).get())


@pytest.mark.parametrize("rows", [1, 2, 31, 1000, 2048, 3100, 100_001])
def test_medians(cupy, rows):
    rng = np.random.default_rng(rows)
    sizes = np.abs([*rng.standard_cauchy((6, rows)), *rng.integers(0, 3, (5, rows)), np.zeros(rows)])
    sizes[0, :3] = [0, 5e-324, np.inf][:rows]
    count = rng.integers(max(rows // 2, 1), rows + 1, len(sizes))
    expected = [np.median(np.sort(some)[:n]) for some, n in zip(sizes, count, strict=True)]
    assert_array_equal(median(cupy.asarray(sizes), count).get(), expected)


def test_the_launcher_enforces_dtype_and_contiguity(cupy):
    from gpusmooth._backend.cuda_median import select_middles

    keys, middles = cupy.arange(12, dtype=np.int32).reshape(4, 3).T, cupy.empty((2, 3), np.int64)
    launch(select_middles, 3, 32, keys, np.array([4.0]), middles)
    assert middles.tolist() == [[3, 4, 5], [6, 7, 8]]
    with pytest.raises(ValueError, match="middles must be contiguous"):
        launch(select_middles, 3, 32, keys, np.array([4]), middles[::-1])


def test_one_present_row_in_a_robust_fit(cupy):
    """Arrays with an axis of length 1 count as contiguous whatever its stride."""
    y = np.where(np.arange(12)[:, None] == [2, 5, 7], [1.0, 2.0, 3.0], np.nan)
    found, expected = (
        gs.fit_loess(np.arange(12), put(y), span=1, iterations=2) for put in (cupy.asarray, np.asarray)
    )
    for name in ("fitted", "robust_weights", "status", "residual_scale"):
        assert_allclose(getattr(found, name).get(), getattr(expected, name), err_msg=name)


def test_products_of_views(cupy):
    rng = np.random.default_rng(2)

    def view(shape, dtype):
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 2, -1], len(shape))
        whole = cupy.asarray(rng.normal(size=[2 * shape[axis] + 1 for axis in order]).astype(dtype))
        spaced = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        return spaced[tuple(map(slice, shape))]

    for _ in range(500):
        m, n, k, *batch = rng.choice([1, 2, 3], rng.integers(3, 6)).tolist()
        dtype = rng.choice([np.float32, np.float64])
        left, right = view((*batch[rng.integers(3) :], m, k), dtype), view((*batch, k, n), dtype)
        out = view((*batch, m, n), dtype)
        blas.matmul(left, right, out)
        assert_allclose(out.get(), left.get() @ right.get(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("gaps", [0, 1e-4, 0.1])
@pytest.mark.parametrize(
    "options",
    [{}, {"iterations": 2}, {"degree": 2, "span": 0.05}, {"surface": "interpolate", "iterations": 1}],
)
def test_a_size_that_needs_many_tiles(cupy, on_imitation, gaps, options):
    rng, features = np.random.default_rng(0), 41 if on_imitation else 4001
    x, y = rng.lognormal(size=1501), rng.standard_t(3, (1501, features))
    y[rng.random(y.shape) < gaps] = np.nan
    with gs.config(memory=2**23 if on_imitation else None):
        fit = gs.loess(x, cupy.asarray(y), **options)[:, :: features // 10].get()
    with gs.config(compiled=False):
        assert_allclose(fit, gs.loess(x, y[:, :: features // 10], **options), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"degree": 2, "iterations": 1}, {"kernel": "gaussian", "span": 0.1}])
def test_long_series_are_compressed(cupy, on_imitation, options):
    rng, rows = np.random.default_rng(1), 3000 if on_imitation else 200_000
    x, y = 1e6 + rng.normal(size=rows), rng.standard_t(3, (rows, 2))
    y[::9, 1] = np.nan
    with use_engines("cuda_compressed"):
        fit = gs.loess(x, cupy.asarray(y), **options).get()
    assert_allclose(fit, gs.loess(x, y, **options), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", CALLS)
def test_without_our_kernels(cupy, monkeypatch, name):
    monkeypatch.setattr(cuda, "launch", None)
    monkeypatch.setattr("gpusmooth._backend.cuda_median.launch", None)
    monkeypatch.setattr("gpusmooth._backend.fusion.fused", None)
    with gs.config(compiled=False):
        result = CALLS[name](cupy.asarray).get()
    assert_as_on_the_cpu(name, result)
