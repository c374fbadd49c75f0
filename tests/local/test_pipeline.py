"""Each stage of the method, on an example small enough to check by hand."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend.median import median
from gpusmooth._local import pipeline
from gpusmooth._local.geometry import Geometry, Tile, without_absent_rows
from gpusmooth._local.kernels import KERNELS, kernel_weights
from gpusmooth._local.ldl import LDL
from gpusmooth._local.method import Method
from gpusmooth._local.neighbors import SortedSearch
from gpusmooth._local.pipeline import TopK, distance_matrix, local_regression, robustness_weights
from gpusmooth._local.smoother import Block

X = np.array([[0.0, 1, 2, 4, 8]])
WHOLE = Tile.whole()


def four_nearest(at, kernel="triangular", degree=0):
    method = Method(KERNELS[kernel], degree, predictors=1, neighbors=4)
    return Geometry.of(method, (X,), np.ones(1))._replace(at=(np.array([at], float),))


def test_distances_in_one_and_two_predictors():
    assert distance_matrix((X,), (np.array([[1.0]]),)).tolist() == [[[1, 0, 1, 3, 7]]]
    x, at = (np.array([[3.0, 0]]), np.array([[4.0, 1]])), (np.zeros((1, 1)),) * 2
    assert distance_matrix(x, at).tolist() == [[[5, 1]]]


@pytest.mark.parametrize("search", [TopK, SortedSearch])
def test_the_bandwidth_is_the_distance_to_the_fourth_nearest_row(search):
    geometry = four_nearest([1, 7.5])
    windows = search(geometry).windows(WHOLE, distance_matrix(geometry.x, geometry.at))
    assert_allclose(1 / windows.scale, [[3, 6.5]])
    assert_allclose(windows.nearest, [[0, 0.5]])


@pytest.mark.parametrize("kernel", ["tricube", "uniform", "gaussian"])
@pytest.mark.parametrize("seed", range(5))
def test_the_sorted_search_is_top_k_with_ties_and_gaps(kernel, seed):
    rng = np.random.default_rng(seed)
    x, present = np.sort(rng.integers(0, 25, (3, 40)) * 0.1), rng.random((3, 40)) < [[1], [0.7], [0.2]]
    method = Method(KERNELS[kernel], 1, 1, bandwidth=None if seed else (0.3,))
    geometry = without_absent_rows(
        method, (x,), rng.uniform(0.2, 1.2, 3), None, present, present.sum(axis=1)
    )[0]
    geometry = geometry._replace(at=(np.sort(rng.uniform(-1, 4, (3, 30))),))
    distances = distance_matrix(geometry.x, geometry.at)
    with np.errstate(all="ignore"):
        assert_array_equal(*(search(geometry).windows(WHOLE, distances) for search in (TopK, SortedSearch)))


def test_kernel_weights():
    geometry = four_nearest([1])
    distances = distance_matrix(geometry.x, geometry.at)
    windows = TopK(geometry).windows(WHOLE, distances).as_columns()
    assert_allclose(kernel_weights(KERNELS["triangular"], distances, windows), [[[2 / 3, 1, 2 / 3, 0, 0]]])


def test_least_squares_gives_a_weighted_mean_or_a_line():
    mean, line = (
        local_regression(g, TopK(g), WHOLE) for g in (four_nearest([1]), four_nearest([0.5], degree=1))
    )
    assert_allclose(mean.fit(None).values, [[[2 / 7, 3 / 7, 2 / 7, 0, 0]]])
    assert_allclose(mean.fit(None, leverage=True).leverage, 3 / 7)
    assert_allclose(line.fit(3 + 2 * X[..., None], slopes=True)[:2], [[[[4]]], [[[2]]]])


def test_a_term_that_two_distinct_x_cannot_identify_is_dropped():
    x = np.array([[0.0, 0, 1, 1]])
    geometry = Geometry.of(Method(KERNELS["uniform"], 2, 1), (x,), np.ones(1))._replace(at=(x[:, :1] + 3,))
    regression = local_regression(geometry, TopK(geometry), WHOLE)
    with np.errstate(all="ignore"):
        assert [kept.item() for kept in regression.basis().kept] == [True, False]
        assert_allclose(regression.fit(x[..., None]).values, 3)


def test_small_systems():
    gram = LDL([np.array([4.0, 1]), np.array([2.0, 1]), np.array([3.0, 1])], terms=2)
    assert gram.sound().tolist() == [True, False]
    with np.errstate(all="ignore"):
        assert_allclose(np.array(gram.solve([np.array([8.0, 1]), np.array([8.0, 1])]))[:, 0], [1, 2])


def test_the_robust_loop_refits_with_bisquare_weights():
    seen = []

    def sizes(weights):
        seen.append(weights)
        return np.array([[0.0, 1, 1, 3, 60]])

    weights = robustness_weights(sizes, lambda s: (median(s), s.mean(axis=1)), rounding=0.0, iterations=2)
    assert_allclose(weights, [[1, (35 / 36) ** 2, (35 / 36) ** 2, (3 / 4) ** 2, 0]])
    assert seen[0] is None
    assert_array_equal(seen[1], weights)


def test_absent_rows_move_to_the_end_as_padding():
    present = np.array([[True, False, True, True, False], [False, True, False, True, False]])
    method, x = four_nearest([0]).method, np.repeat(X, 2, axis=0)
    geometry, origins = without_absent_rows(method, (x,), np.ones(2), None, present, np.array([3, 2]))
    assert geometry.x[0].tolist() == [[0, 2, 4], [1, 4, 4]]
    assert geometry.weights.tolist() == [[1, 1, 1], [1, 1, 0]]
    assert origins.tolist() == [[0, 2, 3], [1, 3, 3]]


def test_the_offset_is_the_value_in_range_closest_to_zero():
    assert Block(np.array([[[5.0, -3, -1], [7, -2, 2]]]), 0.0).remove_offset().offset.tolist() == [
        [[5, -2, 0]]
    ]


def test_loess_runs_the_pipeline_at_most_fifteen_frames_deep():
    x, stacks = np.random.default_rng(0).random(100), []

    def note(frame, event, _):
        stack = []
        while frame is not None:
            if frame.f_globals.get("__name__", "").startswith("gpusmooth"):
                stack.append(frame.f_code)
            frame = frame.f_back
        stacks.append(stack)

    gs.loess(x, x)  # a first call also fills caches
    sys.setprofile(note)
    try:
        gs.loess(x, x)
    finally:
        sys.setprofile(None)
    assert any(pipeline.local_regression.__code__ in stack for stack in stacks)
    assert max(map(len, stacks)) <= 15
