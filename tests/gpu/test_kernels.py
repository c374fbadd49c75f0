"""What only a real GPU can show, and arrays of torch and JAX. Each test skips without its library."""

import numpy as np
import pytest
from conftest import library
from numpy.testing import assert_allclose, assert_array_equal
from test_devices import CALLS, COMPLETE, X, assert_as_on_the_cpu

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host


@pytest.fixture
def cupy():
    library("cupy")
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("rows", [1, 2, 31, 1000, 2048, 3100, 100_001])
def test_cupy_medians(cupy, rows):
    from gpusmooth._compiled.gpu import medians

    rng = np.random.default_rng(rows)
    sizes = np.abs([*rng.standard_cauchy((20, rows)), *rng.integers(0, 3, (20, rows))])
    count = rng.integers(max(rows // 2, 1), rows + 1, 40)
    expected = [np.median(some[:n]) for some, n in zip(sizes, count, strict=True)]
    assert_array_equal(medians(cupy.asarray(sizes), count).get(), expected)


@pytest.mark.parametrize("gaps", [0, 1e-4, 0.1])
@pytest.mark.parametrize(
    "options",
    [{}, {"iterations": 2}, {"degree": 2, "span": 0.05}, {"surface": "interpolate", "iterations": 1}],
)
def test_cupy_at_a_size_that_needs_many_tiles(cupy, gaps, options):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(size=1501), rng.standard_t(3, (1501, 4001))
    y[rng.random(y.shape) < gaps] = np.nan
    fit = gs.loess(x, cupy.asarray(y), **options)[:, ::100].get()
    with gs.config(compiled=False):
        assert_allclose(fit, gs.loess(x, y[:, ::100], **options, device="cpu"), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"degree": 2, "iterations": 1}, {"kernel": "gaussian", "span": 0.1}])
def test_cupy_on_long_series(cupy, options):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=200_000), rng.standard_t(3, (200_000, 2))
    y[::9, 1] = np.nan
    fit = gs.loess(x, cupy.asarray(y), **options).get()
    assert_allclose(fit, gs.loess(x, y, **options, device="cpu"), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", CALLS)
def test_cupy_on_the_current_stream(cupy, name):
    slow = cupy.ones((6000, 6000))
    cupy.cuda.Device().synchronize()

    def late(array):
        """An array that holds its values only once this stream has reached them."""
        there, out = cupy.asarray(array), cupy.zeros(array.shape, array.dtype)
        slow @ slow
        out[...] = there
        return out

    with cupy.cuda.Stream(non_blocking=True):
        results = [CALLS[name](late).get(), CALLS[name](np.asarray, device="cuda")]
    for result in results:
        assert_as_on_the_cpu(name, result)


@pytest.mark.parametrize("name", CALLS)
def test_cupy_without_our_kernels(cupy, monkeypatch, name):
    monkeypatch.setattr("gpusmooth._compiled.gpu.launch", None)
    monkeypatch.setattr("gpusmooth._backend.cuda.fused", None)
    with gs.config(compiled=False):
        result = CALLS[name](cupy.asarray).get()
    assert_as_on_the_cpu(name, result)


@pytest.mark.parametrize("budget", [None, 2**34])
def test_cupy_with_less_memory_than_the_table(cupy, budget):
    y, pool = np.tile(COMPLETE, 200), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + y.nbytes // 2)
    try:
        with gs.config(memory=budget):
            fit = gs.loess(X, y, iterations=1, device="cuda")
        with pytest.raises(MemoryError, match="even in the smallest blocks"):
            gs.loess(X, cupy.broadcast_to(cupy.asarray(X)[:, None], y.shape))
    finally:
        pool.set_limit(0)
    assert_allclose(fit, np.tile(gs.loess(X, COMPLETE, iterations=1, device="cpu"), 200), rtol=0, atol=1e-9)


def test_cupy_is_chosen_for_long_jobs_and_its_own_arrays(cupy, monkeypatch):
    monkeypatch.delenv("GPUSMOOTH_DEVICE", raising=False)
    assert gs.which_device() == ("cuda:0", "the job repays the transfer")
    assert gs.which_device(gs.loess, X, cupy.asarray(X)) == ("cuda:0", "y is there")
    with pytest.raises(RuntimeError, match="'cuda:99' does not exist"):
        gs.loess(X, X, device="cuda:99")


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_torch(name, where):
    torch = pytest.importorskip("torch")
    if where == "cuda":
        library("cupy")
    result = CALLS[name](
        lambda array: torch.asarray(array, device=where, requires_grad=array.dtype.kind == "f")
    )
    assert type(result) is torch.Tensor
    assert result.device.type == where
    assert_as_on_the_cpu(name, to_host(result))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_jax(name, where):
    jax = pytest.importorskip("jax")
    if where == "gpu":
        library("cupy")
    there = jax.devices(where)[0]
    with jax.enable_x64(True):
        result = CALLS[name](lambda array: jax.device_put(array, there))
    assert isinstance(result, jax.Array)
    assert result.device == there
    assert_as_on_the_cpu(name, np.asarray(result))


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_bfloat16_gives_float32(name):
    xp = pytest.importorskip(name)
    y = xp.asarray(2.0 * np.arange(20), dtype=xp.bfloat16)
    for result in (gs.loess(np.arange(20), y), gs.gaussian_smooth(y, sigma=0)):
        assert result.dtype == xp.float32
        assert_allclose(to_host(result), 2 * np.arange(20), atol=1e-5)
