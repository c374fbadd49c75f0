"""A fused formula gives what it gives in NumPy, in one launch."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpusmooth._backend import fusion
from gpusmooth._backend.arrays import namespace, to_host, totals_from_both_ends


class Pair(NamedTuple):
    low: np.ndarray
    high: np.ndarray


@fusion.elementwise
def widened(pair, margins, squared):
    margin = sum(margins)
    margin = margin * margin if squared else namespace(margin).abs(margin)
    return Pair(pair.low - margin, pair.high + margin)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("count", [2, fusion.MOST_INPUTS])
def test_sequences_floats_and_flags(cupy, squared, count):
    low, high, *margins = np.random.default_rng(0).normal(size=(2 + count, 4, 3))
    for constant in (0.5, -2.0):  # a float is an input, so the second must not get the kernel of the first
        found = widened(
            Pair(cupy.asarray(low), cupy.asarray(high)), [*map(cupy.asarray, margins), constant], squared
        )
        margin = np.abs(np.sum(margins, axis=0) + constant) ** (1 + squared)
        assert_allclose([to_host(found.low), to_host(found.high)], [low - margin, high + margin])


def test_one_launch(cupy, imitation):
    values = cupy.asarray(np.ones((4, 3)))
    imitation.counts.clear()
    fusion.stack(widened(Pair(values, values), [values, 1.0], True))
    assert imitation.counts["launches"] == 2


@pytest.mark.usefixtures("imitation")
def test_the_imitation_refuses_a_sum_that_a_card_would_give_to_cub(cupy, monkeypatch):
    @fusion.elementwise
    def squares(x):
        return namespace(x).sum(x * x, axis=0)

    errors = []
    # CuPy 14.0 only reports an error from within a reduction, and goes on.
    monkeypatch.setattr("sys.unraisablehook", lambda report: errors.append(report.exc_value))
    try:
        squares(cupy.ones((4, 1)))
    except RuntimeError as error:
        errors.append(error)
    assert "CUB" in str(errors[0])


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_stacking_broadcasts(cupy, axis):
    arrays = np.arange(6.0).reshape(2, 3), np.arange(3.0)[None, :]
    found = fusion.stack([cupy.asarray(array) for array in arrays], axis)
    assert_array_equal(to_host(found), np.stack(np.broadcast_arrays(*arrays), axis))


@pytest.mark.parametrize("columns", [3, 2500])
def test_totals_from_both_ends(cupy, columns):
    terms = np.random.default_rng(0).random((7, columns))
    heads, tails = cupy.asarray(terms), cupy.asarray(np.empty_like(terms))
    totals_from_both_ends(heads, tails)
    assert_allclose(to_host(heads), terms.cumsum(axis=0))
    assert_allclose(to_host(tails), terms[::-1].cumsum(axis=0)[::-1])


def test_floats_keep_their_digits_with_one_another(cupy):
    @fusion.elementwise
    def scaled(x, factor):
        return (0.01 * factor) * x

    assert_allclose(scaled(cupy.ones(3), 1e-7).get(), 1e-9, rtol=1e-14)
