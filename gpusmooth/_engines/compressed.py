"""The smoother matrix of wide windows in one predictor, compressed to about 200 entries for each target.

Each tile multiplies its near rows and the far sums of `proxies`, so time is linear in rows × features.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import (
    Array,
    HostArray,
    contiguous,
    dot,
    empty,
    namespace,
    put_rows,
    slices,
    take_rows,
    to_host,
)
from .._backend.context import Context
from .._backend.fusion import elementwise, stack
from .._config import host_memory
from .._local.damping import may_need_damping
from .._local.geometry import Fit
from .._local.lstsq import WeightedLeastSquares
from .._local.method import RareOption
from .._local.smoother import either
from .hand_over import Outputs, hand_over, refit
from .matrix import SmootherMatrix
from .power_sums import LEAST_SHARE, for_own_weights, influences, least_pivots, solve_for_columns
from .protocol import (
    Blocking,
    Engine,
    Workload,
    blocking_for_own_windows,
    gpu_own_windows_seconds,
    own_windows_seconds,
)
from .proxies import Batch, Compression, Points, is_rimless, leaf_rows, proxy_count, tile_targets
from .tiles import OwnTiles, SharedTiles, products_in_a_pass


class Weights(NamedTuple):
    """The prior weights of a matrix, perhaps times one column's robust ones."""

    robust: Array | None  # (rows,)
    far: Array  # (sums, proxies)


class Moments(NamedTuple):
    """The normal equations of a batch, in powers of x over the reach."""

    powers: Array  # (b, 2·degree + 1, r)
    at: Array  # (b, t)
    unit: Array  # (b, 1): d at / dx
    sums: list[Array]  # (b, t) for each power
    least: list[Array]  # (b, t) for each pivot: below this it is not to be trusted


class Entries(NamedTuple):
    """A batch's part of L. Far entries multiply sums that hold the weights already."""

    matrices: Array  # (b, outputs·t, r): for the values, and then perhaps for the slopes
    leverage: Array  # (b, t)
    near: int
    unsound: HostArray  # (b, t): the targets that need their true rows


