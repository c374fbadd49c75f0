"""NumPy and SciPy in the place of NVIDIA's libraries, which come compiled for real cards only."""

import sys
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .cards import allocation_at, counts, current_card, view
from .runtime import current_stream

DTYPE_CODES = {0: np.float32, 1: np.float64}  # cudaDataType
SPARSE_CONVERSIONS = ("sparseToDense", "csr2cscEx2", "csc2csrEx2", "csr2coo", "csc2coo")


def _check_on_current_card(*addresses):
    for address in addresses:
        allocation = allocation_at(address)
        if allocation is None or allocation.card is not current_card():
            raise RuntimeError("an operand of a CUDA library is not in the current card's memory")


class _Library(ModuleType):
    """A module in which every constant exists."""

    def __getattr__(self, name):
        if name.startswith(f"{self.__name__.upper()}_"):
            return hash(name) % 2**20
        raise AttributeError(f"the imitation {self.__name__} has no {name}")


class _Matrices(NamedTuple):
    """An operand of cuBLAS, which stores matrices by columns."""

    address: int
    leading: int
    step: int = 0  # from one matrix of a batch to the next

    def viewed(self, dtype, shape, count):
        if self.leading < max(shape[0], 1):
            raise RuntimeError("CUBLAS_STATUS_INVALID_VALUE: a leading dimension is too small")
        last = (count - 1) * self.step + (shape[1] - 1) * self.leading + shape[0] - 1
        if allocation_at(self.address + last * np.dtype(dtype).itemsize) is not allocation_at(self.address):
            raise RuntimeError("a matrix reaches beyond its memory")
        return view(self.address, dtype, (count, *shape), (self.step, 1, self.leading))


def _gemm(dtype, options, alpha, beta, operands, count, by_pointers=False):
    """Queue c = op(a)·op(b) for the three `operands`. `by_pointers`, each lists its matrices' addresses."""
    handle, transpose_a, transpose_b, m, n, k = options
    if handle != id(current_card()):
        raise RuntimeError("this cuBLAS handle belongs to another card")
    if (view(alpha, dtype, ()), view(beta, dtype, ())) != (1, 0):
        raise NotImplementedError("the imitation cuBLAS takes only alpha = 1 and beta = 0")
    _check_on_current_card(*(operand.address for operand in operands))
    shapes = (k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n), (m, n)

    def multiply(operands, count):
        a, b, c = (each.viewed(dtype, shape, count) for each, shape in zip(operands, shapes, strict=True))
        with np.errstate(all="ignore"):
            c[...] = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)

    def multiply_each():
        for addresses in zip(*(view(each.address, np.uint64, (count,)) for each in operands), strict=True):
            multiply([o._replace(address=int(a)) for o, a in zip(operands, addresses, strict=True)], 1)

    counts["products"] += 1
    current_stream().enqueue(multiply_each if by_pointers else partial(multiply, operands, count))


def _gemm_strided(dtype, *arguments):
    alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count = arguments[6:]
    operands = _Matrices(a, lda, step_a), _Matrices(b, ldb, step_b), _Matrices(c, ldc, step_c)
    _gemm(dtype, arguments[:6], alpha, beta, operands, count)


def _gemm_batched(dtype, *arguments):
    alpha, a, lda, b, ldb, beta, c, ldc, count = arguments[6:]
    operands = _Matrices(a, lda), _Matrices(b, ldb), _Matrices(c, ldc)
    _gemm(dtype, arguments[:6], alpha, beta, operands, count, by_pointers=True)


def _gemm_ex(*arguments):
    alpha, a, code, lda, b, _, ldb, beta, c, _, ldc = arguments[6:17]
    _gemm_strided(DTYPE_CODES[code], *arguments[:6], alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)


def _gemm_strided_ex(*arguments):
    alpha, a, code, lda, step_a, b, _, ldb, step_b, beta, c, _, ldc, step_c, count = arguments[6:21]
    rest = a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count
    _gemm_strided(DTYPE_CODES[code], *arguments[:6], alpha, *rest)


