"""Where a step lies between two QCs. A straight line would spread it over all the samples there."""

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, namespace
from .._backend.context import Context
from .._backend.fusion import elementwise
from .banded import Banded, Groups, plain_sum
from .odds import FREEDOM
from .sequence import Sequence
from .sums import per_weight


class StepLocator:
    """Weighs a straight line across each gap between QCs against a step before each of its injections."""

    def __init__(self, sequence: Sequence, context: Context) -> None:
        knots = sequence.knots(sequence.is_qc)
        # A gap holds the injections after one QC, up to and including the next.
        gap = np.cumsum(sequence.is_qc) - sequence.is_qc + sequence.batch
        numbers = np.arange(len(gap))
        self._gaps = Groups(gap, gap[-1] + 1, context)
        first = np.searchsorted(gap, gap)
        self._running = Banded(first, numbers + 1, plain_sum, context, tile_rows=tuning.DRIFT_STEP_TILE_ROWS)
        self._inside = context.put(1.0 * (knots.share > 0)[:, None])
        self._share = context.put(knots.share[:, None])
        self._odds = context.put(1.0 / np.bincount(gap)[gap][:, None])
        self._ends = [
            context.put(knots.before),
            context.put(np.minimum(knots.before + 1, len(knots.batch) - 1)),
        ]

    def _gap_totals(self, values: Array) -> Array:
        return self._gaps.spread(self._gaps.total(values))

    def adjustment(
        self, curve: Array, confirmed: Array, residuals: Array, ones: Array, variance: Array
    ) -> Array:
        """What to add to the (n, k) straight lines through a (q, k) `curve`, next to its `confirmed` QCs.

        The samples, marked by `ones`, have (n, k) `residuals` from those lines, of this (k,) `variance`.
        The result is the posterior mean over the line and all places of the step.
        """
        xp = namespace(curve)
        start, end = (xp.take(curve, ends, axis=0) for ends in self._ends)
        rise = _rise(start, end, self._inside)
        line, change, after = _misfits(residuals, ones, variance, rise, self._share)
        earlier = self._running.times(change)
        likelihood = _likelihood(self._odds, earlier, change, self._gap_totals(after))
        sure = [xp.take(confirmed, ends, axis=0) for ends in self._ends]
        passed, of_steps = self._running.times(likelihood), self._gap_totals(likelihood)
        return _expected_shift(rise, self._share, passed, of_steps, self._gap_totals(line), sure)


@elementwise
def _rise(start: Array, end: Array, inside: Array) -> Array:
    return (end - start) * inside


@elementwise
def _misfits(residuals: Array, ones: Array, variance: Array, rise: Array, share: Array) -> tuple[Array, ...]:
    """A sample's negative log likelihoods, at this `share` of the way between two QCs.

    They are that on the straight line, that before a step minus that after it, and that after it.
    """
    xp = namespace(residuals)

    def misfit(shift: Array | float) -> Array:
        return (FREEDOM + 1) / 2 * ones * xp.log1p(xp.square(residuals - shift) / (FREEDOM * variance))

    low = -share * rise
    line, before, after = misfit(0.0), misfit(low), misfit(low + rise)
    # No account has a smaller misfit than this, so no likelihood overflows.
    least = xp.minimum(line, xp.minimum(before, after))
    return line - least, before - after, after - least


@elementwise
def _likelihood(odds: Array, change_so_far: Array, change: Array, all_after: Array) -> Array:
    """Of a step just before a sample."""
    return odds * namespace(change).exp(change - change_so_far - all_after)


@elementwise
def _expected_shift(
    rise: Array, share: Array, passed: Array, of_steps: Array, line_misfit: Array, confirmed: list[Array]
) -> Array:
    """From the likelihoods of the steps that a sample has `passed`, and of all in its gap."""
    xp = namespace(rise)
    return (
        xp.maximum(*confirmed) * rise * per_weight(passed - share * of_steps, of_steps + xp.exp(-line_misfit))
    )
