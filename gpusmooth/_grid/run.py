"""Filtering a grid box by box, so that each box stays in cache through all its axes."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, Strided, contiguous, namespace, slices, to_device_of, to_host
from .._backend.context import Context
from .._backend.cuda import unwrap
from .._backend.stream import block_bytes, stream
from .._data.arrays import as_floats, is_single_precision, to_type_of
from .._execute.device import Estimate
from .axis import AxisFilter
from .band import Band, Mode, Stretch

# The box with its halo, what is present in it, and the results of two axes for both.
ARRAYS = 8

Box = tuple[slice, ...]


class GridFilter(NamedTuple):
    """A separable Gaussian."""

    sigmas: dict[int, float]  # in cells, for each axis that is smoothed
    modes: dict[int, Mode]  # likewise
    truncate: float | None

    def bands(self, y: Array) -> dict[int, Band]:
        single = is_single_precision(y)
        return {
            axis: Band(y.shape[axis], sigma, self.truncate, self.modes[axis], single)
            for axis, sigma in self.sigmas.items()
        }

    def radii(self, y: Array) -> dict[int, int]:
        return {axis: band.radius for axis, band in self.bands(y).items()}

    def wrapped_axes(self) -> list[int]:
        return [axis for axis, mode in self.modes.items() if mode == "wrap"]

    def estimate(self, y: Array) -> Estimate:
        seconds = _seconds(y, self.bands(y))
        return Estimate(seconds, seconds / tuning.GPU_GRID_WORTH_CORES, float64=not is_single_precision(y))

    def smooth(self, y: Array, context: Context) -> Array:
        """Filter a dense array into one of its type."""
        bands, single, source = self.bands(y), is_single_precision(y), unwrap(y)
        context = context.for_work(_seconds(y, bands))
        source = source if context.holds(source) else to_host(source)
        xp, order = namespace(source), _axis_order(source, bands)
        dtype = xp.float32 if single else xp.float64
        view: Array
        if xp is np:
            result = np.empty_like(source, dtype, subok=False)
            view = result.transpose(order)
        else:
            view = xp.empty(tuple(y.shape[axis] for axis in order), dtype=dtype, device=context.device)
        if 0 not in y.shape:
            size = math.prod(y.shape)
            ordered = {
                new: bands[old].for_grid(size, context.on_host)
                for new, old in enumerate(order)
                if old in bands
            }
            _Grid(xp.permute_dims(source, order), view, ordered, single, context).smooth()
        return to_type_of(result if xp is np else xp.permute_dims(view, tuple(np.argsort(order).tolist())), y)


def _seconds(y: Array, bands: dict[int, Band]) -> float:
    taps = sum(band.step + 2 * band.radius for band in bands.values())
    return 1e-9 * math.prod(y.shape) * (tuning.GRID_CELL_NS + tuning.GRID_TAP_NS * taps)


def _axis_order(y: Array, bands: dict[int, Band]) -> tuple[int, ...]:
    """The order in memory, except that a few channels at its end move to the front."""
    order = list(range(y.ndim))
    if isinstance(y, np.ndarray):
        order.sort(key=lambda axis: -abs(y.strides[axis]))
    last = max((i for i, axis in enumerate(order) if axis in bands), default=0)
    if math.prod(y.shape[axis] for axis in order[last + 1 :]) < tuning.GRID_FEWEST_LINES:
        order = order[last + 1 :] + order[: last + 1]
    return tuple(order)


def _is_complete(y: Array) -> bool:
    """A sum takes one pass and no memory. If it overflows, the slower way gives the same result."""
    xp = namespace(y)
    return not xp.isdtype(y.dtype, "real floating") or bool(np.isfinite(to_host(xp.sum(y))))


class _Grid:
    def __init__(
        self,
        y: Array,
        result: Array,
        bands: dict[int, Band],
        single: bool,
        context: Context,
    ) -> None:
        self.y, self.result, self.bands, self.context = y, result, bands, context
        self.single = single
        self.zero_padded = {axis: band for axis, band in bands.items() if band.mode == "constant"}
        room = context.memory / 4 / max(len(bands), 1)
        self.filters = {axis: AxisFilter(band, context, room) for axis, band in bands.items()}

    def smooth(self) -> None:
        context, itemsize = self.context, 4 if self.single else 8
        wanted = context.batch(ARRAYS * itemsize, tuning.GRID_BOX_BYTES / itemsize)
        if not context.holds(self.y):
            wanted = min(wanted, block_bytes(context, 2 * itemsize * self.y.size) // (2 * itemsize))
        sides = self._box_sides(itemsize, wanted)
        boxes = list(product(*(self._cuts(axis, side) for axis, side in enumerate(sides))))
        if context.holds(self.y):
            # A device is asked once whether there are gaps, and the host box by box.
            complete = None if context.on_host else _is_complete(self.y)
            context.map(lambda box: self._store(box, complete), boxes)
            return

        def sources(box: Box) -> list[Array]:
            block = self._read(box)
            plain = type(block) is np.ndarray and block.dtype.isnative and block.itemsize <= 8
            return [block if plain else as_floats(block, self.single)]

        def compute(box: Box, blocks: list[Array]) -> list[tuple[Array, Array]]:
            return [(self._smooth(box, blocks[0], _is_complete(blocks[0])), self.result[box])]

        stream(context, boxes, sources, compute)

    def _cuts(self, axis: int, side: int) -> list[slice]:
        cells = self.y.shape[axis]
        if axis not in self.bands:
            return slices(cells, side)
        return [slice(start, min(start + side, cells)) for start in range(0, cells, side)]

    def _box_sides(self, itemsize: int, wanted: int) -> list[int]:
        """Shrink the box: batch axes first, then the first filtered axis, whose halo costs no extra work."""
        sides, bands = list(self.y.shape), self.bands
        first = min(bands, default=len(sides))
        for axis in [*(axis for axis in range(len(sides)) if axis not in bands), *list(bands)[:1]]:
            side = wanted * sides[axis] // math.prod(sides)
            if axis in bands:
                step = bands[axis].step
                side = max(side // step, 1, 2 * bands[axis].radius // step) * step
            elif axis > first and axis == len(sides) - 1:
                side = max(side, 256)  # this axis is the long side of every product
            sides[axis] = max(1, min(side, sides[axis]))

        def with_halo(axis: int) -> int:
            return int(
                min(sides[axis] + 2 * bands[axis].radius, 2 * self.y.shape[axis])
                if axis in bands
                else sides[axis]
            )

        most = self.context.batch(ARRAYS * itemsize, math.inf)
        while math.prod(map(with_halo, range(len(sides)))) > most:
            # Halving a side that is already below its halo would save little and multiply the work.
            slack = [
                side / max(bands[axis].radius if axis in bands else 0, 1) for axis, side in enumerate(sides)
            ]
            if max(slack) < 2:
                break
            axis = slack.index(max(slack))
            sides[axis] = -(-sides[axis] // 2)
        return sides

    def _read(self, box: Box) -> Array:
        """The box with its halo."""
        bands = self.bands
        sources = [
            bands[axis].stretch(part).source if axis in bands else part for axis, part in enumerate(box)
        ]
        block = self.y[tuple(source if isinstance(source, slice) else ALL for source in sources)]
        for axis, source in enumerate(sources):
            if not isinstance(source, slice):
                block = namespace(block).take(block, to_device_of(source, block), axis=axis)
        return block

    def _store(self, box: Box, complete: bool | None) -> None:
        target: Strided = self.result[box]
        out = target if self.context.kind != "other" and target.flags.c_contiguous else None
        smoothed = self._smooth(box, self._read(box), complete, out)
        if smoothed is not out:
            self.result[box] = smoothed

    def _smooth(self, box: Box, block: Array, complete: bool | None, out: Array | None = None) -> Array:
        """Filter a block on the place. The result may be in contiguous `out`."""
        xp, block = self.context.xp, as_floats(block, self.single)
        stretches = {axis: band.stretch(box[axis]) for axis, band in self.bands.items()}
        if self.context.on_cupy or (isinstance(block, np.ndarray) and block.strides[-1] != block.itemsize):
            block = contiguous(block)
        present = None if complete else xp.isfinite(block)
        if present is None or (complete is None and xp.all(present)):
            smoothed = self._filter(block, stretches, out)
            return out if out is not None and stretches else smoothed
        weight = self._filter(xp.astype(present, block.dtype), stretches)
        if self.zero_padded:
            weight = weight + self._weight_outside(box, block)
        smoothed = self._filter(xp.where(present, block, 0.0), stretches)
        smoothed /= weight
        return smoothed

    def _filter(self, block: Array, stretches: dict[int, Stretch], out: Array | None = None) -> Array:
        for axis, stretch in stretches.items():
            last = axis == max(stretches)
            block = self.filters[axis](block, axis, stretch, out if last else None, 0.5 / len(stretches))
        return block

    def _weight_outside(self, box: Box, block: Array) -> Array:
        """The zeros beyond the edges count as present."""
        xp = self.context.xp
        outside = xp.zeros((), dtype=block.dtype, device=self.context.device)
        for axis, band in self.zero_padded.items():
            share = band.beyond_edges(box[axis]).astype(band.dtype)
            outside = outside + (1.0 - outside) * xp.reshape(
                self.context.put(share), (-1, *[1] * (block.ndim - axis - 1))
            )
        return outside
