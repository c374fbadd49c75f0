"""Choosing a device, waiting for it, streaming through it and running out of its memory."""

import sys
import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import forced, library
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend import arrays, cuda, device, stream
from gpusmooth._backend.arrays import to_host
from gpusmooth._core.tiled import TiledEngine
from gpusmooth._grid.axis import AxisFilter

RNG = np.random.default_rng(0)
X = RNG.uniform(size=120)
COMPLETE = RNG.normal(size=(120, 300))
GAPPED = np.where(RNG.random(COMPLETE.shape) < 0.1, np.nan, COMPLETE)
OWN = RNG.uniform(size=COMPLETE.shape)
CALLS = {
    "shared": lambda put, **options: gs.loess(X, put(COMPLETE), **options),
    "robust": lambda put, **options: gs.loess(X, put(COMPLETE), iterations=1, **options),
    "missing": lambda put, **options: gs.loess(X, put(GAPPED[:, :60]), iterations=1, **options),
    "paired": lambda put, **options: gs.loess(
        put(OWN[:, :60]), put(GAPPED[:, :60]), at=put(OWN[:9, :60]), paired=True, **options
    ),
    "weighted": lambda put, **options: gs.kernel_smooth(
        X, put(GAPPED), bandwidth=0.2, weights=put(OWN), **options
    ),
    "middle axis": lambda put, **options: gs.loess(
        X, put(COMPLETE.T.reshape(20, 15, 120).swapaxes(1, 2).astype(np.float32)), axis=1, **options
    ),
    "grid": lambda put, **options: gs.gaussian_smooth(put(GAPPED), sigma=2, **options),
    "integer grid": lambda put, **options: gs.gaussian_smooth(
        put(np.tile(99 * OWN, 3).astype(np.uint8).T), sigma=2, mode="wrap", **options
    ),
}


def assert_as_on_the_cpu(name, result):
    expected = CALLS[name](np.asarray, device="cpu")
    assert result.dtype == expected.dtype
    assert_allclose(result, expected, rtol=0, atol=1e-9 if result.dtype == np.float64 else 1e-6)


@pytest.fixture(params=["strict", "cupy"])
def far(request):
    """A device that is not the host."""
    return library(request.param)


@pytest.fixture
def through(far, monkeypatch):
    """Send host arrays through that device."""

    @contextmanager
    def elsewhere(*_):
        with np.errstate(all="ignore"):
            yield device.Place(far.namespace, far.device, device.settings.get().memory or 2**26)

    for module in ("_scatter", "_grid"):
        monkeypatch.setattr(f"gpusmooth.{module}.run.place_for", elsewhere)


def forget_cupy():
    cuda.why_no_gpu.cache_clear()
    cuda.cupy_installed.cache_clear()


@pytest.fixture
def cupy_without_driver(monkeypatch):
    monkeypatch.setitem(
        sys.modules,
        "cupy",
        SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False), ndarray=type(None)),
    )
    monkeypatch.delenv(device.PIN, raising=False)
    forget_cupy()
    yield
    forget_cupy()


@pytest.mark.usefixtures("cupy_without_driver")
def test_auto_falls_back_and_cuda_says_why(monkeypatch, caplog):
    assert gs.which_device(gs.loess, X, COMPLETE) == ("cpu", "a GPU would not finish this job sooner")
    assert gs.which_device() == ("cpu", "CuPy found no CUDA device")
    monkeypatch.setattr(device, "GPU_CALL_SECONDS", -1)
    with caplog.at_level("INFO", "gpusmooth"):
        long_job = partial(gs.loess, X, np.tile(COMPLETE, 10), iterations=3)
        assert_array_equal(long_job(), long_job(device="cpu"))
    assert caplog.messages[0] == "running on cpu with numpy (CuPy found no CUDA device)"
    with pytest.raises(RuntimeError, match=r"device='cuda:1' needs CuPy.*found no CUDA device"):
        gs.loess(X, COMPLETE, device="cuda:1")


def test_the_real_cupy_without_a_driver():
    pytest.importorskip("cupy")
    if not (reason := device.why_no_gpu()):
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match="needs CuPy and a working GPU"):
        gs.gaussian_smooth(X, sigma=1, device="cuda")
    assert reason
    assert gs.which_device().device == "cpu"


