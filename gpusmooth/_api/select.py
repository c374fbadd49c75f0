"""Choosing the span or bandwidth from the data."""

from typing import Any, NamedTuple, get_args

import numpy as np

from .._backend.arrays import HostArray
from .._backend.context import Context
from .._data.arrays import to_type_of
from .._data.options import flag, one_of, positive_numbers
from .._data.table import Table
from .._execute.plan import Plan, entry_point
from .._execute.run import plan_table
from .._inference.candidates import default_factors, default_spans, least_neighbors, ranges_and_finest
from .._inference.select import MOST_CANDIDATES, Criterion, best, log_scores, selection_workload
from .._local.kernels import KernelName
from .._local.method import DEFAULT_SIGMA_RATIO, FamilyName, Method, Noise
from .hints import ArrayLike, Axis, Container, Degree, Period, Width
from .methods import check_window, checked_table, kernel_method, loess_method, refuses

INSTEAD = "give the candidates as spans"
BY_GROUP = "a fit with groups and 'auto' has the choice for each group"


class SpanSelection(NamedTuple):
    """What `select_span` found."""

    span: Container  # the best for each feature, or one number if pooled or if y is one feature
    spans: HostArray  # the candidates, ascending
    scores: Container  # shaped like y with a row for each candidate; lower is better
    criterion: Criterion


class BandwidthSelection(NamedTuple):
    """What `select_bandwidth` found, as in `SpanSelection`."""

    bandwidth: Container
    bandwidths: HostArray
    scores: Container
    criterion: Criterion


