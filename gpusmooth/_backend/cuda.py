"""Finding out whether CuPy can run, and handing it work that the array API cannot express."""

import sys
from collections.abc import Callable, Hashable
from functools import cache
from importlib.util import find_spec
from typing import Any

import array_api_compat as compat
import numpy as np

from .._config import settings
from .arrays import Array, is_cupy, namespace, to_host


@cache
def cupy_installed() -> bool:
    return sys.modules.get("cupy") is not None or find_spec("cupy") is not None


@cache
def why_no_gpu() -> str | None:
    """The reason that CuPy cannot be used, or None if it can."""
    if not cupy_installed():
        return "CuPy is not installed"
    try:
        import cupy

        # Importing succeeds without a driver, and counting devices without NVRTC.
        if not cupy.cuda.is_available():
            return "CuPy found no CUDA device"
        (cupy.arange(2) + 1).get()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def requested_gpu(device: str, asker: str) -> Any:
    """The CuPy device named like "cuda:1". `asker` is the setting that wants it."""
    if (reason := why_no_gpu()) is not None:
        raise RuntimeError(
            f"{asker} needs CuPy and a working GPU ({reason}). "
            "Install the cuda12 or cuda13 extra, or ask for 'auto'"
        )
    import cupy

    number = device.partition(":")[2]
    count = cupy.cuda.runtime.getDeviceCount()
    if number and int(number) >= count:
        raise RuntimeError(f"{asker} does not exist: {count} found, numbered from 0")
    return cupy.cuda.Device(int(number) if number else None)


def free_memory(gpu: Any) -> int:
    """The bytes that CuPy can still allocate on the current device, `gpu`."""
    import cupy

    pool = cupy.get_default_memory_pool()
    free = int(gpu.mem_info[0] + pool.free_bytes())
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def native(array: Array) -> Array:
    """A torch or JAX array as a NumPy or CuPy array on the same memory, where that is possible."""
    if isinstance(array, np.ndarray) or not (compat.is_torch_array(array) or compat.is_jax_array(array)):
        return array
    xp, device = namespace(array), compat.device(array)
    if array.dtype == xp.bfloat16:
        array = xp.astype(array, xp.float32)
    kind = device.type if compat.is_torch_array(array) else getattr(device, "platform", "several")
    if kind in ("cuda", "gpu") and why_no_gpu() is None:
        import cupy

        with cupy.cuda.Device(array.__dlpack_device__()[1]):
            return cupy.from_dlpack(array)
    # The pipeline needs float64 and assignment, which Apple GPUs and JAX lack.
    return to_host(array) if kind in ("cpu", "mps") or compat.is_jax_array(array) else array


def compiles(array: Array) -> bool:
    """Whether our own kernels may work on `array`."""
    return is_cupy(array) and settings.get().compiled is not False


def elementwise(formula: Callable[..., Any], fixed: tuple[Hashable, ...], *arrays: Array) -> Any:
    """Return ``formula(xp, *fixed, *arrays)``, computed by one kernel on a GPU."""
    if compiles(arrays[0]):
        return fused(formula, fixed)(*arrays)
    return formula(namespace(arrays[0]), *fixed, *arrays)


@cache
def fused(formula: Callable[..., Any], fixed: tuple[Hashable, ...]) -> Any:
    import cupy

    return cupy.fuse(kernel_name=formula.__name__.strip("_"))(lambda *arrays: formula(cupy, *fixed, *arrays))
