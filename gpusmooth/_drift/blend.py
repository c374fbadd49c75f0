"""The default trend: a blend of local polynomials, from flat to flexible, chosen by leaving anchors out."""

from functools import reduce
from itertools import product
from operator import add

import numpy as np

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.context import Context
from .._data.arrays import as_floats
from .._local.method import Method
from .readings import LEAST_NOISE, TINY, Readings, Trends, robust_scale
from .sequence import Sequence
from .sums import column_sums
from .windows import Weighted, Window

# Full widths at half maximum, in anchors. The last is all but one polynomial through a usual batch.
QC_WIDTHS = (2.0, 5.0, 14.0, 64.0)
SAMPLE_WIDTHS = (16.0, 36.0, 80.0, 256.0)
# Samples often run in short blocks of one group, so those nearer than this do not predict one another
# (h-block cross-validation: Burman, Chow and Nolan 1994).
NEAREST_SAMPLE = 4
# The widest window has many anchors for its slope, and must follow a straight drift exactly.
WIDEST_PRIOR = 1e-6
# How far the sharpest candidate goes beyond the narrowest fit, to undo its flattening of peaks.
SHARPENING = 0.5
# A value further than this many deviations from its neighbours' level loses weight, as the fourth power.
OUTLIER, LEAST_WEIGHT = 2.25, 1e-6
# An anchor at an end of its batch is predicted from one side, and with an error this much larger.
END_ERROR = 2.0
# The odds, before seeing a feature, that a single candidate suits it better than the pooled blend.
OWN_ODDS = 0.03


class Candidates:
    """The fits on offer for one sequence, and how well each predicts the anchors that it has not seen."""

    def __init__(self, sequence: Sequence, method: Method, context: Context) -> None:
        offered = QC_WIDTHS if sequence.has_qcs else SAMPLE_WIDTHS
        nearest = 1 if sequence.has_qcs else NEAREST_SAMPLE
        longest = int(np.diff(sequence.anchor_starts).max())
        widths = [width for width in offered if width != offered[2] or 2 * width < longest]
        # The batch's level is the first fit. Then come these windows, each with its degrees.
        self._fits = []
        for width in widths:
            prior = WIDEST_PRIOR if width == widths[-1] else 1.0
            window = Window(
                sequence, method.kernel, width, method.degree, context, nearest=nearest, prior=prior
            )
            degrees = {0, method.degree} if width == widths[0] else {method.degree}
            self._fits.append((window, sorted(degrees)))
        # An anchor's next neighbours do not judge it. Otherwise two wild ones would vouch for each other,
        # and one that is left out would still choose the weights of those that predict it.
        self._outlier_window = Window(sequence, method.kernel, widths[1], 0, context, nearest=2)
        self.iterations = method.iterations
        self.has_qcs = sequence.has_qcs
        # Each candidate as shares of the fits.
        self.shares = np.eye(1 + sum(len(degrees) for _, degrees in self._fits))
        if sequence.has_qcs:
            narrowest = self.shares[-len(widths)]
            next_wider = self.shares[1 - len(widths)]
            self.shares = np.vstack([self.shares, narrowest + SHARPENING * (narrowest - next_wider)])

    def weigh(self, readings: Readings, prior: Array) -> tuple[Weighted, Array]:
        """Robust (q, k) weights, which are at most the `prior` ones, and the sizes of the errors behind them.

        The errors are in units of each feature's noise, and 0 where an anchor cannot be predicted.
        """
        xp = namespace(prior)
        size = as_floats(readings.accompanied)
        count = column_sums(size)
        unit = xp.maximum(as_floats(readings.inner), size / END_ERROR)
        weighted = Weighted(readings.logs, prior, readings.batches)
        for _ in range(self.iterations):
            size = self._outlier_window.predict(weighted, [0])[0].value
            size -= readings.logs
            size *= unit
            size = xp.abs(size)
            size *= 1.0 / robust_scale(size, count)
            weights = OUTLIER / size
            weights *= weights
            weights *= weights
            weights += LEAST_WEIGHT
            weighted = Weighted(readings.logs, xp.minimum(weights, prior), readings.batches)
        return weighted, size

    def errors(self, readings: Readings, weighted: Weighted) -> tuple[list[Array], list[Array]]:
        """For each fit, the (q, k) errors and weights of its predictions of the anchors left out."""
        errors = [weighted.level.value - readings.logs]
        weights = [weighted.level.weight]
        for window, degrees in self._fits:
            for error, weight in window.predict(weighted, degrees):
                error -= readings.logs
                errors.append(error)
                weights.append(weight)
        return errors, weights

    def error_products(self, readings: Readings, prior: Array) -> Array:
        """The (fits, fits) sums of products of the fits' errors, over these features."""
        xp = namespace(prior)
        weighted, _ = self.weigh(readings, prior)
        errors = xp.stack(self.errors(readings, weighted)[0])
        errors *= xp.sqrt(readings.sides * weighted.weights)
        # Each feature in units of its own least error, so that the noisy ones do not decide.
        least = xp.min(xp.stack([column_dots(error, error) for error in xp.unstack(errors)]), axis=0)
        errors /= xp.sqrt(least / xp.maximum(column_sums(readings.sides), 1.0) + LEAST_NOISE**2)
        flat = xp.reshape(errors, (errors.shape[0], -1))
        return flat @ flat.mT

    def best_mixture(self, products: HostArray) -> HostArray:
        """The shares of the fits with the least error, given their `error_products` on the host.

        This is stacking (Breiman 1996): the candidates' shares are not negative, and sum to 1. Each set of
        non-zero shares is tried.
        """
        products = self.shares @ products @ self.shares.T
        count = len(products)
        # The slight ridge makes candidates that agree share equally, instead of as rounding has it.
        products = products + np.diag(1e-6 * products.diagonal() + LEAST_NOISE)
        used = np.array(list(product((0.0, 1.0), repeat=count))[1:])
        systems = products * used[:, :, None] * used[:, None, :] + np.eye(count) * (1 - used)[:, :, None]
        shares = np.linalg.solve(systems, used[..., None])[..., 0]
        shares /= shares.sum(axis=1, keepdims=True)
        shares = shares[(shares >= 0).all(axis=1)]
        best: HostArray = shares[np.vecdot(shares @ products, shares).argmin()]
        return best @ self.shares


