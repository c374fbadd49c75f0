"""The windows that are tried when the caller names none."""

import numpy as np

from .._backend.arrays import HostArray, to_device_of, to_host
from .._backend.context import Context
from .._data.table import Table
from .._execute.run import summaries
from .._execute.task import MatrixOf, Task, Worker, workload
from .._local.geometry import Geometry
from .._local.method import Method
from .tasks import the_same_for_all

# Near its minimum the error is flat, so steps of about 1.5 lose only a few percent. They do not depend
# on n, so that a feature with gaps has the candidates that it would have without those rows.
LADDER = np.array(
    [
        *(float(f"{step}e{power}") for power in range(-10, -1) for step in (1, 1.5, 2, 3, 4.5, 7)),
        *(0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0),
    ]
)
# Counts say less than measurements do, and in smaller windows their likelihood often has no maximum.
LEAST_COUNT_ROWS = 16


def least_neighbors(method: Method) -> int:
    """Twice the fewest rows that work, which is well clear of interpolating them."""
    return max(2 * method.fewest_neighbors, 6 if method.family == "gaussian" else LEAST_COUNT_ROWS)


def default_spans(method: Method, rows: int) -> HostArray:
    spans = LADDER[:-1]
    return np.append(spans[method.wanted_neighbors(rows, spans) >= least_neighbors(method)], 1.0)


def default_factors(method: Method, finest: float) -> HostArray:
    """Ascending bandwidths as shares of the range of x, from a FWHM of twice `finest` to one of 2."""
    factors = LADDER * (2 / method.kernel.fwhm)
    return np.compress(factors >= narrowest_factors(method, finest), factors)


def narrowest_factors(method: Method, finest: HostArray | float) -> HostArray:
    return np.asarray(finest * (1 - 1e-9) * (2 / method.kernel.fwhm))


def ranges_and_finest(table: Table, method: Method, context: Context) -> tuple[HostArray, HostArray]:
    """Each feature's range of the first predictor, and its lowest step on the ladder."""
    task, widths = Task(_resolution, {"ranges": 1, "finest": 1}, inspects="prior"), np.ones(table.fits)
    work = workload(table, method, widths, task)._replace(window_share=0.0)  # it fits nothing
    found = summaries(table, work, widths, task, context)
    return found["ranges"][0], found["finest"][0]


def _resolution(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    predictors = geometry.method.predictors
    last = geometry.counts[:, None] - 1
    rank, rows = np.arange(geometry.x[0].shape[1]), np.minimum(least_neighbors(geometry.method) // 2, last)
    ranges, finest = [], np.ones(last.shape)

    def quantile(values: HostArray, counted: HostArray, share: float) -> HostArray:
        rank_at = (share * (counted.sum(axis=1, keepdims=True) - 1)).astype(np.int64)
        return np.take_along_axis(np.sort(np.where(counted, values, np.inf)), rank_at, axis=1)

    for axis, period in zip(geometry.x, geometry.method.period or [None] * predictors, strict=True):
        # Padding repeats one of the rows, and must end up last.
        x = np.sort(np.where(rank <= last, to_host(axis), np.inf))
        gaps, runs = (np.take_along_axis(x, np.minimum(rank + step, last), 1) - x for step in (1, rows))
        ranges.append(
            np.take_along_axis(x, last, axis=1) - x[:, :1] if period is None else np.full(last.shape, period)
        )
        # Where x is dense, the half maximum should enclose a few rows, or else one set of replicates.
        crowded = quantile(runs, rank + rows <= last, 0.25) * ((last + 1) / rows) ** (1 - 1 / predictors)
        finest = np.fmin(finest, np.maximum(crowded, 0.5 * quantile(gaps, gaps > 0, 0.5)) / ranges[-1] / 2)
    example = geometry.x[0]
    return the_same_for_all(
        ranges=to_device_of(ranges[0][..., None], example), finest=to_device_of(finest[..., None], example)
    )
