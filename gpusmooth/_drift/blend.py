"""The default trend: a blend of local polynomials, from flat to flexible, chosen by leaving anchors out."""

from functools import reduce
from operator import add, mul

import numpy as np

from .._backend.arrays import Array, HostArray, column_dots, namespace
from .._backend.context import Context
from .._backend.fusion import elementwise, stack
from .candidates import Candidates, error_variance
from .readings import LEAST_NOISE, Readings, Trends
from .sums import column_counts, column_sums, per_weight
from .windows import Weighted

# The odds, before seeing a feature, that a single candidate suits it better than the pooled blend.
OWN_ODDS = 0.03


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
        weighted, sizes = self._candidates.weigh(readings, prior)
        errors, prediction_weights = self._candidates.errors(readings, weighted)
        posterior, variance = self._posterior(readings, weighted, errors)
        means = per_weight(weighted.total, weighted.mass)
        residuals = _blended_residuals(errors, xp.unstack(self._shares.mT @ posterior))
        if self._candidates.has_qcs:
            move = _pull_of_own_value(errors, prediction_weights, weighted.weights)
        else:
            # A study sample moves only its batch's level, or the curve would follow its biology.
            move = batches.spread(means) - weighted.level.value

        reference = per_weight(column_sums(weighted.total), column_sums(weighted.mass))
        shrinkage = _shrinkage(means - reference, weighted.mass, variance)
        curve = readings.held_at_ends(_curve(move, readings.logs, residuals, batches.spread(shrinkage)))
        return Trends(
            means - shrinkage, reference, curve, readings.logs - weighted.level.value, residuals, sizes
        )

    def _posterior(self, readings: Readings, weighted: Weighted, errors: list[Array]) -> tuple[Array, Array]:
        """The (mixtures, k) probability of each mixture and the errors' (k,) expected variance."""
        xp = namespace(readings.logs)
        score_weights = readings.sides * weighted.weights
        count = column_sums(readings.sides)
        squares = []
        for shares in self._mixtures.tolist():
            used = [i for i, share in enumerate(shares) if share]
            squares.append(
                _squared_misses([errors[i] for i in used], [shares[i] for i in used], score_weights)
            )
        variance = error_variance(stack(squares), count)
        posterior = _likelihood(self._odds, variance, xp.min(variance, axis=0), count)
        posterior /= xp.sum(posterior, axis=0)
        variance = column_dots(posterior, variance)
        if not self._candidates.has_qcs:
            # Samples that are each alone in their batch may differ by their biology alone.
            variance = xp.where(count > 0, variance, 1 / LEAST_NOISE)
        return posterior, variance


def _shrinkage(offsets: Array, mass: Array, noise: Array) -> Array:
    """The part of (batches, k) offsets from the reference that is likely to be (k,) `noise` variance."""
    sums = column_counts(mass > 0), column_sums(mass), column_dots(mass * offsets, offsets)
    return _noise_in_offsets(offsets, mass, noise, *sums)


# The formulas, cell by cell. Most overwrite their first argument.


@elementwise
def _squared_misses(errors: list[Array], shares: list[float], weights: Array) -> Array:
    """Their weighted sum, for a mixture of fits."""
    miss = errors[0] if len(errors) == 1 else reduce(add, map(mul, errors, shares))
    return column_dots(miss * weights, miss)


@elementwise
def _likelihood(odds: Array, variance: Array, least: Array, count: Array) -> Array:
    xp = namespace(variance)
    return odds * xp.exp(-0.5 * count * xp.log(variance / least))


@elementwise
def _blended_residuals(errors: list[Array], shares: tuple[Array, ...]) -> Array:
    """The anchors minus the blend's predictions. Multiplies each of the `errors` by its share, in place."""
    for error, share in zip(errors, shares, strict=True):
        error *= share
    residuals = -errors[0]
    for error in errors[1:]:
        residuals -= error
    return residuals


@elementwise
def _pull_of_own_value(errors: list[Array], prediction_weights: list[Array], weight: Array) -> Array:
    """Seeing a QC moves each prediction towards it, in proportion to their weights."""
    for error, other in zip(errors, prediction_weights, strict=True):
        other += weight
        error /= other
    pull = -errors[0]
    for error in errors[1:]:
        pull -= error
    pull *= weight
    return pull


@elementwise
def _curve(move: Array, logs: Array, residuals: Array, shrinkage: Array) -> Array:
    move += logs
    move -= residuals
    move -= shrinkage
    return move


@elementwise
def _noise_in_offsets(
    offsets: Array, mass: Array, noise: Array, batches: Array, total_mass: Array, squares: Array
) -> Array:
    spread = squares / namespace(mass).maximum(batches - 1.0, 1.0)
    # The variance of the true offsets. This takes the noise off a large spread, and stays positive.
    between = per_weight(spread * spread / (spread + noise) * batches, total_mass)
    return offsets * noise / (noise + mass * between)
