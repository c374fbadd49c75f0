"""Where a step lies between two QCs. A straight line would spread it over all the samples there."""

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, namespace
from .._backend.context import Context
from .banded import Banded, Groups, plain_sum
from .readings import TINY
from .sequence import Sequence
from .witnesses import FREEDOM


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
        rise = (end - start) * self._inside
        # How far a step's two levels lie from the line.
        low = -self._share * rise
        high = low + rise

        def misfit(shift: Array | float) -> Array:
            return (FREEDOM + 1) / 2 * ones * xp.log1p(xp.square(residuals - shift) / (FREEDOM * variance))

        line, before, after = misfit(0.0), misfit(low), misfit(high)
        # No account has a smaller misfit than this, so no likelihood overflows.
        least = xp.minimum(line, xp.minimum(before, after))
        change = before - after
        earlier = self._running.times(change) - change
        likelihood = self._odds * xp.exp(-earlier - self._gap_totals(after - least))
        of_steps = self._gap_totals(likelihood)
        total = of_steps + xp.exp(-self._gap_totals(line - least)) + TINY
        passed = self._running.times(likelihood)
        sure = xp.maximum(*(xp.take(confirmed, ends, axis=0) for ends in self._ends))
        return sure * (low * of_steps + rise * passed) / total
