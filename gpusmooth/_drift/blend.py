"""The default trend: a blend of local polynomials, from flat to flexible, chosen by leaving QCs out.

Windows count QC injections, not a feature's own values, so all features share them and every sum is a
matrix product. Sums leave out the QC at the centre; adding it back gives the final fit.
"""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.device import Place
from .._core.kernels import Kernel, kernel_weights
from .._core.solve import Factors, pairs
from .._inputs.arrays import as_floats
from .banded import Banded
from .readings import TINY, Readings, Trends
from .sequence import Sequence

# Full widths at half maximum, in QCs. The last is all but one polynomial through a usual batch.
WIDTHS = (2.0, 5.0, 14.0, 64.0)
# In σ. Weights further out are too small to matter beside the priors below.
GAUSSIAN_REACH = 5
# Weight on the batch's level and on zero slope, against 1 for a QC, so that sparse windows stay tame.
LEVEL_PRIOR, SLOPE_PRIOR = 0.01, 0.1
# How far the sharpest candidate goes beyond the narrowest fit, to undo its flattening of peaks.
SHARPENING = 0.5
# A QC further than this many deviations from its neighbours' level loses weight.
OUTLIER = 2.0
# A QC at an end of its batch is predicted from one side, so that its error is larger and tells less.
END_ERROR, END_WEIGHT = 3.0**0.5, 0.5
# The odds, before seeing a feature, that a single candidate suits it better than the pooled blend.
OWN_ODDS = 0.03
# Log differences below this are rounding.
LEAST_NOISE = 1e-9
# The mean root of a normal variable's size.
MEAN_ROOT = 0.82218


class Moments(NamedTuple):
    weights: Array  # (2·degree + 1, q, k): sums of weight times powers of the distance
    values: Array  # (degree + 1, q, k): the same, times the value


class Window:
    """Sums over each QC's neighbours in its batch. Weights fall with rank; polynomials are in run order."""

    def __init__(self, sequence: Sequence, kernel: Kernel, width: float, degree: int, place: Place) -> None:
        bandwidth, time = width / kernel.fwhm, sequence.time
        reach = bandwidth * (1 if kernel.compact else GAUSSIAN_REACH)
        # The widest window has many QCs for its slope, and must follow a straight drift exactly.
        self._degree, self._taming = degree, 1e-6 if width == WIDTHS[-1] else 1.0

        def entries(rows: Array, columns: Array, inside: Array) -> Array:
            ranks, offsets = np.abs(columns - rows[:, None]), time[columns] - time[rows, None]
            weights = kernel_weights(kernel, 1.0 * ranks, 0.0, 1 / bandwidth, reach) * (inside & (ranks > 0))
            offsets = np.where(weights > 0, offsets, 0.0)
            # In units of the window's typical step between QCs.
            step = np.vecdot(weights, np.abs(offsets)) / np.vecdot(weights, ranks)
            offsets /= np.where(step > 0, step, 1.0)[:, None]
            return np.stack([weights * offsets**power for power in range(2 * degree + 1)])

        numbers, starts = np.arange(sequence.qcs), sequence.starts
        low = np.maximum(numbers - int(reach), starts[sequence.batch])
        high = np.minimum(numbers + int(reach) + 1, starts[sequence.batch + 1])
        self._sums = Banded(low, high, entries, place)

    def moments(self, weights: Array, weighted: Array, degree: int | None = None) -> Moments:
        degree = self._degree if degree is None else degree
        return Moments(self._sums.times(weights, 2 * degree + 1), self._sums.times(weighted, degree + 1))

    def fit(self, moments: Moments, degree: int, level: Array, own: Moments | None = None) -> Array:
        """The local polynomial at each QC, drawn towards `level`. `own` brings the QC itself in."""
        terms, level_prior = degree + 1, LEVEL_PRIOR * self._taming
        gram = [moments.weights[i + j, ...] for i, j in pairs(terms)]
        for place, (i, j) in enumerate(pairs(terms)):
            if i == j:
                gram[place] = gram[place] + (SLOPE_PRIOR * self._taming if i else level_prior)
        right = [moments.values[i, ...] for i in range(terms)]
        right[0] = right[0] + level_prior * level
        if own is not None:
            gram[0] += own.weights
            right[0] += own.values
        return Factors(gram, terms).solve(right)[0]


class Weighed:
    """Readings under one set of weights, with their batch levels."""

    def __init__(self, readings: Readings, weights: Array) -> None:
        xp, batches = namespace(weights), readings.batches
        self.weights, self.weighted = weights, weights * readings.logs
        self.mass, self.total = batches.total(weights), batches.total(self.weighted)
        others = xp.maximum(batches.spread(self.mass) - weights, 1e-12)
        self.unseen_level = (batches.spread(self.total) - self.weighted) / others


