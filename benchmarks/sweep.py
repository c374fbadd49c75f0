"""Change one setting at a time, to show any cliff between neighbouring settings.

python benchmarks/sweep.py [the start of a name in the first column ...]
"""

import sys
from functools import partial

from timing import timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from jobs import table

import gpusmooth as gs


def loess(rows, features, missing=0.0, dtype="float64", axis=0, predictors=None, **options):
    x, y = table(rows, features, missing, predictors)
    return partial(gs.loess, x, np.ascontiguousarray(np.moveaxis(y, 0, axis), dtype), axis=axis, **options)


def images(missing=0.0, dtype="float32", axis=0, fwhm=12, **options):
    rng = np.random.default_rng(0)
    y = np.where(rng.random((40, 480, 640)) < missing, np.nan, rng.random((40, 480, 640)))
    y = np.ascontiguousarray(np.moveaxis(y, 0, axis), dtype)
    return partial(gs.gaussian_smooth, y, fwhm=fwhm, axes=np.delete([0, 1, 2], axis), **options)


def signal(fwhm):
    return partial(gs.gaussian_smooth, np.random.default_rng(0).random(2_000_000), fwhm=fwhm)


def image(side):
    return partial(gs.gaussian_smooth, np.random.default_rng(0).random((side, side), np.float32), fwhm=4)


def series(rows, compiled="auto"):
    data = table(rows)

    def call():
        with gs.config(compiled=compiled):
            return gs.loess(*data)

    return call


SERIES_ROWS = {"rows": [100, 300, 1000, 3000, 10_000, 30_000, 100_000]}
LOESS_SETTINGS = {
    "span": [0.03, 0.1, 0.3, 0.6, 1, 2],
    "degree": [0, 1, 2],
    "kernel": ["tricube", "epanechnikov", "uniform", "gaussian"],
    "iterations": [0, 1, 3],
    "dtype": ["float64", "float32"],
    "axis": [0, 1],
}
SWEEPS = {
    "700 × 3,000": (
        partial(loess, 700, 3000),
        {**LOESS_SETTINGS, "missing": [0, 1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9]},
    ),
    "same, 5% missing": (partial(loess, 700, 3000, 0.05), LOESS_SETTINGS),
    "40,000 × 3": (partial(loess, 40_000, 3), LOESS_SETTINGS),
    "500 features": (partial(loess, features=500), {"rows": [500, 2000, 8000, 30_000, 100_000]}),
    "one series": (series, SERIES_ROWS),
    "same, `compiled=False`": (partial(series, compiled=False), SERIES_ROWS),
    "same, `compiled=True`": (partial(series, compiled=True), SERIES_ROWS),
    "700 × 100, two predictors": (
        partial(loess, 700, 100, predictors=2),
        {"missing": [0, 0.1], "degree": [0, 1, 2], "iterations": [0, 1, 3]},
    ),
    "signal of 2,000,000": (signal, {"fwhm": [3, 30, 300, 3000, 30_000, 300_000]}),
    "one image, FWHM 4": (image, {"side": [32, 64, 128, 256, 512, 1024]}),
    "40 × 480 × 640 grid": (
        images,
        {
            "fwhm": [2, 4, 12, 30, 100],
            "mode": ["renormalize", "reflect", "wrap"],
            "dtype": ["float32", "float64"],
            "axis": [0, 2],
            "missing": [0, 1e-6, 0.1],
        },
    ),
}

if __name__ == "__main__":
    print("| Data | Setting | Values | Times, ms |\n|---|---|---|---|")
    for data, (make, settings) in SWEEPS.items():
        if not data.startswith(tuple(sys.argv[1:]) or ""):
            continue
        for name, values in settings.items():
            times = [1e3 * timed(make(**{name: value}), 0.3, 2)[1] for value in values]
            shown = ", ".join(f"{time:.{int(time < 5)}f}" for time in times)
            print(f"| {data} | {name} | {', '.join(map(str, values))} | {shown} |", flush=True)
