"""numba's disk cache, for disks that are full, read-only or hold a damaged entry."""

from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """numba's own lets any failure to read or write end the call."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def enable_caching(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # raised where no folder is writable
        dispatcher._cache = _OptionalCache(dispatcher.py_func)