class Candidates:
    """The fits on offer for one sequence, and how well each predicts the QCs that it has not seen."""

    def __init__(
        self, sequence: Sequence, kernel: Kernel, degree: int, iterations: int, place: Place
    ) -> None:
        longest = int(np.diff(sequence.starts).max())
        widths = [width for width in WIDTHS if width in (*WIDTHS[:2], WIDTHS[-1]) or 2 * width < longest]
        self.windows = [Window(sequence, kernel, width, degree, place) for width in widths]
        self.iterations, self._xp = iterations, place.xp
        # The (window, degree) of each fit. The batch level comes before them all.
        self.fits = [(0, 0)] * (degree > 0) + [(window, degree) for window in range(len(widths))]
        single = np.eye(1 + len(self.fits))
        narrowest, next_wider = single[-len(widths)], single[1 - len(widths)]
        # Each candidate as shares of the level and the fits.
        self.shares = np.vstack([single, narrowest + SHARPENING * (narrowest - next_wider)])

    def weigh(self, readings: Readings, trust: Array) -> tuple[Weighed, Array]:
        """Robust weights, starting from the (q, 1) `trust` in each injection, and the errors behind them.

        The errors are in units of each feature's noise, and 0 where a QC cannot be predicted.
        """
        xp, narrow = self._xp, self.windows[0]
        judged = as_floats(readings.present & (readings.follows | readings.precedes))
        count, unit = (
            xp.maximum(xp.sum(judged, axis=0), 1.0),
            xp.where(readings.inner, judged, judged / END_ERROR),
        )
        start = readings.ones * trust
        weighed, size = Weighed(readings, start), judged
        for _ in range(self.iterations):
            around = narrow.fit(narrow.moments(weighed.weights, weighed.weighted, 0), 0, weighed.unseen_level)
            size = xp.abs(readings.logs - around) * unit
            # A mean of roots resists outliers nearly as a median does, without sorting.
            size *= 1.0 / (xp.square(xp.sum(xp.sqrt(size), axis=0) / (count * MEAN_ROOT)) + LEAST_NOISE)
            weights = xp.minimum(start, OUTLIER**2 / (size * size))
            weighed = Weighed(readings, xp.maximum(weights, 1e-6 * start))
        return weighed, size

    def errors(self, readings: Readings, weighed: Weighed) -> tuple[Array, Array, list[Moments]]:
        """The (1 + fits, q, k) errors on unseen QCs, how much each QC counts, and the sums behind them."""
        xp, level = self._xp, weighed.unseen_level
        moments = [window.moments(weighed.weights, weighed.weighted) for window in self.windows]
        fits = [self.windows[window].fit(moments[window], degree, level) for window, degree in self.fits]
        errors = xp.stack([level, *fits])
        errors -= readings.logs
        counts = (as_floats(readings.follows) + as_floats(readings.precedes)) * readings.ones
        return errors, counts * END_WEIGHT, moments


class Blend:
    """Fits readings, given what was learnt from all features: `trust` per QC and `pooled` shares."""

    def __init__(self, candidates: Candidates, trust: Array, pooled: Array, place: Place) -> None:
        self._candidates, self._trust, self._xp = candidates, place.put(trust[:, None]), place.xp
        self._shares = place.put(np.vstack([pooled, candidates.shares]))
        self._odds = place.put(np.r_[1.0, np.full(len(candidates.shares), OWN_ODDS)][:, None])

    def __call__(self, readings: Readings) -> Trends:
        xp, candidates, batches = self._xp, self._candidates, readings.batches
        weighed, _ = candidates.weigh(readings, self._trust)
        errors, counts, moments = candidates.errors(readings, weighed)
        say, count = counts * weighed.weights, xp.sum(counts, axis=0)

        # A feature leaves the pooled blend as far as its own errors make another candidate more likely.
        misses = xp.tensordot(self._shares, errors, axes=1)
        misses *= misses
        misses *= say
        variance = xp.sum(misses, axis=1) / xp.maximum(count, 1.0) + LEAST_NOISE**2
        belief = self._odds * xp.exp(-0.5 * count * xp.log(variance / xp.min(variance, axis=0)))
        belief /= xp.sum(belief, axis=0)
        shares = xp.unstack(self._shares.mT @ belief)

        means = weighed.total / (weighed.mass + TINY)
        level, own = batches.spread(means), Moments(weighed.weights, weighed.weighted)
        curve, unseen = shares[0] * level, readings.logs + shares[0] * errors[0, ...]
        for i, (window, degree) in enumerate(candidates.fits, 1):
            curve += shares[i] * candidates.windows[window].fit(moments[window], degree, level, own)
            unseen += shares[i] * errors[i, ...]

        reference = xp.sum(weighed.total, axis=0) / (xp.sum(weighed.mass, axis=0) + TINY)
        pull = _pull_together(means - reference, weighed.mass, xp.sum(belief * variance, axis=0))
        curve = readings.held_at_ends(curve - batches.spread(pull))
        return Trends(means - pull, reference, curve, weighed.unseen_level, unseen)


def _pull_together(offsets: Array, mass: Array, noise: Array) -> Array:
    """The part of (batches, k) offsets from the reference that is likely to be the QCs' own noise."""
    xp = namespace(offsets)
    batches = xp.sum(as_floats(mass > 0), axis=0)
    between = xp.sum(mass * offsets * offsets, axis=0) / (xp.sum(mass, axis=0) + TINY)
    between *= batches / xp.maximum(batches - 1.0, 1.0)
    return offsets * noise / (noise + mass * between)
