"""Time the batch corrections beside their peers, or score the drift defaults.

python benchmarks/corrections.py [drift] [cyclic] [quality] [--tables FILE ...]
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
import pandas as pd
import peers

import gpusmooth as gs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import drift_tables as tables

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


def quality(files):
    ways = {"Raw": lambda y, *_: y, "Batch medians": tables.batch_medians}
    for name, span in {"Span 0.3": 0.3, "Span 0.75": 0.75, "Default": "auto"}.items():
        ways[name] = lambda *table, span=span: gs.correct_drift(*table, span=span).corrected

    def show(name, scores):
        print(f"| {name} |", *(f"{score:.1f} |" for score in scores), flush=True)

    print("| Table |", *(f"{name} |" for name in ways))
    print("|---|" + "--:|" * len(ways))
    for file in files:
        frame = pd.read_csv(file)
        table, labels = tables.from_frame(frame), frame["label"].to_numpy()
        show(f"{file.name}, hidden QCs", [tables.hidden_rsd(way, *table) for way in ways.values()])
        scatters = [tables.replicate_scatter(way(*table), table.qc, labels) for way in ways.values()]
        show(f"{file.name}, samples of one label", scatters)
    for name, options in tables.SCENARIOS.items():
        simulated = [tables.simulate(seed, **options) for seed in range(1, 6)]
        show(name, [np.mean([tables.scatter(way(*t), ~t.qc) for t in simulated]) for way in ways.values()])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["drift", "cyclic"], help="drift, cyclic, quality")
    columns = "CSV files to score, with the columns order, batch, is_qc and label, then the features"
    parser.add_argument("--tables", nargs="*", type=Path, default=[], help=columns)
    arguments = parser.parse_args()
    parts = {"drift": drift, "cyclic": cyclic, "quality": partial(quality, arguments.tables)}
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
