"""Spreading independent pieces of one call over the CPU's cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Only one call at a time fans out. Nested and concurrent calls stay on their own thread,
# so the cores are never oversubscribed and the BLAS limit is set and restored in order.
_cores = threading.Lock()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_limit() -> int:
    """The threads BLAS may use now, which reflects affinity, OMP_NUM_THREADS and threadpoolctl."""
    limits = [library.num_threads for library in _blas().lib_controllers] or [os.cpu_count() or 1]
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        if os.environ.get(name, "").isdigit():
            limits.append(int(os.environ[name]))
    return max(1, int(min(limits)))


def map_threads(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Apply `work` to each item. The threads end with the call, so forking stays safe."""
    threads = min(threads, len(items))
    if threads < 2 or not _cores.acquire(blocking=False):
        return [work(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def drain() -> None:
        try:
            for position in waiting:
                results[position] = work(items[position])
        finally:
            # After an error or Ctrl-C, leave nothing for the other threads to start.
            for _ in waiting:
                pass

    try:
        with _blas().limit(limits=1), ThreadPoolExecutor(threads - 1) as pool:
            helpers = [pool.submit(copy_context().run, drain) for _ in range(threads - 1)]
            drain()
            for helper in helpers:
                helper.result()
    finally:
        _cores.release()
    return results
