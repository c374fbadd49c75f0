"""Binding the scalar loops to one method, for any compiler of Python functions."""

from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from .._core.engine import Diagnostic
from .._core.kernels import Kernel, uniform, window_rule
from .._core.running import taylor_table
from . import window


class Variant(NamedTuple):
    """What is fixed at compile time, so that the inner loops hold no choices."""

    kernel: Kernel
    degree: int
    adaptive: bool
    weighted: bool
    running: bool
    diagnostic: Diagnostic = None


def specialise(
    variant: Variant, modules: Sequence[ModuleType], jit: Callable[[Any], Any], hypot: Any, **provided: Any
) -> dict[str, Any]:
    """Return every loop by name, copied with its module's placeholders bound, and passed through `jit`.

    Each of `modules` imports only from those before it. `provided` binds the names that each compiler
    spells in its own way.
    """
    kernel = variant.kernel
    bound = {
        "DEGREE": variant.degree,
        "ADAPTIVE": variant.adaptive,
        "GAUSSIAN": not kernel.compact,
        "WEIGHTED": variant.weighted,
        "RUNNING": variant.running,
        "LEVERAGE": variant.diagnostic == "leverage",
        "DROPPED": variant.diagnostic == "dropped",
        "SQUARES": variant.diagnostic == "squares",
        "PROFILE": jit(kernel.profile or uniform),
        "WINDOW": jit(window_rule(kernel, variant.adaptive, jit(window.choose), hypot)),
        "TAYLOR": taylor_table(kernel),
        "POWERS": len(kernel.polynomial),
        **provided,
    }
    compiled: dict[str, Any] = dict(bound)
    for module in modules:
        names = {**vars(module), **bound}
        for name, function in vars(module).items():
            if isinstance(function, FunctionType):
                if function.__module__ == module.__name__:
                    compiled[name] = jit(FunctionType(function.__code__, names, name))
                names[name] = compiled.get(name) or jit(function)
    return compiled