class CompressedMatrix(SmootherMatrix):
    """Falls back on the true rows of `SmootherMatrix` for the few targets whose sums cancel too much."""

    options: ClassVar[tuple[RareOption, ...]] = ("min_bandwidth",)
    kept_share = 0.5

    @staticmethod
    def supports(work: Workload) -> bool:
        method = work.method
        return method.on_a_line and proxy_count(method.kernel, method.degree) is not None

    def _compression(self, power: int = 1) -> Compression:
        """For the entries of L, or for that power of them."""
        pair_bytes = 4 * 8 * (6 + 3 * self.geometry.method.terms)
        pairs = self.context.batch(pair_bytes, tuning.BATCH_PAIRS)
        return self._keep("compression", power, 0, partial(self._compress, power, pairs))

    def _compress(self, power: int, pairs: float) -> Compression:
        geometry, method = self.geometry, self.geometry.method
        proxies = proxy_count(method.kernel, method.degree, power)
        assert proxies is not None
        rimless = is_rimless(method, weighted=geometry.weights is not None)
        return Compression(
            geometry, self.context, proxies, leaf_rows(proxies, self.work.window * rimless), pairs
        )

    def _weights(self, compression: Compression, robust: Array | None = None) -> Weights:
        xp = self.context.xp

        def make(factors: Array) -> Array:
            return compression.far_sums(xp.reshape(factors, (-1, 1)), self._keep)[..., 0]

        if robust is not None:
            return Weights(xp.reshape(robust, (-1,)), make(robust))
        far = self._keep("weights", compression.proxies, 0, lambda: make(xp.ones_like(self.geometry.x[0])))
        return Weights(None, far)

    # A batch's least squares

    def _point_weights(self, compression: Compression, weights: Weights, batch: Batch) -> tuple[Array, Array]:
        """The (b, r) weights of rows and proxies; and for each far one, the mean size of those in its sum."""
        xp, near = self.context.xp, compression.near_weights(batch)
        if weights.robust is not None:
            near = near * take_rows(weights.robust, compression.near_rows(batch))
        far = take_rows(weights.far, batch.sums)
        sizes = xp.broadcast_to(xp.mean(xp.abs(far), axis=-1, keepdims=True), far.shape)
        far, sizes = (xp.reshape(array, (near.shape[0], -1)) for array in (far, sizes))
        return xp.concat([near, far], axis=1), sizes

    def _moments(self, points: Points, weights: Array, sizes: Array) -> Moments:
        xp, terms, near = self.context.xp, self.geometry.method.terms, points.near
        reach = xp.max(points.windows.reach, axis=1, keepdims=True)
        unit = _inverse_or_zero(reach)
        powers = [xp.ones_like(points.x), points.x * unit]
        while len(powers) < 2 * terms - 1:
            powers.append(powers[-1] * powers[1])
        stacked = stack(powers[: 2 * terms - 1], axis=1)
        sums = (stacked * weights[:, None, :]) @ points.kernel_weights.mT
        added = (stacked[:, ::2, near:] * sizes[:, None, :]) @ xp.abs(points.kernel_weights[..., near:]).mT
        least = least_pivots(added, sums[:, ::2, :])
        return Moments(
            stacked, points.at * unit, unit, list(xp.unstack(sums, axis=1)), list(xp.unstack(least, axis=1))
        )

    def _entries(self, compression: Compression, weights: Weights, batch: Batch, *, slopes: bool) -> Entries:
        """From the normal equations or, if any is unsound, from Gram-Schmidt on the points."""
        xp, points = self.context.xp, compression.points(batch)
        point_weights, sizes = self._point_weights(compression, weights, batch)
        moments = self._moments(points, point_weights, sizes)
        terms, near = self.geometry.method.terms, points.near
        sound, leverage, *solutions = influences(
            moments.sums, moments.least, moments.at, moments.unit, slopes
        )
        if to_host(xp.all(sound)):
            by_output = [stack(solutions[i : i + terms], axis=-1) for i in range(0, len(solutions), terms)]
            polynomials = stack(by_output, axis=1) @ moments.powers[:, None, :terms, :]
        else:
            polynomials, leverage, sound = self._by_gram_schmidt(points, point_weights, sizes, slopes=slopes)
        if self.geometry.damped:
            sound &= ~may_need_damping(leverage, moments.sums[0])
        polynomials *= points.kernel_weights[:, None, ...]
        polynomials[..., :near] *= point_weights[:, None, None, :near]
        matrices = xp.reshape(polynomials, (len(batch.tiles), -1, polynomials.shape[-1]))
        return Entries(matrices, leverage, near, ~to_host(sound))

    def _by_gram_schmidt(
        self, points: Points, weights: Array, sizes: Array, *, slopes: bool
    ) -> tuple[Array, Array, Array]:
        """The (b, outputs, t, r) polynomials that multiply the weights, the leverage, and where sound."""
        xp, kernel, near = self.context.xp, points.kernel_weights, points.near
        # A proxy may happen to have no weight, and yet a share of the weighted values.
        weights = xp.concat([weights[:, :near], weights[:, near:] + 1e-100 * sizes], axis=1)
        degree = self.geometry.method.degree
        regression = WeightedLeastSquares(kernel, weights, (points.x,), (points.at,), points.windows, degree)
        basis = regression.basis(slopes=slopes)
        total = xp.sum(kernel * weights[:, None, :], axis=-1)
        readouts = basis.at_target / total[..., None, None]
        polynomials = readouts @ xp.permute_dims(basis.at_rows, (1, 2, 0, 3))
        added = dot(basis.at_rows[..., near:] ** 2, xp.abs(kernel[..., near:]) * sizes[:, None, :])
        sound = xp.all(LEAST_SHARE * added < total, axis=0)
        for kept in basis.kept:
            sound &= kept[..., 0]
        leverage = dot(readouts[..., 0, :], basis.at_target[..., 0, :])
        return xp.permute_dims(polynomials, (0, 2, 1, 3)), leverage, sound

    # Products

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        if prior is not None or (robust is not None and self.columns > 1):
            return self._fit_with_own_weights(y, robust, prior, slopes=slopes)
        xp, compression = self.context.xp, self._compression()
        weights, (tiles, targets) = self._weights(compression, robust), compression.shape
        values = self._by_rows(y)
        sums = compression.far_sums(values if robust is None else values * self._by_rows(robust), self._keep)
        out = empty((tiles, (1 + slopes) * targets, y.shape[2]), values)
        leverages, unsound = empty((tiles, targets, 1), values), np.ones((tiles, targets), bool)

        def multiply(batch: Batch) -> None:
            make = partial(self._entries, compression, weights, batch, slopes=slopes)
            size = 8 * (1 + slopes) * batch.pairs
            entries = self._keep(f"entries {slopes}", batch.number, size, make) if robust is None else make()
            for part, product in self._products(compression, batch, entries.near, values, sums):
                put_rows(out, batch.places[part], product(entries.matrices[part, ...]))
            if leverage:
                put_rows(leverages, batch.places, entries.leverage[..., None])
            unsound[batch.tiles] = entries.unsound

        self.context.map(multiply, compression.batches)
        slope_values = out[:, targets:, :] if slopes else None
        fit = Fit(out[:, :targets, :], slope_values, leverages if leverage else None).map(self._by_targets)
        refit(self, self._on_true_rows, fit, self._each_target(unsound), self._by_geometry(values), robust)
        return fit.map(lambda array: xp.astype(array, y.dtype, copy=False))

    def _products(
        self, compression: Compression, batch: Batch, near: int, values: Array, sums: Array
    ) -> Iterator[tuple[slice, Callable[[Array], Array]]]:
        """Parts of a batch that stay in cache, each with the product for its (b, ·, r) matrices."""
        xp, rows, columns = self.context.xp, compression.near_rows(batch), values.shape[1]
        cells = columns * batch.pairs / (len(batch.tiles) * compression.shape[1])
        for part in slices(
            len(batch.tiles), self.context.batch(8 * 16 * cells, tuning.GATHERED_CELLS / cells)
        ):

            def product(matrices: Array, part: slice = part) -> Array:
                far = xp.reshape(take_rows(sums, batch.sums[part, :]), (matrices.shape[0], -1, columns))
                total = matrices[..., near:] @ far
                if near:
                    total += matrices[..., :near] @ take_rows(values, rows[part, :])
                return total

            yield part, product

    def _fit_with_own_weights(
        self, y: Array, robust: Array | None, prior: Array | None, *, slopes: bool
    ) -> Fit:
        """Every column's moments are products with the same matrices, as in `moments`."""
        xp, compression, method = self.context.xp, self._compression(), self.geometry.method
        factors = [self._by_rows(array) for array in (prior, robust) if array is not None]
        own = factors[0] if len(factors) == 1 else factors[0] * factors[1]
        weighted = own * self._by_rows(y)
        inputs = [(array, compression.far_sums(array, self._keep)) for array in (own, weighted)]
        weights, (tiles, targets), terms = self._weights(compression), compression.shape, method.terms
        outputs = [empty((tiles, targets, y.shape[2]), own) for _ in range(1 + slopes)]
        unsound = np.ones((tiles, targets), bool)
        solve = partial(solve_for_columns, terms, 1 + slopes, self.geometry.damped is not None)

        def prepare(batch: Batch) -> tuple[Array, int, Moments, Array, HostArray]:
            points = compression.points(batch)
            point_weights, sizes = self._point_weights(compression, weights, batch)
            moments = self._moments(points, point_weights, sizes)
            fixed_gaussian = not (method.adaptive or method.kernel.compact)
            sound, *least = for_own_weights(moments.sums, moments.least, fixed_gaussian)
            kernel = points.kernel_weights
            kernel[..., : points.near] *= point_weights[:, None, : points.near]
            return kernel, points.near, moments._replace(least=least), sound, ~to_host(sound)

        def fit_batch(batch: Batch) -> Array:
            made = self._keep("moments", batch.number, 8 * batch.pairs, partial(prepare, batch))
            kernel, near, moments, sound, unsound[batch.tiles] = made
            parts = (self._products(compression, batch, near, *pair) for pair in inputs)
            doubts = []
            for (part, times_weights), (_, times_values) in zip(*parts, strict=True):
                matrices = kernel[part, None, ...] * moments.powers[part, :, None, :]
                matrices = xp.reshape(matrices, (matrices.shape[0], -1, matrices.shape[-1]))
                sums = [times_weights(matrices), times_values(matrices[:, : terms * targets, :])]
                each = [
                    array[:, i : i + targets, :] for array in sums for i in range(0, array.shape[1], targets)
                ]
                fixed = (array[part, :, None] for array in (moments.at, moments.unit, sound, *moments.least))
                *found, doubtful = solve(*fixed, *each)
                for output, values in zip(outputs, found, strict=True):
                    put_rows(output, batch.places[part], values)
                doubts.append(xp.any(doubtful, axis=(0, 1)))
            return xp.any(xp.stack(doubts), axis=0)

        doubts = self.context.map(fit_batch, compression.batches)
        fit = Fit(*map(self._by_targets, outputs))

        def on_true_rows(matrix: SmootherMatrix, one: slice) -> Outputs:
            exact = matrix.fit(y, robust, prior, slopes=slopes)
            doubts.extend([] if exact.doubtful is None else [exact.doubtful])
            return exact[:2]

        self._redo(fit[:2], unsound, on_true_rows)
        return fit._replace(doubtful=either(*doubts))

    # What standard errors need

    def squared_matmul(self, variances: Array | None, robust: Array | None = None) -> Fit:
        xp, prior = self.context.xp, self.geometry.weights
        if not self._compresses_squares:
            return super().squared_matmul(variances, robust)
        scaled = xp.ones_like(self.geometry.x[0])[..., None] if variances is None else variances
        if prior is not None:
            scaled = scaled * prior[..., None]
        values, leverage, unsound = self._squares(scaled, robust, freedom=False)

        def exact(matrix: SmootherMatrix, one: slice) -> Outputs:
            own = (None if array is None else array[one, ...] for array in (variances, robust))
            return matrix.squared_matmul(*own)[:3:2]

        self._redo([values, leverage], unsound, exact)
        return Fit(values, leverage=leverage)

    def fit_variance(self, variances: Array) -> tuple[Array, Array]:
        if not self._compresses_squares:
            return super().fit_variance(variances)
        values, freedom, unsound = self._squares(variances, None, freedom=True)
        self._redo([values, freedom], unsound, lambda matrix, one: matrix.fit_variance(variances[one, ...]))
        return values, freedom

    @property
    def _compresses_squares(self) -> bool:
        return proxy_count(self.geometry.method.kernel, self.geometry.method.degree, 4) is not None

    def _squares(
        self, variances: Array, robust: Array | None, *, freedom: bool
    ) -> tuple[Array, Array, HostArray]:
        """Σ variances·l²/w for prior weights w; its `freedom`, or else the leverage; and the unsound."""
        xp, compression, prior = self.context.xp, self._compression(4), self.geometry.weights
        weights, (tiles, targets) = self._weights(compression, robust), compression.shape
        values = self._by_rows(variances)
        sums = compression.far_sums(
            values if robust is None else values * self._by_rows(robust) ** 2, self._keep
        )
        out, extras = empty((tiles, targets, values.shape[1]), values), empty((tiles, targets, 1), values)
        unsound = np.ones((tiles, targets), bool)
        squared_weights = weights
        if freedom and prior is not None:
            make = partial(self._weights, compression, prior[..., None])
            squared_weights = self._keep("squared weights", 0, 0, make)

        def prepare(batch: Batch) -> tuple[Entries, Array]:
            entries = self._entries(compression, weights, batch, slopes=False)
            shares, near, near_weights = entries.matrices, entries.near, compression.near_weights(batch)
            shares *= shares
            shares[..., :near] /= xp.where(near_weights > 0, near_weights, 1.0)[:, None, :]
            if not freedom:
                return entries, entries.leverage[..., None]
            totals = []
            for terms, source in ((shares, weights), (shares * shares, squared_weights)):
                far = xp.reshape(take_rows(source.far, batch.sums), (len(batch.tiles), -1))
                totals.append(terms @ xp.concat([xp.ones_like(near_weights), far], axis=1)[..., None])
            return entries, totals[0] ** 2 / totals[1]

        def multiply(batch: Batch) -> None:
            make = partial(prepare, batch)
            entries, extra = self._keep("shares", batch.number, 8 * batch.pairs, make) if freedom else make()
            for part, product in self._products(compression, batch, entries.near, values, sums):
                put_rows(out, batch.places[part], product(entries.matrices[part, ...]))
            put_rows(extras, batch.places, extra)
            unsound[batch.tiles] = entries.unsound

        self.context.map(multiply, compression.batches)
        return self._by_targets(out), self._by_targets(extras), unsound

    # Shapes, and the targets that are left over

    def _by_rows(self, array: Array) -> Array:
        """(g·n, k) from (g, n, k), in float64, since sums over proxies would cancel in float32."""
        xp = self.context.xp
        return contiguous(xp.astype(xp.reshape(array, (-1, array.shape[2])), xp.float64, copy=False))

    def _by_geometry(self, array: Array) -> Array:
        return self.context.xp.reshape(array, (len(self.geometry.counts), -1, array.shape[-1]))

    def _by_targets(self, array: Array) -> Array:
        """(g, m, k) from (tiles, t, k)."""
        return self._by_geometry(array)[:, : self.geometry.at[0].shape[1], :]

    def _each_target(self, flags: HostArray) -> HostArray:
        """(g, m) from (tiles, t)."""
        return flags.reshape(len(self.geometry.counts), -1)[:, : self.geometry.at[0].shape[1]]

    @property
    def _on_true_rows(self) -> Engine:
        return SharedTiles if self.shared else OwnTiles

    def _redo(
        self, outputs: Outputs, unsound: HostArray, compute: Callable[[SmootherMatrix, slice], Outputs]
    ) -> None:
        hand_over(self, self._on_true_rows, outputs, self._each_target(unsound), compute)


