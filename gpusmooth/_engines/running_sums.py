"""Exact fits in linear time, for one predictor and a polynomial kernel.

On each side of a target the kernel is a polynomial in x, so a window's moments are combinations
of running sums of powers of x. Nearby targets form a group with one origin, and the sums run
outward from the group, so that a value outside a window never enters that window's sums.
The idea is that of Seifert, Brockmann, Engel and Gasser 1994, J Comput Graph Stat 3:192.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, slices
from .._local.damping import may_need_damping
from .._local.geometry import Fit, Geometry
from .._local.kernels import Kernel, Windows
from .._local.ldl import LDL, least_pivot, lower_triangle
from .._local.lstsq import terms_at
from .._local.neighbors import SortedSearch
from .compressed import CompressedOwn
from .hand_over import refit
from .matrix import SmootherMatrix
from .protocol import Engine, Workload, own_windows_seconds
from .tiles import OwnTiles

# A group's width in bandwidths. Wider ones are cheaper and lose more digits.
GROUP_WIDTH = 0.4
# Kernels may have this many coefficients, whose terms add up to this at a group's edge (tricube: 52).
MOST_POWERS = 16
MOST_CANCELLATION = 250


@cache
def has_running_sums(kernel: Kernel) -> bool:
    """Whether the kernel is a polynomial whose terms cancel little enough to promise 1e-9."""
    size = sum(abs(c) * (1 + GROUP_WIDTH) ** k for k, c in enumerate(kernel.polynomial))
    return 0 < len(kernel.polynomial) <= MOST_POWERS and size <= MOST_CANCELLATION


@cache
def taylor_table(kernel: Kernel) -> HostArray:
    """Entry (k, j) is the coefficient of a^(j − k) · t^k in the kernel's profile at a + t."""
    size = len(kernel.polynomial)
    return np.array(
        [[math.comb(j, k) * kernel.polynomial[j] for j in range(size)] for k in range(size)], float
    )


def taylor_coefficient(table: Any, k: int, a: Any) -> Any:
    """The coefficient of t^k in the kernel's profile at a + t."""
    coefficient = 0.0
    for j in range(table.shape[1] - 1, k - 1, -1):
        coefficient = coefficient * a + table[k, j]
    return coefficient


