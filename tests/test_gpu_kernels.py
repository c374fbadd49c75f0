"""The GPU's kernels without a GPU: run as plain Python, and compiled by NVRTC where CuPy is installed."""

import ctypes
import re
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import problems
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend import blas, cuda
from gpusmooth._compiled import gpu, gpu_engines
from gpusmooth._compiled.middles import EVERY_LANE, select_middles
from gpusmooth._compiled.specialise import specialise
from gpusmooth._core import robustness
from gpusmooth._scatter import choose

COMPILED, FUSED = gpu.compiled, cuda.fused


@pytest.fixture
def launches(monkeypatch):
    """Send NumPy arrays the GPU's way, one thread after another. Collect what would be compiled."""
    seen = set()
    jit = SimpleNamespace(
        blockIdx=SimpleNamespace(x=0),
        threadIdx=SimpleNamespace(x=0),
        blockDim=SimpleNamespace(x=1),
        shared_memory=lambda dtype, size: np.empty(size, dtype),
    )

    def run(variant, kernel, blocks, threads, arrays):
        seen.add(partial_call(compile_loop, variant, kernel.__name__, kinds=arrays))
        # A block that works together is one thread here; independent threads are a block each.
        for jit.blockIdx.x in range(blocks[0] * (1 if kernel.__name__ == "select_middles" else threads[0])):
            kernel(*arrays)

    def interpreted(variant):
        loops = specialise(variant, gpu.MODULES, lambda f: f, np.hypot, JIT=jit, **gpu.CASTS)
        return {name: partial(run, variant, loop) for name, loop in loops.items()}

    def fused(formula, fixed):
        def call(*arrays):
            seen.add(partial_call(compile_formula, formula, fixed, kinds=arrays))
            return formula(np, *fixed, *arrays)

        return call

    monkeypatch.setattr(gpu, "compiled", interpreted)
    monkeypatch.setattr(cuda, "fused", fused)
    for module in (cuda, robustness):
        monkeypatch.setattr(module, "compiles", lambda array: True)
    monkeypatch.setattr(choose.Work, "own_windows", lambda *_: choose.Choice(choose.gpu_engine, 0.0))
    monkeypatch.setattr(choose.Work, "gpu_loops", property(lambda work: work.method.predictors == 1))
    return seen


def partial_call(function, *arguments, kinds):
    return (function, *arguments, tuple((array.dtype, array.ndim) for array in kinds))


