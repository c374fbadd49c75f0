"""Drift correction: removing each feature's trend through the QC injections, and aligning batches."""

from typing import Any, NamedTuple

from ._api.methods import MOST_ITERATIONS
from ._backend.arrays import Array
from ._backend.context import Context
from ._data.arrays import to_type_of
from ._data.matrix import Matrix
from ._data.options import one_of, positive_number, whole_number
from ._drift.blend import Candidates
from ._drift.fixed import FixedSpan
from ._drift.pooling import pooled_blend
from ._drift.readings import Scale
from ._drift.removal import Removal
from ._drift.sequence import Sequence
from ._execute.device import Estimate
from ._execute.plan import Plan, entry_point, plan
from ._local.kernels import KERNELS
from ._local.method import Method
from ._tuning import GPU_WORTH_CORES

SECONDS_PER_CELL, SECONDS_PER_QC_CELL = 7e-9, 7e-8
# Starting the kernels, however small the table.
GPU_SECONDS = 0.05


class DriftReport(NamedTuple):
    """One percentage per feature, on the scale of intensities. NaN where too few values are left.

    `rsd_after` and `d_ratio` are also NaN for a feature that has values in a batch without any QC value.
    Those stay unaligned, by an amount that nothing measures.
    """

    rsd_before: Array
    """The QCs' standard deviation over their mean, as they came."""
    rsd_after: Array
    """The same after correction, each QC being corrected by a trend that has not seen it."""
    d_ratio: Array
    """The standard deviation of those QCs over that of the other injections, corrected."""


class DriftCorrection(NamedTuple):
    """What `correct_drift` returns. All arrays have the type, labels and device of `y`."""

    corrected: Array
    """Shaped like `y`."""
    trend: Array
    """Shaped like `y` and in its units: what a QC would have measured at each injection."""
    status: Array
    """A `DriftStatus` for each batch and feature: shaped like `y`, with the sorted batches for injections."""
    report: DriftReport

    def __repr__(self) -> str:
        tables = (
            f"{name}=<{type(table).__name__} {' × '.join(f'{size:,}' for size in table.shape)}>"
            for name, table in zip(self._fields[:3], self[:3], strict=True)
        )
        return f"DriftCorrection({', '.join(tables)}, report=<{', '.join(DriftReport._fields)}>)"


@entry_point
def correct_drift(
    y: Any,
    order: Any,
    qc: Any,
    batch: Any = None,
    *,
    log_base: float | None = None,
    span: float | str = "auto",
    degree: int = 1,
    kernel: str | None = None,
    iterations: int = 2,
    min_qc: int = 3,
    axis: int | str = 0,
    device: str = "auto",
) -> Plan[DriftCorrection]:
    """Remove each feature's drift within batches, and the offsets between them, using QC injections.

    Trends are fitted to the logarithms of the QCs alone. They are constant beyond a feature's first and
    last QC in a batch. Zeros, NaN, ±inf and masked cells are left out of the fit and come back as they were.

    Parameters
    ----------
    y : array, shape (injections, features) or (injections,)
        Intensities, with rows in any order. A sparse or Dask array is loaded whole.
    order : array, shape (injections,)
        Run order or time: numbers or dates, distinct within a batch. It may have gaps, or restart.
        Like `qc` and `batch`, it may instead name an index level or coordinate of `y`.
    qc : array of bool, shape (injections,)
        Which injections are of the pooled quality-control sample.
    batch : array, shape (injections,), optional
        Labels, such as numbers or text. By default all injections are one batch.
    log_base : float, optional
        If `y` is already logged, the base. The trend is then subtracted.
    span : "auto" or float
        ``"auto"`` blends fits from flat to flexible by cross-validation, pooled over the features.
        A number gives every feature and batch the `loess` fit of that span.
    degree : {0, 1, 2}
        Degree of the local polynomials.
    kernel : {"tricube", "epanechnikov", "uniform", "gaussian"}, optional
        How weight falls with distance. By default Gaussian for ``span="auto"``, else tricube.
    iterations : int
        Robust refits, which take weight from outlying QCs. With ``span="auto"``, any number above 0
        also leaves out short runs of QCs that jump away from the others.
    min_qc : int
        With fewer QC values of a feature in a batch, only the batch's level is corrected. At least 2.
    axis : int or str
        The axis of `y` along which the injections lie.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        As in `loess`.

    Returns
    -------
    DriftCorrection
        ``corrected``, ``trend``, ``status`` and ``report``. float32 stays float32.

    Examples
    --------
    >>> import numpy as np
    >>> order = np.arange(9)
    >>> y = np.array([100, 50, 100, 200, 100, 0, 100, 80, 100]) * 0.9 ** (order - 4)
    >>> result = correct_drift(y, order, qc=order % 2 == 0)
    >>> result.corrected.round(2)
    array([100.,  50., 100., 200., 100.,   0., 100.,  80., 100.])
    >>> print(result.report.rsd_before.round(1), result.report.rsd_after.round(1))
    32.9 0.0
    """
    matrix = Matrix(y, axis, "injections × features", order)
    sequence = Sequence(matrix, qc, batch)
    if kernel is None:
        kernel = "gaussian" if isinstance(span, str) else "tricube"
    method = Method(
        kernel=KERNELS[one_of(kernel, "kernel", KERNELS)],
        degree=whole_number(degree, "degree", 0, 2),
        predictors=1,
        iterations=whole_number(iterations, "iterations", 0, MOST_ITERATIONS),
    )
    min_qc = whole_number(min_qc, "min_qc", 2)
    if isinstance(span, str) and span != "auto":
        raise ValueError(f"span must be 'auto' or a positive number; got {span!r}")
    fixed_span = None if isinstance(span, str) else positive_number(span, "span")
    if log_base is not None and (log_base := positive_number(log_base, "log_base")) <= 1:
        raise ValueError(f"log_base must be above 1, such as 2 or 10; got {log_base:g}")

    seconds = matrix.columns * (SECONDS_PER_CELL * matrix.rows + SECONDS_PER_QC_CELL * sequence.qcs)

    def correct(context: Context) -> Removal:
        context, knots = context.for_work(seconds), sequence.knots(sequence.is_qc | (fixed_span is not None))
        removal = Removal(matrix, sequence, knots, Scale(log_base), context)
        rsd = removal.survey()
        if fixed_span is None:
            candidates = Candidates(sequence, method, context)
            removal.remove(pooled_blend(candidates, removal.readings, rsd, removal.step, context), min_qc)
        else:
            fit = FixedSpan(sequence, fixed_span, method, context, seconds)
            removal.remove(fit, max(min_qc, method.fewest_neighbors))
        return removal

    def job(context: Context) -> DriftCorrection:
        done = correct(context)
        columns = slice(None) if matrix.given.ndim == 2 else 0
        report = [to_type_of(done.report[i, columns], matrix.given) for i in range(3)]
        corrected, trend, status = map(matrix.like_y, (done.corrected, done.trend, done.status))
        labels = matrix.labels
        return DriftCorrection(
            labels.like_y(corrected),
            labels.like_y(trend),
            labels.with_rows(status, sequence.labels, "batch"),
            DriftReport(*map(labels.per_feature, report, DriftReport._fields)),
        )

    return plan(job, matrix.given, device, lambda: Estimate(seconds, GPU_SECONDS + seconds / GPU_WORTH_CORES))
