"""From the options of `loess` and `kernel_smooth` to the method that they describe."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, cast, get_args

import numpy as np

from .._backend.arrays import HostArray
from .._data.longitudes import CIRCLE
from .._data.options import (
    flag,
    given_width,
    one_of,
    one_per,
    positive_number,
    positive_numbers,
    whole_number,
)
from .._data.table import Table
from .._execute.plan import Arguments, Returned
from .._local.interpolate import MOST_PREDICTORS
from .._local.kernels import KERNELS, Kernel, KernelName
from .._local.method import Extrapolation, FamilyName, Method, Noise, neighbors_in_span
from .hints import Degree, Surface

DEFAULT_SPAN = 0.3
FAMILY_NAMES = get_args(FamilyName)
MOST_ITERATIONS = 1000
MOST_TERMS = 66
MOST_TRUNCATE = 20  # far beyond, weights and their squares would underflow


def refuses(**messages: str) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Say what to do instead about keywords that a function lacks, but that its neighbours take."""

    def decorate(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        @wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
            if clashes := messages.keys() & kwargs.keys():
                raise TypeError(f"{function.__name__} takes no {min(clashes)}; {messages[min(clashes)]}")
            return function(*args, **kwargs)

        return checked

    return decorate


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def checked_table(
    x: Any,
    y: Any,
    at: Any,
    weights: Any,
    paired: bool,
    axis: Any,
    *,
    groups: Any = None,
    family: FamilyName,
    totals: Any,
    lazy: bool = False,
) -> Table:
    paired, family = flag(paired, "paired"), one_of(family, "family", FAMILY_NAMES)
    return Table(x, y, at, weights, paired, axis, groups=groups, family=family, totals=totals, lazy=lazy)


def loess_method(
    table: Table,
    *,
    neighbors: int | None = None,
    min_bandwidth: Any = None,
    degree: Degree,
    kernel: KernelName,
    sigma_ratio: float,
    iterations: int,
    period: Any = None,
    normalize: bool,
    extrapolate: Extrapolation = "auto",
    surface: Surface = "exact",
    noise: Noise = "auto",
) -> Method:
    sigma_ratio = positive_number(sigma_ratio, "sigma_ratio")
    method = Method(
        kernel=KERNELS[one_of(kernel, "kernel", KERNELS)],
        degree=whole_number(degree, "degree", 0, 2),
        predictors=table.predictors,
        neighbors=None if neighbors is None else whole_number(neighbors, "neighbors", 1),
        sigma_ratio=sigma_ratio if kernel == "gaussian" else 1.0,
        iterations=whole_number(iterations, "iterations", 0, MOST_ITERATIONS),
        normalize=flag(normalize, "normalize"),
        extrapolate=one_of(extrapolate, "extrapolate", get_args(Extrapolation)),
        interpolate=one_of(surface, "surface", get_args(Surface)) == "interpolate",
        noise=one_of(noise, "noise", get_args(Noise)),
        min_bandwidth=None if min_bandwidth is None else _length(table, min_bandwidth, "min_bandwidth"),
    )
    if method.interpolate and method.predictors > MOST_PREDICTORS:
        raise ValueError(
            f"surface='interpolate' takes at most {MOST_PREDICTORS} predictors, "
            f"but x has {method.predictors}; use 'exact'"
        )
    return _completed(table, method, period)


def checked_spans(table: Table, method: Method, span: Any) -> HostArray | None:
    """One span for each feature, or None if they are to be chosen."""
    given = span
    if hasattr(span, "spans"):
        raise TypeError("span is the whole result of select_span; pass its .span")
    if isinstance(span, str) and not is_auto(span):
        raise ValueError(f"span must be a number, one number per feature or 'auto'; got {span!r}")
    span = DEFAULT_SPAN if span is None and method.neighbors is not None else span
    spans = np.ones(()) if is_auto(span) else positive_numbers(table.unlabelled_widths(span, "span"), "span")
    if method.neighbors is not None and (spans != DEFAULT_SPAN).any():
        raise ValueError(
            f"give only one of span and neighbors; got span={given!r} and neighbors={method.neighbors!r}"
        )
    # A group that is too small for its span gets wider windows, as a feature with gaps does.
    check_window(method, None if table.groups else table.y.rows, float(spans.min(initial=math.inf)))
    return None if is_auto(span) else table.per_feature(spans, "span")


def check_window(method: Method, rows: int | None, span: float) -> None:
    fewest = method.fewest_neighbors
    needs = f"degree {method.degree} with the {method.kernel.name} kernel needs {fewest} rows in a window"
    if rows is not None and rows < fewest:
        raise ValueError(f"y has {rows} rows, too few for any span: {needs}")
    if method.neighbors is not None:
        if method.neighbors < fewest:
            raise ValueError(f"neighbors={method.neighbors} is too few: {needs}")
    elif rows is not None and neighbors_in_span(min(span, 1.0), rows) < fewest:
        scale = 10 ** (2 - math.floor(math.log10(fewest / rows)))
        smallest = -(-fewest * scale // rows) / scale
        raise ValueError(
            f"span={span:g} is too small for {rows} rows: {needs}, "
            f"so the smallest workable span is {smallest:g}"
        )


def kernel_method(
    table: Table,
    *,
    kernel: KernelName,
    degree: Degree,
    truncate: float | None = None,
    iterations: int = 0,
    period: Any = None,
    extrapolate: Extrapolation = "auto",
    noise: Noise = "auto",
) -> Method:
    """A method that still has a bandwidth of 1."""
    method = Method(
        kernel=_kernel(kernel, truncate),
        degree=whole_number(degree, "degree", 0, 2),
        predictors=table.predictors,
        bandwidth=(1.0,) * table.predictors,
        iterations=whole_number(iterations, "iterations", 0, MOST_ITERATIONS),
        extrapolate=one_of(extrapolate, "extrapolate", get_args(Extrapolation)),
        noise=one_of(noise, "noise", get_args(Noise)),
    )
    return _completed(table, method, period)


def checked_bandwidths(
    table: Table, method: Method, bandwidth: Any, fwhm: Any
) -> tuple[Method, HostArray | None]:
    """The method with its bandwidth, and each feature's factor on that; None if those are to be chosen."""
    name, width = given_width("bandwidth", bandwidth, fwhm)
    if is_auto(width):
        return method, None
    each_feature = table.predictors == 1 and table.fits != 1 and np.shape(width) not in ((), (1,))
    width = (table.unlabelled_widths if each_feature else table.labels.predictors)(width, name)
    widths = positive_numbers(table.ruler.length(width, name), name) * (method.kernel.truncate or 1.0)
    if name == "fwhm":
        widths = widths / KERNELS[method.kernel.name].fwhm
    if each_feature:
        return method, table.per_feature(widths, name)
    return method._replace(bandwidth=one_per(widths, name, table.predictors, "predictor")), np.ones(
        table.fits
    )


def _length(table: Table, value: Any, name: str) -> float:
    length = positive_numbers(table.ruler.length(value, name), name)
    if length.ndim:
        raise ValueError(f"{name} must be one length in the units of x; got shape {length.shape}")
    return float(length)


def _periods(table: Table, period: Any) -> tuple[float | None, ...] | None:
    count = table.predictors
    if period is None:
        periods = [CIRCLE if i in table.circles else None for i in range(count)]
    else:
        given = table.labels.predictors(period, "period")
        given = list(given) if np.ndim(given) else [given] * count
        if len(given) != count:
            raise ValueError(
                f"period must be one length, or one per predictor ({count}) with None for those that do "
                f"not wrap; got {period!r}"
            )
        # pandas holds None as NaN.
        periods = [
            None if length is None or length != length else _length(table, length, "period")
            for length in given
        ]
    return tuple(periods) if any(periods) else None


def _completed(table: Table, method: Method, period: Any) -> Method:
    """With the options that both smoothers have, once it is sure that all go together."""
    method = method._replace(period=_periods(table, period), family=cast(FamilyName, table.family))
    _check_terms(method)
    counts, several = method.family != "gaussian", method.predictors > 1
    if counts and method.iterations:
        raise ValueError(
            f"family={method.family!r} does not go with iterations, which would take large counts for "
            "outliers. Its bands and test allow for overdispersion instead"
        )
    if counts and method.interpolate and several:
        raise ValueError(f"family={method.family!r} goes with surface='interpolate' for one predictor only")
    if method.period and method.interpolate:
        raise ValueError("period, which longitudes have, does not go with surface='interpolate'; use 'exact'")
    if (
        period is not None
        and method.period
        and all(method.period)
        and method.extrapolate in ("constant", "nan")
    ):
        raise ValueError(f"period does not go with extrapolate={method.extrapolate!r}: a circle has no ends")
    if method.min_bandwidth and several and method.normalize:
        raise ValueError(
            "min_bandwidth is in the units of x, so with several predictors it needs normalize=False"
        )
    return method


def _kernel(name: KernelName, truncate: float | None) -> Kernel:
    kernel = KERNELS[one_of(name, "kernel", KERNELS)]
    if truncate is None:
        return kernel
    if kernel.compact:
        raise ValueError(f"truncate cuts the Gaussian, and kernel={name!r} already ends at its bandwidth")
    if positive_number(truncate, "truncate") > MOST_TRUNCATE:
        raise ValueError(f"truncate counts σ, up to {MOST_TRUNCATE}; got {truncate}. None cuts nothing")
    return Kernel(name, float(truncate))


def _check_terms(method: Method) -> None:
    if method.terms > MOST_TERMS:
        raise ValueError(
            f"degree {method.degree} in {method.predictors} predictors makes {method.terms} polynomial "
            f"terms, and at most {MOST_TERMS} are supported; lower degree or drop predictors from x"
        )
