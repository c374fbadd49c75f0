"""Applying a band along one axis of a block."""

import math
from functools import cached_property

from .. import _tuning as tuning
from .._backend.arrays import ALL, Array, Strided, contiguous, empty, matmul_into
from .._backend.context import Context
from .band import Band, Piece, Stretch
from .folded import FoldedFilter


class AxisFilter:
    def __init__(self, band: Band, context: Context, room: float) -> None:
        self.band, self._context, self._room = band, context, room
        self._alone = context._replace(threads=1)
        self._matrices: dict[tuple[int, int, bool], Array] = {}

    def _matrix(self, piece: Piece, transposed: bool) -> Array:
        key = (*self.band.key(piece), transposed)
        if (matrix := self._matrices.get(key)) is None:
            made = self.band.matrix(piece)
            matrix = self._context.put(contiguous(made.T) if transposed else made)
            if made.nbytes <= self._room or key[0] < 0:
                self._room -= made.nbytes
                self._matrices[key] = matrix
        return matrix

    def __call__(self, block: Array, axis: int, stretch: Stretch, out: Array | None, share: float) -> Array:
        """Filter a block that holds the stretch's source along `axis`, into contiguous `out` if given."""
        xp = self._context.xp
        before, after = math.prod(block.shape[:axis]), math.prod(block.shape[axis + 1 :])
        source = xp.reshape(block, (before, block.shape[axis], after))
        shape = (before, stretch.length, after)
        result = empty(shape, block) if out is None else xp.reshape(out, shape)
        if self._folds(before * after, stretch):
            self._folded(source, result, stretch, share)
        else:
            self._by_pieces(source, result, stretch, share)
        return xp.reshape(result, (*block.shape[:axis], stretch.length, *block.shape[axis + 1 :]))

    def _folds(self, lines: int, stretch: Stretch) -> bool:
        """Whether the pieces' products would be too small, or their matrices take longer to make."""
        radius = self.band.radius
        return stretch.pieces > 2 and (
            lines < max(tuning.GRID_FEWEST_LINES, radius // 2) or radius >= tuning.GRID_WIDE_RADIUS_CELLS
        )

    @cached_property
    def _folded(self) -> FoldedFilter:
        return FoldedFilter(self.band, self._alone)

    def _by_pieces(self, source: Array, result: Array, stretch: Stretch, share: float) -> None:
        (before, _, after), done = source.shape, range(0)
        # A long product is faster by itself on a GPU, and on the host leaves room for Ctrl-C.
        short = before * after < tuning.GRID_MANY_LINES
        if short and stretch.inner and (self._context.on_host or self._context.on_cupy):
            done = self._slide(source, result, stretch)

        def multiply(number: int) -> None:
            piece = self.band.piece(stretch, number)
            if after == 1:
                lines = source[:, piece.inputs, 0]
                matmul_into(result, (ALL, piece.outputs, 0), lines, self._matrix(piece, True))
            else:
                lines = source[:, piece.inputs, :]
                matmul_into(result, (ALL, piece.outputs, ALL), self._matrix(piece, False), lines)

        self._alone.map(multiply, [*range(done.start), *range(done.stop, stretch.pieces)], share)

    def _slide(self, source: Strided, result: Strided, stretch: Stretch) -> range:
        """Do the inner pieces in one call, on overlapping views. Many short calls would stall."""
        (before, _, after), step, inner = source.shape, self.band.step, stretch.inner
        first = self.band.piece(stretch, inner.start)
        lines = source[:, first.inputs]
        as_strided = self._context.xp.lib.stride_tricks.as_strided
        windows = as_strided(lines, (len(inner), *lines.shape), (step * lines.strides[1], *lines.strides))
        out = result[:, inner.start * step : inner.stop * step].reshape(before, len(inner), step, after)
        if after == 1:
            matmul_into(out.swapaxes(0, 1), (..., 0), windows[..., 0], self._matrix(first, True))
        else:
            matmul_into(out, (...,), self._matrix(first, False), windows.swapaxes(0, 1))
        return inner
