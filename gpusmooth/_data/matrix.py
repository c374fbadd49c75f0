"""The table of a batch correction, read in blocks, and results that are kept where the table is."""

import sys
from typing import Any

import numpy as np

from .._backend.arrays import ALL, NUMPY, Array, HostArray, Index, is_host, namespace, to_device_of, to_host
from .._backend.context import Context
from .._backend.cuda import own_card
from .arrays import as_array, as_floats, is_single_precision, to_type_of
from .columns import Columns
from .kinds import is_pandas, is_polars, is_xarray
from .labels import labels_of


class Matrix:
    """`y` as (rows, columns), with its rows along `axis`, where they lie at `order` if there is one."""

    def __init__(self, y: Any, axis: Any, layout: str, order: Any = None) -> None:
        if getattr(order, "ndim", 1) == 2 and getattr(y, "ndim", 2) == 1:
            raise ValueError(
                "the table comes first and its order second, but y is a vector and order a table"
            )
        self.labels = labels_of(y, axis, order, x_name="order")
        self.given = array = as_array(self.labels.y, "y")
        if array.ndim > 2:
            raise ValueError(f"y must be a table of {layout}; got shape {tuple(array.shape)}")
        self.axis, self.single = self.labels.axis, is_single_precision(array)
        columns = Columns(array, self.axis)
        self.view, self.rows, self.columns = columns.view, columns.rows, columns.count

    def per_row(self, values: Any, name: str, dates: bool = False) -> HostArray:
        """An argument with one number for each row, on the host."""
        return to_host(as_array(self.labels.samples(values, name), name, dates))

    def check_length(self, vector: HostArray, name: str) -> None:
        if tuple(vector.shape) != (self.rows,):
            raise ValueError(
                f"{name} must have shape ({self.rows},) to match axis {self.axis} of y, which has shape "
                f"{tuple(self.given.shape)}; got {tuple(vector.shape)}. "
                "If it goes with the other axis of y, pass that as axis"
            )

    def read(self, rows: Index, columns: Index, context: Context) -> Array:
        """A float64 block on the context's device. Each index is a slice, or positions on the host.

        Unlike `Columns.read`, this cuts out the rows first, so that only they travel to a device.
        """
        with own_card(self.view):
            block = as_floats(self._cut(rows, columns), self.single)
        return as_floats(context.put(block))

    def _cut(self, rows: Index, columns: Index) -> Array:
        block = self.view[tuple(index if isinstance(index, slice) else ALL for index in (rows, columns))]
        picks = [(axis, index) for axis, index in enumerate((rows, columns)) if not isinstance(index, slice)]
        if is_host(block) and len(picks) == 2:
            return block[np.ix_(rows, columns)]
        # The cut that keeps the smaller share goes first.
        for axis, index in sorted(picks, key=lambda pick: len(pick[1]) / max(block.shape[pick[0]], 1)):
            if is_host(block):
                block = block[(ALL,) * axis + (index,)]  # take would first copy the whole strided block
            else:
                block = namespace(block).take(block, to_device_of(index, block), axis=axis)
        return block

    def output(
        self, shape: tuple[int, ...], context: Context, dtype: str | None = None, there: bool = False
    ) -> Array:
        """Room for a result, on the host unless y is on the context's device or it is wanted `there`."""
        xp, device = (context.xp, context.device) if there or context.holds(self.view) else (NUMPY, "cpu")
        dtype = dtype or ("float32" if self.single else "float64")
        return xp.empty(shape, dtype=getattr(xp, dtype), device=device)

    def holds_positive(self, values: Array) -> Array:
        """Which float64 values stay positive and finite in the type of the results."""
        limits = np.finfo(np.float32 if self.single else np.float64)
        held: Array = (values > float(limits.tiny)) & (values < float(limits.max))
        return held

    def like_y(self, result: Array) -> Array:
        """Give a (rows, columns) result the orientation, array type and device of y."""
        result = to_host(result) if isinstance(self.view, np.ndarray) else result
        if self.given.ndim == 1:
            result = result[:, 0]
        return to_type_of(result.T if self.axis else result, self.given)

    def label_rows(self, flags: HostArray, name: str) -> Any:
        """Give host flags, one for each row, the array type, device and row labels of y."""
        y = self.labels.container
        if is_pandas(y) and hasattr(y, "axes"):
            return sys.modules["pandas"].Series(flags, y.axes[self.axis], name=name)
        if is_polars(y):
            return sys.modules["polars"].Series(name, flags)
        if is_xarray(y):
            dims = (y.dims[self.axis],)
            others = [key for key, coordinate in y.coords.items() if coordinate.dims != dims]
            coords = y.coords.to_dataset().drop_vars(others).coords
            return type(y)(to_device_of(flags, self.given), coords, dims, name)
        return to_device_of(flags, self.given)


def store(output: Array, index: Any, values: Array) -> None:
    if isinstance(output, np.ndarray):
        output[index] = to_host(values)
    else:
        output[index] = namespace(output).astype(values, output.dtype, copy=False)
