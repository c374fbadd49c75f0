"""From the options of `loess` and `kernel_smooth` to the method that they describe."""

import math
from typing import Any

import numpy as np

from ._backend.arrays import Array, to_host
from ._core.kernels import KERNELS
from ._core.method import Method
from ._data.options import flag, one_of, positive_number, positive_numbers, whole_number
from ._data.table import Table

DEFAULT_SPAN = 0.3
MOST_ITERATIONS = 1000
SAMPLED_ROWS = 256


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def loess_method(
    table: Table,
    *,
    neighbors: int | None = None,
    degree: int = 1,
    kernel: str = "tricube",
    sigma_ratio: float = 0.4,
    iterations: int = 0,
    normalize: bool = True,
    extrapolate: str = "polynomial",
    surface: str = "exact",
    **unknown: Any,
) -> Method:
    if unknown:
        raise TypeError(f"{min(unknown)!r} is not an option of loess")
    sigma_ratio = positive_number(sigma_ratio, "sigma_ratio")
    method = Method(
        kernel=KERNELS[one_of(kernel, "kernel", KERNELS)],
        degree=whole_number(degree, "degree", 0, 2),
        predictors=table.predictors,
        neighbors=None if neighbors is None else whole_number(neighbors, "neighbors", 1),
        sigma_ratio=sigma_ratio if kernel == "gaussian" else 1.0,
        iterations=whole_number(iterations, "iterations", 0, MOST_ITERATIONS),
        normalize=flag(normalize, "normalize"),
        extrapolate=one_of(extrapolate, "extrapolate", ("polynomial", "constant", "nan")),
        interpolate=one_of(surface, "surface", ("exact", "interpolate")) == "interpolate",
    )
    if method.interpolate and method.predictors > 1:
        raise ValueError(
            f"surface='interpolate' needs one predictor, but x has {method.predictors}; use 'exact'"
        )
    return method


def checked_spans(table: Table, method: Method, span: Any) -> Array | None:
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
    elif span * rows + 1e-5 < fewest:
        scale = 10 ** (2 - math.floor(math.log10(fewest / rows)))
        smallest = -(-fewest * scale // rows) / scale
        raise ValueError(
            f"span={span:g} is too small for {rows} rows: {needs}, "
            f"so the smallest workable span is {smallest:g}"
        )


def kernel_method(table: Table, *, kernel: str = "gaussian", degree: int = 0) -> Method:
    """A method that still has a bandwidth of 1."""
    return Method(
        kernel=KERNELS[one_of(kernel, "kernel", KERNELS)],
        degree=whole_number(degree, "degree", 0, 2),
        predictors=table.predictors,
        bandwidth=(1.0,) * table.predictors,
    )


def window_share(table: Table, method: Method, spans: Array) -> float:
    """Roughly how many of the rows a typical window holds."""
    span = float(np.sum(spans)) / max(len(spans), 1)
    if method.bandwidth is None:
        share = span if method.neighbors is None else method.neighbors / table.y.rows
        return float(share * method.reach**method.predictors)
    step = -(-table.x.rows // SAMPLED_ROWS)
    x = table.ruler(to_host(table.x.array[::step, ...])).reshape(-1, table.predictors)
    x = np.sort(x[np.isfinite(x).all(axis=1)], axis=0)
    if len(x) == 0 or span == 0:
        return 1.0
    spreads = (x[3 * len(x) // 4] - x[len(x) // 4]).tolist()
    bandwidths = (x[-1] - x[0] + 1e-300).tolist() if method.relative else method.bandwidth
    reaches = [method.reach * span * bandwidth for bandwidth in bandwidths]
    return math.prod(reach / max(spread, reach) for reach, spread in zip(reaches, spreads, strict=True))
