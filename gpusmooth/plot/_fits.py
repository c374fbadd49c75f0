"""Pictures of one feature's fit."""

from collections.abc import Sequence
from typing import Any, Unpack

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from .._api.fits import fit_loess
from .._api.hints import ArrayLike, LoessOptions
from .._api.loess_fit import LoessFit
from .._backend.arrays import HostArray
from .._data.options import flag, positive_numbers
from .._data.table import Table
from ._features import Feature, one_feature, one_panel, panels, require

MOST_PANELS = 12
CURVE_POINTS, MOST_CURVE_POINTS = 300, 5000


def fit(
    fit: LoessFit, *, feature: Any = 0, group: Any = None, level: float | None = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw one feature's data, curve and confidence band. Rows that a robust fit rejected are crossed.

    Parameters
    ----------
    fit : LoessFit
        With one predictor.
    feature : int or label
        Its position among all features or its label. An integer that could be either is a position.
    group : label, optional
        Which to draw, if the fit has groups. For several columns of labels, a tuple.
    level : float or None
        The band's level; None draws none.
    ax : matplotlib axes, optional
        Where to draw; by default, on a new figure.
    """
    data, alone = _alone(fit, feature, group)
    ax = _draw_fit(one_panel(ax), data, alone, level)
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        fontsize="x-small",
        frameon=False,
        borderaxespad=0,
        columnspacing=0.8,
        handlelength=1,
    )
    return ax


def residuals(fit: LoessFit, *, feature: Any = 0, group: Any = None, ax: Axes | None = None) -> Axes:
    """Draw one feature's residuals against x. A pattern in them means that the span is too wide.

    The arguments are those of `fit`.
    """
    (data, alone), ax = _alone(fit, feature, group), one_panel(ax)
    _draw_points(ax, data._replace(y=alone.residuals), alone)
    ax.axhline(0, color="C3", linewidth=1)
    ax.set_ylabel(f"residual of {data.name}", parse_math=False)
    return ax


def spans(
    x: ArrayLike,
    y: ArrayLike,
    spans: ArrayLike = (0.1, 0.3, 0.75),
    *,
    feature: Any = 0,
    level: float | None = 0.95,
    weights: ArrayLike | None = None,
    paired: bool = False,
    axis: int | str = 0,
    axes: Sequence[Axes] | None = None,
    **options: Unpack[LoessOptions],
) -> list[Axes]:
    """Draw one feature's fit at several spans, side by side.

    Parameters
    ----------
    x, y, weights, paired, axis, **options
        As in `fit_loess`.
    spans : sequence of float
        One for each panel, at most 12.
    feature, level
        As in `fit`.
    axes : sequence of matplotlib axes, optional
        One for each span; by default, a new figure.
    """
    tried = positive_numbers(spans, "spans").reshape(-1).tolist()
    if not 0 < len(tried) <= MOST_PANELS:
        raise ValueError(f"spans must list from 1 to {MOST_PANELS} values; got {len(tried)}")
    axes = None if axes is None else panels(axes, len(tried))
    data = one_feature(Table(x, y, None, weights, flag(paired, "paired"), axis), feature)
    fits = [fit_loess(data.x, data.y, span=span, weights=data.weights, **options) for span in tried]
    own_figure = axes is None
    if axes is None:
        figure = plt.figure(figsize=(1 + 3 * len(tried), 3.2), layout="constrained")
        axes = list(figure.subplots(1, len(tried), sharey=True, squeeze=False)[0])
    for ax, alone in zip(axes, fits, strict=True):
        _draw_fit(ax, data, alone, level)
        if own_figure:
            ax.label_outer()
    return list(axes)


def _alone(fit: LoessFit, feature: Any, group: Any) -> tuple[Feature, LoessFit]:
    require(fit, "fit", "fit_loess", LoessFit)
    data = one_feature(fit._table, feature, group)
    return data, fit._alone(data.number, data.x, data.y, data.weights)


def _drawn(x: HostArray) -> HostArray:
    """matplotlib would show time deltas as counts of their unit, often nanoseconds."""
    return x / np.timedelta64(1, "D") if x.dtype.kind == "m" else x


def _draw_points(ax: Axes, data: Feature, alone: LoessFit) -> None:
    rejected = alone.robust_weights == 0
    kept = alone.robust_weights > 0
    x = _drawn(data.x)
    size = 5 if kept.sum() < 2000 else 1
    ax.plot(x[kept], data.y[kept], ".", color="0.55", markersize=size, zorder=1, label="data")
    if rejected.any():
        ax.plot(x[rejected], data.y[rejected], "x", color="0.3", markersize=max(size, 3), label="rejected")
    ax.set_xlabel(f"{data.x_name}, days" if data.x.dtype.kind == "m" else data.x_name, parse_math=False)
    if data.x.dtype.kind == "M":
        ticks = AutoDateLocator(data.zone)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ticks, data.zone))  # type: ignore[no-untyped-call]


def _draw_fit(ax: Axes, data: Feature, alone: LoessFit, level: float | None) -> Axes:
    at = _curve_points(data.x[~np.isnan(data.y)], alone.span or 1.0)
    _draw_points(ax, data, alone)
    ax.plot(_drawn(at), alone.predict(at), color="C3", label="fit")
    if level is not None:
        band = alone.interval(at, level)
        ax.fill_between(_drawn(at), *band, color="C3", alpha=0.2, linewidth=0, label=f"{100 * level:g}% band")
    ax.set_ylabel(data.name, parse_math=False)
    if alone.span is not None:
        ax.set_title(f"span {alone.span:.3g}", loc="left", fontsize="medium")
    return ax


def _curve_points(x: HostArray, span: float) -> HostArray:
    """Even steps bridge gaps in x, and its own quantiles follow the curve where x is dense."""
    x, count = np.sort(x if x.dtype.kind in "mM" else x.astype(np.float64)), int(CURVE_POINTS + 10 / span)
    steps = np.linspace(0, 1, min(count, MOST_CURVE_POINTS))
    return np.union1d(x[0] + steps * (x[-1] - x[0]), x[(steps * (len(x) - 1)).astype(np.int64)])
