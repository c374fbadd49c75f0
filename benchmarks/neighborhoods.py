"""Narrow windows in several predictors, beside a neighbour search and a CSR product.

python benchmarks/neighborhoods.py
"""

from functools import partial

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import gpusmooth as gs

NEIGHBORS = 30
GOAL = 2


def by_tree(x):
    return KDTree(x).query(x, NEIGHBORS, workers=-1)


def by_brute_force(x):
    return NearestNeighbors(n_neighbors=NEIGHBORS, algorithm="brute").fit(x).kneighbors(x)


def peer(search, x, y):
    distances, rows = search(x)
    weights = (1 - (distances / distances[:, -1:]) ** 3) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(0, rows.size + 1, NEIGHBORS)
    return csr_array((weights.ravel().astype(y.dtype), rows.ravel(), starts), (len(x), len(x))) @ y


def main():
    print(f"| Rows × features | Predictors | Time | Peer | Ratio (goal {GOAL}×) |\n|---|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for rows, features, predictors, search in (
        (100_000, 500, 2, by_tree),
        (30_000, 40, 3, by_tree),
        (20_000, 500, 30, by_brute_force),
        (7000, 90, 12, by_brute_force),
    ):
        x, y = rng.normal(size=(rows, predictors)), rng.random((rows, features), np.float32)
        ours, seconds = timed(partial(gs.loess, x, y, neighbors=NEIGHBORS, degree=0, normalize=False))
        theirs, peer_seconds = timed(partial(peer, search, x, y))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
        times = f"{duration(seconds)} | {duration(peer_seconds)} | {peer_seconds / seconds:.1f}×"
        print(f"| {rows:,} × {features:,} | {predictors} | {times} |", flush=True)


if __name__ == "__main__":
    main()
