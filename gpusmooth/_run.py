"""The last step of `loess` and `kernel_smooth`: choosing the windows if asked to, and fitting."""

from functools import partial
from typing import Any

import numpy as np

from ._backend.arrays import Array
from ._containers.run import smooth_in_memory, smooth_labelled
from ._core.method import Method
from ._data.table import Table
from ._methods import window_share
from ._select import automatic


def smooth(table: Table, method: Method, spans: Array | None, device: str) -> Any:
    """Without `spans`, each feature's is chosen when its values are at hand."""
    fit = partial(_fit, method, spans is None, device)
    return smooth_labelled(fit, table, np.ones(table.y.count) if spans is None else spans)


def _fit(method: Method, chooses: bool, device: str, table: Table, span: Array) -> Array:
    if chooses:
        method, span = automatic(table, method, device)
    return smooth_in_memory(table, method, span, window_share(table, method, span), device)
