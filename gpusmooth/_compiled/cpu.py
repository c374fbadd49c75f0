"""Compiling the scalar loops with numba."""

import hashlib
import math
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from . import cover, deltas, lanes, space, sweep, target, walk, window
from .cache import enable_caching
from .specialise import Variant, specialise

MODULES = (window, target, sweep, cover, lanes, walk, deltas, space)
ENTRY_POINTS = {"fit_features", "fit_covered", "sum_deltas", "weigh_targets"}
# Only sums over rows may be reordered, which is what lets them vectorise. NaN keeps its meaning.
REORDERED = {"moments", "fit_carefully", "sum_squares", "sum_of_squares", "sweep"}


def compiler_is_disabled() -> bool:
    return bool(numba.config.DISABLE_JIT)


@cache
def _source_hash() -> str:
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("_compiled/*.py"), *package.glob("_core/*.py")])
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def _stack_lanes(typing_context: Any) -> Any:
    """Room on the stack. Unlike an array it overlaps no input, so the sums can stay in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(numba.float64), size=lanes.LANES_LENGTH)
        room.align = 64
        # Filled by a loop, the room stays one array. Split into scalars, running sums are a quarter slower.
        with cgutils.for_range(builder, context.get_constant(numba.intp, lanes.LANES_LENGTH)) as loop:
            builder.store(context.get_constant(numba.float64, 1.0), builder.gep(room, [loop.index]))
        return room

    return numba.types.CPointer(numba.float64)(), generate


@cache
def loops(variant: Variant) -> dict[str, Any]:
    """The entry points by name. Each is compiled, or loaded from disk, when first called."""

    def jit(function: Any) -> Any:
        flags = {"contract", "reassoc", "nsz"} if function.__name__ in REORDERED else {"contract"}
        options: dict[str, Any] = {"fastmath": flags, "error_model": "numpy", "nogil": True, "_nrt": False}
        if function.__name__ not in ENTRY_POINTS:
            return numba.njit(
                function, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **options
            )
        # numba's disk cache goes by name, and sees neither the bound values nor edits to helpers.
        label = "_".join(map(str, variant[1:]))
        function.__qualname__ = f"{function.__name__}_{variant.kernel.name}_{label}_{_source_hash()}"
        dispatcher = numba.njit(function, **options)
        enable_caching(dispatcher)
        return dispatcher

    return specialise(
        variant, MODULES, jit, math.hypot, UNSIGNED=np.uint64, NEW_LANES=intrinsic(_stack_lanes)
    )
