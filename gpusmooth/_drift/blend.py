"""The default trend: a blend of local polynomials, from flat to flexible, chosen by leaving QCs out.

Windows count QC injections, not a feature's own values, so all features share them and every sum is a
matrix product. Sums leave out the QC at the centre; adding it back gives the final fit.
"""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.place import Place
from .._core.kernels import Kernel, kernel_weights
from .._core.method import Method
from .._inputs.arrays import as_floats
from .banded import Banded
from .readings import TINY, Readings, Trends, column_sums
from .sequence import Sequence

# Full widths at half maximum, in QCs. The last is all but one polynomial through a usual batch.
WIDTHS = (2.0, 5.0, 14.0, 64.0)
# In σ. Weights further out are too small to matter beside the priors below.
GAUSSIAN_REACH = 5
# Weight on the batch's level and on zero slope, against 1 for a QC, so that sparse windows stay tame.
LEVEL_PRIOR, SLOPE_PRIOR = 0.01, 0.1
# How far the sharpest candidate goes beyond the narrowest fit, to undo its flattening of peaks.
SHARPENING = 0.5
# A QC further than this many deviations from its neighbours' level loses weight, as the fourth power.
OUTLIER, LEAST_WEIGHT = 2.25, 1e-6
# A QC at an end of its batch is predicted from one side, and with an error this much larger.
END_ERROR = 2.0
# The odds, before seeing a feature, that a single candidate suits it better than the pooled blend.
OWN_ODDS = 0.03
# Log differences below this are rounding.
LEAST_NOISE = 1e-9
# The mean root of a normal variable's size.
MEAN_ROOT = 0.82218


class Prediction(NamedTuple):
    """Of each QC from its neighbours."""

    value: Array
    weight: Array  # how many QCs it is worth


class Window:
    """Sums over each QC's neighbours in its batch. Weights fall with rank; polynomials are in run order.

    Neighbours fewer than `nearest` QCs away are left out.
    """

    def __init__(
        self, sequence: Sequence, kernel: Kernel, width: float, degree: int, place: Place, nearest: int = 1
    ) -> None:
        bandwidth, time = width / kernel.fwhm, sequence.time
        reach = bandwidth * (1 if kernel.compact else GAUSSIAN_REACH)
        # The widest window has many QCs for its slope, and must follow a straight drift exactly.
        self._taming = 1e-6 if width == WIDTHS[-1] else 1.0

        def entries(rows: Array, columns: Array, inside: Array) -> Array:
            ranks, offsets = np.abs(columns - rows[:, None]), time[columns] - time[rows, None]
            weights = kernel_weights(kernel, 1.0 * ranks, 0.0, 1 / bandwidth, reach)
            weights *= inside & (ranks >= nearest)
            offsets = np.where(weights > 0, offsets, 0.0)
            # In units of the window's typical step between QCs.
            step = np.vecdot(weights, np.abs(offsets)) / np.vecdot(weights, ranks)
            offsets /= np.where(step > 0, step, 1.0)[:, None]
            return np.stack([weights * offsets**power for power in range(2 * degree + 1)])

        numbers, starts = np.arange(sequence.qcs), sequence.starts
        low = np.maximum(numbers - int(reach), starts[sequence.batch])
        high = np.minimum(numbers + int(reach) + 1, starts[sequence.batch + 1])
        self._sums = Banded(low, high, entries, place)

    def predict(self, weighed: "Weighed", degrees: list[int]) -> list[Prediction]:
        """The local polynomials of ascending `degrees`, drawn towards the batch's level."""
        highest, level_prior = degrees[-1], LEVEL_PRIOR * self._taming
        xp = namespace(weighed.weights)
        moments = xp.unstack(self._sums.times(weighed.weights, 2 * highest + 1))
        right = list(xp.unstack(self._sums.times(weighed.weighted, highest + 1)))
        gram = {(i, j): moments[i + j] for i in range(highest + 1) for j in range(i, highest + 1)}
        for i in range(highest + 1):
            gram[i, i] = gram[i, i] + (SLOPE_PRIOR * self._taming if i else level_prior)
        right[0] += level_prior * weighed.unseen_level
        # Only the constant is wanted, so the other terms are eliminated from its equation one by one.
        predictions = []
        for term in range(highest + 1):
            later = [0, *range(term + 1, highest + 1)] if term else []
            for i in later:
                factor = gram[min(i, term), max(i, term)] / gram[term, term]
                right[i] = right[i] - factor * right[term]
                for j in later[later.index(i) :]:
                    gram[i, j] = gram[i, j] - factor * gram[min(j, term), max(j, term)]
            if term in degrees:
                predictions.append(Prediction(right[0] / gram[0, 0], gram[0, 0]))
        return predictions


class Weighed:
    """Readings under one set of weights, with their batch levels."""

    def __init__(self, readings: Readings, weights: Array) -> None:
        batches = readings.batches
        self.weights, self.weighted = weights, weights * readings.logs
        self.mass, self.total = batches.total(weights), batches.total(self.weighted)
        self.others = batches.spread(self.mass + 1e-12) - weights
        self.unseen_level = (batches.spread(self.total) - self.weighted) / self.others


