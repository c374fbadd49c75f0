"""A small real job that a card must get right before it is given any other."""

import contextvars
import os
from functools import cache, partial
from typing import Any

import numpy as np

from .._backend.arrays import Array, HostArray, to_host
from .._backend.context import Context
from .._config import MIB
from .._engines.cuda import CudaLoops, CudaProducts
from .._engines.protocol import Engine, Workload
from .._engines.tiles import OwnTiles, SharedTiles
from .._local.geometry import Geometry
from .._local.kernels import KERNELS
from .._local.method import Method
from .._local.smoother import Block, Smoother

ROWS = 1100  # enough for several warps to share a median
COLUMNS = 3
SPAN = 0.05
TOLERANCE = 1e-9
MEMORY = 64 * MIB


def why_unusable(gpu: Any) -> str | None:
    """What went wrong in the self-test on this CuPy device, or None if it passed."""
    try:
        # Without the caller's settings. A forked process cannot use its parent's CUDA, and tests anew.
        return contextvars.Context().run(_verdict, gpu.id, os.getpid())
    except MemoryError:
        return f"cuda:{gpu.id} has no free memory"  # which may change, and so is not remembered


def has_run() -> bool:
    """Whether this process has already paid for starting CUDA."""
    return _verdict.cache_info().currsize > 0


@cache
def _verdict(number: int, process: int) -> str | None:
    try:
        import array_api_compat.cupy as cupy

        with cupy.cuda.Device(number) as gpu:
            found = _fits(Context(cupy, gpu, MEMORY), CudaProducts, CudaLoops)
    except MemoryError:
        raise
    except Exception as error:
        return f"cuda:{number} failed its self-test with {type(error).__name__}: {error}"
    difference = np.abs(found - _fits(Context.host(MEMORY), SharedTiles, OwnTiles)).max()
    if difference <= TOLERANCE:
        return None
    return f"cuda:{number} failed its self-test: a small fit differs from NumPy's by {difference:.2g}"


def _fits(context: Context, for_products: Engine, for_windows: Engine) -> HostArray:
    """On the host: plain fits of a table, which need cuBLAS, beside a robust fit of one weighted series."""
    rng = np.random.default_rng(0)
    x = context.put(np.sort(rng.random((1, ROWS))))

    def fit(engine: Engine, columns: int, iterations: int, weights: Array | None) -> HostArray:
        method = Method(KERNELS["tricube"], degree=1, predictors=1, iterations=iterations)
        work = Workload(method, ROWS, ROWS, columns, SPAN, context.kind)
        y = context.put(rng.standard_t(3, (1, ROWS, columns)))
        with np.errstate(all="ignore"):
            smoother = Smoother(
                Geometry.of(method, (x,), np.array([SPAN]), weights), partial(engine, work, context)
            )
            return to_host(smoother.fit(Block(y, precision=0.0)).values)

    weights = context.put(rng.uniform(0.5, 1, (1, ROWS)))
    return np.concatenate([fit(for_products, COLUMNS, 0, None), fit(for_windows, 1, 1, weights)], axis=-1)
