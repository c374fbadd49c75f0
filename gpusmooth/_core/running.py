"""Exact fits in linear time, for one predictor and a polynomial kernel.

On each side of a target the kernel is a polynomial in x, so a window's moments are combinations
of running sums of powers of x. Nearby targets form a group with one origin, and the sums run
outward from the group, so that a value outside a window never enters that window's sums.
"""

import math
from typing import Any

import numpy as np

from .._backend.arrays import Array, slices
from .basis import readouts
from .covered import COVERED_ROWS, CoveredEngine, refit
from .digest import DIGEST_COST
from .engine import Exact, Fit, Job
from .kernels import Kernel
from .line import line_windows
from .solve import Factors, least_pivot, pairs
from .tiled import TiledEngine

# A group's width in bandwidths. Wider ones are cheaper and lose more digits.
GROUP_WIDTH = 0.4
# Direct sums are cheaper for groups of fewer targets than this.
FEWEST_TARGETS = 32
# From this many rows in a window, compiled running sums beat compiled direct sums.
RUNNING_ROWS = 500


def taylor_table(kernel: Kernel) -> Array:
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


class RunningEngine:
    """The running sums in NumPy, for one column per geometry."""

    diagnoses = False

    def __init__(self, job: Job) -> None:
        self._job = job
        self._table = taylor_table(job.method.kernel)
        self._windows = line_windows(job.sample, job.at[0], job.method, job.at is job.sample.x)
        most = job.context.batch(8 * 80, 2**16)
        self._groups = []
        for feature, (at, reach) in enumerate(zip(job.at[0], self._windows.reach, strict=True)):
            first = 0
            while first < len(at):
                last = int(at.searchsorted(at[first] + GROUP_WIDTH * reach[first], "right"))
                if last - first >= FEWEST_TARGETS:
                    parts = slices(last - first, most)
                    self._groups += [(feature, slice(first + s.start, first + s.stop)) for s in parts]
                first = max(last, first + 1) if last - first >= FEWEST_TARGETS else first + FEWEST_TARGETS

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        job, sample = self._job, self._job.sample
        weights = sample.times(robust)
        outputs = np.empty((1 + job.slopes, *job.at[0].shape))
        sound = np.zeros(job.at[0].shape, bool)

        def fit_group(group: tuple[int, slice]) -> None:
            outputs[(slice(None), *group)], sound[group] = self._fit_group(group, y[..., 0], weights)

        job.context.map(fit_group, self._groups)
        # Windows whose weight sits at their rim cancel badly. A few are summed directly, and many covered.
        direct_pairs = np.count_nonzero(~sound) * max(job.share * y.shape[1] - COVERED_ROWS, 0)
        exact: Exact = CoveredEngine if direct_pairs > DIGEST_COST * y.size else TiledEngine
        refit(exact, job, y, robust, outputs, ~sound)
        return Fit(*outputs[..., None])

    def _fit_group(self, group: tuple[int, slice], y: Array, weights: Array) -> tuple[list[Array], Array]:
        job, feature, degree = self._job, group[0], self._job.method.degree
        x = job.sample.x[0][feature, : job.sample.count[feature]]
        at, scale, reach = job.at[0][group], self._windows.scale[group], self._windows.reach[group]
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
            for k in range(len(self._table)):
                factors.append(taylor_coefficient(self._table, k, start) * power)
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

        systems = Factors([moments[i + j] for i, j in pairs(degree + 1)], degree + 1)
        coefficients = systems.solve(list(sides))
        outputs = [
            sum(c * factor for c, factor in zip(coefficients, readout, strict=True))
            for readout in readouts([(at - centre) * unit], degree, unit if job.slopes else None)
        ]
        # Rounding here is relative to all the weight that was summed, not to the kernel's share of it.
        return outputs, (np.min(systems.pivots, axis=0) > least_pivot(summed, summed)) & (scale > 0)
