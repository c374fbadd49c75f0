"""Statistics of the n × n operator L of a fit without robustness weights. Each has shape (g,)."""

from dataclasses import replace

import numpy as np

from .._backend.arrays import Array, argsort, beside, dot, pick, slices
from .._core.engine import Job
from .._core.sample import Sample, full_sample
from .measure import Measurer, leverages, measured

# Up to this many rows, δ₂ comes from L itself. Beyond, it is scaled up from that of fewer rows.
DENSE_ROWS, THINNED_ROWS = 3000, 1000
# Thinning leaves a window at least this many rows for each term, or all it had.
ROWS_PER_TERM = 15
CELLS_IN_CACHE = 2**18
ROWS_PER_PRODUCT = 256


def row_count(sample: Sample) -> Array:
    return beside(sample.count.astype(np.float64), sample.x[0])


def traces(job: Job) -> tuple[Array, Array, Array]:
    """tr L, ΣL² and δ₁ = tr M, where M = (I − L)(I − L)ᵀ."""
    sample, xp = job.sample, job.place.xp
    leverage, squares = xp.unstack(measured(job, leverages), axis=-1)
    trace = xp.sum(leverage, axis=1) if sample.weights is None else dot(leverage, sample.weights)
    enp = xp.sum(squares, axis=1) if sample.real is None else dot(squares, xp.astype(sample.real, xp.float64))
    return trace, enp, row_count(sample) - 2.0 * trace + enp


def deltas(job: Job) -> tuple[Array, Array]:
    """δ₁ = tr M and δ₂ = tr M²."""
    sample, xp = job.sample, job.place.xp
    cells = sample.x[0].shape[1] ** 2
    step = 1 if sample.count.max() > DENSE_ROWS else job.place.batch(8 * 4 * cells, CELLS_IN_CACHE / cells)
    found = []
    for some in slices(len(sample.count), step):
        part = sample.part(some)
        found.append(
            (_scaled_up if part.count.max() > DENSE_ROWS else _dense)(replace(job, sample=part, at=part.x))
        )
    first, second = (xp.concat(list(delta)) for delta in zip(*found, strict=True))
    return first, second


def _dense(job: Job) -> tuple[Array, Array]:
    xp, rest = job.place.xp, Measurer(job).residual_operator()

    def squares(matrices: Array) -> Array:
        return xp.sum(dot(matrices, matrices), axis=1)

    second = 0.0
    for part in slices(rest.shape[1], ROWS_PER_PRODUCT):
        # M is symmetric, so what lies left of the diagonal block counts twice.
        block = rest[:, part, :] @ rest[:, : part.stop, :].mT
        second = second + 2.0 * squares(block) - squares(block[..., part])
    return squares(rest), second


def _scaled_up(job: Job) -> tuple[Array, Array]:
    """With M = I − A, δ₂ = n − 2·tr A + ΣA². The ratio of ΣA² to tr A hardly depends on n."""
    sample, (rows,), (q,) = job.sample, job.sample.count.tolist(), job.sample.neighbors.tolist()
    spread = beside(np.linspace(0, rows - 1, THINNED_ROWS).round().astype(np.int64), sample.x[0])
    kept = pick(argsort(sample.x[0]), spread) if job.method.predictors > 1 else spread
    weights = None if sample.weights is None else pick(sample.weights, kept)
    thin = full_sample(tuple(pick(x, kept) for x in sample.x), weights, sample.span, job.method)
    fewer = max(round(q * THINNED_ROWS / rows), min(q, ROWS_PER_TERM * job.method.terms))
    thin = replace(thin, neighbors=np.array([fewer]))
    first, second = _dense(replace(job, sample=thin, at=thin.x))
    ratio = (second + THINNED_ROWS - 2.0 * first) / (THINNED_ROWS - first)
    _, _, first = traces(job)
    return first, rows - (2.0 - ratio) * (rows - first)
