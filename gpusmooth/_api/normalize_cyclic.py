"""Cyclic loess: removing differences between samples that depend on the level of expression."""

from typing import Any, Literal

import numpy as np

from .. import _tuning as tuning
from .._backend import progress
from .._backend.arrays import Array, HostArray
from .._backend.context import Context
from .._cyclic.cells import LINE
from .._cyclic.curves import Lowess
from .._cyclic.cycles import Samples
from .._data.arrays import as_floats
from .._data.matrix import Matrix
from .._data.options import one_of, positive_number, whole_number
from .._data.presence import is_present, lowest_weight, refuse_negative
from .._execute.device import Estimate
from .._execute.plan import Plan, entry_point, plan
from .._local.method import neighbors_in_span
from .._scale.excerpt import read_excerpt
from .._scale.orientation import feature_axis
from .._scale.recognize import scale_of_expression
from .._scale.scale import checked_log_base
from .hints import ArrayLike, Auto, Axis, Container
from .methods import MOST_ITERATIONS

CyclicMethod = Literal["fast", "pairs", "affy"]

METHODS = {"fast": Samples.fast, "pairs": Samples.pairs, "affy": Samples.affy}
# Half a million curves a cycle. A table with more samples than this is most likely transposed.
MOST_PAIRED_SAMPLES = 1000


@entry_point
def normalize_cyclic(
    y: ArrayLike,
    *,
    log_base: float | Auto | None = "auto",
    span: float = 0.7,
    cycles: int = 3,
    method: CyclicMethod = "fast",
    iterations: int = 3,
    weights: ArrayLike | None = None,
    axis: Axis | None = None,
    device: str = "auto",
) -> Plan[Container]:
    """Normalize samples to each other by cyclic loess, as limma's ``normalizeCyclicLoess`` does.

    NaN, ±inf and masked cells are left out of the fits and stay missing. No other value is lost.
    A wild value, far outside the range of all samples, is left out of the fits too, but is normalized.
    Nor has a gene that is the same in every sample any say in the fits.

    Parameters
    ----------
    y : array, shape (genes, samples)
        Logs, linear intensities or counts. Linear values are normalized on their logs and come back
        linear. Their zeros are missing, as are zeros that stand apart from all measured logs.
    log_base : float, None or "auto"
        A number for logs, or None for linear values. ``"auto"`` takes values above 64 and whole numbers as
        linear, refuses proportions and other small values that may be either, and takes the rest as logs.
    span : float
        The share of the genes in each window, or of their total weight. At most 1.
    cycles : int
        How often to go through all samples; limma's ``iterations``.
    method : {"fast", "pairs", "affy"}
        ``"fast"`` fits each sample against the mean of all. The others fit every pair of samples:
        ``"pairs"`` corrects after each fit, and ``"affy"`` after each cycle.
    iterations : int
        Robust refits of each curve.
    weights : array, shape (genes,), optional
        Not negative. A gene of weight 0 or NaN has no say in the curves, but is normalized.
    axis : int or str, optional
        The axis of `y` along which the genes lie. By default 0, unless `y` looks transposed.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        As in `loess`.

    Returns
    -------
    array
        The shape of `y`, with its array type, labels and device. float32 stays float32.

    Examples
    --------
    >>> import numpy as np
    >>> level = np.linspace(4, 14, 500)
    >>> y = np.column_stack([level, 1.2 * level - 1])
    >>> normalize_cyclic(y)[[0, -1]].round(6)
    array([[ 3.9,  3.9],
           [14.9, 14.9]])
    """
    matrix = Matrix(y, 0 if axis is None else axis, "genes × samples")
    cycle = METHODS[one_of(method, "method", METHODS)]
    cycles = whole_number(cycles, "cycles", 0, MOST_ITERATIONS)
    iterations = whole_number(iterations, "iterations", 0, MOST_ITERATIONS)
    span = positive_number(span, "span")
    _check_size(matrix, span, method)
    base = checked_log_base(log_base)
    weights = _gene_weights(weights, matrix)
    curves = matrix.columns * (1 if method == "fast" else (matrix.columns - 1) / 2)
    seconds = 1e-9 * tuning.CYCLIC_CELL_NS * matrix.rows * curves * cycles * (1 + iterations)
    steps = cycles * (1 if method == "fast" else 2 * matrix.columns)

    def normalize(context: Context) -> Array:
        if 0 in matrix.view.shape:
            return matrix.output((matrix.columns, matrix.rows), context)
        excerpt = read_excerpt(matrix, context)
        scale = scale_of_expression(excerpt, base)
        if axis is None:
            _refuse_transposed(matrix, feature_axis(excerpt, scale))
        lowess = Lowess(span, iterations, None if weights is None else context.put(weights[None, :]))
        samples = Samples(matrix, scale, lowess, context.for_work(seconds))
        for _ in range(cycles):
            with progress.share(1 / cycles):
                cycle(samples)
        return samples.finished()

    def job(context: Context) -> Container:
        return matrix.labels.like_y(matrix.like_y(normalize(context).T))

    estimate = Estimate(seconds, tuning.GPU_CYCLIC_STEP_SECONDS * steps + seconds / tuning.GPU_WORTH_CORES)
    return plan(job, matrix.given, device, lambda: estimate)


def _check_size(matrix: Matrix, span: float, method: str) -> None:
    seen = f"y has {matrix.rows} genes along axis {matrix.axis} and {matrix.columns} samples"
    if matrix.given.ndim == 1:
        raise ValueError(f"y must be a table of genes × samples; got shape {tuple(matrix.given.shape)}")
    if span > 1:
        raise ValueError(f"span is a share of the genes, so at most 1; got {span:g}")
    if 0 in matrix.view.shape:
        return
    if neighbors_in_span(span, matrix.rows) < LINE.fewest_neighbors:
        raise ValueError(f"a window needs {LINE.fewest_neighbors} genes, but span={span:g} and {seen}")
    if method != "fast" and matrix.columns > MOST_PAIRED_SAMPLES:
        raise ValueError(
            f"method={method!r} fits every pair, and takes at most {MOST_PAIRED_SAMPLES} samples; {seen}. "
            "Use method='fast' or, if the genes lie along the other axis, pass that as axis"
        )


def _refuse_transposed(matrix: Matrix, gene_axis: int | None) -> None:
    """The other functions take samples × features, and here that would erase the genes' differences."""
    if gene_axis == 1:
        reason = "its columns differ from one another far more than its rows, as genes do"
    elif gene_axis is None and matrix.columns > matrix.rows:
        reason = "its values do not show which axis holds the genes"
    else:
        return
    raise ValueError(
        f"y would have {matrix.rows} genes and {matrix.columns} samples, but {reason}. "
        "Pass axis=1 if it is samples × genes, or axis=0 if this is meant"
    )


def _gene_weights(weights: Any, matrix: Matrix) -> HostArray | None:
    """Weights on the host with a maximum of 1, or None if they are all equal."""
    if weights is None:
        return None
    weights = as_floats(matrix.per_row(weights, "weights"))
    matrix.check_length(weights, "weights")
    if matrix.rows == 0:
        return None
    refuse_negative(float(lowest_weight(weights)))
    weights = np.where(is_present(weights=weights), weights, 0.0)
    if not weights.any():
        raise ValueError("weights are all zero or missing, so no gene is left to fit the curves to")
    return None if weights.min() == weights.max() else weights / weights.max()
