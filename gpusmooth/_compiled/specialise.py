"""Binding the scalar loops to one method, for any compiler of Python functions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from .._core.kernels import Kernel, uniform, window_rule
from .._core.running import taylor_table
from . import sweep, window


class Variant(NamedTuple):
    """What is fixed at compile time, so that the inner loops hold no choices."""

    kernel: Kernel
    degree: int
    adaptive: bool
    weighted: bool
    running: bool


def specialise(variant: Variant, jit: Callable[[Any], Any], unsigned: Any, hypot: Any) -> dict[str, Any]:
    """Return every loop and helper by name, copied into a namespace of its own and passed through `jit`."""
    names = {**vars(window), **vars(sweep)}
    for name, function in list(names.items()):
        if isinstance(function, FunctionType):
            is_loop = function.__module__ in (window.__name__, sweep.__name__)
            names[name] = jit(FunctionType(function.__code__, names, name) if is_loop else function)
    kernel = variant.kernel
    names.update(
        DEGREE=variant.degree,
        ADAPTIVE=variant.adaptive,
        GAUSSIAN=not kernel.compact,
        ONLY_NEIGHBORS=variant.adaptive and kernel.vanishes,
        WEIGHTED=variant.weighted,
        RUNNING=variant.running,
        PROFILE=jit(kernel.profile or uniform),
        WINDOW=jit(window_rule(kernel, variant.adaptive, names["choose"], hypot)),
        UNSIGNED=unsigned,
        TAYLOR=taylor_table(kernel),
        POWERS=len(kernel.polynomial),
    )
    return names
