"""The general engine: tiles of the (targets × rows) matrix, in array-API code."""

from collections.abc import Callable, Iterator
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np

from .._backend.arrays import ALL, Array, empty, gather, matmul_into, slices, to_device_of, to_host, unsort
from .engine import Fit, Job
from .kernels import kernel_weights
from .line import line_tiles, line_windows
from .operators import Weighted, moment_matrices, offsets, operator_rows
from .readout import fit_moments
from .solve import pairs
from .space import space_tiles, space_weights, spatial_order
from .tile import Tile, TileSize, Windows, stack

PAIRS_IN_CACHE = 2**19
# Starting a tile costs as much as weighing this many pairs: on the host, on a device, and in a stack there.
HOST_OVERHEAD, DEVICE_OVERHEAD, STACKED_OVERHEAD = 20_000, 3_000_000, 120_000
# The same where a compiled loop does the weighing.
COMPILED_OVERHEAD = 600_000
# Multiplying this many columns by a weight costs as much as working the weight out.
HOST_COLUMNS, DEVICE_COLUMNS = 100, 10_000
# A device's matrix products work on targets in multiples of this.
DEVICE_TARGETS = 64
# Per tile, for one product and, shorter because each wasted row costs more, for moments.
FEWEST_TARGETS = {False: 64, True: 24}
TILES_AT_ONCE = 256


