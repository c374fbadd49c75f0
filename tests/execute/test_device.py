"""Choosing a device where no GPU works, and waiting for one."""

from functools import partial

import numpy as np
import pytest
from calls import CALLS, COMPLETE, GAPPED, X, assert_as_on_the_cpu
from conftest import forced, library
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth import _tuning
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.context import Context
from gpusmooth._engines import matrix
from gpusmooth._execute import device
from gpusmooth._grid.axis import AxisFilter


@pytest.fixture(params=["strict", "cupy"])
def far(request):
    """A device that is not the host."""
    return library(request.param)


@pytest.fixture
def cupy_without_driver(monkeypatch):
    monkeypatch.setattr(device, "cupy_installed", lambda: True)
    monkeypatch.setattr(device, "why_no_gpu", lambda: "CuPy found no CUDA device")
    monkeypatch.delenv(device.PIN)


@pytest.mark.usefixtures("cupy_without_driver")
def test_auto_falls_back_and_cuda_says_why(monkeypatch, caplog):
    assert gs.which_device(gs.loess, X, COMPLETE) == ("cpu", "a GPU would not finish this job sooner")
    assert gs.which_device() == ("cpu", "CuPy found no CUDA device")
    monkeypatch.setattr(_tuning, "GPU_CALL_SECONDS", -100)
    with caplog.at_level("INFO", "gpusmooth"):
        long_job = partial(gs.loess, X, np.tile(COMPLETE, 10), iterations=3)
        assert_array_equal(long_job(), long_job(device="cpu"))
    assert caplog.messages[0] == "running on cpu with numpy (CuPy found no CUDA device)"
    with pytest.raises(RuntimeError, match=r"device='cuda:1' needs CuPy.*found no CUDA device"):
        gs.loess(X, COMPLETE, device="cuda:1")


def test_a_real_installation_without_a_driver():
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
    steps = count_calls(monkeypatch, *((AxisFilter, "__call__") if "grid" in name else (Context, "map")))
    tiles, waits, counts = count_calls(monkeypatch, matrix, "local_regression"), [], []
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


def test_asking_runs_nothing_but_checks_the_arguments(monkeypatch):
    monkeypatch.delattr(matrix, "local_regression")
    for function in (gs.loess, gs.fit_loess, gs.select_span, gs.select_bandwidth):
        assert gs.which_device(function, X, GAPPED, device="cpu") == ("cpu", "device='cpu'")
    assert gs.which_device(partial(gs.gaussian_smooth, sigma=1), GAPPED).device == "cpu"
    with pytest.raises(ValueError, match="degree must be"):
        gs.which_device(gs.loess, X, X, degree=3)
