"""From the options of `loess` and `kernel_smooth` to the method that they describe."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import numpy as np

from .._backend.arrays import HostArray
from .._data.options import flag, one_of, positive_number, positive_numbers, whole_number
from .._data.table import Table
from .._execute.plan import Arguments, Returned
from .._local.interpolate import MOST_PREDICTORS
from .._local.kernels import KERNELS, Kernel, KernelName
from .._local.method import Extrapolation, Method, Noise, neighbors_in_span
from .hints import Degree, Surface

DEFAULT_SPAN = 0.3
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


def loess_method(
    table: Table,
    *,
    neighbors: int | None = None,
    degree: Degree,
    kernel: KernelName,
    sigma_ratio: float,
    iterations: int,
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
    )
    if method.interpolate and method.predictors > MOST_PREDICTORS:
        raise ValueError(
            f"surface='interpolate' takes at most {MOST_PREDICTORS} predictors, "
            f"but x has {method.predictors}; use 'exact'"
        )
    _check_terms(method)
    return method


def checked_spans(table: Table, method: Method, span: Any) -> HostArray | None:
    """One span for each feature, or None if they are to be chosen."""
    given = span
    if hasattr(span, "spans"):
        raise TypeError("span is the whole result of select_span; pass its .span")
    if isinstance(span, str) and not is_auto(span):
        raise ValueError(f"span must be a number, one number per feature or 'auto'; got {span!r}")
    span = DEFAULT_SPAN if span is None and method.neighbors is not None else span
    spans = np.ones(()) if is_auto(span) else positive_numbers(table.labels.features(span, "span"), "span")
    if method.neighbors is not None and (spans != DEFAULT_SPAN).any():
        raise ValueError(
            f"give only one of span and neighbors; got span={given!r} and neighbors={method.neighbors!r}"
        )
    check_window(method, table.y.rows, float(spans.min(initial=math.inf)))
    return None if is_auto(span) else table.per_feature(spans, "span")


def check_window(method: Method, rows: int, span: float) -> None:
    fewest = method.fewest_neighbors
    needs = f"degree {method.degree} with the {method.kernel.name} kernel needs {fewest} rows in a window"
    if rows < fewest:
        raise ValueError(f"y has {rows} rows, too few for any span: {needs}")
    if method.neighbors is not None:
        if method.neighbors < fewest:
            raise ValueError(f"neighbors={method.neighbors} is too few: {needs}")
    elif neighbors_in_span(min(span, 1.0), rows) < fewest:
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
    extrapolate: Extrapolation = "auto",
    noise: Noise = "auto",
) -> Method:
    """A method that still has a bandwidth of 1."""
    method = Method(
        kernel=_kernel(kernel, truncate),
        degree=whole_number(degree, "degree", 0, 2),
        predictors=table.predictors,
        bandwidth=(1.0,) * table.predictors,
        extrapolate=one_of(extrapolate, "extrapolate", get_args(Extrapolation)),
        noise=one_of(noise, "noise", get_args(Noise)),
    )
    _check_terms(method)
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
