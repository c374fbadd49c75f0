"""Kernel regression: local polynomials in windows of a fixed width."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._backend.cuda import on_card_of
from ._data.options import given_width, one_per, positive_numbers
from ._data.table import Table
from ._methods import is_auto, kernel_method
from ._run import smooth


@on_card_of("y")
def kernel_smooth(
    x: Any,
    y: Any,
    *,
    at: Any = None,
    bandwidth: Any = None,
    fwhm: Any = None,
    kernel: str = "gaussian",
    degree: int = 0,
    weights: Any = None,
    axis: int | str = 0,
    device: str = "auto",
) -> Any:
    """Smooth every feature of `y` against `x` by Nadaraya-Watson or local polynomial regression.

    Missing values are treated as in `loess`. Away from the data, a Gaussian fit of degree 0 tends
    to the value of the nearest rows, while higher degrees extrapolate their polynomial through
    those rows. An empty window of another kernel gives NaN.

    Parameters
    ----------
    x : array, shape (n,) or (n, d), or str
        Predictors, in any order: numbers, dates or time deltas. A name, or a list of d names,
        picks coordinates of a DataArray `y` or index levels of a pandas one.
    y : array, with n samples along `axis`
        Every other axis indexes features. It may be from pandas, xarray or Dask, or sparse.
    at : array, shape (m,) or (m, d), optional
        Where to evaluate the fit; `x` by default.
    bandwidth : float or time delta, an array of them, or "auto"
        σ for the Gaussian kernel and the radius for the others, in the units of `x`. An array has
        one for each predictor or, if there is only one predictor, for each feature.
        ``"auto"`` takes what `select_bandwidth` would choose for each feature by itself.
    fwhm : float or time delta, or an array of them
        The kernel's full width at half maximum, instead of `bandwidth`.
    kernel : {"gaussian", "tricube", "epanechnikov", "uniform"}
        How weight falls with distance.
    degree : {0, 1, 2}
        Degree of the local polynomial; 0 is Nadaraya-Watson.
    weights : array, shape (n,) or that of `y`, optional
        Prior weights, not negative.
    axis : int or str
        The axis of `y` along which the samples lie. For a DataArray, by default that of `x`.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        As in `loess`.

    Returns
    -------
    array
        The shape of `y` with m for n, with its array type, labels and device. float32 stays
        float32. A sparse `y` gives a dense array, and a Dask one a lazy array.

    Examples
    --------
    >>> kernel_smooth([0, 1, 2, 100, 101, 102], [5, 5, 5, 7, 7, 7], at=[30, 51], bandwidth=1).round(6)
    array([5., 6.])
    """
    table = Table(x, y, at, weights, False, axis, lazy=True)
    method = kernel_method(table, kernel=kernel, degree=degree)
    name, width = given_width("bandwidth", bandwidth, fwhm)
    if is_auto(width):
        return smooth(table, method, None, device)
    each_feature = table.predictors == 1 and table.y.count != 1 and np.shape(width) not in ((), (1,))
    width = (table.labels.features if each_feature else table.labels.predictors)(width, name)
    widths = positive_numbers(table.ruler.length(width, name), name)
    widths = widths / (method.kernel.fwhm if name == "fwhm" else 1.0)
    if each_feature:
        return smooth(table, method, table.per_feature(widths, name), device)
    method = replace(method, bandwidth=one_per(widths, name, table.predictors, "predictor"))
    return smooth(table, method, np.ones(table.y.count), device)
