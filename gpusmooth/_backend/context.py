"""Where a job runs, and what it may use there."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import array_api_compat as compat
import numpy as np

from .. import _tuning as tuning
from .._config import MIB
from . import progress
from .arrays import NUMPY, Array, Namespace, namespace, to_host
from .cuda import unwrap
from .threads import Item, Result, map_threads, stop_if_failed, thread_limit

# NumPy, CuPy, or any other library on its own device.
DeviceKind = Literal["cpu", "cuda", "other"]

# The largest freed array by which glibc adjusts how much memory it holds on to.
LARGEST_HINT = 31 * MIB


@cache
def _hold_memory(size: int) -> None:
    """Keep each block's temporaries for the next, instead of faulting their pages in again.

    glibc gives back free memory beyond twice the largest array yet freed. This one is never touched.
    """
    np.empty(size, np.uint8)


class Context(NamedTuple):
    """An array library and device, with the bytes and threads that a job may use."""

    xp: Namespace
    device: Any
    memory: int
    threads: int = 1

    @classmethod
    def host(cls, memory: int) -> "Context":
        return cls(NUMPY, "cpu", memory)

    @property
    def on_host(self) -> bool:
        """Whether values can be inspected without waiting for a device."""
        return self.xp is np

    @property
    def on_cupy(self) -> bool:
        return self.xp is not np and bool(compat.is_cupy_namespace(self.xp))

    @property
    def kind(self) -> DeviceKind:
        if self.on_host:
            return "cpu"
        return "cuda" if self.on_cupy else "other"

    @property
    def name(self) -> str:
        return f"cuda:{self.device.id}" if self.on_cupy else str(self.device)

    @property
    def option(self) -> str:
        """The `device` argument that keeps an inner call of a public function here."""
        return "auto" if self.kind == "other" else self.name

    def holds(self, array: Array) -> bool:
        if self.on_host or isinstance(array, np.ndarray):
            return self.on_host and isinstance(array, np.ndarray)
        return (
            compat.is_array_api_obj(array)
            and namespace(array) is self.xp
            and compat.device(array) == self.device
        )

    def put(self, array: Any) -> Array:
        """The array on this device, copied only if it is elsewhere."""
        plain = unwrap(array)
        if self.holds(plain):
            return plain
        return to_host(plain) if self.on_host else self.xp.asarray(to_host(plain), device=self.device)

    def batch(self, bytes_each: float, in_cache: float) -> int:
        """How many items one thread takes at once: within its memory and, on the host, `in_cache`."""
        fitting = self.memory / self.threads / bytes_each
        return max(1, int(min(fitting, in_cache) if self.on_host else fitting))

    def for_work(self, seconds: float) -> "Context":
        """With as many threads as work of that many `seconds` on one core can use."""
        if not self.on_host:
            return self
        _hold_memory(min(LARGEST_HINT, self.memory // 2))
        return self._replace(threads=thread_limit()) if seconds > tuning.THREAD_START_SECONDS else self

    def map(
        self, work: Callable[[Item], Result], items: Sequence[Item], share: float = 1.0, repeats: int = 1
    ) -> list[Result]:
        """Apply `work` to each item, on this context's threads unless an outer call has them.

        The items are equal parts of this `share` of the current step's progress: see `progress.share`.
        """
        if progress.is_watched() and items:
            work = partial(_as_step, work, share / len(items), repeats)
        results = map_threads(work, items, self.threads)
        if results is None:
            results = []
            for item in items:
                stop_if_failed()
                results.append(work(item))
        return results


def _as_step(work: Callable[[Item], Result], share: float, repeats: int, item: Item) -> Result:
    with progress.share(share, repeats):
        return work(item)