class Candidates:
    """The fits on offer for one sequence, and how well each predicts the QCs that it has not seen."""

    def __init__(self, sequence: Sequence, method: Method, place: Place) -> None:
        kernel, degree, longest = method.kernel, method.degree, int(np.diff(sequence.starts).max())
        widths = [width for width in WIDTHS if width in (*WIDTHS[:2], WIDTHS[-1]) or 2 * width < longest]
        # The batch's level is the first fit. Then come these windows, each with its degrees.
        self._fits = [
            (Window(sequence, kernel, width, degree, place), sorted({degree, degree * (width > WIDTHS[0])}))
            for width in widths
        ]
        # A QC's next neighbours do not judge it. Otherwise two wild ones would vouch for each other,
        # and a QC that is left out would still choose the weights of those that predict it.
        self._jury = Window(sequence, kernel, WIDTHS[1], 0, place, nearest=2)
        self.qcs, self.iterations, self._xp = sequence.qcs, method.iterations, place.xp
        single = np.eye(1 + sum(len(degrees) for _, degrees in self._fits))
        narrowest, next_wider = single[-len(widths)], single[1 - len(widths)]
        # Each candidate as shares of the fits.
        self.shares = np.vstack([single, narrowest + SHARPENING * (narrowest - next_wider)])

    def weigh(self, readings: Readings, trust: Array) -> tuple[Weighed, Array]:
        """Robust weights, starting from the (q, 1) `trust` in each injection, and the errors behind them.

        The errors are in units of each feature's noise, and 0 where a QC cannot be predicted.
        """
        xp = self._xp
        judged = as_floats(readings.accompanied)
        count = xp.maximum(column_sums(judged), 1.0)
        unit = xp.maximum(as_floats(readings.inner), judged / END_ERROR)
        start = readings.ones * trust
        weighed, size = Weighed(readings, start), judged
        for _ in range(self.iterations):
            size = xp.abs(readings.logs - self._jury.predict(weighed, [0])[0].value)
            size *= unit
            # A mean of roots resists outliers nearly as a median does, without sorting.
            size *= 1.0 / (xp.square(column_sums(xp.sqrt(size)) / (count * MEAN_ROOT)) + LEAST_NOISE)
            weights = OUTLIER**2 / (size * size)
            weights *= weights
            weights += LEAST_WEIGHT
            weighed = Weighed(readings, xp.minimum(weights, start))
        return weighed, size

    def errors(self, readings: Readings, weighed: Weighed) -> tuple[Array, list[Array]]:
        """The (fits, q, k) errors in predicting each QC without it, and each prediction's weight."""
        predictions = [Prediction(weighed.unseen_level, weighed.others)]
        for window, degrees in self._fits:
            predictions += window.predict(weighed, degrees)
        errors = self._xp.stack([prediction.value for prediction in predictions])
        errors -= readings.logs
        return errors, [prediction.weight for prediction in predictions]


class Blend:
    """Fits readings, given what was learnt from all features: `trust` per QC and `pooled` shares."""

    def __init__(self, candidates: Candidates, trust: Array, pooled: Array, place: Place) -> None:
        self._candidates, self._trust, self._xp = candidates, place.put(trust[:, None]), place.xp
        self._shares = place.put(np.vstack([pooled, candidates.shares]))
        self._odds = place.put(np.r_[1.0, np.full(len(candidates.shares), OWN_ODDS)][:, None])

    def __call__(self, readings: Readings) -> Trends:
        xp, candidates, batches = self._xp, self._candidates, readings.batches
        weighed, _ = candidates.weigh(readings, self._trust)
        errors, worths = candidates.errors(readings, weighed)
        say, count = readings.sides * weighed.weights, column_sums(readings.sides)

        # A feature leaves the pooled blend as far as its own errors make another candidate more likely.
        misses = xp.tensordot(self._shares, errors, axes=1)
        misses *= misses
        misses *= say
        variance = column_sums(misses) / xp.maximum(count, 1.0) + LEAST_NOISE**2
        belief = self._odds * xp.exp(-0.5 * count * xp.log(variance / xp.min(variance, axis=0)))
        belief /= xp.sum(belief, axis=0)
        errors *= (self._shares.mT @ belief)[:, None, :]

        # Seeing a QC moves its prediction towards it, in proportion to their weights.
        residuals = -xp.sum(errors, axis=0)
        for fit, worth in enumerate(worths):
            errors[fit, ...] *= worth / (worth + weighed.weights)
        curve = xp.sum(errors, axis=0)
        curve += readings.logs

        means = weighed.total / (weighed.mass + TINY)
        reference = xp.sum(weighed.total, axis=0) / (xp.sum(weighed.mass, axis=0) + TINY)
        pull = _pull_together(means - reference, weighed.mass, xp.sum(belief * variance, axis=0))
        curve = readings.held_at_ends(curve - batches.spread(pull))
        return Trends(means - pull, reference, curve, readings.logs - weighed.unseen_level, residuals)


def _pull_together(offsets: Array, mass: Array, noise: Array) -> Array:
    """The part of (batches, k) offsets from the reference that is likely to be the QCs' own noise."""
    xp = namespace(offsets)
    batches = xp.sum(as_floats(mass > 0), axis=0)
    spread = xp.sum(mass * offsets * offsets, axis=0) / xp.maximum(batches - 1.0, 1.0)
    # The variance of the true offsets. This takes the noise off a large spread, and stays positive.
    between = spread * spread / (spread + noise) * batches / (xp.sum(mass, axis=0) + TINY)
    return offsets * noise / (noise + mass * between)
