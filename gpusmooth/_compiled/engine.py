"""The launcher of the scalar loops on the CPU."""

import math
from typing import Any

import numpy as np

from .._backend.arrays import Array, slices
from .._core.digest import digest
from .._core.engine import Fit, Job
from .._core.method import Method
from .._core.running import RUNNING_ROWS
from .._core.sample import Points, Sample
from .._core.space import distances
from .._core.tile import Windows
from .cpu import loops
from .lanes import LANES
from .specialise import Variant
from .sweep import SCRATCH_WIDTH

TARGETS_PER_THREAD = 2000
# Ctrl-C is seen only between calls of a loop, so none takes more than about half a second.
MOST_TARGETS, MOST_COVERED = 250_000, 50_000
# For one window's stand-ins and leftover rows.
COVER_ROOM = 2**13


def _input(array: Array, dtype: Any = np.float64) -> Array:
    """One dtype, layout and flag for every input, since each other combination is another compilation."""
    repeated = array.ndim == 2 and array.strides[0] == 0
    view = np.ascontiguousarray(array[:1] if repeated else array, dtype).view()
    view.flags.writeable = False
    return view


def compiled_weights(
    sample: Sample, x: Points, at: Points, real: Array | None, method: Method
) -> tuple[Array, Windows]:
    """As `_core.space.space_weights`."""
    (groups, rows), targets = x[0].shape, at[0].shape[1]
    weights, windows, number = np.empty((groups, targets, rows)), np.empty((4, groups, targets)), np.empty(1)
    count = np.full(groups, rows) if real is None else real.sum(axis=1)
    loops(Variant(method.kernel, 0, method.adaptive, False, False))["weigh_targets"](
        *map(_input, (np.array(x), np.array(at), distances(at))),
        *(_input(size, np.int64) for size in (count, sample.neighbors)), _input(sample.stretch(method)),
        weights, weights.view(np.int64), windows, number, number.view(np.int64),
    )  # fmt: skip
    return weights, Windows(*windows)


class CompiledEngine:
    """For one predictor and one column per geometry."""

    diagnoses = True

    def __init__(self, job: Job) -> None:
        self._job = job
        sample, method = job.sample, job.method
        width = sample.widths(method)
        self._x, self._at = _input(sample.x[0]), _input(job.at[0])
        self._sizes = _input(sample.count, np.int64), _input(sample.neighbors, np.int64), _input(width)
        self._running = (
            method.kernel.compact
            and not method.interpolate
            and job.diagnostic != "squares"
            and sample.neighbors.max() >= RUNNING_ROWS
        )

    def deltas(self) -> Array:
        """For targets that are the rows, the (2, g) tr M and tr M²."""
        method, weights, rows = self._job.method, self._job.sample.weights, self._x.shape[1]
        variant = Variant(method.kernel, method.degree, method.adaptive, weights is not None, False)
        blocks, deltas = -(-rows // LANES), np.empty((2, len(self._job.sample.count)))
        arguments = (self._x, self._x if weights is None else _input(weights), *self._sizes)
        band, bands = (
            int(self._job.sample.neighbors.max() * method.reach) + 2 * LANES,
            np.empty((blocks, 3), np.int64),
        )
        while not loops(variant)["sum_deltas"](
            *arguments, np.empty(blocks * LANES * min(band, rows)), bands, deltas
        ):
            band *= 2  # for ties, or a wide Gaussian
        return deltas

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        job, method, prior = self._job, self._job.method, self._job.sample.weights
        weighted = prior is not None or method.iterations > 0
        if prior is None:
            prior = np.ones((1, y.shape[1] if weighted else 0))
        weights = prior if robust is None else prior * robust[..., 0]
        variant = Variant(
            method.kernel, method.degree, method.adaptive, weighted, bool(self._running), job.diagnostic
        )
        rows = (self._x, _input(y[..., 0]), _input(weights), _input(prior))
        groups, targets = job.at[0].shape
        outputs = np.empty((groups, targets)), np.empty((groups, targets * job.two_outputs))
        share = max(-(-targets // job.context.threads), TARGETS_PER_THREAD) if groups == 1 else targets
        parts = slices(targets, min(share, MOST_TARGETS * (16 if self._running else 1)))

        def fit_part(part: slice) -> Array:
            group = min(part.stop - part.start, job.context.batch(4 * 8 * SCRATCH_WIDTH, math.inf))
            scratch, finished = (
                np.empty((group if self._running else 0, SCRATCH_WIDTH)),
                np.empty(groups, bool),
            )
            loops(variant)["fit_features"](
                *rows, *self._sizes, self._at, *outputs, part.start, part.stop, scratch, finished
            )
            return finished

        def finish(feature: int) -> None:
            x, y, w, prior, at = (array[min(feature, len(array) - 1)] for array in (*rows, self._at))
            sizes = [size[feature] for size in self._sizes]
            if not weighted:
                w = prior = _input(np.ones(len(x)))
            runs = digest(x[None], y[None], w[None])[0]
            fit_covered = loops(variant._replace(weighted=True))["fit_covered"]  # stand-ins have weights
            arguments = (*sizes, at, *(output[feature] for output in outputs))
            job.context.map(
                lambda part: fit_covered(
                    x, y, w, prior, runs, np.empty((3, COVER_ROOM)), *arguments, part.start, part.stop
                ),
                slices(targets, min(share, MOST_COVERED)),
                0.5 / groups,
            )

        for feature in np.flatnonzero(~np.all(job.context.map(fit_part, parts, 0.5), axis=0)).tolist():
            finish(feature)
        return job.fit_of(*outputs)
