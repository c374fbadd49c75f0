"""Columns that share their windows but not their weights, as after a robust pass.

Each column has a smoother matrix of its own. But the entries of its normal equations, the moments, are
linear in its weights, so for all columns together they are matrix products.
"""

from typing import Any

from .._backend.arrays import Array, is_host, namespace
from .._backend.fusion import elementwise
from .._local.damping import UNDAMPED_Z_SQUARED
from .._local.geometry import Fit, Geometry
from .._local.ldl import LDL, least_pivot, lower_triangle
from .._local.lstsq import WeightedLeastSquares

# A Gaussian is cut relative to its nearest row, so a column that lacks the near rows loses digits.
LEAST_GAUSSIAN_PIVOT = 1e-2


def moment_matrices(regression: WeightedLeastSquares, *, slopes: bool) -> tuple[Array, Array]:
    """The (entries, g, t, r) matrices of a tile, and its (outputs, terms, g, t) terms at the targets.

    The matrices' products with the weights are the Gram entries, in the order of `lower_triangle`. The first
    of them, one for each term, give the right-hand sides when multiplied by weights times y. The terms are
    orthonormal for equal weights, so these systems are well conditioned.
    """
    basis = regression.basis(slopes=slopes)
    xp, weighted = namespace(basis.at_rows), basis.weighted
    columns = [weighted]
    for j, kept in enumerate(basis.kept, start=1):
        column = weighted[j:, ...] * basis.at_rows[j, ...]
        # A dropped term keeps a harmless diagonal entry, and its coefficient comes out as 0.
        column[0, ...] = xp.where(kept, column[0, ...], weighted[0, ...])
        columns.append(column)
    return xp.concat(columns), xp.permute_dims(basis.at_target, (2, 3, 0, 1))


def solve_moments(geometry: Geometry, gram: Array, right: Array, at_target: Array) -> Fit:
    """From (entries, m, k) Gram entries, (terms, m, k) right-hand sides and (outputs, terms, m, 1) terms."""
    method = geometry.method
    xp, terms, outputs = namespace(gram), method.terms, at_target.shape[0]
    arrays = [gram[i, ...] for i in range(gram.shape[0])] + [right[i, ...] for i in range(terms)]
    arrays += [at_target[j, i, ...] for j in range(outputs) for i in range(1, terms)]
    # A window that robust weights have emptied must be fitted without them.
    never_empty = method.adaptive or (method.kernel.compact and method.iterations > 0)
    fixed = (terms, outputs, never_empty, method.kernel.compact, geometry.damped is not None)
    *fits, doubtful = _solve(*fixed, *arrays)
    slopes = xp.stack(fits[1:]) if outputs > 1 else None
    return Fit(fits[0][None, ...], slopes, doubtful=None if doubtful is None else xp.any(doubtful, axis=0))


@elementwise
def _solve(terms: int, outputs: int, never_empty: bool, compact: bool, damped: bool, *arrays: Any) -> Any:
    """The outputs, then where they are doubtful, or None if nowhere. All is elementwise, for fusion."""
    entries = len(lower_triangle(terms))
    systems = LDL(arrays[:entries], terms)
    coefficients = systems.solve(arrays[entries : entries + terms])
    at_target = iter(arrays[entries + terms :])
    # The constant term adds its coefficient to the value, and nothing to the slope.
    fits = [coefficients[0], *(0.0 * coefficients[0] for _ in range(1, outputs))]
    for j in range(outputs):
        for i in range(1, terms):
            fits[j] += coefficients[i] * next(at_target)

    least = 0.0 if never_empty or compact else LEAST_GAUSSIAN_PIVOT
    for_value = arrays[entries + terms : entries + 2 * terms - 1]
    if is_host(arrays[0]):
        # No Gram entry exceeds 1, so large pivots settle it for the whole block.
        lowest = min(namespace(pivot).min(pivot) for pivot in systems.pivots)
        if lowest > max(least, least_pivot(1.0, 1.0)) and not damped:
            return (*fits, None)
    doubtful = ~systems.sound(least)
    if damped:
        doubtful |= systems.inverse_form([1.0, *for_value]) * arrays[0] > 1.0 + UNDAMPED_Z_SQUARED
    if compact and not never_empty:
        doubtful &= arrays[0] > 0  # an empty window is rightly NaN
    return (*fits, doubtful)
