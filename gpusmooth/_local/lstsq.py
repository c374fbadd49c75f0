"""Weighted least squares of a polynomial in every window of a tile, all at once.

The normal equations are fast, and square the problem's condition number. So windows whose pivots show a loss
of digits are solved by Gram-Schmidt on their rows instead, which also decides what terms are dropped.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import combinations_with_replacement
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, dot, empty, is_host, namespace, slices
from .._backend.fusion import elementwise, stack
from .damping import may_need_damping, term_shares
from .geometry import Box, Fit, Periods, Points, offsets_to_rows, part_of_box, wrapped
from .kernels import Windows
from .ldl import LDL, lower_triangle

# A term is dropped if the lower ones leave less than this share of its sum of squares.
IDENTIFIED_SHARE = 1e-14
# A predictor is constant if its spread is less than this share of its distance from the target.
SPREAD_SHARE = 1e-12


def monomials(coordinates: Sequence[Array], degree: int) -> list[Array]:
    """The polynomial's terms above the constant, lowest degree first."""
    terms = list(coordinates) if degree >= 1 else []
    if degree == 2:
        terms += [a * b for a, b in combinations_with_replacement(coordinates, 2)]
    return terms


def terms_at(coordinates: Sequence[Array], degree: int, slope_units: Sequence[Any] = ()) -> list[list[Array]]:
    """What to multiply the coefficients by for the polynomial's value at `coordinates`, then for each slope.

    Slopes are wanted if `slope_units`, d coordinate / dx for each predictor, are given.
    """
    one = namespace(coordinates[0]).ones_like(coordinates[0])
    outputs = [[one, *monomials(coordinates, degree)]]
    for along, unit in enumerate(slope_units):
        linear = [(unit if i == along else 0.0) * one for i in range(len(coordinates))]
        pairs = combinations_with_replacement(zip(coordinates, linear, strict=True), 2)
        quadratic = [a * slope_b + b * slope_a for (a, slope_a), (b, slope_b) in pairs]
        outputs.append([0.0 * one, *linear, *quadratic][: len(outputs[0])])
    return outputs


class Basis(NamedTuple):
    """Polynomials that are orthonormal under each window's weights. Dropped ones are 0."""

    at_rows: Array  # (terms, g, t, r)
    weighted: Array  # the same times weights that sum to 1; NaN for an empty window
    at_target: Array  # (g, t, 1 or 1 + d, terms): their values and, if wanted, their slopes
    kept: list[Array]  # (g, t, 1) for each term but the constant


