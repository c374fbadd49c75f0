"""Sparse matrices give the result of their dense form, without taking that form."""

import tracemalloc
from functools import partial
from typing import get_args

import numpy as np
import pytest
from conftest import library
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._config import use_engines
from gpusmooth._data.sparse import SparseColumns
from gpusmooth._grid.band import Mode

RNG = np.random.default_rng(0)
X = RNG.random(120)
COUNTS = RNG.poisson(0.4, (120, 30)).astype(float)
GAPPED = np.where(RNG.random(COUNTS.shape) < 0.005, np.nan, COUNTS)
AT = np.array([0.9, -0.1, np.nan, 0.3, 0.5])
CALLS = {
    "plain": lambda y, **options: gs.loess(X, y, **options),
    "targets": lambda y, **options: gs.loess(X, y, at=AT, degree=2, extrapolate="nan", **options),
    "absent rows": lambda y, **options: gs.loess(
        np.where(X < 0.1, np.nan, X), y, weights=X // 0.2 % 3, **options
    ),
    "robust": lambda y, **options: gs.loess(X, y, iterations=1, span=0.8, **options),
    "spans": lambda y, **options: gs.loess(X, y, span=np.tile([0.3, 0.5], 15), **options),
    "blended": lambda y, **options: gs.loess(X, y, surface="interpolate", **options),
    "two predictors": lambda y, **options: gs.loess(np.column_stack([X, np.sin(40 * X)]), y, **options),
    "kernel": lambda y, **options: gs.kernel_smooth(X, y, at=AT, bandwidth=0.05, kernel="tricube", **options),
}


def random_matrix(rng, shape, density):
    return sparse.coo_array(rng.random(shape) * (rng.random(shape) < density))


@pytest.fixture(params=["product", "blocks", "cupy"])
def stored(request):
    """Turn a SciPy matrix into the library's own, in the same format."""
    if request.param != "cupy":
        with use_engines(*["sparse_products"] * (request.param == "product"), "shared_tiles"):
            yield lambda matrix: matrix
        return
    card = library("cupy").device
    import cupyx.scipy.sparse

    def on_card(matrix):
        with card:
            return getattr(cupyx.scipy.sparse, f"{matrix.format}_matrix")(matrix)

    yield on_card


