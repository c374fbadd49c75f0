"""Imports, threads, processes and memory."""

import errno
import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import gpusmooth as gs
from gpusmooth._backend import threads

RNG = np.random.default_rng(0)
X = RNG.uniform(size=300)
COMPLETE = RNG.normal(size=(300, 600))
GAPPED = np.where(RNG.random(COMPLETE.shape) < 0.1, np.nan, COMPLETE)
CALLS = [
    lambda: gs.loess(X, GAPPED),
    lambda: gs.loess(X, COMPLETE, iterations=1),
    lambda: gs.kernel_smooth(X, GAPPED, bandwidth=0.05),
    lambda: gs.gaussian_smooth(GAPPED, sigma=2),
]


def run_call(number):
    return CALLS[number % len(CALLS)]()


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.strip()


def test_small_jobs_import_nothing_heavy():
    code = """
import sys, gpusmooth as gs
gs.loess(range(100), [None, *range(99)], iterations=3); gs.gaussian_smooth(range(9), sigma=1)
print({"numba", "cupy", "scipy", "pandas", "matplotlib", "array_api_compat.numpy"} & set(sys.modules))"""
    assert python(code) == "set()"


LARGE_JOB = """
import numpy as np, gpusmooth as gs
x = np.arange(100_000); print(np.allclose(gs.loess(x, 2 * x), 2 * x, atol=1e-5))
x = np.random.default_rng(0).random((1500, 2)); print(np.allclose(gs.loess(x, x[:, 0]), x[:, 0]))
"""


@pytest.mark.parametrize("fault", ["absent", "fails to import", "disabled"])
def test_large_jobs_run_without_a_working_numba(monkeypatch, tmp_path, fault):
    prelude = 'import sys; sys.modules["numba"] = None' if fault == "absent" else ""
    if fault == "disabled":
        monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    if fault == "fails to import":
        (tmp_path / "numba.py").write_text("raise OSError('no libLLVM')")
        prelude = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    insisting = """
try:
    with gs.config(compiled=True): gs.loess(x[:, 0], x[:, 0])
except ImportError as error: print(error)"""
    assert python(prelude + LARGE_JOB + insisting).startswith(
        "True\nTrue\ncompiled=True needs a working numba ("
    )


@pytest.mark.parametrize("fault", ["empty index", "cut index", "empty code", "full disk"])
def test_a_faulty_disk_cache_costs_only_a_compilation(monkeypatch, tmp_path, fault):
    import numba

    from gpusmooth._engines.loops.with_numba import enable_caching

    def compiled():
        dispatcher = numba.njit(doubled)
        enable_caching(dispatcher)
        assert dispatcher(2) == 4
        return dispatcher

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if fault == "full disk":
        monkeypatch.setattr("numba.core.caching.os.replace", full)
        assert not compiled().stats.cache_hits
        return
    compiled()
    (entry,) = tmp_path.rglob("*.nbi" if "index" in fault else "*.nbc")
    entry.write_bytes(entry.read_bytes()[: 0 if "empty" in fault else -9])
    assert not compiled().stats.cache_hits
    assert compiled().stats.cache_hits  # the entry has been mended


def doubled(number):
    return 2 * number


@pytest.fixture
def openmp_limit(monkeypatch):
    """Control OpenMP in the place of BLAS. Like MKL, it has a limit for each thread."""
    import sklearn.cluster  # noqa: F401 (it loads OpenMP)

    openmp = ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(threads, "blas_controller", lambda: openmp)
    if os.cpu_count() < 2 or "OMP_NUM_THREADS" in os.environ:
        pytest.skip("new threads are limited anyway")
    return lambda: max(library.num_threads for library in openmp.lib_controllers)


def test_a_limit_for_each_thread_reaches_our_workers(openmp_limit):
    before, both = openmp_limit(), threading.Barrier(2, timeout=60)

    def limit_seen(_):
        both.wait()
        return openmp_limit()

    assert threads.map_threads(limit_seen, [0, 1], 2) == [1, 1]
    assert openmp_limit() == before


def test_a_limit_for_each_thread_reaches_a_schedulers_workers(openmp_limit):
    before = openmp_limit()
    with threads.on_one_core():
        assert openmp_limit() == 1
    assert openmp_limit() == before


def test_host_x_with_device_y(xp):
    assert_allclose(xp.call(lambda y: gs.loess(X.tolist(), y), GAPPED[:, :3]), gs.loess(X, GAPPED[:, :3]))


def test_concurrent_calls_agree_and_restore_the_blas_limit():
    expected, limits = [call() for call in CALLS], threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(run_call, range(12))):
            assert_allclose(result, expected[number % len(CALLS)], rtol=0, atol=1e-12)
    assert threadpool_info() == limits


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_forked_workers():
    expected = [call() for call in CALLS]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(run_call, range(len(CALLS))).get(timeout=120)
    assert_allclose(results, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("how", ["threadpoolctl", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"])
def test_thread_limits_are_respected(monkeypatch, how):
    started = []
    monkeypatch.setattr(threading.Thread, "start", started.append)
    with threadpool_limits(1 if how == "threadpoolctl" else None):
        monkeypatch.setenv(how, "1")
        assert threads.thread_limit() == 1
        run_call(1)
    assert not started


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.map_threads(lambda item: 1 / item, [1, 2, 0, 3], 2)
    assert threads.map_threads(abs, [-1, -2, -3], 2) == [1, 2, 3]


@pytest.mark.parametrize(
    "smooth",
    [
        lambda x, y: gs.loess(x, y),
        lambda x, y: gs.loess(x, y, iterations=1, degree=2),
        lambda x, y: gs.loess(x, y.reshape(40, 200, -1), axis=1, weights=np.broadcast_to(2, (40, 200, 200))),
        lambda x, y: gs.loess(y, y, paired=True, surface="interpolate"),
        lambda x, y: gs.kernel_smooth(x, y, bandwidth=0.05),
        lambda x, y: gs.gaussian_smooth(y, sigma=3),
    ],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_no_whole_table_is_copied(smooth, gaps):
    budget = 4 * 2**20
    y = np.random.default_rng(1).normal(size=(200, 8000))
    y[np.arange(8000) % 200, np.arange(8000)] = np.nan if gaps else 0
    with gs.config(memory=budget):
        smooth(X[:200], y)  # compiles what it needs
        tracemalloc.start()
        result = smooth(X[:200], y)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak - result.nbytes < budget
