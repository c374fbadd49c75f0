"""The local likelihoods of one tile, each by the cheapest sum that is accurate for it.

With one predictor, the fitted mean is a smooth function across a window. So its sum over the rows is one over
a few Chebyshev points, whose masses all columns can share. Fits that are too steep for those points get
more of them, and in the end the rows themselves.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, clipped, column_dots, gather, namespace, to_host
from .._backend.context import Context
from .._backend.fusion import elementwise, stack
from .._local.damping import UNDAMPED_Z_SQUARED
from .._local.families import Family
from .._local.geometry import offsets_to_rows
from .._local.likelihood import Maximum, Newton, Support
from .._local.lstsq import WeightedLeastSquares
from .proxies import chebyshev_coordinate

# Chebyshev points, and how many steps are tried on them.
POINTS_AND_STEPS = ((16, 5), (48, 12))
PLAIN_STEPS = 10
GUARDED_STEPS = 50
# Points serve if the mean's last two Chebyshev coefficients are below this share of the window's variance.
MOST_TAIL = 2e-9
# A mean proportion this close to 1 is 1 but for rounding.
FULL = 1 - 1e-14
# Where the counts say little about a target, its rate is at most this many times the window's highest.
MOST_OVERSHOOT = 4.0


class Picked(NamedTuple):
    """Some windows, and for each some of its columns."""

    windows: Array  # (w,)
    pairs: Array  # (w, k): places in the flattened (windows, columns) table


class TileLikelihood:
    """The g·t windows of a tile, for (g, r, k) rates and, if the columns have their own, prior weights."""

    def __init__(
        self,
        family: Family,
        context: Context,
        regression: WeightedLeastSquares,
        rates: Array,
        prior: Array | None,
        *,
        slopes: bool,
        variances: bool,
    ) -> None:
        self._family, self._context, self._regression = family, context, regression
        self._rates, self._prior = rates, prior
        self._variances = variances
        xp, (groups, targets, rows) = context.xp, regression.kernel_weights.shape
        self._windows, self._columns = groups * targets, rates.shape[2]
        self._stages = []
        if len(regression.x) == 1 and self._columns > 1:
            self._stages = [(points, steps) for points, steps in POINTS_AND_STEPS if 2 * points < rows]
        basis = regression.basis(slopes=slopes, offsets=self._chebyshev_points() if self._stages else None)
        self._weights = basis.weighted[0, ...]
        self._row_terms = self._flat(xp.moveaxis(xp.where(self._weights > 0, basis.at_rows, 0.0), 0, 2))
        outputs = 1 + slopes
        self._point_terms = self._flat(basis.at_target[..., outputs:, :].mT)
        basis = basis._replace(at_target=basis.at_target[..., :outputs, :])
        # Columns with weights of their own that need damping are found doubtful, and fitted again alone.
        self._readout = self._flat(regression.damped_readout(basis) if prior is None else basis.at_target)
        sums = xp.moveaxis(basis.weighted @ (rates if prior is None else rates * prior), 0, -1)
        total = xp.sum(self._weights, axis=-1, keepdims=True) if prior is None else self._weights @ prior
        self._sums = xp.reshape(sums, (1, -1, sums.shape[-1]))
        self._mean = xp.reshape(sums[..., 0] / total, (1, -1))

    def solve(self) -> Array:
        """The (g, t, k, numbers) mean rate in the window, the link, and if wanted its slope and variance."""
        xp, family = self._context.xp, self._family
        mean = xp.where(self._mean > FULL * family.highest, family.highest, self._mean)[0, :]
        # A window without counts, or with nothing else, has its limit at once.
        waiting = to_host((mean > 0) & (mean < family.highest)).reshape(self._windows, self._columns).copy()
        slope, variance = [0.0 * mean] * (self._readout.shape[1] - 1), [mean + xp.inf] * self._variances
        found = [stack([mean, family.link(mean), *slope, *variance], axis=-1)]
        places = np.arange(waiting.size)
        count = waiting.size
        for points, fit in self._solvers():
            for picked, pairs in self._picks(waiting, points):
                numbers, good = fit(picked)
                (solved,) = np.nonzero(to_host(good).reshape(-1))
                places[pairs[solved]] = count + solved
                waiting.reshape(-1)[pairs[solved]] = False
                found.append(xp.reshape(numbers, (len(pairs), -1)))
                count += len(pairs)
        numbers = xp.take(xp.concat(found), self._context.put(places), axis=0)
        return xp.reshape(numbers, (*self._weights.shape[:2], self._columns, -1))

    def _solvers(self) -> Iterator[tuple[int, Callable[[Picked], tuple[Array, Array]]]]:
        """Each with its number of points. It returns numbers for the picked pairs, and which are good."""
        rows, first = self._weights.shape[2], 0
        for points, steps in self._stages:
            terms = self._point_terms[..., first : first + points]
            masses = cache(partial(self._point_masses, points))
            yield points, partial(self._on_points, terms, masses, steps)
            first += points
        if len(self._stages) < len(POINTS_AND_STEPS):
            yield rows, partial(self._on_rows, guarded=False)
        yield rows, partial(self._on_rows, guarded=True)

    def _picks(self, waiting: HostArray, points: int) -> list[tuple[Picked, HostArray]]:
        """Batches of windows with about equally many waiting columns. The shorter lists repeat their last."""
        context, counts = self._context, np.count_nonzero(waiting, axis=1)
        pairs, starts = np.flatnonzero(waiting), np.cumsum(counts) - counts
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        cells = context.batch(4 * 8 * 8 * self._sums.shape[2], tuning.COUNTS_NEWTON_CELLS)
        picks = []
        while order.size:
            most = int(counts[order[0]])
            windows, order = np.split(order, [max(cells // (points * most), 1)])
            own = pairs[starts[windows, None] + np.minimum(np.arange(most), counts[windows, None] - 1)]
            picks.append((Picked(context.put(windows), context.put(own)), own.reshape(-1)))
        return picks

    # On Chebyshev points

    def _chebyshev_points(self) -> Array:
        """Those of all stages, as (g, t, points) offsets from the targets. They span each window's rows."""
        xp, regression = self._context.xp, self._regression
        (offsets,) = offsets_to_rows(regression.x, regression.at, regression.periods)
        weights = regression.weights(None)
        inside = weights > 0
        low = xp.min(xp.where(inside, offsets, xp.inf), axis=-1, keepdims=True)
        high = xp.max(xp.where(inside, offsets, -xp.inf), axis=-1, keepdims=True)
        centre, radius = 0.5 * (high + low), 0.5 * (high - low)
        self._across = chebyshev_coordinate(offsets, centre, radius, weights)
        points = np.concatenate([_chebyshev(count)[0] for count, _ in self._stages])
        return centre + radius * self._context.put(points)

    def _point_masses(self, points: int, *, squared: bool) -> Array:
        """(windows, points, k or 1): the rows' weights, shared out by the points' Lagrange polynomials."""
        xp, twice = self._context.xp, 2.0 * self._across
        current = self._squared_weights() if squared else self._weights
        previous, moments = current * self._across, []
        for _ in range(points):
            moments.append(
                xp.sum(current, axis=-1, keepdims=True) if self._prior is None else current @ self._prior
            )
            previous, current = current, _next_chebyshev(twice, current, previous)
        return self._context.put(_chebyshev(points)[1].T) @ self._flat(xp.stack(moments, axis=2))

    def _on_points(
        self, terms: Array, masses: Callable[..., Array], steps: int, picked: Picked
    ) -> tuple[Array, Array]:
        xp, family, points = self._context.xp, self._family, terms.shape[2]
        if self._prior is None:
            own = xp.take(masses(squared=False), picked.windows, axis=0)
        else:
            own = gather(xp.reshape(masses(squared=False).mT, (1, -1, points)), picked.pairs).mT
        support = Support(xp.take(terms, picked.windows, axis=0), own)
        newton, start, mean = self._start(support, picked, flat=False)
        maximum = newton.plain(start, steps)
        tail = xp.sum(xp.abs(self._context.put(_chebyshev(points)[1][-2:]) @ maximum.means), axis=1)
        squares = xp.take(masses(squared=True), picked.windows, axis=0) if self._variances else None
        numbers = self._numbers(newton, support, maximum, squares, picked)
        good = maximum.converged & (tail < MOST_TAIL * family.variance(mean))
        good &= ~_overshoots(family, numbers[0], mean)
        return stack([mean, *numbers], axis=-1), good

    # On the rows

    def _on_rows(self, picked: Picked, *, guarded: bool) -> tuple[Array, Array]:
        xp = self._context.xp
        weights = xp.take(self._flat(self._weights), picked.windows, axis=0)[..., None]
        masses = weights if self._prior is None else weights * self._rows_of(self._prior, picked)
        support = Support(xp.take(self._row_terms, picked.windows, axis=0), masses)
        newton, start, mean = self._start(support, picked, flat=guarded)
        maximum = newton.guarded(start, GUARDED_STEPS) if guarded else newton.plain(start, PLAIN_STEPS)
        squares = None
        if self._variances:
            squares = xp.take(self._flat(self._squared_weights()), picked.windows, axis=0)[..., None]
        link, *others = self._numbers(newton, support, maximum, squares, picked)
        if to_host(xp.any(_overshoots(self._family, link, mean))):
            link = self._capped(link, newton, maximum, masses, picked)
        return stack([mean, link, *others], axis=-1), maximum.converged | guarded

    def _capped(self, link: Array, newton: Newton, maximum: Maximum, masses: Array, picked: Picked) -> Array:
        """A few counts at one end of a window give it any slope, and so a target beyond them any rate."""
        xp, information = self._context.xp, newton.information(maximum.means)
        at_target = xp.take(self._readout[:, 0, :, None], picked.windows, axis=0)
        distance = information.inverse_form(xp.unstack(at_target, axis=1)) * information.pivots[0]
        unsupported = ~(distance < 1.0 + UNDAMPED_Z_SQUARED)
        if (may_be_damped := self._regression.may_be_damped()) is not None:
            unsupported |= xp.take(self._flat(may_be_damped), picked.windows, axis=0)[:, None]
        rates = self._rows_of(self._rates, picked)
        # Relative to the heaviest row, so that one at the rim, of next to no weight, allows next to nothing.
        shares = masses / xp.max(masses, axis=1, keepdims=True)

        def most(rates: Array) -> Array:
            rates = xp.where(shares > 0, rates, 0.0)
            return xp.minimum(xp.max(rates, axis=1), column_dots(*xp.broadcast_arrays(shares, rates)))

        lowest, highest = 1.0 - most(1.0 - rates), most(rates)
        low, high = map(self._family.link, _bounds(self._family, lowest, highest))
        return xp.where(unsupported, clipped(link, low, high), link)

    def _rows_of(self, array: Array, picked: Picked) -> Array:
        """The (w, r, k) values of the picked pairs, from a (g, r, k) array."""
        xp, (groups, rows, columns) = self._context.xp, array.shape
        group = picked.windows[:, None] // (self._windows // groups)
        by_column = xp.reshape(array.mT, (1, groups * columns, rows))
        return gather(by_column, group * columns + picked.pairs % columns).mT

    # On either

    def _start(self, support: Support, picked: Picked, *, flat: bool) -> tuple[Newton, Array, Array]:
        """The solver, the coefficients to start from, and the (w, k) mean."""
        xp, family = self._context.xp, self._family
        sums, mean = gather(self._sums, picked.pairs).mT, gather(self._mean, picked.pairs)
        level, higher = family.link(mean), sums[:, 1:, :] / family.variance(mean)[:, None, :]
        if flat or self._prior is not None:
            higher = xp.zeros_like(higher)
        elif higher.shape[1]:
            # That is Newton's first step, as the terms are orthonormal. This keeps the mean, to second order.
            level = level - (0.5 - mean / family.highest) * column_dots(higher, higher)
        start = xp.concat([level[:, None, :], higher], axis=1)
        return Newton(self._family, support, sums), start, mean

    def _numbers(
        self, newton: Newton, support: Support, maximum: Maximum, squares: Array | None, picked: Picked
    ) -> list[Array]:
        """The (w, k) link at the target, and if wanted its slope and its variance, by the sandwich."""
        xp = self._context.xp
        readout = xp.take(self._readout, picked.windows, axis=0)
        numbers = list(xp.unstack(readout @ maximum.coefficients, axis=1))
        if squares is not None:
            means = newton.means(maximum.coefficients)
            solved = newton.information(means).solve(xp.unstack(readout[:, 0, :, None], axis=1))
            influence = support.terms.mT @ xp.stack(solved, axis=1)
            numbers.append(column_dots(influence * influence, self._family.variance(means) * squares))
        return numbers

    def _squared_weights(self) -> Array:
        """Kernel² times totals, over the square of the window's sum."""
        total = self._context.xp.sum(self._regression.weights(None), axis=-1, keepdims=True)
        return self._weights * (self._regression.kernel_weights / total)

    def _flat(self, array: Array) -> Array:
        """(g, t, ...) as (windows, ...)."""
        return namespace(array).reshape(array, (self._windows, *array.shape[2:]))


def _bounds(family: Family, lowest: Array, highest: Array) -> tuple[Array, Array]:
    """For a fit to rates in this range. A proportion's failures are bounded as its successes are."""
    xp = namespace(highest)
    high = xp.minimum(MOST_OVERSHOOT * highest, family.highest)
    if family.highest > 1:
        return 0.0 * high, high
    return xp.maximum(1.0 - MOST_OVERSHOOT * (1.0 - lowest), 0.0), high


@elementwise
def _overshoots(family: Family, link: Array, mean: Array) -> Array:
    """Whether the fit may be out of bounds, judged by the window's mean alone."""
    fit, (low, high) = family.mean(link), _bounds(family, mean, mean)
    outside: Array = (fit < low) | (fit > high)
    return outside


@elementwise
def _next_chebyshev(twice_x: Array, current: Array, previous: Array) -> Array:
    return twice_x * current - previous


@cache
def _chebyshev(count: int) -> tuple[HostArray, HostArray]:
    """The points, and the matrix that turns values there into Chebyshev coefficients."""
    points = np.polynomial.chebyshev.chebpts1(count)
    return points, np.linalg.inv(np.polynomial.chebyshev.chebvander(points, count - 1))
