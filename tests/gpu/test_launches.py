"""A launch costs as much as millions of operations, so a job may take few. The imitation counts them."""

from functools import partial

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


OTHER_JOBS = {
    "select_span": (gs.select_span, lambda rng: (rng.random(300), rng.normal(size=(300, 3)))),
    "test": (
        lambda x, y: gs.fit_loess(x, y).test(),
        lambda rng: (rng.random(300), rng.normal(size=(300, 3))),
    ),
    "counts": (
        partial(gs.loess, family="poisson", at=np.linspace(0, 1, 20)),
        lambda rng: (rng.random(400), rng.poisson(20, (400, 3))),
    ),
    "embedding": (
        partial(gs.loess, neighbors=30, degree=0),
        lambda rng: (rng.random((200, 30)), rng.random((200, 3))),
    ),
    "plane": (
        partial(gs.loess, degree=2, surface="interpolate"),
        lambda rng: (rng.random((600, 2)), rng.random(600)),
    ),
    "cyclic": (gs.normalize_cyclic, lambda rng: (rng.normal(8, 2, (600, 1)) + rng.normal(0, 0.2, (600, 4)),)),
}


@pytest.mark.parametrize("name", OTHER_JOBS)
def test_launches_of_the_other_jobs(cupy, imitation, name):
    function, make = OTHER_JOBS[name]
    arrays = [cupy.asarray(array) for array in make(np.random.default_rng(0))]
    gs.which_device()  # the self-test
    imitation.counts.clear()
    with use_engines(*["sparse_neighborhoods"] * (name == "embedding")):
        function(*arrays)
    assert 0 < imitation.counts["launches"] <= MOST_LAUNCHES
