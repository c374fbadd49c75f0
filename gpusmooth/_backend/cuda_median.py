"""Medians on a GPU by bisecting the range of the values, where CuPy's own would sort them.

The threads of a block share one row. Floats that are not negative have the order of their bits, so the
kernel works on integers, whose range can be halved at most 63 times.
"""

from typing import Any

import numpy as np
from cupyx import jit

from .. import _tuning as tuning
from .arrays import Array, contiguous, empty
from .cuda import WARP, Integers, Output, cuda_jit, launch

EVERY_LANE = 0xFFFFFFFF
LARGEST = 2**63 - 1


def middle_values(sizes: Any, counts: Array) -> tuple[Array, Array]:
    """The lower and upper middle of the `counts` smallest in each row of (g, n) float64 sizes."""
    keys: Any = contiguous(sizes)
    middles: Any = empty((2, len(keys)), sizes)
    warps = min(max(keys.shape[1] // (WARP * tuning.GPU_MEDIAN_THREAD_ROWS), 1), WARP)
    launch(select_middles, len(keys), WARP * warps, keys.view(np.int64), counts, middles.view(np.int64))
    return middles[0], middles[1]


def _count_up_to(keys: Any, pivot: int, shared: Any) -> tuple[int, int, int]:
    """With all threads of a block: how many keys are at most `pivot`, their largest, and the next."""
    thread = np.int64(jit.threadIdx.x)
    threads = np.int64(jit.blockDim.x)
    count = 0
    under = 0
    over = LARGEST
    for row in range(thread, len(keys), jit.blockDim.x):
        key = keys[row]
        if key <= pivot:
            count += 1
            under = max(under, key)
        else:
            over = min(over, key)
    distance = WARP >> 1
    while distance > 0:
        count += jit.shfl_xor_sync(EVERY_LANE, count, distance, width=WARP)
        under = max(under, jit.shfl_xor_sync(EVERY_LANE, under, distance, width=WARP))
        over = min(over, jit.shfl_xor_sync(EVERY_LANE, over, distance, width=WARP))
        distance >>= 1
    if threads > WARP:
        warp = thread >> 5
        shared[warp] = count
        shared[WARP + warp] = under
        shared[2 * WARP + warp] = over
        jit.syncthreads()
        count = 0
        for other in range(threads >> 5):
            count += shared[other]
            under = max(under, shared[WARP + other])
            over = min(over, shared[2 * WARP + other])
        jit.syncthreads()
    return count, under, over


count_up_to = cuda_jit(_count_up_to)


def _select_middles(keys: Integers, counts: Integers, middles: Output) -> None:
    """One block for each row. Each round halves the lower middle's range, and shrinks it to real keys."""
    shared = jit.shared_memory(np.int64, 3 * WARP)
    row = np.int64(jit.blockIdx.x)
    present = counts[min(row, len(counts) - 1)]
    low = 0
    high = LARGEST
    while low < high:
        count, under, over = count_up_to(keys[row], low + ((high - low) >> 1), shared)
        if 2 * count >= present:
            high = under
        else:
            low = over
    count, under, over = count_up_to(keys[row], low, shared)
    if jit.threadIdx.x == 0:
        middles[0][row] = low
        middles[1][row] = low if 2 * count > present else over


select_middles = cuda_jit(_select_middles)
