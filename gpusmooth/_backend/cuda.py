"""CUDA cards through CuPy: which there are, how fast they are, and running our kernels on them."""

import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Annotated, Any

import array_api_compat as compat
import numpy as np

from .arrays import (
    Array,
    Strided,
    contiguous,
    is_cupy,
    namespace,
    to_device_of,
    to_host,
    unrepeated,
)

# For the parameters of a kernel, whose types `launch` enforces.
Floats = Annotated[Any, np.float64]
Integers = Annotated[Any, np.int64]
Output = Annotated[Any, None]  # contiguous, and as the caller made it

WARP = 32
# An H100's multiprocessors × clock in kHz × float32 lanes in each. Its float64 rate is half that.
H100_FLOAT32_RATE = 132 * 1_980_000 * 128


@cache
def cupy_installed() -> bool:
    return sys.modules.get("cupy") is not None or find_spec("cupy") is not None


@cache
def why_no_gpu() -> str | None:
    """The reason that CuPy sees no card, or None if it sees one."""
    if not cupy_installed():
        return "CuPy is not installed"
    try:
        import cupy

        return None if cupy.cuda.is_available() else "CuPy found no CUDA device"
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def slowdown(gpu: Any, *, float64: bool) -> float:
    """How many times as long as an H100, for which the costs are estimated, this card takes. At least 1."""
    attributes = gpu.attributes
    lanes = 64 if int(gpu.compute_capability) < 86 else 128
    rate = attributes["MultiProcessorCount"] * attributes["ClockRate"] * lanes
    if float64:
        rate *= 2 / attributes["SingleToDoublePrecisionPerfRatio"]
    return float(max(H100_FLOAT32_RATE / rate, 1.0))


def free_memory(gpu: Any) -> int:
    """The bytes that CuPy can still allocate on the current device, `gpu`."""
    import cupy

    pool = cupy.get_default_memory_pool()
    free = int(gpu.mem_info[0] + pool.free_bytes())
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def card_of(value: Any) -> Any:
    """The CuPy device that holds an array, a sparse matrix or a DataArray. None if CuPy cannot reach it."""
    if isinstance(value, np.ndarray):
        return None
    if compat.is_torch_array(value):
        on_cuda = value.is_cuda
    elif compat.is_jax_array(value):
        on_cuda = getattr(compat.device(value), "platform", "several") == "gpu"
    else:
        # Asking the class, since a DataFrame would answer with any column of that name.
        if hasattr(type(value), "dims") or hasattr(type(value), "nnz"):
            return card_of(getattr(value, "data", None))
        on_cuda = is_cupy(value)
    if not on_cuda or why_no_gpu():
        return None
    import cupy

    # A new one each time, since threads cannot enter the same Device.
    return cupy.cuda.Device(value.__dlpack_device__()[1])


def own_card(value: Any) -> AbstractContextManager[Any]:
    """Make the card that holds `value` current, since CuPy launches every kernel on the current one."""
    card = card_of(value)
    return nullcontext() if card is None else card


def unwrap(array: Array) -> Array:
    """A torch or JAX array as a NumPy or CuPy array on the same memory, where that is possible."""
    if isinstance(array, np.ndarray) or not (compat.is_torch_array(array) or compat.is_jax_array(array)):
        return array
    xp = namespace(array)
    if array.dtype == xp.bfloat16:
        array = xp.astype(array, xp.float32)
    if (card := card_of(array)) is not None:
        with card:
            return borrow(array)
    # The pipeline needs float64 and assignment, which Apple GPUs and JAX lack.
    return to_host(array) if compat.is_jax_array(array) or array.device.type in ("cpu", "mps") else array


def borrow(array: Any) -> Array:
    """A CuPy view of another library's array on the current card, which outlives the kernels that read it.

    That library knows nothing of our stream, and would reuse the memory as soon as the last view is gone.
    """
    import cupy

    view: Array = cupy.asarray(_Loan(cupy.from_dlpack(array), cupy.cuda.get_current_stream()))
    return view


class _Loan:
    """Offers the memory of a view to CuPy, and waits for a stream before letting go of it."""

    def __init__(self, view: Strided, stream: Any) -> None:
        self._view = view
        self._stream = stream
        # DLPack has already made our stream wait for the owner's.
        self.__cuda_array_interface__ = {**view.__cuda_array_interface__, "stream": None}

    def __del__(self) -> None:
        with self._view.device:
            self._stream.synchronize()


def cuda_jit(function: Callable[..., Any]) -> Any:
    """A Python function for CuPy's JIT, to be launched or to be called by another."""
    from cupyx import jit

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        # The default mode would make every 0.0 a float32. What is launched is a kernel in spite of `device`.
        return jit.rawkernel(mode="numpy", device=True)(function)


def launch(kernel: Any, blocks: int, threads: int, *arrays: Strided) -> None:
    """Run a `cuda_jit` function on the current stream, with inputs contiguous and as annotated."""
    xp = namespace(arrays[-1])
    arguments = []
    for array, (name, annotation) in zip(arrays, kernel.__annotations__.items(), strict=False):
        (dtype,) = annotation.__metadata__
        if dtype is not None:
            array = to_device_of(unrepeated(array), arrays[-1])
            array = contiguous(xp.astype(array, dtype, copy=False))
        elif not array.flags.c_contiguous:
            raise ValueError(f"{name} must be contiguous")
        # An axis of length 1 may have any stride, but the kernels assert the usual ones.
        arguments.append(xp.reshape(array.ravel(), array.shape))
    kernel((blocks,), (threads,), tuple(arguments))
