"""Features on the same rows with gaps or weights of their own, side by side in compiled running sums."""

import math

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray
from .._backend.context import Context
from .._local.geometry import Fit
from . import numba
from .compressed import CompressedShared
from .loops.columns import GROUP_ROW, TABLE_WIDTH
from .loops.simd import LANES
from .loops.specialise import Variant
from .numba import as_input
from .protocol import Blocking, Workload
from .running_sums import has_running_sums


class NumbaColumns(CompressedShared):
    """Alone among the shared engines it takes a y with gaps, if the targets are the rows.

    Passes in which all columns have the same weights are left to the compressed matrix.
    """

    name = "numba_columns"
    compiler = "numba"
    options = ()

    @staticmethod
    def supports(work: Workload) -> bool:
        method = work.method
        plain = work.device == "cpu" and work.plain_fit and not method.interpolate
        differ = work.gap_share > 0 or not work.one_matrix
        return plain and differ and method.on_a_line and has_running_sums(method.kernel)

    @staticmethod
    def seconds(work: Workload) -> float:
        # The rims of the lanes' windows scatter as the number of gaps in a window does.
        rim_ns = tuning.COLUMN_RIM_NS * math.sqrt(work.gap_share * work.window) * work.method.adaptive
        fit_ns = (tuning.COLUMN_TARGET_NS + rim_ns) * work.rows_per_fit
        waiting = 0.0 if work.gap_share else tuning.COLUMN_LEAST_GAIN_SECONDS
        return waiting + 1e-9 * max(work.features, LANES) * (work.local_fits * fit_ns + work.cells_ns)

    @staticmethod
    def blocking(work: Workload, context: Context) -> Blocking:
        vectors = 4 if work.method.linear else 10
        in_cache = min(2 * tuning.BLOCK_CELLS / work.longest, work.features / context.threads)
        size = context.batch(2 * 8 * vectors * work.longest, max(in_cache, LANES))
        return Blocking(max(size // LANES * LANES, min(size, LANES)), parallel=True)

    def fit(
        self,
        y: Array,
        robust: Array | None = None,
        prior: Array | None = None,
        *,
        slopes: bool = False,
        leverage: bool = False,
    ) -> Fit:
        geometry, method, has_gaps = self.geometry, self.geometry.method, self.work.gap_share > 0
        same_weights = robust is None and prior is None and not has_gaps
        if same_weights or slopes:
            return super().fit(y, robust, prior, slopes=slopes, leverage=leverage)
        (x,), (at,), columns = geometry.x, geometry.at, y.shape[2]
        values, weights = _in_lanes(y[0, ...]), np.ones((1, columns))
        for factor in (prior, robust, None if geometry.weights is None else geometry.weights[..., None]):
            if factor is not None:
                weights = weights * factor[0, ...]
        counts = np.count_nonzero(np.isfinite(values), axis=0) if has_gaps else geometry.counts
        q = np.broadcast_to(method.neighbor_counts(counts, geometry.widths), values.shape[1:])
        fitted: HostArray = np.empty((at.shape[1], values.shape[1]))
        ends, doubtful = np.empty((2, values.shape[1])), np.empty(values.shape[1], bool)
        group = min(at.shape[1], self.context.batch(4 * 8 * GROUP_ROW, math.inf))
        damps = method.damps and (has_gaps or geometry.damped is not None)
        holds = has_gaps and method.extrapolate != "polynomial"
        variant = Variant(method.kernel, method.degree, method.adaptive, extra="leverage")
        numba.loops(variant)["fit_columns"](
            as_input(x[0, :]), values, _in_lanes(weights), as_input(q.copy(), np.int64),
            float(geometry.bandwidth_factors()[0]), as_input(at[0, :]), damps, holds,
            _aligned(len(values), TABLE_WIDTH), np.empty(len(values) + 2), _aligned(group, GROUP_ROW),
            fitted, ends, doubtful,
        )  # fmt: skip
        if holds:
            _hold_ends(np.asarray(x[0, :]), ends, fitted, hide=method.extrapolate == "nan")
        return Fit(fitted[None, :, :columns], doubtful=doubtful[:columns])


def _in_lanes(array: Array | HostArray) -> HostArray:
    """With at least as many columns as lanes."""
    missing = LANES - array.shape[1]
    return as_input(np.pad(array, ((0, 0), (0, missing)), "edge") if missing > 0 else array)


def _aligned(rows: int, width: int) -> HostArray:
    """Room whose rows start on cache lines. A vector that straddles two takes twice as long."""
    room = np.empty(rows * width + 8)
    start = -room.ctypes.data % 64 // 8
    return room[start : start + rows * width].reshape(rows, width)


def _hold_ends(x: HostArray, ends: HostArray, values: HostArray, *, hide: bool) -> None:
    """`extrapolate.hold_columns` in place, touching only the rows beyond a column's (2, k) ends."""
    first, last = x.searchsorted(ends[0]), x.searchsorted(ends[1], "right") - 1
    for own, rows in ((first, values), (len(x) - 1 - last, values[::-1])):
        beyond = np.arange(own.max())[:, None] < own
        held = math.nan if hide else rows[own, np.arange(len(own))]
        np.copyto(rows[: len(beyond)], held, where=beyond)
