"""A small real job that a card must get right before it is given any other."""

import contextvars
import os
from functools import cache
from typing import Any

import numpy as np

from .._backend.arrays import Array, to_host
from .._backend.context import Context
from .._config import MIB
from .._core.engine import Exact, Job
from .._core.kernels import KERNELS
from .._core.method import Method
from .._core.sample import full_sample
from .._core.smoother import Block, Smoother
from .._core.tiled import TiledEngine
from .gpu_engines import GpuEngine, OperatorEngine

ROWS = 1100  # enough for several warps to share a median
COLUMNS = 3
TOLERANCE = 1e-9
MEMORY = 64 * MIB


def why_unusable(gpu: Any) -> str | None:
    """What went wrong in the self-test on this CuPy device, or None if it passed."""
    try:
        # Without the caller's settings. A forked process cannot use its parent's CUDA, and tests anew.
        return contextvars.Context().run(_verdict, gpu.id, os.getpid())
    except MemoryError:
        return f"cuda:{gpu.id} has no free memory"  # which may change, and so is not remembered


@cache
def _verdict(number: int, process: int) -> str | None:
    try:
        import array_api_compat.cupy as cupy

        with cupy.cuda.Device(number) as gpu:
            found = _fits(Context(cupy, gpu, MEMORY), OperatorEngine, GpuEngine)
    except MemoryError:
        raise
    except Exception as error:
        return f"cuda:{number} failed its self-test with {type(error).__name__}: {error}"
    difference = np.abs(found - _fits(Context(np, "cpu", MEMORY), TiledEngine, TiledEngine)).max()
    if difference <= TOLERANCE:
        return None
    return f"cuda:{number} failed its self-test: a small fit differs from NumPy's by {difference:.2g}"


def _fits(context: Context, for_products: Exact, for_windows: Exact) -> Array:
    """On the host: plain fits of a table, which need cuBLAS, beside a robust fit of one weighted series."""
    rng = np.random.default_rng(0)
    x = context.put(np.sort(rng.random((1, ROWS))))

    def fit(engine: Exact, columns: int, iterations: int, weights: Array | None) -> Array:
        method = Method(KERNELS["tricube"], degree=1, predictors=1, iterations=iterations)
        sample = full_sample((x,), weights, np.array([0.05]), method)
        y = context.put(rng.standard_t(3, (1, ROWS, columns)))
        with np.errstate(all="ignore"):
            smoother = Smoother(Job(sample, sample.x, method, context, columns), engine)
            return to_host(smoother(Block(y, precision=0.0)).values)

    weights = context.put(rng.uniform(0.5, 1, (1, ROWS)))
    return np.concatenate([fit(for_products, COLUMNS, 0, None), fit(for_windows, 1, 1, weights)], axis=-1)
