"""Pictures of a drift correction."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import LogLocator, NullFormatter

from .._backend.arrays import HostArray, to_host
from .._data.matrix import Matrix
from .._drift.result import DriftCorrection, on_host, percent
from .._drift.sequence import Sequence
from ._features import HOST, find, one_panel, panels, require

MOST_BATCH_LABELS = 20
STYLES: dict[str, dict[str, Any]] = {
    "sample": {"marker": ".", "color": "0.65", "markersize": 4},
    "QC": {"marker": "o", "color": "C0", "markersize": 4},
    "other": {"marker": "+", "color": "0.4", "markersize": 4},
    "failed QC": {"marker": "x", "color": "C3", "markersize": 7, "markeredgewidth": 1.5},
}


def drift(
    result: DriftCorrection,
    y: Any,
    order: Any,
    qc: Any,
    batch: Any = None,
    *,
    study: Any = None,
    feature: Any = 0,
    axis: int | str = 0,
    axes: Any = None,
) -> tuple[Axes, Axes]:
    """Draw one feature against run order, with its trend, and again after correction.

    Parameters
    ----------
    result : DriftCorrection
        What `correct_drift` returned.
    y, order, qc, batch, study, axis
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
    matrix, sequence = checked_run(result, y, order, qc, batch, study, axis)
    column, name = find(feature, matrix.labels)
    raw, trend, corrected = (
        to_host(table.read(sequence.rows, slice(column, column + 1), HOST))[:, 0]
        for table in (matrix, like_y(result.trend, matrix), like_y(result.corrected, matrix))
    )
    if axes is None:
        axes = plt.subplots(2, 1, sharex=True, sharey=True, figsize=(8, 5), layout="constrained")[1]
    before, after = panels(axes, 2)
    x = draw_run_axis(sequence, after)
    with np.errstate(all="ignore"):
        measured = np.isfinite(result._scale.logs(raw))
    rsds = (on_host(rsd).reshape(-1)[column] for rsd in result.report[:2])
    titles = (f"{name}, before: QC RSD", "After: cross-validated QC RSD")
    for ax, values, title, rsd in zip((before, after), (raw, corrected), titles, rsds, strict=True):
        for kind, rows in sample_types(result, sequence).items():
            shown = rows & measured
            ax.plot(x[shown], values[shown], linestyle="", label=kind, **STYLES[kind])
        ax.set_title(f"{title} {percent(rsd)}", loc="left", fontsize="medium", parse_math=False)
        ax.set_ylabel("value")
    for number in range(sequence.batches):
        rows = sequence.batch == number
        before.plot(x[rows], trend[rows], color="C1", label=None if number else "trend")
    draw_batch_starts(sequence, x, before, named=False)
    draw_batch_starts(sequence, x, after, named=True)
    before.set_ymargin(0.2)  # room for the legend
    before.legend(loc="upper right", ncols=5, fontsize="small", frameon=False, borderaxespad=0)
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
    rsds = np.stack([on_host(rsd).reshape(-1) for rsd in result.report[:2]])
    # One batch without QC injections leaves every feature unaligned.
    rsds = rsds if np.isfinite(rsds[1]).any() else rsds[:1]
    rsds = rsds[:, np.isfinite(rsds).all(axis=0)]
    if rsds.size == 0:
        raise ValueError("no feature has enough QC values for an RSD")
    ax = one_panel(ax)
    # A logarithmic axis has no place for 0, so the first bin takes all below a tenth of a percent.
    shown = np.maximum(rsds, 0.1)
    bins = np.geomspace(shown.min() / 1.1, shown.max() * 1.1, 51).tolist()
    for values, rsd, name, color in zip(
        shown, rsds, ("before", "after, cross-validated"), ("0.45", "C0"), strict=False
    ):
        ax.hist(values, bins, color=color, alpha=0.55, label=f"{name}: median {percent(np.median(rsd))}")
    ax.set(xscale="log", xlabel="QC RSD", ylabel="features")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}%")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_ymargin(0.25)  # room for the legend
    ax.legend(loc="upper right", frameon=False)
    return ax


def checked_run(
    result: DriftCorrection, y: Any, order: Any, qc: Any, batch: Any, study: Any, axis: int | str
) -> tuple[Matrix, Sequence]:
    require(result, "result", "correct_drift", DriftCorrection)
    matrix = Matrix(y, axis, "injections × features", order)
    return matrix, Sequence(matrix, qc, batch, study)


def like_y(table: Any, y: Matrix) -> Matrix:
    """A table of the result, which must have the shape and labels of `y`."""
    matrix = Matrix(y.labels.samples(table, "result", or_like_y=True), y.axis, "injections × features")
    if matrix.given.shape != y.given.shape:
        shapes = f"{tuple(matrix.given.shape)} and y {tuple(y.given.shape)}"
        raise ValueError(f"result is not the correction of this y: it has shape {shapes}")
    return matrix


def sample_types(result: DriftCorrection, sequence: Sequence) -> dict[str, HostArray]:
    """Flags over the sorted injections, for each key of `STYLES` that occurs."""
    failed = on_host(result.failed)[sequence.rows] > 0
    types = {
        "sample": sequence.is_study,
        "QC": sequence.is_qc & ~failed,
        "other": ~sequence.is_study & ~sequence.is_qc,
        "failed QC": failed,
    }
    return {kind: rows for kind, rows in types.items() if rows.any()}


def draw_run_axis(sequence: Sequence, ax: Axes) -> HostArray:
    """Label the x axis, and return where the sorted injections lie on it.

    That is the run order as given or, if the batches overlap in it, the count through them all.
    """
    in_time = sequence.batch[np.lexsort((sequence.batch, sequence.time))]
    if np.count_nonzero(np.diff(in_time)) >= sequence.batches or sequence.order.dtype.kind == "m":
        ax.set_xlabel("injection, batch by batch")
        return np.arange(1, len(in_time) + 1)
    x = np.asarray(sequence.order)
    ax.set_xlabel("run order")
    if x.dtype.kind == "M":
        ax.xaxis.update_units(x)  # type: ignore[no-untyped-call]
        dates = ConciseDateFormatter(ax.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates)
    return x


def draw_batch_starts(sequence: Sequence, x: HostArray, ax: Axes, *, named: bool) -> None:
    if not 1 < sequence.batches <= MOST_BATCH_LABELS:
        return
    at_top: Any = {"transform": ax.get_xaxis_transform(), "va": "top", "size": "small", "color": "0.4"}
    for label, start in zip(sequence.labels, x[sequence.starts_of(sequence.batch)[:-1]], strict=True):
        ax.axvline(start, color="0.85", linewidth=1, zorder=0)
        if named:
            ax.text(start, 0.98, f" {label}", parse_math=False, **at_top)
