"""Local likelihood: the polynomial in the link that best explains a window's counts.

From Tibshirani and Hastie 1987, JASA 82:559, and Loader 1999, Local Regression and Likelihood. Newton's
method solves w windows for k columns at once. Each step is a weighted least squares in the window's
orthonormal terms. The counts enter only through their sums with those terms.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .._backend.arrays import Array, column_dots, namespace, to_host
from .._backend.fusion import elementwise, stack
from .families import Family
from .ldl import LDL, lower_triangle

# After a step whose squared length is below this, the next would be too short to matter.
SHORT_STEP = 1e-10
# Where no maximum exists, the fit tends to a limit. It is there once a step gains less than this share.
LEAST_GAIN = 1e-11
# This share of the first diagonal entry is added to the others, for terms that are dropped or all but.
RIDGE = 1e-14
# A guarded step is at most this many times as long as the coefficients.
MOST_GROWTH = 1.0
# A step that loses less than this share of the likelihood's terms has lost only rounding.
ROUNDING_LOSS = 1e-13


class Support(NamedTuple):
    """The points over which a window's likelihood is summed: its rows, or fewer that stand for them."""

    terms: Array  # (w, p, r): the orthonormal terms there, the constant first
    masses: Array  # (w, r, k or 1): kernel weight times totals


class Maximum(NamedTuple):
    coefficients: Array  # (w, p, k)
    converged: Array  # (w, k)
    means: Array  # (w, r, k): at the points, before the last step


class Newton:
    def __init__(self, family: Family, support: Support, sums: Array) -> None:
        """`sums` are the (w, p, k) products of masses, rates and terms."""
        self._family = family
        self._support = support
        self._sums = sums
        self._xp = namespace(sums)
        # Masses that all columns share are multiplied in once, instead of at every step.
        self._own_masses = support.masses.shape[2] > 1
        weighted = support.terms if self._own_masses else support.terms * support.masses.mT
        entries = lower_triangle(sums.shape[1])
        self._products = stack([weighted[:, i, :] * support.terms[:, j, :] for i, j in entries], axis=1)

    def plain(self, start: Array, steps: int) -> Maximum:
        """Full steps, which converge quickly or not at all."""
        coefficients = start
        for _ in range(steps):
            means = self.means(coefficients)
            step = self._step(means)[0]
            coefficients = coefficients + step
            length = column_dots(step, step)
            if not to_host(self._xp.any(length > SHORT_STEP)):
                break
        return Maximum(coefficients, length <= SHORT_STEP, means)

    def guarded(self, start: Array, steps: int) -> Maximum:
        """A step that lowers the likelihood is halved. This also finds the limit if no maximum exists."""
        xp, coefficients = self._xp, start
        best, means = self._log_likelihood(start)
        step, score = self._step(means)
        gain = column_dots(step, score)  # twice what the step promises
        scale = self.information(means).pivots[0]
        for _ in range(steps):
            # Where the means are all but 0 or 1, the likelihood is flat and asks for a step of any length.
            longest = MOST_GROWTH * (1.0 + xp.sqrt(column_dots(coefficients, coefficients)))
            step = step * xp.minimum(longest / xp.sqrt(column_dots(step, step)), 1.0)[:, None, :]
            trial = coefficients + step
            found, means = self._log_likelihood(trial)
            better = found >= best - ROUNDING_LOSS * column_dots(xp.abs(trial), xp.abs(self._sums))
            moving = (gain > LEAST_GAIN * scale) | ~better
            coefficients = xp.where(better[:, None, :], trial, coefficients)
            if not to_host(xp.any(moving)):
                break
            next_step, score = self._step(means)
            best = xp.where(better, found, best)
            gain = xp.where(better & moving, column_dots(next_step, score), gain)
            step = xp.where(moving[:, None, :], xp.where(better[:, None, :], next_step, 0.5 * step), 0.0)
        return Maximum(coefficients, ~moving, means)

    def means(self, coefficients: Array) -> Array:
        return self._family.mean(self._support.terms.mT @ coefficients)

    def information(self, means: Array) -> LDL:
        """The negative Hessian."""
        moments = self._moments(self._family.variance(means))
        return _factorised(self._xp.unstack(moments, axis=1), self._sums.shape[1])

    def _moments(self, values: Array, count: int | None = None) -> Array:
        """Sum (w, r, k) values times masses and two terms. Products with the constant come first."""
        return self._products[:, :count, :] @ (values * self._support.masses if self._own_masses else values)

    def _step(self, means: Array) -> tuple[Array, Array]:
        """Newton's step from the coefficients that gave these means, and the score."""
        xp, terms, variances = self._xp, self._sums.shape[1], self._family.variance(means)
        moments = self._moments(variances)
        score = self._sums - (moments[:, :terms, :] if variances is means else self._moments(means, terms))
        return stack(_solved(xp.unstack(moments, axis=1), xp.unstack(score, axis=1)), axis=1), score

    def _log_likelihood(self, coefficients: Array) -> tuple[Array, Array]:
        """And the means."""
        link = self._support.terms.mT @ coefficients
        means = self._family.mean(link)
        cumulants = self._moments(self._family.cumulant(link, means), 1)[:, 0, :]
        return column_dots(coefficients, self._sums) - cumulants, means


def _factorised(moments: Sequence[Array], terms: int) -> LDL:
    ridge = RIDGE * moments[0]
    places = zip(moments, lower_triangle(terms), strict=True)
    return LDL([entry + ridge if i == j > 0 else entry for entry, (i, j) in places], terms)


@elementwise
def _solved(moments: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(_factorised(moments, len(right)).solve(right))
