"""Running an elementwise formula as one GPU kernel, where each of its operations would be a launch."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from .. import _tuning as tuning
from .library import compiles, is_cupy, namespace, traced_namespace
from .typing import Array

Formula = TypeVar("Formula", bound=Callable[..., Any])

# CUDA allows a kernel 4 KB of arguments, and an array of four dimensions takes 80 bytes.
MOST_INPUTS = 44


def elementwise(formula: Formula) -> Formula:
    """Make a function one kernel on CuPy arrays, by `cupy.fuse`. Other arrays get the function as it is.

    It may use operators and elementwise functions, and call others of its kind. It returns an array or a
    tuple of them, which on a GPU all have the shape to which the arguments broadcast. It may end in a sum if
    it has several inputs; CuPy would hand a sum over one to CUB, which cannot compile every formula.

    Arguments are positional. Arrays and floats, also within sequences, are the kernel's inputs. Any other
    value is compiled in.
    """

    @wraps(formula)
    def call(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                return formula(*arguments)
        inputs: list[Any] = []
        pattern = _pattern(arguments, inputs)
        if len(inputs) > MOST_INPUTS or not any(map(compiles, inputs)):
            return formula(*arguments)
        return fused(formula, pattern)(*inputs)

    return cast(Formula, call)


class _Sequence(NamedTuple):
    kind: Callable[[Any], Any]
    items: tuple[Hashable, ...]


def _pattern(value: Any, inputs: list[Any]) -> Any:
    """The value with `...` for each input of the kernel, which goes into `inputs`."""
    if isinstance(value, list | tuple):
        return _Sequence(getattr(type(value), "_make", tuple), tuple(_pattern(v, inputs) for v in value))
    if isinstance(value, float) or is_cupy(value):
        # CuPy 14.0 would combine two Python floats at low precision.
        inputs.append(np.float64(value) if isinstance(value, float) else value)
        return ...
    return value


def _filled(pattern: Any, inputs: Iterator[Any]) -> Any:
    if isinstance(pattern, _Sequence):
        return pattern.kind(_filled(item, inputs) for item in pattern.items)
    return next(inputs) if pattern is ... else pattern


@cache
def fused(formula: Callable[..., Any], pattern: _Sequence) -> Callable[..., Any]:
    import cupy
    from array_api_compat import cupy as xp

    rebuild = None  # CuPy would make a named tuple a plain one

    def trace(*inputs: Any) -> Any:
        nonlocal rebuild
        token = traced_namespace.set(xp)
        try:
            result = formula(*_filled(pattern, iter(inputs)))
        finally:
            traced_namespace.reset(token)
        rebuild = getattr(type(result), "_make", None)
        return result

    kernel = cupy.fuse(kernel_name=formula.__name__.strip("_"))(trace)

    def run(*inputs: Any) -> Any:
        result = kernel(*inputs)
        return result if rebuild is None else rebuild(result)

    return run


def stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Stack arrays of one dtype that broadcast. CuPy would copy a few of them one by one."""
    xp = namespace(arrays[0])
    if any(array.shape != arrays[0].shape for array in arrays):
        arrays = xp.broadcast_arrays(*arrays)
    if not (1 < len(arrays) <= tuning.GPU_FUSED_COPIES and compiles(arrays[0])):
        return xp.stack(arrays, axis=axis)
    shape = list(arrays[0].shape)
    shape.insert(axis % (len(shape) + 1), len(arrays))
    stacked = xp.empty(shape, dtype=arrays[0].dtype)
    _copy(xp.unstack(stacked, axis=axis), arrays)
    return stacked


@elementwise
def _copy(targets: Sequence[Array], sources: Sequence[Array]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target[...] = source
