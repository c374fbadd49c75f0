"""The imitation GPU is a safety net only if it catches these faults, each put into our own code."""

import numpy as np
import pytest
from calls import CALLS, assert_as_on_the_cpu
from numpy.testing import assert_array_equal

from gpusmooth._backend.cuda import cuda_jit, launch
from gpusmooth._backend.median import median


@pytest.mark.parametrize("wait", ["wait_event", "synchronize"])
def test_a_removed_stream_wait(cupy, imitation, monkeypatch, wait):
    """Copies wait for the kernels before them, and kernels for the copies before them."""

    class Impatient(cupy.cuda.Stream):
        pass

    assert_as_on_the_cpu("shared", CALLS["shared"](np.asarray, device="cuda"))
    setattr(Impatient, wait, lambda *_: None)
    monkeypatch.setattr(cupy.cuda, "Stream", Impatient)
    with pytest.raises(AssertionError):
        assert_as_on_the_cpu("shared", CALLS["shared"](np.asarray, device="cuda"))
    cupy.cuda.Device().synchronize()


@pytest.mark.parametrize("removed", [0, 1])
def test_a_removed_barrier(cupy, imitation, monkeypatch, removed):
    """The median's warps have one barrier before they read each other's counts, and one after."""
    from gpusmooth._backend import cuda_median

    sizes = np.random.default_rng(0).random((4, 2048))
    original = imitation.compiler.build

    def check():
        assert_array_equal(median(cupy.asarray(sizes)).get(), np.median(sizes, axis=1))

    def without_barrier(source, *options):
        parts = source.split("__syncthreads();")
        assert len(parts) == 3
        return original(
            parts[0]
            + "__syncthreads();" * removed
            + parts[1]
            + "__syncthreads();" * (1 - removed)
            + parts[2],
            *options,
        )

    check()
    monkeypatch.setattr(imitation.compiler, "build", without_barrier)
    monkeypatch.setattr(cuda_median, "select_middles", cuda_jit(cuda_median._select_middles))
    with pytest.raises((AssertionError, RuntimeError), match=r"not equal|it hangs"):
        check()


def test_an_index_out_of_bounds(cupy, imitation):
    from gpusmooth._backend.cuda_median import select_middles

    launch(select_middles, 3, 32, cupy.ones((2, 5), int), np.array([5]), cupy.empty((2, 3), int))
    with pytest.raises(RuntimeError, match="index 2 is outside an axis of 2"):
        cupy.cuda.Device().synchronize()


def test_memory_that_nothing_has_written(cupy, imitation):
    cupy.ones(100)  # goes back to the pool at once
    assert np.isnan(cupy.empty(100).get()).all()