class RunningSums(SmootherMatrix):
    """In NumPy. `loops.prefix_sums` is the compiled form."""

    name = "running_sums"
    shared = False
    options = ("min_bandwidth",)
    blocking = staticmethod(CompressedOwn.blocking)

    @staticmethod
    def supports(work: Workload) -> bool:
        return work.device == "cpu" and work.method.predictors == 1 and has_running_sums(work.method.kernel)

    @staticmethod
    def seconds(work: Workload) -> float:
        fit_ns = (tuning.RUNNING_TARGET_NS + tuning.RUNNING_GROUP_NS / (work.window + 1)) * work.rows_per_fit
        return own_windows_seconds(work, fit_ns, tuning.SQUARES_PAIR_NS)

    _plan: tuple[Windows, list[tuple[int, slice]]] | None = None

    def _windows_and_groups(self) -> tuple[Windows, list[tuple[int, slice]]]:
        """Each group is a feature and some of its targets. Targets in no group are left to direct sums."""
        windows, fewest = SortedSearch(self.geometry).every_window, tuning.PREFIX_SUMS_TARGETS
        most, groups = self.context.batch(8 * 80, 2**16), []
        for feature, at in enumerate(np.asarray(self.geometry.at[0])):
            first = 0
            while first < len(at):
                last = int(at.searchsorted(at[first] + GROUP_WIDTH * windows.reach[feature, first], "right"))
                if last - first >= fewest:
                    groups += [
                        (feature, slice(first + s.start, first + s.stop)) for s in slices(last - first, most)
                    ]
                first = max(last, first + fewest)
        return windows, groups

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
        geometry = self.geometry
        windows, groups = self._plan = self._plan or self._windows_and_groups()
        values, weights = np.asarray(y)[..., 0], row_weights(geometry, robust)
        outputs = np.empty((1 + slopes, *geometry.at[0].shape))
        sound = np.zeros(geometry.at[0].shape, bool)

        def fit_group(group: tuple[int, slice]) -> None:
            outputs[(slice(None), *group)], sound[group] = self._fit_group(
                group, windows, values, weights, slopes
            )

        self.context.map(fit_group, groups)
        fit = Fit(*outputs[..., None])
        # Windows whose weight sits at their rim cancel badly. A few are summed directly, and many compressed.
        many = (
            np.count_nonzero(~sound) * (self.work.window - tuning.COMPRESSED_ROWS) > tuning.FAR_SUMS * y.size
        )
        engine: Engine = CompressedOwn if many else OwnTiles
        refit(self, engine, fit, ~sound, y, robust)
        return fit

    def _fit_group(
        self, group: tuple[int, slice], windows: Windows, y: HostArray, weights: HostArray, slopes: bool
    ) -> tuple[list[Any], HostArray]:
        """The values and perhaps the slopes of one group, and where they are sound."""
        geometry, feature, degree = self.geometry, group[0], self.geometry.method.degree
        table = taylor_table(geometry.method.kernel)
        x = np.asarray(geometry.x[0])[feature, : geometry.counts[feature]]
        at, scale, reach = (
            np.asarray(array)[group] for array in (geometry.at[0], windows.scale, windows.reach)
        )
        centre, unit = 0.5 * (at[0] + at[-1]), 1.0 / reach[0]
        middle, low, high = (
            x.searchsorted(at),
            x.searchsorted(at - reach),
            x.searchsorted(at + reach, "right"),
        )
        moments, sides = np.zeros((2 * degree + 1, len(at))), np.zeros((degree + 1, len(at)))
        summed = np.zeros(len(at))
        for sign, rows, near, far in (
            (1, slice(middle[0], high.max()), middle - middle[0], high - middle[0]),
            (-1, slice(low.min(), middle[-1]), middle[-1] - middle, middle[-1] - low),
        ):
            t = (x[rows][::sign] - centre) * unit
            start, stride = sign * (centre - at) * scale, sign * scale / unit
            factors, power = [], 1.0
            for k in range(len(table)):
                factors.append(taylor_coefficient(table, k, start) * power)
                power = power * stride
            running = np.zeros(len(t) + 1)
            damping = weights[feature, rows][::sign]
            for totals, term in ((moments, damping.copy()), (sides, damping * y[feature, rows][::sign])):
                for k in range(len(factors) + len(totals) - 1):
                    np.cumsum(term, out=running[1:])
                    sums = running.take(far)
                    if k == 0 and totals is moments:
                        summed += sums
                    sums -= running.take(near)
                    for p in range(max(0, k - len(factors) + 1), min(k + 1, len(totals))):
                        totals[p] += factors[k - p] * sums
                    term *= t

        systems = LDL([moments[i + j] for i, j in lower_triangle(degree + 1)], degree + 1)
        coefficients = systems.solve(list(sides))
        readouts = terms_at([(at - centre) * unit], degree, [unit] if slopes else ())
        outputs = [
            sum(c * factor for c, factor in zip(coefficients, readout, strict=True)) for readout in readouts
        ]
        # Rounding here is relative to all the weight that was summed, not to the kernel's share of it.
        sound = (np.min(systems.pivots, axis=0) > least_pivot(summed, summed)) & (scale > 0)
        if geometry.damped:
            sound &= ~may_need_damping(systems.inverse_form(readouts[0]), moments[0])
        return outputs, sound


def row_weights(geometry: Geometry, robust: Array | None) -> HostArray:
    """The (g, n) prior weights times the (g, n, 1) robust ones."""
    weights = np.broadcast_to(1.0 if geometry.weights is None else geometry.weights, geometry.x[0].shape)
    return weights if robust is None else weights * np.asarray(robust)[..., 0]
