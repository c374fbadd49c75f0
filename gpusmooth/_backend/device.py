"""Choosing the device that runs a job, and what the job may use there."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import array_api_compat as compat
import numpy as np

from .._config import MIB, settings
from .arrays import Array, Namespace, namespace, to_host
from .threads import Item, Result, map_threads, thread_limit

log = logging.getLogger("gpusmooth")

HOST_MEMORY = 256 * MIB
# Starting CUDA takes about this long, so shorter jobs cannot gain.
GPU_START_SECONDS = 0.3
# A cautious rate for copies between pageable host memory and a GPU.
TRANSFER_BYTES_PER_SECOND = 5e9
# A cautious guess at how many cores a GPU is worth, running the same array code.
GPU_CORES = 50
# Below this much work, starting threads costs more than they save.
THREAD_START_SECONDS = 1e-3


@dataclass(frozen=True)
class Place:
    """An array library and device, with the bytes and threads that a job may use."""

    xp: Namespace
    device: Any
    memory: int
    threads: int = 1

    @property
    def on_host(self) -> bool:
        """Whether values can be inspected without waiting for a device."""
        return self.xp is np

    def put(self, array: Array) -> Array:
        if namespace(array) is not self.xp:
            array = to_host(array)
        return array if self.on_host else self.xp.asarray(array, device=self.device)

    def batch(self, bytes_each: float, in_cache: float) -> int:
        """How many items one thread takes at once: within its memory and, on the host, `in_cache`."""
        fitting = self.memory / self.threads / bytes_each
        return max(1, int(min(fitting, in_cache) if self.on_host else fitting))

    def for_work(self, seconds: float) -> "Place":
        """This place with as many threads as work of that many `seconds` on one core can use."""
        return (
            replace(self, threads=thread_limit()) if self.on_host and seconds > THREAD_START_SECONDS else self
        )

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return map_threads(work, items, self.threads)


@cache
def why_no_gpu() -> str | None:
    """The reason that CuPy cannot be used, or None if it can."""
    try:
        import cupy

        # Importing succeeds without a driver, and counting devices without NVRTC.
        if not cupy.cuda.is_available():
            return "CuPy found no CUDA device"
        cupy.arange(2).sum().item()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _requested_gpu(device: str) -> Any:
    if (reason := why_no_gpu()) is not None:
        raise RuntimeError(
            f"device={device!r} needs CuPy and a working GPU ({reason}). "
            "Install the cuda12 or cuda13 extra, or pass device='auto'"
        )
    import cupy

    number = device.partition(":")[2]
    count = cupy.cuda.runtime.getDeviceCount()
    if number and int(number) >= count:
        raise RuntimeError(f"device={device!r} does not exist: {count} found, numbered from 0")
    return cupy.cuda.Device(int(number) if number else None)


def _can_compute_in(xp: Namespace, y: Array) -> bool:
    """The pipeline needs float64 and assignment, which JAX and Apple GPUs lack."""
    if compat.is_jax_namespace(xp) or compat.is_lazy_array(y):
        return False
    return "float64" in xp.__array_namespace_info__().dtypes(device=compat.device(y))


def _gpu_for(y: Array, device: str, cpu_seconds: float, generic_seconds: float) -> tuple[Any, str]:
    """The CuPy device to use, or None, and why."""
    on_host = isinstance(y, np.ndarray)
    if not on_host and compat.is_cupy_array(y) and device in ("auto", "cuda"):
        return y.device, "y is there"
    if device != "auto":
        return None if device == "cpu" else _requested_gpu(device), f"device={device!r}"
    if not on_host:
        return None, "y is an array of another library"
    gpu_seconds = GPU_START_SECONDS + 2 * y.nbytes / TRANSFER_BYTES_PER_SECOND + generic_seconds / GPU_CORES
    if cpu_seconds < gpu_seconds or cpu_seconds / thread_limit() < gpu_seconds:
        return None, "a GPU would not finish this job sooner"
    if (reason := why_no_gpu()) is not None:
        return None, reason
    return _requested_gpu("cuda"), "the job repays the transfer"


@contextmanager
def place_for(y: Array, device: str, cpu_seconds: float, generic_seconds: float) -> Iterator[Place]:
    """Choose where to smooth `y`, given rough times on one core for the best engine and for array code."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or like 'cuda:1'; got {device!r}")
    xp, memory = namespace(y), settings.get().memory
    gpu, reason = _gpu_for(y, device, cpu_seconds, generic_seconds)
    # Empty windows are meant to give 0/0, and weights that are then discarded may overflow.
    with np.errstate(all="ignore"), nullcontext() if gpu is None else gpu:
        if gpu is not None:
            import cupy

            free = gpu.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
            place = Place(namespace(cupy.empty(0)), gpu, memory or free // 2)
        elif xp is not np and device == "auto" and _can_compute_in(xp, y):
            place = Place(xp, compat.device(y), memory or HOST_MEMORY)
        else:
            place = Place(np, "cpu", memory or HOST_MEMORY)
        log.info("running on %s with %s (%s)", place.device, place.xp.__name__, reason)
        yield place