@elementwise
def _inverse_or_zero(reach: Array) -> Array:
    return namespace(reach).where(reach > 0, 1.0 / reach, 0.0)


def pairs_in_a_pass(work: Workload) -> float:
    """For one geometry, on average."""
    method, targets = work.method, max(work.local_fits / work.passes, 1)
    proxies = proxy_count(method.kernel, method.degree) or 1
    leaf, stretches = leaf_rows(proxies), 1 if is_rimless(method, weighted=False) else 3
    near = stretches * (tile_targets(leaf, work.rows, targets) * work.rows / targets + leaf)
    return targets * (near + proxies * (6 if method.kernel.compact else 7)) + proxies * work.rows


def gpu_planning_seconds(work: Workload) -> float:
    """The host lists each tile's rows and proxies. For a geometry each, that takes longer than the fits."""
    return 1e-9 * work.features * work.candidates * work.longest * tuning.GPU_COMPRESSED_PLAN_NS


def _memory(work: Workload, budget: int) -> tuple[int, float, int]:
    """On one geometry, the bytes for a feature, for all entries, and that the kept ones leave for blocks."""
    vectors = (4 if work.plain_fit else 7) if work.one_matrix else 11
    entry_bytes = 8 * pairs_in_a_pass(work) * work.candidates * (1 if work.plain_fit else 3)
    room = int(0.85 * budget - min(entry_bytes, budget * CompressedMatrix.kept_share))
    return 8 * vectors * work.longest, entry_bytes, room


