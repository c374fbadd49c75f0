"""From a tile's kernel weights to the matrices whose products with y give the fit."""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, namespace
from .basis import Basis, monomials, orthonormal_basis, readouts
from .sample import Points
from .solve import Factors, pairs
from .tile import Windows


class Weighted(NamedTuple):
    """A tile of t targets and r rows."""

    weights: Array  # (g, t, r): kernel times prior weights
    x: Points  # (g, r) each
    at: Points  # (g, t) each
    windows: Windows  # (g, t) each


def offsets(x: Points, at: Points) -> list[Array]:
    return [rows[..., None, :] - targets[..., None] for rows, targets in zip(x, at, strict=True)]


def _basis(tile: Weighted, robust: Array | None, degree: int, slopes: bool) -> Basis:
    weights = tile.weights
    if robust is not None:
        xp = namespace(weights)
        damped = weights * robust[:, None, :]
        weights = xp.where(xp.sum(damped, axis=-1, keepdims=True) > 0, damped, weights)
    return orthonormal_basis(weights, offsets(tile.x, tile.at), tile.windows.blur[..., None], degree, slopes)


def operator_rows(tile: Weighted, robust: Array | None, degree: int, slopes: bool) -> list[Array]:
    """The (g, t, r) operators for the value and, if wanted, the slope, under (g, r) robust weights."""
    if not isinstance(tile.weights, np.ndarray):
        # Picking out the doubtful windows, as below, would wait for the device at every tile.
        return _basis(tile, robust, degree, slopes).operators()

    operators, sound = _operators_from_moments(tile, robust, degree, slopes)
    if not sound.all():
        group, target = np.nonzero(~sound)
        one_each = (group, target, None)
        doubtful = Weighted(
            tile.weights[one_each],
            tuple(x[group] for x in tile.x),
            tuple(at[one_each] for at in tile.at),
            Windows(*(field[one_each] for field in tile.windows)),
        )
        careful = _basis(doubtful, None if robust is None else robust[group], degree, slopes).operators()
        for operator, rows in zip(operators, careful, strict=True):
            operator[group, target] = rows[:, 0]
    return operators


def _operators_from_moments(
    tile: Weighted, robust: Array | None, degree: int, slopes: bool
) -> tuple[list[Array], Array]:
    """With one polynomial basis for the whole tile, the moments of all windows are one matrix product."""
    unit = 1.0 / tile.windows.reach.max(axis=1, keepdims=True)
    centres = [x.sum(axis=1, keepdims=True) / x.shape[1] for x in tile.x]
    rows = [(x - centre) * unit for x, centre in zip(tile.x, centres, strict=True)]
    targets = [(at - centre) * unit for at, centre in zip(tile.at, centres, strict=True)]
    terms = [np.ones_like(rows[0]), *monomials(rows, degree)]
    damped = terms if robust is None else [term * robust for term in terms]
    products = np.array([damped[i] * terms[j] for i, j in pairs(len(terms))])
    moments = np.empty((len(products), *targets[0].shape))
    np.matmul(products.swapaxes(0, 1), tile.weights.mT, out=moments.swapaxes(0, 1))
    factors = Factors(list(moments), len(terms))
    basis = np.array(damped).swapaxes(0, 1)
    operators = []
    for readout in readouts(targets, degree, unit if slopes else None):
        solution = np.array(factors.solve(readout)).transpose(1, 2, 0)
        operator = solution @ basis if degree else solution * basis
        operator *= tile.weights
        operators.append(operator)
    # Powers of a far row may overflow, and its weight of 0 would then not remove it.
    return operators, factors.sound() & np.isfinite(moments[-1])


def moment_matrices(tile: Weighted, degree: int, slopes: bool) -> tuple[Array, list[list[Array]]]:
    """For one geometry whose columns differ in weights: (entries, t, r) matrices, and (t, 1) readouts.

    Their products with the weights are the Gram entries, in the order of `solve.pairs`. The first
    of them, one per term, give the right-hand sides when multiplied by weights times y.
    """
    basis = _basis(tile, None, degree, slopes)
    xp = namespace(basis.weights)
    weighted = [basis.weights, *(basis.weights * term for term in basis.terms)]
    matrices = list(weighted)
    for i, j in pairs(len(weighted))[len(weighted) :]:
        entry = weighted[i] * basis.terms[j - 1]
        # A dropped term keeps a harmless diagonal entry, and its coefficient comes out as 0.
        matrices.append(xp.where(basis.kept[i - 1], entry, basis.weights) if i == j else entry)
    return xp.concat(matrices), [[factor[0, ...] for factor in readout] for readout in basis.readouts]
