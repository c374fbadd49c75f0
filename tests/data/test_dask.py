"""Dask arrays give a lazy result equal to the plain one, on threads and on worker processes."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

import dask
import dask.array as da
import numpy as np
import pytest
from conftest import library
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_info

import gpusmooth as gs
from gpusmooth._api import smoothers
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.threads import on_one_core, thread_limit
from gpusmooth._config import settings
from gpusmooth._grid.band import Mode

RNG = np.random.default_rng(0)
X = RNG.random(60)
Y = np.where(RNG.random((60, 40)) < 0.01, np.nan, RNG.normal(size=(60, 40)))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """These tables would otherwise be joined into one chunk."""
    monkeypatch.setattr("gpusmooth._tuning.DASK_CHUNK_FEATURES", 0)


def refuse_to_compute(*_, **__):
    raise AssertionError("computed too early")


def assert_lazy_result(call, expected, tolerance=1e-10):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = call()
    result = lazy.compute()
    assert (lazy.shape, lazy.dtype, type(lazy._meta)) == (expected.shape, expected.dtype, type(result))
    assert result.dtype == expected.dtype
    assert_allclose(to_host(result), expected, rtol=0, atol=tolerance)
    return result


def random_chunks(rng, shape):
    """Uneven chunks, empty ones among them."""
    cuts = (np.sort(rng.integers(0, size + 1, rng.integers(3))) for size in shape)
    return tuple(tuple(np.diff([0, *at, size]).tolist()) for at, size in zip(cuts, shape, strict=True))


@pytest.fixture(params=["numpy", "cupy"])
def chunked(request):
    xp = np if request.param == "numpy" else request.getfixturevalue("cupy")
    return lambda array, chunks: da.from_array(xp.asarray(array), chunks, asarray=False)


def test_chunks_on_a_later_card_are_refused(cupy):
    if (last := library("cupy").device).id == 0:
        pytest.skip("needs two cards")
    with last:
        lazy = da.from_array(cupy.asarray(Y), 20, asarray=False)
    for call in (partial(gs.loess, X), partial(gs.fit_loess, X), partial(gs.gaussian_smooth, sigma=1)):
        with pytest.raises(ValueError, match=f"CUDA_VISIBLE_DEVICES={last.id}"):
            call(lazy)


@pytest.mark.parametrize("seed", range(24))
def test_tables_in_any_chunks(chunked, seed):
    rng = np.random.default_rng(seed)
    axis, paired = seed % 3, seed % 4 == 0
    y = np.moveaxis(Y.reshape(60, 5, 8), 0, axis)
    x = rng.random(y.shape if paired else (60, 1 + seed % 2))
    options = {
        "at": [None, x.take(range(7), axis * paired)][rng.integers(2)],
        "weights": [None, rng.random(60), rng.random(y.shape)][rng.integers(3)],
        "span": [0.5, rng.uniform(0.4, 1, (5, 8))][rng.integers(2)],
    }

    def sometimes_lazy(array):
        own = np.ndim(array) == 3 and rng.random() < 0.5
        return chunked(array, random_chunks(rng, array.shape)) if own else array

    lazy = chunked(y, random_chunks(rng, y.shape))
    given = {name: sometimes_lazy(value) for name, value in options.items()}
    result = assert_lazy_result(
        lambda: gs.loess(sometimes_lazy(x), lazy, axis=axis, paired=paired, **given),
        gs.loess(x, y, axis=axis, paired=paired, **options),
    )
    assert type(result) is type(lazy._meta)


@pytest.mark.parametrize("mode", get_args(Mode))
@pytest.mark.parametrize("seed", range(4))
def test_grids_in_any_chunks(chunked, seed, mode):
    rng = np.random.default_rng(seed)
    options = {"sigma": rng.choice([0, 0.3, 1, 2, 30], 2), "truncate": [None, 3][seed % 2], "mode": mode}
    lazy = chunked(Y, random_chunks(rng, Y.shape) if seed else (7, 9))
    assert_lazy_result(lambda: gs.gaussian_smooth(lazy, **options), gs.gaussian_smooth(Y, **options))


@pytest.mark.parametrize(
    "y",
    [Y.astype(np.float32), Y > 0, np.ma.MaskedArray(Y, Y > 1), sparse.csr_array(Y * (Y > 0)), Y[:, 0]],
    ids=["float32", "bool", "masked", "sparse", "series"],
)
def test_kinds_of_chunk(y):
    lazy, tolerance = da.from_array(y, 25, asarray=False), 1e-6 if y.dtype == np.float32 else 1e-10
    assert_lazy_result(
        lambda: gs.kernel_smooth(X, lazy, fwhm=0.1), gs.kernel_smooth(X, y, fwhm=0.1), tolerance
    )
    assert_lazy_result(lambda: gs.gaussian_smooth(lazy, sigma=1), gs.gaussian_smooth(y, sigma=1), tolerance)


def test_shared_arguments_may_be_lazy_too():
    x, expected = da.from_array(X, 7), gs.loess(X, Y, at=X[:5], weights=X)
    assert_allclose(gs.loess(x, da.from_array(Y, 25), at=x[:5], weights=x).compute(), expected)
    assert_allclose(gs.loess(x, Y, at=x[:5], weights=da.broadcast_to(x[:, None], Y.shape)), expected)


def test_different_calls_do_not_share_their_tasks():
    lazy, calls = da.from_array(Y, 25), [(X, 0.3), (X, 0.5), (X**2, 0.3)]
    results = dask.compute(*(gs.loess(x, lazy, span=span) for x, span in calls))
    assert_allclose(results, [gs.loess(x, Y, span=span) for x, span in calls])
    results = dask.compute(*(gs.gaussian_smooth(lazy, sigma=sigma, truncate=1) for sigma in (1, 1.1)))
    assert_allclose(results, [gs.gaussian_smooth(Y, sigma=sigma, truncate=1) for sigma in (1, 1.1)])


def test_chunks_stay_within_the_size_that_dask_is_set_to():
    with dask.config.set({"array.chunk-size": "1MiB"}):
        by_rows = gs.loess(np.arange(1000), da.zeros((1000, 10_000), chunks=(10, -1)))
        upsampled = gs.loess(X, da.zeros((60, 2000), chunks=-1), at=np.arange(1000))
    for result in by_rows, upsampled:
        assert 2**19 < 8 * np.prod(result.chunksize) <= 2**20


def test_narrow_chunks_are_joined(monkeypatch):
    monkeypatch.setattr("gpusmooth._tuning.DASK_CHUNK_FEATURES", 5)
    assert_lazy_result(lambda: gs.loess(X, da.from_array(Y, (60, 1))), gs.loess(X, Y))
    assert gs.loess(X, da.from_array(Y, (60, 1))).chunks == ((60,), (10,) * 4)
    assert gs.loess(X, da.from_array(Y, (60, 8))).chunks == ((60,), (8,) * 5)


def seen_by_tasks(monkeypatch, look):
    """A set that gathers what `look` returns within each task."""
    seen, smooth = set(), smoothers.run
    monkeypatch.setattr(smoothers, "run", lambda *arguments: seen.add(look()) or smooth(*arguments))
    return seen


def test_tasks_that_fill_the_cores_take_one_thread_each(monkeypatch):
    before, limits = threadpool_info(), seen_by_tasks(monkeypatch, thread_limit)
    monkeypatch.setattr("gpusmooth._data.dask.CPU_COUNT", 2)
    gs.loess(X, da.from_array(Y, (60, 4))).compute(num_workers=3)
    assert limits == {1}
    assert threadpool_info() == before


def test_the_limit_is_lifted_when_the_task_that_set_it_ends_first():
    before, tasks = threadpool_info(), [on_one_core(), on_one_core()]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(tasks[0].__enter__).result()
        second.submit(tasks[1].__enter__).result()
        first.submit(tasks[0].__exit__, None, None, None).result()
        assert thread_limit() == 1
        second.submit(tasks[1].__exit__, None, None, None).result()
    assert threadpool_info() == before


def test_tasks_get_the_settings_of_the_call(monkeypatch):
    budgets = seen_by_tasks(monkeypatch, lambda: settings.get().memory)
    with gs.config(memory=2**22):
        lazy = gs.loess(X, da.from_array(Y, 25))
    lazy.compute()
    assert budgets == {2**22}


def test_bad_arguments_are_refused_at_the_call():
    lazy = da.from_array(Y, 25)
    with pytest.raises(ValueError, match="smallest workable span"):
        gs.loess(X, lazy, span=0.01)
    with pytest.raises(ValueError, match=r"y has chunks of unknown size; call its compute_chunk_sizes\(\)"):
        gs.loess(X, lazy[lazy[:, 0] > 0])
    with pytest.raises(TypeError, match="y must hold real numbers"):
        gs.gaussian_smooth(lazy * 1j, sigma=1)
    with pytest.raises(TypeError, match=r"y is a Dask table; pass its to_dask_array\(lengths=True\)"):
        gs.loess(X, lazy.to_dask_dataframe())


@pytest.fixture
def client(tmp_path):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # its status port, which must be free
        "local_directory": str(tmp_path / "workers"),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.usefixtures("client")
def test_chunks_of_rows_on_worker_processes(tmp_path):
    da.from_array(Y, (10, 40)).to_zarr(tmp_path / "in")
    table = da.from_zarr(tmp_path / "in")
    counts = sparse.csr_array(Y * (Y > 0))
    # Large tables are exchanged between the workers in this way.
    with dask.config.set({"array.chunk-size": "4KiB", "array.rechunk.method": "p2p"}):
        from_sparse = gs.loess(X, da.from_array(counts, (10, 40), asarray=False)).compute()
        gs.loess(X, table).to_zarr(tmp_path / "out")
        grid = gs.gaussian_smooth(table, sigma=1).compute()
    assert_allclose(da.from_zarr(tmp_path / "out").compute(), gs.loess(X, Y), rtol=0, atol=1e-10)
    assert_allclose(from_sparse, gs.loess(X, counts), rtol=0, atol=1e-10)
    assert_allclose(grid, gs.gaussian_smooth(Y, sigma=1), rtol=0, atol=1e-12)


def test_a_worker_lost_in_the_middle_of_a_job(client, tmp_path):
    crashed = tmp_path / "crashed"

    def load(block, block_id=None):
        # A worker that holds finished chunks dies without a word, once.
        if block_id[1] >= 5 and not crashed.exists():
            crashed.write_text(str(os.getpid()))
            os._exit(1)
        return block

    lazy = gs.loess(X, da.from_array(Y, (60, 4)).map_blocks(load, meta=Y[:0, :0]), iterations=1)
    finished = client.persist(lazy[:, :20])
    wait(finished)
    before = set(client.run(os.getpid).values())
    result = client.compute(da.concatenate([finished, lazy[:, 20:]], axis=1)).result(timeout=60)
    assert int(crashed.read_text()) in before
    assert_allclose(result, gs.loess(X, Y, iterations=1), rtol=0, atol=1e-10)
