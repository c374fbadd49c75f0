"""Drift correction: removing each feature's trend through the QC injections, and aligning batches."""

from typing import Any

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, HostArray
from .._backend.context import Context
from .._data.arrays import to_type_of
from .._data.kinds import is_pandas, is_polars
from .._data.matrix import Matrix
from .._data.options import flag, one_of, positive_number, whole_number
from .._drift.correction import Options, correct
from .._drift.protect import design_matrix
from .._drift.removal import Removed
from .._drift.report import MEASURES
from .._drift.result import DriftCorrection, DriftReport, describe
from .._drift.sequence import Sequence
from .._execute.device import Estimate
from .._execute.plan import Plan, entry_point, plan
from .._local.kernels import KERNELS, KernelName
from .._local.method import Method
from .._scale.scale import checked_log_base
from .hints import ArrayLike, Auto, Axis, Degree
from .methods import MOST_ITERATIONS


@entry_point
def correct_drift(
    y: ArrayLike,
    order: ArrayLike,
    qc: ArrayLike | None,
    batch: ArrayLike | None = None,
    *,
    log_base: float | Auto | None = "auto",
    study: ArrayLike | None = None,
    protect: ArrayLike | None = None,
    denoise: bool = False,
    span: float | Auto = "auto",
    degree: Degree = 1,
    kernel: KernelName | None = None,
    iterations: int = 2,
    min_qc: int = 3,
    axis: Axis | None = None,
    device: str = "auto",
) -> Plan[DriftCorrection]:
    """Remove each feature's drift within batches, and the offsets between them.

    Trends are fitted to the logarithms of the QCs, and are constant beyond a feature's first and last QC in
    a batch. The study samples say whether to believe a QC: a jump that they share is removed, and one that
    they do not share is left out. Missing values (NaN, ±inf, masked cells, and zeros unless they lie among
    the measured logs) come back as they were.

    Parameters
    ----------
    y : array, shape (injections, features) or (injections,)
        Intensities or their logs, with rows in any order. A sparse or Dask array is loaded whole.
    order : array, shape (injections,)
        Run order or time: numbers or dates, distinct within a batch. It may have gaps, or restart.
        Like `qc`, `batch`, `study` and `protect`, it may instead name an index level or coordinate of `y`.
        It alone may also name a column of a polars `y`.
    qc : array of bool, shape (injections,), or None
        Which injections are of the pooled quality-control sample. With None, trends and batch levels are
        fitted to the study samples, whose run order must be random apart from `protect`.
    batch : array, shape (injections,), optional
        Labels, such as numbers or text. By default all injections are one batch.
    log_base : float, None or "auto"
        The base if `y` holds logs, or None for linear values. ``"auto"`` takes a table with values above 64
        as linear, and refuses any other.
    study : array of bool, shape (injections,), optional
        Which injections are study samples; by default all but the QCs. The rest, such as blanks, dilutions
        and references, are corrected but have no say in the fits or the report.
    protect : array, shape (injections,) or (injections, covariates), optional
        Group labels, or covariates, whose effects must survive. Only the study samples need values. With
        QCs, it also lets the samples level any batch in which a feature has no QC value.
    denoise : bool
        Also remove the technical error that features share from injection to injection. It needs QCs. A
        change in nearly all features, or a broad one in very few samples, is partly removed with it.
    span : "auto" or float
        ``"auto"`` blends fits from flat to flexible by cross-validation, pooled over the features. A number
        gives every feature and batch the `loess` fit of that span, through all QCs that did not fail.
    degree : {0, 1, 2}
        Degree of the local polynomials.
    kernel : str, optional
        How weight falls with distance, as in `loess`. By default Gaussian for ``span="auto"``, else tricube.
    iterations : int
        Robust refits, which take weight from outlying values. With 0 every QC is believed, and none fails.
    min_qc : int
        With fewer values of a feature to fit in a batch, only the batch's level is corrected. At least 2.
    axis : int or str, optional
        The axis of `y` along which the injections lie. By default 0, unless a square `y` looks transposed.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        As in `loess`.

    Returns
    -------
    DriftCorrection
        ``corrected``, ``trend``, ``status``, ``report``, ``failed`` and ``keep()``. float32 stays float32.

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
    _refuse_own_columns(y, order=order, qc=qc, batch=batch, study=study)
    matrix = Matrix(y, 0 if axis is None else axis, "injections × features", order)
    sequence = Sequence(matrix, qc, batch, study)
    if isinstance(span, str) and span != "auto":
        raise ValueError(f"span must be 'auto' or a positive number; got {span!r}")
    if kernel is None:
        kernel = "gaussian" if isinstance(span, str) else "tricube"
    if flag(denoise, "denoise") and qc is None:
        raise ValueError(
            "denoise=True learns the technical error from the QCs, and so cannot go with qc=None"
        )
    options = Options(
        method=Method(
            kernel=KERNELS[one_of(kernel, "kernel", KERNELS)],
            degree=whole_number(degree, "degree", 0, 2),
            predictors=1,
            iterations=whole_number(iterations, "iterations", 0, MOST_ITERATIONS),
        ),
        span=None if isinstance(span, str) else positive_number(span, "span"),
        min_qc=whole_number(min_qc, "min_qc", 2),
        log_base=checked_log_base(log_base),
        design=None if protect is None else design_matrix(protect, matrix, sequence),
        denoise=denoise,
        # Otherwise the length of `order` has settled the layout.
        check_layout=axis is None and matrix.rows == matrix.columns,
    )
    feature_ns = tuning.DRIFT_CELL_NS * matrix.rows + tuning.DRIFT_ANCHOR_NS * len(sequence.anchors)
    if denoise:
        feature_ns += tuning.DENOISE_CELL_NS * matrix.rows
    seconds = 1e-9 * feature_ns * matrix.columns
    estimate = Estimate(
        seconds,
        tuning.GPU_DRIFT_SETUP_SECONDS + seconds / tuning.GPU_WORTH_CORES,
        result_cells=2 * matrix.rows * matrix.columns,
    )

    def job(context: Context) -> DriftCorrection:
        return _labelled(matrix, sequence, *correct(matrix, sequence, options, context, seconds))

    return plan(job, matrix.given, device, lambda: estimate)


def _refuse_own_columns(y: Any, **sheet: Any) -> None:
    """Such a column would be corrected like the features, and a run order would make logs look linear."""
    columns = getattr(y, "columns", ()) if is_pandas(y) or is_polars(y) else ()
    for argument, column in sheet.items():
        name = getattr(column, "name", None)
        if name is not None and name in columns and type(y[name]) is type(column) and y[name].equals(column):
            raise ValueError(
                f"{argument} is also column {name!r} of y, where it would be corrected as a feature; "
                "drop that column from y"
            )


def _labelled(
    matrix: Matrix, sequence: Sequence, done: Removed, failed_anchors: HostArray
) -> DriftCorrection:
    labels = matrix.labels
    failed = np.zeros(matrix.rows, bool)
    failed[sequence.rows[sequence.anchors]] = failed_anchors
    columns = ALL if matrix.given.ndim == 2 else 0
    measures = (to_type_of(done.measures[i, columns], matrix.given) for i in range(len(MEASURES)))
    return DriftCorrection(
        labels.like_y(matrix.like_y(done.corrected)),
        labels.like_y(matrix.like_y(done.trend)),
        labels.with_rows(matrix.like_y(done.status), sequence.labels, "batch"),
        DriftReport(*map(labels.per_feature, measures, MEASURES)),
        matrix.label_rows(failed, "failed"),
        done.scale,
        describe(sequence, matrix.columns, failed, done.unaligned),
    )
