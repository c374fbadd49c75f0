"""One axis of a Gaussian filter as a banded matrix, with the edge rule folded in."""

import math
from copy import copy
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import HostArray, Index

Mode = Literal["renormalize", "reflect", "nearest", "mirror", "wrap", "constant"]
MOST_RADIUS = 10_000_000


class Piece(NamedTuple):
    """``output[outputs] = matrix @ source[inputs]``, counted from the start of a `Stretch`."""

    outputs: slice
    inputs: slice
    first: int  # the first output's place on the whole axis


class Stretch(NamedTuple):
    """A run of outputs along the axis, cut into pieces of `Band.step`."""

    start: int
    length: int
    source: Index  # the cells of the axis that the outputs depend on
    pieces: int
    inner: range  # the whole pieces that touch no edge, and so have one matrix


class Band:
    def __init__(self, cells: int, sigma: float, truncate: float | None, mode: Mode, single: bool) -> None:
        self.cells, self.mode, self._sigma = cells, mode, sigma
        self.dtype = np.float32 if single else np.float64
        if truncate is None:
            # From here on a weight is below the dtype's precision relative to the centre's.
            reach = sigma * math.sqrt(-2 * math.log(np.finfo(self.dtype).eps / 2)) + 1
        else:
            reach = sigma * truncate + 0.5
        if mode != "renormalize" and reach > MOST_RADIUS:
            raise ValueError(
                f"a sigma of {sigma:g} cells reaches further than the {MOST_RADIUS:,} cells that "
                f"mode={mode!r} supports; check spacing, or use mode='renormalize'"
            )
        self._full_radius = int(min(reach, cells - 1) if mode == "renormalize" else reach)
        self.radius = min(self._full_radius, cells // 2 if mode == "wrap" else cells - (mode != "reflect"))
        # Longer pieces multiply more zeros; shorter ones make less efficient products.
        self.step = 16 if self.radius < 32 else 32 if self.radius < 128 else 64

    def for_grid(self, size: int, on_host: bool) -> "Band":
        """The same filter in longer pieces, for a device's matrix products or for a small grid."""
        band = copy(self)
        if not on_host:
            band.step = tuning.GPU_GRID_PIECE_CELLS * (1 if self.radius < 128 else 2)
        elif (
            self.cells <= tuning.GRID_SHORT_AXIS_CELLS
            and size * self.cells <= tuning.GRID_SHORT_AXIS_PRODUCTS
        ):
            band.step = max(self.cells, self.step)
        return band

    @cached_property
    def taps(self) -> HostArray:
        """The weights at −radius … radius. Those further out are moved to where the edge rule sends them."""
        offsets = np.arange(-self._full_radius, self._full_radius + 1)
        taps = np.exp(-0.5 * (offsets / self._sigma) ** 2)
        taps /= taps.sum()
        period = {"wrap": self.cells, "reflect": 2 * self.cells, "mirror": max(2 * self.cells - 2, 1)}
        if self.radius == self._full_radius:
            return taps
        if self.mode in period:
            return np.bincount((offsets + self.radius) % period[self.mode], taps, 2 * self.radius + 1)
        if self.mode == "nearest":
            return np.bincount(np.clip(offsets, -self.radius, self.radius) + self.radius, taps)
        return taps[np.abs(offsets) <= self.radius]

    def _reach(self, first: int, last: int) -> tuple[int, int]:
        low, high = first - self.radius, last + self.radius
        return (low, high) if self.mode == "wrap" else (max(low, 0), min(high, self.cells))

    def stretch(self, part: slice) -> Stretch:
        low, high = self._reach(part.start, part.stop)
        source = slice(low, high) if low >= 0 and high <= self.cells else np.arange(low, high) % self.cells
        first = -(-(low + self.radius - part.start) // self.step)
        inner = range(first, max(first, (high - self.radius - part.start) // self.step))
        length = part.stop - part.start
        return Stretch(part.start, length, source, -(-length // self.step), inner)

    def padding(self, stretch: Stretch) -> tuple[HostArray, HostArray]:
        """For the cells in the stretch's reach beyond either edge, their stand-ins' places in its source."""
        first, last = stretch.start, stretch.start + stretch.length
        low, high = self._reach(first, last)
        before, after = np.arange(first - self.radius, low), np.arange(high, last + self.radius)
        return self._fold(before) - low, self._fold(after) - low

    def near_edges(self, stretch: Stretch) -> list[slice]:
        """The outputs whose kernel passes an edge, counted from the start of the stretch."""
        left = min(max(self.radius - stretch.start, 0), stretch.length)
        right = min(max(self.cells - self.radius - stretch.start, left), stretch.length)
        return [part for part in (slice(0, left), slice(right, stretch.length)) if part.start < part.stop]

    def piece(self, stretch: Stretch, number: int) -> Piece:
        outputs = slice(number * self.step, min((number + 1) * self.step, stretch.length))
        origin, _ = self._reach(stretch.start, stretch.start)
        low, high = self._reach(stretch.start + outputs.start, stretch.start + outputs.stop)
        return Piece(outputs, slice(low - origin, high - origin), stretch.start + outputs.start)

    def key(self, piece: Piece) -> tuple[int, int]:
        """Equal for pieces with the same matrix: those of one length that touch no edge."""
        length = piece.outputs.stop - piece.outputs.start
        inner = piece.inputs.stop - piece.inputs.start == length + 2 * self.radius
        return (-1 if inner else piece.first, length)

    def matrix(self, piece: Piece) -> HostArray:
        length = piece.outputs.stop - piece.outputs.start
        width = length + 2 * self.radius
        padded = np.concatenate([np.zeros(length - 1), self.taps, np.zeros(length - 1)])
        unfolded = np.lib.stride_tricks.as_strided(padded[length - 1 :], (length, width), (-8, 8))
        (low, high), origin = self._reach(piece.first, piece.first + length), piece.first - self.radius
        matrix = unfolded[:, low - origin : high - origin].copy()
        if self.mode == "renormalize":
            matrix /= matrix.sum(axis=1, keepdims=True)
        elif self.mode != "constant" and high - low < width:
            outside = np.concatenate([np.arange(origin, low), np.arange(high, origin + width)])
            np.add.at(matrix.T, self._fold(outside) - low, unfolded[:, outside - origin].T)
        return matrix.astype(self.dtype, copy=False)

    def _fold(self, cell: HostArray) -> HostArray:
        if self.mode == "nearest":
            return np.clip(cell, 0, self.cells - 1)
        repeat = int(self.mode == "reflect")  # of the edge cell
        return np.where(cell < 0, -cell - repeat, 2 * self.cells - 2 + repeat - cell)

    def beyond_edges(self, part: slice) -> HostArray:
        """The share of each output's weight that lies outside the grid."""
        cell = np.arange(part.start, part.stop)
        tail = np.concatenate([np.cumsum(self.taps[: self.radius])[::-1], [0.0]])
        cut = 1.0 - self.taps.sum() if self.radius < self._full_radius else 0.0
        before, after = np.minimum([cell, self.cells - 1 - cell], self.radius)
        return np.asarray(cut + tail[before] + tail[after])
