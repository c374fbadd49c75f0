"""Calls that another scheduler runs side by side, one to a core."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .threads import _blas, _cores

_counting = threading.Lock()
_running: set[int] = set()
_limits = ExitStack()


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep every call on its own thread, and BLAS on one, from the first to enter until the last leaves."""
    with _counting:
        if _cores.acquire(blocking=False):
            _limits.callback(_cores.release)
            _limits.enter_context(_blas().limit(limits=1))
        _running.add(threading.get_ident())
    try:
        yield
    finally:
        with _counting:
            _running.discard(threading.get_ident())
            if not _running:
                _limits.close()