class CompressedShared(CompressedMatrix):
    name = "compressed_shared"
    shared = True

    @staticmethod
    def seconds(work: Workload) -> float:
        if work.candidates > 1 and not work.method.linear:
            plain = work._replace(method=work.method._replace(iterations=0))
            pilot = work._replace(candidates=1, needs=None)
            return CompressedShared.seconds(pilot) + CompressedShared.seconds(plain)
        products, pairs = products_in_a_pass(work), pairs_in_a_pass(work)
        matrices = work.candidates * (1 + (not work.one_matrix) + 2 * (work.needs is not None))
        if work.device != "cpu":
            geometry_ns = tuning.GPU_COMPRESSED_SETUP_NS + pairs * tuning.GPU_COMPRESSED_WEIGHT_NS
            geometry_ns += work.longest * tuning.GPU_COMPRESSED_PLAN_NS
            feature_ns = products * (
                work.passes * pairs * tuning.GPU_COMPRESSED_PAIR_NS
                + tuning.GPU_SHARED_CELL_SHARE * work.cells_ns
            )
        else:
            # Each block of features works out again the entries that cannot be kept.
            feature_bytes, entry_bytes, room = _memory(work, host_memory())
            lost = max(1.0 - host_memory() * CompressedMatrix.kept_share / entry_bytes, 0.0)
            weighings = 1.0 + lost * (work.features // max(room // feature_bytes, 1))
            geometry_ns = tuning.COMPRESSED_SETUP_NS + weighings * pairs * tuning.COMPRESSED_WEIGHT_NS
            feature_ns = (
                products
                * work.passes
                * (pairs * tuning.COMPRESSED_PAIR_NS + work.longest * tuning.COMPRESSED_CELL_NS)
                + (products - 1) * work.local_fits * tuning.SOLVE_PRODUCT_NS
                + work.cells_ns
                + work.densify_ns
            )
        return 1e-9 * (matrices * geometry_ns + work.features * feature_ns)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        """Blocks get the memory that the entries leave. If those cannot be kept, there should be few."""
        feature_bytes, entry_bytes, room_bytes = _memory(work, context.memory)
        most_kept = context.memory * CompressedMatrix.kept_share
        room = context._replace(memory=room_bytes)
        size = room.batch(feature_bytes, tuning.COMPRESSED_BLOCK_COLUMNS)
        turns = math.ceil(work.features / (size * context.threads))
        size = math.ceil(work.features / (turns * context.threads))  # as many blocks for each thread
        if size >= tuning.COMPRESSED_THREAD_COLUMNS and entry_bytes <= most_kept:
            return Blocking(size, parallel=True)
        return Blocking(room._replace(threads=1).batch(feature_bytes, math.inf), parallel=False)


class CompressedOwn(CompressedMatrix):
    name = "compressed_own"
    shared = False

    @staticmethod
    def seconds(work: Workload) -> float:
        pairs = pairs_in_a_pass(work) * (work.passes + 2 * (work.needs is not None)) / work.local_fits
        if work.device != "cpu":
            setup = 1e-9 * work.passes * tuning.GPU_COMPRESSED_SETUP_NS
            setup += gpu_planning_seconds(work)
            return setup + gpu_own_windows_seconds(work, pairs * tuning.GPU_COMPRESSED_WEIGHT_NS, 0.0)
        setup = 1e-9 * work.passes * tuning.COMPRESSED_SETUP_NS
        return setup + own_windows_seconds(work, pairs * tuning.COMPRESSED_WEIGHT_NS, 0.0)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        return blocking_for_own_windows(work, context, tuning.BLOCK_CELLS)
