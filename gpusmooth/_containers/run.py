"""Running a job on whatever holds y: now, or as a plan for Dask."""

from collections.abc import Callable
from typing import Any

from .._backend.arrays import Array
from .._core.method import Method
from .._data.kinds import is_dask, is_sparse
from .._data.table import Table
from .._scatter.run import smooth_table
from .slabs import by_slabs
from .sparse_product import is_product, smooth_by_product


def smooth_in_memory(table: Table, method: Method, span: Array, share: float, device: str) -> Array:
    if is_product(table, method, span, share):
        return smooth_by_product(table, method, span, share, device)
    return smooth_table(table, method, span, share, device)


def smooth_labelled(smooth: Callable[..., Array], table: Table, span: Array) -> Any:
    """``smooth(table, span=span)`` for a table that may be lazy, with the result in the container of y."""
    if table.lazy:
        from .dask import over_features

        return table.labelled(over_features(smooth, table, span))
    return table.labelled(smooth(table, span=span))


def filter_in_blocks(smooth: Callable[[Array], Array], y: Any, radii: dict[int, int], wrap: bool) -> Any:
    """Apply a filter for dense arrays, which reaches `radii` cells along some axes, to any grid."""
    if is_dask(y):
        from .dask import with_halos

        return with_halos(smooth, y, radii, wrap)
    return by_slabs(smooth, y, radii, wrap) if is_sparse(y) else smooth(y)
