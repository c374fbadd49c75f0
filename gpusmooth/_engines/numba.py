"""The engines that run `loops` on the CPU, compiled by numba."""

import math
from functools import partial
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, gather, norm, slices, unrepeated
from .._backend.context import Context
from .._config import settings
from .._local.geometry import Fit, Geometry, Tile
from .._local.kernels import Windows
from .._local.lstsq import WeightedLeastSquares
from .compressed import CompressedOwn
from .hand_over import refit
from .loops.prefix_sums import SCRATCH_WIDTH
from .loops.simd import LANES
from .loops.specialise import Variant
from .matrix import Regress, SmootherMatrix
from .protocol import Blocking, Workload, blocking_for_own_windows, own_windows_seconds
from .running_sums import has_running_sums
from .scalar import ScalarLoops
from .tiles import OwnTiles, SharedTiles, blocking_by_pairs

# Ctrl-C is seen only between calls of a loop, so none takes more than about half a second.
MOST_DIRECT_TARGETS = 250_000
MOST_PREFIX_TARGETS = 4_000_000
MOST_TRACE_PRODUCTS = 2e10


def loops(variant: Variant) -> dict[str, Any]:
    """The entry points by name. numba is imported only now."""
    from .loops.with_numba import compiled

    return compiled(variant)


def as_input(array: Any, dtype: Any = np.float64) -> HostArray:
    """One dtype, layout and flag for every input, since each other combination is another compilation."""
    view = np.ascontiguousarray(unrepeated(array), dtype).view()
    view.flags.writeable = False
    return view


