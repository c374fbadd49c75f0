"""The functions that return a fit, rather than its values."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import array_api_compat as compat

from .._backend.arrays import HostArray
from .._backend.context import Context
from .._data.arrays import as_array, computed
from .._data.kinds import is_dask
from .._data.table import Table
from .._execute.plan import Plan, entry_point
from .._execute.run import plan_table
from .._execute.task import workload
from .._inference.select import automatic, selection_workload
from .._local.kernels import KernelName
from .._local.method import DEFAULT_SIGMA_RATIO, Extrapolation, FamilyName, Method, Noise
from .hints import ArrayLike, Auto, Axis, Degree, Period, Spans, Surface, Width, Widths
from .loess_fit import LoessFit
from .methods import (
    DEFAULT_SPAN,
    checked_bandwidths,
    checked_spans,
    checked_table,
    kernel_method,
    loess_method,
    refuses,
)

NO_TARGETS = "pass it to the fit's predict, stderr or interval"


@entry_point
@refuses(at=NO_TARGETS)
def fit_loess(
    x: ArrayLike,
    y: ArrayLike,
    *,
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
    noise: Noise = "auto",
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan[LoessFit]:
    """Fit every feature by LOESS, for predictions, standard errors, intervals, statistics and a test.

    Parameters
    ----------
    x, y, span, neighbors, min_bandwidth, degree, kernel, sigma_ratio, iterations, weights
        As in `loess`. The data are copied, so changing them later leaves the fit alone.
    groups, period, family, totals, normalize, extrapolate, surface
        As in `loess`.
    noise : {"auto", "equal"}
        For standard errors, intervals, the test and ``span="auto"``. ``"auto"`` takes the variance from the
        residuals near each target, and allows for serial correlation along one predictor. ``"equal"`` assumes
        independent rows of equal variance, as R does, or for counts the variance of their family.
    paired, axis, device
        As in `loess`.

    Returns
    -------
    LoessFit

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 1, 100)
    >>> y = np.sin(3 * x)[:, None] + np.random.default_rng(0).normal(0, 0.1, (100, 3))
    >>> fit = fit_loess(x, y, span=0.5)
    >>> fit
    LoessFit(100 rows × 3 features, span=0.5, degree=1, kernel='tricube', iterations=0)
    >>> low, high = fit.interval([0.25, 0.75])
    >>> low.shape, fit.residual_scale.round(1)
    ((2, 3), array([0.1, 0.1, 0.1]))
    """
    table_at = _copied(x, y, weights, paired, axis, groups, family, totals)
    table = table_at(None)
    method = loess_method(
        table, neighbors=neighbors, min_bandwidth=min_bandwidth, degree=degree, kernel=kernel,
        sigma_ratio=sigma_ratio, iterations=iterations, period=period, normalize=normalize,
        extrapolate=extrapolate, surface=surface, noise=noise,
    )  # fmt: skip
    return _plan(table_at, table, method, checked_spans(table, method, span), device)


@entry_point
@refuses(at=NO_TARGETS)
def fit_kernel(
    x: ArrayLike,
    y: ArrayLike,
    *,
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
    noise: Noise = "auto",
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan[LoessFit]:
    """Fit every feature as `kernel_smooth` does, and return the same kind of fit as `fit_loess`.

    Parameters
    ----------
    x, y, bandwidth, fwhm, kernel, truncate, degree, iterations, weights, groups, period, family, totals
        As in `kernel_smooth`. Slopes need a `degree` of 1 or 2.
    noise : {"auto", "equal"}
        As in `fit_loess`.
    extrapolate, paired, axis, device
        As in `kernel_smooth`.

    Returns
    -------
    LoessFit

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 1, 100)
    >>> y = np.column_stack([x, 0 * x]) + np.random.default_rng(0).normal(0, 0.1, (100, 2))
    >>> fit_kernel(x, y, bandwidth=0.1).test().qvalue < 0.05
    array([ True, False])
    """
    table_at = _copied(x, y, weights, paired, axis, groups, family, totals)
    table = table_at(None)
    method = kernel_method(
        table, kernel=kernel, truncate=truncate, degree=degree, iterations=iterations, period=period,
        extrapolate=extrapolate, noise=noise,
    )  # fmt: skip
    return _plan(table_at, table, *checked_bandwidths(table, method, bandwidth, fwhm), device)


def _plan(
    table_at: Callable[[Any], Table], table: Table, method: Method, widths: HostArray | None, device: str
) -> Plan[LoessFit]:
    """Without `widths`, each feature's is chosen first."""

    def fit(context: Context) -> LoessFit:
        if widths is None:
            return LoessFit(table_at, table, *automatic(table, method, context), device, chosen=True)
        return LoessFit(table_at, table, method, widths, device, chosen=False)

    work = selection_workload(table, method) if widths is None else workload(table, method, widths)
    return plan_table(fit, table, work, device)


def _copied(
    x: Any, y: Any, weights: Any, paired: bool, axis: Axis, groups: Any, family: FamilyName, totals: Any
) -> Callable[[Any], Table]:
    """The function that gives a copy of the data as a table with any targets."""
    data = {"weights": weights, "groups": groups, "totals": totals}
    copies = {name: _snapshot(value, name) for name, value in data.items()}
    return partial(
        checked_table, _snapshot(x, "x"), _snapshot(y, "y"), **copies, paired=paired, axis=axis, family=family
    )


def _snapshot(value: Any, name: str) -> Any:
    if hasattr(type(value), "dims") and is_dask(getattr(value, "data", None)):
        return value.copy(data=computed(value.data)).compute()  # its coordinates may be lazy too
    if is_dask(value):
        return computed(value)
    return deepcopy(
        as_array(value, name) if compat.is_torch_array(value) or compat.is_jax_array(value) else value
    )
