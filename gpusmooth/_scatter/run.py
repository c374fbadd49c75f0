"""Smoothing a whole table, block by block: features that can share windows, then the rest."""

import math
from collections.abc import Iterator

import numpy as np

from .._backend.arrays import Array, Index, contiguous, pick, slices, to_host
from .._backend.device import Place, place_for
from .._core.engine import Job
from .._core.method import Method
from .._core.sample import Points, Sample, compact, full_sample, relative
from .._core.smoother import Smoother
from .._core.solve import pairs
from .._core.tiled import TiledEngine
from .._inputs.arrays import as_floats, like
from .._inputs.columns import Columns, Result
from .._inputs.table import Table
from .arrange import Arranged, arrange
from .choose import Work
from .survey import lowest_weight, positive, refuse_negative, survey

MOST_TERMS = 66
# Blocks of this many cells stay in cache through all their passes.
CELLS_IN_CACHE = 2**16
# Matrix products with fewer columns than this spend their time on reading the weights.
FEWEST_COLUMNS = 256


def smooth_table(table: Table, method: Method, span: Array, share: float, device: str) -> Array:
    """Smooth every feature with its `span`. A typical window holds `share` of the rows."""
    if method.terms > MOST_TERMS:
        raise ValueError(
            f"degree {method.degree} in {method.predictors} predictors makes {method.terms} polynomial "
            f"terms, and at most {MOST_TERMS} are supported; lower degree or drop predictors from x"
        )
    work, features = Work(method, table.y.rows, table.targets, share), table.y.count
    seconds = work.own_windows(features).seconds
    if not table.paired:
        seconds = min(seconds, work.shared_seconds(features, table.own_weights))
    with place_for(table.y.array, device, seconds) as place:
        result = Result(table.y, table.axis, table.targets, table.single, place)
        if features and table.targets:
            work = Work(method, table.y.rows, table.targets, share, place.on_host)
            _Run(table, work, span, place, result).smooth()
        finished = result.finished()
    return like(finished, table.y.array)


def _blocks(features: Array, size: int) -> list[Index]:
    """Cut ascending features into blocks, as slices where possible since those need no copy."""
    parts = (features[part] for part in slices(len(features), size))
    return [slice(int(p[0]), int(p[-1]) + 1) if p[-1] - p[0] < len(p) else p for p in parts]


