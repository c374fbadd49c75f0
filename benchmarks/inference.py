"""Time span selection and confidence bands, and measure the error of the approximations for long series.

python benchmarks/inference.py
"""

import tracemalloc
from functools import partial
from unittest.mock import patch

from timing import duration, timed  # isort: skip (it sets up BLAS before NumPy loads)

import numpy as np
from jobs import table
from skmisc.loess import loess as skmisc_loess

import gpusmooth as gs
from gpusmooth._engines import protocol
from gpusmooth._inference import statistics

SAMPLED_FEATURES = 10


def band(x, y, **options):
    return gs.fit_loess(x, y, **options).interval()


def skmisc_bands(x, y, iterations=0):
    """Its default surface and statistics, which are approximate and much faster than its exact ones."""
    for column in y.T:
        rows = np.isfinite(column)
        family = "symmetric" if iterations else "gaussian"
        model = skmisc_loess(x[rows], column[rows], span=0.3, degree=1, family=family, iterations=iterations)
        model.fit()
        model.predict(x[rows], stderror=True).confidence()


def described(rows, features, missing, iterations):
    return (
        f"{rows:,} × {features:,}"
        + bool(missing) * f", {missing:.0%} missing"
        + bool(iterations) * ", robust"
    )


def selection():
    print("| Table | One fit | Ten spans | In fits (goal 15) | The same, 0.1 to 1 | In fits |")
    print("|---|--:|--:|--:|--:|--:|")
    for rows, features, missing, iterations in (
        (500, 5000, 0, 0),
        (333, 7777, 0, 0),
        (500, 5000, 0.1, 0),
        (500, 5000, 0, 3),
        (100_000, 1, 0, 0),
    ):
        x, y = table(rows, features, missing)
        _, single = timed(partial(gs.loess, x, y, iterations=iterations))
        cells = [duration(single)]
        for spans in (np.geomspace(0.03, 1, 10), np.linspace(0.1, 1, 10)):
            _, seconds = timed(partial(gs.select_span, x, y, spans=spans, iterations=iterations))
            cells += [duration(seconds), f"{seconds / single:.1f}"]
        print(f"| {described(rows, features, missing, iterations)} |", " | ".join(cells), "|", flush=True)


def bands():
    print("\n| Table | Fit and band | scikit-misc | Ratio (goal 100×) |\n|---|--:|--:|--:|")
    for rows, features, missing, iterations in (
        (500, 5000, 0, 0),
        (120, 9000, 0, 0),
        (500, 500, 0.1, 0),
        (500, 500, 0, 3),
    ):
        x, y = table(rows, features, missing)
        _, seconds = timed(partial(band, x, y, iterations=iterations), fewest=2)
        _, peer = timed(partial(skmisc_bands, x, y[:, :SAMPLED_FEATURES], iterations), 0.5)
        peer *= features / SAMPLED_FEATURES
        label = described(rows, features, missing, iterations)
        print(f"| {label} | {duration(seconds)} | {duration(peer)} | {peer / seconds:.1f}× |", flush=True)
    for rows in (100_000, 1_000_000):
        call = partial(band, *table(rows))
        _, seconds = timed(call, 0, 2)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"| {rows:,} × 1 | {duration(seconds)}, {peak:.0f} MiB in all | | |", flush=True)


def approximations():
    rng, worst = np.random.default_rng(0), {}
    statistics.BANDED_ROWS = 0  # so that narrow windows are approximated too
    for rows, owner, limit, names in (
        (12_000, protocol, "EXACT_ROWS", ("trace", "enp", "residual_scale", "stderr")),
        (3500, statistics, "DENSE_ROWS", ("df",)),
    ):
        clusters = rng.integers(0, 5, rows) + 0.01 * rng.normal(size=rows)
        for x in (rng.uniform(size=rows), rng.lognormal(0, 1.5, rows), clusters):
            for span, degree in ((0.002, 1), (0.03, 2), (0.3, 1), (0.75, 2)):
                y, found = rng.normal(size=rows), []
                for most in (getattr(owner, limit), rows):
                    with patch.object(owner, limit, most):
                        fit = gs.fit_loess(x, y, span=span, degree=degree)
                        found.append(
                            [fit.stderr() if name == "stderr" else getattr(fit, name) for name in names]
                        )
                for name, rough, exact in zip(names, *found, strict=True):
                    worst[name] = max(worst.get(name, 0), np.max(np.abs(rough / exact - 1)))
    print("\nLargest relative errors:", ", ".join(f"{name} {error:.0e}" for name, error in worst.items()))


if __name__ == "__main__":
    selection()
    bands()
    approximations()
