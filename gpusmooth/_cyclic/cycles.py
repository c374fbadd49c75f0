"""The three ways to go through the samples, each as one cycle over a working table."""

import math
from functools import reduce
from operator import add

import numpy as np

from .._backend.arrays import ALL, Array, contiguous, namespace, slices
from .._backend.context import Context
from .._data.arrays import as_floats
from .._data.matrix import Matrix, store
from .._data.presence import filled
from .curves import Lowess
from .survey import describe, survey

CELLS_IN_CACHE = 2**17


class Samples:
    """The (samples, genes) values as normalized so far, which become the result."""

    def __init__(self, matrix: Matrix, lowess: Lowess, context: Context) -> None:
        self._matrix, self._context = matrix, context
        # A host table that fits a GPU twice over, as "affy" needs, stays there through all cycles.
        fits = 16 * matrix.rows * matrix.columns < context.memory / 2
        self.values = matrix.output(
            (matrix.columns, matrix.rows), context, there=fits and isinstance(matrix.view, np.ndarray)
        )
        knots = lowess.knots(matrix.rows)
        curve_bytes = 8 * (24 * matrix.rows + 5 * knots**2)
        self._step = context.batch(curve_bytes, CELLS_IN_CACHE / (matrix.rows + knots**2 / 8))
        self._blocks = slices(matrix.columns, self._step)

        def copy(block: slice) -> Array:
            values = contiguous(matrix.read(ALL, block, context).mT)
            store(self.values, (block, ALL), values)
            return describe(values)

        bulk, self._complete = survey(context.xp.concat(context.map(copy, self._blocks, 0.0)))
        self._fences, self._scale = bulk.fences, bulk.scale
        self._lowess = lowess.for_values(bulk.low * bulk.scale, bulk.high * bulk.scale)

    def _read(self, block: slice, table: Array | None = None) -> Array:
        return as_floats(self._context.put((self.values if table is None else table)[block, :]))

    def _to_fit(self, values: Array) -> Array:
        """Values on the scale of the curves. Wild ones have no say in those, and so are not finite."""
        if not self._complete:
            lowest, highest = self._fences
            values = self._context.xp.where((lowest <= values) & (values <= highest), values, math.nan)
        return values * self._scale

    def _pieces(self, count: int) -> list[slice]:
        return slices(count, min(self._step, math.ceil(count / self._context.threads)))

    def fast(self) -> None:
        """Take off each sample its trend against the mean of all."""
        xp = self._context.xp

        def sums(block: slice) -> Array:
            values = self._to_fit(self._read(block))
            present = xp.isfinite(values)
            return xp.stack(
                [xp.sum(xp.where(present, values, 0.0), axis=0), xp.sum(as_floats(present), axis=0)]
            )

        total, count = xp.unstack(reduce(add, map(sums, self._blocks)))
        mean = (total / count)[None, :]
        mean = filled(mean, xp.isfinite(mean))

        def normalize(block: slice) -> None:
            values = self._read(block)
            difference = self._to_fit(values) - mean
            trend = self._lowess.fit(mean, difference, None if self._complete else xp.isfinite(difference))
            store(self.values, (block, ALL), values - trend / self._scale)

        self._context.map(normalize, self._pieces(self._matrix.columns))

    def _trend(self, first: Array, second: Array) -> Array:
        """How far each of `second` lies above its partner in `first`, as a curve against their mean."""
        xp, first, second = self._context.xp, self._to_fit(first), self._to_fit(second)
        difference, mean = second - first, 0.5 * (first + second)
        if self._complete:
            return self._lowess.fit(mean, difference, None) / self._scale
        both = xp.isfinite(difference)
        count = xp.maximum(xp.sum(as_floats(both), axis=1, keepdims=True), 1.0)
        half = 0.5 * xp.sum(xp.where(both, difference, 0.0), axis=1, keepdims=True) / count
        # A value whose partner is missing is still normalized, as if the two differed by the usual amount.
        alone = xp.where(xp.isfinite(first), first + half, second - half)
        mean = xp.where(both, mean, alone)
        return self._lowess.fit(filled(mean, xp.isfinite(mean)), difference, both) / self._scale

    def pairs(self) -> None:
        """Move each pair together in turn: (0, 1), (0, 2), ..., (1, 2), ...

        Pairs with the same sum of positions share no sample and wait only for smaller sums, so go at once.
        """
        xp, samples = self._context.xp, self._matrix.columns

        def normalize(sides: tuple[slice, slice]) -> None:
            first, second = self._read(sides[0]), xp.flip(self._read(sides[1]), axis=0)
            half = 0.5 * self._trend(first, contiguous(second))
            store(self.values, (sides[0], ALL), first + half)
            store(self.values, (sides[1], ALL), xp.flip(second - half, axis=0))

        for total in range(1, 2 * samples - 2):
            lowest = max(0, total - samples + 1)
            firsts = [_shifted(piece, lowest) for piece in self._pieces((total + 1) // 2 - lowest)]
            sides = [(i, slice(total + 1 - i.stop, total + 1 - i.start)) for i in firsts]
            self._context.map(normalize, sides, 1 / (2 * samples - 3))

    def affy(self) -> None:
        """Fit every pair to the values as the cycle found them, and move each sample by its average."""
        samples = self._matrix.columns
        before = namespace(self.values).asarray(self.values, copy=True)

        for gap in range(1, samples):
            sides = [(piece, _shifted(piece, gap)) for piece in self._pieces(samples - gap)]
            for turn in slices(len(sides), self._context.threads):
                trends = self._context.map(
                    lambda pair: self._trend(*(self._read(side, before) for side in pair)),
                    sides[turn],
                    (turn.stop - turn.start) / len(sides) / (samples - 1),
                )
                # Two pieces may share a sample, so the threads do not write.
                for (first, second), trend in zip(sides[turn], trends, strict=True):
                    store(self.values, (first, ALL), self._read(first) + trend / samples)
                    store(self.values, (second, ALL), self._read(second) - trend / samples)


def _shifted(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)
