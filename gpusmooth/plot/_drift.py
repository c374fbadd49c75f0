"""Pictures of a drift correction."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import LogLocator, NullFormatter

from .._backend.arrays import Array
from .._correct_drift import DriftCorrection
from .._data.matrix import Matrix
from .._drift.sequence import Sequence
from ._features import find, numbers, require

MOST_BATCH_LABELS = 20


def drift(
    result: DriftCorrection,
    y: Any,
    order: Any,
    qc: Any,
    batch: Any = None,
    *,
    feature: Any = 0,
    axis: int | str = 0,
    axes: Any = None,
) -> tuple[Axes, Axes]:
    """Draw one feature against run order, with its trend, and again after correction.

    Parameters
    ----------
    result : DriftCorrection
        What `correct_drift` returned.
    y, order, qc, batch, axis
        What it was given. Batches whose run orders overlap are drawn one after another.
    feature : int or label
        As in `fit`.
    axes : two matplotlib axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    (Axes, Axes)
        Before and after.
    """
    require(result, "result", "correct_drift", DriftCorrection)
    matrix = Matrix(y, axis, "injections × features", order)
    matrix.labels.samples(result.corrected, "result", or_like_y=True)  # refuses other labels
    sequence = Sequence(matrix, qc, batch)
    column, name = find(feature, matrix.labels)
    raw, trend, corrected = (_column(table, column, matrix) for table in (y, result.trend, result.corrected))
    x, x_label = _positions(sequence)
    if axes is None:
        axes = plt.subplots(2, 1, sharex=True, sharey=True, figsize=(8, 5), layout="constrained")[1]
    before, after = axes
    measured = np.isfinite(raw) & (raw != 0)
    rsds = (numbers(rsd, "result").reshape(-1)[column] for rsd in result.report[:2])
    titles = (f"{name}, before: QC RSD", "After: cross-validated QC RSD")
    for ax, values, title, rsd in zip(axes, (raw, corrected), titles, rsds, strict=True):
        study, control = measured & ~sequence.is_qc, measured & sequence.is_qc
        ax.plot(x[study], values[study], ".", color="0.65", markersize=4, label="sample")
        ax.plot(x[control], values[control], "o", color="C0", markersize=4, label="QC")
        ax.set_title(f"{title} {_percent(rsd)}", loc="left", fontsize="medium", parse_math=False)
        ax.set_ylabel("value")
    for number, label in enumerate(sequence.labels.tolist()):
        (rows,) = np.nonzero(sequence.row_batch == number)
        rows = rows[np.argsort(x[rows])]
        before.plot(x[rows], trend[rows], color="C3", label=None if number else "trend")
        if 1 < sequence.batches <= MOST_BATCH_LABELS:
            for ax in axes:
                ax.axvline(x[rows[0]], color="0.85", linewidth=1, zorder=0)
            at_top: Any = {
                "transform": after.get_xaxis_transform(),
                "va": "top",
                "size": "small",
                "color": "0.4",
            }
            after.text(x[rows[0]], 0.98, f" {label}", parse_math=False, **at_top)
    before.set_ymargin(0.2)  # room for the legend
    before.legend(loc="upper right", ncols=3, fontsize="small", frameon=False, borderaxespad=0)
    after.set_xlabel(x_label)
    if x.dtype.kind == "M":
        dates = ConciseDateFormatter(after.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        after.xaxis.set_major_formatter(dates)
    return before, after


def drift_rsd(result: DriftCorrection, *, ax: Axes | None = None) -> Axes:
    """Draw the features' QC RSDs before correction and, cross-validated, after.

    Parameters
    ----------
    result : DriftCorrection
        What `correct_drift` returned. Features that lack either RSD are left out of both histograms,
        unless none has an RSD after correction. Then only the first is drawn.
    ax : matplotlib axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    Axes
    """
    require(result, "result", "correct_drift", DriftCorrection)
    rsds = np.stack([numbers(rsd, "result").reshape(-1) for rsd in result.report[:2]])
    # One batch without QC injections leaves every feature unaligned.
    rsds = rsds if np.isfinite(rsds[1]).any() else rsds[:1]
    rsds = rsds[:, np.isfinite(rsds).all(axis=0)]
    if rsds.size == 0:
        raise ValueError("no feature has enough QC values for an RSD")
    if ax is None:
        ax = plt.subplots(figsize=(6.5, 4), layout="constrained")[1]
    # A logarithmic axis has no place for 0, so the first bin takes all below a tenth of a percent.
    shown = np.maximum(rsds, 0.1)
    bins = np.geomspace(shown.min() / 1.1, shown.max() * 1.1, 51).tolist()
    for values, rsd, name, color in zip(
        shown, rsds, ("before", "after, cross-validated"), ("0.45", "C0"), strict=False
    ):
        ax.hist(values, bins, color=color, alpha=0.55, label=f"{name}: median {_percent(np.median(rsd))}")
    ax.set(xscale="log", xlabel="QC RSD", ylabel="features")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}%")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_ymargin(0.25)  # room for the legend
    ax.legend(loc="upper right", frameon=False)
    return ax


def _percent(value: float) -> str:
    return f"{value:.1f}%" if np.isfinite(value) else "unknown"


def _column(table: Any, column: int, like: Matrix) -> Array:
    matrix = Matrix(table, like.axis, "injections × features")
    if matrix.given.shape != like.given.shape:
        shapes = f"{tuple(matrix.given.shape)} and y {tuple(like.given.shape)}"
        raise ValueError(f"result is not the correction of this y: it has shape {shapes}")
    return numbers(matrix.view[:, column], "result")


def _positions(sequence: Sequence) -> tuple[Array, str]:
    """Run order as given or, if the batches overlap in it, the count of injections through them all."""
    order, time, batch = sequence.order, sequence.row_time, sequence.row_batch
    in_time = batch[np.lexsort((batch, time))]
    if np.count_nonzero(np.diff(in_time)) == sequence.batches - 1 and order.dtype.kind != "m":
        return np.asarray(order), "run order"
    return np.argsort(sequence.ranked) + 1, "injection, batch by batch"
