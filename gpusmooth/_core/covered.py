"""Wide windows in NumPy: each tile of targets is fitted on the stand-ins of a digest."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._backend.arrays import Array, slices
from .digest import (
    CENTRE,
    FILLED,
    LEAF,
    OFFSETS,
    RADIUS,
    SUMMARY,
    VALUES,
    WEIGHTS,
    digest,
    is_smooth,
    run_counts,
)
from .engine import Exact, Fit, Job
from .kernels import kernel_weights
from .line import line_windows
from .operators import Weighted, operator_rows
from .tile import Windows
from .tiled import PAIRS_IN_CACHE, TiledEngine

# From this many rows in a window, its stand-ins and leftover rows are fewer.
COVERED_ROWS = 3000
TARGETS_PER_TILE = 128


class CoveredEngine:
    """For one predictor and one column per geometry."""

    diagnoses = False

    def __init__(self, job: Job) -> None:
        self._job = job
        self._windows = line_windows(job.sample, job.at[0], job.method, job.at is job.sample.x)

    def fit(self, y: Array, prior: Array | None, robust: Array | None) -> Fit:
        job, sample = self._job, self._job.sample
        weights, outputs = sample.times(robust), np.empty((1 + job.slopes, *job.at[0].shape))
        for f, count in enumerate(sample.count.tolist()):
            rows = np.stack([array[f, :count] for array in (sample.x[0], y[..., 0], weights)])
            fit_tile = partial(self._fit_tile, f, rows, digest(*rows[:, None])[0], outputs)
            job.context.map(fit_tile, slices(outputs.shape[2], TARGETS_PER_TILE), 1 / len(y))
        if robust is not None:
            # Stand-ins know only the product of the weights, and an emptied window needs the prior ones.
            refit(TiledEngine, job, y, robust, outputs, np.isnan(outputs[0]))
        return Fit(*outputs[..., None])

    def _fit_tile(self, feature: int, rows: Array, runs: Array, outputs: Array, targets: slice) -> None:
        method, at = self._job.method, self._job.at[0][feature, targets]
        windows = Windows(*(field[feature, targets, None] for field in self._windows))
        x, y, weights = _cover(rows, runs, at, windows, not method.kernel.compact)
        if len(at) > 1 and len(at) * len(x) > self._job.context.batch(8 * 8 * 16, PAIRS_IN_CACHE):
            middle = (targets.start + targets.stop) // 2
            for half in (slice(targets.start, middle), slice(middle, targets.stop)):
                self._fit_tile(feature, rows, runs, outputs, half)
            return
        at = at - at[0]
        kernel = kernel_weights(method.kernel, np.abs(x - at[:, None]), *windows[:3])
        tile = Weighted(
            kernel[None], (x[None],), (at[None],), Windows(*(f.T for f in windows)), weights[None]
        )
        fits = operator_rows(tile, method.degree, self._job.slopes, y[None, :, None])
        outputs[:, feature, targets] = np.concatenate(fits)[..., 0]


def _cover(rows: Array, runs: Array, at: Array, windows: Windows, gaussian: bool) -> Array:
    """The x, y and weights that serve all the targets, with x counted from the first of them."""
    counts, pieces, numbers = run_counts(rows.shape[1]), [], np.zeros(0, np.int64)
    for level in reversed(range(len(counts))):
        # An odd last run has no parent.
        numbers = np.concatenate([2 * numbers, 2 * numbers + 1, np.arange(counts[level] & ~1, counts[level])])
        entries = runs[sum(counts[:level]) + numbers]
        centre, radius, filled = (entries[:, SUMMARY, field] for field in (CENTRE, RADIUS, FILLED))
        distance = np.abs(centre - at[:, None])
        unreached = distance - radius > windows.reach * (1 + 1e-9)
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


def refit(exact: Exact, job: Job, y: Array, robust: Array | None, outputs: Array, doubtful: Array) -> None:
    """Overwrite the (outputs, g, m) fits at the (g, m) `doubtful` targets with those of another engine."""
    for feature in np.flatnonzero(doubtful.any(axis=1)):
        one = slice(feature, feature + 1)
        at, repeats = np.unique(job.at[0][feature, doubtful[feature]], return_inverse=True)
        engine = exact(replace(job, sample=job.sample.part(one, trim=False), at=(at[None],), passes=1))
        fit = engine.fit(y[one], None, None if robust is None else robust[one])
        redone: list[Array] = [fit.values, fit.slopes]
        for output, values in zip(outputs, redone, strict=False):
            output[feature, doubtful[feature]] = values[0, repeats, 0]
