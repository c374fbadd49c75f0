"""Local polynomials that predict each anchor from its neighbours.

Windows count injections, not a feature's own values, so all features share them and every sum is a
matrix product. Sums leave out the anchor at the centre.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, to_host
from .._backend.context import Context
from .._backend.fusion import elementwise
from .._data.arrays import as_floats
from .._local.kernels import Kernel, Windows, kernel_weights
from .._local.ldl import LDL, lower_triangle
from .banded import Banded, Groups
from .sequence import Sequence

# In σ. Weights further out are too small to matter beside the priors below.
GAUSSIAN_REACH = 5
# Weight on the batch's level and on zero slope, against 1 for an anchor, which steadies sparse windows.
LEVEL_PRIOR, SLOPE_PRIOR = 0.01, 0.1


class Prediction(NamedTuple):
    """Of each anchor from its neighbours, as (q, k) arrays."""

    value: Array
    weight: Array  # to how many anchors it is equal in precision


class Weighted:
    """(q, k) logs under one set of weights, with their (batches, k) sums."""

    def __init__(self, logs: Array, weights: Array, batches: Groups) -> None:
        self.weights = weights
        self.products = weights * logs
        self.mass = batches.total(weights)
        self.total = batches.total(self.products)
        self._batches = batches

    @cached_property
    def level(self) -> Prediction:
        """Each anchor's prediction by the mean of the others in its batch."""
        mass, total = self._batches.spread(self.mass + 1e-12), self._batches.spread(self.total)
        return _mean_of_others(total, mass, self.products, self.weights)


@elementwise
def _mean_of_others(total: Array, mass: Array, product: Array, weight: Array) -> Prediction:
    mass -= weight
    total -= product
    total /= mass
    return Prediction(total, mass)


class Window:
    """Sums over each anchor's neighbours in its batch. Weights fall with rank; polynomials are in run order.

    `width` is the full width at half maximum, in anchors. Neighbours fewer than `nearest` anchors away are
    left out. `prior` scales `LEVEL_PRIOR` and `SLOPE_PRIOR`.
    """

    def __init__(
        self,
        sequence: Sequence,
        kernel: Kernel,
        width: float,
        degree: int,
        context: Context,
        *,
        nearest: int = 1,
        prior: float = 1.0,
    ) -> None:
        bandwidth = width / kernel.fwhm
        reach = bandwidth * (1 if kernel.compact else GAUSSIAN_REACH)
        time = sequence.time[sequence.anchors]
        self._prior = prior
        window = Windows(*np.array([0.0, 1 / bandwidth, reach, 0.0]))

        def entries(rows: HostArray, columns: HostArray, inside: HostArray) -> HostArray:
            ranks = np.abs(columns - rows[:, None])
            weights = to_host(kernel_weights(kernel, as_floats(ranks), window))
            weights *= inside & (ranks >= nearest)
            offsets = np.where(weights > 0, time[columns] - time[rows, None], 0.0)
            # In units of the window's typical step between anchors.
            step = np.vecdot(weights, np.abs(offsets)) / np.vecdot(weights, ranks)
            offsets /= np.where(step > 0, step, 1.0)[:, None]
            return np.stack([weights * offsets**power for power in range(2 * degree + 1)])

        numbers = np.arange(len(time))
        low = np.maximum(numbers - int(reach), sequence.anchor_starts[sequence.anchor_batch])
        high = np.minimum(numbers + int(reach) + 1, sequence.anchor_starts[sequence.anchor_batch + 1])
        self._sums = Banded(low, high, entries, context)

    def predict(self, weighted: Weighted, degrees: list[int]) -> list[Prediction]:
        """The local polynomials of `degrees`, drawn towards the batch's level. Any but the last is 0."""
        degree = degrees[-1]
        moments = self._sums.each_times(weighted.weights, 2 * degree + 1)
        right = self._sums.each_times(weighted.products, degree + 1)
        found = _polynomials(moments, right, weighted.level.value, self._prior, len(degrees) > 1)
        return [Prediction(*found[i : i + 2]) for i in range(0, len(found), 2)]


@elementwise
def _polynomials(
    moments: list[Array], right: list[Array], level: Array, prior: float, with_flat: bool
) -> tuple[Array, ...]:
    """The fields of a `Prediction`, after those of degree 0 if `with_flat`. Overwrites the first sums."""
    degree, (mass, *higher), (total, *cross) = len(right) - 1, moments, right
    mass += LEVEL_PRIOR * prior
    total += (LEVEL_PRIOR * prior) * level
    flat = (total / mass, mass) if with_flat else ()
    # With the constant last, its pivot is the weight of the prediction.
    powers, moments = [*range(1, degree + 1), 0], [mass, *higher]
    gram = [moments[powers[i] + powers[j]] for i, j in lower_triangle(degree + 1)]
    for term in range(degree):
        diagonal = lower_triangle(degree + 1).index((term, term))
        gram[diagonal] = gram[diagonal] + SLOPE_PRIOR * prior
    factors = LDL(gram, degree + 1)
    return (*flat, factors.solve([*cross, total], wanted=1)[-1], factors.pivots[-1])
