"""One small call of each kind. `put` moves its arrays to a library."""

import numpy as np
from numpy.testing import assert_allclose

import gpusmooth as gs

RNG = np.random.default_rng(0)
X = RNG.uniform(size=120)
COMPLETE = RNG.normal(size=(120, 300))
GAPPED = np.where(RNG.random(COMPLETE.shape) < 0.1, np.nan, COMPLETE)
OWN = RNG.uniform(size=COMPLETE.shape)
CALLS = {
    "shared": lambda put, **options: gs.loess(X, put(COMPLETE), **options),
    "robust": lambda put, **options: gs.loess(X, put(COMPLETE), iterations=1, **options),
    "missing": lambda put, **options: gs.loess(X, put(GAPPED[:, :60]), iterations=1, **options),
    "paired": lambda put, **options: gs.loess(
        put(OWN[:, :60]), put(GAPPED[:, :60]), at=put(OWN[:9, :60]), paired=True, **options
    ),
    "weighted": lambda put, **options: gs.kernel_smooth(
        X, put(GAPPED), bandwidth=0.2, weights=put(OWN), **options
    ),
    "middle axis": lambda put, **options: gs.loess(
        X, put(COMPLETE.T.reshape(20, 15, 120).swapaxes(1, 2).astype(np.float32)), axis=1, **options
    ),
    "grid": lambda put, **options: gs.gaussian_smooth(put(GAPPED), sigma=2, **options),
    "integer grid": lambda put, **options: gs.gaussian_smooth(
        put(np.tile(99 * OWN, 3).astype(np.uint8).T), sigma=2, mode="wrap", **options
    ),
}


def assert_as_on_the_cpu(name, result):
    expected = CALLS[name](np.asarray, device="cpu")
    assert result.dtype == expected.dtype
    assert_allclose(result, expected, rtol=0, atol=1e-9 if result.dtype == np.float64 else 1e-6)