class NumbaLoops(ScalarLoops):
    name = "numba_loops"
    compiler = "numba"

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.device == "cpu" and work.method.predictors == 1

    @staticmethod
    def seconds(work: Workload) -> float:
        kernel = work.method.kernel
        sums_ns = work.window * (tuning.LOOP_PAIR_NS if kernel.polynomial else tuning.LOOP_SLOW_PAIR_NS)
        if has_running_sums(kernel):
            sums_ns = min(sums_ns, tuning.LOOP_PAIR_NS * tuning.PREFIX_SUMS_ROWS * work.rows_per_fit)
        inspect_ns = {"squares": tuning.LOOP_SQUARES_PAIR_NS, "traces": tuning.LOOP_TRACES_PAIR_NS}
        return own_windows_seconds(
            work, tuning.LOOP_TARGET_NS + sums_ns, inspect_ns.get(work.needs or "", 0.0)
        )

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        # The loops hold few arrays, and in larger blocks their threads wait less for each other's Python.
        cells = max(tuning.BLOCK_CELLS, work.longest * work.features // (4 * context.threads))
        return blocking_for_own_windows(work, context, min(cells, 4 * tuning.BLOCK_CELLS))

    def _window_sizes(self) -> tuple[HostArray, HostArray, HostArray]:
        geometry = self.geometry
        counts = as_input(geometry.counts, np.int64)
        return counts, as_input(geometry.neighbors, np.int64), as_input(geometry.bandwidth_factors())

    def run_loops(
        self, variant: Variant, y: Array, robust: Array | None, *, extra: bool
    ) -> tuple[Array, Array]:
        geometry, context, method = self.geometry, self.context, self.geometry.method
        # A robust fit's first pass has weights too, so that it needs no variant of its own.
        weighted = geometry.weights is not None or not method.linear
        prior = np.ones((1, y.shape[1] if weighted else 0)) if geometry.weights is None else geometry.weights
        weights = prior if robust is None else prior * robust
        wide = bool(geometry.neighbors.max() >= tuning.PREFIX_SUMS_ROWS)
        variant = variant._replace(weighted=weighted)
        running = wide and has_running_sums(method.kernel) and not (method.interpolate or variant.squared)
        rows = [as_input(array) for array in (geometry.x[0], y, weights)]
        at, sizes = as_input(geometry.at[0]), self._window_sizes()
        groups, targets = geometry.at[0].shape
        outputs: tuple[HostArray, HostArray] = (
            np.empty((groups, targets)),
            np.empty((groups, targets * extra)),
        )
        step = max(-(-targets // context.threads), tuning.THREAD_TARGETS) if groups == 1 else targets

        compresses = variant.extra in ("slope", "leverage") and not variant.squared
        widest = (
            tuning.LOOP_COMPRESSED_ROWS if compresses and CompressedOwn.supports(self.work) else y.shape[1]
        )

        def fit_part(part: slice) -> HostArray:
            compiled, job = loops(variant), (*rows, *sizes, at, *outputs, part.start, part.stop)
            if running:
                group = min(part.stop - part.start, context.batch(4 * 8 * SCRATCH_WIDTH, math.inf))
                compiled["fit_running"](*job, np.empty((group, SCRATCH_WIDTH)))
            else:
                compiled["fit_direct"](*job, widest)
            finished = np.ones(groups, bool)
            if np.isnan(outputs[0][:, part].min()):
                compiled["fit_singly"](*job, widest, as_input(prior), finished)
            return finished

        parts = slices(targets, min(step, MOST_PREFIX_TARGETS if running else MOST_DIRECT_TARGETS))
        finished = np.all(context.map(fit_part, parts), axis=0)
        if not finished.all():
            values, extras = (output[..., None] for output in outputs)
            fit = Fit(values)
            if extra:
                fit = Fit(values, slopes=extras) if variant.extra == "slope" else Fit(values, leverage=extras)
            left = np.isnan(outputs[0]) & ~finished[:, None]
            refit(self, CompressedOwn, fit, left, y[..., None], None if robust is None else robust[..., None])
        return outputs

    def residual_traces(self) -> tuple[Array, Array]:
        geometry, x = self.geometry, as_input(self.geometry.x[0])
        sum_traces = loops(Variant.of(geometry.method)._replace(weighted=geometry.weights is not None))[
            "sum_traces"
        ]
        inputs = (x, x if geometry.weights is None else as_input(geometry.weights), *self._window_sizes())
        blocks = -(-x.shape[1] // LANES)
        bands, traces = np.empty((blocks, 3), np.int64), np.empty((2, len(geometry.counts)))
        width = int(geometry.neighbors.max() * geometry.method.reach) + 2 * LANES
        while not sum_traces(*inputs, np.empty(blocks * LANES * min(width, x.shape[1])), bands, traces):
            width *= 2  # for ties, or a wide Gaussian
        return traces[0], traces[1]

    def geometries_for_traces(self) -> int:
        return int(MOST_TRACE_PRODUCTS / self.geometry.x[0].shape[1] ** 3)


def _compiled_regression(geometry: Geometry, tile: Tile) -> WeightedLeastSquares:
    """`pipeline.local_regression` for several predictors, with its first three steps in one loop."""
    method, (x, at, prior) = geometry.method, geometry.within(tile)
    (groups, rows), targets = x[0].shape, at[0].shape[1]
    if geometry.present is None:
        counts = np.full(groups, rows)
    else:
        counts = np.count_nonzero(gather(geometry.present, tile.rows), axis=1)
    weights: HostArray = np.empty((groups, targets, rows))
    windows = np.empty((4, groups, targets))
    number = np.empty(1)
    loops(Variant(method.kernel, 0, method.adaptive))["weigh_by_top_k"](
        *map(as_input, (np.array(x), np.array(at), norm(at))),
        as_input(counts, np.int64), as_input(geometry.neighbors, np.int64),
        as_input(geometry.bandwidth_factors()),
        weights, weights.view(np.int64), windows, number, number.view(np.int64),
    )  # fmt: skip
    return WeightedLeastSquares(weights, prior, x, at, Windows(*windows), method.degree, geometry.damped)


class _CompiledTopK(SmootherMatrix):
    compiler = "numba"

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.device == "cpu" and work.method.predictors > 1

    def regress(self) -> Regress:
        return partial(_compiled_regression, self.tiling.geometry)

    def tile_start_pairs(self) -> float:
        return tuning.TOP_K_TILE_START_PAIRS


class NumbaSharedTiles(_CompiledTopK):
    name = "numba_shared_tiles"
    shared = True
    blocking = staticmethod(SharedTiles.blocking)

    @staticmethod
    def seconds(work: Workload) -> float:
        """Only the geometry gets faster, however long the products take. That alone must repay numba."""
        saved = tuning.TOP_K_SAVED_SHARE * SharedTiles.seconds(work._replace(features=0, own_weights=False))
        waiting = tuning.NUMBA_LEAST_SECONDS if settings.get().compiled == "auto" else 0.0
        return SharedTiles.seconds(work) - saved + waiting


class NumbaOwnTiles(_CompiledTopK):
    name = "numba_own_tiles"
    shared = False

    @staticmethod
    def seconds(work: Workload) -> float:
        return (1 - tuning.TOP_K_SAVED_SHARE) * OwnTiles.seconds(work)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        if work.longest**2 >= 2 * tuning.TOP_K_TILE_START_PAIRS:
            return OwnTiles.blocking(work, context)
        return blocking_by_pairs(work, context, work.longest**2, tuning.OWN_TOP_K_BLOCK_PAIRS)
