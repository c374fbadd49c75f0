"""The rows that a batch of fits can use.

Throughout the core, arrays have a leading axis of g geometries, each with k columns of y.
Features that share their rows are g = 1 with k of them; features with their own have k = 1.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._backend.arrays import ALL, Array, gather, namespace, nth_true, positions, to_device_of, to_host
from .method import Method

Points: TypeAlias = tuple[Array, ...]  # one (g, n) array per predictor


@dataclass(frozen=True)
class Sample:
    """Present rows come first, sorted if there is one predictor. Padding repeats the last x."""

    x: Points
    weights: Array | None  # (g, n), at most 1, and 0 on padding
    count: Array  # (g,) on the host: the rows before the padding, at least 1
    span: Array  # (g,) on the host
    neighbors: Array  # (g,) on the host
    real: Array | None = None  # (g, n), False on padding; None if there is none
    heaviest: Array | None = None  # (g, 1): what the weights have been divided by

    def column(self, values: Array) -> Any:
        """Make (g,) host values broadcast against (g, n) arrays."""
        return values.item() if values.size == 1 else to_device_of(values[:, None], self.x[0])

    def row(self, array: Array, index: Array) -> Array:
        """Take one row per geometry, by (g,) host positions, from a (g, n, ...) array."""
        return gather(array, to_device_of(index[:, None], array))

    def stretch(self, method: Method) -> Array:
        """The (g,) factor from the q-th distance, or the method's bandwidth, to the kernel's unit."""
        return np.sqrt(np.maximum(self.span, 1.0)) * method.sigma_ratio if method.adaptive else self.span

    def widths(self, method: Method) -> Array:
        """For one predictor, the (g,) bandwidths or, if those adapt, their stretch."""
        widths = self.stretch(method) * (1.0 if method.bandwidth is None else method.bandwidth[0])
        if method.relative:
            extent = to_host(self.x[0][:, -1] - self.x[0][:, 0])
            widths = widths * np.where(extent > 0, extent, 1e150)  # one x serves every target
        return widths

    def times(self, robust: Array | None) -> Array:
        """On the host, the (g, n) weights times (g, n, 1) `robust` ones."""
        weights = np.broadcast_to(1.0 if self.weights is None else self.weights, self.x[0].shape)
        return weights if robust is None else weights * robust[..., 0]

    def part(self, some: slice, trim: bool = True) -> "Sample":
        """Some of the geometries and, if `trim`, no padding that all of them have."""
        rows = slice(int(self.count[some].max()) if trim else self.x[0].shape[1])
        weights, real, heaviest = (
            None if array is None else array[some, rows if array.shape[1] > 1 else ALL]
            for array in (self.weights, self.real, self.heaviest)
        )
        if trim and real is not None and (self.count[some] == rows.stop).all() and rows.stop > 1:
            real = None
        x = tuple(axis[some, rows] for axis in self.x)
        return Sample(x, weights, self.count[some], self.span[some], self.neighbors[some], real, heaviest)

    def bounds(self, predictor: int) -> tuple[Array, Array]:
        x = self.x[predictor]
        if len(self.x) == 1:
            return x[:, :1], x[:, -1:]
        xp = namespace(x)
        return xp.min(x, axis=1, keepdims=True), xp.max(x, axis=1, keepdims=True)


def full_sample(x: Points, weights: Array | None, span: Array, method: Method) -> Sample:
    """A sample in which every row is present."""
    count = np.full(x[0].shape[0], x[0].shape[1])
    weights, heaviest = relative(weights)
    return Sample(x, weights, count, span, method.neighbor_counts(count, span), None, heaviest)


def compact(
    x: Points, weights: Array | None, present: Array, count: Array, span: Array, method: Method
) -> tuple[Sample, Array]:
    """Move each geometry's present rows to the front. Also return where they came from."""
    xp = namespace(present)
    rows, width = present.shape[1], max(int(count.max()), 1)
    rank, counts = positions(width, present), to_device_of(count[:, None], present)
    # A feature without data keeps one row of weight 0, at a finite place, and so gives 0/0.
    present = present if count.all() else present | ((counts == 0) & (positions(rows, present) == 0))
    kept = np.maximum(count, 1)
    ends = np.cumsum(kept)[:, None]
    places = xp.minimum(to_device_of(ends - kept[:, None], present) + rank, to_device_of(ends - 1, present))
    order = xp.reshape(nth_true(xp.reshape(present, (-1,)), xp.reshape(places, (-1,))), places.shape)
    order -= rows * positions(len(count), present)[:, None]
    x = tuple(gather(axis, order) for axis in x)
    weights = None if weights is None else gather(weights, order)
    if count.min() == width:
        return full_sample(x, weights, span, method), order
    real = rank < counts
    weights, heaviest = (
        (xp.astype(real, xp.float64), None) if weights is None else relative(xp.where(real, weights, 0.0))
    )
    return Sample(x, weights, kept, span, method.neighbor_counts(kept, span), real, heaviest), order


def relative(weights: Array | None) -> tuple[Array | None, Array | None]:
    """Weights with a maximum of 1 along the rows, whose unit cannot overflow a sum; and that unit."""
    if weights is None:
        return None, None
    xp = namespace(weights)
    largest = xp.max(weights, axis=1, keepdims=True)
    largest = xp.where(largest > 0, largest, 1.0)
    return weights / largest, largest
