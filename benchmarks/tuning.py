"""Measure the numbers in gpusmooth/_tuning.py on this machine.

python benchmarks/tuning.py estimates [--device cuda]   # fit the times for a cell, a pair and so on
python benchmarks/tuning.py sizes [NAME ...]            # halve and double each size, and time the jobs

Nothing is changed: copy over the numbers that differ by more than the noise.
"""

import argparse
from functools import partial
from itertools import product
from unittest.mock import patch

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from jobs import JOBS, table
from scipy import sparse
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

import gpusmooth as gs
from gpusmooth import _tuning as tuning
from gpusmooth._api.methods import loess_method
from gpusmooth._config import use_engines
from gpusmooth._data.table import Table
from gpusmooth._engines import ENGINES
from gpusmooth._execute.task import workload

NUMBERS = {name: value for name, value in vars(tuning).items() if name.isupper() and name != "MIB"}
ESTIMATES = [name for name in NUMBERS if name.endswith(("_NS", "_SHARE"))]
# numba compiles these in, so to try another value, edit it.
COMPILED_IN = {
    "PREFIX_SUMS_ROWS",
    "PREFIX_SUMS_TARGETS",
    "SINGLE_FIT_ROWS",
    "LOOP_COMPRESSED_ROWS",
    "FAR_SUMS",
}
SHAPES = [(100, 1), (100, 1000), (1000, 1), (1000, 300), (5000, 30), (30_000, 1), (30_000, 4)]
VARIATIONS = [
    {},
    {"iterations": 2},
    {"kernel": "gaussian"},
    {"surface": "interpolate"},
    {"predictors": 2},
    {"stored": 0.02},
]
MOST_SECONDS = 0.3
# How strongly a number that the timings say little about keeps its value.
PRIOR_WEIGHT = 0.2


def cases(device):
    """Yield each engine with a workload that it supports, and the call that is that work."""
    for (rows, features), span, variation in product(SHAPES, (0.1, 0.5), VARIATIONS):
        options = {
            "degree": 1,
            "kernel": "tricube",
            "sigma_ratio": 0.4,
            "iterations": 0,
            "normalize": True,
        } | variation
        x, y = table(rows, features, predictors=options.pop("predictors", None))
        if stored := options.pop("stored", 0):
            y = sparse.csr_array(y * (np.random.default_rng(0).random(y.shape) < stored))
        elif device == "cuda":
            import cupy

            y = cupy.asarray(y)
        data = Table(x, y, None, None, False, 0)
        work = workload(data, loess_method(data, **options), np.array([span]))._replace(device=device)
        for engine in ENGINES:
            if engine.supports(work) and engine.seconds(work) < MOST_SECONDS:
                yield engine, work, partial(gs.loess, x, y, span=span, device=device, **options)


def estimates(device):
    measured = []
    for engine, work, call in cases(device):
        with use_engines(engine.name), threadpool_limits(1):
            call()
            # Reading one value waits for a GPU.
            measured.append((engine, work, timed(lambda call=call: float(call()[0, 0]), 0, 2, rest=0)[1]))
    overhead = 0.9 * min(seconds for *_, seconds in measured)  # of any call, whatever its engine

    def log_errors(log_factors):
        values = {name: NUMBERS[name] * np.exp(f) for name, f in zip(ESTIMATES, log_factors, strict=True)}
        with patch.multiple(tuning, **values):
            # A trial step can make a saving larger than the whole.
            return np.log([(max(e.seconds(work), 0) + overhead) / seconds for e, work, seconds in measured])

    unchanged = np.zeros(len(ESTIMATES))
    fitted = least_squares(lambda factors: np.r_[log_errors(factors), PRIOR_WEIGHT * factors], unchanged).x
    print("| Number | Now | Measured |\n|---|--:|--:|")
    for name, factor in zip(ESTIMATES, np.exp(fitted), strict=True):
        if abs(factor - 1) > 1e-6:  # otherwise these jobs do not use it
            print(f"| {name} | {NUMBERS[name]:.3g} | {NUMBERS[name] * factor:.3g} |")
    print("\n| Engine | Jobs | Median estimate over time | With the measured numbers |\n|---|--:|--:|--:|")
    for engine in ENGINES:
        if own := [i for i, case in enumerate(measured) if case[0] is engine]:
            now, then = (np.exp(np.median(log_errors(factors)[own])) for factors in (unchanged, fitted))
            print(f"| {engine.name} | {len(own)} | {now:.2f} | {then:.2f} |")


def sizes(names):
    """Each size is tried on the jobs that read it."""
    read = set()

    def note(name):
        read.add(name)
        return NUMBERS[name]

    print("| Number | Job | At half | Now | At double |\n|---|---|--:|--:|--:|")
    for job_name, make in JOBS.items():
        call = make(1).ours
        call()  # imports what it needs
        read.clear()
        with patch.dict(vars(tuning), {"__getattr__": note}):
            for name in NUMBERS:
                del vars(tuning)[name]
            call()
        for name in sorted(read.intersection(names)):
            times = []
            for factor in (0.5, 1, 2):
                with patch.object(tuning, name, type(NUMBERS[name])(NUMBERS[name] * factor)):
                    times.append(duration(timed(call, 0.3)[1]))
            print(f"| {name} | {job_name} |", " | ".join(times), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["estimates", "sizes"])
    parser.add_argument("names", nargs="*", default=sorted(NUMBERS.keys() - ESTIMATES - COMPILED_IN))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    arguments = parser.parse_args()
    if arguments.what == "estimates":
        estimates(arguments.device)
    else:
        sizes(arguments.names)
