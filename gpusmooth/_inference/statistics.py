"""Traces of the n × n smoother matrix L of a fit without robustness weights.

With M = (I − L)(I − L)ᵀ, δ₁ = tr M and δ₂ = tr M² give the degrees of freedom δ₁²/δ₂
(Cleveland and Devlin 1988). The geometries here are `prepared`, and their targets are their rows.
"""

import numpy as np

from .._backend.arrays import (
    Array,
    argsort,
    dot,
    gather,
    namespace,
    searchsorted,
    slices,
    to_device_of,
    to_host,
)
from .._execute.task import MatrixOf
from .._local.geometry import Geometry
from .._local.neighbors import SortedSearch
from .variances import at_each_target, leverage_and_squares

# δ₂ comes from L itself up to this many rows,
DENSE_ROWS = 3000
# or up to this many if its band is no larger than that square.
BANDED_ROWS = 50_000
# Beyond, it is scaled up from this many.
THINNED_ROWS = 1000
# Thinning leaves a window at least this many rows for each term, or all it had.
ROWS_PER_TERM = 15


def row_count(geometry: Geometry) -> Array:
    """(g,), as floats on the geometry's device."""
    return to_device_of(geometry.counts.astype(np.float64), geometry.x[0])


def weight_unit(geometry: Geometry) -> Array | float:
    """(g, 1, 1): the caller's weight that is 1 here."""
    return 1.0 if geometry.weight_unit is None else geometry.weight_unit[..., None]


def traces(geometry: Geometry, matrix_of: MatrixOf) -> tuple[Array, Array, Array]:
    """The (g,) tr L, ΣL² and δ₁."""
    xp, weights, present = namespace(geometry.x[0]), geometry.weights, geometry.present
    leverage, squares = xp.unstack(
        at_each_target(leverage_and_squares, matrix_of(geometry), matrix_of), axis=-1
    )
    trace = xp.sum(leverage, axis=1) if weights is None else dot(leverage, weights)
    enp = xp.sum(squares, axis=1) if present is None else dot(squares, xp.astype(present, xp.float64))
    return trace, enp, row_count(geometry) - 2.0 * trace + enp


def second_delta(geometry: Geometry, matrix_of: MatrixOf) -> tuple[Array, Array]:
    """The (g,) δ₂, or NaN if L is too large; and ΣA² / tr A for A = I − M.

    That ratio hardly depends on n, and gives δ₂ = n − 2·tr A + ΣA².
    """
    xp, deltas, ratios = namespace(geometry.x[0]), [], []
    step = 1 if geometry.counts.max() > DENSE_ROWS else matrix_of(geometry).geometries_for_traces()
    for some in slices(len(geometry.counts), step):
        part = geometry.part(some, trim=True).at_rows()
        whole = _fits_in_memory(part)
        part = part if whole else _thinned(part)
        (first, second), rows = matrix_of(part).residual_traces(), row_count(part)
        deltas.append(second if whole else second * xp.nan)
        ratios.append((second + rows - 2.0 * first) / (rows - first))
    return xp.concat(deltas), xp.concat(ratios)


def _fits_in_memory(geometry: Geometry) -> bool:
    rows, x = int(geometry.counts.max()), geometry.x[0]
    if not DENSE_ROWS < rows <= BANDED_ROWS or not geometry.method.on_a_line:
        return rows <= DENSE_ROWS
    reach = SortedSearch(geometry).every_window.reach
    band = searchsorted(x, x + reach, "right") - searchsorted(x, x - reach)
    return int(to_host(namespace(x).sum(band))) <= DENSE_ROWS**2


def _thinned(geometry: Geometry) -> Geometry:
    """One geometry with evenly spread rows of its own, and windows of about the same width."""
    (rows,), (q,), method = geometry.counts.tolist(), geometry.neighbors.tolist(), geometry.method
    spread = to_device_of(np.linspace(0, rows - 1, THINNED_ROWS).round().astype(np.int64), geometry.x[0])
    kept = gather(argsort(geometry.x[0]), spread) if method.predictors > 1 else spread
    weights = None if geometry.weights is None else gather(geometry.weights, kept)
    thin = Geometry.of(method, tuple(gather(x, kept) for x in geometry.x), geometry.widths, weights)
    fewer = max(round(q * THINNED_ROWS / rows), min(q, ROWS_PER_TERM * method.terms))
    return thin._replace(neighbors=np.array([fewer]), units=geometry.units)
