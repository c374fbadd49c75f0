"""The polynomials that a blend is made of, from flat to flexible, and their errors on anchors left out."""

from itertools import product

import numpy as np

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.context import Context
from .._backend.fusion import elementwise, stack
from .._data.arrays import as_floats
from .._local.method import Method
from .readings import LEAST_NOISE, Readings, robust_scale
from .sequence import Sequence
from .sums import column_counts, column_sums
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
        count = column_counts(readings.accompanied)
        size, unit = _ones_and_units(readings.accompanied, readings.inner)
        weighted = Weighted(readings.logs, prior, readings.batches)
        for _ in range(self.iterations):
            size = _error_size(self._outlier_window.predict(weighted, [0])[0].value, readings.logs, unit)
            size, weights = _outlier_weights(size, robust_scale(size, count), prior)
            weighted = Weighted(readings.logs, weights, readings.batches)
        return weighted, size

    def errors(self, readings: Readings, weighted: Weighted) -> tuple[list[Array], list[Array]]:
        """For each fit, the (q, k) errors and weights of its predictions of the anchors left out."""
        predictions = [each for window, degrees in self._fits for each in window.predict(weighted, degrees)]
        errors = _errors(readings.logs, weighted.level.value, [each.value for each in predictions])
        return list(errors), [weighted.level.weight, *(each.weight for each in predictions)]

    def error_products(self, readings: Readings, prior: Array) -> Array:
        """The (fits, fits) sums of products of the fits' errors, over these features."""
        xp = namespace(prior)
        weighted, _ = self.weigh(readings, prior)
        errors = stack(self.errors(readings, weighted)[0])
        errors *= xp.sqrt(readings.sides * weighted.weights)
        # Each feature in units of its own least error, so that the noisy ones do not decide.
        least = xp.min(column_dots(errors, errors), axis=0)
        errors /= xp.sqrt(error_variance(least, column_sums(readings.sides)))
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


@elementwise
def _ones_and_units(accompanied: Array, inner: Array) -> tuple[Array, Array]:
    """1 where an anchor can be predicted, and the factor on its error."""
    ones = as_floats(accompanied)
    return ones, namespace(ones).maximum(as_floats(inner), ones / END_ERROR)


@elementwise
def _error_size(prediction: Array, logs: Array, unit: Array) -> Array:
    prediction -= logs
    prediction *= unit
    return namespace(logs).abs(prediction)


@elementwise
def _outlier_weights(size: Array, scale: Array, prior: Array) -> tuple[Array, Array]:
    """The size in units of the `scale`, and the weight."""
    size *= 1.0 / scale
    weights = OUTLIER / size
    weights *= weights
    weights *= weights
    weights += LEAST_WEIGHT
    return size, namespace(size).minimum(weights, prior)


@elementwise
def _errors(logs: Array, level: Array, predictions: list[Array]) -> tuple[Array, ...]:
    """Of the `level`, and then of the `predictions`, which are overwritten."""
    for prediction in predictions:
        prediction -= logs
    return level - logs, *predictions


@elementwise
def error_variance(squares: Array, count: Array) -> Array:
    return squares / namespace(count).maximum(count, 1.0) + LEAST_NOISE**2
