"""Filtering a grid box by box, so that each box stays in cache through all its axes."""

import math
from itertools import product

import numpy as np

from .._backend.arrays import Array, beside, contiguous, namespace, slices, to_host
from .._backend.device import Place, place_for
from .._inputs.arrays import as_floats, like
from .axis import FEWEST_LINES, AxisFilter
from .band import Band, Stretch

BYTES_IN_CACHE = 2**21
# The box with its halo, what is present in it, and the results of two axes for both.
ARRAYS = 8


def smooth_grid(y: Array, bands: dict[int, Band], zeros_outside: bool, single: bool, device: str) -> Array:
    """Filter each axis of `y` that has a band."""
    seconds = (
        1e-9 * math.prod(y.shape) * (1 + sum(0.03 * (band.step + 2 * band.radius) for band in bands.values()))
    )
    with place_for(y, device, seconds, seconds) as place:
        source = y if namespace(y) is place.xp else to_host(y)
        xp, order = namespace(source), _axis_order(source, bands)
        dtype = xp.float32 if single else xp.float64
        if xp is np:
            result = np.empty_like(source, dtype, subok=False)
            view = result.transpose(order)
        else:
            view = xp.empty(tuple(y.shape[axis] for axis in order), dtype=dtype, device=place.device)
        if 0 not in y.shape:
            ordered = {new: bands[old] for new, old in enumerate(order) if old in bands}
            grid = _Grid(
                xp.permute_dims(source, order), view, ordered, zeros_outside, place.for_work(seconds)
            )
            grid.smooth(single)
        if xp is not np:
            result = xp.permute_dims(view, tuple(np.argsort(order).tolist()))
    return like(result, y)


def _axis_order(y: Array, bands: dict[int, Band]) -> tuple[int, ...]:
    """The order in memory, except that a few channels at its end move to the front."""
    order = list(range(y.ndim))
    if isinstance(y, np.ndarray):
        order.sort(key=lambda axis: -abs(y.strides[axis]))
    last = max((i for i, axis in enumerate(order) if axis in bands), default=0)
    if math.prod(y.shape[axis] for axis in order[last + 1 :]) < FEWEST_LINES:
        order = order[last + 1 :] + order[: last + 1]
    return tuple(order)


class _Grid:
    def __init__(
        self, y: Array, result: Array, bands: dict[int, Band], zeros_outside: bool, place: Place
    ) -> None:
        self.y, self.result, self.bands, self.zeros_outside, self.place = (
            y,
            result,
            bands,
            zeros_outside,
            place,
        )
        room = place.memory / 4 / max(len(bands), 1)
        self.filters = {axis: AxisFilter(band, place, room) for axis, band in bands.items()}

    def smooth(self, single: bool) -> None:
        sides = self._box_sides(4 if single else 8)
        boxes = list(product(*(self._cuts(axis, side) for axis, side in enumerate(sides))))
        self.place.map(lambda box: self._smooth_box(box, single), boxes)

    def _cuts(self, axis: int, side: int) -> list[slice]:
        cells = self.y.shape[axis]
        if axis not in self.bands:
            return slices(cells, side)
        return [slice(start, min(start + side, cells)) for start in range(0, cells, side)]

    def _box_sides(self, itemsize: int) -> list[int]:
        """Shrink the box: batch axes first, then the first filtered axis, whose halo costs no extra work."""
        sides, bands = list(self.y.shape), self.bands
        wanted = self.place.batch(ARRAYS * itemsize, BYTES_IN_CACHE / itemsize)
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

        most = self.place.batch(ARRAYS * itemsize, math.inf)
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

    def _smooth_box(self, box: tuple[slice, ...], single: bool) -> None:
        xp = self.place.xp
        stretches = {axis: band.stretch(box[axis]) for axis, band in self.bands.items()}
        sources = [stretches[axis].source if axis in stretches else part for axis, part in enumerate(box)]
        block = self.y[tuple(source if isinstance(source, slice) else slice(None) for source in sources)]
        for axis, source in enumerate(sources):
            if not isinstance(source, slice):
                block = namespace(block).take(block, beside(source, block), axis=axis)
        block = self.place.put(as_floats(block, single))

        if self.place.on_host and block.strides[-1] != block.itemsize:
            block = contiguous(block)
        present = xp.isfinite(block)
        # On a device, asking whether a box is complete would cost more than treating it as if not.
        if self.place.on_host and present.all():
            out = self.result[box]
            if self.bands and out.flags.c_contiguous:
                self._filter(block, stretches, out)
            else:
                out[...] = self._filter(block, stretches)
            return
        weight = self._filter(xp.astype(present, block.dtype), stretches)
        if self.zeros_outside:
            weight = weight + self._weight_outside(box, block)
        smoothed = self._filter(xp.where(present, block, 0.0), stretches)
        smoothed /= weight
        self.result[box] = to_host(smoothed) if isinstance(self.result, np.ndarray) else smoothed

    def _filter(self, block: Array, stretches: dict[int, Stretch], out: Array | None = None) -> Array:
        for axis, stretch in stretches.items():
            block = self.filters[axis](block, axis, stretch, out if axis == max(stretches) else None)
        return block

    def _weight_outside(self, box: tuple[slice, ...], block: Array) -> Array:
        """The zeros beyond the edges count as present."""
        xp = self.place.xp
        outside = 0.0
        for axis, band in self.bands.items():
            share = band.beyond_edges(box[axis]).astype(band.dtype)
            outside = outside + (1.0 - outside) * xp.reshape(
                self.place.put(share), (-1, *[1] * (block.ndim - axis - 1))
            )
        return outside
