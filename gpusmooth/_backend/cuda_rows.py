"""Searching, selecting and summing along a matrix's rows or columns in one launch."""

from typing import Any

import numpy as np
from cupyx import jit

from .. import _tuning as tuning
from .arrays import Array, contiguous, empty, namespace
from .cuda import Integers, Output, cuda_jit, launch


def search_rows(ordered: Array, values: Array, *, right: bool) -> Array:
    """As `arrays.searchsorted`."""
    xp = namespace(ordered)
    found = xp.empty((ordered.shape[0], values.shape[1]), dtype=xp.int64)
    _for_each(search_right if right else search_left, found, contiguous(ordered), contiguous(values))
    return found


def take_from_rows(array: Array, index: Array) -> Array:
    """The (g, r, k) values at (g, r) positions along axis 1 of a (g, n, k) array."""
    taken = empty((array.shape[0], index.shape[1], array.shape[2]), array)
    _for_each(take, taken, contiguous(array), index)
    return taken


def sum_runs(values: Array, starts: Array) -> Array:
    """The (g, ..., r) sums of (g or 1, ..., n) values from (g or 1, r) starts to the next, or the end."""
    xp = namespace(values)
    layers = xp.reshape(contiguous(values), (values.shape[0], -1, values.shape[-1]))
    sums = empty((max(values.shape[0], starts.shape[0]), layers.shape[1], starts.shape[1]), values)
    _for_each(add_runs, sums, layers, starts)
    return xp.reshape(sums, (sums.shape[0], *values.shape[1:-1], -1))


def add_down_columns(heads: Array, tails: Array) -> None:
    """As `arrays.totals_from_both_ends`."""
    threads = tuning.GPU_BLOCK_THREADS
    launch(add_both_ways, -(-heads.shape[1] // threads), threads, heads, tails)


def _for_each(kernel: Any, output: Array, *inputs: Array) -> None:
    if output.size:
        threads = tuning.GPU_BLOCK_THREADS
        launch(kernel, -(-output.size // threads), threads, *inputs, output)


def _bisect(ordered: Any, values: Any, found: Any, right: bool) -> None:
    thread = np.int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x
    if thread < found.size:
        row = thread // found.shape[1]
        i = thread - row * found.shape[1]
        value = values[min(row, len(values) - 1)][i]
        low = 0
        high = low + ordered.shape[1]
        while low < high:
            middle = (low + high) >> 1
            if ordered[row][middle] < value or (right and ordered[row][middle] == value):
                low = middle + 1
            else:
                high = middle
        found[row][i] = low


def _search_left(ordered: Output, values: Output, found: Output) -> None:
    bisect(ordered, values, found, False)


def _search_right(ordered: Output, values: Output, found: Output) -> None:
    bisect(ordered, values, found, True)


def _unravel(flat: Any, array: Any) -> tuple[int, int, int]:
    """The three indexes of a position in the flattened `array`."""
    line = flat // array.shape[2]
    first = line // array.shape[1]
    return first, line - first * array.shape[1], flat - line * array.shape[2]


def _take(array: Output, index: Integers, taken: Output) -> None:
    thread = np.int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x
    if thread < taken.size:
        row, i, column = unravel(thread, taken)
        taken[row][i][column] = array[row][index[min(row, len(index) - 1)][i]][column]


def _add_runs(values: Output, starts: Integers, sums: Output) -> None:
    thread = np.int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x
    if thread < sums.size:
        row, layer, run = unravel(thread, sums)
        own = starts[min(row, len(starts) - 1)]
        stop = np.int64(values.shape[2])
        if run + 1 < len(own):
            stop = own[run + 1]
        terms = values[min(row, len(values) - 1)][layer]
        total = 0.0
        for i in range(own[run], stop):
            total += terms[i]
        sums[row][layer][run] = total


def _add_both_ways(heads: Output, tails: Output) -> None:
    column = np.int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x
    if column < heads.shape[1]:
        rows = np.int64(heads.shape[0])
        total = 0.0
        for i in range(rows):
            total += heads[rows - 1 - i][column]
            tails[rows - 1 - i][column] = total
        total = 0.0
        for i in range(rows):
            total += heads[i][column]
            heads[i][column] = total


add_both_ways = cuda_jit(_add_both_ways)
add_runs = cuda_jit(_add_runs)
bisect = cuda_jit(_bisect)
search_left = cuda_jit(_search_left)
search_right = cuda_jit(_search_right)
take = cuda_jit(_take)
unravel = cuda_jit(_unravel)
