"""A table with groups of rows as a few tables without, and their outputs as one again.

A large group is a table of its own. Small ones of about one size become the features of a paired table,
padded with absent rows, so that thousands of them are fitted in one pass.
"""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend import progress
from .._backend.arrays import Array, HostArray, contiguous, gather, namespace, to_device_of
from .._backend.context import Context
from .._data.columns import Columns
from .._data.table import Table
from .._engines.protocol import Workload
from .task import Task

Run = Callable[[Table, Workload, HostArray, Task, Context], dict[str, Array]]


class Part(NamedTuple):
    """Some groups that are smoothed together."""

    groups: HostArray  # (g,)
    rows: HostArray  # (g, n): their rows in the table, and then the last again
    real: HostArray  # (g, n): False on that padding
    packed: bool


def run_groups(
    run: Run, table: Table, work: Workload, widths: HostArray, task: Task, context: Context
) -> dict[str, Array]:
    """As `run`. Outputs that do not have the rows of y gain a leading axis of groups."""
    assert table.groups is not None
    beside_y = context if table.y.is_on(context) else Context.host(context.memory)
    widths = widths.reshape(len(table.groups.sizes), table.y.count)
    parts = list(_parts(table, work))
    pieces: dict[str, list[Array]] = {name: [] for name in task.outputs}
    for part in parts:
        own = _packed(table, part, beside_y) if part.packed else _alone(table, part)
        with progress.share(part.real.sum() / table.groups.sizes.sum()):
            outputs = run(own, _workload(work, own), widths[part.groups].reshape(-1), task, context)
        for name, output in outputs.items():
            pieces[name].append(_by_group(output, own.axis, part, table.y.count))
    joined = {}
    for name, length in task.outputs.items():
        if length == "rows" or (length == "targets" and table.at is None):
            joined[name] = _join_rows(table, parts, pieces.pop(name), task.absent)
        else:
            joined[name] = _join_groups(table, parts, pieces.pop(name))
    return joined


def _parts(table: Table, work: Workload) -> Iterator[Part]:
    assert table.groups is not None
    sizes, order = table.groups.sizes, table.groups.rows_in_order()
    starts = np.cumsum(sizes) - sizes

    def part(groups: HostArray, packed: bool) -> Part:
        rank, own = np.arange(sizes[groups].max()), sizes[groups, None]
        return Part(groups, order[starts[groups, None] + np.minimum(rank, own - 1)], rank < own, packed)

    # A group's features share their windows only if it is alone, which must repay a call of its own.
    least = tuning.GROUP_ALONE_CELLS if work.method.family == "gaussian" else tuning.COUNTS_ALONE_CELLS
    alone = (sizes * (table.y.count - 1) >= least) | (table.predictors > 1 or table.own_targets)
    for group in np.flatnonzero(alone):
        yield part(np.array([group]), packed=False)
    waiting = np.flatnonzero(~alone)
    while waiting.size:
        alike = 2 * sizes[waiting] > sizes[waiting].max()  # so that padding at most doubles the rows
        yield part(waiting[alike], packed=True)
        waiting = waiting[~alike]


def _by_row(table: Table) -> dict[str, Columns]:
    """The attributes that have the rows of y."""
    names = ["x", "y", "weights", "robust", *(["upstream"] if table.at is None else [])]
    return {name: columns for name in names if (columns := getattr(table, name))}


def _alone(table: Table, part: Part) -> Table:
    own = copy(table)
    own.groups = None
    for name, columns in _by_row(table).items():
        setattr(own, name, columns.subset(part.rows[0]))
    if table.upstream and table.at:
        own.upstream = Columns(table.upstream.array[int(part.groups[0]), ...], table.axis)
    own.targets = (own.at or own.x).rows
    return own


def _packed(table: Table, part: Part, context: Context) -> Table:
    """Its arrays are (groups, features, rows)."""
    xp, (groups, rows) = context.xp, part.rows.shape
    blocks = {}
    for name, columns in _by_row(table).items():
        block = columns.subset(part.rows.reshape(-1)).read(slice(0, columns.count), context)
        blocks[name] = xp.reshape(block, (groups, rows, columns.count))
    real = context.put(part.real[..., None])
    blocks["x"] = xp.where(real, blocks["x"], xp.nan)
    if "upstream" in blocks:
        blocks["upstream"] = xp.where(real, blocks["upstream"], 0.0)
    shape = (groups, table.y.count, rows)
    blocks = {name: contiguous(xp.broadcast_to(block.mT, shape)) for name, block in blocks.items()}
    if table.upstream and table.at:
        upstream = xp.moveaxis(context.put(table.upstream.array), table.axis + 1, -1)
        upstream = xp.take(upstream, context.put(part.groups), axis=0)
        blocks["upstream"] = xp.reshape(upstream, (*shape[:2], table.targets))
    own = table.with_columns(blocks, axis=2)
    own.groups = None
    own.paired = True
    own.own_weights = table.weights is not None
    own.targets = (own.at or own.x).rows
    return own


def _workload(work: Workload, part: Table) -> Workload:
    share = work.window_share * (work.rows / part.y.rows if work.method.neighbors else 1.0)
    return work._replace(
        rows=part.y.rows,
        targets=max(part.targets, 1),
        window_share=share,
        own_weights=part.own_weights,
        sparsity=work.sparsity and part.y.sparsity(),
    )


def _by_group(output: Array, axis: int, part: Part, features: int) -> Array:
    """A part's output as (groups, length, features)."""
    xp = namespace(output)
    if part.packed:
        return output.mT
    return xp.reshape(xp.moveaxis(output, axis, 0), (1, output.shape[axis], features))


def _join_rows(table: Table, parts: list[Part], pieces: list[Array], absent: float) -> Array:
    xp = namespace(pieces[0])
    rows = np.concatenate([part.rows.reshape(-1) for part in parts])
    (real,) = np.nonzero(np.concatenate([part.real.reshape(-1) for part in parts]))
    places = np.full(table.y.rows, len(rows))  # a row without a label takes the one that is added below
    places[rows[real]] = real
    pieces = [xp.reshape(piece, (1, piece.shape[0] * piece.shape[1], table.y.count)) for piece in pieces]
    stacked = xp.concat([*pieces, xp.full_like(pieces[0][:, :1, :], absent)], axis=1)
    del pieces
    joined = gather(stacked, to_device_of(places, stacked))
    return xp.moveaxis(xp.reshape(joined, (table.y.rows, *table.y.feature_shape)), 0, table.axis)


def _join_groups(table: Table, parts: list[Part], pieces: list[Array]) -> Array:
    xp = namespace(pieces[0])
    places = np.argsort(np.concatenate([part.groups for part in parts]))
    joined = xp.take(xp.concat(pieces), to_device_of(places, pieces[0]), axis=0)
    return xp.moveaxis(xp.reshape(joined, (*joined.shape[:2], *table.y.feature_shape)), 1, 1 + table.axis)
