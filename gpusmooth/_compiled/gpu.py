"""Compiling the scalar loops with CuPy's JIT, and launching them."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .._backend.arrays import Array, contiguous, empty, namespace, to_device_of
from .._core.kernels import KERNELS
from . import cover, kernels, middles, target, window
from .specialise import Variant, specialise

MODULES = (window, target, cover, kernels, middles)
CASTS = {"UNSIGNED": np.int64}
ROWS_PER_THREAD = 16
# For kernels that do not depend on the method.
ANY_VARIANT = Variant(KERNELS["uniform"], 0, False, False, False)


@cache
def compiled(variant: Variant) -> dict[str, Any]:
    """The kernels by name. Each is compiled, or loaded from CuPy's disk cache, when first launched."""
    import cupy
    from cupyx import jit

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        # The default mode would make every 0.0 a float32.
        helper = jit.rawkernel(mode="numpy", device=True)
    # Whatever is launched is compiled as a kernel, even if it is marked as a helper.
    return specialise(variant, MODULES, helper, cupy.hypot, JIT=jit, abs=cupy.absolute, **CASTS)


def launch(kernel: Callable[..., Any], variant: Variant, blocks: int, threads: int, *arrays: Array) -> None:
    """Run `kernel` on the current stream, with each input contiguous and of its annotated dtype."""
    xp, arguments = namespace(arrays[-1]), []
    for array, (name, kind) in zip(arrays, kernel.__annotations__.items(), strict=False):
        if kind is not kernels.Output:
            repeated = array.ndim == 2 and array.strides[0] == 0
            array = to_device_of(array[:1] if repeated else array, arrays[-1])
            array = contiguous(xp.astype(array, kind.__metadata__[0], copy=False))
        elif not array.flags.c_contiguous:
            raise ValueError(f"{name} must be contiguous")
        # An axis of length 1 may have any stride, but the kernels assert the usual ones.
        arguments.append(array.ravel().reshape(array.shape))
    compiled(variant)[kernel.__name__]((blocks,), (threads,), tuple(arguments))


def medians(sizes: Array, count: Array) -> Array:
    """The median of the first `count` in each row of float64 `sizes`, none negative. CuPy's would sort."""
    # Such floats have the order of their bits.
    keys = contiguous(sizes).view(np.int64)
    found = empty((2, len(keys)), keys)
    warps = min(max(keys.shape[1] // (kernels.WARP * ROWS_PER_THREAD), 1), kernels.WARP)
    launch(middles.select_middles, ANY_VARIANT, len(keys), kernels.WARP * warps, keys, count, found)
    lower, upper = found.view(np.float64)
    return 0.5 * (lower + upper)
