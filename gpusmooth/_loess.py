"""LOESS: local polynomial regression over each target's nearest rows."""

from typing import Any

from ._backend.cuda import on_card_of
from ._data.options import flag
from ._data.table import Table
from ._methods import DEFAULT_SPAN, checked_spans, loess_method
from ._run import smooth


@on_card_of("y")
def loess(
    x: Any,
    y: Any,
    *,
    at: Any = None,
    span: Any = DEFAULT_SPAN,
    neighbors: int | None = None,
    degree: int = 1,
    kernel: str = "tricube",
    sigma_ratio: float = 0.4,
    iterations: int = 0,
    weights: Any = None,
    normalize: bool = True,
    extrapolate: str = "polynomial",
    surface: str = "exact",
    paired: bool = False,
    axis: int | str = 0,
    device: str = "auto",
) -> Any:
    """Smooth every feature of `y` against `x` by local polynomial regression.

    NaN, ±inf, NaT, a masked cell and a zero weight all mean that the row is absent for that
    feature. The result is that of dropping the row, and the gap gets its fitted value.
    A feature that is left with too few rows for its span gets wider windows.

    Parameters
    ----------
    x : array, shape (n,) or (n, d), or str
        Predictors, in any order: numbers, dates or time deltas. A name, or a list of d names,
        picks coordinates of a DataArray `y` or index levels of a pandas one.
    y : array, with n samples along `axis`
        Every other axis indexes features. It may be from pandas, xarray or Dask, or sparse.
    at : array, shape (m,) or (m, d), optional
        Where to evaluate the fit; `x` by default. With `paired`, it may also have the
        shape of `y` with m for n.
    span : float, one per feature, or "auto"
        The share of a feature's rows in each window. Above 1, the bandwidth grows with its root.
        ``"auto"`` takes each feature's own choice by `select_span`.
    neighbors : int, optional
        The number of rows in each window, instead of `span`.
    degree : {0, 1, 2}
        Degree of the local polynomial. Terms that a window cannot identify are dropped.
    kernel : {"tricube", "epanechnikov", "uniform", "gaussian"}
        How weight falls with distance.
    sigma_ratio : float
        The Gaussian kernel's σ, as a share of the bandwidth.
    iterations : int
        Robust refits after the first fit. 3 matches statsmodels' ``it=3`` and R's ``"symmetric"``.
    weights : array, shape (n,) or that of `y`, optional
        Prior weights, not negative.
    normalize : bool
        With several predictors, divide each by its 10% trimmed standard deviation.
    extrapolate : {"polynomial", "constant", "nan"}
        What a target outside a feature's range of `x` gets.
    surface : {"exact", "interpolate"}
        Fit at every target or, for one predictor, blend fits at a few vertices as R does by default.
    paired : bool
        `x` has the shape of `y`, and each feature has its own predictor.
    axis : int or str
        The axis of `y` along which the samples lie. For a DataArray, by default that of `x`.
    device : {"auto", "cpu", "cuda", "cuda:0", ...}
        ``"auto"`` leaves arrays on their device, and sends large host jobs to a GPU if one is usable.

    Returns
    -------
    array
        The shape of `y` with m for n, with its array type, labels and device. float32 stays
        float32. A sparse `y` gives a dense array, and a Dask one a lazy array.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.array([3, 0, 4, 1, 5, 2])
    >>> y = np.array([[30, 0, 40, 10, 50, 20], [4, 1, np.nan, 2, 6, 3]]).T
    >>> loess(x, y, at=[1.5, 4], span=1).round(6)
    array([[15. ,  2.5],
           [40. ,  5. ]])

    Labels come back with the result.

    >>> import pandas as pd
    >>> table = pd.DataFrame(y, pd.Index(x, name="order"), ["a", "b"])
    >>> loess("order", table, at=[1.5, 4], span=1).round(6)  # doctest: +NORMALIZE_WHITESPACE
              a    b
    order
    1.5    15.0  2.5
    4.0    40.0  5.0
    """
    table = Table(x, y, at, weights, flag(paired, "paired"), axis, lazy=True)
    method = loess_method(
        table, neighbors=neighbors, degree=degree, kernel=kernel, sigma_ratio=sigma_ratio,
        iterations=iterations, normalize=normalize, extrapolate=extrapolate, surface=surface,
    )  # fmt: skip
    return smooth(table, method, checked_spans(table, method, span), device)
