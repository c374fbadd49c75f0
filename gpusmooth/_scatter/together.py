"""Smoothing features that share their windows, by matrix products."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from .._backend import progress
from .._backend.arrays import Array, Index, gather, to_host
from .._core.engine import Job
from .._core.sample import relative
from .._core.smoother import Block
from .._core.solve import pairs
from .._data.arrays import as_floats
from .._data.weights import positive
from .choose import Work
from .layout import CELLS_IN_CACHE, Layout, blocks_of
from .task import SMOOTH

# Matrix products with fewer columns than this spend their time on reading the weights.
FEWEST_COLUMNS = 160

# "same": all have the gaps of the first. "as weights": they differ, and windows do not depend on them.
# "unknown": nobody has looked, and features that turn out to have any are left undone.
Gaps = Literal["same", "as weights", "unknown"]


def smooth_together(layout: Layout, work: Work, features: Array, gaps: Gaps, count: int) -> Array:
    """Smooth `features` on one geometry of `count` rows. Return those that remain to be smoothed."""
    table, method, xp = layout.table, layout.method, layout.context.xp
    first = slice(int(features[0]), int(features[0]) + 1)
    rows, targets = layout.points(first)
    example = rows.points[0]
    if count < layout.usable_count:
        example = layout.by_feature(table.y, first, rows)
        if table.own_weights:
            example = xp.where(positive(layout.weights(first, rows)), example, math.nan)
    sample, kept = layout.sample(rows, example, layout.shared_weights(rows), np.array([count]), first)
    order = rows.order if kept is None else kept if rows.order is None else gather(rows.order, kept)

    own_weights = gaps == "as weights" or table.own_weights
    linear = not (own_weights or method.iterations)
    context = layout.context.for_work(work.shared_seconds(len(features), own_weights))
    # One geometry gains less from numba than many do, and so waits for it only if it is larger.
    weigher = work.weigher(0.25 * work.shared_seconds(0, False))
    job = Job(sample, targets.points, method, context, len(features), own_weights=not linear, weigher=weigher)
    share = len(features) / table.y.count
    with progress.share(0.5 * share if work.task.needs in ("measures", "tiles") else 0.0):
        smoother = work.task.prepare(job, work.shared_engine(own_weights))

    def smooth_block(block: Index) -> Array | None:
        """Return which of the block's features remain, or None if none does."""
        y, prior = table.y.read(block, context, order), None
        gapped = None
        if gaps == "unknown" and not context.on_host:
            # Asking now would wait for the device, and a gap spoils only its own feature.
            gapped = ~xp.isfinite(xp.sum(y, axis=(0, 1)))
        elif gaps == "unknown" and not xp.isfinite(y).all():
            return np.ones(y.shape[2], bool)
        if table.weights is not None and table.own_weights:
            prior = table.weights.read(block, context, order)
        if gaps == "as weights":
            present = xp.isfinite(y) if prior is None else xp.isfinite(y) & positive(prior)
            prior = as_floats(present) if prior is None else xp.where(present, prior, 0.0)
            # Any value of the feature's own can stand in for a gap, and keeps its range.
            y = xp.where(present, y, xp.max(xp.where(present, y, -math.inf), axis=1, keepdims=True))
        # One product with the operator is accurate in float32 once centred, and in float64 as it is.
        y, as_it_is = y if linear and work.task is SMOOTH else as_floats(y), linear and not table.single
        robust = None if table.robust is None else table.robust.read(block, context, order)
        fit = smoother(Block(y, layout.precision, relative(prior)[0], robust, as_it_is=as_it_is))
        layout.write(block, fit.values, targets, kept)
        return fit.doubtful if gapped is None else gapped

    # Half the memory is for a block, and half for the tiles.
    matrices = 1 if linear else len(pairs(method.terms))
    column_bytes = (
        2
        * 8
        * layout.longest
        * (4 + 2 * (work.task is not SMOOTH) if linear else 12 + 2 * (matrices + method.terms))
    )
    if 8 * matrices * max(table.targets, count) * (work.window + 64) < context.memory / 4:
        in_cache = max(CELLS_IN_CACHE / layout.longest, FEWEST_COLUMNS) * (4 if linear else 1)
        blocks = blocks_of(features, context.batch(column_bytes, in_cache))
        flags = context.map(smooth_block, blocks, share)
    else:
        # The weights cannot be kept, so few large blocks take turns and the threads share their tiles.
        blocks = blocks_of(features, context.memory // column_bytes)
        flags = replace(context, threads=1).map(smooth_block, blocks, share)
    flagged = [(block, flag) for block, flag in zip(blocks, flags, strict=True) if flag is not None]
    if not flagged:
        return features[:0]
    return np.r_[tuple(block for block, _ in flagged)][to_host(xp.concat([flag for _, flag in flagged]))]
