"""One read of the table, to learn which features have the same rows."""

from functools import cache
from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, Index, to_host
from .._data.weights import lowest_weight, positive, refuse_negative
from .layout import CELLS_IN_CACHE, Layout, blocks_of


class Survey(NamedTuple):
    """Host arrays with one entry per feature of the table."""

    count: Array  # the rows present
    pattern: Array  # a 64-bit hash of which are absent, 0 if the feature has every usable row


def survey(layout: Layout, features: Array) -> Survey:
    table, usable, xp, rows = layout.table, layout.usable, layout.context.xp, layout.table.y.rows
    context = layout.context.for_work(5e-10 * rows * len(features))

    @cache
    def keys() -> Array:
        return context.put(np.random.default_rng(0).integers(-(2**63), 2**63, (rows, 1)))

    def look(block: Index) -> tuple[Array, Array] | None:
        present = xp.isfinite(table.y.read(block, context))
        lowest = context.put(np.zeros(()))
        if table.paired:
            present &= xp.isfinite(table.x.read(block, context))
        if table.weights is not None and table.own_weights:
            weights = table.weights.read(block, context)
            present &= positive(weights)
            lowest = lowest_weight(weights)
        if context.on_host and present.all():
            return None
        absent = xp.astype(~present[0, ...] if usable is None else ~present[0, ...] & usable.mT, xp.int64)
        return xp.stack([xp.sum(absent, axis=0), xp.sum(absent * keys(), axis=0)]), lowest

    blocks = blocks_of(features, context.batch(40 * rows, max(4 * CELLS_IN_CACHE / rows, 256)))
    seen = [
        (block, found) for block, found in zip(blocks, context.map(look, blocks, 0.0), strict=True) if found
    ]
    absent, pattern = np.zeros((2, table.y.count), np.int64)
    if seen:
        refuse_negative(float(to_host(xp.min(xp.stack([lowest for _, (_, lowest) in seen])))))
        gapped = np.r_[tuple(block for block, _ in seen)]
        absent[gapped], pattern[gapped] = to_host(xp.concat([summary for _, (summary, _) in seen], axis=1))
    return Survey(layout.usable_count - absent, pattern)
