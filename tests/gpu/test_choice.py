"""A card is chosen only if it passes its self-test, and should finish sooner."""

import multiprocessing
from functools import partial

import numpy as np
import pytest
from calls import COMPLETE, X
from numpy.testing import assert_array_equal

import gpusmooth as gs
from gpusmooth import _tuning
from gpusmooth._engines import cuda
from gpusmooth._execute import device, selftest

# Never computed, and so never in memory.
HUGE = partial(gs.loess, np.arange(2000), np.broadcast_to(0.0, (2000, 10**6)), iterations=3)


@pytest.fixture(autouse=True)
def unpinned(monkeypatch):
    monkeypatch.delenv(device.PIN)
    monkeypatch.setattr(device, "thread_limit", lambda: 16)


@pytest.fixture
def untested(cupy):
    selftest._verdict.cache_clear()
    yield
    selftest._verdict.cache_clear()


def test_long_jobs_and_a_cards_own_arrays_go_there(cupy):
    assert gs.which_device() == ("cuda:0", "the job repays the transfer")
    assert gs.which_device(gs.loess, X, COMPLETE) == ("cpu", "a GPU would not finish this job sooner")
    assert gs.which_device(gs.loess, X, cupy.asarray(X)) == ("cuda:0", "y is there")
    with pytest.raises(RuntimeError, match="'cuda:99' does not exist"):
        gs.loess(X, X, device="cuda:99")


def test_a_job_must_repay_starting_cuda(imitation, monkeypatch):
    some_seconds = partial(gs.loess, np.arange(2000), np.broadcast_to(0.0, (2000, 10**5)), iterations=3)
    assert gs.which_device(some_seconds).device == "cuda:0"
    monkeypatch.setattr(selftest, "has_run", lambda: False)
    assert gs.which_device(some_seconds).device == "cpu"


def test_a_result_much_larger_than_y_counts_as_a_transfer(imitation):
    y = np.broadcast_to(0.0, (20, 10**5))
    assert gs.which_device(gs.loess, np.arange(20), y, at=np.arange(10**4)).device == "cpu"


def test_slow_float64_is_chosen_only_where_it_is_faster(cupy, imitation, monkeypatch):
    images = partial(
        gs.gaussian_smooth, np.broadcast_to(np.float32(0), (300, 4000, 4000)), sigma=200, axes=(1, 2)
    )
    assert gs.which_device(HUGE).device == "cuda:0"
    with cupy.cuda.Device(1):
        assert gs.which_device(HUGE) == ("cpu", "cuda:1 has 1/71 of an H100's float64 rate, too little here")
        assert gs.which_device(images).device == "cuda:1"
        monkeypatch.setattr(device, "thread_limit", lambda: 1)
        assert gs.which_device(HUGE).device == "cuda:1"


def without_cublas(*_):
    raise ImportError("libcublas.so.13: cannot open shared object file")


@pytest.mark.usefixtures("untested")
@pytest.mark.parametrize(
    ("broken", "replacement", "reason"),
    [
        ("gpusmooth._backend.blas._gemm", without_cublas, "with ImportError: libcublas"),
        ("gpusmooth._backend.blas._gemm", lambda *_: None, "differs from NumPy's"),
        (
            "gpusmooth._backend.cuda_median.middle_values",
            lambda sizes, _: sizes[:, :2].T,
            "differs from NumPy's",
        ),
        ("gpusmooth._engines.cuda.loops", None, "with TypeError"),
    ],
)
def test_a_card_that_fails_its_self_test_is_not_used(cupy, monkeypatch, broken, replacement, reason):
    monkeypatch.setattr(broken, replacement)
    assert gs.which_device().device == "cpu"
    assert reason in gs.which_device().reason
    assert gs.which_device(gs.loess, X, cupy.asarray(COMPLETE)) == gs.which_device()
    assert_array_equal(gs.loess(X, cupy.asarray(COMPLETE)).get(), gs.loess(X, COMPLETE))
    monkeypatch.setattr(_tuning, "GPU_CALL_SECONDS", -1)  # so that any job would be sent
    assert_array_equal(
        gs.gaussian_smooth(COMPLETE, sigma=2), gs.gaussian_smooth(COMPLETE, sigma=2, device="cpu")
    )
    with pytest.raises(RuntimeError, match=f"device='cuda' needs CuPy and a working GPU.*{reason}"):
        gs.loess(X, X, device="cuda")


@pytest.mark.usefixtures("untested")
def test_the_self_test_runs_each_of_our_kernels_and_cublas_once_a_process(imitation, monkeypatch):
    imitation.counts.clear()
    with gs.config(compiled=False):
        gs.which_device()
    assert {"fit_targets", "write_entries", "_select_middles", "bisquare_weights", "products"} <= set(
        imitation.counts
    )
    monkeypatch.setattr(cuda, "loops", None)
    assert gs.which_device().device == "cuda:0"


@pytest.mark.usefixtures("untested")
def test_a_card_that_was_full_is_tested_again(cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 1)
    try:
        assert gs.which_device() == ("cpu", "cuda:0 has no free memory")
    finally:
        pool.set_limit(0)
    assert gs.which_device().device == "cuda:0"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_does_not_trust_its_parents_test(cupy, monkeypatch):
    assert gs.which_device().device == "cuda:0"
    monkeypatch.setattr(cuda, "loops", None)  # a real card is lost to the child anyway
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(gs.which_device).get(timeout=60).device == "cpu"