@pytest.mark.usefixtures("launches")
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("seed", range(24))
def test_the_window_loop_as_python(monkeypatch, seed, shared):
    monkeypatch.setattr(choose.Work, "shares_windows", lambda *_: shared)
    monkeypatch.setattr(gpu_engines, "LAUNCH_COST", 1e4)  # for several tiles
    monkeypatch.setattr(gpu_engines, "DEVICE_TARGETS", 8)
    name, problem = (
        ("loess", problems.loess_problem) if seed % 4 else ("kernel_smooth", problems.kernel_problem)
    )
    x, y, options = problem(seed, 45, 1)
    expected = getattr(reference, name)(x, y, **options)
    assert_allclose(getattr(gs, name)(x, y, **options), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.usefixtures("launches")
def test_statistics_as_python(monkeypatch):
    monkeypatch.setattr(choose.Work, "shares_windows", lambda *_: False)
    x, y, options = problems.loess_problem(1, 30, 1)
    options = {name: options[name] for name in options.keys() - {"at"}} | {"iterations": 1}
    ours = statistics(x, y, **options)
    monkeypatch.undo()
    assert_allclose(ours, statistics(x, y, **options), rtol=1e-8)


def statistics(x, y, **options):
    fit = gs.fit_loess(x, y, **options)
    return np.vstack(
        [fit.stderr(), fit.enp, fit.status, gs.select_span(x, y, spans=[1], paired=fit._table.paired).scores]
    )


@pytest.fixture
def digests(monkeypatch):
    made, digest = [], gpu_engines.digest
    monkeypatch.setattr(gpu_engines, "WIDE", 64)
    monkeypatch.setattr(gpu_engines, "MANY_PAIRS", 0)
    monkeypatch.setattr(gpu_engines, "digest", lambda *rows: made.append(1) or digest(*rows))
    return made


@pytest.mark.usefixtures("launches")
@pytest.mark.parametrize(("kernel", "degree"), [("tricube", 2), ("gaussian", 1)])
def test_long_series_on_a_digest_as_python(monkeypatch, digests, kernel, degree):
    monkeypatch.setattr(choose.Work, "shares_windows", lambda *_: False)
    rng = np.random.default_rng(3)
    x, y = 1e6 + rng.normal(size=5000), rng.normal(size=(5000, 2))
    y[::7, 1] = np.nan
    options = {"at": x[:6], "span": 0.6, "kernel": kernel, "degree": degree}
    assert_allclose(gs.loess(x, y, **options), reference.loess(x, y, **options), rtol=0, atol=1e-9)
    assert digests


@pytest.mark.usefixtures("launches")
def test_medians_as_python():
    rng = np.random.default_rng(0)
    sizes = np.abs([*rng.standard_cauchy((4, 21)), *rng.integers(0, 3, (3, 21)), np.zeros(21)])
    sizes[0, :3] = 0, 5e-324, np.inf
    count = np.array([21, 20, 1, 2, 21, 20, 6, 9])
    assert_array_equal(
        gpu.medians(sizes, count), [np.median(s[:n]) for s, n in zip(sizes, count, strict=True)]
    )


def test_the_launcher_enforces_dtype_and_contiguity(launches):
    keys, middles = np.arange(12, dtype=np.int32).reshape(4, 3).T, np.empty((2, 3), np.int64)
    gpu.launch(select_middles, gpu.ANY_VARIANT, 3, 32, keys, np.array([4.0]), middles)
    assert middles.tolist() == [[3, 4, 5], [6, 7, 8]]
    assert {dtype for dtype, _ in launches.pop()[-1]} == {np.dtype(np.int64)}
    with pytest.raises(ValueError, match="middles must be contiguous"):
        gpu.launch(select_middles, gpu.ANY_VARIANT, 3, 32, keys, np.array([4]), middles[::-1])


def compile_loop(variant, name, kinds):
    from cupyx.jit import _compile, _cuda_types

    types = [_cuda_types.CArray(dtype, ndim, True, True) for dtype, ndim in kinds]
    kernel = COMPILED(variant)[name].__wrapped__
    return _compile.transpile(kernel, ['extern "C"', "__global__"], "numpy", types, _cuda_types.void).code


def compile_formula(formula, fixed, kinds):
    import cupy
    from cupy._core import _fusion_thread_local, fusion

    # Fusion reads only these two attributes, and a real array would need a device.
    classes = [type("Shape", (cupy.ndarray,), {"dtype": dtype, "ndim": ndim}) for dtype, ndim in kinds]
    arrays = tuple(cupy.ndarray.__new__(shape, _no_init=True) for shape in classes)
    state = _fusion_thread_local.thread_local
    state.history, state.is_old_fusing = fusion._FusionHistory(), True
    try:
        kernel, _ = state.history.get_fusion(FUSED(formula, fixed).func, arrays, "fused")
    finally:
        state.history, state.is_old_fusing = None, False
    values = [p for p in kernel.params if p.ctype]
    signature = ", ".join(f"{p.ctype} *_{p.name}" for p in values)
    names = "".join(f"{p.ctype} &{p.name} = *_{p.name};" for p in values)
    return (
        f'{kernel.preamble} extern "C" __global__ void fused({signature}) {{ {names}\n{kernel.operation} }}'
    )


@cache
def for_an_h100(function, *arguments):
    import cupy
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda.compiler import _NVRTCProgram

    source = function(*arguments)
    assert not re.search(r"\bfloat \w+;", source), "a variable lost its precision"
    own = Path(cupy.__file__).parent / "_core" / "include"
    folders = [own, *(own / "cupy" / "_cccl").iterdir(), find_nvidia_header_directory("cudart")]
    options = ["-DCUPY_JIT_MODE", "--std=c++17", *(f"-I{folder}" for folder in folders)]
    headers = "#include <cupy/carray.cuh>\n#include <cupy/math_constants.h>\n"
    # The public compilers ask the driver for its device, even when given an architecture.
    program = _NVRTCProgram(headers + source, "kernel.cu", method="cubin")
    return program.compile((*options, "-arch=sm_90", "--device-as-default-execution-space"))[0]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (gs.loess, {"span": 0.9, "iterations": 1}),
        (gs.loess, {"span": 0.9, "at": [3]}),
        (statistics, {"span": 0.9}),
        (gs.loess, {"span": 0.9, "kernel": "gaussian", "degree": 2, "surface": "interpolate"}),
        (gs.kernel_smooth, {"bandwidth": 5, "kernel": "epanechnikov", "weights": np.ones((12, 2))}),
        (gs.kernel_smooth, {"bandwidth": 5, "kernel": "uniform", "degree": 2}),
    ],
)
@pytest.mark.usefixtures("digests")
def test_every_kernel_compiles_for_both_precisions(monkeypatch, launches, function, options):
    cupy = pytest.importorskip("cupy")
    monkeypatch.setattr(cupy._core, "_full_mask", lambda: EVERY_LANE)  # it would ask the driver
    rows = 80 if "at" in options else 12  # enough for a digest
    y = np.random.default_rng(1).normal(size=(rows, 2))
    for shared in (False, True):
        monkeypatch.setattr(choose.Work, "shares_windows", lambda *_, shared=shared: shared)
        for dtype in (np.float32, np.float64):
            assert np.isfinite(function(np.arange(rows), y.astype(dtype), **options)).all()
    assert {launch[0] for launch in launches} == {compile_loop, compile_formula}
    for launch in launches:
        assert for_an_h100(*launch).startswith(b"\x7fELF")


