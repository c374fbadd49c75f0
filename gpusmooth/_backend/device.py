"""Choosing the device that runs a job."""

import logging
import math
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
from .context import Context
from .cuda import cupy_installed, free_memory, slowdown, unwrap, why_no_gpu
from .progress import watched
from .threads import thread_limit

log = logging.getLogger("gpusmooth")

PIN = "GPUSMOOTH_DEVICE"
HOST_MEMORY = 256 * MIB
# Importing CuPy, starting CUDA and compiling the kernels of the self-test and of a first job.
GPU_START_SECONDS = 15.0
# After that, what any call on a GPU costs.
GPU_CALL_SECONDS = 0.01
TRANSFER_BYTES_PER_SECOND = 10e9
# A cautious guess at how many cores a GPU is worth in plain array code.
GPU_CORES = 30

_only_asking = ContextVar("gpusmooth_only_asking", default=False)
# The numbers of the cards that this process has tested, and so has paid the start of.
_started: set[int] = set()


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


def _why_unusable(gpu: Any) -> str | None:
    from .._compiled.selftest import why_unusable

    _started.add(gpu.id)
    return why_unusable(gpu)


def _requested_gpu(device: str, y: Array, asker: str) -> Any:
    """The CuPy device named like "cuda:1". `asker` is the setting that insists on it."""
    if (reason := why_no_gpu()) is None:
        import cupy

        number = device.partition(":")[2]
        count = cupy.cuda.runtime.getDeviceCount()
        if number and int(number) >= count:
            raise RuntimeError(f"{asker} does not exist: {count} found, numbered from 0")
        gpu = cupy.cuda.Device(int(number) if number else y.device.id if is_cupy(y) else None)
        if (reason := _why_unusable(gpu)) is None:
            return gpu
    raise RuntimeError(
        f"{asker} needs CuPy and a working GPU ({reason}). "
        "Install the cuda12 or cuda13 extra, or ask for 'auto'"
    )


def _faster_gpu(cpu_seconds: float, gpu_seconds: float, moved: float, float64: bool) -> tuple[Any, str]:
    """The current CuPy device if it repays moving that many bytes, or None; and why. Cheap checks first."""
    if not cupy_installed():
        return None, "CuPy is not installed"
    overhead = GPU_CALL_SECONDS + moved / TRANSFER_BYTES_PER_SECOND + (0 if _started else GPU_START_SECONDS)
    if cpu_seconds < overhead + gpu_seconds or cpu_seconds / thread_limit() < overhead + gpu_seconds:
        return None, "a GPU would not finish this job sooner"
    if (reason := why_no_gpu()) is not None:
        return None, reason
    import cupy

    try:
        gpu = cupy.cuda.Device()
        factor = slowdown(gpu, float64=float64)
    except cupy.cuda.runtime.CUDARuntimeError as error:  # as in a process forked after CUDA started
        return None, f"{type(error).__name__}: {error}"
    if cpu_seconds / thread_limit() < overhead + factor * gpu_seconds:
        precision = "float64" if float64 else "float32"
        return (
            None,
            f"cuda:{gpu.id} has 1/{factor:.0f} of an H100's {precision} rate, too little here",
        )
    if (reason := _why_unusable(gpu)) is not None:
        return None, reason
    return gpu, "the job repays the transfer"


def _gpu_for(y: Array, device: str, faster_gpu: Callable[[], tuple[Any, str]]) -> tuple[Any, str]:
    """The CuPy device to use, or None, and why."""
    asker = f"device={_checked(device, 'device')!r}"
    if device == "auto":
        if is_cupy(y):
            reason = _why_unusable(y.device)
            return (y.device, "y is there") if reason is None else (None, reason)
        if not isinstance(y, np.ndarray):
            return None, "y is an array of another library"
        device = _checked(os.environ.get(PIN) or "auto", PIN)
        asker = f"{PIN}={device}"
    if device == "auto":
        return faster_gpu()
    return None if device == "cpu" else _requested_gpu(device, y, asker), asker


def _has_float64(y: Array) -> bool:
    return "float64" in namespace(y).__array_namespace_info__().dtypes(device=compat.device(y))


@contextmanager
def place_for(
    y: Array,
    device: str,
    cpu_seconds: float,
    gpu_seconds: float,
    *,
    result_cells: int | None = None,
    float64: bool = True,
) -> Iterator[Context]:
    """Choose where to smooth `y`, given rough times on one core and on an H100.

    The result has as many cells as y, or `result_cells`. `float64` is the precision of the arithmetic.
    """
    y, memory = unwrap(y), settings.get().memory
    xp, cells = namespace(y), math.prod(y.shape)
    moved = (8 if float64 else 4) * (cells + (cells if result_cells is None else result_cells))
    gpu, reason = _gpu_for(y, device, lambda: _faster_gpu(cpu_seconds, gpu_seconds, moved, float64))
    stays = xp is not np and not is_cupy(y) and device == "auto"
    # Empty windows are meant to give 0/0, and weights that are then discarded may overflow.
    with np.errstate(all="ignore"), nullcontext() if gpu is None else gpu:
        if gpu is not None:
            import array_api_compat.cupy as cupy

            context = Context(cupy, gpu, memory or max(free_memory(gpu) // 2, LEAST_MEMORY))
        elif stays and not compat.is_lazy_array(y) and _has_float64(y):
            context = Context(xp, compat.device(y), memory or HOST_MEMORY)
        else:
            context = Context(np, "cpu", memory or HOST_MEMORY)
        name = str(context.device) if gpu is None else f"cuda:{gpu.id}"
        if _only_asking.get():
            raise _Answer(name, reason)
        log.info("running on %s with %s (%s)", name, context.xp.__name__.split(".")[-1], reason)
        with watched():
            yield context
