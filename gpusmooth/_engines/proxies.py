"""Wide windows in NumPy: each tile of targets is fitted on the proxy points of a Chebyshev tree."""

from functools import partial

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, slices
from .._backend.context import Context
from .._local.damping import may_need_damping
from .._local.geometry import Fit, Geometry
from .._local.kernels import ROUNDING, Windows, kernel_weights
from .._local.lstsq import WeightedLeastSquares
from .._local.neighbors import SortedSearch
from .chebyshev_tree import (
    CENTRE,
    FILLED,
    LEAF,
    OFFSETS,
    RADIUS,
    SUMMARY,
    VALUES,
    WEIGHTS,
    build_tree,
    is_smooth,
    node_counts,
    tree_represents,
)
from .matrix import SmootherMatrix
from .protocol import Blocking, Engine, Workload, blocking_for_own_windows, own_windows_seconds
from .tiles import OwnTiles


class ProxyPoints(SmootherMatrix):
    name = "proxy_points"
    shared = False

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.device == "cpu" and work.method.predictors == 1 and tree_represents(work.method.kernel)

    @staticmethod
    def seconds(work: Workload) -> float:
        fit_ns = tuning.PROXY_TARGET_NS + tuning.PROXY_ROW_NS * work.rows_per_fit
        return own_windows_seconds(work, fit_ns, tuning.SQUARES_PAIR_NS)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        return blocking_for_own_windows(work, context, tuning.BLOCK_CELLS)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        """Without the leverage."""
        geometry, windows = self.geometry, SortedSearch(self.geometry).every_window
        weights, outputs = row_weights(geometry, robust), np.empty((1 + slopes, *geometry.at[0].shape))
        for f, count in enumerate(geometry.counts.tolist()):
            rows = np.stack([array[f, :count] for array in (geometry.x[0], y[..., 0], weights)])
            fit_tile = partial(self._fit_tile, f, windows, rows, build_tree(*rows[:, None])[0], outputs)
            self.context.map(fit_tile, slices(outputs.shape[2], tuning.PROXY_TILE_TARGETS), 1 / y.shape[0])
        if robust is not None or geometry.damped:
            # An emptied window needs the prior weights, and damping the rows. Proxies know neither.
            hand_over(self, OwnTiles, y, robust, outputs, np.isnan(outputs[0]))
        return Fit(*outputs[..., None])

    def _fit_tile(
        self,
        feature: int,
        every_window: Windows,
        rows: HostArray,
        nodes: HostArray,
        outputs: HostArray,
        targets: slice,
    ) -> None:
        method, at = self.geometry.method, np.asarray(self.geometry.at[0])[feature, targets]
        windows = Windows(*(field[feature, targets, None] for field in every_window))
        x, y, weights = _traverse(rows, nodes, at, windows, gaussian=not method.kernel.compact)
        if len(at) > 1 and len(at) * len(x) > self.context.batch(8 * 8 * 16, tuning.TILE_PAIRS):
            middle = (targets.start + targets.stop) // 2
            for half in (slice(targets.start, middle), slice(middle, targets.stop)):
                self._fit_tile(feature, every_window, rows, nodes, outputs, half)
            return
        at = at - at[0]
        kernel = kernel_weights(method.kernel, np.abs(x - at[:, None]), windows)
        by_target = Windows(*(field.mT for field in windows))
        regression = WeightedLeastSquares(
            kernel[None], weights[None], (x[None],), (at[None],), by_target, method.degree
        )
        fit = regression.fit(y[None, :, None], slopes=len(outputs) > 1, leverage=bool(self.geometry.damped))
        if fit.leverage is not None:
            fit.values[may_need_damping(fit.leverage, (kernel @ weights)[:, None])] = np.nan
        for output, values in zip(outputs, fit, strict=False):
            output[feature, targets] = np.asarray(values).ravel()


def _traverse(
    rows: HostArray, nodes: HostArray, at: HostArray, windows: Windows, *, gaussian: bool
) -> HostArray:
    """The x, y and weights of the proxies and leftover rows for all targets, x counted from the first."""
    counts, pieces, numbers = node_counts(rows.shape[1]), [], np.zeros(0, np.int64)
    for level in reversed(range(len(counts))):
        # An odd last node has no parent.
        numbers = np.concatenate([2 * numbers, 2 * numbers + 1, np.arange(counts[level] & ~1, counts[level])])
        entries = nodes[sum(counts[:level]) + numbers]
        centre, radius, filled = (entries[:, SUMMARY, field] for field in (CENTRE, RADIUS, FILLED))
        distance = np.abs(centre - at[:, None])
        # Rounding must not cut off a node whose last rows are ties of the target, in a window of no width.
        rounding = ROUNDING * (np.abs(at[:, None]) + distance)
        unreached = distance - radius > windows.reach * (1 + 1e-9) + rounding
        needed = ~unreached.all(axis=0)
        usable = (filled > 0) & (unreached | is_smooth(gaussian, distance, radius, *windows[:3])).all(axis=0)
        taken = entries[needed & usable]
        taken[:, OFFSETS] += taken[:, SUMMARY, CENTRE, None] - at[0]
        pieces.append(taken[:, [OFFSETS, VALUES, WEIGHTS]].swapaxes(0, 1).reshape(3, -1))
        numbers = numbers[needed & ~usable]
    rest = np.arange(rows.shape[1] // LEAF * LEAF, rows.shape[1])
    plain = rows[:, np.concatenate([(LEAF * numbers[:, None] + np.arange(LEAF)).ravel(), rest])]
    plain[0] -= at[0]
    # A row without weight gives targets out of all reach something to multiply.
    return np.concatenate([*pieces, plain, [[rows[0, 0] - at[0]], [0.0], [0.0]]], axis=1)


def row_weights(geometry: Geometry, robust: Array | None) -> HostArray:
    """The (g, n) prior weights times the (g, n, 1) robust ones."""
    weights = np.broadcast_to(1.0 if geometry.weights is None else geometry.weights, geometry.x[0].shape)
    return weights if robust is None else weights * np.asarray(robust)[..., 0]


def hand_over(
    matrix: SmootherMatrix,
    engine: Engine,
    y: Array,
    robust: Array | None,
    outputs: HostArray,
    unsound: HostArray,
) -> None:
    """Have another engine refit the (g, m) `unsound` targets, in the (outputs, g, m) values and slopes."""
    for feature in np.flatnonzero(unsound.any(axis=1)):
        one = slice(feature, feature + 1)
        at, repeats = np.unique(matrix.geometry.at[0][feature, unsound[feature]], return_inverse=True)
        other = engine(
            matrix.work, matrix.context, matrix.geometry.part(one, trim=False)._replace(at=(at[None],))
        )
        fit = other.fit(y[one], None if robust is None else robust[one], slopes=len(outputs) > 1)
        for output, values in zip(outputs, fit, strict=False):
            output[feature, unsound[feature]] = np.asarray(values).ravel()[repeats]