class Blend:
    """Fits readings by the `pooled` shares of the fits, or by a candidate that suits a feature better."""

    def __init__(self, candidates: Candidates, pooled: HostArray, context: Context) -> None:
        self._candidates = candidates
        self._mixtures = np.vstack([pooled, candidates.shares])
        self._shares = context.put(self._mixtures)
        self._odds = context.put(np.r_[1.0, np.full(len(candidates.shares), OWN_ODDS)][:, None])

    def __call__(self, readings: Readings, prior: Array) -> Trends:
        """The curves have a knot at every anchor. `prior` holds the most weight that each value may have."""
        xp = namespace(prior)
        batches = readings.batches
        weighted, _ = self._candidates.weigh(readings, prior)
        errors, prediction_weights = self._candidates.errors(readings, weighted)
        posterior, variance = self._posterior(readings, weighted, errors)
        means = weighted.total / (weighted.mass + TINY)

        # Seeing a QC moves its prediction towards it, in proportion to their weights.
        residuals = xp.zeros_like(prior)
        curve = xp.zeros_like(prior)
        shares = xp.unstack(self._shares.mT @ posterior)
        for error, weight, share in zip(errors, prediction_weights, shares, strict=True):
            error *= share
            residuals -= error
            if self._candidates.has_qcs:
                weight += weighted.weights
                error /= weight
                curve -= error
        if self._candidates.has_qcs:
            curve *= weighted.weights
        else:
            # A study sample moves only its batch's level, or the curve would follow its biology.
            curve = batches.spread(means) - weighted.level.value
        curve += readings.logs
        curve -= residuals

        reference = column_sums(weighted.total) / (column_sums(weighted.mass) + TINY)
        shrinkage = _shrinkage(means - reference, weighted.mass, variance)
        curve -= batches.spread(shrinkage)
        curve = readings.held_at_ends(curve)
        return Trends(means - shrinkage, reference, curve, readings.logs - weighted.level.value, residuals)

    def _posterior(self, readings: Readings, weighted: Weighted, errors: list[Array]) -> tuple[Array, Array]:
        """The (mixtures, k) probability of each mixture and the errors' (k,) expected variance."""
        xp = namespace(readings.logs)
        score_weights = readings.sides * weighted.weights
        count = column_sums(readings.sides)
        misses = (_mixed(errors, shares) for shares in self._mixtures)
        variance = xp.stack([column_dots(miss * score_weights, miss) for miss in misses])
        variance = variance / xp.maximum(count, 1.0) + LEAST_NOISE**2
        posterior = self._odds * xp.exp(-0.5 * count * xp.log(variance / xp.min(variance, axis=0)))
        posterior /= xp.sum(posterior, axis=0)
        variance = xp.sum(posterior * variance, axis=0)
        if not self._candidates.has_qcs:
            # Samples that are each alone in their batch may differ by their biology alone.
            variance = xp.where(count > 0, variance, 1 / LEAST_NOISE)
        return posterior, variance


def _mixed(errors: list[Array], shares: HostArray) -> Array:
    """The errors of a mixture of the fits. Most candidates are one fit, and so cost nothing."""
    parts = zip(errors, shares.tolist(), strict=True)
    return reduce(add, (error if share == 1 else share * error for error, share in parts if share))


def _shrinkage(offsets: Array, mass: Array, noise: Array) -> Array:
    """The part of (batches, k) offsets from the reference that is likely to be (k,) `noise` variance."""
    xp = namespace(offsets)
    batches = xp.sum(as_floats(mass > 0), axis=0)
    spread = xp.sum(mass * offsets * offsets, axis=0) / xp.maximum(batches - 1.0, 1.0)
    # The variance of the true offsets. This takes the noise off a large spread, and stays positive.
    between = spread * spread / (spread + noise) * batches / (xp.sum(mass, axis=0) + TINY)
    return offsets * noise / (noise + mass * between)
