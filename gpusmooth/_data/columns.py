"""Arrays of any shape seen as (rows, features), read and written a block at a time."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._backend.arrays import (
    ALL,
    Array,
    HostArray,
    Index,
    gather,
    is_cupy,
    namespace,
    to_device_of,
    to_host,
    unsort,
)
from .._backend.context import Context
from .._backend.cuda import own_card, unwrap
from .arrays import as_floats


class Sparsity(NamedTuple):
    """Of a sparse table on the host."""

    stored: float  # values for each feature
    stored_bytes: float  # likewise
    by_rows: bool  # whether it is CSR


class Columns:
    """`features` is a slice, or ascending positions on the host."""

    def __init__(self, array: Array, axis: int, convert: Callable[[Array], Array] = as_floats) -> None:
        self.array, self._axis, self._convert = array, axis, convert
        self._unwrapped = array = unwrap(array)
        xp = namespace(array)
        view = array if axis == 0 else xp.moveaxis(array, axis, 0)
        self.feature_shape: tuple[int, ...] = tuple(view.shape[1:])
        self.rows: int = view.shape[0]
        self.count = math.prod(self.feature_shape)
        if view.ndim == 1:
            view = view[:, None]
        elif view.ndim > 2 and xp is not np:
            with own_card(view):
                view = xp.reshape(view, (self.rows, self.count))
        elif view.ndim > 2 and not np.ma.isMaskedArray(view):
            # Where flattening would copy the whole array, blocks are gathered from it as it is.
            with suppress(ValueError):
                view = np.reshape(view, (self.rows, self.count), copy=False)
        self.view = view

    def is_on(self, context: Context) -> bool:
        return context.holds(self._unwrapped)

    def sparsity(self) -> Sparsity | None:
        return None

    def subset(self, rows: HostArray) -> "Columns":
        """A copy of these rows."""
        array = self._unwrapped
        with own_card(array):
            taken = namespace(array).take(array, to_device_of(rows, array), axis=self._axis)
        return Columns(taken, self._axis, self._convert)

    def _index(self, features: Index) -> tuple[Index, ...]:
        if self.view.ndim == 2:
            return (features,)
        flat = np.arange(features.start, features.stop) if isinstance(features, slice) else features
        return np.unravel_index(flat, self.feature_shape)

    def read(self, features: Index, context: Context, rows: Array | None = None) -> Array:
        """Return a (1, rows, features) block on the context's device, in the order of (1, r) `rows`."""
        view = self.view
        if not isinstance(view, np.ndarray):
            with own_card(view):
                block = gather(
                    view, features if isinstance(features, slice) else to_device_of(features, view)
                )
            block = block if context.holds(block) else to_host(block)
        elif view.ndim > 2 or not isinstance(features, slice):
            by_rows = view.ndim == 2 and view.flags.c_contiguous
            block = view.take(features, axis=1) if by_rows else view[(ALL, *self._index(features))]
        elif rows is not None and context.on_host and view.strides[0] >= view.strides[1]:
            block, rows = view[rows[0], features], None
        else:
            block = view[:, features]
        block = context.put(self._convert(block))
        if rows is None:
            return block[None, ...]
        if isinstance(block, np.ndarray) and block.strides[0] < block.strides[1]:
            return np.take(block.T, np.asarray(rows[0]), axis=1).T[None]
        return gather(block[None, ...], rows)


class Result(Columns):
    """The output, kept where y is: on the context's device if y is there, else on the host."""

    def __init__(
        self, y: Columns, axis: int, rows: int, single: bool, context: Context, *, flat: bool = False
    ) -> None:
        """If `flat`, the `view` is sure to be (rows, features)."""
        xp, device = (context.xp, context.device) if y.is_on(context) else (np, "cpu")
        self._shape, self._sample_axis = (rows, *y.feature_shape), axis
        dtype = xp.float32 if single else xp.float64
        self._flat = xp is not np or (flat and 0 < axis < len(y.feature_shape))
        if not self._flat:
            shape = (*y.feature_shape[:axis], rows, *y.feature_shape[axis:])
            by_columns = y.array.ndim == 2 and isinstance(y.array, np.ndarray) and y.array.flags.f_contiguous
            super().__init__(np.empty(shape, dtype, order="F" if by_columns else "C"), axis)
        else:
            super().__init__(xp.empty((rows, y.count), dtype=dtype, device=device), 0)

    def write(self, features: Index, values: Array, order: Array | None) -> None:
        """Store (g, m, k) values, one of g and k being 1, whose rows are in (g or 1, m) `order`."""
        view = self.view
        rows: Index = ALL
        if order is None or order.shape[0] > 1:
            values, order = values if order is None else unsort(values, order), None
        block = values[0, ...] if values.shape[0] == 1 else values[..., 0].mT
        if order is not None:
            scatters = isinstance(block, np.ndarray) or is_cupy(view)
            if scatters and view.ndim == 2 and isinstance(features, slice):
                rows = order[0]
            else:
                block = unsort(block[None, ...], order)[0, ...]
        if isinstance(view, np.ndarray):
            view[(rows, *self._index(features))] = to_host(block)
            return
        xp = namespace(view)
        block = xp.astype(block, view.dtype, copy=False)
        if isinstance(features, slice):
            view[rows, features] = block
        elif is_cupy(view):
            view[:, to_device_of(features, view)] = block
        else:
            # The standard has no assignment by positions, so the stretch that holds them is rewritten.
            stretch = np.arange(features[0], features[-1] + 1)
            source = np.searchsorted(features, stretch)
            part = slice(int(features[0]), int(features[-1]) + 1)
            chosen = to_device_of(features[source] == stretch, view)
            view[:, part] = xp.where(chosen, gather(block, to_device_of(source, view)), view[:, part])

    def finished(self) -> Array:
        if not self._flat:
            return self.array
        xp = namespace(self.array)
        return xp.moveaxis(xp.reshape(self.array, self._shape), 0, self._sample_axis)
