"""The picture of a smoothed image."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from ._features import numbers, panels

# So that a few hot pixels do not take the whole colour scale.
CLIPPED_PERCENT = 0.1


def images(before: Any, after: Any, *, axes: Sequence[Axes] | None = None, **style: Any) -> tuple[Axes, Axes]:
    """Draw an image before and after smoothing, on one colour scale.

    Parameters
    ----------
    before, after : array, shape (rows, columns)
        Missing cells are left blank.
    axes : two matplotlib axes, optional
        Where to draw; by default, on a new figure.
    **style
        For ``imshow``, such as `cmap`, `extent`, `vmin` and `vmax`.
    """
    pair = numbers(before, "before"), numbers(after, "after")
    if pair[0].ndim != 2 or pair[0].shape != pair[1].shape:
        raise ValueError(
            f"before and after must be images of one shape; got {pair[0].shape} and {pair[1].shape}. "
            "Of a volume or a stack, pass one slice"
        )
    if "norm" not in style:
        values = np.concatenate([image[np.isfinite(image)] for image in pair])
        low, high = np.percentile(values, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT]) if values.size else (0, 1)
        low, high = (low, high) if low < high else (values.min(), values.max())
        style["norm"] = Normalize(style.pop("vmin", low), style.pop("vmax", high))
    if axes is None:
        axes = plt.subplots(1, 2, sharex=True, sharey=True, figsize=(8, 4), layout="constrained")[1]
    left, right = panels(axes, 2)
    for ax, image, title in zip((left, right), pair, ("Before", "After"), strict=True):
        shown = ax.imshow(image, **style)
        ax.set_title(title, loc="left", fontsize="medium")
    right.figure.colorbar(shown, ax=[left, right], shrink=0.8)
    return left, right
