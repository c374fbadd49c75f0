"""Passing a table through the engines: the features that can share a geometry, then the rest."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._backend import progress
from .._backend.arrays import Array, HostArray, Index, slices, to_host
from .._backend.context import Context
from .._backend.stream import block_bytes, stream
from .._data.columns import Result
from .._data.table import Table
from .._engines.compressed import CompressedShared
from .._engines.counts import LocalLikelihood
from .._engines.matrix import SmootherMatrix
from .._engines.protocol import Workload
from .._engines.tiles import OwnTiles, SharedTiles
from .._engines.unrolled import Unrolled, unrolled
from .._local.geometry import Geometry
from .._local.smoother import either
from .blocks import TableBlocks, blocks_of
from .by_group import run_groups
from .groups import (
    Gaps,
    Group,
    best_engine,
    estimate,
    gapped_group,
    optimistic_group,
    own_group,
    shared_groups,
)
from .in_place import fit_in_place
from .plan import Plan, Returned, log, plan
from .task import FIT, Task


def plan_table(
    job: Callable[[Context], Returned], table: Table, work: Workload, device: str
) -> Plan[Returned]:
    one_each = table.paired or (table.groups is not None and table.y.count == 1)
    return plan(job, table.y.array, device, partial(estimate, work, paired=one_each))


def run(table: Table, work: Workload, widths: HostArray, task: Task, context: Context) -> dict[str, Array]:
    """Do a task for every feature, at its width. Each output is shaped like y, with its own rows.

    The outputs are on the context's device if y is there, and else in NumPy.
    """
    if not task.uses_targets:
        table = table.at_rows()
    if table.groups is not None:
        return run_groups(run, table, work, widths, task, context)
    work = work._replace(device=context.kind, features=table.y.count)
    streamed = not (context.on_host or table.y.is_on(context))
    results = {}
    for name, length in task.outputs.items():
        rows = length if isinstance(length, int) else table.targets if length == "targets" else table.y.rows
        results[name] = Result(
            table.y, table.axis, rows, table.single and not task.float64, context, flat=streamed
        )
    if not (table.y.count and table.targets):
        for result in results.values():
            result.view[...] = 0.0  # without targets, a gradient is 0
    elif streamed:
        _stream(table, work, widths, task, context, results)
    else:
        blocks = TableBlocks(table, work.method, widths, context)
        run_group = partial(_run_group, blocks, task, results, context)
        waiting = np.arange(table.y.count)
        if not table.paired and blocks.usable_rows and (group := optimistic_group(work, widths)):
            waiting = run_group(group, None)
        if waiting.size:
            progress.left(waiting.size / table.y.count)
            gaps, undone = blocks.find_gaps(waiting), np.zeros(table.y.count, bool)
            undone[waiting] = True
            for group in () if table.paired else shared_groups(work, widths, task, gaps, waiting):
                undone[group.features] = False
                undone[run_group(group, gaps)] = True
            at_rows = table.at is None and not table.paired and blocks.usable_rows == table.y.rows
            left = np.flatnonzero(undone)
            if at_rows and left.size and (group := gapped_group(work, widths, gaps, left)):
                progress.left(undone.mean())
                undone[group.features] = False
                undone[run_group(group, gaps)] = True
            if undone.any():
                progress.left(undone.mean())
                run_group(own_group(work, np.flatnonzero(undone)), gaps)
    return {name: result.finished() for name, result in results.items()}


def summaries(
    table: Table, work: Workload, widths: HostArray, task: Task, context: Context
) -> dict[str, HostArray]:
    """`run` for a task with a few numbers for each feature. Outputs are (numbers, fits), on the host."""
    outputs = {name: to_host(output) for name, output in run(table, work, widths, task, context).items()}
    axis = table.axis + (table.groups is not None)
    return {
        name: np.moveaxis(output, axis, 0).reshape(output.shape[axis], table.fits)
        for name, output in outputs.items()
    }


def _run_group(
    blocks: TableBlocks,
    task: Task,
    results: dict[str, Result],
    context: Context,
    group: Group,
    gaps: Gaps | None,
) -> HostArray:
    """Return the features that are left undone: those with gaps that were not known, and doubtful ones."""
    engine, work = group.engine, group.work
    log.debug("%s takes %d features", engine.name, work.features)
    context = context.for_work(engine.seconds(work))
    matrix_of = partial(_matrix, group, context)
    share = work.features / blocks.table.y.count
    if engine.shared:
        first = int(group.features[0])
        count = int(gaps.counts[first]) if gaps and group.gaps == "same" else blocks.usable_rows
        shared, order = blocks.arrange_shared(first, count)
        if task is FIT:
            left = fit_in_place(blocks.table, shared, group, results["values"], context)
            if left is not None:
                return left
        if group.gaps == "as weights":
            # To a column, a target at another's row is not one of its own.
            shared = shared._replace(geometry=shared.geometry._replace(at=(*shared.geometry.at,)))
        with progress.share(0.5 * share if task.needs in ("squares", "traces") else 0.0):
            shared_worker = task.prepare(shared.geometry, matrix_of)

    def run_block(features: Index) -> Array | None:
        """Return which of the block's features are left undone, or None if none is."""
        if engine.shared:
            arranged, worker = shared, shared_worker
            block, gapped = blocks.read_shared(features, order, shared.targets, group)
            # Looking waits for a device, as the compressed matrix does anyway.
            may_look = context.on_host or engine is CompressedShared
            if may_look and gapped is not None and to_host(context.xp.all(gapped)):
                return gapped
        else:
            assert gaps is not None
            (arranged, block), gapped = blocks.read_own(features, gaps.counts[features]), None
            worker = task.prepare(arranged.geometry, matrix_of)
        outputs = worker(block)
        for name, length in task.outputs.items():
            blocks.write(results[name], length, features, getattr(outputs, name), arranged, task.absent)
        return either(getattr(outputs, "doubtful", None), gapped)

    size, parallel = engine.blocking(work, context)
    parts = blocks_of(group.features, size)
    flags = (context if parallel else context._replace(threads=1)).map(run_block, parts, share, work.passes)
    flagged = [(part, flag) for part, flag in zip(parts, flags, strict=True) if flag is not None]
    if not flagged:
        return group.features[:0]
    flagged_parts, masks = zip(*flagged, strict=True)
    undone: HostArray = np.r_[flagged_parts][to_host(context.xp.concat(masks))]
    return undone