def _rows_of_stored_values(handle, row_starts, stored, rows, out, index_base):
    def work():
        lengths = np.diff(view(row_starts, np.int32, (rows + 1,)))
        view(out, np.int32, (stored,))[...] = np.repeat(np.arange(rows), lengths)

    if stored:
        _check_on_current_card(row_starts, out)
        current_stream().enqueue(work)


def replace_shared_libraries():
    import cupy_backends.cuda.libs as libraries

    cublas = _Library("cublas")
    cublas.create = lambda: id(current_card())
    cublas.destroy = lambda handle: None
    cublas.getVersion = lambda handle: 130_000
    cublas.gemmEx = _gemm_ex
    cublas.gemmStridedBatchedEx = _gemm_strided_ex
    for letter, dtype in (("s", np.float32), ("d", np.float64)):
        setattr(cublas, f"{letter}gemmStridedBatched", partial(_gemm_strided, dtype))
        setattr(cublas, f"{letter}gemmBatched", partial(_gemm_batched, dtype))

    cusparse = _Library("cusparse")
    cusparse.create = cusparse.createMatDescr = lambda: 0
    cusparse.destroy = lambda handle: None
    cusparse.xcsr2coo = _rows_of_stored_values

    for library in (cublas, cusparse):
        sys.modules[f"{libraries.__name__}.{library.__name__}"] = library
        setattr(libraries, library.__name__, library)


def _queue_sort(work, *addresses):
    _check_on_current_card(*addresses)
    counts["sorts"] += 1
    current_stream().enqueue(work)


def _sort(dtype, address, keys, shape, descending=False):
    assert not descending
    _queue_sort(lambda: view(address, dtype, shape).sort(), address)


def _argsort(dtype, positions, address, keys, shape, descending=False):
    assert not descending

    def work():
        view(positions, np.int64, shape)[...] = view(address, dtype, shape).argsort(kind="stable")

    _queue_sort(work, positions, address)


def _lexsort(dtype, positions, address, keys, length):
    def work():
        view(positions, np.int64, (length,))[...] = np.lexsort(view(address, dtype, (keys, length)))

    _queue_sort(work, positions, address)


def _partition(array, kth, axis=-1):
    """CuPy's own kernel counts on the lanes of a warp moving in step, which fibres do not."""
    parted = array.copy(order="C")
    if parted.size:
        values = view(parted.data.ptr, parted.dtype, parted.shape)
        _queue_sort(lambda: values.partition(kth, axis), parted.data.ptr)
    return parted


def _by_scipy(convert):
    """Turn a function of a SciPy sparse matrix into one of CuPy's."""
    import cupy
    import cupyx.scipy.sparse

    def converted(matrix):
        if matrix.nnz:
            _check_on_current_card(matrix.data.data.ptr)
        result = convert(matrix.get())
        if isinstance(result, np.ndarray):
            return cupy.asarray(result)
        return getattr(cupyx.scipy.sparse, f"{result.format}_matrix")(result)

    return converted


def replace_cupy_functions():
    import cupy
    from cupyx import cusparse

    cupy.cuda.thrust.sort = _sort
    cupy.cuda.thrust.argsort = _argsort
    cupy.cuda.thrust.lexsort = _lexsort
    cupy.partition = _partition
    # CuPy falls back on this for a formula that it cannot trace. Our formulas must not need it.
    cupy._core.new_fusion.Fusion = None

    # The conversions between formats. Slicing is done by CuPy's own kernels.
    cusparse.check_availability = lambda name: name in SPARSE_CONVERSIONS
    cusparse.sparseToDense = _by_scipy(lambda matrix: matrix.toarray(order="F"))
    cusparse.csr2cscEx2 = cusparse.coo2csc = _by_scipy(lambda matrix: matrix.tocsc())
    cusparse.csc2csrEx2 = cusparse.coo2csr = _by_scipy(lambda matrix: matrix.tocsr())
    cusparse.coosort = lambda matrix, by="r": None  # SciPy needs no order
