"""Binding the scalar loops to one method, for any compiler of Python functions."""

import hashlib
import math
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
    squared: bool = False  # whether the values are (L∘L)·y instead of L·y, and the extra is no slope
    damped: bool = False  # whether unsupported targets are
    extra: Literal["slope", "leverage", "dropped", "freedom"] = "slope"  # the last as in `fit_variance`

    @classmethod
    def of(cls, method: Method) -> "Variant":
        # Damping changes nothing at the rows, so one compilation serves them and other targets.
        return cls(method.kernel, method.degree, method.adaptive, damped=method.damps)


def specialise(
    variant: Variant,
    modules: Sequence[ModuleType],
    jit: Callable[[Any, str], Any],
    library: Any,
    **provided: Any,
) -> dict[str, Any]:
    """Return every loop by name, copied with its module's placeholders bound, and passed through `jit`.

    Each of `modules` imports only from those before it. `library` has the mathematical functions that this
    compiler takes, and `provided` binds the other names that it spells in its own way. `jit` also gets
    a label that is the same wherever a function uses the same values, so that variants can share it.
    """
    kernel = variant.kernel
    fixed = {
        "DEGREE": variant.degree,
        "ADAPTIVE": variant.adaptive,
        "GAUSSIAN": not kernel.compact,
        "WEIGHTED": variant.weighted,
        "DAMPED": variant.damped,
        "SQUARED": variant.squared,
        "LEVERAGE": variant.extra == "leverage",
        "DROPPED": variant.extra == "dropped",
        "FREEDOM": variant.extra == "freedom",
        "POWERS": len(kernel.polynomial),
        "SPACING": math.gcd(*(power for power, factor in enumerate(kernel.polynomial) if factor)) or 1,
    }
    made: dict[str, Any] = {}
    # What each name stands for, in words that are the same in every process.
    meanings = {name: repr(value) for name, value in fixed.items()}
    meanings["PROFILE"] = meanings["TAYLOR"] = repr(kernel)
    meanings["WINDOW"] = repr((kernel.compact, kernel.vanishes, variant.adaptive))
    # The Gaussian calls no profile, but the compilers want one.
    profile = (kernel if kernel.compact else KERNELS["uniform"]).profile(library)
    rule = window_rule(kernel, variant.adaptive, jit(window.choose, "choose"), library.hypot)
    bound = {
        **fixed,
        **provided,
        "PROFILE": jit(profile, meanings["PROFILE"]),
        "WINDOW": jit(rule, meanings["WINDOW"]),
        "TAYLOR": taylor_table(kernel),
    }
    loops = {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if isinstance(function, FunctionType) and function.__module__ == module.__name__
    }

    def meaning(name: str) -> str | None:
        """A loop's is that of all it uses, wherever those are defined."""
        if name in loops and name not in meanings:
            used = [(word, meaning(word)) for word in loops[name].__code__.co_names]
            meanings[name] = hashlib.sha256(repr((name, used)).encode()).hexdigest()[:16]
        return meanings.get(name)

    for module in modules:
        names = {**vars(module), **bound}
        for name, function in vars(module).items():
            if not isinstance(function, FunctionType):
                continue
            if function.__module__ == module.__name__:
                copy = FunctionType(function.__code__, names, name)
                copy.__annotations__ = function.__annotations__
                made[name] = jit(copy, str(meaning(name)))
            names[name] = made.get(name) or jit(function, name)
    return made
