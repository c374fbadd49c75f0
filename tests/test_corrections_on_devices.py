"""The batch corrections on a device that is not the host: waits, and tables that are sent there."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from conftest import library
from drift_tables import simulate
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.place import Place
from gpusmooth._config import settings
from gpusmooth._scale.excerpt import MOST_CELLS

Y, *SEQUENCE = simulate(features=200, batches=2, qcs=8, every=2)
EXPRESSION = np.log(Y.T[:, :3])
CALLS = {
    "drift": (Y, lambda y, **options: gs.correct_drift(y, *SEQUENCE, **options).corrected),
    "drift, denoised": (Y, lambda y: gs.correct_drift(y, *SEQUENCE, denoise=True).corrected),
    "drift, no QCs": (Y, lambda y: gs.correct_drift(y, SEQUENCE[0], None, protect=SEQUENCE[1]).corrected),
    "fast": (EXPRESSION, partial(gs.normalize_cyclic, cycles=1, iterations=1)),
    "pairs": (EXPRESSION, partial(gs.normalize_cyclic, cycles=1, iterations=1, method="pairs")),
    "affy": (EXPRESSION, partial(gs.normalize_cyclic, cycles=1, iterations=1, method="affy")),
}
pytestmark = [pytest.mark.parametrize("far", ["strict", "cupy"]), pytest.mark.parametrize("name", CALLS)]


def test_waits_are_few_and_small_however_many_blocks(copied, far, name):
    (y, call), far = CALLS[name], library(far)
    with gs.config(memory=2**20):
        result = call(far.asarray(y))
    assert 1 <= len(copied) <= 8
    assert max(copied) <= MOST_CELLS
    assert_allclose(to_host(result), call(y), rtol=1e-9)


@pytest.mark.parametrize("memory", [2**20, 2**30])
def test_host_tables_go_through_and_come_back(monkeypatch, far, name, memory):
    (y, call), far = CALLS[name], library(far)
    y = (
        y if name.startswith("drift") else np.tile(y, (60, 1))
    )  # too large to stay there within the smaller memory
    expected = call(y)

    @contextmanager
    def elsewhere(*_):
        with np.errstate(all="ignore"):
            yield Place(far.namespace, far.device, settings.get().memory)

    for module in ("_correct_drift", "_normalize_cyclic"):
        monkeypatch.setattr(f"gpusmooth.{module}.place_for", elsewhere)
    with gs.config(memory=memory):
        result = call(y)
    assert type(result) is np.ndarray
    assert_allclose(result, expected, rtol=1e-9)
