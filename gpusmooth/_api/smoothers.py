"""LOESS and kernel regression: local polynomials over each target's nearest rows, or within a fixed width."""

from functools import partial

from .._backend.arrays import Array, HostArray
from .._backend.context import Context
from .._data.arrays import to_type_of
from .._data.table import Table
from .._execute.plan import Plan, entry_point, lazy_plan
from .._execute.run import plan_table, run
from .._execute.task import FIT, TRANSPOSED, workload
from .._inference.select import automatic, selection_workload
from .._local.kernels import KernelName
from .._local.method import DEFAULT_SIGMA_RATIO, Extrapolation, FamilyName, Method
from .hints import (
    ArrayLike,
    Auto,
    Axis,
    Container,
    Degree,
    Period,
    Spans,
    Surface,
    Targets,
    Values,
    Width,
    Widths,
)
from .methods import (
    DEFAULT_SPAN,
    checked_bandwidths,
    checked_spans,
    checked_table,
    kernel_method,
    loess_method,
)


@entry_point
def loess(
    x: ArrayLike,
    y: Values,
    *,
    at: Targets | None = None,
    span: Spans | Auto = DEFAULT_SPAN,
    neighbors: int | None = None,
    min_bandwidth: Width | None = None,
    degree: Degree = 1,
    kernel: KernelName = "tricube",
    sigma_ratio: float = DEFAULT_SIGMA_RATIO,
    iterations: int = 0,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    period: Period | None = None,
    family: FamilyName = "gaussian",
    totals: ArrayLike | None = None,
    normalize: bool = True,
    extrapolate: Extrapolation = "auto",
    surface: Surface = "exact",
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan[Container]:
    """Smooth every feature of `y` against `x` by local polynomial regression.

    NaN, ±inf, NaT, a masked cell and a zero weight all mean that the row is absent for that
    feature. The row counts for nothing, and the gap gets its fitted value.
    A feature that is left with too few rows for its span gets wider windows.

    Parameters
    ----------
    x : array, shape (n,) or (n, d), or str
        Predictors, in any order: numbers, dates or time deltas. A name, or a list of d names,
        picks coordinates of an xarray `y`, or columns or index levels of a data frame.
    y : array, with n samples along `axis`
        Every other axis indexes features. It may be from pandas, polars, xarray or Dask, or sparse.
    at : array, shape (m,) or (m, d), or one target, optional
        Where to evaluate the fit; `x` by default. One target drops the axis, and dates may be text.
        With `paired`, it may also have the
        shape of `y` with m for n.
    span : float, one per feature, or "auto"
        The share of a feature's rows in each window. Above 1, the bandwidth grows with its root.
        ``"auto"`` takes each feature's own choice by `select_span`.
    neighbors : int, optional
        The number of rows in each window, instead of `span`.
    min_bandwidth : float or time delta, optional
        The least that a window reaches to each side, in the units of `x`.
    degree : {0, 1, 2}
        Degree of the local polynomial. Terms that a window cannot identify are dropped.
    kernel : str
        How weight falls with distance: "tricube", "epanechnikov", "biweight", "triweight", "triangular",
        "cosine", "uniform" or "gaussian".
    sigma_ratio : float
        The Gaussian kernel's σ, as a share of the bandwidth.
    iterations : int
        Robust refits after the first fit. 3 matches statsmodels' ``it=3`` and R's ``"symmetric"``.
    weights : array, shape (n,) or that of `y`, optional
        Prior weights, not negative.
    groups : array, shape (n,), or str, optional
        A label for each row, or the name of a column, level or coordinate, or a list of names. Each group is
        smoothed alone. With `at`, the result gains a leading axis or index level of the groups, ascending.
    period : float or time delta, or one per predictor, optional
        The length after which `x` repeats, with None for a predictor that does not.
    family : {"gaussian", "poisson", "binomial"}
        For the last two, `y` holds counts, and the polynomial is in the log or logit. The result is
        a rate or proportion per unit of `totals`.
    totals : array, shape (n,) or that of `y`, optional
        Library sizes or trials; 1 by default. A total of 0 is a gap.
    normalize : bool
        With several predictors, divide each by its 10% trimmed standard deviation.
    extrapolate : {"auto", "polynomial", "constant", "nan"}
        What a target away from a feature's rows gets. ``"auto"`` holds a feature at its end values where it
        stops short of the range of `x`, and damps the polynomial in long gaps. The others give the
        textbook fit within the feature's range, and beyond it the polynomial, the end value or NaN.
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
    table = checked_table(
        x, y, at, weights, paired, axis, groups=groups, family=family, totals=totals, lazy=True
    )
    method = loess_method(
        table, neighbors=neighbors, min_bandwidth=min_bandwidth, degree=degree, kernel=kernel,
        sigma_ratio=sigma_ratio, iterations=iterations, period=period, normalize=normalize,
        extrapolate=extrapolate, surface=surface,
    )  # fmt: skip
    return _plan(table, method, checked_spans(table, method, span), device)


@entry_point
def kernel_smooth(
    x: ArrayLike,
    y: Values,
    *,
    at: Targets | None = None,
    bandwidth: Widths | Auto | None = None,
    fwhm: Widths | Auto | None = None,
    kernel: KernelName = "gaussian",
    truncate: float | None = None,
    degree: Degree = 0,
    iterations: int = 0,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    period: Period | None = None,
    family: FamilyName = "gaussian",
    totals: ArrayLike | None = None,
    extrapolate: Extrapolation = "auto",
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan[Container]:
    """Smooth every feature of `y` against `x` by Nadaraya-Watson or local polynomial regression.

    Missing values are treated as in `loess`. Away from the data, a Gaussian fit of degree 0 tends
    to the value of the nearest rows. An empty window of another kernel gives NaN.

    Parameters
    ----------
    x : array, shape (n,) or (n, d), or str
        Predictors, in any order: numbers, dates or time deltas. A name, or a list of d names,
        picks coordinates of an xarray `y`, or columns or index levels of a data frame.
    y : array, with n samples along `axis`
        Every other axis indexes features. It may be from pandas, polars, xarray or Dask, or sparse.
    at : array, shape (m,) or (m, d), or one target, optional
        Where to evaluate the fit; `x` by default. One target drops the axis, and dates may be text.
    bandwidth : float or time delta, an array of them, or "auto"
        σ for the Gaussian kernel and the radius for the others, in the units of `x`. An array has
        one for each predictor or, if there is only one predictor, for each feature.
        A time delta may be text, such as ``"3D"``.
        ``"auto"`` takes what `select_bandwidth` would choose for each feature by itself.
    fwhm : float or time delta, or an array of them
        The kernel's full width at half maximum, instead of `bandwidth`.
    kernel : str
        How weight falls with distance, as in `loess`.
    truncate : float, optional
        Cut the Gaussian at this many σ, which makes narrow windows in several predictors much faster.
    degree : {0, 1, 2}
        Degree of the local polynomial; 0 is Nadaraya-Watson.
    iterations, weights, groups, period, family, totals, extrapolate, paired, axis, device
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
    table = checked_table(
        x, y, at, weights, paired, axis, groups=groups, family=family, totals=totals, lazy=True
    )
    method = kernel_method(
        table, kernel=kernel, truncate=truncate, degree=degree, iterations=iterations, period=period,
        extrapolate=extrapolate,
    )  # fmt: skip
    return _plan(table, *checked_bandwidths(table, method, bandwidth, fwhm), device)


def _plan(table: Table, method: Method, widths: HostArray | None, device: str) -> Plan[Container]:
    """Without `widths`, each feature's is chosen first."""
    if table.lazy:
        from .._data.dask import over_features

        smooth_chunk = partial(_smooth_chunk, method, device)
        return lazy_plan(lambda: table.labelled(over_features(smooth_chunk, table, widths)))
    work = selection_workload(table, method) if widths is None else workload(table, method, widths)

    def smooth(context: Context) -> Container:
        if widths is None:
            chosen_method, chosen = automatic(table, method, context)
            fit = run(table, workload(table, chosen_method, chosen), chosen, FIT, context)
        else:
            fit = run(table, work, widths, FIT, context)
        return table.labelled(to_type_of(fit["values"], table.y.array))

    def transposed(upstream: Array, context: Context) -> Array:
        assert widths is not None
        backward = table.with_upstream(upstream)
        found = run(backward, workload(backward, method, widths, TRANSPOSED), widths, TRANSPOSED, context)
        return to_type_of(found["gradient"], table.y.array)

    planned = plan_table(smooth, table, work, device)
    return planned._replace(transposed=transposed) if method.linear and widths is not None else planned


def _smooth_chunk(method: Method, device: str, table: Table, widths: HostArray | None) -> Container:
    return _plan(table, method, widths, device).execute()
