"""Polynomial terms, and the test of which ones a window can identify."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

from .._backend.arrays import Array, dot, empty, namespace

# A term is dropped if the lower ones leave less than this share of its sum of squares.
IDENTIFIED_SHARE = 1e-14
# A predictor is constant if its spread is less than this share of its distance from the target.
SPREAD_SHARE = 1e-12


def monomials(coordinates: Sequence[Array], degree: int) -> list[Array]:
    """The terms above the constant, lowest degree first."""
    linear = list(coordinates) if degree >= 1 else []
    return linear + [a * b for a, b in combinations_with_replacement(linear if degree == 2 else [], 2)]


def readouts(coordinates: Sequence[Array], degree: int, slope_unit: Array | None) -> list[list[Array]]:
    """What to multiply all terms' coefficients by for the value at `coordinates`, then for the slope.

    The slope, for one predictor, is wanted if `slope_unit`, d coordinate / dx, is given.
    """
    one = namespace(coordinates[0]).ones_like(coordinates[0])
    value = [one, *monomials(coordinates, degree)]
    if slope_unit is None:
        return [value]
    return [value, [0.0 * one, slope_unit * one, 2.0 * slope_unit * coordinates[0]][: degree + 1]]


@dataclass(frozen=True)
class Basis:
    """Polynomials that are orthonormal under each window's weights. Dropped ones are 0."""

    terms: Array  # (terms, g, t, rows)
    weighted: Array  # the same times weights that sum to 1; NaN for an empty window
    kept: list[Array]  # (g, t, 1) each, without the constant
    readouts: Array  # (g, t, outputs, terms)

    def operators(self) -> list[Array]:
        """For each output, the (g, t, rows) weights whose product with y gives it."""
        xp = namespace(self.terms)
        return list(xp.unstack(self.readouts @ _by_window(self.weighted), axis=-2))


def _by_window(terms: Array) -> Array:
    return namespace(terms).permute_dims(terms, (1, 2, 0, 3))


def orthonormal_basis(
    weights: Array, offsets: Sequence[Array], blur: Array, degree: int, slopes: bool
) -> Basis:
    """Orthogonalise the terms over each window's rows, given their `offsets` from the target.

    Working on the rows loses half as many digits as working on their moments does.
    """
    xp = namespace(weights)
    weights = weights / xp.sum(weights, axis=-1, keepdims=True)

    def mean(values: Array) -> Array:
        return dot(weights, values)[..., None]

    at_rows, at_target, unit = [], [], xp.ones_like(blur)
    for offset in offsets if degree else ():
        offset = xp.where(xp.abs(weights) > 0, offset, 0.0)  # those of stand-ins may be negative
        extent = xp.max(xp.abs(offset), axis=-1, keepdims=True)
        offset = offset / xp.where(extent > 0, extent, 1.0)
        centre = mean(offset)
        offset = offset - centre
        spread = xp.sqrt(mean(offset * offset))
        varies = spread > SPREAD_SHARE * xp.abs(centre) + blur / extent
        standardise = xp.where(varies, 1.0 / spread, 0.0)
        at_rows.append(offset * standardise)
        at_target.append(-centre * standardise)
        unit = xp.where(varies, standardise / extent, 0.0)

    raw = monomials(at_rows, degree)
    outputs = readouts(at_target or [unit], degree, unit if slopes else None)
    # Values at the target follow each term's rows through the same steps.
    ends = xp.stack([xp.concat(output, axis=-1) for output in outputs], axis=-2)
    terms, weighted = (empty((1 + len(raw), *weights.shape), weights) for _ in range(2))
    terms[0, ...], weighted[0, ...] = 1.0, weights
    kept = []
    for i, term in enumerate(raw, start=1):
        before, end = mean(term * term), ends[..., i : i + 1]
        # The second sweep removes what rounding left of the first.
        for _ in range(2):
            overlaps = _by_window(weighted[:i, ...]) @ term[..., None]
            term = term - (overlaps.mT @ _by_window(terms[:i, ...]))[..., 0, :]
            end = end - ends[..., :i] @ overlaps
        after = mean(term * term)
        kept.append(after > IDENTIFIED_SHARE * before)
        normalise = xp.where(kept[-1], 1.0 / xp.sqrt(after), 0.0)
        terms[i, ...] = term * normalise
        weighted[i, ...] = terms[i, ...] * weights
        ends[..., i : i + 1] = end * normalise[..., None]
    return Basis(terms, weighted, kept, ends)
