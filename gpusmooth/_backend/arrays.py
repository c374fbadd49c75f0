"""Array operations that the standard lacks, or that NumPy does much faster in its own way."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import array_api_compat as compat
import array_api_extra as xpx
import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import _tuning as tuning
from . import blas
from .fusion import elementwise
from .library import compiles as compiles
from .library import is_cupy as is_cupy
from .library import is_host as is_host
from .library import namespace as namespace
from .typing import NUMPY as NUMPY
from .typing import Array as Array
from .typing import HostArray as HostArray
from .typing import Namespace as Namespace
from .typing import Strided as Strided

Index: TypeAlias = Any  # a slice, an array of positions, or Runs

ALL = slice(None)


class Runs(NamedTuple):
    """One run of consecutive positions for each of g rows."""

    starts: Array
    width: int


def to_host(array: Any) -> HostArray:
    """Copy an array to NumPy. Every wait for a device goes through here."""
    if isinstance(array, np.ndarray):
        return array
    if is_cupy(array):
        array = array.get(order="A")
    elif compat.is_torch_array(array):
        array = array.detach().cpu().numpy()
    elif not (isinstance(array, np.generic | int) or compat.is_jax_array(array)):
        array = np.from_dlpack(array, device="cpu")
    return np.asarray(array)


def to_device_of(values: Any, neighbour: Array) -> Array:
    """Put values on the device of `neighbour`, from the host or from a view of that device."""
    if isinstance(neighbour, np.ndarray):
        return np.asarray(values)
    xp = namespace(neighbour)
    if is_cupy(values) and not is_cupy(neighbour):
        # DLPack also makes the other library's stream wait for ours. JAX takes only its own layout.
        with values.device:
            return xp.from_dlpack(contiguous(values))
    return xp.asarray(values, device=compat.device(neighbour))


def empty(shape: tuple[int, ...], example: Array) -> Array:
    return namespace(example).empty(shape, dtype=example.dtype, device=compat.device(example))


def positions(count: int, neighbour: Array) -> Array:
    return namespace(neighbour).arange(count, device=compat.device(neighbour))


def contiguous(array: Array) -> Array:
    """Lay an array out by rows, where the library shows its layout."""
    if isinstance(array, np.ndarray) or is_cupy(array):
        return namespace(array).ascontiguousarray(array)
    return cast(Array, cast(Any, array).contiguous()) if compat.is_torch_array(array) else array


def unrepeated(array: Any) -> Any:
    """Of a NumPy or CuPy array that is one row broadcast along its first axis, that row."""
    return array[:1] if array.ndim > 1 and array.strides[0] == 0 else array


def slices(total: int, step: int) -> list[slice]:
    """Cut `range(total)` into the fewest nearly equal parts of at most `step`."""
    parts = -(-total // max(step, 1))
    return [slice(total * i // parts, total * (i + 1) // parts) for i in range(parts)]


def gather(array: Array, index: Index) -> Array:
    """Select along axis 1 of a (g, n, ...) array: by slice, runs, (r,) positions or (g, r) positions.

    For the last, an array with g = 1 serves every row of positions.
    """
    if isinstance(index, slice):
        return array[:, index, ...]
    xp = namespace(array)
    if isinstance(index, Runs):
        if isinstance(array, np.ndarray):
            shape = (len(array), array.shape[1] - index.width + 1, index.width, *array.shape[2:])
            every_run = as_strided(array, shape, (*array.strides[:2], *array.strides[1:]))
            return cast(Array, every_run[np.arange(len(array)), np.asarray(index.starts)])
        index = index.starts[:, None] + positions(index.width, array)
    if index.ndim == 1:
        return xp.take(array, index, axis=1)
    if isinstance(array, np.ndarray) and len(array) == 1:
        return take_rows(array[0], index)
    if xp is np or is_cupy(array):
        array = unrepeated(array)
    groups, rows, *rest = array.shape
    if groups > 1 and compiles(array):
        from .cuda_rows import take_from_rows

        taken = take_from_rows(xp.reshape(array, (groups, rows, math.prod(rest))), index)
        return xp.reshape(taken, (*taken.shape[:2], *rest))
    if groups > 1:
        index = index + rows * positions(groups, index)[:, None]
    # One flat take is several times faster than take_along_axis.
    taken = xp.take(xp.reshape(array, (groups * rows, *rest)), xp.reshape(index, (-1,)), axis=0)
    return xp.reshape(taken, (*index.shape, *rest))


def take_rows(array: Array, index: Array) -> Array:
    """``array[index]`` along the first axis, for positions of any shape."""
    if isinstance(array, np.ndarray):
        return cast(Array, array.take(index, axis=0))
    xp = namespace(array)
    return xp.reshape(xp.take(array, xp.reshape(index, (-1,)), axis=0), (*index.shape, *array.shape[1:]))


def put_rows(array: Array, index: Array, values: Array) -> None:
    """Set ``array[index] = values`` along the first axis, for distinct positions."""
    if isinstance(array, np.ndarray) or is_cupy(array):
        array[index] = values
        return
    # The standard has no assignment by positions.
    xp, order, every_row = namespace(array), argsort(index), positions(array.shape[0], index)
    slots = xp.minimum(xp.searchsorted(xp.take(index, order), every_row), index.shape[0] - 1)
    source = xp.take(order, slots)
    chosen = xp.reshape(xp.take(index, source) == every_row, (-1, *[1] * (array.ndim - 1)))
    array[...] = xp.where(chosen, xp.take(values, source, axis=0), array)


def totals_from_both_ends(heads: Array, tails: Array) -> None:
    """From the (r, k) terms in `heads`, leave there the sums up to each, and in `tails` those from it on."""
    if compiles(heads) and heads.shape[1] >= tuning.GPU_RUNNING_COLUMNS:
        from .cuda_rows import add_down_columns

        add_down_columns(heads, tails)
        return
    for terms, out in ((heads[::-1, :], tails[::-1, :]), (heads, heads)):
        if isinstance(terms, np.ndarray) and terms.shape[1] >= 256:
            # NumPy's own would stride down each column in turn, several times slower.
            total: Any = 0.0
            for term, place in zip(terms, np.asarray(out), strict=True):
                total = np.add(total, term, out=place)
        else:
            out[...] = namespace(terms).cumulative_sum(terms, axis=0)


def argsort(array: Array) -> Array:
    """Order the last axis, ties in any order."""
    return namespace(array).argsort(array, axis=-1, stable=False)


def partition(array: Array, rank: int) -> Array:
    """Along the last axis, with the value of this rank in its place, and none before it larger."""
    return cast(Array, xpx.partition(cast(Any, array), rank, axis=-1, xp=namespace(array)))


def unsort(array: Array, order: Array) -> Array:
    """Undo ``gather(array, order)`` for a (g, n) permutation, or a (1, n) one that serves all."""
    shared = order.shape[0] < array.shape[0]
    if shared and not is_cupy(array):  # NumPy gathers faster than it scatters
        return gather(array, unsort(positions(order.shape[1], order)[None, :], order)[0, :])
    if not (isinstance(array, np.ndarray) or is_cupy(array)):
        return gather(array, argsort(order))
    restored = namespace(array).empty_like(array)
    if order.shape[0] == 1:
        restored[:, order[0, :]] = array
    else:
        restored[positions(order.shape[0], array)[:, None], order] = array
    return restored


def scatter(values: Array, index: Array, rows: int, fill: float) -> Array:
    """Undo `gather` for ascending (g, r) positions among that many `rows`. The other rows hold `fill`."""
    xp = namespace(values)
    every_row = xp.broadcast_to(positions(rows, index), (index.shape[0], rows))
    slots = xp.minimum(searchsorted(index, every_row), index.shape[1] - 1)
    return xp.where((gather(index, slots) == every_row)[..., None], gather(values, slots), fill)


def add_at(total: Array, index: Index, values: Array) -> None:
    """Add (g, r, k) values to the rows of `total` that `gather` would select, which ascend."""
    if isinstance(index, slice):
        total[:, index, :] += values
        return
    if isinstance(index, Runs):
        index = index.starts[:, None] + positions(index.width, total)
    if index.ndim == 1:
        index = index[None, :]
    if is_host(total) or is_cupy(total):
        total[positions(total.shape[0], total)[:, None], index] += values
    else:
        total += scatter(values, index, total.shape[1], 0.0)  # the standard has no assignment by positions


def nth_true(mask: Array, ranks: Array) -> Array:
    """The positions of the True values with these `ranks`, counted from 0, in a flat `mask`."""
    if isinstance(mask, np.ndarray):
        return np.flatnonzero(mask).take(ranks)
    # Listing them would wait for the device, to learn how many there are.
    xp = namespace(mask)
    return xp.searchsorted(xp.cumulative_sum(xp.astype(mask, xp.int64)), ranks, side="right")


def searchsorted(ordered: Array, values: Array, side: Literal["left", "right"] = "left") -> Array:
    """Find (g, m) values in (g, n) sorted rows."""
    xp = namespace(ordered)
    if isinstance(ordered, np.ndarray):
        if len(ordered) == 1:
            return np.asarray(ordered[0].searchsorted(values[0], side))[None, :]
        if values.shape[1] >= 16:
            return np.stack([row.searchsorted(values[i], side) for i, row in enumerate(ordered)])
    else:
        ordered, values = contiguous(ordered), contiguous(values)
        if ordered.shape[0] == 1:
            return xp.searchsorted(ordered[0, :], values[0, :], side=side)[None, :]
        if compiles(ordered):
            from .cuda_rows import search_rows

            return search_rows(ordered, values, right=side == "right")
    return cast(Array, xpx.searchsorted(cast(Any, ordered), cast(Any, values), side=side, xp=xp))


def dot(left: Array, right: Array) -> Array:
    """Sum the products along the last axis."""
    xp = namespace(left)
    if not is_cupy(left):
        return xp.vecdot(left, right)
    # CuPy's vecdot is a batch of tiny matrix products, and several times slower.
    if left.shape[-1] > tuning.GPU_FUSED_SUM_ROWS:
        return xp.sum(left * right, axis=-1)
    return _sum_of_products(left, right, -1)


def column_dots(left: Array, right: Array) -> Array:
    """Sum the products of two (..., r, k) arrays over r. NumPy can do so without storing them."""
    if isinstance(left, np.ndarray):
        return cast(Array, np.einsum("...rk,...rk->...k", left, right))
    return _sum_of_products(left, right, -2)


@elementwise
def _sum_of_products(left: Array, right: Array, axis: int) -> Array:
    return namespace(left).sum(left * right, axis=axis)


def norm(coordinates: Sequence[Array]) -> Array:
    """The distance of points from the origin."""
    xp = namespace(coordinates[0])
    if len(coordinates) == 1:
        return xp.abs(coordinates[0])
    squares = coordinates[0] * coordinates[0]
    for coordinate in coordinates[1:]:
        squares += coordinate * coordinate
    return xp.sqrt(squares)


@elementwise
def clipped(values: Array, low: Array | float, high: Array | float) -> Array:
    """The compatibility layer's `clip` waits for a device, and NumPy's is faster than two steps."""
    xp = namespace(values)
    return xp.clip(values, low, high) if is_host(values) else xp.minimum(xp.maximum(values, low), high)


@elementwise
def midway(low: Array, high: Array) -> Array:
    return 0.5 * low + 0.5 * high  # their sum may overflow


def abs_in_place(array: Array) -> Array:
    return np.abs(array, out=array) if isinstance(array, np.ndarray) else namespace(array).abs(array)


def zero_unless(condition: Array, values: Array) -> Array:
    """``where(condition, values, 0)``, which may overwrite the values."""
    if isinstance(values, np.ndarray):
        # A masked copy is eight times as slow if the condition changes at random, as in several predictors.
        bits = values.view(f"i{values.itemsize}")
        bits *= condition
        return values
    return namespace(values).where(condition, values, 0.0)


def differences(rows: Array, targets: Array) -> Array:
    """(g, r) rows minus (g, t) targets, with shape (g, t, r)."""
    small = targets.shape[1] == 1 or rows.size * targets.shape[1] < 2**15
    if not isinstance(rows, np.ndarray) or rows.shape[1] > 2048 or small:
        return rows[:, None, :] - targets[..., None]
    # NumPy broadcasts short rows slowly. This product rounds the same way, in a third of the time.
    left, right = np.ones((*targets.shape, 2)), np.ones((len(rows), 2, rows.shape[1]))
    left[..., 1], right[:, 0] = -targets, rows
    return cast(Array, left @ right)


def matmul_into(out: Array, index: tuple[Any, ...], left: Array, right: Array) -> None:
    """Set ``out[index] = left @ right``."""
    if isinstance(out, np.ndarray):
        np.matmul(left, right, out=out[index])
    elif is_cupy(out):
        blas.matmul(left, right, out[index])
    else:
        out[index] = left @ right
