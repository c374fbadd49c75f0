"""Applying a band along one axis of a block."""

import math

from .._backend.arrays import ALL, Array, contiguous, empty, matmul_into
from .._backend.device import Place
from .band import Band, Piece, Stretch

# With fewer lines than this in a block, one product per piece would be too small to be fast.
FEWEST_LINES = 16


class AxisFilter:
    def __init__(self, band: Band, place: Place, room: float) -> None:
        self.band, self._place, self._room = band, place, room
        self._matrices: dict[tuple[int, int, bool], Array] = {}

    def _matrix(self, piece: Piece, transposed: bool) -> Array:
        key = (*self.band.key(piece), transposed)
        if (matrix := self._matrices.get(key)) is None:
            made = self.band.matrix(piece)
            matrix = self._place.put(contiguous(made.T) if transposed else made)
            if made.nbytes <= self._room or key[0] < 0:
                self._room -= made.nbytes
                self._matrices[key] = matrix
        return matrix

    def __call__(self, block: Array, axis: int, stretch: Stretch, out: Array | None = None) -> Array:
        """Filter a block that holds the stretch's source along `axis`, into contiguous `out` if given."""
        xp = self._place.xp
        before, after = math.prod(block.shape[:axis]), math.prod(block.shape[axis + 1 :])
        source = xp.reshape(block, (before, block.shape[axis], after))
        shape = (before, stretch.length, after)
        result = empty(shape, block) if out is None else xp.reshape(out, shape)
        pieces = stretch.pieces
        if before * after < FEWEST_LINES and len(pieces) > FEWEST_LINES:
            pieces = self._inner_pieces_at_once(source, result, pieces)
        for piece in pieces:
            if after == 1:
                matmul_into(
                    result, (ALL, piece.outputs, 0), source[:, piece.inputs, 0], self._matrix(piece, True)
                )
            else:
                matmul_into(
                    result, (ALL, piece.outputs, ALL), self._matrix(piece, False), source[:, piece.inputs, :]
                )
        return xp.reshape(result, (*block.shape[:axis], stretch.length, *block.shape[axis + 1 :]))

    def _inner_pieces_at_once(self, source: Array, result: Array, pieces: list[Piece]) -> list[Piece]:
        """Fold a few long lines into rows one piece long, and sum shifted products. Return the pieces left."""
        xp, step = self._place.xp, self.band.step
        shifts = -(-(step + 2 * self.band.radius) // step)
        inner = [
            piece
            for piece in pieces
            if self.band.key(piece) == (-1, step) and piece.inputs.start + shifts * step <= source.shape[1]
        ]
        if len(inner) <= shifts:
            return pieces
        matrix, start, count = self._matrix(inner[0], True), inner[0].inputs.start, len(inner)
        lines = contiguous(source[:, start : start + (count + shifts - 1) * step, :].mT)
        rows = xp.reshape(lines, (*lines.shape[:2], -1, step))
        total = rows[..., :count, :] @ matrix[:step, :]
        for shift in range(1, shifts):
            part = matrix[shift * step : min((shift + 1) * step, matrix.shape[0]), :]
            total += rows[..., shift : shift + count, : part.shape[0]] @ part
        result[:, inner[0].outputs.start : inner[-1].outputs.stop, :] = xp.reshape(
            total, (*lines.shape[:2], -1)
        ).mT
        return [piece for piece in pieces if not inner[0].first <= piece.first <= inner[-1].first]