class TiledEngine:
    def __init__(self, job: Job) -> None:
        self._job, self.diagnoses = job, job.diagnostic == "leverage"
        self._at, self._order = job.at, None
        sample, method, context = job.sample, job.method, job.context
        (groups, rows), targets = sample.x[0].shape, job.at[0].shape[1]

        stacks = not context.on_host and method.predictors == groups == 1 and job.columns > 1
        overhead: float = (
            HOST_OVERHEAD if context.on_host else STACKED_OVERHEAD if stacks else DEVICE_OVERHEAD
        )
        overhead = overhead if job.weigher is None else COMPILED_OVERHEAD
        overhead /= 1 + job.columns * job.passes / (HOST_COLUMNS if context.on_host else DEVICE_COLUMNS)
        matrices = len(pairs(method.terms)) if job.own_weights else 0
        # A quarter of the memory each for one tile's temporaries and for what is kept of all tiles.
        bytes_per_pair = 4 * 8 * (6 + 3 * method.predictors + 3 * method.terms + 2 * matrices)
        in_cache = PAIRS_IN_CACHE * max(1, job.columns / 16)
        fewest = FEWEST_TARGETS[job.own_weights] if context.on_host else DEVICE_TARGETS
        self._size = TileSize(context.batch(bytes_per_pair, in_cache), overhead, fewest, context.on_host)
        self._kept: dict[tuple[str, int], Any] = {}
        self._building: dict[tuple[str, int], Lock] = {}

        self._plan: Callable[[], Iterator[Tile]]
        if method.predictors == 1:
            self._windows = line_windows(sample, job.at[0], method, job.at is sample.x)
            tiles = line_tiles(sample, job.at[0], self._windows, self._size)
            if stacks and len(tiles) > 1:
                tiles = stack(tiles, rows, self._size.pairs, DEVICE_OVERHEAD)
            self._plan = tiles.__iter__
        elif groups == 1 and rows * targets > overhead:
            x, at = (np.concatenate([to_host(axis) for axis in points]) for points in (sample.x, job.at))
            order = spatial_order(at)
            self._order = to_device_of(order[None, :], job.at[0])
            self._at = tuple(gather(axis, self._order) for axis in job.at)
            # Planned anew for each pass: all the tiles' lists of rows together may not fit in memory.
            self._plan = lambda: space_tiles(sample, x, at[:, order], method, self._size)
        else:
            self._plan = [
                Tile(part, ALL) for part in slices(targets, self._size.pairs // (groups * rows))
            ].__iter__
        self._room = job.room * context.memory / (context.threads if job.columns == 1 else 1)

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        doubtful = None
        if prior is None and (robust is None or self._job.columns == 1):
            outputs = self._by_operators(y, None if robust is None else robust[..., 0])
        else:
            weights = robust if prior is None else prior if robust is None else prior * robust
            outputs, doubtful = self._by_moments(y, weights)
        if self._order is not None:
            outputs = [unsort(output, self._order) for output in outputs]
        slopes = outputs[1] if self._job.slopes else None
        return Fit(outputs[0], slopes, doubtful, *outputs[1 + self._job.slopes :])

    def _each_tile(self, work: Callable[[Tile], None]) -> None:
        def on_device(tile: Tile) -> None:
            if isinstance(tile.rows, np.ndarray):
                tile = Tile(tile.targets, to_device_of(tile.rows, self._at[0]))
            work(tile)

        tiles = self._plan()
        while some := list(islice(tiles, TILES_AT_ONCE)):
            targets = sum(tile.targets.stop - tile.targets.start for tile in some)
            self._job.context.map(on_device, some, targets / self._at[0].shape[1])

    def _remembered(self, kind: str, tile: Tile, make: Callable[[Tile], Any], matrices: int) -> Any:
        """Keep what later passes or columns will need again, while there is room."""
        key = (kind, tile.targets.start)
        if (made := self._kept.get(key)) is not None:
            return made
        size = 8 * matrices * tile.pairs(*self._job.sample.x[0].shape)
        if self._job.columns * self._job.passes == 1 or size > self._room:
            return make(tile)
        # Threads at different blocks of columns reach a tile together, and one can build it for all.
        with self._building.setdefault(key, Lock()):
            if key not in self._kept:
                self._room -= size
                self._kept[key] = make(tile)
        return self._kept[key]

    def _weigh(self, tile: Tile) -> Weighted:
        sample, method, xp = self._job.sample, self._job.method, self._job.context.xp
        targets, rows = tile.targets, tile.rows
        if tile.stacked:
            indexes = tile.target_index(), rows.starts[:, None] + np.arange(rows.width)
            targets, rows = (to_device_of(index, sample.x[0]) for index in indexes)
        x = tuple(gather(axis, rows) for axis in sample.x)
        at = tuple(gather(axis, targets) for axis in self._at)
        if method.predictors == 1:
            (distance,) = offsets(x, at)
            distance = np.abs(distance, out=distance) if xp is np else xp.abs(distance)
            windows = Windows(*(gather(field, targets) for field in self._windows))
            weights = kernel_weights(method.kernel, distance, *(field[..., None] for field in windows[:3]))
        else:
            real = None if sample.real is None else gather(sample.real, rows)
            weights, windows = (self._job.weigher or space_weights)(sample, x, at, real, method)
        return Weighted(
            weights, x, at, windows, None if sample.weights is None else gather(sample.weights, rows)
        )

    def _by_operators(self, y: Array, robust: Array | None) -> list[Array]:
        """All columns of a geometry have the same weights, so the fit is one linear operator.

        Return the values, then the slopes and the leverages if they are wanted.
        """
        job, xp, shape = self._job, self._job.context.xp, (y.shape[0], self._at[0].shape[1])
        outputs = [empty((*shape, y.shape[2]), y) for _ in range(1 + job.slopes)]
        leverages = [empty((*shape, 1), y)] if self.diagnoses else []

        def build(tile: Tile) -> list[Array]:
            operators = operator_rows(self._weigh(tile), job.method.degree, job.slopes, None, self.diagnoses)
            return [xp.astype(operator, y.dtype, copy=False) for operator in operators]

        def multiply(tile: Tile) -> None:
            operators = self._remembered("operators", tile, build, len(outputs))
            for part, within in tile.parts():
                band = gather(y, part.rows)
                for output, operator in zip(outputs, operators, strict=False):
                    matmul_into(output, (ALL, part.targets, ALL), operator[within], band)
                for output in leverages:
                    output[:, part.targets, :] = operators[-1][(*within[:2], ALL)]

        def fit_one_column(tile: Tile) -> None:
            weighted = self._remembered("weights", tile, self._weigh, 1)
            if robust is not None:
                weighted = weighted._replace(robust=gather(robust, tile.rows))
            band = xp.astype(gather(y, tile.rows), xp.float64, copy=False)
            fits = operator_rows(weighted, job.method.degree, job.slopes, band, self.diagnoses)
            for output, fit in zip(outputs + leverages, fits, strict=True):
                output[:, tile.targets, :] = xp.astype(fit, y.dtype, copy=False)

        self._each_tile(fit_one_column if job.columns == 1 else multiply)
        return outputs + leverages

    def _by_moments(self, y: Array, weights: Array) -> tuple[list[Array], Array | None]:
        """The columns share their windows but not their weights: sum moments by products, then solve."""
        job, terms = self._job, self._job.method.terms
        targets, columns, entries = self._at[0].shape[1], y.shape[2], len(pairs(terms))
        gram, right = empty((entries, targets, columns), y), empty((terms, targets, columns), y)
        factors = empty((1 + job.slopes, terms, targets, 1), y)
        weighted_y = weights * y

        def build(tile: Tile) -> tuple[Array, Array]:
            return moment_matrices(self._weigh(tile), job.method.degree, job.slopes)

        def accumulate(tile: Tile) -> None:
            every_matrix, readouts = self._remembered("moments", tile, build, entries)
            for part, (group, some, band) in tile.parts():
                matrices, index = every_matrix[:, group.start or 0, some, band], (ALL, part.targets, ALL)
                matmul_into(gram, index, matrices, gather(weights, part.rows))
                matmul_into(right, index, matrices[:terms, ...], gather(weighted_y, part.rows))
                factors[(ALL, *index)] = readouts[:, :, group.start or 0, some, None]

        self._each_tile(accumulate)
        return fit_moments(job.method, gram, right, factors)
