"""Gaussian smoothing of signals, images and volumes on regular grids."""

from typing import Any

import numpy as np

from ._backend.arrays import Array
from ._grid.band import MODES, Band
from ._grid.run import smooth_grid
from ._inputs.arrays import as_array, is_single_precision
from ._inputs.options import axis_of, given_width, one_of, one_per, positive_number, positive_numbers
from ._widths import fwhm_to_sigma


def gaussian_smooth(
    y: Any,
    *,
    sigma: Any = None,
    fwhm: Any = None,
    axes: Any = None,
    spacing: Any = 1,
    mode: str = "renormalize",
    truncate: float | None = None,
    device: str = "auto",
) -> Array:
    """Smooth a regular grid with a separable Gaussian.

    NaN, ±inf and masked cells are absent: the cells around them share their weight, and they get
    the smoothed value. A cell with nothing present within the kernel's reach is NaN.

    Parameters
    ----------
    y : array
        A grid of any dimension.
    sigma : float, or one per smoothed axis
        The standard deviation, in the units of `spacing`. 0 leaves an axis alone.
    fwhm : float, or one per smoothed axis
        The full width at half maximum, instead of `sigma`.
    axes : int or sequence of int, optional
        The axes to smooth, by default all. The others index separate grids.
    spacing : float, or one per smoothed axis
        The distance between cells.
    mode : {"renormalize", "reflect", "nearest", "mirror", "wrap", "constant"}
        What lies beyond the edges. ``"renormalize"`` invents nothing; the rest are those of
        `scipy.ndimage`, with 0 as the constant.
    truncate : float, optional
        Cut the kernel at this many σ. By default it is cut below the precision of the dtype.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        As in `loess`.

    Returns
    -------
    array
        With the shape, array type and device of `y`. float32 stays float32; integers give float64.

    Examples
    --------
    >>> gaussian_smooth([10, 10, np.nan, 10], fwhm=2).round(6)
    array([10., 10., 10., 10.])
    """
    y = as_array(y, "y")
    if y.ndim == 0:
        raise ValueError(f"y must be a grid of at least one dimension; got the single value {y}")
    given = range(y.ndim) if axes is None else axes if np.iterable(axes) else [axes]
    chosen = [axis_of(axis, "axes", y.ndim) for axis in given]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"axes must name each axis once; got {axes!r} for y with {y.ndim} dimensions")
    name, width = given_width("sigma", sigma, fwhm)
    widths = one_per(positive_numbers(width, name, or_zero=True), name, len(chosen), "smoothed axis")
    steps = one_per(positive_numbers(spacing, "spacing"), "spacing", len(chosen), "smoothed axis")
    mode = one_of(mode, "mode", MODES)
    truncate = None if truncate is None else positive_number(truncate, "truncate")
    single = is_single_precision(y)
    bands = {
        axis: Band(
            y.shape[axis], (fwhm_to_sigma(size) if name == "fwhm" else size) / step, truncate, mode, single
        )
        for axis, size, step in zip(chosen, widths, steps, strict=True)
        if size / step > 0
    }
    return smooth_grid(y, bands, mode == "constant", single, device)
