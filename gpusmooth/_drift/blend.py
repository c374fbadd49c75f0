"""The default trend: a blend of local polynomials, from flat to flexible, chosen by leaving QCs out."""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from .._backend.arrays import ALL, Array, namespace
from .._backend.context import Context
from .._data.arrays import as_floats
from .._local.method import Method
from .readings import LEAST_NOISE, TINY, Readings, Trends, robust_scale
from .sequence import Sequence
from .strays import Jumps, Runs
from .sums import column_dots, column_sums
from .windows import WIDTHS, Weighed, Window

# How far the sharpest candidate goes beyond the narrowest fit, to undo its flattening of peaks.
SHARPENING = 0.5
# A QC further than this many deviations from its neighbours' level loses weight, as the fourth power.
OUTLIER, LEAST_WEIGHT = 2.25, 1e-6
# What a QC in a stray run keeps. Much less would be lost in the rounding of its batch's sums.
STRAY_WEIGHT = 1e-4
# A QC at an end of its batch is predicted from one side, and with an error this much larger.
END_ERROR = 2.0
# The odds, before seeing a feature, that a single candidate suits it better than the pooled blend.
OWN_ODDS = 0.03


class Knowledge(NamedTuple):
    """What the features tell together about the QC injections."""

    trust: Array  # (q, 1) on the place: the most weight that each may have
    steps: bool  # whether jumps tend to last, so that one near an end of a batch is likely to be real


class Candidates:
    """The fits on offer for one sequence, and how well each predicts the QCs that it has not seen."""

    def __init__(self, sequence: Sequence, method: Method, context: Context) -> None:
        kernel, degree, longest = method.kernel, method.degree, int(np.diff(sequence.starts).max())
        widths = [width for width in WIDTHS if width in (*WIDTHS[:2], WIDTHS[-1]) or 2 * width < longest]
        # The batch's level is the first fit. Then come these windows, each with its degrees.
        self._fits = [
            (Window(sequence, kernel, width, degree, context), sorted({degree, degree * (width > WIDTHS[0])}))
            for width in widths
        ]
        # A QC's next neighbours do not judge it. Otherwise two wild ones would vouch for each other,
        # and a QC that is left out would still choose the weights of those that predict it.
        self._jury = Window(sequence, kernel, WIDTHS[1], 0, context, nearest=2)
        self.runs, self._context, self._xp = Runs(sequence, context), context, context.xp
        self.qcs, self.batches, self.iterations = sequence.qcs, sequence.batches, method.iterations
        single = np.eye(1 + sum(len(degrees) for _, degrees in self._fits))
        narrowest, next_wider = single[-len(widths)], single[1 - len(widths)]
        # Each candidate as shares of the fits.
        self.shares = np.vstack([single, narrowest + SHARPENING * (narrowest - next_wider)])

    def start(self, readings: Readings, known: Knowledge) -> Array:
        """The weights before any refit: the trust in each injection, and next to none in a stray run."""
        xp, logs, start = self._xp, readings.logs, readings.ones * known.trust
        if not (self.iterations and self.runs.lengths):
            return start
        jumps = self.runs.jumps(readings)
        # Few features have any jump, but on a device it would take a wait to learn which.
        some = np.flatnonzero((jumps.up | jumps.down).any(axis=0)) if self._context.on_host else ALL
        jumps, logs, weights = Jumps(*(part[..., some] for part in jumps)), logs[:, some], start[:, some]
        runs, alone = self.runs.cut_off(jumps, readings.present[:, some], at_ends=not known.steps)
        # Good QCs between two wild ones are a run too, so the other QCs decide.
        others = Weighed(logs, xp.where(runs | alone, 0.0, weights), readings.batches)
        strays = runs & (xp.abs(logs - self._jury.predict(others, [0])[0].value) > jumps.limit)
        start[:, some] = xp.where(strays, STRAY_WEIGHT * weights, weights)
        return start

    def weigh(self, readings: Readings, start: Array) -> tuple[Weighed, Array]:
        """Robust weights, which are at most those at the `start`, and the errors behind them.

        The errors are in units of each feature's noise, and 0 where a QC cannot be predicted.
        """
        xp, judged = self._xp, as_floats(readings.accompanied)
        count, unit = column_sums(judged), xp.maximum(as_floats(readings.inner), judged / END_ERROR)
        weighed, size = Weighed(readings.logs, start, readings.batches), judged
        for _ in range(self.iterations):
            size = self._jury.predict(weighed, [0])[0].value
            size -= readings.logs
            size *= unit
            size = xp.abs(size)
            size *= 1.0 / robust_scale(size, count)
            weights = OUTLIER / size
            weights *= weights
            weights *= weights
            weights += LEAST_WEIGHT
            weighed = Weighed(readings.logs, xp.minimum(weights, start), readings.batches)
        return weighed, size

    def errors(self, readings: Readings, weighed: Weighed) -> tuple[list[Array], list[Array]]:
        """For each fit, its errors in predicting each QC without it, and the weights of those predictions."""
        errors, worths = [weighed.unseen_level - readings.logs], [weighed.others]
        for window, degrees in self._fits:
            for error, worth in window.predict(weighed, degrees):
                error -= readings.logs
                errors.append(error)
                worths.append(worth)
        return errors, worths


