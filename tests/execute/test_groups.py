"""Which engines a table's features go to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpusmooth as gs


@pytest.fixture
def taken(caplog):
    """The engines of the calls so far, each with its number of features."""
    caplog.set_level("DEBUG", "gpusmooth")
    return lambda: [record.args for record in caplog.records if "takes" in record.msg]


@pytest.mark.parametrize(
    ("rows", "features", "gaps", "compiled", "expected"),
    [
        (100, 1, False, "auto", "shared_tiles"),
        (100, 20, True, "auto", "own_tiles"),
        (1000, 25, False, "auto", "shared_tiles"),
        (500, 1000, False, "auto", "shared_tiles"),
        (20_000, 64, False, "auto", "compressed_shared"),
        (100, 2000, True, "auto", "numba_loops"),
        (500, 200, True, "auto", "numba_columns"),
        (500, 200, True, False, "own_tiles"),
        (100, 1, False, True, "numba_loops"),
        (50_000, 1, False, "auto", "numba_loops"),
        (50_000, 1, False, False, "running_sums"),
    ],
)
def test_one_predictor(taken, rows, features, gaps, compiled, expected):
    rng = np.random.default_rng(7)
    y = np.where(rng.random((rows, features)) < 0.1 * gaps, np.nan, 1.0)
    with gs.config(compiled=compiled):
        assert_allclose(gs.loess(rng.random(rows), y), 1)
    assert taken()[-1] == (expected, features)


def test_features_with_the_same_gaps_share_a_geometry(taken):
    y = np.ones((300, 900))
    y[:9, :400] = y[[20, 30], [500, 501]] = np.nan
    with gs.config(compiled=False):
        gs.loess(np.arange(300), y, iterations=1)
    assert taken() == [("shared_tiles", 498), ("shared_tiles", 400), ("own_tiles", 2)]


def test_a_sparse_table_stays_sparse_unless_its_fit_is_not_linear(taken):
    y = sparse.csr_array(np.random.default_rng(0).random((2000, 300)) < 0.01)
    gs.loess(np.arange(2000), y, at=np.arange(0, 2000, 20))
    assert taken() == [("sparse_products", 300)]
    gs.loess(np.arange(200), y[:200], iterations=1)
    assert taken()[1][0] == "shared_tiles"


def test_a_loop_over_short_series_comes_to_repay_numba(taken):
    x = np.arange(8000.0)
    for _ in range(40):
        gs.loess(x, x)
    assert taken()[0][0] != "numba_loops"
    assert taken()[-1][0] == "numba_loops"


def test_short_series_take_numba_once_a_long_one_has_waited_for_it(taken):
    for rows, degree in ((50_000, 1), (3000, 1), (3000, 0)):
        gs.loess(np.arange(rows), np.ones(rows), degree=degree)
    assert [name == "numba_loops" for name, _ in taken()] == [True, True, False]
