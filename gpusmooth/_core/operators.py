"""From a tile's kernel weights to its fit, or to the matrices whose products with y give it."""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, differences, dot, namespace
from .basis import Basis, monomials, orthonormal_basis, readouts
from .sample import Points
from .solve import Factors, pairs
from .tile import Windows


class Weighted(NamedTuple):
    """A tile of t targets and r rows."""

    kernel: Array  # (g, t, r)
    x: Points  # (g, r) each
    at: Points  # (g, t) each
    windows: Windows  # (g, t) each
    prior: Array | None  # (g, r)
    robust: Array | None = None  # (g, r)


def offsets(x: Points, at: Points) -> list[Array]:
    """Per predictor, the (g, t, r) differences of rows from targets."""
    return [differences(rows, targets) for rows, targets in zip(x, at, strict=True)]


def _weights(tile: Weighted) -> Array:
    weights = tile.kernel if tile.prior is None else tile.kernel * tile.prior[:, None, :]
    if tile.robust is not None:
        xp = namespace(weights)
        damped = weights * tile.robust[:, None, :]
        weights = xp.where(xp.sum(damped, axis=-1, keepdims=True) > 0, damped, weights)
    return weights


def weighted_basis(tile: Weighted, degree: int, slopes: bool) -> Basis:
    return orthonormal_basis(
        _weights(tile), offsets(tile.x, tile.at), tile.windows.blur[..., None], degree, slopes
    )


def operator_rows(
    tile: Weighted, degree: int, slopes: bool, y: Array | None = None, leverage: bool = False
) -> list[Array]:
    """The (g, t, r) operators for the value and, if wanted, the slope. Given (g, r, 1) `y`, times that.

    If wanted, they are followed by the (g, t, 1) `leverage`: what a row of weight 1 at the target counts.
    """

    def carefully(part: Weighted, values: Array | None) -> list[Array]:
        basis = weighted_basis(part, degree, slopes)
        outputs = [operator if values is None else operator @ values for operator in basis.operators()]
        if leverage:
            at_target, total = basis.readouts[..., 0, :], namespace(part.kernel).sum(_weights(part), axis=-1)
            outputs.append((dot(at_target, at_target) / total)[..., None])
        return outputs

    if not isinstance(tile.kernel, np.ndarray):
        # Picking out the doubtful windows, as below, would wait for the device at every tile.
        return carefully(tile, y)

    outputs, sound = _from_moments(tile, degree, slopes, y, leverage)
    if not sound.all():
        group, target = np.nonzero(~sound)
        one_each = (group, target, None)
        doubtful = Weighted(
            tile.kernel[one_each],
            tuple(x[group] for x in tile.x),
            tuple(at[one_each] for at in tile.at),
            Windows(*(field[one_each] for field in tile.windows)),
            *(None if weights is None else weights[group] for weights in (tile.prior, tile.robust)),
        )
        for output, refit in zip(outputs, carefully(doubtful, None if y is None else y[group]), strict=True):
            output[group, target] = refit[:, 0]
    return outputs


def _from_moments(
    tile: Weighted, degree: int, slopes: bool, y: Array | None, leverage: bool
) -> tuple[list[Array], Array]:
    """With one polynomial basis for the whole tile, the moments of all windows are one matrix product."""
    unit = 1.0 / tile.windows.reach.max(axis=1, keepdims=True)
    centres = [x.sum(axis=1, keepdims=True) / x.shape[1] for x in tile.x]
    rows = [(x - centre) * unit for x, centre in zip(tile.x, centres, strict=True)]
    targets = [(at - centre) * unit for at, centre in zip(tile.at, centres, strict=True)]
    terms = [1.0, *monomials(rows, degree)]
    damping = np.ones_like(rows[0]) if tile.prior is None else tile.prior
    if tile.robust is not None:
        damping = damping * tile.robust
    damped = [damping, *(damping * term for term in terms[1:])]
    entries = [damped[i] * terms[j] if j else damped[i] for i, j in pairs(len(terms))]
    products = np.array(entries if y is None else entries + [term * y[..., 0] for term in damped])
    moments = np.empty((len(products), *targets[0].shape))
    np.matmul(products.swapaxes(0, 1), tile.kernel.mT, out=moments.swapaxes(0, 1))

    factors = Factors(list(moments[: len(entries)]), len(terms))
    outputs: list[Array] = []
    leverages: list[Array] = []
    for readout in readouts(targets, degree, unit if slopes else None):
        solution = np.array(factors.solve(readout))
        if leverage and not leverages:
            leverages.append((solution * readout).sum(axis=0)[..., None])
        if y is None:
            output = solution.transpose(1, 2, 0) @ products[: len(terms)].swapaxes(0, 1)
            output *= tile.kernel
        else:
            output = (solution * moments[len(entries) :]).sum(axis=0)[..., None]
        outputs.append(output)
    # Products for a far row may overflow, and its weight of 0 would then not remove it.
    return outputs + leverages, factors.sound() & np.isfinite(moments[-1])


def moment_matrices(tile: Weighted, degree: int, slopes: bool) -> tuple[Array, Array]:
    """For columns that differ in weights: (entries, g, t, r) matrices, and the readouts.

    Their products with the weights are the Gram entries, in the order of `solve.pairs`. The first
    of them, one per term, give the right-hand sides when multiplied by weights times y.
    The readouts have shape (outputs, terms, g, t).
    """
    basis = weighted_basis(tile, degree, slopes)
    xp, weighted = namespace(basis.terms), basis.weighted
    columns = [weighted]
    for j, kept in enumerate(basis.kept, start=1):
        column = weighted[j:, ...] * basis.terms[j, ...]
        # A dropped term keeps a harmless diagonal entry, and its coefficient comes out as 0.
        column[0, ...] = xp.where(kept, column[0, ...], weighted[0, ...])
        columns.append(column)
    return xp.concat(columns), xp.permute_dims(basis.readouts, (2, 3, 0, 1))
