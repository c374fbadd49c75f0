"""A picture of many curves at once."""

from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num

from .._api.hints import ArrayLike, Axis
from .._backend.arrays import to_host
from .._data.arrays import as_array
from .._data.labels import labels_of, unlabelled
from .._data.options import one_of
from ._features import numbers

MOST_NAMED_FEATURES = 40
# Curves are resampled to this many even steps, since x need not be evenly spaced.
STEPS = 500


def heatmap(
    x: ArrayLike,
    curves: ArrayLike,
    *,
    scale: Literal["range", "none"] = "range",
    axis: Axis = 0,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw each feature's curve as a row of colours, with the earliest peak at the top.

    Parameters
    ----------
    x : array, shape (m,), or str
        Where the curves were evaluated, in any order: numbers or dates. A name is as in `loess`.
    curves : array, with m values along `axis`
        As `loess` or a fit's `predict` returns them. A feature without values is left out.
    scale : {"range", "none"}
        Whether each curve is stretched from 0 at its lowest to 1 at its peak.
    axis : int or str
        As in `loess`.
    ax : matplotlib axes, optional
        Where to draw; by default, on a new figure.
    **style
        For matplotlib's `imshow`, such as `cmap`.
    """
    labels = labels_of(curves, axis, x, keys=(x,))
    at = np.ma.getdata(to_host(as_array(unlabelled(labels.x, "x"), "x", dates=True)))
    values = np.moveaxis(numbers(labels.y, "curves"), labels.axis, 0)
    if at.shape != values.shape[:1]:
        raise ValueError(
            f"x must have shape ({len(values)},), to match the curves' axis {axis}; got {at.shape}"
        )
    are_dates = at.dtype.kind == "M"
    at = date2num(at) if are_dates else at / np.timedelta64(1, "D") if at.dtype.kind == "m" else at  # type: ignore[no-untyped-call]
    order = np.argsort(at)[: np.isfinite(at).sum()]
    at, values = at[order].astype(np.float64), np.ma.masked_invalid(values.reshape(len(values), -1)[order])
    (shown,) = np.nonzero(values.count(axis=0))
    if not shown.size or at[0] == at[-1]:
        raise ValueError("there are no curves to draw: that takes values at two or more different x")
    shown = shown[np.argsort(values[:, shown].argmax(axis=0), kind="stable")]
    values = values[:, shown]
    if one_of(scale, "scale", ("range", "none")) == "range":
        low, extent = values.min(axis=0), np.ma.ptp(values, axis=0)
        # A flat curve's rounding is not stretched into a pattern.
        values = (values - low) / np.where(extent > 1e-12 * abs(low), extent, np.inf)
    nearest = np.searchsorted(0.5 * (at[1:] + at[:-1]), np.linspace(at[0], at[-1], STEPS))

    ax = ax or plt.subplots(figsize=(6.5, 5), layout="constrained")[1]
    box = (at[0], at[-1], len(shown) - 0.5, -0.5)
    image = ax.imshow(values[nearest].T, aspect="auto", extent=box, **style)
    ax.figure.colorbar(image, ax=ax, label="from lowest to peak" if scale == "range" else "fit", shrink=0.6)
    ax.set_xlabel(str(getattr(labels.given_x, "name", None) or "x"), parse_math=False)
    if are_dates:
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    names = labels.feature_index()
    if len(shown) <= MOST_NAMED_FEATURES:
        texts = [str(feature if names is None else names[feature]) for feature in shown.tolist()]
        ax.set_yticks(range(len(shown)), texts, parse_math=False, fontsize="x-small")
    else:
        ax.set_yticks([])
        ax.set_ylabel(f"{len(shown):,} features, by their peak")
    return ax