@pytest.mark.usefixtures("cupy_without_driver")
def test_the_environment_pins_auto_for_host_arrays(monkeypatch):
    monkeypatch.setenv("GPUSMOOTH_DEVICE", "cpu")
    assert gs.which_device() == ("cpu", "GPUSMOOTH_DEVICE=cpu")
    monkeypatch.setenv("GPUSMOOTH_DEVICE", "cuda")
    with pytest.raises(RuntimeError, match="GPUSMOOTH_DEVICE=cuda needs CuPy"):
        gs.loess(X, X)
    assert gs.which_device(gs.loess, X, X, device="cpu").device == "cpu"
    assert (
        gs.which_device(gs.loess, X, library("strict").asarray(X)).reason
        == "y is an array of another library"
    )
    monkeypatch.setenv("GPUSMOOTH_DEVICE", "gpu")
    with pytest.raises(ValueError, match=r"GPUSMOOTH_DEVICE must be .* got 'gpu'"):
        gs.loess(X, X)


def test_asking_about_another_function():
    with pytest.raises(ValueError, match="chose no device"):
        gs.which_device(abs, 1)
    assert_allclose(gs.loess(X, X), X)


def test_device_arrays_can_be_sent_to_the_cpu_and_come_back(xp):
    assert_allclose(xp.call(gs.loess, X, GAPPED[:, :3], device="cpu"), gs.loess(X, GAPPED[:, :3]))
    expected = gs.gaussian_smooth(GAPPED, sigma=2)
    assert_allclose(xp.call(gs.gaussian_smooth, GAPPED, sigma=2, device="cpu"), expected)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


@pytest.mark.parametrize("name", CALLS)
def test_waits_do_not_multiply_with_tiles(monkeypatch, copied, far, name):
    steps = count_calls(monkeypatch, *((AxisFilter, "__call__") if "grid" in name else (device.Place, "map")))
    tiles, waits, counts = count_calls(monkeypatch, TiledEngine, "_weigh"), [], []
    for memory in (2**30, 2**20):
        with gs.config(memory=memory), forced("tiled" if name in ("missing", "paired") else "shared"):
            result = CALLS[name](far.asarray)
        waits.append(list(copied))
        counts.append(len(steps) + len(tiles))
        for calls in (copied, steps, tiles):
            calls.clear()
        assert_as_on_the_cpu(name, to_host(result))
    assert counts[1] > counts[0]
    assert len(waits[0]) == len(waits[1]) <= 12
    assert max(waits[1], default=0) <= 2 * COMPLETE.shape[1]


@pytest.mark.usefixtures("through")
@pytest.mark.parametrize("name", CALLS)
def test_host_arrays_stream_in_blocks(monkeypatch, name):
    monkeypatch.setattr(stream, "LEAST_BLOCK", 1)
    monkeypatch.setattr(stream, "PIECE", 1000)
    result = CALLS[name](np.asarray)
    assert type(result) is np.ndarray
    monkeypatch.undo()
    assert_as_on_the_cpu(name, result)


def test_the_next_block_is_copied_while_this_one_is_computed(monkeypatch):
    strict, arrived = library("strict"), [threading.Event() for _ in range(3)]
    place, out = device.Place(strict.namespace, strict.device, 2**20), np.zeros((3, 4))
    put = device.Place.put
    monkeypatch.setattr(device.Place, "put", lambda self, a: arrived[int(a[0])].set() or put(self, a))

    def compute(block, arrays):
        assert arrived[min(block + 1, 2)].wait(30)
        return [(arrays[0] + 1, out[block])]

    stream.stream(place, range(3), lambda block: [np.full(4, float(block))], compute)
    assert out.tolist() == [[1] * 4, [2] * 4, [3] * 4]


@pytest.mark.usefixtures("through")
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", ["robust", "grid"])
def test_out_of_memory_means_smaller_blocks_then_an_error(monkeypatch, far, name, resident):
    call, empty, refused = partial(CALLS[name], far.asarray if resident else np.asarray), arrays.empty, []

    def scarce(most, shape, like):
        if np.prod(shape) > most:
            refused.append(shape)
            raise MemoryError("out of memory")
        return empty(shape, like)

    module = "gpusmooth._grid.axis.empty" if name == "grid" else "gpusmooth._core.tiled.empty"
    with forced("shared"):
        monkeypatch.setattr(module, partial(scarce, 0))
        with pytest.raises(MemoryError, match=r"even in the smallest blocks \(out of memory\)"):
            call()
        refused.clear()
        monkeypatch.setattr(module, partial(scarce, 30_000))
        result = to_host(call())
    assert refused
    monkeypatch.undo()
    assert_as_on_the_cpu(name, result)
