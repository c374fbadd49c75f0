"""Local polynomials that predict each QC from its neighbours.

Windows count QC injections, not a feature's own values, so all features share them and every sum is a
matrix product. Sums leave out the QC at the centre.
"""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.context import Context
from .._local.kernels import Kernel, Windows, kernel_weights
from .._local.ldl import LDL, lower_triangle
from .banded import Banded
from .readings import Batches
from .sequence import Sequence

# Full widths at half maximum, in QCs. The last is all but one polynomial through a usual batch.
WIDTHS = (2.0, 5.0, 14.0, 64.0)
# In σ. Weights further out are too small to matter beside the priors below.
GAUSSIAN_REACH = 5
# Weight on the batch's level and on zero slope, against 1 for a QC, so that sparse windows stay tame.
LEVEL_PRIOR, SLOPE_PRIOR = 0.01, 0.1


class Prediction(NamedTuple):
    """Of each QC from its neighbours."""

    value: Array
    weight: Array  # how many QCs it is worth


class Weighed:
    """(q, k) logs under one set of weights, with their batch levels."""

    def __init__(self, logs: Array, weights: Array, batches: Batches) -> None:
        self.weights, self.weighted = weights, weights * logs
        self.mass, self.total = batches.total(weights), batches.total(self.weighted)
        self.others, self.unseen_level = batches.spread(self.mass + 1e-12), batches.spread(self.total)
        self.others -= weights
        self.unseen_level -= self.weighted
        self.unseen_level /= self.others


class Window:
    """Sums over each QC's neighbours in its batch. Weights fall with rank; polynomials are in run order.

    Neighbours fewer than `nearest` QCs away are left out.
    """

    def __init__(
        self,
        sequence: Sequence,
        kernel: Kernel,
        width: float,
        degree: int,
        context: Context,
        nearest: int = 1,
    ) -> None:
        bandwidth, time = width / kernel.fwhm, sequence.time
        reach = bandwidth * (1 if kernel.compact else GAUSSIAN_REACH)
        # The widest window has many QCs for its slope, and must follow a straight drift exactly.
        self._taming = 1e-6 if width == WIDTHS[-1] else 1.0

        def entries(rows: Array, columns: Array, inside: Array) -> Array:
            ranks, offsets = np.abs(columns - rows[:, None]), time[columns] - time[rows, None]
            weights = kernel_weights(kernel, 1.0 * ranks, Windows(0.0, 1 / bandwidth, reach, 0.0))
            weights *= inside & (ranks >= nearest)
            offsets = np.where(weights > 0, offsets, 0.0)
            # In units of the window's typical step between QCs.
            step = np.vecdot(weights, np.abs(offsets)) / np.vecdot(weights, ranks)
            offsets /= np.where(step > 0, step, 1.0)[:, None]
            return np.stack([weights * offsets**power for power in range(2 * degree + 1)])

        numbers, starts = np.arange(sequence.qcs), sequence.starts
        low = np.maximum(numbers - int(reach), starts[sequence.batch])
        high = np.minimum(numbers + int(reach) + 1, starts[sequence.batch + 1])
        self._sums = Banded(low, high, entries, context)

    def predict(self, weighed: Weighed, degrees: list[int]) -> list[Prediction]:
        """The local polynomials of `degrees`, drawn towards the batch's level. Any but the last is 0."""
        xp, degree, level_prior = namespace(weighed.weights), degrees[-1], LEVEL_PRIOR * self._taming
        moments = list(xp.unstack(self._sums.times(weighed.weights, 2 * degree + 1)))
        right = list(xp.unstack(self._sums.times(weighed.weighted, degree + 1)))
        moments[0] += level_prior
        right[0] += level_prior * weighed.unseen_level
        flat = [Prediction(right[0] / moments[0], moments[0]) for _ in degrees[:-1]]
        # With the constant last, its pivot is the weight of the prediction.
        powers = [*range(1, degree + 1), 0]
        gram = [moments[powers[i] + powers[j]] for i, j in lower_triangle(degree + 1)]
        for term in range(degree):
            diagonal = lower_triangle(degree + 1).index((term, term))
            gram[diagonal] = gram[diagonal] + SLOPE_PRIOR * self._taming
        factors = LDL(gram, degree + 1)
        return [
            *flat,
            Prediction(factors.solve([right[power] for power in powers], wanted=1)[-1], factors.pivots[-1]),
        ]
