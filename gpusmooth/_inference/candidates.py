"""The windows that are tried when the caller names none."""

import numpy as np

from .._backend.arrays import Array, to_device_of, to_host
from .._core.engine import Exact, Job
from .._core.method import Method
from .._data.table import Table
from .._scatter.run import summaries
from .._scatter.task import Task, Worker, the_same_for_all

# Near its minimum the error is flat, so steps of about 1.5 lose only a few percent. They do not depend
# on n, so that a feature with gaps has the candidates that it would have without those rows.
LADDER = np.array(
    [
        *(float(f"{step}e{power}") for power in range(-10, -1) for step in (1, 1.5, 2, 3, 4.5, 7)),
        *(0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0),
    ]
)


def least_neighbors(method: Method) -> int:
    """Twice the fewest rows that work, which is well clear of interpolating them."""
    return max(2 * method.fewest_neighbors, 6)


def default_spans(method: Method, rows: int) -> Array:
    spans = LADDER[:-1]
    return np.append(spans[method.wanted_neighbors(rows, spans) >= least_neighbors(method)], 1.0)


def default_factors(method: Method, finest: float) -> Array:
    """Ascending bandwidths as shares of the range of x, from a FWHM of twice `finest` to one of 2."""
    factors = LADDER * (2 / method.kernel.fwhm)
    return factors[factors >= narrowest_factors(method, finest)]


def narrowest_factors(method: Method, finest: Array) -> Array:
    return finest * (1 - 1e-9) * (2 / method.kernel.fwhm)


def ranges_and_finest(table: Table, method: Method, device: str) -> Array:
    """On the host, each feature's range of the first predictor, and its lowest step on the ladder."""
    return summaries(table, method, 0.0, device, Task(_resolution, 2, "plain"))


def _resolution(job: Job, exact: Exact) -> Worker:
    sample, predictors = job.sample, job.method.predictors
    last = sample.count[:, None] - 1
    rank, rows = np.arange(sample.x[0].shape[1]), np.minimum(least_neighbors(job.method) // 2, last)
    ranges, finest = [], np.ones(last.shape)

    def quantile(values: Array, counted: Array, share: float) -> Array:
        rank_at = (share * (counted.sum(axis=1, keepdims=True) - 1)).astype(np.int64)
        return np.take_along_axis(np.sort(np.where(counted, values, np.inf)), rank_at, axis=1)

    for axis in sample.x:
        # Padding repeats one of the rows, and must end up last.
        x = np.sort(np.where(rank <= last, to_host(axis), np.inf))
        gaps, runs = (np.take_along_axis(x, np.minimum(rank + step, last), 1) - x for step in (1, rows))
        ranges.append(np.take_along_axis(x, last, axis=1) - x[:, :1])
        # Where x is dense, the half maximum should enclose a few rows, or else one set of replicates.
        crowded = quantile(runs, rank + rows <= last, 0.25) * ((last + 1) / rows) ** (1 - 1 / predictors)
        finest = np.fmin(finest, np.maximum(crowded, 0.5 * quantile(gaps, gaps > 0, 0.5)) / ranges[-1] / 2)
    return the_same_for_all(to_device_of(np.stack([ranges[0], finest], axis=1), sample.x[0]))
