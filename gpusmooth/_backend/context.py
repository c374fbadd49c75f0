"""Where a job runs, and what it may use there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import array_api_compat as compat
import numpy as np

from .._config import LEAST_MEMORY, MIB
from . import progress
from .arrays import Array, Namespace, namespace, to_host
from .cuda import unwrap
from .threads import Item, Result, map_threads, thread_limit

# Below this much work, starting threads costs more than they save.
THREAD_START_SECONDS = 1e-3
# The largest freed array by which glibc adjusts how much memory it holds on to.
LARGEST_HINT = 31 * MIB


@cache
def _hold_memory(size: int) -> None:
    """Keep each block's temporaries for the next, instead of faulting their pages in again.

    glibc gives back free memory beyond twice the largest array yet freed. This one is never touched.
    """
    np.empty(size, np.uint8)


@dataclass(frozen=True)
class Context:
    """An array library and device, with the bytes and threads that a job may use."""

    xp: Namespace
    device: Any
    memory: int
    threads: int = 1

    @property
    def on_host(self) -> bool:
        """Whether values can be inspected without waiting for a device."""
        return self.xp is np

    @property
    def on_cupy(self) -> bool:
        return self.xp is not np and bool(compat.is_cupy_namespace(self.xp))

    def holds(self, array: Array) -> bool:
        if self.on_host or isinstance(array, np.ndarray):
            return self.on_host and isinstance(array, np.ndarray)
        return (
            compat.is_array_api_obj(array)
            and namespace(array) is self.xp
            and compat.device(array) == self.device
        )

    def put(self, array: Array) -> Array:
        array = unwrap(array)
        if self.holds(array):
            return array
        return to_host(array) if self.on_host else self.xp.asarray(to_host(array), device=self.device)

    def batch(self, bytes_each: float, in_cache: float) -> int:
        """How many items one thread takes at once: within its memory and, on the host, `in_cache`."""
        fitting = self.memory / self.threads / bytes_each
        return max(1, int(min(fitting, in_cache) if self.on_host else fitting))

    def for_work(self, seconds: float) -> "Context":
        """This place with as many threads as work of that many `seconds` on one core can use."""
        if not self.on_host:
            return self
        _hold_memory(min(LARGEST_HINT, self.memory // 2))
        return replace(self, threads=thread_limit()) if seconds > THREAD_START_SECONDS else self

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], share: float = 1.0) -> list[Result]:
        """The items are equal parts of this `share` of the current step's progress."""

        def step(item: Item) -> Result:
            with progress.share(share / len(items)):
                return work(item)

        return map_threads(step if progress.is_watched() else work, items, self.threads)

    def run(self, job: Callable[["Context"], Result]) -> Result:
        """Run a whole job, and start it again in smaller blocks whenever a device runs out of memory."""
        context = self
        while True:
            try:
                return job(context)
            except MemoryError as error:
                if context.on_host:
                    raise
                if context.memory <= LEAST_MEMORY:
                    raise MemoryError(
                        f"{context.device} ran out of memory even in the smallest blocks ({error}). Free "
                        "some, pass y as a NumPy array so that its result stays on the host, or use "
                        "device='cpu'"
                    ) from None
            context = replace(context, memory=max(context.memory // 4, LEAST_MEMORY))
