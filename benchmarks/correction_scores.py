"""Score drift correction beside simple baselines, on real tables and on simulated ones.

python benchmarks/correction_scores.py [FILE ...]

Each CSV file has the columns order, batch, is_qc and label, then the features.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import gpusmooth as gs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import drift_scores as scores
import drift_tables as tables

SEEDS = 3
# The share of features that change, and the share of the cases that run late.
PLANTED = [(0.1, 0.5), (0.4, 0.5), (0.1, 0.85)]


def ours(y, order, qc, batch, **options):
    return gs.correct_drift(y, order, qc, batch, **options).corrected


def without_qcs(y, order, qc, batch, **options):
    return ours(y, order, None, batch, **options)


WAYS = {
    "Raw": lambda y, *_: y,
    "Batch medians": scores.batch_medians,
    "Span 0.3": partial(ours, span=0.3),
    "Span 0.75": partial(ours, span=0.75),
    "Default": ours,
}
PROTECTED = "`qc=None` with `protect`"
WAYS_FOR_REAL_TABLES = WAYS | {
    "Default, then median ratios": lambda *table: scores.median_ratios(ours(*table)),
    "`denoise=True`": partial(ours, denoise=True),
    "`qc=None`": without_qcs,
    PROTECTED: without_qcs,
}


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*names):
    print()
    show(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def precision(way, table, labels):
    """The hidden-QC RSD and replicate scatter. Samples that are all one material have no scatter to score."""
    one_material = len(np.unique(labels[~table.qc])) == 1
    scatter = np.nan if one_material else scores.replicate_scatter(way(*table), table.qc, labels)
    return scores.hidden_rsd(way, *table), scatter


def recovered(name, table, share, late, seed):
    rng = np.random.default_rng(seed)
    cases = scores.random_cases(table, rng, late)
    way = WAYS_FOR_REAL_TABLES[name]
    return scores.recovered(
        partial(way, protect=cases) if name == PROTECTED else way, table, cases, share, rng
    )


def real(files):
    loaded = [scores.from_frame(pd.read_csv(file)) for file in files]
    results = {
        name: np.array([precision(way, *each) for each in loaded])
        for name, way in WAYS_FOR_REAL_TABLES.items()
        if name != PROTECTED
    }
    header("Method", "Hidden-QC RSD", "Replicate scatter", "Recovered: 10%", "40%", "confounded")
    for name in WAYS_FOR_REAL_TABLES:
        ratios = ["", ""]
        if name in results:
            logs = np.log(results[name] / results["Default"])
            ratios = [f"{ratio:.2f}" for ratio in np.exp(np.nanmean(logs, axis=0))]
        shares = [
            np.mean([recovered(name, table, *plant, seed) for table, _ in loaded for seed in range(SEEDS)])
            for plant in PLANTED
        ]
        show(name, *ratios, *(f"{share:.2f}" for share in shares))

    header("Table", *results)
    for i, file in enumerate(files):
        for j, score in enumerate(["hidden QCs", "replicates"]):
            if np.isfinite(results["Raw"][i, j]):
                show(f"{file.name}, {score}", *(f"{result[i, j]:.1f}" for result in results.values()))


def simulated():
    header("Table", *WAYS)
    for name, options in tables.SCENARIOS.items():
        draws = [tables.simulate(seed, **options) for seed in range(1, 6)]
        means = (np.mean([tables.scatter(way(*draw), ~draw.qc) for draw in draws]) for way in WAYS.values())
        show(name, *(f"{mean:.1f}" for mean in means))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "files", nargs="*", type=Path, help="real tables; without any, simulated ones are scored"
    )
    files = parser.parse_args().files
    if files:
        real(files)
    else:
        simulated()


if __name__ == "__main__":
    main()
