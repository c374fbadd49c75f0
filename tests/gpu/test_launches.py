"""A launch costs as much as millions of operations, so a job may take few. The imitation counts them."""

import numpy as np
import pytest

import gpusmooth as gs
from gpusmooth._config import use_engines

MOST_LAUNCHES = 300
# For each job: the engine that a card gives it at full size, its share of gaps, and its options.
JOBS = {
    "shared": ("cuda_products", 0.0, {}),
    "robust": ("shared_tiles", 0.0, {"iterations": 3}),
    "missing": ("cuda_loops", 0.1, {"iterations": 3}),
    "tall": ("compressed_shared", 0.0, {"degree": 2}),
    "long": ("cuda_compressed", 0.1, {"kernel": "gaussian"}),
    "paired": ("cuda_loops", 0.0, {"paired": True, "surface": "interpolate", "iterations": 3}),
}


@pytest.mark.parametrize("name", JOBS)
def test_launches_of_the_benchmark_jobs(cupy, imitation, name):
    engine, gaps, options = JOBS[name]
    rng = np.random.default_rng(0)
    x = rng.random((600, 3) if options.get("paired") else 600)
    y = cupy.asarray(np.where(rng.random((600, 3)) < gaps, np.nan, rng.normal(size=(600, 3))))
    imitation.counts.clear()
    with use_engines(engine):
        gs.loess(x, y, **options).get()
    assert 0 < imitation.counts["launches"] <= MOST_LAUNCHES