class _Run:
    def __init__(self, table: Table, work: Work, span: Array, place: Place, result: Result) -> None:
        self.table, self.work, self.span, self.place, self.result = table, work, span, place, result
        self.method = work.method
        self.precision = float(np.finfo(np.float32 if table.single else np.float64).eps)
        self.rows = None if table.paired else self._shared_points(table.x)
        self.targets = self.rows
        if table.at is not None:
            self.targets = None if table.own_targets else self._shared_points(table.at)

        xp, usable = place.xp, None
        self.weights = None  # (1, n), in the table's order
        if table.weights is not None and not table.own_weights:
            self.weights = table.weights.read(slice(0, 1), place)[..., 0]
            refuse_negative(float(to_host(lowest_weight(self.weights))))
            usable = positive(self.weights)
        if self.rows is not None and self.rows.known is not None:
            known = xp.all(xp.isfinite(table.x.read(slice(0, table.x.count), place)), axis=2)
            usable = known if usable is None else usable & known
        self.usable = usable
        self.count, self.pattern = survey(table, usable, place)

    def _shared_points(self, columns: Columns) -> Arranged:
        block = columns.read(slice(0, columns.count), self.place)
        return arrange(tuple(contiguous(block[..., i]) for i in range(columns.count)))

    def smooth(self) -> None:
        remaining = np.ones(self.table.y.count, bool)
        for features, gaps_as_weights in () if self.table.paired else self._groups():
            remaining[features] = self._smooth_together(features, gaps_as_weights)
        if remaining.any():
            self._smooth_apart(np.flatnonzero(remaining))

    def _groups(self) -> Iterator[tuple[Array, bool]]:
        """Features that gain by sharing their windows, and whether they differ in their gaps."""
        table, pattern, span = self.table, self.pattern, self.span

        def gain(features: Array, gaps: bool = False) -> bool:
            return self.work.shares_windows(len(features), gaps or table.own_weights, table.y.count)

        features = np.flatnonzero(self.count)
        if not self.method.adaptive:
            # A fixed bandwidth does not move with the gaps, so they are only weights of 0.
            for gaps in (False, True):
                group = features[(pattern[features] != 0) == gaps]
                if group.size and gain(group, gaps):
                    yield group, gaps
        elif pattern.any() or (span != span[0]).any():
            key = pattern[features] ^ span[features].view(np.int64)
            order = np.argsort(key)
            edges = np.flatnonzero(np.concatenate([[True], np.diff(key[order]) != 0, [True]]))
            for i in np.argsort(-np.diff(edges)):
                group = np.sort(features[order[edges[i] : edges[i + 1]]])
                if not (group.size and gain(group)):
                    return
                yield group, False
        elif features.size and gain(features):
            yield features, False

    def _sample(
        self, rows: Arranged, y: Array | None, weights: Array | None, features: Index
    ) -> tuple[Sample, Array]:
        """The present rows of `features`, and their (g, n) places among the arranged `rows`, if any is absent.

        Without arranged (g, n) `y`, one geometry for all the rows that any feature can use.
        """
        xp, span, count = self.place.xp, self.span[features], self.count[features]
        if y is None and self.usable is not None:
            count = np.array([int(to_host(xp.count_nonzero(self.usable)))])
        elif y is None:
            count = np.array([self.table.y.rows])
        shape = (len(count), self.table.y.rows)
        x: Points = rows.points
        if x[0].shape != shape:
            x = tuple(xp.broadcast_to(axis, shape) for axis in x)
        if weights is not None:
            weights = xp.broadcast_to(weights, shape)
        if count.min() == self.table.y.rows:
            return full_sample(x, weights, span, self.method), None
        present = xp.isfinite(x[0] if y is None else y)
        if rows.known is not None:
            present &= rows.known
        if weights is not None:
            present &= positive(weights)
        return compact(x, weights, present, count, span, self.method)

    def _read(self, columns: Columns, features: Index, rows: Arranged) -> Array:
        """A (features, n) block in the arranged order."""
        if rows.order is None or rows.order.shape[0] == 1:
            return contiguous(columns.read(features, self.place, rows.order)[0, ...].mT)
        return pick(columns.read(features, self.place)[0, ...].mT, rows.order)

    def _weights(self, features: Index | None, rows: Arranged) -> Array | None:
        """The arranged weights of `features`, or with None those that all features share."""
        if self.table.weights is not None and self.table.own_weights:
            return None if features is None else self._read(self.table.weights, features, rows)
        if self.weights is None or rows.order is None:
            return self.weights
        return pick(self.weights, rows.order)

    def _write(self, features: Index, values: Array, targets: Arranged) -> None:
        if targets.known is not None:
            values = self.place.xp.where(targets.known[..., None], values, math.nan)
        self.result.write(features, values, targets.order)

    def _smooth_together(self, features: Array, gaps_as_weights: bool) -> Array:
        """Smooth features on one geometry. Return which of them must be smoothed again, apart."""
        table, method, rows, targets, xp = self.table, self.method, self.rows, self.targets, self.place.xp
        assert rows is not None
        assert targets is not None
        first = slice(int(features[0]), int(features[0]) + 1)
        example = None
        if self.pattern[features[0]] and not gaps_as_weights:
            example = self._read(table.y, first, rows)
            if table.own_weights:
                example = xp.where(positive(self._weights(first, rows)), example, math.nan)
        sample, kept = self._sample(rows, example, self._weights(None, rows), first)
        order = rows.order if kept is None else kept if rows.order is None else pick(rows.order, kept)

        own_weights = gaps_as_weights or table.own_weights
        linear = not (own_weights or method.iterations)
        place = self.place.for_work(self.work.shared_seconds(len(features), own_weights))
        smoother = Smoother(Job(sample, targets.points, method, place, len(features), 1), TiledEngine)

        def smooth_block(block: Index) -> Array | None:
            y, prior = table.y.read(block, place, order), None
            if table.weights is not None and table.own_weights:
                prior = table.weights.read(block, place, order)
            if gaps_as_weights:
                present = xp.isfinite(y) if prior is None else xp.isfinite(y) & positive(prior)
                prior = as_floats(present) if prior is None else xp.where(present, prior, 0.0)
                # Any value of the feature's own can stand in for a gap, and keeps its range.
                y = xp.where(present, y, xp.max(xp.where(present, y, -math.inf), axis=1, keepdims=True))
            # One product with the operator is accurate in float32 once centred, and in float64 as it is.
            fit = smoother(
                y if linear else as_floats(y),
                relative(prior),
                self.precision,
                centred=table.single or not linear,
            )
            self._write(block, fit.values, targets)
            return fit.doubtful

        longest = max(table.y.rows, table.targets)
        arrays = 4 if linear else 12 + 2 * (len(pairs(method.terms)) + method.terms)
        # Where the weights cannot be kept, every block works them out again, so blocks are large.
        keeps = 8 * self.work.fits * self.work.window * (1 if linear else 4) < place.memory / 8
        in_cache = (
            max(CELLS_IN_CACHE / longest, FEWEST_COLUMNS / 2) * (2 if linear else 1) if keeps else math.inf
        )
        blocks = _blocks(features, place.batch(2 * 8 * arrays * longest, in_cache))
        doubts = place.map(smooth_block, blocks) if keeps else [smooth_block(block) for block in blocks]
        if all(doubt is None for doubt in doubts):
            return False
        certain = place.put(np.zeros(1, bool))  # a block of one column is refitted as it goes
        return to_host(xp.concat([certain if doubt is None else doubt for doubt in doubts]))

    def _smooth_apart(self, features: Array) -> None:
        table, method, work = self.table, self.method, self.work
        choice = work.own_windows(len(features))
        place = self.place.for_work(choice.seconds)

        def own_points(columns: Columns, block: Index) -> Arranged:
            return arrange((contiguous(columns.read(block, place)[0, ...].mT),))

        def smooth_block(block: Index) -> None:
            rows = self.rows or own_points(table.x, block)
            targets = self.targets or (rows if table.at is None else own_points(table.at, block))
            y = as_floats(self._read(table.y, block, rows))
            sample, kept = self._sample(rows, y, self._weights(block, rows), block)
            if targets is rows and kept is None:
                at = sample.x
            else:
                at = tuple(
                    place.xp.broadcast_to(axis, (y.shape[0], table.targets)) for axis in targets.points
                )
            smoother = Smoother(Job(sample, at, method, place, 1, 1), choice.engine)
            y = y if kept is None else pick(y, kept)
            self._write(block, smoother(y[..., None], None, self.precision).values, targets)

        longest = max(table.y.rows, table.targets)
        size = place.batch(2 * 8 * (24 + 4 * method.predictors) * longest, CELLS_IN_CACHE / longest)
        if choice.engine is TiledEngine:
            # Several predictors are tiled in space for one feature at a time only.
            pairs_each = longest * (work.window if method.predictors == 1 else longest)
            size = min(
                size, place.batch(8 * pairs_each, (2**22 if method.predictors == 1 else 2**18) / pairs_each)
            )
        blocks = _blocks(features, size)
        if len(blocks) >= place.threads and place.batch(8 * 12 * longest, 2) > 1:
            place.map(smooth_block, blocks)
        else:
            for block in blocks:
                smooth_block(block)
