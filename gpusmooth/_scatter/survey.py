"""One read of the table, to learn which features have the same rows."""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, Index, namespace, slices, to_host
from .._backend.device import Place
from .._inputs.table import Table

CELLS_IN_CACHE = 2**18


class Survey(NamedTuple):
    """Host arrays with one entry per feature."""

    count: Array  # the rows present
    pattern: Array  # a 64-bit hash of which are absent, 0 if the feature lacks no usable row


def positive(weights: Array) -> Array:
    return (weights > 0) & namespace(weights).isfinite(weights)


def lowest_weight(weights: Array) -> Array:
    xp = namespace(weights)
    return xp.min(xp.where(xp.isfinite(weights), weights, 0.0))


def refuse_negative(lowest: float) -> None:
    if lowest < 0:
        raise ValueError(f"weights must not be negative; got {lowest}. Use 0 to leave a row out")


def survey(table: Table, usable: Array | None, place: Place) -> Survey:
    """`usable` marks the (1, n) rows, in the table's order, that have their x and shared weight."""
    xp, rows = place.xp, table.y.rows
    usable_rows = rows if usable is None else int(to_host(xp.count_nonzero(usable)))

    def look(features: Index) -> tuple[Array, Array] | None:
        present = xp.isfinite(table.y.read(features, place))
        lowest = None
        if table.paired:
            present &= xp.isfinite(table.x.read(features, place))
        if table.weights is not None and table.own_weights:
            weights = table.weights.read(features, place)
            present &= positive(weights)
            lowest = lowest_weight(weights)
        if place.on_host and present.all():
            return None
        absent = ~present[0, ...] if usable is None else ~present[0, ...] & usable.mT
        absent = xp.astype(absent, xp.int64)
        keys = place.put(np.random.default_rng(0).integers(-(2**63), 2**63, (rows, 1)))
        summary = xp.stack([xp.sum(absent, axis=0), xp.sum(absent * keys, axis=0)])
        return summary, place.put(np.float64(0.0)) if lowest is None else lowest

    blocks = slices(table.y.count, place.batch(40 * rows, max(CELLS_IN_CACHE / rows, 256)))
    looks = place.for_work(5e-10 * rows * table.y.count).map(look, blocks)
    seen = [(block, found) for block, found in zip(blocks, looks, strict=True) if found is not None]
    absent, pattern = np.zeros((2, table.y.count), np.int64)
    if seen:
        refuse_negative(float(to_host(xp.min(xp.stack([found[1] for _, found in seen])))))
        features = np.concatenate([np.arange(block.start, block.stop) for block, _ in seen])
        absent[features], pattern[features] = to_host(xp.concat([found[0] for _, found in seen], axis=1))
    return Survey(usable_rows - absent, pattern)
