"""Jobs in several predictors, each beside a neighbour search and a CSR product, or beside R.

python benchmarks/neighborhoods.py [job ...]              beside the peers, with and without numba
python benchmarks/neighborhoods.py --larger [job ...]     time and working memory at ten times the rows
python benchmarks/neighborhoods.py --options              what other options cost
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import gpusmooth as gs

NEIGHBORS = 30
TRUNCATE = 4
NEAREST = {"neighbors": NEIGHBORS, "degree": 0, "normalize": False}
R_SURFACE = """
data <- matrix(readBin("in", "double", {size}), {rows}); y <- data[, 1]; x <- data[, -1]
fit <- function() fitted(loess(y ~ x, span = 0.3, statistics = "none"))
writeBin(as.vector(fit()), "out")
cat(min(replicate(3, system.time(fit())[["elapsed"]])))
"""


class Job(NamedTuple):
    ours: Callable
    peer: Callable  # gives its result and its seconds
    goal: float | None = None


def by_tree(x, at, k):
    return KDTree(x).query(at, k, workers=-1)


def by_brute_force(x, at, k):
    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(x).kneighbors(at)


def nearest_means(search, x, y, at, k):
    distances, rows = search(x, at, k)
    weights = (1 - (distances / distances[:, -1:]) ** 3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(0, rows.size + 1, k)
    return csr_array((weights.ravel().astype(y.dtype), rows.ravel(), starts), (len(at), len(x))) @ y


def gaussian_means(x, y, sigma):
    tree = KDTree(x)
    pairs = tree.sparse_distance_matrix(tree, TRUNCATE * sigma, output_type="ndarray")
    weights = np.exp(-0.5 * (pairs["v"] / sigma) ** 2)
    weights /= np.bincount(pairs["i"], weights)[pairs["i"]]
    return csr_array((weights.astype(y.dtype), (pairs["i"], pairs["j"]))) @ y


def r_surface(x, y):
    with tempfile.TemporaryDirectory() as folder:
        np.column_stack([y, x]).T.tofile(Path(folder, "in"))
        Path(folder, "fit.R").write_text(R_SURFACE.format(size=x.size + y.size, rows=len(y)))
        seconds = subprocess.run(["Rscript", "fit.R"], cwd=folder, capture_output=True, check=True).stdout
        return np.fromfile(Path(folder, "out")), float(seconds)


def table(rows, features, predictors):
    """Even in a plane, like spots on a slide, and otherwise normal."""
    rng = np.random.default_rng(0)
    x = rng.random((rows, 2)) if predictors == 2 else rng.normal(size=(rows, predictors))
    return x, rng.random((rows, features), np.float32)


def nearest(rows, features, predictors, search, goal, size):
    x, y = table(size * rows, features, predictors)
    peer = partial(nearest_means, search, x, y, x, NEIGHBORS)
    return Job(partial(gs.loess, x, y, **NEAREST), partial(timed, peer), goal)


def gaussian(size):
    x, y = table(size * 100_000, 500, 2)
    sigma = len(x) ** -0.5
    ours = partial(gs.kernel_smooth, x, y, bandwidth=sigma, truncate=TRUNCATE)
    return Job(ours, partial(timed, partial(gaussian_means, x, y, sigma)), 3)


def surface(predictors, goal, size):
    x, noise = table(size * 40_000, 1, predictors)
    y = np.sin(5 * x[:, 0]) * x[:, 1] + noise[:, 0]
    return Job(partial(gs.loess, x, y, degree=2, surface="interpolate"), partial(r_surface, x, y), goal)


JOBS = {
    "spots": partial(nearest, 100_000, 500, 2, by_tree, 2),
    "gaussian": gaussian,
    "embedding": partial(nearest, 20_000, 500, 30, by_brute_force, 2),
    "volume": partial(nearest, 30_000, 40, 3, by_tree, None),
    "markers": partial(nearest, 7000, 90, 12, by_brute_force, None),
    "plane": partial(surface, 2, 2),
    "four": partial(surface, 4, None),
}


def beside_peers(names):
    print("| Job | Peer | Ours | Ratio | Without numba | Difference | Goal |\n|---|--:|--:|--:|--:|--:|--:|")
    for name in names:
        job = JOBS[name](1)
        ours, seconds = timed(job.ours)
        with gs.config(compiled=False):
            plain_seconds = timed(job.ours)[1]
        theirs, peer_seconds = job.peer()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 if ours.dtype == np.float32 else 1e-9)
        times = f"{duration(peer_seconds)} | {duration(seconds)} | {peer_seconds / seconds:.1f}×"
        rest = f"{duration(plain_seconds)} | {np.abs(ours - theirs).max():.0e} | {job.goal or ''}"
        print(f"| {name} | {times} | {rest} |", flush=True)


def larger(names):
    print("| Job | At 10× the rows | Working memory |\n|---|--:|--:|")
    for name in names:
        JOBS[name](1).ours()
        call = JOBS[name](10).ours
        tracemalloc.start()  # it would slow a short call, but not a long one
        start = time.perf_counter()
        size = call().nbytes
        seconds = time.perf_counter() - start
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = timed(call)[1] if seconds < 3 else seconds
        print(f"| {name} | {duration(seconds)} | {(peak - size) / 2**20:.0f} MiB |", flush=True)


def options():
    rng = np.random.default_rng(1)
    y = rng.random((10_000, 50))
    thin = csr_array(y * (rng.random(y.shape) < 0.02))
    gapped = np.where(rng.random(y.shape) < 0.1, np.nan, y)
    calls = {
        "Plain": lambda x: gs.loess(x, y, **NEAREST),
        "CSR, 2% stored": lambda x: gs.loess(x, thin, **NEAREST),
        "Degree 1, 60 neighbours": lambda x: gs.loess(x, y, **NEAREST | {"degree": 1, "neighbors": 60}),
        "3 robust passes": lambda x: gs.loess(x, y, iterations=3, **NEAREST),
        "Fit and band": lambda x: gs.fit_loess(x, y, **NEAREST).interval(),
        "Choice among 3 spans": lambda x: gs.select_span(x, y, spans=[0.002, 0.004, 0.008], degree=0),
        "10% missing at random": lambda x: gs.loess(x, gapped, **NEAREST),
    }
    print("| 10,000 × 50 | 2 predictors | 20 predictors |\n|---|--:|--:|")
    for name, call in calls.items():
        times = [timed(partial(call, table(len(y), 1, d)[0]), 0.5, 1)[1] for d in (2, 20)]
        print(f"| {name} | {' | '.join(map(duration, times))} |", flush=True)


if __name__ == "__main__":
    chosen = [name for name in sys.argv[1:] if not name.startswith("--")] or list(JOBS)
    if "--options" in sys.argv:
        options()
    elif "--larger" in sys.argv:
        larger(chosen)
    else:
        beside_peers(chosen)
