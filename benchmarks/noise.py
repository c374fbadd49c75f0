"""How often 95% bands cover, and how well span="auto" chooses, on noise that breaks the classical model.

python benchmarks/noise.py [bands] [spans]
"""

import sys

import numpy as np
from scipy.signal import lfilter

import gpusmooth as gs

KINDS = ("plain", "unequal", "serial 0.3", "serial 0.6", "counts")
FEATURES = {30: 4000, 400: 2000, 20_000: 300}
SETTINGS = {"": (0.0, 0), "gaps": (0.2, 0), "robust": (0.0, 3), "both": (0.2, 3)}


def simulated(kind, x, curve, features, rng):
    """Noisy features whose mean is the curve."""
    if kind == "counts":
        return rng.poisson(curve[:, None], (len(x), features)).astype(float)
    noise = rng.normal(size=(len(x) + 100, features))
    if kind.startswith("serial"):
        correlation = float(kind.split()[1])
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)
    spread = 0.1 + 0.9 * x if kind == "unequal" else np.full(len(x), 0.5)
    return curve[:, None] + spread[:, None] * noise[100:]


def band_scores(kind, rows, missing, iterations, noise, features=None, seed=0):
    """The share covered everywhere and in the last tenth of x, and the median width."""
    rng = np.random.default_rng(seed)
    x, at = np.linspace(0, 1, rows), np.linspace(0, 1, 41)
    y = simulated(kind, x, 2 + 28 * x, features or FEATURES[rows], rng)
    y[1:-1][rng.random(y[1:-1].shape) < missing] = np.nan
    fit = gs.fit_loess(x, y, iterations=iterations, noise=noise)
    low, high = fit.interval(at)
    # A band is for the curve that this fit estimates. On skewed counts, a robust one lies below the mean.
    truth = fit.predict(at).mean(axis=1) if iterations and kind == "counts" else 2 + 28 * at
    covered = (low <= truth[:, None]) & (truth[:, None] <= high)
    return covered.mean(), covered[at >= 0.9].mean(), np.median(high - low)


def bands():
    print(
        '| Noise | Rows | `"equal"` | `"auto"` | With gaps | Robust | Both | Width |\n|---' + "|--:" * 7 + "|"
    )
    for kind in KINDS:
        for rows in FEATURES:
            scores = [band_scores(kind, rows, 0.0, 0, "equal")]
            scores += [band_scores(kind, rows, *setting, "auto") for setting in SETTINGS.values()]
            cells = [f"{100 * whole:.0f} ({100 * end:.0f})" for whole, end, _ in scores]
            print(
                f"| {kind} | {rows:,} |",
                " | ".join(cells),
                f"| {scores[1][2] / scores[0][2]:.2f} |",
                flush=True,
            )


def span_errors(kind, rows=400, periods=1, features=300, seed=0):
    """The RMSE of span="auto" on a sine, by each noise model, over that of the best single span."""
    x = np.linspace(0, 1, rows)
    curve = np.sin(2 * np.pi * periods * x)
    y = simulated(kind, x, curve, features, np.random.default_rng(seed))

    def error(span):
        return np.sqrt(np.mean((gs.loess(x, y, span=span) - curve[:, None]) ** 2))

    best = min(error(span) for span in np.geomspace(8 / rows, 1, 25))
    return [error(gs.select_span(x, y, noise=noise).span) / best for noise in ("equal", "auto")]


def spans():
    print('\n| Noise | Rows | Periods | `"equal"` | `"auto"` |\n|---|--:|--:|--:|--:|')
    for kind in KINDS[:4]:
        for rows, periods in ((100, 1), (400, 1), (400, 4), (400, 12), (4000, 4)):
            equal, auto = span_errors(kind, rows, periods)
            print(f"| {kind} | {rows:,} | {periods} | {equal:.2f} | {auto:.2f} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("bands", "spans"):
        {"bands": bands, "spans": spans}[name]()
