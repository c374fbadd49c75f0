"""What `LoessFit` asks of the pipeline. Each function prepares a geometry, and returns what takes its y.

For a robust fit, all but `ROBUST_WEIGHTS` are given those weights with each block.
"""

from collections.abc import Callable
from enum import IntFlag
from types import SimpleNamespace

from .._backend.arrays import Array, namespace, to_device_of
from .._execute.task import MatrixOf, Task, Worker
from .._local.extrapolate import hide_outside
from .._local.geometry import Geometry
from .._local.robust import mean_over_rows
from .._local.smoother import Block, Smoother, prepared
from .counts import least_squares
from .residuals import INTERPOLATING, removes_signal, squared_residuals, standardised, weighted_sum
from .statistics import row_count, second_delta, traces, weight_unit
from .variances import at_each_target, dropped_terms, variance_factor

# So many are a part of the data, like the cells that express a rare gene, rather than outliers.
MANY = 0.25


class FitStatus(IntFlag):
    """What departed from the options in one feature's fit. Several flags can be set at once."""

    OK = 0
    NEIGHBORS_RAISED = 1  # missing values left too few rows for its span, so its windows were widened
    DEGREE_LOWERED = 2  # the window of at least one row could not identify every polynomial term
    NO_DATA = 4  # no row is present, so the fit is NaN
    MANY_REJECTED = 8  # robust passes rejected over a quarter of the rows; the fit and its errors omit them
    SIGNAL_REMOVED = 16  # what robust passes rejected looks like signal: sparse counts, or a run of rows


def _for_each_column(block: Block, outputs: dict[str, Array]) -> dict[str, Array]:
    """Repeat (g, numbers, 1) outputs that do not depend on y."""
    xp, columns = namespace(block.y), block.y.shape[2]
    return {name: xp.broadcast_to(values, (*values.shape[:2], columns)) for name, values in outputs.items()}


def the_same_for_all(**outputs: Array) -> Worker:
    return lambda block: SimpleNamespace(**_for_each_column(block, outputs))


def _by_robust_weights(geometry: Geometry, name: str, compute: Callable[[Array | None], Array]) -> Worker:
    """For an output that depends on y only through its (g, n, 1) robustness weights."""
    if not geometry.method.iterations:
        return the_same_for_all(**{name: compute(None)})
    return lambda block: SimpleNamespace(**{name: compute(block.robust)})


def _centred(geometry: Geometry, block: Block) -> Array:
    """The block's y without its offset, unless a family needs that."""
    return (block.remove_offset() if geometry.method.family == "gaussian" else block).y


