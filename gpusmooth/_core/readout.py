"""From the moments of windows that columns share, to each column's fit."""

from typing import Any

import numpy as np

from .._backend.arrays import Array, Namespace, namespace
from .._backend.cuda import elementwise
from .method import Method
from .solve import Factors, least_pivot, pairs

# A Gaussian is cut relative to its nearest row, so a column that lacks the near rows loses digits.
LEAST_GAUSSIAN_PIVOT = 1e-2
# One kernel for more terms would have too many arguments, and take long to compile.
MOST_FUSED_TERMS = 6


def fit_moments(
    method: Method, gram: Array, right: Array, readouts: Array
) -> tuple[list[Array], Array | None]:
    """The (1, m, k) outputs and, unless it is plain that there are none, the (k,) doubtful columns.

    The arguments are (entries, m, k), (terms, m, k) and (outputs, terms, m, 1).
    """
    xp, terms = namespace(gram), method.terms
    arrays = [gram[i, ...] for i in range(gram.shape[0])] + [right[i, ...] for i in range(terms)]
    arrays += [readouts[j, i, ...] for j in range(readouts.shape[0]) for i in range(1, terms)]
    fixed = (terms, readouts.shape[0], method.adaptive, method.kernel.compact)
    *outputs, doubtful = (
        elementwise(_solve, fixed, *arrays) if terms <= MOST_FUSED_TERMS else _solve(xp, *fixed, *arrays)
    )
    return [output[None, ...] for output in outputs], None if doubtful is None else xp.any(doubtful, axis=0)


def _solve(xp: Namespace, terms: int, outputs: int, adaptive: bool, compact: bool, *arrays: Array) -> Any:
    entries = len(pairs(terms))
    systems = Factors(arrays[:entries], terms)
    coefficients = systems.solve(arrays[entries : entries + terms])
    readouts = iter(arrays[entries + terms :])
    # The constant term adds its coefficient to the value, and nothing to the slope.
    fits = [coefficients[0], *(0.0 * coefficients[0] for _ in range(1, outputs))]
    for j in range(outputs):
        for i in range(1, terms):
            fits[j] += coefficients[i] * next(readouts)

    least = 0.0 if adaptive or compact else LEAST_GAUSSIAN_PIVOT
    # No Gram entry exceeds 1, so large pivots settle it for the whole block.
    if xp is np and all(pivot.min() > max(least, least_pivot(1.0, 1.0)) for pivot in systems.pivots):
        return (*fits, None)
    doubtful = ~systems.sound(least)
    if compact and not adaptive:
        doubtful &= arrays[0] > 0  # an empty window is rightly NaN
    return (*fits, doubtful)
