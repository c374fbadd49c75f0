"""Passing host data through a GPU in blocks, while other threads copy the next and the last."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from .. import _tuning as tuning
from . import progress
from .arrays import Strided, contiguous, slices
from .context import Context
from .threads import Item, thread_limit


def block_bytes(context: Context, total: int) -> int:
    """The size of a block's inputs and outputs together. Two blocks take at most half the memory."""
    return min(max(total // tuning.STREAM_BLOCKS, tuning.STREAM_BLOCK_BYTES), context.memory // 4)


def stream(
    context: Context,
    blocks: Sequence[Item],
    sources: Callable[[Item], Sequence[Strided]],
    compute: Callable[[Item, list[Strided]], Sequence[tuple[Strided, Strided]]],
) -> None:
    """For each block, copy its host `sources` to the device and call `compute` on them.

    That runs on this thread and its current stream. It returns pairs of a device array and the
    host array to fill with it.
    """
    xp = context.xp
    copiers = ThreadPoolExecutor(min(max(thread_limit(), 2), tuning.STREAM_THREADS))

    def start(pairs: Sequence[tuple[Strided, Strided]], upward: bool) -> list[Future[None]]:
        copy = _staged_copy(context, upward)
        return [
            copiers.submit(copy, there[piece], here[piece])
            for there, here in pairs
            for piece in _pieces(here.shape, tuning.STREAM_PIECE_BYTES // here.itemsize)
        ]

    def upload(block: Item) -> tuple[list[Strided], list[Future[None]]]:
        arrays, pairs = [], []
        for source in sources(block):
            order = _memory_order(source)
            here, dtype = source.transpose(order), getattr(xp, source.dtype.name)
            pairs.append((xp.empty(here.shape, dtype=dtype, device=context.device), here))
            arrays.append(xp.permute_dims(pairs[-1][0], tuple(np.argsort(order).tolist())))
        return arrays, start(pairs, upward=True)

    def download(results: Sequence[tuple[Strided, Strided]]) -> list[Future[None]]:
        orders = [_memory_order(here) for _, here in results]
        pairs = [
            (contiguous(xp.permute_dims(there, order)), here.transpose(order))
            for (there, here), order in zip(results, orders, strict=True)
        ]
        return start(pairs, upward=False)

    try:
        arriving, leaving = upload(blocks[0]), download([])
        for number, block in enumerate(blocks, start=1):
            arrays, copies = arriving
            if number < len(blocks):
                arriving = upload(blocks[number])
            _finish(copies)
            with progress.share(1 / len(blocks)):
                earlier, leaving = leaving, download(compute(block, arrays))
            _finish(earlier)
        _finish(leaving)
    finally:
        copiers.shutdown(cancel_futures=True)


def _finish(copies: list[Future[None]]) -> None:
    for copy in copies:
        copy.result()


def _memory_order(array: Strided) -> tuple[int, ...]:
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def _pieces(shape: tuple[int, ...], most: int) -> Iterator[tuple[Any, ...]]:
    """Indexes that cut an array stored by rows into contiguous pieces of at most `most` cells."""
    inner = math.prod(shape[1:])
    if inner <= most:
        yield from ((part, ...) for part in slices(shape[0] * (inner > 0), most // max(inner, 1)))
    else:
        yield from ((i, *rest) for i in range(shape[0]) for rest in _pieces(shape[1:], most))


def _staged_copy(context: Context, upward: bool) -> Callable[[Strided, Strided], None]:
    """Copies through pinned memory on streams of their own, which alone can overlap with kernels."""
    import cupy
    import cupyx

    # Work queued so far may still be writing a result, or reading memory that the pool has reused.
    queued = cupy.cuda.Event(block=True, disable_timing=True)
    queued.record()

    def copy(there: Strided, here: Strided) -> None:
        with cupy.cuda.Device(context.device.id):
            lane, pinned = cupy.cuda.Stream(non_blocking=True), cupyx.empty_pinned(here.shape, there.dtype)
            lane.wait_event(queued)
            if upward:
                pinned[...] = here
                there.set(pinned, lane)
                lane.synchronize()
            else:
                here[...] = there.get(lane, out=pinned)

    return copy
