"""Wide windows in several predictors, where a tile that stays in cache would hold only a few targets.

The least squares of a tile start with the products of every row's terms, which a few targets do not repay.
So these tiles are long, and their first three steps are taken for a few targets at a time.
"""

import math
from functools import partial
from typing import Any, cast

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import HostArray, slices
from .._backend.context import Context
from .._local.geometry import Geometry, Tile
from .._local.kernels import Windows, kernel_weights
from .._local.lstsq import WeightedLeastSquares
from .._local.pipeline import TopK
from .matrix import Regress, SmootherMatrix
from .protocol import Blocking, Workload
from .tiles import OwnTiles, SharedTiles, tile_rows
from .tiling import TileSize


class _LongTiles(SmootherMatrix):
    options = ("min_bandwidth",)

    @staticmethod
    def supports(work: Workload) -> bool:
        """Not for a task that orthogonalises whole tiles, which would take far more memory."""
        return work.device == "cpu" and work.method.predictors > 1 and work.needs in (None, "leverage")

    def regress(self) -> Regress:
        return partial(_regression, self.tiling.geometry)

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
    if min(work.local_fits, tuning.LONG_TILE_TARGETS) * rows < tuning.LONG_TILE_LEAST_PAIRS:
        return -1.0
    cells = rows * (2 + work.method.predictors + work.method.terms**2)
    if cells > tuning.LONG_TILE_ROW_CELLS or columns > tuning.WEIGHT_COLUMNS:
        return tuning.LONG_TILE_MOST_SAVED_SHARE
    return tuning.LONG_TILE_SAVED_SHARE


def _regression(geometry: Geometry, tile: Tile) -> WeightedLeastSquares:
    """`pipeline.local_regression`, with its first three steps for a few targets at a time."""
    from scipy.spatial.distance import cdist

    method, search = geometry.method, TopK(geometry)
    x, at, prior = geometry.within(tile)
    rows, targets = (np.stack(cast(Any, points), axis=-1) for points in (x, at))
    weights: HostArray = np.empty((*at[0].shape, x[0].shape[1]))
    windows = np.empty((len(Windows._fields), *at[0].shape))
    for part in slices(at[0].shape[1], tuning.WEIGHING_PAIRS // x[0].size):
        distances = weights[:, part]
        for group, out in enumerate(distances):
            cdist(targets[group, part], rows[group], out=out)
        own = slice(tile.targets.start + part.start, tile.targets.start + part.stop)
        found = search.windows(Tile(own, tile.rows), distances)
        windows[..., part] = found
        weights[:, part] = kernel_weights(method.kernel, distances, found.as_columns())
    return WeightedLeastSquares(weights, prior, x, at, Windows(*windows), method.degree, geometry.damped)
