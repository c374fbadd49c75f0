"""Statistics of the n × n operator L of a fit without robustness weights. Each has shape (g,)."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from .._backend.arrays import Array, argsort, beside, dot, pick, slices
from .._core.engine import Exact, Job
from .._core.method import Method
from .._core.sample import Sample, full_sample
from .measure import Measurer, leverages, measured

# Up to this many rows, the ratio behind δ₂ comes from L itself, and beyond from that of fewer rows.
DENSE_ROWS, THINNED_ROWS = 3000, 1000
# Thinning leaves a window at least this many rows for each term, or all it had.
ROWS_PER_TERM = 15
CELLS_IN_CACHE = 2**18


def row_count(sample: Sample) -> Array:
    return beside(sample.count.astype(np.float64), sample.x[0])


def traces(job: Job, exact: Exact) -> tuple[Array, Array, Array]:
    """tr L, ΣL² and δ₁ = tr M, where M = (I − L)(I − L)ᵀ."""
    sample, xp = job.sample, job.place.xp
    leverage, squares = xp.unstack(measured(job, exact, leverages), axis=-1)
    trace = xp.sum(leverage, axis=1) if sample.weights is None else dot(leverage, sample.weights)
    enp = xp.sum(squares, axis=1) if sample.real is None else dot(squares, xp.astype(sample.real, xp.float64))
    return trace, enp, row_count(sample) - 2.0 * trace + enp


def square_ratios(job: Job) -> Array:
    """ΣA² / tr A, where A = I − M. It gives δ₂ = tr M² = n − 2·tr A + ΣA², and hardly depends on n."""
    sample, cells = job.sample, job.sample.x[0].shape[1] ** 2
    step = 1 if sample.count.max() > DENSE_ROWS else job.place.batch(8 * 4 * cells, CELLS_IN_CACHE / cells)
    parts = (sample.part(some) for some in slices(len(sample.count), step))
    parts = (_thinned(part, job.method) if part.count.max() > DENSE_ROWS else part for part in parts)
    return job.place.xp.concat([_square_ratio(replace(job, sample=part, at=part.x)) for part in parts])


def _square_ratio(job: Job) -> Array:
    xp, blocks, rows = job.place.xp, Measurer(job).residual_bands(), row_count(job.sample)

    def squares(matrices: Array) -> Array:
        flat = xp.reshape(matrices, (matrices.shape[0], -1))
        return dot(flat, flat)

    second = 0.0
    for i, (band, block) in enumerate(blocks):
        # M is symmetric, so what lies left of the diagonal counts twice.
        for other_band, other in blocks[: i + 1]:
            low, high = max(band.start, other_band.start), min(band.stop, other_band.stop)
            if low < high:
                left = block[..., low - band.start : high - band.start]
                right = other[..., low - other_band.start : high - other_band.start]
                second = second + (1.0 if other is block else 2.0) * squares(left @ right.mT)
    first = reduce(add, (squares(block) for _, block in blocks))
    return (second + rows - 2.0 * first) / (rows - first)


def _thinned(sample: Sample, method: Method) -> Sample:
    (rows,), (q,) = sample.count.tolist(), sample.neighbors.tolist()
    spread = beside(np.linspace(0, rows - 1, THINNED_ROWS).round().astype(np.int64), sample.x[0])
    kept = pick(argsort(sample.x[0]), spread) if method.predictors > 1 else spread
    weights = None if sample.weights is None else pick(sample.weights, kept)
    thin = full_sample(tuple(pick(x, kept) for x in sample.x), weights, sample.span, method)
    fewer = max(round(q * THINNED_ROWS / rows), min(q, ROWS_PER_TERM * method.terms))
    return replace(thin, neighbors=np.array([fewer]))
