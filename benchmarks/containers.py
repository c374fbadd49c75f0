"""Time labelled, sparse and lazy data against plain arrays.

python benchmarks/containers.py [overhead] [sparse] [zarr]
"""

import argparse
import logging
import tempfile
import time
import tracemalloc
from functools import partial

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client, LocalCluster
from scipy import sparse

import gpusmooth as gs

RNG = np.random.default_rng(0)
MIB = 2**20


def jobs(rows):
    x = RNG.random(rows)
    return {
        "plain": partial(gs.loess, x),
        "robust": partial(gs.loess, x, iterations=3),
        "Gaussian": partial(gs.gaussian_smooth, sigma=5),
    }


def computed(smooth, y):
    result = smooth(y)
    return result.persist() if isinstance(result, da.Array) else result


def overhead(rows=1000, features=10_000):
    """Each container beside an array with the same values and layout. The goal is under 10%."""
    y = np.where(RNG.random((rows, features)) < 0.05, RNG.random((rows, features)), 0)
    by_columns = np.asfortranarray(y)
    containers = {
        "DataFrame": (by_columns, pd.DataFrame(by_columns, copy=False)),
        "DataFrame of separate columns": (
            by_columns,
            pd.DataFrame(dict(enumerate(by_columns.T)), copy=False),
        ),
        "DataFrame, nullable": (by_columns, pd.DataFrame(by_columns, dtype="Float64")),
        "DataArray": (y, xr.DataArray(y, {"sample": range(rows), "feature": range(features)})),
        "CSR, 5% stored": (y, sparse.csr_array(y)),
        "Dask, 4 chunks": (y, da.from_array(y, (-1, features // 4)).map_blocks(np.copy).persist()),
    }
    columns = []
    for smooth in jobs(rows).values():
        # Rounds of all containers in turn, so that a slow spell of the machine hits them alike.
        arrays = {id(array): array for pair in containers.values() for array in pair}
        best = dict.fromkeys(arrays, np.inf)
        for _ in range(2):
            for key, array in arrays.items():
                best[key] = min(best[key], timed(partial(computed, smooth, array), 0.4, 2)[1])
        changes = (best[id(held)] / best[id(plain)] - 1 for plain, held in containers.values())
        columns.append([duration(best[id(y)]), *(f"{change:+.0%}" for change in changes)])
    print(f"| {rows:,} × {features:,} | {' | '.join(jobs(rows))} |\n|---|--:|--:|--:|")
    for name, *cells in zip(["NumPy", *containers], *columns, strict=True):
        print(f"| {name} | {' | '.join(cells)} |")


def single_cells(cells=50_000, genes=20_000):
    """Counts at 5% density, onto 200 points of pseudotime."""
    parts = (RNG.random((1000, genes), np.float32) < 0.05 for _ in range(cells // 1000))
    counts = sparse.vstack([sparse.csr_array(part, dtype=np.float32) for part in parts])
    smooth = partial(gs.loess, RNG.random(cells), at=np.linspace(0, 1, 200))
    print("| Format | Time | Working memory |\n|---|--:|--:|")
    for matrix in counts, counts.tocsc():
        _, seconds = timed(partial(smooth, matrix))
        tracemalloc.start()
        result = smooth(matrix)
        working = tracemalloc.get_traced_memory()[1] - result.nbytes
        tracemalloc.stop()
        print(f"| {matrix.format.upper()} | {duration(seconds)} | {working / MIB:.0f} MiB |")


def zarr(rows=2000, features=160_000, chunk=4000, limit=768 * MIB):
    """Zarr to Zarr through two workers, whose memory together is less than the table."""
    some, in_memory = RNG.normal(size=(rows, 2 * chunk)), {}
    smoothers = {name: smooth for name, smooth in jobs(rows).items() if name != "Gaussian"}
    for name, smooth in smoothers.items():
        in_memory[name] = timed(partial(smooth, some))[1] / some.shape[1]
    print(f"A table of {8 * rows * features / MIB:,.0f} MiB, and two workers of {limit / MIB:.0f} MiB each")
    print("| Job | In memory | Zarr to Zarr | Ratio | Goal | Copying alone |\n|---|--:|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=folder,
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster),
    ):

        def store(array, name):
            start = time.perf_counter()
            array.to_zarr(f"{folder}/{name}", compressors=None)
            return (time.perf_counter() - start) / features

        store(da.random.default_rng(0).normal(size=(rows, features), chunks=(-1, chunk)), "table")
        table = da.from_zarr(f"{folder}/table")
        copying = store(table.map_blocks(np.asarray), "copy")
        for name, smooth in smoothers.items():
            smooth(table[:, : 2 * chunk]).compute()  # the workers import gpusmooth
            seconds = store(smooth(table), name)
            stored = da.from_zarr(f"{folder}/{name}")[:, -9:].compute()
            np.testing.assert_allclose(stored, smooth(table[:, -9:].compute()), rtol=0, atol=1e-9)
            ratio = seconds / in_memory[name]
            print(
                f"| {name} | {in_memory[name] * 1e6:.1f} µs | {seconds * 1e6:.1f} µs | {ratio:.2f}× "
                f"| 1.3×{' missed' * (ratio > 1.3)} | {copying * 1e6:.1f} µs |"
            )


if __name__ == "__main__":
    parts = {"overhead": overhead, "sparse": single_cells, "zarr": zarr}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        parts[part]()
        print()
