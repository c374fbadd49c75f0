"""Waiting for the right work, streaming host arrays through a card, and running out of its memory."""

import threading
from functools import partial

import numpy as np
import pytest
from calls import CALLS, COMPLETE, X, assert_as_on_the_cpu
from conftest import forced
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth import _tuning
from gpusmooth._backend import arrays, stream
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.context import Context
from gpusmooth._backend.cuda import borrow


@pytest.fixture
def delay(cupy, on_imitation):
    """Keep the current stream busy for a while. The imitation's streams are always behind."""
    slow = cupy.ones((1, 1) if on_imitation else (4000, 4000))
    cupy.cuda.Device().synchronize()
    return lambda: slow @ slow


@pytest.mark.parametrize("name", CALLS)
def test_work_stays_on_the_current_stream(cupy, delay, name):
    def late(array):
        """An array that holds its values only once this stream has reached them."""
        there, out = cupy.asarray(array), cupy.zeros(array.shape, array.dtype)
        delay()
        out[...] = there
        return out

    with cupy.cuda.Stream(non_blocking=True):
        results = [CALLS[name](late).get(), CALLS[name](np.asarray, device="cuda")]
    for result in results:
        assert_as_on_the_cpu(name, result)


def test_a_borrowed_array_is_kept_until_our_kernels_have_read_it(cupy, delay):
    """Like JAX, the owner here has a stream of its own, on which it reuses the memory of a dropped array."""
    theirs, ours = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with theirs:
        lent = cupy.asarray(COMPLETE)
        theirs.synchronize()
    address = lent.data.ptr
    with ours:
        delay()
        doubled = 2 * borrow(lent)[::-1]
    del lent
    with theirs:
        reused = cupy.zeros(COMPLETE.shape)
        theirs.synchronize()
    assert reused.data.ptr == address
    assert_array_equal(doubled.get(ours), 2 * COMPLETE[::-1])


@pytest.mark.parametrize("name", CALLS)
def test_host_arrays_stream_in_blocks(cupy, monkeypatch, name):
    monkeypatch.setattr(_tuning, "STREAM_BLOCK_BYTES", 1)
    monkeypatch.setattr(_tuning, "STREAM_PIECE_BYTES", 4000)
    result = CALLS[name](np.asarray, device="cuda")
    assert type(result) is np.ndarray
    assert_as_on_the_cpu(name, result)


def test_the_next_block_is_copied_while_this_one_is_computed(cupy, monkeypatch):
    import array_api_compat.cupy as xp
    import cupyx

    staged, pin = threading.Semaphore(0), cupyx.empty_pinned
    monkeypatch.setattr(cupyx, "empty_pinned", lambda shape, dtype: staged.release() or pin(shape, dtype))
    out = np.zeros((2, 4))

    def compute(block, arrays):
        if block == 0:
            assert all(staged.acquire(timeout=30) for _ in range(2))
        return [(arrays[0] + 1, out[block])]

    stream.stream(Context(xp, cupy.cuda.Device(), 2**20), range(2), lambda n: [np.full(4, float(n))], compute)
    assert out.tolist() == [[1] * 4, [2] * 4]


@pytest.mark.parametrize("budget", [None, 2**34])
def test_less_memory_than_the_table(cupy, budget):
    y, pool = np.tile(COMPLETE, 40), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + y.nbytes // 2)
    try:
        with gs.config(memory=budget):
            fit = gs.loess(X, y, device="cuda")
        with pytest.raises(MemoryError, match="even in the smallest blocks"):
            gs.loess(X, cupy.broadcast_to(cupy.asarray(X)[:, None], y.shape))
    finally:
        pool.set_limit(0)
    assert_allclose(fit, np.tile(gs.loess(X, COMPLETE), 40), rtol=0, atol=1e-9)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("name", ["robust", "grid"])
def test_out_of_memory_means_smaller_blocks_then_an_error(cupy, monkeypatch, name, resident):
    call = partial(CALLS[name], cupy.asarray if resident else np.asarray, device="cuda")
    refused = []

    def scarce(most, shape, like):
        if np.prod(shape) > most:
            refused.append(shape)
            raise MemoryError("out of memory")
        return arrays.empty(shape, like)

    module = "gpusmooth._grid.axis.empty" if name == "grid" else "gpusmooth._engines.matrix.empty"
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
