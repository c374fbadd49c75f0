"""The batch corrections on a device that is not the host: waits, and tables that are sent there."""

from functools import partial

import numpy as np
import pytest
from conftest import library
from drift_tables import simulate
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._scale.excerpt import MOST_CELLS

Y, *SEQUENCE = simulate(features=200, batches=2, qcs=8, every=2)
EXPRESSION = np.log(Y.T[:, :3])
CALLS = {
    "drift": (Y, lambda y, **options: gs.correct_drift(y, *SEQUENCE, **options).corrected),
    "drift, denoised": (
        Y,
        lambda y, **options: gs.correct_drift(y, *SEQUENCE, denoise=True, **options).corrected,
    ),
    "drift, no QCs": (
        Y,
        lambda y, **options: gs.correct_drift(y, SEQUENCE[0], None, protect=SEQUENCE[1], **options).corrected,
    ),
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
    assert 1 <= len(copied) <= 8
    assert max(copied) <= MOST_CELLS
    assert_allclose(to_host(result), call(y), rtol=1e-9)


@pytest.mark.parametrize("memory", [2**20, 2**30])
def test_host_tables_go_through_and_come_back(cupy, name, memory):
    y, call = CALLS[name]
    if not name.startswith("drift"):
        y = np.tile(y, (60, 1))  # too large to stay there within the smaller memory
    with gs.config(memory=memory):
        result = call(y, device=f"cuda:{library('cupy').device.id}")
    assert type(result) is np.ndarray
    assert_allclose(result, call(y), rtol=1e-9)
