"""The `xp` fixture runs a test on every array library, and `engine` on every engine."""

import os
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import array_api_compat as compat
import imitation_gpu
import numpy as np
import pytest

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.cuda import why_no_gpu
from gpusmooth._config import use_engines
from gpusmooth._engines import numba as numba_engines
from gpusmooth._engines.loops.specialise import specialise
from gpusmooth._execute.groups import lost_without_numba

# For each short name, the engines to take: the first that supports a job.
ENGINES = {
    "shared": ("cuda_products", "shared_tiles"),
    "tiled": ("own_tiles",),
    "running": ("running_sums", "own_tiles"),
    "compressed": ("compressed_shared", "shared_tiles"),
    "proxies": ("compressed_own", "own_tiles"),
    "compiled": ("numba_loops", "numba_own_tiles", "cuda_loops", "own_tiles"),
}
R_VALUES = Path(__file__).parent / "r"

# Tests of NumPy's engines must not move to a GPU where there is one.
os.environ["GPUSMOOTH_DEVICE"] = "cpu"
collect_ignore = ["imitation_gpu"]


def pytest_addoption(parser):
    parser.addoption("--imitation-gpu", action="store_true", help="run CuPy on two imitation cards")


def pytest_configure(config):
    if config.getoption("--imitation-gpu"):
        imitation_gpu.install()
        assert why_no_gpu() is None  # or the tests would only skip


def pytest_itemcollected(item):
    if "cupy" in item.name or "cupy" in getattr(item, "fixturenames", ()):
        item.add_marker("gpu")


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:5} skipped: {reason.removeprefix('Skipped: ')}")


@dataclass
class Library:
    namespace: Any
    device: Any

    def asarray(self, value):
        """Move a NumPy array to the library. What only NumPy can hold stays there, and all is read-only."""
        if not isinstance(value, np.ndarray):
            return value
        if self.namespace is np or np.ma.isMaskedArray(value) or value.dtype.kind in "mM":
            value = value.view()
            value.flags.writeable = False
            return value
        return self.namespace.asarray(value, device=self.device, copy=True)

    def call(self, function, *arrays, **options):
        """Call with the library's arrays, check that the result is one too, and return it as NumPy."""
        arrays = [
            self.asarray(array if np.ma.isMaskedArray(array) else np.asarray(array)) for array in arrays
        ]
        result = function(*arrays, **{name: self.asarray(value) for name, value in options.items()})
        assert type(result) is type(arrays[-1])
        assert compat.device(result) == compat.device(arrays[-1])
        return to_host(result)


def library(name):
    """CuPy's arrays go to the last card, so that with two they are not on the current one."""
    if name == "strict":
        strict = pytest.importorskip("array_api_strict")
        return Library(strict, strict.Device("device1"))
    if name == "cupy":
        if reason := why_no_gpu():
            pytest.skip(f"no GPU: {reason}")
        import array_api_compat.cupy as cupy

        last = cupy.cuda.runtime.getDeviceCount() - 1
        # This raises if the card fails its self-test. The tests would otherwise pass on the CPU.
        gs.which_device(gs.gaussian_smooth, [0], sigma=1, device=f"cuda:{last}")
        return Library(cupy, cupy.cuda.Device(last))
    return Library(np, "cpu")


@pytest.fixture(autouse=True)
def no_series_so_far():
    """So that the engine for a short series does not depend on the tests before."""
    lost_without_numba.clear()


@pytest.fixture
def cupy():
    """The module, with a first card that works."""
    library("cupy")
    gs.which_device(gs.gaussian_smooth, [0], sigma=1, device="cuda:0")
    return sys.modules["cupy"]


@pytest.fixture
def on_imitation(request):
    return request.config.getoption("--imitation-gpu")


@pytest.fixture
def imitation(cupy, on_imitation):
    """For tests that look inside the imitation GPU, or break it."""
    if not on_imitation:
        pytest.skip("needs the imitation GPU")
    return imitation_gpu


@pytest.fixture(params=["numpy", "strict", "cupy"])
def xp(request):
    return library(request.param)


def forced(name):
    return use_engines(*ENGINES[name])


@pytest.fixture(
    params=[
        *(f"numpy-{name}" for name in ENGINES),
        *(f"{device}-{name}" for device in ("strict", "cupy") for name in ("shared", "tiled", "compressed")),
        "cupy-proxies",
        "cupy-compiled",
    ]
)
def engine(request):
    """An `xp` on which one engine is forced."""
    device, name = request.param.split("-")
    with forced(name):
        yield library(device)


@pytest.fixture
def interpreted(monkeypatch):
    """Run the CPU's loops as plain Python, for tests of more variants than there is time to compile."""
    from gpusmooth._engines.loops import columns, simd, with_numba

    provided = {"UNSIGNED": int, "NEW_LANES": lambda: np.ones(simd.LANES_LENGTH)}
    provided["NEW_ROOM"] = lambda: np.ones(columns.ROOM_LENGTH)
    provided["ALL_LANES"] = lambda: simd.LANES
    loops = partial(specialise, modules=with_numba.MODULES, jit=lambda f, _: f, library=np, **provided)
    monkeypatch.setattr(numba_engines, "loops", cache(loops))


@pytest.fixture
def copied(monkeypatch):
    """The size of each array that the package copies from a device, and so waits for."""
    sizes = []

    def counted(array):
        sizes.extend([] if isinstance(array, np.ndarray | np.generic | int) else [array.size])
        return to_host(array)

    for path, module in list(sys.modules.items()):
        if path.startswith("gpusmooth") and vars(module).get("to_host") is to_host:
            monkeypatch.setattr(module, "to_host", counted)
    return sizes


def data_file(name):
    """One of the public data sets that developers keep beside the checkout."""
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip("the public data sets are not at hand")
    return path


@pytest.fixture
def real_data():
    import pandas as pd

    return lambda name: pd.read_csv(data_file(name))
