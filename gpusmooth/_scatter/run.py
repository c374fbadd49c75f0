"""Smoothing a whole table: the features that can share windows, then the rest."""

import math
from collections.abc import Iterator
from copy import copy
from itertools import chain

import numpy as np

from .._backend import progress
from .._backend.arrays import ALL, Array, to_host
from .._backend.context import Context
from .._backend.device import GPU_CALL_SECONDS, place_for
from .._core.method import Method
from .._data.arrays import to_type_of
from .._data.columns import Result
from .._data.table import Table
from .apart import smooth_apart
from .choose import Work
from .layout import Layout
from .streamed import smooth_streamed
from .survey import Survey, survey
from .task import SMOOTH, Task
from .together import Gaps, smooth_together

MOST_TERMS = 66


def smooth_table(
    table: Table,
    method: Method,
    span: Array,
    share: float,
    device: str,
    task: Task = SMOOTH,
    plain: bool = False,
) -> Array:
    """Smooth every feature with its `span`, or do another `task`. A typical window holds `share` of the rows.

    The result is like y or, if `plain`, an array of the library that computed it or of NumPy.
    """
    if method.terms > MOST_TERMS:
        raise ValueError(
            f"degree {method.degree} in {method.predictors} predictors makes {method.terms} polynomial "
            f"terms, and at most {MOST_TERMS} are supported; lower degree or drop predictors from x"
        )
    features = table.y.count
    if task.output != "targets" and table.at is not None:
        table = copy(table)
        table.at, table.own_targets, table.targets = None, False, table.y.rows
    rows, single = (
        (task.output, False)
        if isinstance(task.output, int)
        else (table.targets, table.single and not task.double)
    )

    def seconds(on_host: bool) -> float:
        work = Work(method, table.y.rows, table.targets, share, on_host, not on_host, task)
        shared = math.inf if table.paired else work.shared_seconds(features, table.own_weights)
        return min(shared, work.own_windows(features).seconds)

    def held(table: Table, some: slice, context: Context) -> Array:
        result = Result(table.y, table.axis, rows, single, context)
        if table.y.count and table.targets:
            work = Work(method, table.y.rows, table.targets, share, context.on_host, context.on_cupy, task)
            _smooth(Layout(table, method, span[some], context, result, task), work)
        return result.finished()

    def whole(context: Context) -> Array:
        if context.on_host or table.y.is_on(context) or not (features and table.targets):
            return held(table, ALL, context)
        result = Result(table.y, table.axis, rows, single, context, flat=True)
        smooth_streamed(table, context, result.view, held)
        return result.finished()

    cpu_seconds = seconds(True)
    gpu_seconds = seconds(False) if cpu_seconds > GPU_CALL_SECONDS else math.inf
    with place_for(table.y.array, device, cpu_seconds, gpu_seconds, result_cells=rows * features) as context:
        finished = context.run(whole)
    return finished if plain else to_type_of(finished, table.y.array)


def summaries(table: Table, method: Method, share: float, device: str, task: Task) -> Array:
    """A task's (numbers, features) results on the host, at a span of 1."""
    found = to_host(smooth_table(table, method, np.ones(table.y.count), share, device, task, plain=True))
    return np.moveaxis(found, table.axis, 0).reshape(found.shape[table.axis], table.y.count)


def _smooth(layout: Layout, work: Work) -> None:
    table, span = layout.table, layout.span
    features = np.arange(table.y.count)
    # For a single product, reading the table once more to find its gaps would add a tenth to the time.
    one_product = (
        not (table.paired or table.own_weights or layout.method.iterations) and (span == span[0]).all()
    )
    if one_product and layout.usable_count and work.shares_windows(len(span), False, len(span)):
        features = smooth_together(layout, work, features, "unknown", layout.usable_count)
        if not features.size:
            return
        progress.left(features.size / len(span))

    seen = survey(layout, features)
    remaining = np.zeros(table.y.count, bool)
    remaining[features] = True
    for group, gaps in () if table.paired else _groups(layout, work, seen, features):
        count = int(seen.count[group[0]]) if gaps == "same" else layout.usable_count
        remaining[group] = False
        remaining[smooth_together(layout, work, group, gaps, count)] = True
    if remaining.any():
        progress.left(remaining.mean())
        smooth_apart(layout, work, np.flatnonzero(remaining), seen.count)


def _groups(layout: Layout, work: Work, seen: Survey, features: Array) -> Iterator[tuple[Array, Gaps]]:
    """The features that gain by sharing their windows."""
    method, with_data = layout.method, features[seen.count[features] > 0]
    gapped = seen.pattern[with_data] != 0

    def gains(group: Array, own_weights: bool) -> bool:
        possible = group.size > 0 and work.task.can_share(method, own_weights)
        return possible and work.shares_windows(group.size, own_weights, features.size)

    def alike(some: Array, gaps: Gaps) -> Iterator[tuple[Array, Gaps]]:
        key = layout.span[some].view(np.int64) ^ (seen.pattern[some] if gaps == "same" else 0)
        order = np.argsort(key)
        edges = np.flatnonzero(np.concatenate([[True], np.diff(key[order]) != 0, [True]]))
        for i in np.argsort(-np.diff(edges)):
            group = np.sort(some[order[edges[i] : edges[i + 1]]])
            if not gains(group, gaps == "as weights" or layout.table.own_weights):
                return
            yield group, gaps

    if method.adaptive or method.relative:
        return alike(with_data, "same")
    return chain(alike(with_data[~gapped], "same"), alike(with_data[gapped], "as weights"))
