"""Inputs on which other smoothers crash or are silently wrong, on every engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpusmooth as gs

K = np.arange(20)
UNITS = [(1, 0), (0.1, 0), (0.1, 1000), (1e-150, 0), (-3e150, 0)]


def close(actual, expected, atol=1e-9):
    assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=0, atol=atol)


@pytest.mark.parametrize(("unit", "origin"), UNITS)
def test_more_ties_than_neighbours(engine, unit, origin):
    x, y = np.repeat([0, 1, 2], 4), np.add.outer([0, 10, 20], [1, 2, 3, 6]).ravel()
    rows, at = np.random.default_rng(0).permutation(12), np.array([0, 1, 2, 0.4, 0.5])
    fit = engine.call(gs.loess, x[rows] * unit + origin, y[rows], neighbors=4, at=at * unit + origin)
    close(fit, [3, 13, 23, 3, 8])


@pytest.mark.parametrize(("unit", "origin"), UNITS)
def test_fewer_distinct_x_than_terms(engine, unit, origin):
    x, at = np.repeat([1, 2, 3, 4], 5), np.array([1, 2, 1.25, 2.4])
    y = 10 + x + np.tile([-0.2, -0.1, 0, 0.1, 0.2], 4)
    close(engine.call(gs.loess, x * unit + origin, y, span=0.6, degree=2, at=at * unit + origin), 10 + at)


def test_ties_that_differ_by_rounding_identify_no_slope(engine):
    x = np.array([0.3, 0.1 + 0.2] * 3 + [5.0] * 6)
    close(engine.call(gs.loess, x, np.array([1.0, 2] * 6), neighbors=7, at=np.array([1.0])), 1.5)


def test_all_x_equal(engine):
    close(engine.call(gs.loess, np.zeros(20), K, degree=2, at=np.array([0.0, 7])), 9.5)


@pytest.mark.parametrize("second", [np.ones(20), 3.0 * K])
def test_constant_or_collinear_predictor(xp, second):
    y = np.sin(K)
    both = xp.call(gs.loess, np.column_stack([K, second]), y, span=0.6, degree=2)
    close(both, gs.loess(K, y, span=0.6, degree=2))


def test_zero_weights(engine):
    close(engine.call(gs.loess, K, 2 * K, weights=1.0 * ((K < 6) | (K > 13)), span=0.5), 2 * K)


@pytest.mark.parametrize("offset", [0, 0.1, 5, -1e6 - 0.1, 1e9])
@pytest.mark.parametrize("spike", [9, -9])
def test_median_residual_zero(engine, offset, spike):
    y = np.full((30, 2), float(offset))
    y[14] += spike
    close(engine.call(gs.loess, np.arange(30), y, iterations=3), offset, atol=1e-9 + 2e-16 * abs(offset))


def test_robustness_empties_a_window(engine):
    y = 100 + 0.01 * (-1.0) ** np.arange(30)
    y[14] = 109
    close(
        engine.call(gs.loess, np.arange(30), np.column_stack([y, y]), span=0.2, iterations=3), 100, atol=0.02
    )


@pytest.mark.parametrize("origin", [1_700_000_000, 1_700_000_000_000_000_001, -(2**63), 2**64 - 1000])
def test_timestamps_with_float32_values(engine, origin):
    x = np.array([origin + 10 * k for k in range(20)])
    fit = engine.call(gs.loess, x, (2 * K).astype(np.float32), span=0.5)
    assert fit.dtype == np.float32
    close(fit, 2 * K, atol=1e-5)


def test_dates_with_a_gap_and_targets_in_another_unit(engine):
    days = np.datetime64("2024-03-01") + K.astype("timedelta64[D]")
    x = days.astype("datetime64[ns]")
    x[4] = np.datetime64("NaT", "ns")
    close(engine.call(gs.loess, x, 2 * K, span=0.5, at=days[[0, 10]]), [0, 20])
    close(engine.call(gs.loess, x, 2 * K, span=0.5), np.where(K == 4, np.nan, 2 * K))


def test_masked_cell(engine):
    y = np.ma.masked_equal(np.where(K == 7, -999, 10), -999)
    fit = engine.call(gs.loess, K, y)
    assert not fit.mask.any()
    close(fit.data, 10)


def test_one_empty_feature(engine):
    y = np.column_stack([2.0 * K, np.full(20, np.nan), np.full(20, np.inf)])
    expected = np.where(np.isfinite(y), y, np.nan)
    close(engine.call(gs.loess, K, y, iterations=1), expected)
    close(engine.call(gs.loess, K, y, surface="interpolate"), expected)
    close(engine.call(gs.kernel_smooth, K, y, bandwidth=2, degree=1), expected)


def test_no_usable_row(engine):
    close(engine.call(gs.loess, np.full(20, np.nan), K, at=np.ones(2)), np.nan)
    close(engine.call(gs.loess, K, K, weights=np.zeros(20)), np.nan)


def test_thinned_features_use_the_rows_they_have(engine):
    y = np.full((20, 3), np.nan)
    y[5], y[9, 1:], y[[12, 17], 2] = 10, 18, [24, 34]
    fit = engine.call(gs.loess, K, y)
    close(fit[:, 0], 10)
    close(fit[[5, 7, 9], 1], [10, 14, 18])
    close(fit[:, 2], 2 * np.clip(K, 5, 17))
    close(engine.call(gs.loess, K, y, extrapolate="polynomial")[:, 2], 2 * K)


def test_unsorted_x(engine):
    x = np.array([3, 0, 4, 1, 5, 2])
    close(engine.call(gs.loess, x, 10 * x, span=1), 10 * x)


@pytest.mark.parametrize("degree", [0, 1])
def test_gaussian_far_from_the_data(engine, degree):
    x, y = np.array([0, 1, 2, 100, 101, 102]), np.array([5, 5, 5, 7, 7, 7])
    at = np.array([30, 45, 51, 1e6])
    close(engine.call(gs.kernel_smooth, x, y, bandwidth=1, degree=degree, at=at), [5, 5, 6, 7])


def test_gaussian_in_one_features_long_gap(engine):
    x = np.arange(101)
    y = np.column_stack([np.ones(101), np.where(x < 3, 5, np.where(x > 97, 7, np.nan))])
    close(engine.call(gs.kernel_smooth, x, y, bandwidth=1)[[30, 50, 70]], [[1, 5], [1, 6], [1, 7]])


def test_empty_compact_window(engine):
    at = np.array([5.0, 20, 50])
    close(engine.call(gs.kernel_smooth, K, K, bandwidth=1, kernel="tricube", at=at), [5, np.nan, np.nan])


def test_huge_bandwidth_gives_the_global_fit(engine):
    y = np.sin(K)
    close(engine.call(gs.kernel_smooth, K, y, bandwidth=1e200, degree=1), np.polyval(np.polyfit(K, y, 1), K))
