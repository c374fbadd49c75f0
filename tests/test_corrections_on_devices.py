"""The batch corrections on a device that is not the host: waits, and tables that are sent there."""

from functools import partial

import numpy as np
import pytest
from conftest import library
from drift_tables import simulate
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

Y, *SEQUENCE = simulate(features=200, batches=2, qcs=8, every=2)
EXPRESSION = np.log(Y.T[:, :3])
CALLS = {
    "drift": (Y, lambda y, **options: gs.correct_drift(y, *SEQUENCE, **options).corrected),
    "fast": (EXPRESSION, partial(gs.normalize_cyclic, cycles=1, iterations=1)),
    "pairs": (EXPRESSION, partial(gs.normalize_cyclic, cycles=1, iterations=1, method="pairs")),
    "affy": (EXPRESSION, partial(gs.normalize_cyclic, cycles=1, iterations=1, method="affy")),
}
pytestmark = pytest.mark.parametrize("name", CALLS)


@pytest.mark.parametrize("far", ["strict", "cupy"])
def test_waits_are_few_and_small_however_many_blocks(copied, far, name):
    (y, call), far = CALLS[name], library(far)
    with gs.config(memory=2**20):
        result = call(far.asarray(y))
    assert 1 <= len(copied) <= 4
    assert max(copied) <= max(2 * y.shape[1], 6)  # two numbers for each feature, or the summary of a survey
    assert_allclose(to_host(result), call(y), rtol=1e-9)


@pytest.mark.parametrize("memory", [2**20, 2**30])
def test_host_tables_go_through_and_come_back(cupy, name, memory):
    y, call = CALLS[name]
    y = y if name == "drift" else np.tile(y, (60, 1))  # too large to stay there within the smaller memory
    with gs.config(memory=memory):
        result = call(y, device=f"cuda:{library('cupy').device.id}")
    assert type(result) is np.ndarray
    assert_allclose(result, call(y), rtol=1e-9)
