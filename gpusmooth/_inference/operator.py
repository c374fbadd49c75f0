"""Statistics of the n × n operator L of a fit without robustness weights."""

from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from .._backend.arrays import (
    Array,
    argsort,
    dot,
    gather,
    namespace,
    searchsorted,
    slices,
    to_device_of,
    to_host,
)
from .._core.engine import Exact, Job
from .._core.line import line_windows
from .._core.method import Method
from .._core.sample import Sample, full_sample
from .._scatter.choose import compiled_engine
from .measure import Measurer, leverages, measured

# δ₂ comes from L itself up to this many rows or, if its band is no larger than that square, this many.
DENSE_ROWS, BANDED_ROWS = 3000, 50_000
# Beyond, it is scaled up from this many.
THINNED_ROWS = 1000
# Thinning leaves a window at least this many rows for each term, or all it had.
ROWS_PER_TERM = 15
CELLS_IN_CACHE = 2**20
# Ctrl-C is seen only between calls of a compiled loop.
MOST_PRODUCTS = 2e10


def row_count(sample: Sample) -> Array:
    return to_device_of(sample.count.astype(np.float64), sample.x[0])


def traces(job: Job, exact: Exact) -> tuple[Array, Array, Array]:
    """The (g,) tr L, ΣL² and δ₁ = tr M, where M = (I − L)(I − L)ᵀ."""
    sample, xp = job.sample, job.context.xp
    leverage, squares = xp.unstack(measured(job, exact, leverages), axis=-1)
    trace = xp.sum(leverage, axis=1) if sample.weights is None else dot(leverage, sample.weights)
    enp = xp.sum(squares, axis=1) if sample.real is None else dot(squares, xp.astype(sample.real, xp.float64))
    return trace, enp, row_count(sample) - 2.0 * trace + enp


def second_deltas(job: Job, exact: Exact) -> Array:
    """δ₂ = tr M², or NaN if L is too large; then ΣA² / tr A for A = I − M. The shape is (g, 2).

    That ratio hardly depends on n, and gives δ₂ = n − 2·tr A + ΣA².
    """
    sample, xp, cells = job.sample, job.context.xp, job.sample.x[0].shape[1] ** 2
    step = job.context.batch(8 * 4 * cells, CELLS_IN_CACHE / cells)
    if exact is compiled_engine:
        step = int(MOST_PRODUCTS / cells**1.5)
    step = 1 if sample.count.max() > DENSE_ROWS else step

    def of(part: Sample) -> Array:
        whole = _fits_in_memory(part, job.method)
        part = part if whole else _thinned(part, job.method)
        (first, second), rows = _deltas(replace(job, sample=part, at=part.x), exact), row_count(part)
        return xp.stack(
            [second if whole else second * xp.nan, (second + rows - 2.0 * first) / (rows - first)], axis=1
        )

    return xp.concat([of(sample.part(some)) for some in slices(len(sample.count), step)])


def _fits_in_memory(sample: Sample, method: Method) -> bool:
    rows, x = int(sample.count.max()), sample.x[0]
    if not DENSE_ROWS < rows <= BANDED_ROWS or method.predictors > 1:
        return rows <= DENSE_ROWS
    reach = line_windows(sample, x, method, at_rows=True).reach
    return (
        int(to_host(namespace(x).sum(searchsorted(x, x + reach, "right") - searchsorted(x, x - reach))))
        <= DENSE_ROWS**2
    )


def _deltas(job: Job, exact: Exact) -> tuple[Array, Array]:
    if exact is compiled_engine:
        return tuple(compiled_engine(job).deltas())
    xp, blocks = job.context.xp, Measurer(job).residual_bands()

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
    return reduce(add, (squares(block) for _, block in blocks)), second


def _thinned(sample: Sample, method: Method) -> Sample:
    (rows,), (q,) = sample.count.tolist(), sample.neighbors.tolist()
    spread = to_device_of(np.linspace(0, rows - 1, THINNED_ROWS).round().astype(np.int64), sample.x[0])
    kept = gather(argsort(sample.x[0]), spread) if method.predictors > 1 else spread
    weights = None if sample.weights is None else gather(sample.weights, kept)
    thin = full_sample(tuple(gather(x, kept) for x in sample.x), weights, sample.span, method)
    fewer = max(round(q * THINNED_ROWS / rows), min(q, ROWS_PER_TERM * method.terms))
    return replace(thin, neighbors=np.array([fewer]))
