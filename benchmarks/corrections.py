"""Time the batch corrections beside their peers, and against their goals.

python benchmarks/corrections.py [drift] [cyclic] [goals] [tables] [--released FOLDER] [--tables FILE ...]
"""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
import pandas as pd
import peers

import gpusmooth as gs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import drift_tables as tables
from drift_scores import from_frame

# Features, batches, QCs in a batch, injections from one QC to the next, and the share missing.
DRIFT_JOBS = [
    (20_000, 10, 12, 9, 0.05),
    (20_000, 10, 21, 5, 0.05),
    (7_000, 23, 6, 7, 0.3),
    (3_000, 2, 130, 6, 0.05),
    (500, 4, 15, 6, 0.05),
]
# Genes, samples, method, the share missing, and whether genes have weights.
CYCLIC_JOBS = [
    (20_000, 100, "fast", 0, False),
    (20_000, 100, "fast", 0.05, False),
    (20_000, 10, "fast", 0, True),
    (300_000, 7, "fast", 0, False),
    (900, 400, "fast", 0.2, False),
    (20_000, 12, "pairs", 0, False),
    (20_000, 12, "affy", 0, False),
]
R_CYCLIC = """
y <- matrix(readBin("y", "double", {size}), {genes})
weights <- if (file.exists("weights")) readBin("weights", "double", {genes})
seconds <- system.time(y <- limma::normalizeCyclicLoess(y, weights, method = "{method}"))[["elapsed"]]
writeBin(c(y), "normalized")
cat(seconds)
"""


def fastlowess_correction(y, order, qc, batch):
    """One robust curve of span 0.75 for each feature and batch, interpolated and divided out."""
    from fastlowess import Lowess

    options = {"boundary_policy": "noboundary", "scaling_method": "mar", "delta": 0.0, "parallel": False}
    model, trend = Lowess(fraction=0.75, iterations=3, **options), np.zeros(y.T.shape)
    for label in np.unique(batch):
        rows = slice(*np.searchsorted(batch, [label, label + 1]))
        at, x = 1.0 * order[rows], 1.0 * order[rows][qc[rows]]
        logs = np.log(y[rows][qc[rows]]).T.copy()
        for values, present, curve in zip(logs, np.isfinite(logs), trend[:, rows], strict=True):
            if len(seen := x[present]) > 1:
                curve[:] = np.interp(at, seen, model.fit(seen, values[present]).y)
    return y * np.exp(trend.mean(axis=1) - trend.T)


def drift():
    """The peer is timed twice: doing the correction, and only its fits, on inputs made ready for them."""
    print("| Injections × features | Batches × QCs | Missing | Ours | Loop | Ratio | Fits | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for features, batches, qcs, every, missing in DRIFT_JOBS:
        y, order, qc, batch = table = tables.simulate(0, features, batches, qcs, every, missing=missing)
        ours = timed(partial(gs.correct_drift, *table))[1]
        loop = timed(partial(fastlowess_correction, *table), fewest=2)[1]
        first = qc & (batch == 0)
        logs = np.log(y[first][:, np.isfinite(y[first]).sum(axis=0) > 1])
        fits = peers.fastlowess(1.0 * order[first], logs, 0.75, iterations=3)[1] * batches
        print(
            f"| {len(y):,} × {features:,} | {batches} × {qcs} | {missing:.0%} | {duration(ours)} "
            f"| {duration(loop)} | {loop / ours:.1f}× "
            f"| {duration(fits)} | {fits / ours:.1f}× |",
            flush=True,
        )


def limma(y, weights, method):
    with tempfile.TemporaryDirectory() as folder:
        y.T.tofile(Path(folder, "y"))
        if weights is not None:
            weights.tofile(Path(folder, "weights"))
        script = R_CYCLIC.format(size=y.size, genes=len(y), method=method)
        seconds = subprocess.run(
            ["Rscript", "-e", script], cwd=folder, capture_output=True, check=True
        ).stdout
        return np.fromfile(Path(folder, "normalized")).reshape(y.T.shape).T, float(seconds)


def cyclic():
    if shutil.which("Rscript") is None:
        sys.exit("the cyclic benchmark needs R and limma")
    print("| Genes × samples | Method | limma | Ours | Ratio | Largest difference |")
    print("|---|---|--:|--:|--:|--:|")
    for genes, samples, method, missing, weighted in CYCLIC_JOBS:
        rng = np.random.default_rng(0)
        level = 4 + rng.gamma(3, 1.2, (genes, 1))
        y = (
            level
            + 0.4 * np.sin(level / 2 + rng.uniform(0, 6, samples))
            + rng.normal(0, 0.3, (genes, samples))
        )
        y[rng.random(y.shape) < missing] = np.nan
        weights = rng.random(genes) if weighted else None
        ours, seconds = timed(partial(gs.normalize_cyclic, y, method=method, weights=weights), fewest=2)
        theirs, peer_seconds = limma(y, weights, method)
        name = method + f", {missing:.0%} missing" * (missing > 0) + ", weights" * weighted
        print(
            f"| {genes:,} × {samples} | {name} | {duration(peer_seconds)} | {duration(seconds)} "
            f"| {peer_seconds / seconds:.1f}× | {np.nanmax(np.abs(ours - theirs)):.4f} |",
            flush=True,
        )


def goals(released):
    """Time and memory against the goals. `released` is a folder with version 0.3.0, to compare with."""
    table = tables.simulate(0, 20_000, 10, 12, 9)
    print("| 1,000 × 20,000 | Time | Goal | Time at half the features | Memory beside the result |")
    print("|---|--:|--:|--:|--:|")
    before = "as 0.3.0"
    if released is not None:
        before = duration(timed(partial(load_release(released).correct_drift, *table))[1]) + " (0.3.0)"
    jobs = [("default", {}, before), ("denoise", {"denoise": True}, "3 s"), ("qc=None", {"qc": None}, "")]
    for name, options, goal in jobs:
        whole, half = (
            partial(gs.correct_drift, **table._replace(y=y)._asdict() | options)
            for y in (table.y, table.y[:, :10_000].copy())
        )
        seconds = [duration(timed(call, fewest=2)[1]) for call in (whole, half)]
        tracemalloc.start()
        whole()
        extra = tracemalloc.get_traced_memory()[1] - 2 * table.y.nbytes
        tracemalloc.stop()
        print(f"| {name} | {seconds[0]} | {goal} | {seconds[1]} | {extra / 2**20:.0f} MiB |", flush=True)


def load_release(folder):
    spec = importlib.util.spec_from_file_location("released", folder / "gpusmooth" / "__init__.py")
    sys.modules["released"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def real_times(files):
    print("| Table | Size | Default | `denoise` (goal: 300 ms) |")
    print("|---|--:|--:|--:|")
    for file in files:
        table, _ = from_frame(pd.read_csv(file))
        times = (timed(partial(gs.correct_drift, *table, denoise=denoise))[1] for denoise in (False, True))
        print(
            f"| {file.name} | {len(table.y)} × {table.y.shape[1]:,} |", *(f"{duration(t)} |" for t in times)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["drift", "cyclic"], help="drift, cyclic, goals, tables")
    columns = "CSV files to time, with the columns order, batch, is_qc and label, then the features"
    parser.add_argument("--tables", nargs="*", type=Path, default=[], help=columns)
    parser.add_argument("--released", type=Path, help="a checkout of version 0.3.0, for the goals")
    arguments = parser.parse_args()
    parts = {
        "drift": drift,
        "cyclic": cyclic,
        "goals": partial(goals, arguments.released),
        "tables": partial(real_times, arguments.tables),
    }
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
