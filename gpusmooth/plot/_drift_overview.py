"""One figure of a whole drift correction."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._backend.arrays import ALL, HostArray, slices, to_host
from .._data.matrix import Matrix
from .._drift.result import DriftCorrection, on_host
from .._drift.sequence import Sequence
from .._scale.excerpt import evenly_spaced
from .._scale.scale import Scale
from ._drift import (
    MOST_BATCH_LABELS,
    STYLES,
    checked_run,
    draw_batch_starts,
    draw_run_axis,
    drift_rsd,
    like_y,
    sample_types,
)
from ._features import HOST, panels

# More features than this hardly change the first two components.
MOST_FEATURES = 2000
BLOCK_CELLS = 2**20
MARKERS: dict[str, dict[str, Any]] = {
    "sample": {"marker": "o", "s": 12, "alpha": 0.6, "linewidths": 0},
    "QC": {"marker": "D", "s": 20, "edgecolors": "black", "linewidths": 0.7},
    "other": {"marker": "+", "s": 24, "linewidths": 0.8},
    "failed QC": {"marker": "X", "s": 60, "edgecolors": "C3", "linewidths": 1.0},
}


def drift_overview(
    result: DriftCorrection,
    y: Any,
    order: Any,
    qc: Any,
    batch: Any = None,
    *,
    study: Any = None,
    axis: int | str = 0,
    axes: Any = None,
) -> tuple[Axes, Axes, Axes, Axes]:
    """Draw principal components before and after correction, the total signal, and the QC RSDs.

    The components are those of the autoscaled logs of the study samples and good QCs, in up to 2,000
    features. Other injections are projected onto them, and drawn at the edge if they lie beyond it.

    Parameters
    ----------
    result : DriftCorrection
        What `correct_drift` returned.
    y, order, qc, batch, study, axis
        What it was given.
    axes : four matplotlib axes, optional
        Where to draw; by default, on a new figure.

    Returns
    -------
    (Axes, Axes, Axes, Axes)
        Components before, components after, total signal, and RSDs.
    """
    matrix, sequence = checked_run(result, y, order, qc, batch, study, axis)
    corrected = like_y(result.corrected, matrix)
    if axes is None:
        axes = plt.subplots(2, 2, figsize=(11.5, 8), layout="constrained")[1]
    before, after, signal, rsds = panels(axes, 4)
    types = sample_types(result, sequence)
    fitted = sequence.is_study | types.get("QC", False)
    colors = _batch_colors(sequence.batches)
    with np.errstate(all="ignore"):
        for ax, table, title in ((before, matrix, "Before"), (after, corrected, "After")):
            logs = result._scale.logs(
                table.read(sequence.rows, evenly_spaced(table.columns, MOST_FEATURES), HOST)
            )
            _draw_components(ax, *_components(to_host(logs), fitted), types, colors[sequence.batch])
            ax.set_title(title, loc="left", fontsize="medium")
        totals = _total_signal(matrix, result._scale)[sequence.rows]
    _draw_legend(after, sequence, types, colors)
    _draw_signal(signal, totals, sequence, types)
    if np.isfinite(on_host(result.report.rsd_before)).any():
        drift_rsd(result, ax=rsds)
    else:
        rsds.text(0.5, 0.5, "Too few QCs for an RSD", ha="center", color="0.4", transform=rsds.transAxes)
        rsds.set_axis_off()
    return before, after, signal, rsds


def _components(logs: HostArray, fitted: HostArray) -> tuple[HostArray, HostArray]:
    """The (n, 2) scores of (n, k) logs on the components of their `fitted` rows, and the shares of variance.

    A missing value counts as its feature's mean.
    """
    present = np.isfinite(logs)
    count = present[fitted].sum(axis=0)
    values = np.where(present, logs, 0.0)
    values = np.where(present, values - values[fitted].sum(axis=0) / count, 0.0)
    deviation = np.sqrt(np.square(values[fitted]).sum(axis=0) / count)
    values = (values / deviation)[:, deviation > 1e-9]
    if min(values[fitted].shape) < 2:
        raise ValueError("an overview needs two features that vary; for one, use plot.drift")
    _, singular, loadings = np.linalg.svd(values[fitted], full_matrices=False)
    scores = values @ loadings[:2].T
    # The sign of a component is arbitrary. With this one, an injection that is low throughout lies low.
    scores *= np.where(loadings[:2].sum(axis=1) < 0, -1.0, 1.0)
    low, high = scores[fitted].min(axis=0), scores[fitted].max(axis=0)
    margin = 0.1 * (high - low)
    return np.clip(scores, low - margin, high + margin), singular[:2] ** 2 / np.sum(singular**2)


def _total_signal(matrix: Matrix, scale: Scale) -> HostArray:
    """Each row's sum of intensities."""
    totals = np.zeros(matrix.rows)
    for block in slices(matrix.columns, BLOCK_CELLS // matrix.rows):
        logs = scale.logs(matrix.read(ALL, block, HOST))
        totals += np.exp(logs).sum(axis=1, where=np.isfinite(logs))
    return totals


def _batch_colors(batches: int) -> HostArray:
    """(batches, 4) colours: distinct ones while they last, and then a gradient."""
    if batches > MOST_BATCH_LABELS:
        return np.asarray(plt.get_cmap("viridis")(np.linspace(0, 1, batches)))
    return np.asarray(plt.get_cmap("tab20")(np.r_[0:20:2, 1:20:2][:batches]))


def _draw_components(
    ax: Axes, scores: HostArray, shares: HostArray, types: dict[str, HostArray], colors: HostArray
) -> None:
    for kind, rows in types.items():
        ax.scatter(scores[rows, 0], scores[rows, 1], c=colors[rows], **MARKERS[kind])
    ax.set(xlabel=f"PC1 ({shares[0]:.0%})", ylabel=f"PC2 ({shares[1]:.0%})")


def _draw_legend(ax: Axes, sequence: Sequence, types: dict[str, HostArray], colors: HostArray) -> None:
    entries: list[tuple[str, str, Any]] = [(kind, MARKERS[kind]["marker"], "0.4") for kind in types]
    if sequence.batches > 1:
        named = evenly_spaced(
            sequence.batches, MOST_BATCH_LABELS if sequence.batches <= MOST_BATCH_LABELS else 6
        )
        entries += [(f"batch {sequence.labels[number]}", "s", colors[number]) for number in named]
    handles = [
        Line2D([], [], linestyle="", label=text, marker=mark, color=color) for text, mark, color in entries
    ]
    legend = ax.legend(
        handles=handles, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_signal(ax: Axes, totals: HostArray, sequence: Sequence, types: dict[str, HostArray]) -> None:
    x = draw_run_axis(sequence, ax)
    for kind, rows in types.items():
        ax.plot(x[rows], totals[rows], linestyle="", label=kind, **STYLES[kind])
    draw_batch_starts(sequence, x, ax, named=True)
    ax.set_ylim(0, 1.15 * totals.max())
    for line in ax.lines[: len(types)]:
        line.set_clip_on(False)  # an empty injection lies on the axis
    ax.set_ylabel("total signal, before")
    ax.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=4, fontsize="small", frameon=False, borderaxespad=0
    )
