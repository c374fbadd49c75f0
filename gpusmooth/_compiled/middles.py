"""The GPU's kernel for medians, in which the threads of a block work together."""

from typing import Any

import numpy as np

from .kernels import JIT, WARP, Integers, Output

EVERY_LANE = 0xFFFFFFFF
LARGEST = 2**63 - 1


def split(keys: Any, count: Any, pivot: Any, shared: Any) -> Any:
    """With all threads of a block: how many keys are at most `pivot`, their largest, and the next."""
    thread = np.int64(JIT.threadIdx.x)
    threads = np.int64(JIT.blockDim.x)
    below = 0
    under = 0
    over = LARGEST
    for row in range(thread, count, JIT.blockDim.x):
        key = keys[row]
        if key <= pivot:
            below += 1
            under = max(under, key)
        else:
            over = min(over, key)
    distance = WARP >> 1
    while distance > 0:
        below += JIT.shfl_xor_sync(EVERY_LANE, below, distance, width=WARP)
        under = max(under, JIT.shfl_xor_sync(EVERY_LANE, under, distance, width=WARP))
        over = min(over, JIT.shfl_xor_sync(EVERY_LANE, over, distance, width=WARP))
        distance >>= 1
    if threads > WARP:
        warp = thread >> 5
        shared[warp] = below
        shared[WARP + warp] = under
        shared[2 * WARP + warp] = over
        JIT.syncthreads()
        below = 0
        for other in range(threads >> 5):
            below += shared[other]
            under = max(under, shared[WARP + other])
            over = min(over, shared[2 * WARP + other])
        JIT.syncthreads()
    return below, under, over


def select_middles(keys: Integers, count: Integers, middles: Output) -> Any:
    """One block for each row of `keys`: the two middle values of its first `count`, none negative.

    Each round halves the range that holds the lower one, and shrinks it to the keys inside.
    """
    shared = JIT.shared_memory(np.int64, 3 * WARP)
    f = np.int64(JIT.blockIdx.x)
    rows = count[min(f, len(count) - 1)]
    low = 0
    high = LARGEST
    while low < high:
        below, under, over = split(keys[f], rows, low + ((high - low) >> 1), shared)
        if 2 * below >= rows:
            high = under
        else:
            low = over
    below, under, over = split(keys[f], rows, low, shared)
    if JIT.threadIdx.x == 0:
        middles[0][f] = low
        middles[1][f] = low if 2 * below > rows else over
