"""Groups beside a bare fastlowess loop, counts beside R's locfit, and a sparse band beside its curves.

python benchmarks/groups_and_counts.py [groups] [counts] [sparse]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import duration, timed  # isort: skip

import numpy as np

import gpusmooth as gs

GROUPS_GOAL, COUNTS_GOAL, SPARSE_BAND_GOAL = 3, 200, 15
HEADER = "| Work | Ours | Peer | Ratio | Goal | Difference |\n|---|--:|--:|--:|--:|--:|"
LOCFIT = """
suppressMessages(library(locfit))
data <- as.matrix(read.table("in.txt")); at <- scan("at.txt", quiet = TRUE)
x <- data[, 1]; totals <- data[, 2]
one <- function(y) predict(if ("{family}" == "poisson")
    locfit.raw(x, y, family = "poisson", base = log(totals), alpha = 0.3, deg = {degree}, ev = at) else
    locfit.raw(x, y, family = "binomial", weights = totals, alpha = 0.3, deg = {degree}, ev = at),
    where = "fitp")
seconds <- system.time(fits <- suppressWarnings(apply(data[, -(1:2)], 2, one)))[["elapsed"]]
write.table(format(fits, digits = 17), "out.txt", quote = FALSE, row.names = FALSE, col.names = FALSE)
cat(seconds)
"""


def report(work, ours, peer, goal, difference):
    print(
        f"| {work} | {duration(ours)} | {duration(peer)} | {peer / ours:.1f}× | {goal}× | {difference:.0e} |",
        flush=True,
    )


def groups():
    """The peer gets its groups already split and sorted. Ours is a shuffled long table."""
    from fastlowess import Lowess

    model = Lowess(
        fraction=0.3,
        iterations=3,
        delta=0,
        boundary_policy="noboundary",
        scaling_method="mar",
        parallel=False,
    )
    rng = np.random.default_rng(0)
    for name, sizes in {
        "5,000 groups of 30 to 60 rows": rng.integers(30, 61, 5000),
        "2,000 groups of 25 to 2,000 rows": (25 * 80 ** rng.random(2000) ** 3).astype(int),
    }.items():
        labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        x = rng.random(len(labels))
        y = np.sin(6 * x) + rng.normal(0, 0.3, len(x))
        order = np.lexsort((x, labels))
        pairs = [(x[rows], y[rows]) for rows in np.split(order, np.cumsum(sizes)[:-1])]
        theirs, peer = timed(lambda pairs=pairs: [model.fit(*pair).y for pair in pairs])
        found, ours = timed(lambda x=x, y=y, labels=labels: gs.loess(x, y, groups=labels, iterations=3))
        report(name, ours, peer, GROUPS_GOAL, np.median(np.abs(found[order] - np.concatenate(theirs))))


def counts(rows=1600, features=3000, sample=60):
    """Genes that rise and fall e²-fold, with mean counts spread evenly on a log scale."""
    rng = np.random.default_rng(0)
    x, at = rng.random(rows), np.linspace(0, 1, 100)
    shape = np.sin(rng.uniform(1, 8, features) * x[:, None] + rng.uniform(0, 7, features))
    for family, lowest, degree in (
        ("poisson", 0.3, 1),
        ("poisson", 0.01, 1),
        ("poisson", 0.3, 2),
        ("binomial", 0.3, 1),
    ):
        totals = rng.integers(10, 40, rows)
        means = lowest * 100 ** rng.random(features) * np.exp(shape) * totals[:, None] / 25
        y = (
            rng.poisson(means)
            if family == "poisson"
            else rng.binomial(totals[:, None], means / (means + totals[:, None]))
        )
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(Path(folder, "in.txt"), np.column_stack([x, totals, y[:, :sample]]))
            np.savetxt(Path(folder, "at.txt"), at)
            Path(folder, "fit.R").write_text(LOCFIT.format(family=family, degree=degree))
            seconds = subprocess.run(["Rscript", "fit.R"], cwd=folder, capture_output=True, check=True).stdout
            theirs = np.loadtxt(Path(folder, "out.txt"))
        options = {"at": at, "family": family, "totals": totals, "degree": degree}
        found, ours = timed(lambda y=y, options=options: gs.loess(x, y, **options))
        difference = np.median(np.abs(found[:, :sample] - theirs) / theirs.mean(axis=0))
        work = f"{family}, degree {degree}, means {lowest:g} to {100 * lowest:g}"
        report(work, ours, float(seconds) * features / sample, COUNTS_GOAL, difference)


def sparse_band():
    from scipy import sparse

    rng = np.random.default_rng(0)
    x, at = rng.random(20_000), np.linspace(0, 1, 100)
    y = sparse.random_array((20_000, 2000), density=0.05, format="csr", rng=rng)
    curves = timed(lambda: gs.loess(x, y, at=at))[1]
    for noise in ("auto", "equal"):
        band = timed(lambda noise=noise: gs.fit_loess(x, y, noise=noise).interval(at))[1]
        ratio = f"{band / curves:.1f} times the curves (goal {SPARSE_BAND_GOAL})"
        print(f"Sparse band, noise={noise!r}: {duration(band)}, {ratio}")


if __name__ == "__main__":
    print(HEADER)
    for name in sys.argv[1:] or ("groups", "counts", "sparse"):
        {"groups": groups, "counts": counts, "sparse": sparse_band}[name]()