def _residuals(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    smoother = Smoother(geometry.at_rows(), matrix_of)

    def work(block: Block) -> SimpleNamespace:
        y = _centred(geometry, block)
        fit = smoother.at_rows.fit(y, block.robust, block.prior)
        return SimpleNamespace(residuals=y - fit.values, doubtful=fit.doubtful)

    return work


def _robust_weights(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, smoother = namespace(geometry.x[0]), Smoother(geometry.at_rows(), matrix_of)

    def work(block: Block) -> SimpleNamespace:
        robust, doubtful = smoother.robust_weights(block.remove_offset())
        if robust is None:
            robust = xp.ones_like(block.y)
        if geometry.present is not None:
            robust = xp.where(geometry.present[..., None], robust, xp.nan)
        return SimpleNamespace(robust_weights=robust, doubtful=doubtful)

    return work


def _slopes(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, smoother = namespace(geometry.x[0]), Smoother(geometry, matrix_of)
    line = (geometry.x[0] - geometry.x[0][:, :1])[..., None]
    # Across the seam of a period, that slope can be anything.
    least = 0.5 if geometry.method.period is None else 1e-12
    linear = (
        smoother if geometry.method.family == "gaussian" else Smoother(least_squares(geometry), matrix_of)
    )

    def work(block: Block) -> SimpleNamespace:
        y, weights = _centred(geometry, block), (block.robust, block.prior)
        fit = smoother.at_targets.fit(y, *weights, slopes=True)
        # A window that cannot identify a slope says 0, even for that of x itself.
        probe = line if block.prior is None and block.robust is None else line + xp.zeros_like(y)
        known = linear.at_targets.fit(probe, *weights, slopes=True).slopes
        slopes = xp.where(xp.abs(known) > least, fit.slopes, xp.nan)
        if smoother.outside is not None:
            slopes = hide_outside(
                xp.where(smoother.outside, 0.0 * fit.values, slopes), smoother.outside, geometry
            )
        return SimpleNamespace(slopes=slopes, doubtful=fit.doubtful)

    return work


def _statistics(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, smoother = namespace(geometry.x[0]), Smoother(geometry.at_rows(), matrix_of)
    rows = row_count(geometry)
    trace, enp, delta = traces(smoother.geometry, matrix_of)
    delta = xp.where(delta > INTERPOLATING * rows, delta, xp.nan)
    shared = {"trace": trace, "enp": enp, "first_delta": delta, "rows": rows}
    shared = {name: values[:, None, None] for name, values in shared.items()}

    def work(block: Block) -> SimpleNamespace:
        standard, unit = standardised(block)
        squares, fit = squared_residuals(smoother, standard)
        scale = unit * xp.sqrt(weighted_sum(squares, geometry.weights) / shared["first_delta"])
        scale = scale * weight_unit(geometry) ** 0.5
        return SimpleNamespace(**_for_each_column(block, shared), residual_scale=scale, doubtful=fit.doubtful)

    return work


def _second_delta(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    delta, ratio = second_delta(prepared(geometry.at_rows())[0], matrix_of)
    return the_same_for_all(second_delta=delta[:, None, None], delta_ratio=ratio[:, None, None])


def _stderr_factors(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    """√(Σ l²/w), which the residual scale turns into a standard error."""
    xp, (ready, outside) = namespace(geometry.x[0]), prepared(geometry)

    def factors(robust: Array | None) -> Array:
        found = xp.sqrt(at_each_target(variance_factor, matrix_of(ready), matrix_of, robust))
        return hide_outside(found / weight_unit(geometry) ** 0.5, outside, geometry)

    return _by_robust_weights(geometry, "stderr_factors", factors)


def _status(geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    xp, ready = namespace(geometry.x[0]), prepared(geometry.at_rows())[0]
    raised = geometry.neighbors > geometry.method.wanted_neighbors(geometry.counts, geometry.widths)
    raised &= geometry.method.adaptive

    def flags(robust: Array | None) -> Array:
        status = to_device_of(raised * float(FitStatus.NEIGHBORS_RAISED), geometry.x[0])
        lowered = xp.any(at_each_target(dropped_terms, matrix_of(ready), matrix_of, robust) > 0, axis=(1, 2))
        status = xp.where(lowered, status + float(FitStatus.DEGREE_LOWERED), status)
        if robust is not None:
            rejected = mean_over_rows(geometry, xp.astype(robust == 0, xp.float64))[:, 0, 0]
            status = xp.where(rejected > MANY, status + float(FitStatus.MANY_REJECTED), status)
        if geometry.present is not None:
            status = xp.where(geometry.present[:, 0], status, float(FitStatus.NO_DATA))
        return status[:, None, None]

    if not geometry.method.iterations:
        return the_same_for_all(status=flags(None))

    def work(block: Block) -> SimpleNamespace:
        assert block.robust is not None
        removed = xp.astype(removes_signal(geometry, block.y, block.robust), xp.float64)
        return SimpleNamespace(status=flags(block.robust) + float(FitStatus.SIGNAL_REMOVED) * removed)

    return work


# Reading a table is what finds, and refuses, negative weights and impossible counts.
READ = Task(lambda geometry, _: the_same_for_all(rows=row_count(geometry)[:, None, None]), {"rows": 1})
RESIDUALS = Task(_residuals, {"residuals": "rows"}, float64=False)
ROBUST_WEIGHTS = Task(_robust_weights, {"robust_weights": "rows"})
SLOPES = Task(_slopes, {"slopes": "targets"})
STATISTICS = Task(
    _statistics,
    {"trace": 1, "enp": 1, "first_delta": 1, "rows": 1, "residual_scale": 1},
    needs="squares",
    inspects="prior",
)
SECOND_DELTA = Task(_second_delta, {"second_delta": 1, "delta_ratio": 1}, needs="traces", inspects="prior")
STDERR_FACTORS = Task(_stderr_factors, {"stderr_factors": "targets"}, needs="squares", inspects="robust")
STATUS = Task(_status, {"status": 1}, needs="squares", inspects="robust")