@entry_point
@refuses(span=INSTEAD, neighbors=INSTEAD, at=INSTEAD, groups=BY_GROUP)
def select_span(
    x: ArrayLike,
    y: ArrayLike,
    *,
    spans: ArrayLike | None = None,
    criterion: Criterion = "aicc",
    noise: Noise = "auto",
    pooled: bool = False,
    min_bandwidth: Width | None = None,
    degree: Degree = 1,
    kernel: KernelName = "tricube",
    sigma_ratio: float = DEFAULT_SIGMA_RATIO,
    iterations: int = 0,
    weights: ArrayLike | None = None,
    period: Period | None = None,
    family: FamilyName = "gaussian",
    totals: ArrayLike | None = None,
    normalize: bool = True,
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan[SpanSelection]:
    """Score candidate spans for every feature, and choose the best.

    Parameters
    ----------
    x, y, min_bandwidth, degree, kernel, sigma_ratio, iterations, weights, period, family, totals
        As in `loess`.
    normalize, paired, axis, device
        As in `loess`.
    spans : array, shape (c,), optional
        The candidates. By default 1, 0.75, 0.55, 0.4, 0.3, 0.2 and so on, down to a few rows.
    criterion : {"aicc", "gcv", "loo"}
        The corrected Akaike criterion, generalised cross-validation, or leave-one-out. Counts have the first.
    noise : {"auto", "equal"}
        ``"auto"`` allows for serial correlation along one predictor, which would otherwise be taken for
        signal. ``"equal"`` assumes independent rows.
    pooled : bool
        Choose one span for all features.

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
    table = checked_table(x, y, None, weights, paired, axis, family=family, totals=totals)
    method = loess_method(
        table,
        degree=degree,
        kernel=kernel,
        sigma_ratio=sigma_ratio,
        iterations=iterations,
        min_bandwidth=min_bandwidth,
        period=period,
        normalize=normalize,
        noise=noise,
    )
    criterion, pooled = _checked_criterion(criterion, method), flag(pooled, "pooled")
    check_window(method, table.y.rows, 1.0)
    # A window with the fewest rows that work all but interpolates them.
    least = least_neighbors(method) if spans is None else method.fewest_neighbors + 1
    tried = default_spans(method, table.y.rows) if spans is None else _ascending(spans, "spans")
    check_window(method, table.y.rows, tried[0])

    def select(context: Context) -> SpanSelection:
        scores, rows = log_scores(table, method, tried, least, criterion, context)
        return SpanSelection(*_labelled(table, "span", tried, scores, rows, criterion, pooled))

    return plan_table(select, table, selection_workload(table, method, tried), device)


@entry_point
@refuses(groups=BY_GROUP)
def select_bandwidth(
    x: ArrayLike,
    y: ArrayLike,
    *,
    bandwidths: ArrayLike | None = None,
    criterion: Criterion = "aicc",
    noise: Noise = "auto",
    pooled: bool = False,
    kernel: KernelName = "gaussian",
    degree: Degree = 0,
    iterations: int = 0,
    weights: ArrayLike | None = None,
    period: Period | None = None,
    family: FamilyName = "gaussian",
    totals: ArrayLike | None = None,
    paired: bool = False,
    axis: Axis = 0,
    device: str = "auto",
) -> Plan[BandwidthSelection]:
    """Score candidate bandwidths of `kernel_smooth`, with one predictor, and choose the best.

    Parameters
    ----------
    x, y, kernel, degree, iterations, weights, period, family, totals, paired, axis, device
        As in `kernel_smooth`.
    bandwidths : array, shape (c,), optional
        The candidates, as numbers or time deltas. By default in ratios of about 1.5.
    criterion, noise, pooled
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
    table = checked_table(x, y, None, weights, paired, axis, family=family, totals=totals)
    if table.predictors > 1:
        raise ValueError(
            f"select_bandwidth needs one predictor, but x has {table.predictors}; "
            "kernel_smooth(bandwidth='auto') takes several"
        )
    method = kernel_method(
        table, kernel=kernel, degree=degree, iterations=iterations, period=period, noise=noise
    )
    criterion, pooled = _checked_criterion(criterion, method), flag(pooled, "pooled")
    given = (
        None if bandwidths is None else _ascending(table.ruler.length(bandwidths, "bandwidths"), "bandwidths")
    )

    def select(context: Context) -> BandwidthSelection:
        tried = _default_bandwidths(table, method, context) if given is None else given
        widest = method._replace(bandwidth=(float(tried[-1]),))
        scores, rows = log_scores(table, widest, tried / tried[-1], 0, criterion, context)
        shown = table.ruler.as_given(tried)
        return BandwidthSelection(*_labelled(table, "bandwidth", shown, scores, rows, criterion, pooled))

    return plan_table(select, table, selection_workload(table, method, given), device)


def _checked_criterion(criterion: Criterion, method: Method) -> Criterion:
    if one_of(criterion, "criterion", get_args(Criterion)) != "aicc" and method.family != "gaussian":
        raise ValueError(f"family={method.family!r} does not go with criterion={criterion!r}; use 'aicc'")
    return criterion


def _default_bandwidths(table: Table, method: Method, context: Context) -> HostArray:
    ranges, finest = ranges_and_finest(table, method, context)
    extent = float(ranges.max(initial=0)) or 1.0
    return extent * default_factors(method, np.min(finest * ranges / extent, initial=1, where=ranges > 0))


def _ascending(candidates: Any, name: str) -> HostArray:
    numbers = positive_numbers(candidates, name)
    if numbers.ndim != 1 or not 0 < len(numbers) <= MOST_CANDIDATES:
        raise ValueError(
            f"{name} must list from 1 to {MOST_CANDIDATES} candidates; got shape {numbers.shape}"
        )
    return np.unique(numbers)


def _labelled(
    table: Table,
    name: str,
    shown: HostArray,
    scores: HostArray,
    rows: HostArray,
    criterion: Criterion,
    pooled: bool,
) -> tuple[Container, HostArray, Container, Criterion]:
    """A selection's fields, from its `log_scores`. `shown` are the candidates as the caller knows them."""
    chosen = shown[best(scores, rows, pooled=pooled)]
    with np.errstate(over="ignore"):
        scores = scores if criterion == "aicc" else np.exp(scores)
    scores = np.moveaxis(scores.reshape(len(shown), *table.y.feature_shape), 0, table.axis)
    # Masking the scores of a masked y would hide which are infinite.
    typed = scores if isinstance(table.y.array, np.ndarray) else to_type_of(scores, table.y.array)
    winner = (chosen if chosen.size else shown)[-1] if pooled else table.labelled_features(chosen, name)
    return winner, shown, table.labels.with_rows(typed, shown, name), criterion
