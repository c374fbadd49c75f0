"""What `LoessFit` asks of the pipeline. Each function prepares a geometry, and returns what takes its y."""

from dataclasses import replace
from enum import IntFlag

from .._backend.arrays import Array, beside, namespace
from .._core.engine import Exact, Fit, Job
from .._core.smoother import Block, Smoother, either, prepared, within_range
from .._scatter.task import Task, Worker
from .measure import dropped_terms, measured, variances
from .operator import row_count, second_deltas, traces
from .residuals import at_rows, squared_residuals, standardised, weighted_sum

# A δ₁ below this share of n is rounding: the fit passes through every row.
INTERPOLATING = 1e-9


class FitStatus(IntFlag):
    """What departed from the options in one feature's fit. Several flags can be set at once."""

    OK = 0
    NEIGHBORS_RAISED = 1  # missing values left too few rows for its span, so its windows were widened
    DEGREE_LOWERED = 2  # the window of at least one row could not identify every polynomial term
    NO_DATA = 4  # no row is present, so the fit is NaN


def _for_each_column(values: Array, y: Array) -> Array:
    return namespace(y).broadcast_to(values, (*values.shape[:2], y.shape[2]))


def _robust(smoother: Smoother, block: Block) -> tuple[Array, Array, Array]:
    """y without its centre, its robustness weights if there are any, and the doubtful columns."""
    block = block.centred()
    return block.y, *smoother.robust_weights(block)


def _residuals(job: Job, exact: Exact) -> Worker:
    smoother = at_rows(job, exact)

    def work(block: Block) -> Fit:
        y, robust, doubtful = _robust(smoother, block)
        fit = smoother.at_rows.fit(y, block.prior, robust)
        return Fit(y - fit.values, None, either(doubtful, fit.doubtful))

    return work


def _robust_weights(job: Job, exact: Exact) -> Worker:
    smoother, xp, real = at_rows(job, exact), job.place.xp, job.sample.real

    def work(block: Block) -> Fit:
        y, robust, doubtful = _robust(smoother, block)
        robust = xp.ones_like(y) if robust is None else robust
        return Fit(robust if real is None else xp.where(real[..., None], robust, xp.nan), None, doubtful)

    return work


def _slopes(job: Job, exact: Exact) -> Worker:
    smoother, xp = Smoother(replace(job, slopes=True), exact), job.place.xp
    line = (job.sample.x[0] - job.sample.x[0][:, :1])[..., None]

    def work(block: Block) -> Fit:
        y, robust, doubtful = _robust(smoother, block)
        fit = smoother.at_targets.fit(y, block.prior, robust)
        # A window that cannot identify a slope says 0, even for that of x itself.
        probe = line if block.prior is None and robust is None else line + xp.zeros_like(y)
        known = smoother.at_targets.fit(probe, block.prior, robust).slopes
        slopes = xp.where(xp.abs(known) > 0.5, fit.slopes, xp.nan)
        if smoother.outside is not None:
            slopes = within_range(xp.where(smoother.outside, 0.0 * fit.values, slopes), smoother.outside, job)
        return Fit(slopes, None, either(doubtful, fit.doubtful))

    return work


def _statistics(job: Job, exact: Exact) -> Worker:
    smoother, xp, sample = at_rows(job, exact), job.place.xp, job.sample
    trace, enp, delta = traces(smoother.job, exact)
    delta = xp.where(delta > INTERPOLATING * row_count(sample), delta, xp.nan)
    shared = xp.stack([trace, enp, delta, row_count(sample)], axis=1)[..., None]

    def work(block: Block) -> Fit:
        standard, unit = standardised(block)
        squares = squared_residuals(smoother, standard)
        scale = unit * xp.sqrt(weighted_sum(squares.values, sample.weights) / delta[:, None, None])
        scale = scale if sample.heaviest is None else scale * xp.sqrt(sample.heaviest)[..., None]
        return Fit(xp.concat([_for_each_column(shared, block.y), scale], axis=1), None, squares.doubtful)

    return work


def _second_deltas(job: Job, exact: Exact) -> Worker:
    found = second_deltas(prepared(replace(job, at=job.sample.x))[0], exact)

    def work(block: Block) -> Fit:
        return Fit(_for_each_column(found[..., None], block.y))

    return work


def _operator_norms(job: Job, exact: Exact) -> Worker:
    (ready, outside), xp, heaviest = prepared(job), job.place.xp, job.sample.heaviest

    def norms(robust: Array | None) -> Array:
        found = xp.sqrt(measured(ready, exact, variances, robust))
        found = found if heaviest is None else found / xp.sqrt(heaviest)[..., None]
        return within_range(found, outside, job)

    plain, smoother = (None, at_rows(job, exact)) if job.method.iterations else (norms(None), None)

    def work(block: Block) -> Fit:
        if smoother is None:
            return Fit(_for_each_column(plain, block.y))
        return Fit(norms(_robust(smoother, block)[1][..., 0]))

    return work


def _status(job: Job, exact: Exact) -> Worker:
    smoother, xp, sample = at_rows(job, exact), job.place.xp, job.sample
    raised = sample.neighbors > job.method.wanted_neighbors(sample.count, sample.span)
    flags = beside(raised * float(FitStatus.NEIGHBORS_RAISED), sample.x[0])
    plain = None if job.method.iterations else measured(smoother.job, exact, dropped_terms)

    def work(block: Block) -> Fit:
        dropped = plain
        if dropped is None:
            robust = _robust(smoother, block)[1]
            dropped = measured(smoother.job, exact, dropped_terms, robust[..., 0])
        status = xp.where(xp.any(dropped > 0, axis=(1, 2)), flags + float(FitStatus.DEGREE_LOWERED), flags)
        if sample.real is not None:
            status = xp.where(sample.real[:, 0], status, float(FitStatus.NO_DATA))
        return Fit(_for_each_column(status[:, None, None], block.y))

    return work


RESIDUALS = Task(_residuals, "rows")
ROBUST_WEIGHTS = Task(_robust_weights, "rows", double=True)
SLOPES = Task(_slopes, double=True)
STATISTICS = Task(_statistics, 5, "plain", "measures")  # numbered as below
SECOND_DELTAS = Task(_second_deltas, 2, "plain", "tiles")
OPERATOR_NORMS = Task(_operator_norms, "targets", "robust", "measures", double=True)  # √(Σ l²/w)
STATUS = Task(_status, 1, "robust", "measures")

TRACE, ENP, DELTA, ROWS, SCALE = range(5)
