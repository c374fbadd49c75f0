"""Choosing the span or bandwidth from the data."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ._backend.arrays import Array
from ._backend.cuda import on_card_of
from ._core.method import Method
from ._data.arrays import to_type_of
from ._data.options import flag, one_of, positive_numbers
from ._data.table import Table
from ._inference.candidates import (
    default_factors,
    default_spans,
    least_neighbors,
    narrowest_factors,
    ranges_and_finest,
)
from ._inference.select import CRITERIA, MOST_CANDIDATES, best, log_scores
from ._methods import check_window, kernel_method, loess_method, window_share


class SpanSelection(NamedTuple):
    """What `select_span` found."""

    span: Any  # the best for each feature, or one number if pooled or if y is one feature
    spans: Any  # the candidates, ascending, as a NumPy array
    scores: Any  # shaped like y with a row for each candidate; lower is better
    criterion: str


class BandwidthSelection(NamedTuple):
    """What `select_bandwidth` found, as in `SpanSelection`."""

    bandwidth: Any
    bandwidths: Any
    scores: Any
    criterion: str


@on_card_of("y")
def select_span(
    x: Any,
    y: Any,
    *,
    spans: Any = None,
    criterion: str = "aicc",
    pooled: bool = False,
    weights: Any = None,
    paired: bool = False,
    axis: int | str = 0,
    device: str = "auto",
    **options: Any,
) -> SpanSelection:
    """Score candidate spans for every feature, and choose the best.

    Parameters
    ----------
    x, y, weights, paired, axis, device
        As in `loess`.
    spans : array, shape (c,), optional
        The candidates. By default 1, 0.75, 0.55, 0.4, 0.3, 0.2 and so on, down to a few rows.
    criterion : {"aicc", "gcv", "loo"}
        The corrected Akaike criterion, generalised cross-validation, or leave-one-out.
    pooled : bool
        Choose one span for all features.
    **options
        `degree`, `kernel`, `sigma_ratio`, `iterations` and `normalize`, as in `loess`.

    Returns
    -------
    SpanSelection
        `span` can be passed on to `loess`. A candidate that leaves a feature too few rows scores inf.

    Examples
    --------
    >>> x = np.linspace(0, 1, 200)
    >>> y = np.column_stack([x, np.sin(30 * x)]) + np.random.default_rng(0).normal(0, 0.1, (200, 2))
    >>> chosen = select_span(x, y, spans=[0.06, 0.3, 1])
    >>> chosen.span, chosen.scores.shape
    (array([1.  , 0.06]), (3, 2))
    """
    if clashes := {"span", "neighbors", "at"} & set(options):
        raise TypeError(f"select_span takes no {min(clashes)}; give the candidates as spans")
    table = Table(x, y, None, weights, flag(paired, "paired"), axis)
    method = loess_method(table, **options)
    check_window(method, table.y.rows, 1.0)
    # A window with the fewest rows that work all but interpolates them.
    least = least_neighbors(method) if spans is None else method.fewest_neighbors + 1
    spans = default_spans(method, table.y.rows) if spans is None else _ascending(spans, "spans")
    check_window(method, table.y.rows, spans[0])
    return SpanSelection(*_select(table, method, spans, least, spans, criterion, pooled, device))


@on_card_of("y")
def select_bandwidth(
    x: Any,
    y: Any,
    *,
    bandwidths: Any = None,
    criterion: str = "aicc",
    pooled: bool = False,
    kernel: str = "gaussian",
    degree: int = 0,
    weights: Any = None,
    axis: int | str = 0,
    device: str = "auto",
) -> BandwidthSelection:
    """Score candidate bandwidths of `kernel_smooth`, with one predictor, and choose the best.

    Parameters
    ----------
    x, y, kernel, degree, weights, axis, device
        As in `kernel_smooth`.
    bandwidths : array, shape (c,), optional
        The candidates, as numbers or time deltas. By default in ratios of about 1.5.
    criterion, pooled
        As in `select_span`.

    Returns
    -------
    BandwidthSelection
        `bandwidth` can be passed on to `kernel_smooth`.

    Examples
    --------
    >>> x = np.linspace(0, 1, 200)
    >>> y = np.sin(30 * x) + np.random.default_rng(0).normal(0, 0.1, 200)
    >>> print(select_bandwidth(x, y, bandwidths=[0.001, 0.008, 0.1]).bandwidth)
    0.008
    """
    table = Table(x, y, None, weights, False, axis)
    if table.predictors > 1:
        raise ValueError(
            f"select_bandwidth needs one predictor, but x has {table.predictors}; "
            "kernel_smooth(bandwidth='auto') takes several"
        )
    method = kernel_method(table, kernel=kernel, degree=degree)
    if bandwidths is None:
        ranges, finest = ranges_and_finest(table, method, device)
        extent = float(ranges.max(initial=0)) or 1.0
        widths = extent * default_factors(
            method, np.min(finest * ranges / extent, initial=1, where=ranges > 0)
        )
    else:
        widths = _ascending(table.ruler.length(bandwidths, "bandwidths"), "bandwidths")
    method, shown = replace(method, bandwidth=(float(widths[-1]),)), table.ruler.as_given(widths)
    found = _select(table, method, widths / widths[-1], 0, shown, criterion, pooled, device)
    return BandwidthSelection(*found)


def automatic(table: Table, method: Method, device: str) -> tuple[Method, Array]:
    """The method and each feature's span for ``span="auto"`` or ``bandwidth="auto"``."""
    if method.adaptive:
        spans, too_fine = default_spans(method, table.y.rows), False
    else:
        # Each feature has the candidates that it would have without its absent rows.
        finest = ranges_and_finest(table, method, device)[1]
        method, spans = replace(method, relative=True), default_factors(method, finest.min(initial=1))
        too_fine = spans[:, None] < narrowest_factors(method, finest)
    share = window_share(table, method, spans)
    scores, rows = log_scores(table, method, spans, least_neighbors(method), share, CRITERIA[0], device)
    return method, spans[best(np.where(too_fine, np.inf, scores), rows, pooled=False)]


def _ascending(candidates: Any, name: str) -> Array:
    numbers = positive_numbers(candidates, name)
    if numbers.ndim != 1 or not 0 < len(numbers) <= MOST_CANDIDATES:
        raise ValueError(
            f"{name} must list from 1 to {MOST_CANDIDATES} candidates; got shape {numbers.shape}"
        )
    return np.unique(numbers)


def _select(
    table: Table,
    method: Method,
    spans: Array,
    least: int,
    shown: Array,
    criterion: str,
    pooled: bool,
    device: str,
) -> tuple[Any, Array, Any, str]:
    """`shown` are the candidates as the caller knows them."""
    criterion, pooled = one_of(criterion, "criterion", CRITERIA), flag(pooled, "pooled")
    name, share = "span" if method.adaptive else "bandwidth", window_share(table, method, spans)
    scores, rows = log_scores(table, method, spans, least, share, criterion, device)
    chosen = shown[best(scores, rows, pooled)]
    with np.errstate(over="ignore"):
        scores = scores if criterion == "aicc" else np.exp(scores)
    scores = np.moveaxis(scores.reshape(len(spans), *table.y.feature_shape), 0, table.axis)
    # Masking the scores of a masked y would hide which are infinite.
    scores = scores if isinstance(table.y.array, np.ndarray) else to_type_of(scores, table.y.array)
    winner = (chosen if chosen.size else shown)[-1] if pooled else table.labelled_features(chosen, name)
    return winner, shown, table.labels.with_rows(scores, shown, name), criterion
