"""The picture of a selection."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from .._api.select import BandwidthSelection, SpanSelection
from .._data.labels import labels_of
from .._inference.select import best as best_of
from .._inference.select import pooled_scores
from ._features import find, numbers, one_panel, require

NAMES = {"aicc": "AICc", "gcv": "GCV", "loo": "leave-one-out error"}
MOST_LINES = 40


def scores(
    selection: SpanSelection | BandwidthSelection,
    *,
    feature: Any = None,
    axis: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the score against the span or bandwidth, and mark the best.

    Parameters
    ----------
    selection : SpanSelection or BandwidthSelection
    feature : int or label, optional
        As in `fit`. By default up to 40 are drawn, each above its own best, with the mean of all.
    axis : int, optional
        The axis of the scores along which the candidates lie, which is that of the samples in y.
        By default it is the first of the right length.
    ax : matplotlib axes, optional
        Where to draw; by default, on a new figure.
    """
    require(selection, "selection", "select_span or select_bandwidth", SpanSelection, BandwidthSelection)
    _, tried, table, criterion = selection
    name, score = selection._fields[0], NAMES[criterion]
    if axis is None:
        axis = tuple(table.shape).index(len(tried))
    labels = labels_of(table, name if name in getattr(table, "dims", ()) else axis)
    if labels.y.shape[labels.axis] != len(tried):
        raise ValueError(
            f"the scores have shape {tuple(labels.y.shape)}; pass the axis of their {len(tried)} rows"
        )
    values = np.moveaxis(numbers(labels.y, "scores"), labels.axis, 0).reshape(len(tried), -1)
    if tried.dtype.kind == "m":
        tried, name = tried / np.timedelta64(1, "D"), f"{name}, days"
    ax = one_panel(ax)
    if feature is None and values.shape[1] != 1:
        with np.errstate(all="ignore"):
            values = values if criterion == "aicc" else np.log(values)
            values = np.nan_to_num(values - values.min(axis=0), nan=np.inf, posinf=np.inf)
        ax.plot(tried, values[:, :: -(-values.shape[1] // MOST_LINES) or 1], color="0.8", linewidth=0.7)
        line, label = pooled_scores(values, np.ones(values.shape[1])), "mean of all features"
        score = f"{score if criterion == 'aicc' else 'log ' + score} above each feature's best"
    else:
        number, label = find(feature if feature is not None else 0, labels)
        line = values[:, number]
    ax.plot(tried, line, "o-", color="C0", markersize=4)
    if np.isfinite(line).any():
        (best,) = best_of(line[:, None], np.ones(1), pooled=False)
        ax.plot(tried[best], line[best], "o", color="C3", markersize=8, label=f"best: {tried[best]:.3g}")
        ax.legend()
    ax.set(xscale="log", xlabel=name, ylabel=score)
    ax.set_title(label, loc="left", fontsize="medium", parse_math=False)
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if tried[-1] < 1000 * tried[0] else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    return ax