def _matrix(group: Group, context: Context, geometry: Geometry, passes: int = 1) -> SmootherMatrix:
    """The `MatrixOf` a group of features."""
    engine, work, method = group.engine, group.work, geometry.method
    if method.family != work.method.family:
        # Inference on counts also takes least-squares fits, for which there are faster engines.
        work = work._replace(method=method)
        if engine.shared:
            engine = best_engine(work, shared=True).engine
        else:
            engine = own_group(work, group.features).engine

    def least_squares(geometry: Geometry) -> SmootherMatrix:
        if method.period is None or method.predictors > 1:
            return engine(work, context, geometry, passes)
        if (line := unrolled(geometry)) is None:
            return (SharedTiles if engine.shared else OwnTiles)(work, context, geometry, passes)
        return Unrolled(geometry, line, engine(work, context, line.geometry, passes))

    if method.family == "gaussian":
        return least_squares(geometry)
    return LocalLikelihood(geometry, least_squares)


def _stream(
    table: Table, work: Workload, widths: HostArray, task: Task, context: Context, results: dict[str, Result]
) -> None:
    """Send a host table through a GPU, a block of features at a time."""
    inputs = table.own_columns()
    host = Context.host(context.memory)
    half = context._replace(memory=context.memory // 2)
    feature_bytes = 8 * sum(columns.rows for columns in [*inputs.values(), *results.values()])
    size = block_bytes(context, feature_bytes * table.y.count) // feature_bytes

    def sources(features: slice) -> list[Array]:
        return [columns.read(features, host)[0] for columns in inputs.values()]

    def compute(features: slice, arrays: list[Array]) -> list[tuple[Array, Array]]:
        part = table.with_columns(dict(zip(inputs, arrays, strict=True)))
        outputs = run(part, work._replace(sparsity=None), widths[features], task, half)
        return [(outputs[name], result.view[:, features]) for name, result in results.items()]

    stream(context, slices(table.y.count, size), sources, compute)
