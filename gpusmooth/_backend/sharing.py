"""Calls that another scheduler runs side by side, one to a core."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

from .threads import blas_controller, cores

_counting = threading.Lock()
_running: set[int] = set()
_limits = ExitStack()
_holding = threading.Event()  # set while `_limits` holds the process to one BLAS thread


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep every call on its own thread, and BLAS on one, from the first to enter until the last leaves."""
    with _counting:
        if cores.acquire(blocking=False):
            _limits.callback(cores.release)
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
