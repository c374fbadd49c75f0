"""The three ways to go through the samples, each as one cycle over a working table."""

import math
from functools import reduce
from operator import add

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, contiguous, namespace, slices, to_host
from .._backend.context import Context
from .._backend.fusion import elementwise, stack
from .._data.arrays import as_floats
from .._data.matrix import Matrix, store
from .._data.presence import filled
from .._scale.scale import Scale, refuse_negative_values
from .bulk import Bulk, sample_ranges
from .curves import Lowess


class Samples:
    """The (samples, genes) logs as normalized so far, which become the result."""

    def __init__(self, matrix: Matrix, scale: Scale, lowess: Lowess, context: Context) -> None:
        self._matrix = matrix
        self._scale = scale
        self._context = context
        # A host table that fits a GPU twice over, as "affy" needs, stays there through all cycles.
        fits = 16 * matrix.rows * matrix.columns < context.memory / 2
        self.values = matrix.output(
            (matrix.columns, matrix.rows), context, there=fits and isinstance(matrix.view, np.ndarray)
        )
        knots = lowess.knots(matrix.rows)
        curve_bytes = 8 * (24 * matrix.rows + 5 * knots**2)
        self._step = context.batch(curve_bytes, tuning.CYCLIC_BLOCK_CELLS / (matrix.rows + knots**2 / 8))
        self._blocks = slices(matrix.columns, self._step)

        xp = context.xp
        summaries = xp.concat(context.map(self._load, self._blocks, 0.0))
        lows = xp.min(summaries[:, :2], axis=0)
        highs = xp.max(summaries[:, 2:4], axis=0)
        counts = xp.sum(summaries[:, 4:], axis=0)
        low, least, high, most, missing, negative = to_host(xp.concat([lows, highs, counts])).tolist()
        if scale.log_base is None:
            refuse_negative_values(int(negative))
        bulk = Bulk(low, high) if low <= high else Bulk(0.0, 0.0)
        self._factor = bulk.factor
        self._complete = not missing and bulk.fences[0] <= least and most <= bulk.fences[1]
        self._fences = None if self._complete else bulk.fences
        self._lowess = lowess.for_values(bulk.low * bulk.factor, bulk.high * bulk.factor)

        self._varying: Array | None = None
        self._silent: Array | None = None
        constant, value = self._constant_genes()
        if to_host(xp.any(constant)):
            self._varying = ~constant
            # A gene at the floor in every sample was not detected, and has nothing to normalize.
            self._silent = constant & (value <= bulk.low * bulk.factor)

    def _given(self, block: slice) -> Array:
        return contiguous(self._matrix.read(ALL, block, self._context).mT)

    def _load(self, block: slice) -> Array:
        """Store some samples' logs. Return (g, 6): `sample_ranges`, and the missing and negative counts."""
        xp = self._context.xp
        given = self._given(block)
        store(self.values, (block, ALL), self._scale.logs(given))
        logs = self._read(block)  # as rounded in the store
        counts = [
            as_floats(xp.count_nonzero(each, axis=1, keepdims=True))
            for each in _missing_and_negative(logs, given)
        ]
        return xp.concat([sample_ranges(logs), *counts], axis=1)

    def _constant_genes(self) -> tuple[Array, Array]:
        """Return (1, genes) flags for the genes whose several values are all equal, and `_to_fit` of it."""
        xp = self._context.xp

        def summary(block: slice) -> tuple[Array, Array, Array]:
            low, high, ones = _for_extremes(self._to_fit(self._read(block)))
            return xp.min(low, axis=0), xp.max(high, axis=0), xp.sum(ones, axis=0)

        lowest, highest, count = reduce(_joined_extremes, map(summary, self._blocks))
        return ((lowest == highest) & (count > 1))[None, :], lowest[None, :]

    def finished(self) -> Array:
        """The normalized table on the scale of y, with missing values and silent genes as they came."""
        xp = self._context.xp

        def restore(block: slice) -> None:
            logs = self._read(block)
            values = self._scale.values(logs)
            normalized = xp.isfinite(logs)
            if self._scale.log_base is None:
                normalized &= self._matrix.holds_positive(values)
            if self._silent is not None:
                normalized &= ~self._silent
            store(self.values, (block, ALL), xp.where(normalized, values, self._given(block)))

        if self._scale.log_base is None or self._silent is not None or not self._complete:
            self._context.map(restore, self._blocks, 0.0)
        return self.values

    def _read(self, block: slice, table: Array | None = None) -> Array:
        return as_floats(self._context.put((self.values if table is None else table)[block, :]))

    def _to_fit(self, values: Array) -> Array:
        """Values on the scale of the curves. Wild ones have no say in those, and so are not finite."""
        return _on_scale_of_curves(values, self._factor, self._fences)

    def _curves(self, mean: Array, difference: Array) -> Array:
        """The trends of (g, genes) differences against their finite means, on the scale of the curves."""
        present = None if self._complete else self._context.xp.isfinite(difference)
        if self._varying is not None:
            present = self._varying if present is None else present & self._varying
        return self._lowess.fit(mean, difference, present)

    def _pieces(self, count: int) -> list[slice]:
        return slices(count, min(self._step, math.ceil(count / self._context.threads)))

    def fast(self) -> None:
        """Take off each sample its trend against the mean of all."""
        xp = self._context.xp

        def sums(block: slice) -> Array:
            return stack([xp.sum(each, axis=0) for each in _for_mean(self._to_fit(self._read(block)))])

        if self._complete:
            total = reduce(add, (xp.sum(self._to_fit(self._read(block)), axis=0) for block in self._blocks))
            mean = (total / self._matrix.columns)[None, :]
        else:
            total, count = xp.unstack(reduce(add, map(sums, self._blocks)))
            mean = (total / count)[None, :]
            mean = filled(mean, xp.isfinite(mean))

        def normalize(block: slice) -> None:
            values = self._read(block)
            curves = self._curves(mean, _difference_from_mean(mean, values, self._factor, self._fences))
            store(self.values, (block, ALL), _without_trend(values, curves, self._factor))

        self._context.map(normalize, self._pieces(self._matrix.columns))

    def _trend(self, first: Array, second: Array) -> Array:
        """How far each of `second` lies above its partner in `first`, as a curve against their mean."""
        xp, first, second = self._context.xp, self._to_fit(first), self._to_fit(second)
        difference, mean = second - first, 0.5 * (first + second)
        if self._complete:
            return self._curves(mean, difference) / self._factor
        both = xp.isfinite(difference)
        count = xp.maximum(xp.sum(as_floats(both), axis=1, keepdims=True), 1.0)
        half = 0.5 * xp.sum(xp.where(both, difference, 0.0), axis=1, keepdims=True) / count
        # A value whose partner is missing is still normalized, as if the two differed by the usual amount.
        alone = xp.where(xp.isfinite(first), first + half, second - half)
        mean = xp.where(both, mean, alone)
        return self._curves(filled(mean, xp.isfinite(mean)), difference) / self._factor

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


