"""Smoothing features that each have windows of their own."""

from dataclasses import replace

from .._backend.arrays import Array, Index, gather
from .._core.engine import Job
from .._core.smoother import Block
from .._core.tiled import COMPILED_OVERHEAD, TiledEngine
from .._data.arrays import as_floats
from .choose import LOOPS, Work, compiled_engine, load_numba
from .layout import CELLS_IN_CACHE, Layout, blocks_of


def smooth_apart(layout: Layout, work: Work, features: Array, count: Array) -> None:
    """`count` holds the rows present for every feature of the table."""
    table, method, longest = layout.table, layout.method, layout.longest
    choice = work.own_windows(len(features))
    if choice.engine is compiled_engine and not load_numba():
        choice = work.own_windows(len(features))
    context, weigher = layout.context.for_work(choice.seconds), work.weigher(choice.seconds)

    def smooth_block(block: Index) -> None:
        rows, targets = layout.points(block)
        y = as_floats(layout.by_feature(table.y, block, rows))
        sample, kept = layout.sample(rows, y, layout.weights(block, rows), count[block], block)
        if targets is rows and kept is None:
            at = sample.x
        else:
            at = tuple(context.xp.broadcast_to(axis, (y.shape[0], table.targets)) for axis in targets.points)
        job = Job(sample, at, method, context, share=min(work.share, 1.0), weigher=weigher)
        smoother = work.task.prepare(job, choice.engine)

        def present(values: Array) -> Array:
            return (values if kept is None else gather(values, kept))[..., None]

        robust = None if table.robust is None else present(layout.by_feature(table.robust, block, rows))
        layout.write(
            block, smoother(Block(present(y), layout.precision, robust=robust)).values, targets, kept
        )

    cells = CELLS_IN_CACHE
    if choice.engine in LOOPS:
        # The loops hold few arrays, and in larger blocks their threads wait less for each other's Python.
        cells = min(4 * cells, max(cells, longest * len(features) // (4 * context.threads)))
    arrays = 24 + 4 * method.predictors + 6 * (work.task.fits - 1)
    size = context.batch(2 * 8 * arrays * longest, cells / longest)
    if choice.engine is TiledEngine:
        # Several predictors are tiled in space for one feature at a time only, so large ones go singly.
        pairs, most = (longest * work.window, 2**23) if method.predictors == 1 else (longest**2, 2**18)
        most = 2**22 if weigher is not None and pairs < 2 * COMPILED_OVERHEAD else most
        size = min(size, context.batch(8 * max(pairs, 1), most / max(pairs, 1)))
    blocks, share = blocks_of(features, size), len(features) / table.y.count
    # Few or huge features take turns, and the threads share each one's targets instead.
    held = 12 * longest + (work.task.needs == "tiles") * table.y.rows * work.window
    if len(blocks) >= context.threads and context.batch(8 * held, 2) > 1:
        context.map(smooth_block, blocks, share)
    else:
        replace(context, threads=1).map(smooth_block, blocks, share)
