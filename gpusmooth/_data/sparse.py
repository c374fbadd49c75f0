"""SciPy and CuPy sparse matrices, made dense only a block at a time."""

from collections.abc import Callable
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, Index, Strided, namespace, to_device_of, to_host
from .._backend.context import Context
from .._backend.cuda import card_of, own_card
from .arrays import as_floats, is_single_precision
from .columns import Columns, Sparsity

# Three panels can be alive at once: two kept, and the next in both its formats.
PANELS_IN_MEMORY = 8


def compressed(matrix: Any) -> Any:
    """Only CSR and CSC can be sliced quickly. Neither is copied."""
    return matrix if matrix.format in ("csr", "csc") else matrix.tocsc()


def stored_bytes(matrix: Any) -> int:
    return int(matrix.data.nbytes + matrix.indices.nbytes)


def placeholder(matrix: Any) -> Array:
    """A dense array without storage, with the matrix's shape and precision, and on its device."""
    gap = np.full(1, np.nan, np.float32 if is_single_precision(matrix) else float)
    there = gap if card_of(matrix) is None else to_device_of(gap, matrix.data)
    return namespace(there).broadcast_to(there, matrix.shape)


class SparseBlock(NamedTuple):
    """Some features of a SciPy matrix, left sparse."""

    matrix: Any  # CSR, with the table's rows
    row_order: HostArray  # (n,): which of those a geometry has, and in what order


class SparseColumns(Columns):
    """`array` is a `placeholder`."""

    def __init__(self, matrix: Any, axis: int, convert: Callable[[Array], Array] = as_floats) -> None:
        with own_card(matrix):
            matrix = compressed(matrix)
            self.matrix = matrix if axis == 0 else matrix.T
        self.rows, self.count = self.matrix.shape
        self.feature_shape, self._axis, self._convert = (self.count,), axis, convert
        self._unwrapped = self.array = placeholder(matrix)
        self._panels: dict[int, Any] = {}
        self._cutting = Lock()

    def read(self, features: Index, context: Context, rows: Array | None = None) -> Array:
        chosen = np.arange(*features.indices(self.count)) if isinstance(features, slice) else features
        with own_card(self.matrix):
            blocks = [self._dense(*part, rows) for part in self._parts(chosen, context.memory)]
            block = self._convert(
                blocks[0] if len(blocks) == 1 else namespace(blocks[0]).concat(blocks, axis=1)
            )
        return context.put(block)[None, ...]

    def subset(self, rows: HostArray) -> Columns:
        with own_card(self.matrix):
            matrix = self.matrix[positions_on_device_of(rows, self.matrix)]
            return SparseColumns(matrix if self._axis == 0 else matrix.T, self._axis, self._convert)

    def sparsity(self) -> Sparsity | None:
        if not (isinstance(self.array, np.ndarray) and self.count):
            return None
        matrix = self.matrix
        return Sparsity(matrix.nnz / self.count, stored_bytes(matrix) / self.count, matrix.format == "csr")

    def read_sparse(self, features: slice, rows: Array | None) -> tuple[SparseBlock, HostArray | None]:
        """These features, and which of them store a value that is not finite, if any does."""
        whole = features.stop - features.start == self.count
        matrix = (self.matrix if whole else self.matrix[:, features]).tocsr()
        block = SparseBlock(matrix, np.arange(self.rows) if rows is None else np.asarray(rows)[0])
        if matrix.dtype.kind != "f" or np.isfinite(matrix.data.sum()):
            return block, None
        return block, ~np.isfinite(np.ones(self.rows, matrix.dtype) @ matrix)

    def _parts(self, features: Array, memory: int) -> list[tuple[Any, Array]]:
        """CSC matrices, each with the positions in it of some of the features."""
        matrix = self.matrix
        if matrix.format == "csc":
            return [(matrix, features)]
        # Any slice of CSR columns scans the whole matrix, so many blocks' worth are cut out at once.
        width = max(1, self.count * (memory // PANELS_IN_MEMORY) // max(stored_bytes(matrix), 1))
        panel = features // width
        return [(self._panel(n, width), features[panel == n] - n * width) for n in np.unique(panel).tolist()]

    def _panel(self, number: int, width: int) -> Any:
        with self._cutting:
            if number not in self._panels:
                # Threads work on neighbouring blocks, so the one before may still be needed.
                self._panels = {n: panel for n, panel in self._panels.items() if n == number - 1}
                self._panels[number] = self.matrix[:, number * width : (number + 1) * width].tocsc()
            return self._panels[number]

    @staticmethod
    def _dense(matrix: Any, features: Array, rows: Array | None) -> Strided:
        block = matrix[:, positions_on_device_of(features, matrix)].tocsr()
        return (block if rows is None else block[positions_on_device_of(rows[0, :], matrix)]).toarray()


def positions_on_device_of(index: Array, matrix: Any) -> Array:
    """`index` on the device of the matrix, from wherever the job runs."""
    there = type(index) is type(matrix.data) and index.device == matrix.data.device
    return index if there else to_device_of(to_host(index), matrix.data)
