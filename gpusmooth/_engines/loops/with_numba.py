"""Compiling the scalar loops with numba."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from ... import _tuning
from . import columns, cpu_driver, prefix_sums, simd, stable_fit, top_k, traces, window
from .specialise import Variant, specialise

MODULES = (window, stable_fit, prefix_sums, simd, cpu_driver, columns, traces, top_k)


def _listed(name: str) -> set[str]:
    return {function.__name__ for module in MODULES for function in getattr(module, name, ())}


# A module lists the functions that Python calls. The others are inlined.
ENTRY_POINTS = _listed("ENTRY_POINTS")
# It also lists those whose sums may be reordered, which is what lets them vectorise. NaN keeps its meaning.
REORDERED = _listed("REORDERED")


def compiler_is_disabled() -> bool:
    return bool(numba.config.DISABLE_JIT)


@cache
def _source_hash() -> str:
    """Of the whole package, so that no edit or rename can leave stale code in the disk cache."""
    sources = sorted(Path(_tuning.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A disk cache that may be full or damaged. numba's own lets any such failure end the call."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def enable_caching(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # raised where no folder is writable
        dispatcher._cache = _OptionalCache(dispatcher.py_func)


def _stack_room(length: int) -> Any:
    """Room on the stack. Unlike an array it overlaps no input, so the sums can stay in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(numba.float64), size=length)
        room.align = 64
        # Filled by a loop, the room stays one array. Split into scalars, running sums are a quarter slower.
        with cgutils.for_range(builder, context.get_constant(numba.intp, length)) as loop:
            builder.store(context.get_constant(numba.float64, 1.0), builder.gep(room, [loop.index]))
        return room

    return intrinsic(lambda typing_context: (numba.types.CPointer(numba.float64)(), generate))


def _prefer_wide_vectors(typing_context: Any) -> Any:
    """On Intel's processors LLVM leaves half of each 512-bit register unused, unless a function asks."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` takes only the attributes that have no value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.types.none(), generate


def _all_lanes(typing_context: Any) -> Any:
    """Empty assembly code hides the number, and an assumption then tells that it fills whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = context.get_constant(numba.intp, simd.LANES)
        kind = cgutils.ir.FunctionType(lanes.type, [lanes.type])
        return builder.and_(builder.asm(kind, "", "=r,0", [lanes], side_effect=False), lanes)

    return numba.intp(), generate


_PROVIDED = {
    "ALL_LANES": intrinsic(_all_lanes),
    "UNSIGNED": np.uint64,
    "NEW_LANES": _stack_room(simd.LANES_LENGTH),
    "NEW_ROOM": _stack_room(columns.ROOM_LENGTH),
    "WIDE_VECTORS": intrinsic(_prefer_wide_vectors),
}
_dispatchers: dict[tuple[str, str], Any] = {}


def _jit(function: Any, label: str) -> Any:
    """One dispatcher for each label, so that a new kernel or degree compiles only what depends on it."""
    name = function.__name__
    if (name, label) not in _dispatchers:
        flags = {"contract", "reassoc", "nsz"} if name in REORDERED else {"contract"}
        options: dict[str, Any] = {"fastmath": flags, "error_model": "numpy", "nogil": True, "_nrt": False}
        if name in ENTRY_POINTS:
            # numba's disk cache goes by name, and sees neither the bound values nor edits to helpers.
            function.__qualname__ = f"{name}_{label}_{_source_hash()}"
            dispatcher = numba.njit(function, **options)
            enable_caching(dispatcher)
        else:
            dispatcher = numba.njit(
                function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **options
            )
        _dispatchers[name, label] = dispatcher
    return _dispatchers[name, label]


@cache
def compiled(variant: Variant) -> dict[str, Any]:
    """The entry points by name. Each is compiled, or loaded from disk, when first called."""
    return specialise(variant, MODULES, _jit, np, **_PROVIDED)
