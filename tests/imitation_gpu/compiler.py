"""Compiling CUDA source for the CPU with g++, and running it. Our own kernels must pass NVRTC as well."""

import ctypes
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpusmooth-imitation-gpu"
COMMAND = [
    *("g++", "-std=c++17", "-O2", "-fPIC", "-pipe", "-w", "-fpermissive", "-fno-strict-aliasing"),
    # A GPU fuses products and sums, which rounds differently.
    *("-march=native", "-ffp-contract=fast"),
    # Each kernel is a library of its own, whose statics must not merge with another's.
    *("-fno-gnu-unique", "-fno-semantic-interposition", "-fno-threadsafe-statics", "-fno-exceptions"),
    # The fibres jump between stacks, which these would take for an attack.
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),
]
# What to put before which lines of CuPy's array class.
INDEX_CHECKS = {
    "return data_[idx];": "check_index(idx, size_);",
    "index_t shape_dim =": "check_index(idx, size_);",
    "new_head_ptr += static_cast<index_t>(strides_[0]) * i;": "check_index(i, shape_[0]);",
    "index_t i = static_cast<index_t>(STD::get<dim>(idx));": "check_index(STD::get<dim>(idx), shape_[dim]);",
}


def _digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]


def _run(arguments, source=None):
    done = subprocess.run([*COMMAND, *arguments], input=source, text=True, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"g++ failed:\n{done.stderr[:4000]}")


def _made_once(path, make):
    """Have `make` write a file or folder, unless it exists or another process is writing it."""
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as guard:
            fcntl.flock(guard, fcntl.LOCK_EX)
            if not path.exists():
                make(path.with_suffix(".partial"))
                path.with_suffix(".partial").rename(path)
    return path


def build(source, *options):
    """The path of a shared library made from C++ source."""
    path = CACHE / f"{_digest(source, *COMMAND, *options)}.so"
    return str(_made_once(path, lambda out: _run(["-shared", "-xc++", "-", *options, "-o", out], source)))


@cache
def _headers():
    """A folder with our headers and CuPy's, precompiled, since they are most of a kernel's source."""
    ours, cupys = HERE / "include", Path(find_spec("cupy").origin).parent / "_core" / "include" / "cupy"

    def edit(path, old, new):
        text = path.read_text()
        if old not in text:
            raise RuntimeError(f"this CuPy's {path.name} has no line {old!r}")
        path.write_text(text.replace(old, new))

    def make(folder):
        shutil.copytree(ours, folder, dirs_exist_ok=True)
        shutil.copytree(cupys, folder / "cupy", ignore=shutil.ignore_patterns("_*"), dirs_exist_ok=True)
        for line, check in INDEX_CHECKS.items():
            edit(folder / "cupy" / "carray.cuh", line, f"{check} {line}")
        edit(folder / "cupy" / "carray.cuh", "#include <cassert>", "")  # device.h has its own assert
        edit(folder / "cupy" / "float16.cuh", "__CUDACC_VER_MAJOR__ >= 9", "1")
        (folder / "cupy" / "complex" / "namespace.h").write_text(
            "#define THRUST_NAMESPACE_BEGIN namespace thrust {\n#define THRUST_NAMESPACE_END }\n"
        )
        _run([f"-I{folder}", "-xc++-header", folder / "device.h"])

    sources = [Path(__file__), *sorted(ours.iterdir()), *sorted(cupys.glob("*.cuh"))]
    return _made_once(CACHE / _digest(*(path.read_text() for path in sources)), make)


@cache
def _launcher():
    library = ctypes.CDLL(build((HERE / "launch.cpp").read_text()), ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


class Kernel:
    def __init__(self, source, name):
        self.name = name
        if not name.startswith("cupy"):
            _skipped_compilations[source]()  # g++ accepts code that NVRTC refuses
        # Threads that never meet can run one after another, which is much faster than as fibres.
        self._cooperates = bool(re.search(r"__sync|__shfl|__any|__ballot", source))
        source = re.sub(r"extern __shared__ ([^;]*)\[\];", r"static \1[48 * 1024];", source)
        options = (f"-I{_headers()}", "-include", "device.h", "-nostdlib", "-lgcc")
        _launcher()  # defines threadIdx and the like
        self._library = ctypes.CDLL(build(f"{source}\nEXPORT_KERNEL(&{name})", *options))
        self._library.copy_arguments.restype = ctypes.c_void_p

    def bind(self, grid, block, arguments):
        """Copy the arguments, as a launch does, and return a function that runs the kernel on them."""
        copied = ctypes.c_void_p(self._library.copy_arguments(ctypes.c_void_p(arguments)))
        sizes = (ctypes.c_uint * 6)(*grid, *block)

        def run():
            if fault := _launcher().launch(self._library.run_thread, copied, sizes, self._cooperates):
                raise RuntimeError(f"kernel {self.name} failed: {fault.decode()}")

        return run


# For each source, the call of CuPy's own compiler that was left out.
_skipped_compilations = {}


def replace_nvrtc():
    """Have CuPy load a module's source, where it would load its binary."""
    import cupy

    original = cupy.cuda.compiler._compile_module_with_cache

    def load_source(source, *options, **named):
        if re.search(r"_pre_map\([\w ]+\) \{", source):
            raise RuntimeError("a real card would give a fused sum of one input to CUB")
        _skipped_compilations[source] = partial(original, source, *options, **named)
        module = cupy.cuda.function.Module()
        module.load(source.encode())
        module._set_mapping({name: name for name in named.get("name_expressions") or ()})
        return module

    cupy.cuda.compiler._compile_module_with_cache = load_source
