"""Choosing the device that runs a call."""

import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, is_cupy, namespace
from .._backend.context import Context
from .._backend.cuda import cupy_installed, free_memory, slowdown, unwrap, why_no_gpu
from .._backend.threads import thread_limit
from .._config import LEAST_MEMORY, host_memory, settings
from . import selftest

PIN = "GPUSMOOTH_DEVICE"


class Estimate(NamedTuple):
    """What a job costs, roughly."""

    cpu_seconds: float  # on one core
    gpu_seconds: float  # on an H100, without the copies
    result_cells: int | None = None  # if they differ from those of y
    float64: bool = True  # the precision of its arithmetic


def choose_device(y: Array, device: str, estimate: Callable[[], Estimate]) -> tuple[Context, str]:
    """Where to work on `y`, and why. The `estimate` is asked for only if it decides."""
    y = unwrap(y)
    asker = f"device={_checked(device, 'device')!r}"
    if device == "auto":
        if is_cupy(y):
            reason = selftest.why_unusable(y.device)
            return (_on_gpu(y.device), "y is there") if reason is None else (_on_cpu(), reason)
        if not isinstance(y, np.ndarray):
            return _in_its_own_library(y), "y is an array of another library"
        device = _checked(os.environ.get(PIN) or "auto", PIN)
        asker = f"{PIN}={device}"
    if device == "auto":
        return _faster_device(y, estimate)
    return _on_cpu() if device == "cpu" else _on_gpu(_requested_gpu(device, y, asker)), asker


def _checked(device: Any, name: str) -> str:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"{name} must be 'auto', 'cpu', 'cuda' or like 'cuda:1'; got {device!r}")
    return device


def _on_cpu() -> Context:
    return Context.host(host_memory())


def _on_gpu(gpu: Any) -> Context:
    import array_api_compat.cupy as cupy

    with gpu:
        return Context(cupy, gpu, settings.get().memory or max(free_memory(gpu) // 2, LEAST_MEMORY))


def _in_its_own_library(y: Array) -> Context:
    """If that can assign to its arrays, in float64."""
    xp, device = namespace(y), compat.device(y)
    if compat.is_lazy_array(y) or "float64" not in xp.__array_namespace_info__().dtypes(device=device):
        return _on_cpu()
    return Context(xp, device, host_memory())


def _requested_gpu(device: str, y: Array, asker: str) -> Any:
    """The CuPy device named like "cuda:1". `asker` is the setting that insists on it."""
    if (reason := why_no_gpu()) is None:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
        if number := device.partition(":")[2]:
            if int(number) >= count:
                raise RuntimeError(f"{asker} does not exist: {count} found, numbered from 0")
            gpu = cupy.cuda.Device(int(number))
        else:
            gpu = y.device if is_cupy(y) else cupy.cuda.Device()
        if (reason := selftest.why_unusable(gpu)) is None:
            return gpu
    raise RuntimeError(
        f"{asker} needs CuPy and a working GPU ({reason}). "
        "Install the cuda12 or cuda13 extra, or ask for 'auto'"
    )


def _faster_device(y: Array, estimate: Callable[[], Estimate]) -> tuple[Context, str]:
    """For a host array. The checks that take time themselves come last."""
    if not cupy_installed():
        return _on_cpu(), "CuPy is not installed"
    job, cells = estimate(), math.prod(y.shape)
    copied = (8 if job.float64 else 4) * (cells + (cells if job.result_cells is None else job.result_cells))
    overhead = tuning.GPU_CALL_SECONDS + copied / tuning.GPU_COPY_BYTES_PER_SECOND
    if not selftest.has_run():
        overhead += tuning.GPU_START_SECONDS
    if job.cpu_seconds < overhead or job.cpu_seconds / thread_limit() < overhead + job.gpu_seconds:
        return _on_cpu(), "a GPU would not finish this job sooner"
    if (reason := why_no_gpu()) is not None:
        return _on_cpu(), reason
    import cupy

    try:
        gpu = cupy.cuda.Device()
        factor = slowdown(gpu, float64=job.float64)
    except cupy.cuda.runtime.CUDARuntimeError as error:  # as in a process forked after CUDA started
        return _on_cpu(), f"{type(error).__name__}: {error}"
    if job.cpu_seconds / thread_limit() < overhead + factor * job.gpu_seconds:
        precision = "float64" if job.float64 else "float32"
        return _on_cpu(), f"cuda:{gpu.id} has 1/{factor:.0f} of an H100's {precision} rate, too little here"
    if (reason := selftest.why_unusable(gpu)) is not None:
        return _on_cpu(), reason
    return _on_gpu(gpu), "the job repays the transfer"