@elementwise
def _missing_and_negative(logs: Array, given: Array) -> tuple[Array, Array]:
    xp = namespace(logs)
    return ~xp.isfinite(logs), (given < 0) & xp.isfinite(given)


@elementwise
def _on_scale_of_curves(values: Array, factor: float, fences: tuple[float, float] | None) -> Array:
    if fences is not None:
        values = namespace(values).where((fences[0] <= values) & (values <= fences[1]), values, math.nan)
    return values * factor


@elementwise
def _difference_from_mean(
    mean: Array, values: Array, factor: float, fences: tuple[float, float] | None
) -> Array:
    return _on_scale_of_curves(values, factor, fences) - mean


@elementwise
def _without_trend(values: Array, curves: Array, factor: float) -> Array:
    return values - curves / factor


@elementwise
def _for_extremes(values: Array) -> tuple[Array, Array, Array]:
    """What to take the minimum, the maximum and the sum of, to pass over gaps and count the rest."""
    xp = namespace(values)
    present = xp.isfinite(values)
    return xp.where(present, values, math.inf), xp.where(present, values, -math.inf), as_floats(present)


def _joined_extremes(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    xp = namespace(one[0])
    return xp.minimum(one[0], other[0]), xp.maximum(one[1], other[1]), one[2] + other[2]


@elementwise
def _for_mean(values: Array) -> tuple[Array, Array]:
    """The terms of the sum, and of the count."""
    xp = namespace(values)
    present = xp.isfinite(values)
    return xp.where(present, values, 0.0), as_floats(present)
