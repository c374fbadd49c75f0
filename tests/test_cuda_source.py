"""The window loop stays within the Python that CuPy's JIT accepts. Needs CuPy and NVRTC, but no GPU."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpusmooth._compiled.specialise import Variant, specialise
from gpusmooth._core.kernels import KERNELS

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.filterwarnings("ignore:cupyx.jit.rawkernel is experimental:FutureWarning")


@pytest.mark.parametrize(
    ("kernel", "degree", "adaptive", "weighted"),
    [
        ("tricube", 1, True, True),
        ("gaussian", 2, True, False),
        ("epanechnikov", 0, False, True),
        ("uniform", 2, False, False),
    ],
)
def test_a_whole_fit_compiles_for_an_h100(kernel, degree, adaptive, weighted):
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda.compiler import _NVRTCProgram
    from cupyx import jit
    from cupyx.jit import _compile, _cuda_types

    variant = Variant(KERNELS[kernel], degree, adaptive, weighted, running=False)
    loops = specialise(
        variant, jit.rawkernel(mode="numpy", device=True), cupy.hypot, UNSIGNED=np.uint64, abs=cupy.abs
    )
    locate, window, band, fit_target = (loops[name] for name in ("locate", "WINDOW", "band", "fit_target"))

    def fit_one(x, y, w, out, count, q, width, at):
        zero = count - count
        _start, _middle, h, nearest = locate(x, count, q, width, at, zero, zero)
        scale, reach, blur = window(h, nearest, at)
        low, high = band(x, count, at - reach, at + reach, zero, zero)
        value, slope = fit_target(x, y, w, w, low, high, at, nearest, scale, reach, blur)
        out[0] = value
        out[1] = slope

    vector = _cuda_types.CArray(np.dtype(np.float64), 1, True, True)
    types = [vector] * 4 + [
        _cuda_types.Scalar(dtype) for dtype in (np.int64, np.int64, np.float64, np.float64)
    ]
    source = _compile.transpile(fit_one, ['extern "C"', "__global__"], "numpy", types, _cuda_types.void).code
    assert not re.search(r"\bfloat \w+;", source), "a variable lost its precision"
    own = Path(cupy.__file__).parent / "_core" / "include"
    folders = [own, *(own / "cupy" / "_cccl").iterdir(), find_nvidia_header_directory("cudart")]
    options = ["-DCUPY_JIT_MODE", "--std=c++17", *(f"-I{folder}" for folder in folders)]
    # The public compilers ask the driver for its device, even when given an architecture.
    program = _NVRTCProgram(
        "#include <cupy/carray.cuh>\n#include <cupy/math_constants.h>\n" + source, "fit.cu", method="cubin"
    )
    binary, _ = program.compile((*options, "-arch=sm_90", "--device-as-default-execution-space"))
    assert b"fit_one" in binary