def assert_dense_result(result, matrix, expected, tolerance=1e-10):
    stored_values = np.empty(0) if sparse.issparse(matrix) else matrix.data
    assert (type(result), result.device) == (type(stored_values), stored_values.device)
    assert result.dtype == expected.dtype
    assert_allclose(to_host(result), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("values", [COUNTS, GAPPED], ids=["complete", "gaps"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_the_dense_result(stored, form, values, call):
    matrix, expected = stored(form(values)), call(values)
    assert_dense_result(call(matrix), matrix, expected)
    assert_dense_result(call(stored(form(values).T), axis=1), matrix, expected.T)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("stored", ["product"], indirect=True)
def test_random_linear_fits_in_many_blocks(stored, seed):
    rng = np.random.default_rng(seed)
    matrix = random_matrix(rng, (400, 900), [0.002, 0.03, 0.5][seed % 3])
    matrix.data[rng.integers(matrix.nnz, size=seed % 4)] = rng.choice([np.nan, np.inf])
    matrix = matrix.asformat(["csr", "csc"][seed % 2])
    x = rng.random((400, rng.integers(1, 3))).round(2)
    options = {
        "at": rng.uniform(-0.2, 1.2, (rng.choice([5, 150]), x.shape[1])),
        "weights": rng.poisson(2, 400),
    }
    for smooth in partial(gs.loess, span=0.2), partial(gs.kernel_smooth, bandwidth=0.1, kernel="uniform"):
        with gs.config(memory=2**20 if seed < 8 else 2**28):
            fit = smooth(x, matrix, **options)
        assert_allclose(fit, smooth(x, matrix.toarray(), **options), rtol=0, atol=1e-10)


def test_a_linear_fit_takes_time_for_stored_values_only(monkeypatch):
    monkeypatch.delattr(SparseColumns, "_dense")
    matrix = sparse.coo_array(([1e5], ([7], [3])), (100_000, 100_000))
    fit = gs.loess(np.arange(100_000), matrix, at=[0], span=2, degree=0, kernel="uniform", device="cpu")
    assert_allclose(fit[0], np.arange(100_000) == 3)


def test_float32_stays_float32(stored):
    matrix = stored(sparse.csr_array(COUNTS.astype(np.float32)))
    assert_dense_result(gs.loess(X, matrix), matrix, gs.loess(X, COUNTS).astype(np.float32), 1e-6)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.lil_array, sparse.dok_matrix, sparse.bsr_array])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
@pytest.mark.parametrize("stored", ["product", "blocks"], indirect=True)
def test_integers_in_any_format(stored, form, dtype):
    values = COUNTS.astype(dtype)
    assert_allclose(gs.loess(X, form(values)), gs.loess(X, values), atol=1e-12)


def test_one_dimension_and_no_entries():
    assert_allclose(gs.loess(X, sparse.coo_array(COUNTS[:, 0])), gs.loess(X, COUNTS[:, 0]))
    assert_array_equal(gs.loess(X, sparse.csr_array((120, 3))), np.zeros((120, 3)))
    assert gs.loess(X, sparse.csr_array((120, 0))).shape == (120, 0)


@pytest.mark.parametrize("name", ["plain", "robust"])
@pytest.mark.parametrize("stored", ["product"], indirect=True)
def test_unsorted_and_repeated_entries_are_left_as_they_are(stored, name):
    indices, data = RNG.integers(0, 30, 1200), RNG.random(1200)
    matrix = sparse.csr_array((data.copy(), indices.copy(), np.arange(0, 1201, 10)), (120, 30))
    assert_allclose(CALLS[name](matrix), CALLS[name](matrix.toarray()), atol=1e-12)
    assert_array_equal(matrix.indices, indices)
    assert_array_equal(matrix.data, data)


def test_sparse_weights_leave_the_zeros_out(stored):
    matrix = stored(sparse.csr_array(COUNTS))
    expected = gs.loess(X, np.where(COUNTS > 0, COUNTS, np.nan), span=0.6)
    assert_dense_result(
        gs.loess(X, matrix, weights=stored(sparse.csr_array(COUNTS).sign()), span=0.6), matrix, expected
    )


@pytest.mark.parametrize("mode", get_args(Mode))
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
def test_grids_in_slabs(stored, form, mode):
    values = np.tile(GAPPED, (2, 6))
    matrix = stored(form(values))
    with gs.config(memory=2**20):
        result = gs.gaussian_smooth(matrix, sigma=(2, 1), mode=mode)
    assert_dense_result(result, matrix, gs.gaussian_smooth(values, sigma=(2, 1), mode=mode))


@pytest.mark.parametrize("iterations", [0, 1])
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_neither_the_dense_form_nor_a_copy_is_made(form, iterations):
    budget = 2 * 2**20
    matrix = random_matrix(np.random.default_rng(0), (120, 8000), 0.3).asformat(form)
    assert matrix.data.nbytes > budget
    with gs.config(memory=budget):
        expected = gs.loess(X, matrix.toarray(), at=AT, iterations=iterations)
        tracemalloc.start()
        result = gs.loess(X, matrix, at=AT, iterations=iterations)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak - result.nbytes < budget
    assert_allclose(result, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("x", "y", "error", "message"),
    [
        (X, sparse.csr_array(COUNTS * 1j), TypeError, "y must hold real numbers"),
        (sparse.csr_array((120, 10**9)), X, ValueError, "at most 64 predictors"),
    ],
)
def test_bad_matrices(x, y, error, message):
    with pytest.raises(error, match=message):
        gs.loess(x, y)


def test_three_dimensions_are_refused():
    pytest.importorskip("scipy", "1.15", "SciPy's sparse arrays have three dimensions from 1.15 on")
    with pytest.raises(ValueError, match="one or two dimensions"):
        gs.loess(X, sparse.coo_array(np.ones((120, 2, 2))))


@pytest.mark.parametrize("decimals", [12, 3])
def test_the_band_of_a_long_table_needs_no_dense_block(monkeypatch, decimals):
    rng = np.random.default_rng(0)
    x, weights = np.round(np.sort(rng.random(10_500)), decimals), rng.uniform(0.5, 2, 10_500)
    y = rng.poisson(0.2 * x[:, None], (10_500, 4)).astype(float)
    y[1:, 1] += y[:-1, 1]  # serial noise
    y[:, 2] = 0
    at, read = np.linspace(0, 1, 9), []
    with_dense_columns = np.column_stack([y, 1e6 + y[:, 0], np.where(x < 0.1, np.nan, y[:, 0])])
    expected = np.array(gs.fit_loess(x, with_dense_columns, weights=weights).interval(at))
    with use_engines("sparse_products"):
        fit, mixed = (
            gs.fit_loess(x, sparse.csr_array(table), weights=weights) for table in (y, with_dense_columns)
        )
        assert_allclose(mixed.interval(at), expected, rtol=0, atol=1e-8)
        monkeypatch.setattr("gpusmooth._data.sparse.SparseColumns.read", lambda *arguments: read.append(1))
        assert_allclose(fit.interval(at), expected[..., :4], rtol=0, atol=1e-10)
    assert not read