class WeightedLeastSquares(NamedTuple):
    """The local regressions at a tile's t targets, on its r rows."""

    kernel_weights: Array  # (g, t, r)
    prior: Array | None  # (g, r)
    x: Points  # (g, r) each
    at: Points  # (g, t) each
    windows: Windows
    degree: int
    damped: Box | None = None  # as in `Geometry`
    periods: Periods | None = None

    def fit(
        self, y: Array | None, robust: Array | None = None, *, slopes: bool = False, leverage: bool = False
    ) -> Fit:
        """Fit (g, r, 1) values with (g, r) `robust` weights.

        For no `y`, fit the identity: the result then holds the (g, t, r) tile of the smoother matrix.
        """
        if not is_host(self.kernel_weights):
            # Picking out the unsound windows, as below, would wait for the device at every tile.
            return self._by_gram_schmidt(y, robust, slopes, leverage)
        fit, sound = self._by_normal_equations(y, robust, slopes, leverage)
        if sound.all():
            return fit
        unsound = np.argwhere(~sound)
        cells = self.x[0].shape[1] * math.comb(len(self.x) + self.degree, self.degree)
        for some in slices(len(unsound), tuning.GRAM_SCHMIDT_CELLS // cells):
            group, target = unsound[some].T
            own_y, own_robust = (None if array is None else array[group] for array in (y, robust))
            stable = self._one_window_each(group, target)._by_gram_schmidt(
                own_y, own_robust, slopes, leverage
            )
            for output, better in zip(fit, stable, strict=True):
                if output is not None and better is not None:
                    layers = np.arange(0, output.shape[0], len(sound))[:, None]  # slopes have several
                    output[(layers + group).ravel(), np.tile(target, len(layers))] = better[:, 0]
        return fit

    def weights(self, robust: Array | None) -> Array:
        """The (g, t, r) product of all weights, without the robust ones where they would empty a window."""
        weights = self.kernel_weights
        if self.prior is not None:
            weights = weights * self.prior[:, None, :]
        if robust is None:
            return weights
        xp = namespace(weights)
        damped = weights * robust[:, None, :]
        return xp.where(xp.sum(damped, axis=-1, keepdims=True) > 0, damped, weights)

    def basis(
        self, robust: Array | None = None, *, slopes: bool = False, offsets: Array | None = None
    ) -> Basis:
        """Gram-Schmidt on each window's rows, twice over (Giraud, Langou and Rozložník 2005).

        With one predictor, `at_target` goes on with the values at any (g, t, points) `offsets` from it.
        """
        weights = self.weights(robust)
        xp = namespace(weights)
        weights = weights / xp.sum(weights, axis=-1, keepdims=True)
        rows, targets, units = self._standardised(weights)
        raw_terms = monomials(rows, self.degree)
        # Values at the target follow each term's rows through the same steps.
        outputs = terms_at(targets or units, self.degree, units if slopes else ())
        at_target = stack([stack(output, axis=-1)[..., 0, :] for output in outputs], axis=-2)
        if offsets is not None:
            (further,) = terms_at([targets[0] + units[0] * offsets if targets else offsets], self.degree)
            at_target = xp.concat([at_target, stack(further, axis=-1)], axis=-2)
        at_rows = empty((1 + len(raw_terms), *weights.shape), weights)
        weighted = empty(at_rows.shape, weights)
        at_rows[0, ...] = 1.0
        weighted[0, ...] = weights
        kept = []
        for i, term in enumerate(raw_terms, start=1):
            before = _mean(weights, term * term)
            target_term = at_target[..., i : i + 1]
            for _ in range(2):
                overlaps = _by_window(weighted[:i, ...]) @ term[..., None]
                term = term - (overlaps.mT @ _by_window(at_rows[:i, ...]))[..., 0, :]
                target_term = target_term - at_target[..., :i] @ overlaps
            after = _mean(weights, term * term)
            identified, normalise = _normalising(before, after)
            kept.append(identified)
            _store_term(at_rows[i, ...], weighted[i, ...], term, normalise, weights)
            at_target[..., i : i + 1] = target_term * normalise[..., None]
        return Basis(at_rows, weighted, at_target, kept)

    def _standardised(self, weights: Array) -> tuple[list[Array], list[Array], list[Array]]:
        """Rows and targets at mean 0 and variance 1 in each window; and each predictor's unit."""
        xp = namespace(weights)
        rounding = self.windows.rounding[..., None]
        rows, targets, units = [], [], []
        for offset in offsets_to_rows(self.x, self.at, self.periods) if self.degree else ():
            # Damping looks at rejected rows too. The weights of proxy points may be negative.
            offset, size = _where_weighed(offset, self.kernel_weights if self.damped else weights)
            extent = xp.max(size, axis=-1, keepdims=True)
            offset = _as_share(offset, extent)
            centre = _mean(weights, offset)
            offset = offset - centre
            factor, target, unit = _standardising(centre, _mean(weights, offset * offset), extent, rounding)
            rows.append(offset * factor)
            targets.append(target)
            units.append(unit)
        return rows, targets, units or [xp.ones_like(rounding)] * len(self.x)

    def _by_gram_schmidt(self, y: Array | None, robust: Array | None, slopes: bool, leverage: bool) -> Fit:
        xp = namespace(self.kernel_weights)
        basis = self.basis(robust, slopes=slopes)
        readout = self.damped_readout(basis)
        matrices = xp.unstack(readout @ _by_window(basis.weighted), axis=-2)
        values, *along = (matrix if y is None else matrix @ y for matrix in matrices)
        fit = Fit(values, xp.concat(along) if slopes else None)
        if not leverage:
            return fit
        own = dot(readout[..., 0, :], basis.at_target[..., 0, :])
        return fit._replace(leverage=(own / xp.sum(self.weights(robust), axis=-1))[..., None])

    def may_be_damped(self) -> Array | None:
        """(g, t): whether a target lies within the rows' box; None if no target may be damped."""
        if self.damped is None:
            return None
        sides = zip(self.at, self.damped, strict=True)
        inside: Array = reduce(and_, ((low <= at) & (at <= high) for at, (low, high) in sides))
        return inside

    def damped_readout(self, basis: Basis) -> Array:
        """`Basis.at_target`, scaled down at unsupported targets within the rows' box."""
        if (inside := self.may_be_damped()) is None:
            return basis.at_target
        xp = namespace(basis.at_target)
        shares = term_shares(
            self.kernel_weights,
            basis.weighted[0, ...],
            basis.at_rows,
            basis.at_target[..., 0, :],
            len(self.x),
        )
        return basis.at_target * xp.where(inside[..., None], shares, 1.0)[..., None, :]

    def _by_normal_equations(
        self, y: Array | None, robust: Array | None, slopes: bool, leverage: bool
    ) -> tuple[Fit, HostArray]:
        """The fit, and the (g, t) windows in which it is sound.

        All windows take the same origin for x, so that their moments are one matrix product.
        """
        kernel = np.asarray(self.kernel_weights)
        unit = 1.0 / np.asarray(self.windows.reach).max(axis=1, keepdims=True)
        rows, targets = [], []
        one_turn: Any = True  # which windows lie within the turn around the first target
        for x, at, period in zip(self.x, self.at, self.periods or [None] * len(self.x), strict=True):
            if period is not None:
                x, at = wrapped(x - at[:, :1], period), wrapped(at - at[:, :1], period)
                one_turn &= np.abs(at) + self.windows.reach < 0.499 * period
            centre = np.asarray(x).sum(axis=1, keepdims=True) / x.shape[1]
            rows.append((x - centre) * unit)
            targets.append((at - centre) * unit)
            if not self.degree:
                break  # a mean needs no coordinates, and one gives the shapes
        weights = np.ones_like(rows[0]) if self.prior is None else self.prior
        if robust is not None:
            weights = weights * robust
        moments = _moments(kernel, weights, rows, self.degree, y)
        terms = math.comb(len(rows) + self.degree, self.degree)
        entries = len(lower_triangle(terms))
        if y is None:
            weighted = np.array([weights, *(weights * term for term in monomials(rows, self.degree))])

        gram = LDL(list(moments[:entries]), terms)
        outputs, leverages = [], None
        for target_terms in terms_at(targets, self.degree, [unit] * len(self.x) if slopes else ()):
            solution = np.array(gram.solve(target_terms))
            if leverages is None and (leverage or self.damped):
                leverages = (solution * target_terms).sum(axis=0)[..., None]
            if y is None and terms == 1:
                output = kernel * solution[0][..., None]  # a matrix product of one term would be slow
                output *= weighted[0][:, None, :]
            elif y is None:
                output = solution.transpose(1, 2, 0) @ weighted.swapaxes(0, 1)
                output *= kernel
            else:
                output = (solution * moments[entries:]).sum(axis=0)[..., None]
            outputs.append(output)
        # Products for a far row may overflow, and its weight of 0 would then not remove it.
        sound = gram.sound() & np.isfinite(moments[-1]) & one_turn
        if self.damped and leverages is not None:
            sound &= ~may_need_damping(leverages[..., 0], moments[0])
        fit = Fit(
            outputs[0], np.concatenate(outputs[1:]) if slopes else None, leverages if leverage else None
        )
        return fit, np.asarray(sound)

    def _one_window_each(self, group: HostArray, target: HostArray) -> "WeightedLeastSquares":
        """These windows, each as a geometry with one target."""
        index = (group, target, None)
        return WeightedLeastSquares(
            self.kernel_weights[index],
            None if self.prior is None else self.prior[group],
            tuple(x[group] for x in self.x),
            tuple(at[index] for at in self.at),
            Windows(*(field[index] for field in self.windows)),
            self.degree,
            part_of_box(self.damped, group),
            self.periods and tuple(None if period is None else period[group] for period in self.periods),
        )


def _moments(kernel: HostArray, weights: Array, x: list[Any], degree: int, y: Array | None) -> HostArray:
    """The (entries, g, t) Gram entries in the order of `lower_triangle`, then any right-hand sides."""
    moments = None
    for first in range(0, kernel.shape[2], tuning.MOMENT_ROWS):
        rows = slice(first, first + tuning.MOMENT_ROWS)
        terms = monomials([axis[:, rows] for axis in x], degree)
        own = np.array([weights[:, rows], *(weights[:, rows] * term for term in terms)])
        products = [own]
        for j, term in enumerate(terms, start=1):
            products.append(own[j:] * term)
        if y is not None:
            products.append(own * y[:, rows, 0])
        stacked = np.concatenate(products)
        part = np.empty((len(stacked), *kernel.shape[:2]))
        np.matmul(stacked.swapaxes(0, 1), kernel[..., rows].mT, out=part.swapaxes(0, 1))
        moments = part if moments is None else moments + part
    assert moments is not None
    return moments


def _mean(weights: Array, values: Array) -> Array:
    return dot(weights, values)[..., None]


def _by_window(terms: Array) -> Array:
    """(terms, g, t, r) as (g, t, terms, r)."""
    return namespace(terms).permute_dims(terms, (1, 2, 0, 3))


@elementwise
def _where_weighed(offset: Array, weights: Array) -> tuple[Array, Array]:
    """The offsets, with 0 for rows without weight; and their sizes."""
    xp = namespace(offset)
    offset = xp.where(xp.abs(weights) > 0, offset, 0.0)
    return offset, xp.abs(offset)


@elementwise
def _as_share(offset: Array, extent: Array) -> Array:
    return offset / namespace(extent).where(extent > 0, extent, 1.0)


@elementwise
def _standardising(centre: Array, variance: Array, extent: Array, rounding: Array) -> tuple[Array, ...]:
    """The factor on a predictor's centred shares of its `extent`, the target's coordinate, and its unit."""
    xp = namespace(centre)
    spread = xp.sqrt(variance)
    varies = spread > SPREAD_SHARE * xp.abs(centre) + rounding / extent
    factor = xp.where(varies, 1.0 / spread, 0.0)
    return factor, -centre * factor, xp.where(varies, factor / extent, 0.0)


@elementwise
def _normalising(before: Array, after: Array) -> tuple[Array, Array]:
    """From a term's mean square before and after the lower ones were removed: if it stays, and its factor."""
    xp, kept = namespace(after), after > IDENTIFIED_SHARE * before
    return kept, xp.where(kept, 1.0 / xp.sqrt(after), 0.0)


@elementwise
def _store_term(at_rows: Array, weighted: Array, term: Array, factor: Array, weights: Array) -> None:
    term = term * factor
    at_rows[...] = term
    weighted[...] = term * weights
