"""Filtering few lines, or with a wide kernel, by folding each line into short rows.

Between two rows of a line, the filter is a square block that depends only on how far apart they
are. So each distance takes one product over all rows, and the edges need no matrices of their own.
Most blocks of a wide kernel are polynomials to rounding, and are multiplied at a few cells only.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from .. import _tuning as tuning
from .._backend.arrays import Array, HostArray, empty
from .._backend.context import Context
from .band import Band, Stretch

NODES = 14
# How far, relatively, a polynomial may miss any weight of its block.
MISS = 1e-13


class FoldedFilter:
    def __init__(self, band: Band, context: Context) -> None:
        self._band, self._context, wide = band, context, band.radius >= tuning.GRID_WIDE_RADIUS_CELLS
        # Longer rows have fewer blocks, but the few that cross the kernel's ends cost more.
        self._step = step = 64 * max(round(band.radius ** (1 / 3) / 16), 2) if wide else band.step
        self._shifts = shifts = -(-(step + 2 * band.radius) // step)
        taps = np.zeros((shifts + 1) * step)
        taps[step - 1 :][: len(band.taps)] = band.taps
        self._taps, self._smooth = context.put(taps.astype(band.dtype)), np.zeros(shifts, bool)
        self._every_cell = self._offsets(np.arange(step))
        if wide:
            nodes = np.rint((chebpts1(NODES) + 1) / 2 * (step - 1)).astype(np.int64)
            terms = chebvander(np.linspace(-1, 1, step), NODES - 1)
            spread = terms @ np.linalg.inv(terms[nodes])
            self._spread, self._nodes = context.put(spread.astype(band.dtype)), self._offsets(nodes)
            # A block's last column and its first hold all its weights between them.
            columns = np.stack([taps[:-step], taps[step - 1 : -1]]).reshape(2, shifts, step)
            misses = np.abs(columns[..., nodes] @ spread.T - columns)
            self._smooth[:] = (misses <= MISS * columns).all(axis=(0, 2))

    def _offsets(self, cells: Array) -> Array:
        return self._context.put(cells[:, None] - cells + self._step - 1)

    def __call__(self, source: Array, result: Array, stretch: Stretch, share: float) -> None:
        """Fill the (before, length, after) `result` from the stretch's `source`, shaped likewise."""
        xp, step, band = self._context.xp, self._step, self._band
        count = -(-stretch.length // step)
        lines = self._padded(source.mT, stretch, (count + self._shifts - 1) * step)
        rows = xp.reshape(lines, (*lines.shape[:2], -1, step))
        share /= self._shifts
        total = self._products(rows, count, np.flatnonzero(~self._smooth), self._every_cell, share)
        if self._smooth.any():
            coarse = self._products(
                rows @ self._spread, count, np.flatnonzero(self._smooth), self._nodes, share
            )
            total += coarse @ self._spread.mT
        total = xp.reshape(total, (*lines.shape[:2], -1))[..., : stretch.length]
        if band.mode == "renormalize":
            for edge in band.near_edges(stretch):
                beyond = band.beyond_edges(slice(stretch.start + edge.start, stretch.start + edge.stop))
                total[..., edge] /= self._context.put((1.0 - beyond).astype(band.dtype))
        result[...] = total.mT

    def _padded(self, lines: Array, stretch: Stretch, length: int) -> Array:
        """From one radius before the stretch, with what the edge rule puts beyond the edges, and then 0."""
        xp, (before, after) = self._context.xp, self._band.padding(stretch)
        padded, end = empty((*lines.shape[:2], length), lines), len(before) + lines.shape[2]
        padded[..., : len(before)], padded[..., len(before) : end], padded[..., end:] = 0.0, lines, 0.0
        for start, cells in ((0, before), (end, after)):
            if len(cells) and self._band.mode not in ("renormalize", "constant"):
                padded[..., start : start + len(cells)] = xp.take(
                    padded, self._context.put(len(before) + cells), axis=2
                )
        return padded

    def _products(self, rows: Array, count: int, shifts: HostArray, offsets: Array, share: float) -> Array:
        xp, total = self._context.xp, None

        def add(shift: int) -> None:
            nonlocal total
            taps = self._taps[shift * self._step : (shift + 2) * self._step]
            product = rows[..., shift : shift + count, :] @ xp.reshape(
                xp.take(taps, xp.reshape(offsets, (-1,))), offsets.shape
            )
            if total is None:
                total = product
            else:
                total += product

        self._context.map(add, shifts.tolist(), share * len(shifts))
        assert total is not None
        return total