class Blend:
    """Fits readings, given what is `known` of the injections and the `pooled` shares of the fits."""

    def __init__(self, candidates: Candidates, known: Knowledge, pooled: Array, context: Context) -> None:
        self._candidates, self._known, self._xp = candidates, known, context.xp
        self._mixtures = np.vstack([pooled, candidates.shares])
        self._shares = context.put(self._mixtures)
        self._odds = context.put(np.r_[1.0, np.full(len(candidates.shares), OWN_ODDS)][:, None])

    def __call__(self, readings: Readings) -> Trends:
        xp, candidates, batches = self._xp, self._candidates, readings.batches
        weighed, _ = candidates.weigh(readings, candidates.start(readings, self._known))
        errors, worths = candidates.errors(readings, weighed)
        say, count = readings.sides * weighed.weights, column_sums(readings.sides)

        # A feature leaves the pooled blend as far as its own errors make another candidate more likely.
        misses = (_mixed(errors, shares) for shares in self._mixtures)
        variance = xp.stack([column_dots(miss * say, miss) for miss in misses])
        variance = variance / xp.maximum(count, 1.0) + LEAST_NOISE**2
        belief = self._odds * xp.exp(-0.5 * count * xp.log(variance / xp.min(variance, axis=0)))
        belief /= xp.sum(belief, axis=0)

        # Seeing a QC moves its prediction towards it, in proportion to their weights.
        residuals, curve = xp.zeros_like(say), xp.zeros_like(say)
        for error, worth, share in zip(errors, worths, xp.unstack(self._shares.mT @ belief), strict=True):
            error *= share
            residuals -= error
            worth += weighed.weights
            error /= worth
            curve -= error
        curve *= weighed.weights
        curve += readings.logs
        curve -= residuals

        means = weighed.total / (weighed.mass + TINY)
        reference = xp.sum(weighed.total, axis=0) / (xp.sum(weighed.mass, axis=0) + TINY)
        pull = _pull_together(means - reference, weighed.mass, xp.sum(belief * variance, axis=0))
        curve -= batches.spread(pull)
        curve = readings.held_at_ends(curve)
        return Trends(means - pull, reference, curve, readings.logs - weighed.unseen_level, residuals)


def _mixed(errors: list[Array], shares: Array) -> Array:
    """The errors of a mixture of the fits. Most candidates are one fit, and so cost nothing."""
    parts = zip(errors, shares.tolist(), strict=True)
    return reduce(add, (error if share == 1 else share * error for error, share in parts if share))


def _pull_together(offsets: Array, mass: Array, noise: Array) -> Array:
    """The part of (batches, k) offsets from the reference that is likely to be the QCs' own noise."""
    xp = namespace(offsets)
    batches = xp.sum(as_floats(mass > 0), axis=0)
    spread = xp.sum(mass * offsets * offsets, axis=0) / xp.maximum(batches - 1.0, 1.0)
    # The variance of the true offsets. This takes the noise off a large spread, and stays positive.
    between = spread * spread / (spread + noise) * batches / (xp.sum(mass, axis=0) + TINY)
    return offsets * noise / (noise + mass * between)
