"""Wide windows in several predictors, where a tile that stays in cache would hold only a few targets.

The least squares of a tile start with the products of every row's terms, which a few targets do not repay.
So these tiles are long, and their first three steps are taken for a few targets at a time.
"""

import math
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, NUMPY, HostArray, slices
from .._backend.context import Context
from .._local.geometry import Geometry, Points, Tile
from .._local.kernels import Windows, kernel_weights
from .._local.lstsq import WeightedLeastSquares
from .._local.method import Method
from .._local.pipeline import TopK
from .matrix import Regress, SmootherMatrix
from .protocol import Blocking, Workload
from .tiles import OwnTiles, SharedTiles, tile_rows
from .tiling import TileSize

# In a squared distance, as a share of the squared bandwidth. Beyond it, distances come from differences.
MOST_PRODUCT_ERROR = 1e-12


class _LongTiles(SmootherMatrix):
    options = ("min_bandwidth",)

    @staticmethod
    def supports(work: Workload) -> bool:
        """Not for a task that orthogonalises whole tiles, which would take far more memory."""
        return work.device == "cpu" and work.method.predictors > 1 and work.needs in (None, "leverage")

    def regress(self) -> Regress:
        all_rows = self._keep("rows", 0, 0, partial(_Rows, self.geometry.x))
        return partial(_regression, self.tiling.geometry, all_rows)

    def tile_size(self) -> TileSize:
        geometry, context = self.geometry, self.context
        matrices = 1 if self.columns == 1 else 2 + 2 * geometry.method.interpolate * len(geometry.x)
        most = context.batch(4 * 8 * matrices, math.inf)
        rows, targets = geometry.x[0].shape[1], geometry.at[0].shape[1]
        length = min(tuning.LONG_TILE_TARGETS, -(-targets // context.threads))
        return super().tile_size()._replace(most_pairs=min(most, length * rows))

    def tile_start_pairs(self) -> float:
        return tuning.TOP_K_TILE_START_PAIRS


class WideSharedTiles(_LongTiles):
    name = "wide_shared_tiles"
    shared = True
    blocking = staticmethod(SharedTiles.blocking)

    @staticmethod
    def supports(work: Workload) -> bool:
        return (
            _LongTiles.supports(work) and not work.own_weights and (work.method.linear or work.features == 1)
        )

    @staticmethod
    def seconds(work: Workload) -> float:
        if not work.one_matrix:
            return WideOwnTiles.seconds(work)
        saved = _saved_share(work, work.features) * SharedTiles.seconds(work._replace(features=0))
        return SharedTiles.seconds(work) - saved


class WideOwnTiles(_LongTiles):
    name = "wide_own_tiles"
    shared = False

    @staticmethod
    def seconds(work: Workload) -> float:
        return (1 - _saved_share(work, 1)) * OwnTiles.seconds(work)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        return OwnTiles.blocking(work, context)._replace(features=1)


def _saved_share(work: Workload, columns: int) -> float:
    """Of the generic tiles' time for a geometry. Below 0 if they are small enough as they are."""
    rows = tile_rows(work)
    differences = work.local_fits * rows * work.method.predictors
    # With far more columns than rows, the product with y takes all the time.
    if (
        differences > tuning.LONG_TILE_LEAST_DIFFERENCES
        and columns < 10 * rows
        and _takes_product(work.method)
    ):
        return tuning.LONG_TILE_MOST_SAVED_SHARE
    if min(work.local_fits, tuning.LONG_TILE_TARGETS) * rows < tuning.LONG_TILE_LEAST_PAIRS:
        return -1.0
    cells = rows * (2 + work.method.predictors + work.method.terms**2)
    if cells > tuning.LONG_TILE_ROW_CELLS or columns > tuning.WEIGHT_COLUMNS:
        return tuning.LONG_TILE_MOST_SAVED_SHARE
    return tuning.LONG_TILE_SAVED_SHARE


class _Rows:
    """A tile's rows, and their distances from (g, t, d) targets."""

    def __init__(self, x: Points) -> None:
        self._x = cast(tuple[HostArray, ...], x)

    @cached_property
    def _by_row(self) -> HostArray:
        return np.stack(self._x, axis=-1)

    @cached_property
    def _for_product(self) -> HostArray:
        """(g, d + 2, r): the coordinates, 1, and the squared size."""
        terms = np.stack([*self._x, np.ones_like(self._x[0]), self._x[0]], axis=1)
        np.einsum("gdr,gdr->gr", terms[:, :-2], terms[:, :-2], out=terms[:, -1])
        return terms

    def distances(self, targets: HostArray, out: HostArray) -> None:
        from scipy.spatial.distance import cdist

        for own, rows, place in zip(targets, self._by_row, out, strict=True):
            cdist(own, rows, out=place)

    def squares_by_product(self, targets: HostArray, out: HostArray) -> HostArray:
        """Write |a|² − 2·a·x + |x|², and return the (g, t) error that it may have for a row close by."""
        sizes = np.vecdot(targets, targets)[..., None]
        np.matmul(
            np.concat([-2.0 * targets, sizes, np.ones_like(sizes)], axis=-1), self._for_product, out=out
        )
        errors: HostArray = 4 * math.sqrt(len(self._x)) * np.finfo(float).eps * sizes[..., 0]
        return errors


def _regression(geometry: Geometry, all_rows: _Rows, tile: Tile) -> WeightedLeastSquares:
    """`pipeline.local_regression`, with its first three steps for a few targets at a time."""
    method, search = geometry.method, TopK(geometry)
    x, at, prior = geometry.within(tile)
    rows, targets = all_rows if tile.rows is ALL else _Rows(x), np.stack(cast(Any, at), axis=-1)
    weights: HostArray = np.empty((*at[0].shape, x[0].shape[1]))
    windows = np.empty((len(Windows._fields), *at[0].shape))
    errors = rows.squares_by_product(targets, weights) if _takes_product(method) else None
    for part in slices(at[0].shape[1], tuning.WEIGHING_PAIRS // x[0].size):
        distances = weights[:, part]
        own = Tile(slice(tile.targets.start + part.start, tile.targets.start + part.stop), tile.rows)
        found = None
        if errors is not None:
            np.sqrt(np.abs(distances, out=distances), out=distances)
            found = search.windows(own, distances)
            if not (errors[:, part] * found.scale**2 < MOST_PRODUCT_ERROR * (found.scale > 0)).all():
                found = None
        if found is None:
            rows.distances(targets[:, part], distances)
            found = search.windows(own, distances)
        windows[..., part] = found
        weights[:, part] = kernel_weights(method.kernel, distances, found.as_columns())
    return WeightedLeastSquares(weights, prior, x, at, Windows(*windows), method.degree, geometry.damped)


def _takes_product(method: Method) -> bool:
    """A kernel with a peak would feel the error of a tiny distance, which is the root of its square's."""
    kernel = method.kernel
    flat_top = not kernel.compact or kernel.profile(NUMPY)(1e-7) > 1.0 - MOST_PRODUCT_ERROR
    return method.adaptive and flat_top and method.predictors > tuning.MOST_DIFFERENCED_PREDICTORS
