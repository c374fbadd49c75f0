"""Smoothing a host table on a device, one block of features at a time."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from .._backend.arrays import Array, slices
from .._backend.context import Context
from .._backend.stream import block_bytes, stream
from .._data.arrays import as_floats
from .._data.columns import Columns
from .._data.table import Table


def smooth_streamed(
    table: Table, context: Context, result: Array, smooth: Callable[[Table, slice, Context], Array]
) -> None:
    """Fill the host's (m, features) `result`. `smooth` takes a table of some features, held on the place."""
    own = {"y": True, "x": table.paired, "at": table.own_targets, "weights": table.own_weights}
    own["robust"] = table.robust is not None
    inputs: dict[str, Columns] = {name: getattr(table, name) for name in own if own[name]}
    host, half = Context(np, "cpu", context.memory), replace(context, memory=context.memory // 2)
    feature_bytes = 8 * (len(result) + sum(columns.rows for columns in inputs.values()))
    size = block_bytes(context, feature_bytes * table.y.count) // feature_bytes

    def sources(features: slice) -> list[Array]:
        return [columns.read(features, host)[0] for columns in inputs.values()]

    def compute(features: slice, arrays: list[Array]) -> list[tuple[Array, Array]]:
        block = copy(table)
        block.axis = 0
        for name, array in zip(inputs, arrays, strict=True):
            setattr(block, name, Columns(array, 0, partial(as_floats, single=table.single and name == "y")))
        return [(smooth(block, features, half), result[:, features])]

    stream(context, slices(table.y.count, size), sources, compute)
