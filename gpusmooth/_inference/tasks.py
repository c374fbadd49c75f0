"""What `LoessFit` asks of the pipeline. Each function prepares a geometry, and returns what takes its y.

For a robust fit, all but `ROBUST_WEIGHTS` are given those weights with each block.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntFlag

from .._backend.arrays import Array, to_device_of
from .._core.engine import Exact, Fit, Job
from .._core.robustness import mean
from .._core.smoother import Block, Smoother, prepared, within_range
from .._scatter.task import Task, Worker, for_each_column, the_same_for_all
from .measure import dropped_terms, measured, variances
from .operator import row_count, second_deltas, traces
from .residuals import at_rows, squared_residuals, standardised, weighted_sum

# A δ₁ below this share of n is rounding: the fit passes through every row.
INTERPOLATING = 1e-9
# So many are a part of the data, like the cells that express a rare gene, rather than outliers.
MANY = 0.25


class FitStatus(IntFlag):
    """What departed from the options in one feature's fit. Several flags can be set at once."""

    OK = 0
    NEIGHBORS_RAISED = 1  # missing values left too few rows for its span, so its windows were widened
    DEGREE_LOWERED = 2  # the window of at least one row could not identify every polynomial term
    NO_DATA = 4  # no row is present, so the fit is NaN
    MANY_REJECTED = 8  # robust passes rejected over a quarter of the rows; the fit and its errors omit them


def _residuals(job: Job, exact: Exact) -> Worker:
    smoother = at_rows(job, exact)

    def work(block: Block) -> Fit:
        y = block.centred().y
        fit = smoother.at_rows.fit(y, block.prior, block.robust)
        return Fit(y - fit.values, None, fit.doubtful)

    return work


def _robust_weights(job: Job, exact: Exact) -> Worker:
    smoother, xp, real = at_rows(job, exact), job.context.xp, job.sample.real

    def work(block: Block) -> Fit:
        robust, doubtful = smoother.robust_weights(block.centred())
        robust = xp.ones_like(block.y) if robust is None else robust
        return Fit(robust if real is None else xp.where(real[..., None], robust, xp.nan), None, doubtful)

    return work


def _slopes(job: Job, exact: Exact) -> Worker:
    smoother, xp = Smoother(replace(job, slopes=True), exact), job.context.xp
    line = (job.sample.x[0] - job.sample.x[0][:, :1])[..., None]

    def work(block: Block) -> Fit:
        y, robust = block.centred().y, block.robust
        fit = smoother.at_targets.fit(y, block.prior, robust)
        # A window that cannot identify a slope says 0, even for that of x itself.
        probe = line if block.prior is None and robust is None else line + xp.zeros_like(y)
        known = smoother.at_targets.fit(probe, block.prior, robust).slopes
        slopes = xp.where(xp.abs(known) > 0.5, fit.slopes, xp.nan)
        if smoother.outside is not None:
            slopes = within_range(xp.where(smoother.outside, 0.0 * fit.values, slopes), smoother.outside, job)
        return Fit(slopes, None, fit.doubtful)

    return work


def _statistics(job: Job, exact: Exact) -> Worker:
    smoother, xp, sample = at_rows(job, exact), job.context.xp, job.sample
    trace, enp, delta = traces(smoother.job, exact)
    delta = xp.where(delta > INTERPOLATING * row_count(sample), delta, xp.nan)
    shared = xp.stack([trace, enp, delta, row_count(sample)], axis=1)[..., None]

    def work(block: Block) -> Fit:
        standard, unit = standardised(block)
        squares = squared_residuals(smoother, standard)
        scale = unit * xp.sqrt(weighted_sum(squares.values, sample.weights) / delta[:, None, None])
        scale = scale if sample.heaviest is None else scale * xp.sqrt(sample.heaviest)[..., None]
        return Fit(xp.concat([for_each_column(shared, block), scale], axis=1), None, squares.doubtful)

    return work


def _second_deltas(job: Job, exact: Exact) -> Worker:
    return the_same_for_all(second_deltas(prepared(replace(job, at=job.sample.x))[0], exact)[..., None])


def _by_robust_weights(job: Job, measure: Callable[[Array | None], Array]) -> Worker:
    """For what depends on y only through its (g, n) robustness weights."""
    if not job.method.iterations:
        return the_same_for_all(measure(None))

    def work(block: Block) -> Fit:
        assert block.robust is not None
        return Fit(measure(block.robust[..., 0]))

    return work


def _operator_norms(job: Job, exact: Exact) -> Worker:
    (ready, outside), xp, heaviest = prepared(job), job.context.xp, job.sample.heaviest

    def norms(robust: Array | None) -> Array:
        found = xp.sqrt(measured(ready, exact, variances, robust))
        found = found if heaviest is None else found / xp.sqrt(heaviest)[..., None]
        return within_range(found, outside, job)

    return _by_robust_weights(job, norms)


def _status(job: Job, exact: Exact) -> Worker:
    xp, sample, ready = job.context.xp, job.sample, prepared(replace(job, at=job.sample.x))[0]
    raised = sample.neighbors > job.method.wanted_neighbors(sample.count, sample.span)

    def flags(robust: Array | None) -> Array:
        status = to_device_of(raised * float(FitStatus.NEIGHBORS_RAISED), sample.x[0])
        lowered = xp.any(measured(ready, exact, dropped_terms, robust) > 0, axis=(1, 2))
        status = xp.where(lowered, status + float(FitStatus.DEGREE_LOWERED), status)
        if robust is not None:
            rejected = mean(sample, xp.astype(robust == 0, xp.float64)[..., None])[:, 0, 0]
            status = xp.where(rejected > MANY, status + float(FitStatus.MANY_REJECTED), status)
        if sample.real is not None:
            status = xp.where(sample.real[:, 0], status, float(FitStatus.NO_DATA))
        return status[:, None, None]

    return _by_robust_weights(job, flags)


RESIDUALS = Task(_residuals, "rows")
ROBUST_WEIGHTS = Task(_robust_weights, "rows", double=True)
SLOPES = Task(_slopes, double=True)
STATISTICS = Task(_statistics, 5, "plain", "measures")  # numbered as below
SECOND_DELTAS = Task(_second_deltas, 2, "plain", "tiles")
OPERATOR_NORMS = Task(_operator_norms, "targets", "robust", "measures", double=True)  # √(Σ l²/w)
STATUS = Task(_status, 1, "robust", "measures")

TRACE, ENP, DELTA, ROWS, SCALE = range(5)
