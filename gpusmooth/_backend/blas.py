"""Matrix products on views of CuPy arrays. `cupy.matmul` would copy each view, and then its result."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

LARGEST_INT = 2**31 - 1


class Operand(NamedTuple):
    """A matrix as cuBLAS sees it, which is by columns. So one stored by rows is its own transpose."""

    by_columns: bool
    leading: int


def _operand(array: Any) -> Operand | None:
    (rows, columns), (down, across) = array.shape[-2:], (s // array.itemsize for s in array.strides[-2:])
    if min(array.strides) < 0:
        return None
    if (across == 1 or columns == 1) and (rows == 1 or columns <= down <= LARGEST_INT):
        return Operand(False, down if rows > 1 else columns)
    if (down == 1 or rows == 1) and (columns == 1 or rows <= across <= LARGEST_INT):
        return Operand(True, across if columns > 1 else rows)
    return None


def matmul(left: Any, right: Any, out: Any) -> None:
    """Set ``out[...] = left @ right``, all of one floating dtype. Leading axes broadcast."""
    c = _operand(out)
    if c is None or not (left.size and right.size) or not left.dtype == right.dtype == out.dtype:
        out[...] = left @ right
        return
    if c.by_columns:
        left, right = right.swapaxes(-1, -2), left.swapaxes(-1, -2)
    left, right = (array if _operand(array) else array.copy(order="C") for array in (left, right))
    a, b, batch = _operand(left), _operand(right), out.shape[:-2] or (1,)
    assert a is not None
    assert b is not None

    def batch_strides(array: Any) -> list[int]:
        own = [stride * (size > 1) for size, stride in zip(array.shape[:-2], array.strides, strict=False)]
        return [0] * (len(batch) - len(own)) + own

    # One call covers the longest leading axis, and the others are looped over.
    longest, strides = batch.index(max(batch)), [batch_strides(array) for array in (right, left, out)]
    for index in product(*(range(1 if axis == longest else size) for axis, size in enumerate(batch))):
        matrices = [
            (array.data.ptr + sum(map(int.__mul__, index, own)), kind.leading, own[longest] // out.itemsize)
            for array, kind, own in zip((right, left, out), (b, a, c), strides, strict=True)
        ]
        sizes = right.shape[-1], left.shape[-2], left.shape[-1]
        _gemm(out.dtype, (b.by_columns, a.by_columns), sizes, matrices, batch[longest])


def _gemm(
    dtype: Any, transposed: tuple[bool, bool], sizes: tuple[int, ...], matrices: list[Any], count: int
) -> None:
    """Each of the three `matrices` is an address, a leading dimension and a step to the next of `count`."""
    import cupy
    from cupy.cuda import cublas

    gemm = cublas.sgemmStridedBatched if dtype == np.float32 else cublas.dgemmStridedBatched
    one_and_zero = np.array([1, 0], dtype)
    one, (a, b, c) = one_and_zero.ctypes.data, matrices
    handle = cupy.cuda.device.get_cublas_handle()
    gemm(handle, *map(int, transposed), *sizes, one, *a, *b, one + dtype.itemsize, *c, count)
