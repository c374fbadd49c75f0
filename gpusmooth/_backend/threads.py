"""Spreading independent pieces of one call over the CPU's cores."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Only one call at a time fans out. Nested and concurrent calls stay on their own thread,
# so the cores are never oversubscribed and the BLAS limit is set and restored in order.
_cores = threading.Lock()
# Set after an error or Ctrl-C in any thread of a call, so that the others stop at their next item.
_failed: ContextVar[threading.Event | None] = ContextVar("gpusmooth_failed", default=None)


class _Abandoned(BaseException):
    """Unwinds a thread whose call has failed elsewhere."""


def stop_if_failed() -> None:
    if (failed := _failed.get()) is not None and failed.is_set():
        raise _Abandoned


@cache
def blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_limit() -> int:
    """The threads BLAS may use now, which reflects affinity, OMP_NUM_THREADS and threadpoolctl."""
    limits = [library.num_threads for library in blas_controller().lib_controllers] or [os.cpu_count() or 1]
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        if os.environ.get(name, "").isdigit():
            limits.append(int(os.environ[name]))
    return max(1, int(min(limits)))


def map_threads(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result] | None:
    """Apply `work` to each item, or return None if only one thread is to be had.

    The threads end with the call, so forking stays safe.
    """
    threads = min(threads, len(items))
    if threads < 2 or not _cores.acquire(blocking=False):
        return None
    results: list[Any] = [None] * len(items)
    waiting, failed = iter(range(len(items))), threading.Event()

    def drain() -> None:
        _failed.set(failed)
        try:
            for position in waiting:
                stop_if_failed()
                results[position] = work(items[position])
        except _Abandoned:
            pass
        except BaseException:
            failed.set()
            raise

    try:
        # OpenBLAS on its own threads has one limit for the process; on OpenMP, and MKL, one for each thread.
        limit = partial(blas_controller().limit, limits=1)
        with limit(), ThreadPoolExecutor(threads - 1, initializer=limit) as pool:
            try:
                helpers = [pool.submit(copy_context().run, drain) for _ in range(threads - 1)]
                copy_context().run(drain)
                for helper in helpers:
                    helper.result()
            finally:
                failed.set()
    finally:
        _cores.release()
    return results


_counting = threading.Lock()
_running: set[int] = set()
_limits = ExitStack()
_holding = threading.Event()  # set while `_limits` holds the process to one BLAS thread


@contextmanager
def on_one_core() -> Iterator[None]:
    """For calls that another scheduler runs side by side, one to a core.

    Each stays on its own thread, and BLAS on one, from the first to enter until the last leaves.
    """
    with _counting:
        if _cores.acquire(blocking=False):
            _limits.callback(_cores.release)
            # threadpoolctl lets only the thread that set a limit lift it, and the first in may leave early.
            keeper, blas = _limits.enter_context(ThreadPoolExecutor(1)), ExitStack()
            keeper.submit(lambda: blas.enter_context(blas_controller().limit(limits=1))).result()
            _limits.callback(keeper.submit, blas.close)
            _holding.set()
            _limits.callback(_holding.clear)
        _running.add(threading.get_ident())
        holds_limit = _holding.is_set()
    try:
        # MKL, and OpenBLAS on OpenMP, have a limit for each thread. For other libraries this changes nothing.
        with blas_controller().limit(limits=1) if holds_limit else nullcontext():
            yield
    finally:
        with _counting:
            _running.discard(threading.get_ident())
            if not _running:
                _limits.close()