def by_columns_in_memory(dtype, transposed, sizes, matrices, count):
    """What cuBLAS documents for gemmStridedBatched."""
    (m, n, k), item = sizes, np.dtype(dtype).itemsize

    def matrix(address, leading, step, rows, columns, flipped=False):
        rows, columns = (columns, rows) if flipped else (rows, columns)
        assert leading >= rows
        first = np.frombuffer((ctypes.c_char * item).from_address(address), dtype)
        view = np.lib.stride_tricks.as_strided(
            first, (count, rows, columns), (step * item, item, leading * item)
        )
        return view.mT if flipped else view

    a, b, c = matrices
    matrix(*c, m, n)[...] = matrix(*a, m, k, transposed[0]) @ matrix(*b, k, n, transposed[1])


def test_products_of_views(monkeypatch):
    monkeypatch.setattr(blas, "_gemm", by_columns_in_memory)
    monkeypatch.setattr(blas, "_address", lambda array: array.ctypes.data)
    rng = np.random.default_rng(2)

    def view(shape, dtype):
        order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 2, -1], len(shape))
        whole = rng.normal(size=[2 * shape[axis] + 1 for axis in order]).astype(dtype)
        spaced = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        return spaced[tuple(map(slice, shape))]

    for _ in range(500):
        m, n, k, *batch = rng.choice([1, 2, 3], rng.integers(3, 6)).tolist()
        dtype = rng.choice([np.float32, np.float64])
        left, right = view((*batch[rng.integers(3) :], m, k), dtype), view((*batch, k, n), dtype)
        out = view((*batch, m, n), dtype)
        blas.matmul(left, right, out)
        assert_allclose(out, left @ right, rtol=0, atol=1e-5)
