"""Two imitation CUDA cards, on which the real CuPy runs our real kernels without a driver.

    runtime.py    what CuPy calls instead of the CUDA runtime and driver, by way of redirect.py
    cards.py      each card's memory and streams
    compiler.py   g++ in the place of NVRTC, with include/ for CUDA's device side and launch.cpp to run it
    libraries.py  NumPy and SciPy in the place of cuBLAS, Thrust and cuSPARSE

It is as unkind as CUDA allows. Queued work runs only when something waits for it, new memory holds NaN, every
index is checked, and a warp runs as far ahead of the others as its barriers let it.
It knows nothing of NVIDIA's rounding, of CUB, or of speed. It needs Linux and g++.
"""

import os
import sys

from .cards import CARDS, counts

__all__ = ["CARDS", "counts", "install"]


def install():
    """Call this before anything imports CuPy, whose modules copy their function pointers when they load."""
    if "cupy" in sys.modules:
        raise RuntimeError("CuPy was imported before the imitation GPU was installed")
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes compiled for real cards only
    from cupy_backends.cuda.api import driver as cupy_driver
    from cupy_backends.cuda.api import runtime as cupy_runtime

    from . import compiler, libraries, runtime
    from .redirect import redirect

    redirect(cupy_runtime, runtime.Runtime)
    redirect(cupy_driver, runtime.Driver)
    libraries.replace_shared_libraries()

    import cupy

    libraries.replace_cupy_functions()
    compiler.replace_nvrtc()
    cupy.cuda.set_allocator(runtime.allocate_nan)
