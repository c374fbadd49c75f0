"""The engines that run `loops` on a GPU, compiled by CuPy's JIT."""

import math
from functools import cache
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, empty, gather, matmul_into, to_host
from .._backend.context import Context
from .._backend.cuda import WARP, cuda_jit, launch
from .._local.geometry import Fit
from .._local.neighbors import SortedSearch
from .compressed import CompressedOwn, gpu_planning_seconds, pairs_in_a_pass
from .hand_over import refit
from .loops import gpu_driver, stable_fit, window
from .loops.specialise import Variant, specialise
from .matrix import SmootherMatrix
from .protocol import Blocking, Workload, blocking_for_own_windows, gpu_own_windows_seconds
from .proxies import Compression
from .scalar import ScalarLoops
from .tiles import SharedTiles, gpu_shared_seconds
from .tiling import Stack, TileSize, bands, stack


@cache
def loops(variant: Variant) -> dict[str, Any]:
    """The kernels by name. Each is compiled, or loaded from CuPy's disk cache, when first launched."""
    import cupy
    from cupyx import jit

    modules = (window, stable_fit, gpu_driver)
    return specialise(
        variant,
        modules,
        lambda function, _: cuda_jit(function),
        cupy,
        JIT=jit,
        UNSIGNED=np.int64,
        abs=cupy.absolute,
    )


class CudaLoops(ScalarLoops):
    """A thread for each feature and target, which sums over its window."""

    name = "cuda_loops"
    compiler = "cupy"

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.device == "cuda" and work.method.predictors == 1

    @staticmethod
    def seconds(work: Workload) -> float:
        fit_ns = tuning.GPU_LOOP_PAIR_NS * work.window
        inspect_ns = {"squares": tuning.GPU_LOOP_SQUARES_PAIR_NS, "traces": tuning.GPU_SQUARES_PAIR_NS}
        return gpu_own_windows_seconds(work, fit_ns, inspect_ns.get(work.needs or "", 0.0))

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        return blocking_for_own_windows(work, context, math.inf)

    def run_loops(
        self, variant: Variant, y: Array, robust: Array | None, *, extra: bool
    ) -> tuple[Array, Array]:
        geometry, (x,), (at,) = self.geometry, self.geometry.x, self.geometry.at
        variant = variant._replace(weighted=geometry.weights is not None or robust is not None)
        weights = prior = (
            self.context.xp.ones_like(x[:1, :]) if geometry.weights is None else geometry.weights
        )
        if robust is not None:
            weights = robust if geometry.weights is None else prior * robust
        values, extras = empty(at.shape, x), empty((at.shape[0], at.shape[1] * extra), x)
        sizes = geometry.counts, geometry.neighbors, geometry.bandwidth_factors()
        threads = tuning.GPU_BLOCK_THREADS
        arrays = (x, y, weights, prior, *sizes, at, values, extras)
        launch(loops(variant)["fit_targets"], -(-values.size // threads), threads, *arrays)
        return values, extras


class CudaCompressed(CompressedOwn):
    """A thread for each target sums its near rows and proxies, so no entry of the matrix is ever stored."""

    name = "cuda_compressed"
    compiler = "cupy"
    _whole: Compression | None = None

    @staticmethod
    def supports(work: Workload) -> bool:
        plain = work.device == "cuda" and work.plain_fit and not work.method.interpolate
        return plain and CompressedOwn.supports(work)

    @staticmethod
    def seconds(work: Workload) -> float:
        pairs = pairs_in_a_pass(work) * work.passes / work.local_fits
        setup = 0.5e-9 * work.passes * tuning.GPU_COMPRESSED_SETUP_NS + gpu_planning_seconds(work)
        return setup + gpu_own_windows_seconds(work, pairs * tuning.GPU_LOOP_PAIR_NS, 0.0)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        if slopes or leverage:
            return super().fit(y, robust, slopes=slopes, leverage=leverage)
        xp, method, threads = self.context.xp, self.geometry.method, tuning.GPU_BLOCK_THREADS
        compression = self._whole = self._whole or self._compress(1, math.inf)
        before, after = compression.kernel_inputs(
            self._by_rows(y), None if robust is None else self._by_rows(robust)
        )
        values = xp.full(compression.shape, math.nan)
        kernel = loops(Variant.of(method)._replace(weighted=True))["fit_on_proxies"]
        for batch in compression.batches:
            lists = batch.places, batch.leaves, xp.stack([batch.sums, batch.cells, batch.sides])
            blocks = -(-len(batch.tiles) * compression.shape[1] // threads)
            launch(kernel, blocks, threads, *before, *lists, *after, values)
        fit = Fit(self._by_targets(values[..., None]))
        refit(self, CompressedOwn, fit, to_host(xp.isnan(fit.values[..., 0])), y, robust)
        return fit


class CudaProducts(SmootherMatrix):
    """Builds a stack of tiles in one CUDA launch, where the array version needs about 70."""

    name = "cuda_products"
    shared = True
    compiler = "cupy"
    blocking = staticmethod(SharedTiles.blocking)
    _stacks: list[Stack] | None = None

    @staticmethod
    def supports(work: Workload) -> bool:
        method = work.method
        return work.device == "cuda" and method.predictors == 1 and work.one_matrix and not method.interpolate

    @staticmethod
    def seconds(work: Workload) -> float:
        return gpu_shared_seconds(work, tuning.GPU_KERNEL_SETUP_NS, tuning.GPU_KERNEL_WEIGHT_NS)

    def _planned_on_the_host(self) -> list[Stack]:
        """This takes no launches, and is done while the GPU is busy reading the first block."""
        geometry = self.geometry
        x = (to_host(geometry.x[0]),)
        on_host = geometry._replace(x=x, at=x if geometry.at is geometry.x else (to_host(geometry.at[0]),))
        pair_products = tuning.GPU_KERNEL_WEIGHT_COLUMNS + self.columns
        size = TileSize(
            self.context.batch(4 * 8, math.inf),
            tuning.GPU_LAUNCH_PRODUCTS / pair_products,
            tuning.GPU_TILE_TARGETS,
        )
        tiles = bands(on_host, SortedSearch(on_host).every_window, size, on_host=False)
        start_pairs = tuning.GPU_LAUNCH_PRODUCTS / tuning.GPU_KERNEL_WEIGHT_COLUMNS
        return stack(tiles, geometry.x[0], size.most_pairs, start_pairs)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        if slopes:
            return super().fit(y, slopes=True, leverage=leverage)
        if self._stacks is None:
            self._stacks = self._planned_on_the_host()
        geometry, (x,), (at,) = self.geometry, self.geometry.x, self.geometry.at
        variant = Variant.of(geometry.method)._replace(weighted=geometry.weights is not None)
        weights = x if geometry.weights is None else geometry.weights
        inputs = x[0], weights[0], geometry.neighbors, geometry.bandwidth_factors(), at[0]
        values = empty((1, at.shape[1], y.shape[2]), y)
        leverages = empty((at.shape[1] * leverage,), x)
        for (targets, rows), parts, _ in self._stacks:
            entries = empty((len(targets), rows.width, targets.shape[1]), y)
            blocks = -(-targets.size // WARP)
            launch(
                loops(variant)["write_entries"],
                blocks,
                WARP,
                *inputs,
                targets,
                rows.starts,
                entries,
                leverages,
            )
            for part, within in parts:
                matmul_into(values, (ALL, part.targets, ALL), entries.mT[within], gather(y, part.rows))
        return Fit(values, leverage=leverages[None, :, None] if leverage else None)
