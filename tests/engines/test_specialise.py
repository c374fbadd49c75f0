"""Variants of the compiled loops share a function only if it means the same in both."""

from itertools import product
from types import CodeType

import numpy as np

from gpusmooth._engines.loops.specialise import Variant, specialise
from gpusmooth._engines.loops.with_numba import MODULES
from gpusmooth._local.kernels import KERNELS


def values_reached(function):
    """The flags and numbers that it reads, itself or through the functions that it calls."""
    code = function.__code__
    assert not any(isinstance(constant, CodeType) for constant in code.co_consts)  # which would hide names
    found = {}
    for name in code.co_names:
        value = function.__globals__.get(name)
        if hasattr(value, "__code__"):
            found |= values_reached(value)
        elif isinstance(value, int | float):
            found[name] = value
    return found


def test_one_label_never_stands_for_two_meanings():
    labelled = []

    def jit(function, label):
        labelled.append((function, label))
        return function

    extras = ("slope", "leverage", "dropped", "freedom")
    for degree, weighted, squared, extra in product((1, 2), (False, True), (False, True), extras):
        specialise(
            Variant(KERNELS["tricube"], degree, True, weighted, squared, extra=extra), MODULES, jit, np
        )
    seen = {}
    for function, label in labelled:
        values = values_reached(function)
        assert seen.setdefault((function.__name__, label), values) == values
    assert len(seen) < len(labelled) / 4
