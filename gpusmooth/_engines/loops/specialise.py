"""Binding the scalar loops to one method, for any compiler of Python functions."""

from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple

from ..._local.kernels import KERNELS, Kernel, window_rule
from ..._local.method import Method
from ..running_sums import taylor_table
from . import window


class Variant(NamedTuple):
    """What is fixed at compile time, so that the inner loops hold no choices."""

    kernel: Kernel
    degree: int
    adaptive: bool
    weighted: bool = False  # whether the rows have prior or robust weights
    prefix_sums: bool = False
    squared: bool = False  # whether the values are (L∘L)·y instead of L·y, and the extra is no slope
    damped: bool = False  # whether unsupported targets are
    extra: Literal["slope", "leverage", "dropped", "freedom"] = "slope"  # the last as in `fit_variance`

    @classmethod
    def of(cls, method: Method) -> "Variant":
        # Damping changes nothing at the rows, so one compilation serves them and other targets.
        return cls(method.kernel, method.degree, method.adaptive, damped=method.damps)


def specialise(
    variant: Variant, modules: Sequence[ModuleType], jit: Callable[[Any], Any], library: Any, **provided: Any
) -> dict[str, Any]:
    """Return every loop by name, copied with its module's placeholders bound, and passed through `jit`.

    Each of `modules` imports only from those before it. `library` has the mathematical functions that this
    compiler takes, and `provided` binds the other names that it spells in its own way.
    """
    kernel = variant.kernel
    bound = {
        "DEGREE": variant.degree,
        "ADAPTIVE": variant.adaptive,
        "GAUSSIAN": not kernel.compact,
        "WEIGHTED": variant.weighted,
        "PREFIX_SUMS": variant.prefix_sums,
        "DAMPED": variant.damped,
        "SQUARED": variant.squared,
        "LEVERAGE": variant.extra == "leverage",
        "DROPPED": variant.extra == "dropped",
        "FREEDOM": variant.extra == "freedom",
        # The Gaussian calls no profile, but the compilers want one.
        "PROFILE": jit((kernel if kernel.compact else KERNELS["uniform"]).profile(library)),
        "WINDOW": jit(window_rule(kernel, variant.adaptive, jit(window.choose), library.hypot)),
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
                    copy = FunctionType(function.__code__, names, name)
                    copy.__annotations__ = function.__annotations__
                    compiled[name] = jit(copy)
                names[name] = compiled.get(name) or jit(function)
    return compiled
