"""The smoother matrix L, for which fit = L·y, computed tile by tile by `_local.pipeline`."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from threading import Lock
from typing import Any, ClassVar, TypeVar

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import (
    ALL,
    Array,
    HostArray,
    Runs,
    add_at,
    dot,
    empty,
    gather,
    matmul_into,
    positions,
)
from .._backend.context import Context
from .._local.geometry import Fit, Geometry, Tile
from .._local.ldl import lower_triangle
from .._local.lstsq import WeightedLeastSquares
from .._local.method import RareOption
from .._local.neighbors import SortedSearch
from .._local.pipeline import local_regression
from .moments import moment_matrices, solve_moments
from .protocol import Compiler, Engine, Workload
from .tiling import Stack, TileSize, Tiling, whole_rows

Made = TypeVar("Made")
Regress = Callable[[Tile], WeightedLeastSquares]


class SmootherMatrix:
    """The (g, m, n) matrices L of a geometry, which are never whole in memory.

    Every method here works for every geometry and array library. An engine overrides those it can do faster.
    `robust` weights have shape (g, n, 1), or in `fit` that of y.
    """

    # See `Engine`.
    name: ClassVar[str]
    shared: ClassVar[bool]
    compiler: ClassVar[Compiler] = None
    reads_sparse: ClassVar[bool] = False
    options: ClassVar[tuple[RareOption, ...]] = ()
    kept_share: ClassVar[float] = 0.25  # of the memory, for what later passes or blocks will need again

    def __init__(self, work: Workload, context: Context, geometry: Geometry, passes: int = 1) -> None:
        self.work = work
        self.context = context
        self.geometry = geometry
        self.columns = work.features if self.shared else 1
        self._passes = passes
        self._tiling: Tiling | None = None
        sharers = work.candidates * (context.threads if self.columns == 1 else 1)
        self._room = context.memory * self.kept_share / sharers
        self._kept: dict[tuple[str, int], Any] = {}
        self._making: dict[tuple[str, int], Lock] = {}

    # Tiles

    @property
    def tiling(self) -> Tiling:
        if self._tiling is None:
            search = SortedSearch(self.geometry) if self.geometry.method.on_a_line else None
            self._tiling = Tiling(self.geometry, self.tile_size(), search, stacked=self._stacks_tiles)
        return self._tiling

    @property
    def _stacks_tiles(self) -> bool:
        return self.columns > 1 and not self.context.on_host and self.geometry.method.on_a_line

    def tile_start_pairs(self) -> float:
        several = self.geometry.method.predictors > 1
        if self.context.on_host:
            return tuning.SPATIAL_TILE_START_PAIRS if several else tuning.TILE_START_PAIRS
        if several:
            return tuning.GPU_SPATIAL_TILE_START_PAIRS
        return tuning.GPU_STACKED_START_PAIRS if self._stacks_tiles else tuning.GPU_TILE_START_PAIRS

    def tile_size(self) -> TileSize:
        method, context = self.geometry.method, self.context
        by_moments = self.shared and (self.work.own_weights or not method.linear)
        matrices = len(lower_triangle(method.terms)) if by_moments else 0
        # One tile's temporaries get a quarter of the memory.
        pair_bytes = 4 * 8 * (6 + 3 * method.predictors + 3 * method.terms + 2 * matrices)
        most = context.batch(pair_bytes, tuning.TILE_PAIRS * max(1, self.columns / tuning.TILE_COLUMNS))
        if context.on_host:
            fewest = tuning.MOMENT_TILE_TARGETS if by_moments else tuning.TILE_TARGETS
            weight_columns = tuning.WEIGHT_COLUMNS
        else:
            fewest = tuning.GPU_TILE_TARGETS
            weight_columns = tuning.GPU_WEIGHT_COLUMNS
        return TileSize(
            most, self.tile_start_pairs() / (1 + self.columns * self._passes / weight_columns), fewest
        )

    def regress(self) -> Regress:
        """The function that gives a tile's local regressions."""
        return partial(local_regression, self.tiling.geometry, self.tiling.neighbors)

    def tiles(self) -> list[Tile]:
        """Their targets are in the order of `tiling`."""
        return [part for stacks, _ in self.tiling.batches() for stack in stacks for part, _ in stack.parts]

    def entries(self, stack: Stack, dtype: Any, *, slopes: bool = False, leverage: bool = False) -> Fit:
        """The fit of the identity, which holds L, in a stack of tiles. It is kept while there is room."""

        def make() -> Fit:
            fit = self.regress()(stack.tile).fit(None, slopes=slopes, leverage=leverage)
            return fit.map(lambda part: self.context.xp.astype(part, dtype, copy=False))

        return self._remembered(
            f"entries {dtype} {slopes} {leverage}", stack, 1 + slopes * len(self.geometry.x), make
        )

    def _remembered(self, kind: str, stack: Stack, matrices: int, make: Callable[[], Made]) -> Made:
        return self._keep(kind, stack.targets.start, 8 * matrices * stack.pairs, make)

    def _keep(self, kind: str, number: int, size: float, make: Callable[[], Made]) -> Made:
        """What `make` gives, from the last call if there was room for its `size` in bytes."""
        key = (kind, number)
        if key not in self._kept:
            if size and (self.columns * self._passes == 1 or size > self._room):
                return make()
            # Threads at different blocks of columns reach a tile together, and one can make it for all.
            with self._making.setdefault(key, Lock()):
                if key not in self._kept:
                    self._room -= size
                    self._kept[key] = make()
        made: Made = self._kept[key]
        return made

    def at_other_targets(self, engine: Engine, which: int, at: HostArray) -> "SmootherMatrix":
        """Another engine's matrix for one of the geometries, at sorted targets in one predictor."""
        geometry = self.geometry.part(slice(which, which + 1), trim=False)
        geometry = geometry._replace(at=(self.context.put(at[None, :]),))
        context = self.context._replace(memory=self.context.memory // 2)
        make = partial(engine, self.work, context, geometry)
        return self._keep(f"at {at.tobytes().hex()}", which, 0, make) if self.columns > 1 else make()

    # Products

    def matmul(self, y: Array) -> Array:
        """L·y for (g, n, k) values."""
        return self.fit(y).values

    def rmatmul(self, values: Array, slopes: Array | None = None) -> Array:
        """As `Fitter.rmatmul`."""
        xp, (groups, rows) = self.context.xp, self.geometry.x[0].shape
        factors = [self.tiling.to_tile_order(array) for array in (values, slopes) if array is not None]
        total = xp.zeros((groups, rows, values.shape[2]), dtype=values.dtype, device=self.context.device)
        for stacks, _ in self.tiling.batches():
            for stack in stacks:
                matrices = self.entries(stack, values.dtype, slopes=slopes is not None)
                for factor, entries in zip(factors, matrices, strict=False):
                    entries = xp.where(xp.isnan(entries), 0.0, entries)
                    for part, within in stack.parts:
                        product = entries[within].mT @ factor[:, part.targets, :]
                        for first in range(0, product.shape[0], groups):  # slopes have several
                            add_at(total, part.rows, product[first : first + groups, ...])
        return total

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        """As `Fitter.fit`."""
        if prior is not None or (robust is not None and self.columns > 1):
            return self._fit_by_moments(y, [w for w in (prior, robust) if w is not None], slopes=slopes)
        tiling, shape = self.tiling, (y.shape[0], self.geometry.at[0].shape[1])
        fit = Fit(
            empty((*shape, y.shape[2]), y),
            empty((len(self.geometry.x) * shape[0], shape[1], y.shape[2]), y) if slopes else None,
            empty((*shape, 1), y) if leverage else None,
        )
        if self.columns == 1:
            fit_stack = partial(self._solve_for_one_column, self.regress(), y, robust, fit)
        else:
            fit_stack = partial(self._multiply_columns, y, fit)
        for stacks, share in tiling.batches():
            self.context.map(fit_stack, stacks, share)
        return fit.map(tiling.from_tile_order)

    def _solve_for_one_column(
        self, regress: Regress, y: Array, robust: Array | None, out: Fit, stack: Stack
    ) -> None:
        """A single column is fitted faster than L is written out."""
        xp, tile = self.context.xp, stack.tile
        if self._passes == 1:
            regression = regress(tile)
        else:
            regression = self._remembered("weights", stack, 1, partial(regress, tile))
        fit = regression.fit(
            xp.astype(gather(y, tile.rows), xp.float64, copy=False),
            None if robust is None else gather(robust[..., 0], tile.rows),
            slopes=out.slopes is not None,
            leverage=out.leverage is not None,
        )
        for output, part in zip(out, fit, strict=True):
            if output is not None:
                output[:, tile.targets, :] = xp.astype(part, y.dtype, copy=False)

    def _multiply_columns(self, y: Array, out: Fit, stack: Stack) -> None:
        entries = self.entries(
            stack, y.dtype, slopes=out.slopes is not None, leverage=out.leverage is not None
        )
        for part, within in stack.parts:
            band, index = gather(y, part.rows), (ALL, part.targets, ALL)
            matmul_into(out.values, index, entries.values[within], band)
            if out.slopes is not None and entries.slopes is not None:
                matmul_into(out.slopes, index, entries.slopes[within], band)
            if out.leverage is not None and entries.leverage is not None:
                out.leverage[index] = entries.leverage[(*within[:2], ALL)]

    def _fit_by_moments(self, y: Array, factors: list[Array], *, slopes: bool) -> Fit:
        """For columns with weights of their own, which are the product of `factors`."""
        method, tiling, regress = self.geometry.method, self.tiling, self.regress()
        weights = factors[0] if len(factors) == 1 else factors[0] * factors[1]
        weighted_y = weights * y
        shape = (self.geometry.at[0].shape[1], y.shape[2])
        gram = empty((len(lower_triangle(method.terms)), *shape), y)
        right = empty((method.terms, *shape), y)
        at_target = empty((1 + slopes * method.predictors, method.terms, shape[0], 1), y)

        def accumulate(stack: Stack) -> None:
            matrices, terms = self._remembered(
                f"moments {slopes}",
                stack,
                gram.shape[0],
                lambda: moment_matrices(regress(stack.tile), slopes=slopes),
            )
            for part, (layer, some, band) in stack.parts:
                own, index = matrices[:, layer.start or 0, some, band], (ALL, part.targets, ALL)
                matmul_into(gram, index, own, gather(weights, part.rows))
                matmul_into(right, index, own[: method.terms, ...], gather(weighted_y, part.rows))
                at_target[(ALL, *index)] = terms[:, :, layer.start or 0, some, None]

        for stacks, share in tiling.batches():
            self.context.map(accumulate, stacks, share)
        return solve_moments(self.geometry, gram, right, at_target).map(tiling.from_tile_order)

    # What standard errors and statistics need

    def squared_matmul(self, variances: Array | None, robust: Array | None = None) -> Fit:
        """(L∘L)·variances, which is the fit's variance for independent (g, n, 1) rows, and the leverage.

        None stands for a variance of 1 in every row.
        """

        def squares_and_leverage(regression: WeightedLeastSquares, variances: Any, robust: Any) -> Array:
            fit = regression.fit(None, None if robust is None else robust[..., 0], leverage=True)
            scaled = fit.values if variances is None else fit.values * variances.mT
            return self.context.xp.concat([dot(fit.values, scaled)[..., None], fit.leverage], axis=-1)

        both = self.for_each_target(squares_and_leverage, 2, variances, robust)
        return Fit(both[..., :1], leverage=both[..., 1:])

    def fit_variance(self, variances: Array) -> tuple[Array, Array]:
        """Σ a·variances with a = l²/w, for (g, n, k) variances of rows of weight 1; and (Σ a)² / Σ a².

        The second, (g, m, 1), is the degrees of freedom of the first if each variance has one.
        """
        targets = self.geometry.at[0].shape
        values, freedom = empty((*targets, variances.shape[2]), variances), empty((*targets, 1), variances)

        def multiply(stack: Stack) -> None:
            found = self._remembered(
                "shares", stack, 1, partial(self._shares_and_freedom, stack, variances.dtype)
            )
            for (part, _), (shares, own) in zip(stack.parts, found, strict=True):
                matmul_into(values, (ALL, part.targets, ALL), shares, gather(variances, part.rows))
                freedom[:, part.targets, :] = own

        for stacks, share in self.tiling.batches():
            self.context.map(multiply, stacks, share)
        return self.tiling.from_tile_order(values), self.tiling.from_tile_order(freedom)

    def _shares_and_freedom(self, stack: Stack, dtype: Any) -> list[tuple[Array, Array]]:
        """For each tile, the a of `fit_variance` and their degrees of freedom."""
        xp, entries, found = self.context.xp, self.entries(stack, dtype).values, []
        for part, within in stack.parts:
            shares = entries[within] * entries[within]
            if self.geometry.weights is not None:
                weights = gather(self.geometry.weights, part.rows)[:, None, :]
                shares /= xp.where(weights > 0, weights, 1.0)
            found.append((shares, (xp.sum(shares, axis=-1) ** 2 / dot(shares, shares))[..., None]))
        return found

    def dropped_terms(self, robust: Array | None = None) -> Array:
        """(g, m, 1): above 0 where a window could not identify every term of the polynomial."""
        xp = self.context.xp

        def count(regression: WeightedLeastSquares, robust: Array | None) -> Array:
            none = xp.zeros_like(regression.kernel_weights[..., :1])
            basis = regression.basis(None if robust is None else robust[..., 0])
            return reduce(add, (xp.astype(~kept, none.dtype) for kept in basis.kept), none)

        return self.for_each_target(count, 1, robust)

    def for_each_target(self, describe: Callable[..., Array], count: int, *of_rows: Array | None) -> Array:
        """Put together the `count` numbers that `describe` gives for each target of a tile.

        It takes the tile's regressions, then the tile's rows of each (g, n, k) array.
        """
        regress, at = self.regress(), self.geometry.at[0]
        numbers = empty((*at.shape, count), at)

        def describe_stack(stack: Stack) -> None:
            own = (None if array is None else gather(array, stack.tile.rows) for array in of_rows)
            found = describe(regress(stack.tile), *own)
            for part, within in stack.parts:
                numbers[:, part.targets, :] = found[(*within[:2], ALL)]

        for stacks, share in self.tiling.batches():
            self.context.map(describe_stack, stacks, share)
        return self.tiling.from_tile_order(numbers)

    def residual_traces(self) -> tuple[Array, Array]:
        """For targets that are the rows, the (g,) tr M and tr M², where M = (I − L)(I − L)ᵀ.

        The band of I − L is whole in memory here.
        """
        xp = self.context.xp
        blocks = self._residual_blocks()

        def squares(matrices: Array) -> Array:
            flat = xp.reshape(matrices, (matrices.shape[0], -1))
            return dot(flat, flat)

        second = []
        for i, (band, block) in enumerate(blocks):
            for other_band, other in blocks[: i + 1]:
                low = max(band.start, other_band.start)
                high = min(band.stop, other_band.stop)
                if low < high:
                    left = block[..., low - band.start : high - band.start]
                    right = other[..., low - other_band.start : high - other_band.start]
                    # M is symmetric, so what lies left of the diagonal counts twice.
                    second.append((1.0 if other is block else 2.0) * squares(left @ right.mT))
        return reduce(add, (squares(block) for _, block in blocks)), reduce(add, second)

    def geometries_for_traces(self) -> int:
        """How many geometries `residual_traces` should be given at once."""
        pairs = self.geometry.x[0].shape[1] ** 2
        return self.context.batch(8 * 4 * pairs, tuning.TRACES_BLOCK_PAIRS / pairs)

    def _residual_blocks(self) -> list[tuple[slice, Array]]:
        """I − L in (g, t, r) blocks, each with the columns that it fills."""
        xp, geometry, regress = self.context.xp, self.geometry, self.regress()
        groups, rows = geometry.x[0].shape
        every_row = positions(rows, geometry.x[0])
        diagonal = self.tiling.to_tile_order(every_row[None, :])
        if geometry.method.on_a_line and (groups == 1 or self.context.on_host):
            tiles = [_with_one_band(tile) for tile in self.tiles()]
        else:
            tiles = whole_rows(geometry, self.tile_size())

        def block(tile: Tile) -> tuple[slice, Array]:
            entries = regress(tile).fit(None).values
            rest = xp.astype(diagonal[:, tile.targets, None] == every_row[tile.rows], entries.dtype) - entries
            if geometry.present is not None:
                rest = xp.where(gather(geometry.present, diagonal[0, tile.targets])[..., None], rest, 0.0)
            return slice(*tile.rows.indices(rows)[:2]), rest

        return self.context.map(block, tiles)


def _with_one_band(tile: Tile) -> Tile:
    """On the host, the tile with a slice of rows that holds those of all its geometries."""
    if not isinstance(tile.rows, Runs):
        return tile
    starts = np.asarray(tile.rows.starts)
    return Tile(tile.targets, slice(int(starts.min()), int(starts.max()) + tile.rows.width))
