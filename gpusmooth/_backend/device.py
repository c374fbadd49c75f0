"""Choosing the device that runs a job."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .._config import LEAST_MEMORY, MIB, settings
from .arrays import Array, is_cupy, namespace
from .cuda import cupy_installed, free_memory, native, requested_gpu, why_no_gpu
from .place import Place
from .progress import watched
from .threads import thread_limit

log = logging.getLogger("gpusmooth")

PIN = "GPUSMOOTH_DEVICE"
HOST_MEMORY = 256 * MIB
# Importing CuPy and starting CUDA take about this long, once in a process.
GPU_START_SECONDS = 1.0
# After that, what any call on a GPU costs.
GPU_CALL_SECONDS = 0.01
TRANSFER_BYTES_PER_SECOND = 10e9
# A cautious guess at how many cores a GPU is worth in plain array code.
GPU_CORES = 30

_only_asking = ContextVar("gpusmooth_only_asking", default=False)


class DeviceChoice(NamedTuple):
    """Where a call runs, such as ``"cpu"`` or ``"cuda:0"``, and why."""

    device: str
    reason: str


class _Answer(BaseException):
    """Ends a call as soon as it has chosen its device."""


def which_device(function: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any) -> DeviceChoice:
    """Say where ``function(*args, **kwargs)`` would run and why, without running it.

    Parameters
    ----------
    function : one of this package's functions, optional
        Without it, the answer is for a host array in a job long enough to repay any transfer.
    *args, **kwargs
        The arguments of the call.

    Returns
    -------
    DeviceChoice
        A named tuple of two strings, `device` and `reason`.

    Examples
    --------
    >>> import gpusmooth as gs
    >>> which_device(gs.loess, range(20), range(20), device="cpu")
    DeviceChoice(device='cpu', reason="device='cpu'")
    """
    token = _only_asking.set(True)
    try:
        if function is None:
            place_for(np.empty(0), "auto", np.inf, 0.0).__enter__()
        else:
            function(*args, **kwargs)
    except _Answer as answer:
        return DeviceChoice(*answer.args)
    finally:
        _only_asking.reset(token)
    raise ValueError(f"{function!r} chose no device: it is lazy for this input, or not a gpusmooth function")


def _checked(device: Any, name: str) -> str:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"{name} must be 'auto', 'cpu', 'cuda' or like 'cuda:1'; got {device!r}")
    return device


def _gpu_for(y: Array, device: str, cpu_seconds: float, gpu_seconds: float) -> tuple[Any, str]:
    """The CuPy device to use, or None, and why."""
    asker = f"device={_checked(device, 'device')!r}"
    if is_cupy(y) and device in ("auto", "cuda"):
        return y.device, "y is there"
    if device == "auto":
        if not isinstance(y, np.ndarray):
            return None, "y is an array of another library"
        device = _checked(os.environ.get(PIN) or "auto", PIN)
        asker = f"{PIN}={device}"
    if device != "auto":
        return None if device == "cpu" else requested_gpu(device, asker), asker
    if not cupy_installed():
        return None, str(why_no_gpu())
    started = why_no_gpu.cache_info().currsize
    gpu_seconds += GPU_CALL_SECONDS if started else GPU_START_SECONDS
    gpu_seconds += 2 * y.nbytes / TRANSFER_BYTES_PER_SECOND
    if cpu_seconds < gpu_seconds or cpu_seconds / thread_limit() < gpu_seconds:
        return None, "a GPU would not finish this job sooner"
    if (reason := why_no_gpu()) is not None:
        return None, reason
    return requested_gpu("cuda", asker), "the job repays the transfer"


def _has_float64(y: Array) -> bool:
    return "float64" in namespace(y).__array_namespace_info__().dtypes(device=compat.device(y))


@contextmanager
def place_for(y: Array, device: str, cpu_seconds: float, gpu_seconds: float) -> Iterator[Place]:
    """Choose where to smooth `y`, given rough times on one core and on a GPU."""
    y, memory = native(y), settings.get().memory
    xp = namespace(y)
    gpu, reason = _gpu_for(y, device, cpu_seconds, gpu_seconds)
    # Empty windows are meant to give 0/0, and weights that are then discarded may overflow.
    with np.errstate(all="ignore"), nullcontext() if gpu is None else gpu:
        if gpu is not None:
            import array_api_compat.cupy as cupy

            place = Place(cupy, gpu, memory or max(free_memory(gpu) // 2, LEAST_MEMORY))
        elif xp is not np and device == "auto" and not compat.is_lazy_array(y) and _has_float64(y):
            place = Place(xp, compat.device(y), memory or HOST_MEMORY)
        else:
            place = Place(np, "cpu", memory or HOST_MEMORY)
        name = str(place.device) if gpu is None else f"cuda:{gpu.id}"
        if _only_asking.get():
            raise _Answer(name, reason)
        log.info("running on %s with %s (%s)", name, place.xp.__name__.split(".")[-1], reason)
        with watched():
            yield place
