"""The level and power of the trend test, and for counts the coverage of bands and the choice of span.

python benchmarks/calibration.py [level] [power] [bands] [spans]
"""

import sys

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import gpusmooth as gs

NULLS = (
    "plain",
    "heavy tails",
    "unequal",
    "serial 0.3",
    "serial 0.7",
    "log counts",
    "counts",
    "sparse counts",
    "proportions",
)
COUNTS = ("Poisson", "overdispersed", "serial", "binomial", "beta-binomial")


def serial(correlation, shape, rng):
    noise = rng.normal(size=(shape[0] + 100, shape[1]))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[100:]


def without_trend(kind, x, features, rng):
    """y, and the options that go with it."""
    shape = (len(x), features)
    if kind == "heavy tails":
        return rng.standard_t(2.5, shape), {}
    if kind == "unequal":
        return rng.normal(size=shape) * (0.1 + 0.9 * x[:, None]), {}
    if kind == "proportions":
        totals = rng.integers(3, 40, len(x))
        return rng.binomial(totals[:, None], rng.beta(2, 8, shape)), {"family": "binomial", "totals": totals}
    if kind.endswith("counts"):
        totals = rng.lognormal(0, 0.5, len(x))
        means = totals[:, None] * (0.1 if kind == "sparse counts" else 0.5 * 40 ** rng.random(features))
        y = rng.poisson(means * rng.gamma(1.0, 1.0, shape))
        return (np.log1p(y), {}) if kind == "log counts" else (y, {"family": "poisson", "totals": totals})
    return serial(float(kind.split()[1]) if kind != "plain" else 0.0, shape, rng), {}


def null_pvalues(kind, rows, features, span, seed=0, **options):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.random(rows))
    y, own = without_trend(kind, x, features, rng)
    return gs.fit_loess(x, y, span=span, **own, **options).test().pvalue


def level():
    settings = [(18, 0.5), (50, 0.3), (200, 0.3), (200, 1), (1500, 0.05), (300, "auto")]
    print(
        "| Noise |",
        " | ".join(f"{rows:,} rows, {span}" for rows, span in settings),
        "|\n|---" + "|--:" * len(settings) + "|",
    )
    for kind in NULLS:
        found = [
            null_pvalues(kind, rows, 2000 if rows > 500 or span == "auto" else 8000, span)
            for rows, span in settings
        ]
        print(
            f"| {kind} |",
            " | ".join(f"{100 * np.mean(p < 0.05):.1f} ({100 * np.mean(p < 0.001):.2f})" for p in found),
            "|",
            flush=True,
        )


def power():
    """On plain noise, where the classical test is right."""
    print('\n| Rows | Amplitude | `"equal"` | `"auto"` |\n|--:|--:|--:|--:|')
    rng = np.random.default_rng(0)
    for rows, amplitude in ((15, 3.0), (40, 1.2), (200, 0.4), (1500, 0.15)):
        x = rng.random(rows)
        y = amplitude * np.sin(2 * np.pi * x)[:, None] + rng.normal(size=(rows, 2000))
        found = (
            gs.fit_loess(x, y, span=0.5, noise=noise).test().pvalue < 0.05 for noise in ("equal", "auto")
        )
        print(f"| {rows:,} | {amplitude} |", " | ".join(f"{100 * hit.mean():.0f}" for hit in found), "|")


def simulated_counts(kind, link, features, rng):
    """y, its options, and the function from the link to the mean."""
    shape = (len(link), features)
    if "binomial" in kind:
        totals = rng.integers(3, 40, len(link))
        shares = np.broadcast_to(expit(link)[:, None], shape)
        shares = rng.beta(8 * shares, 8 * (1 - shares)) if kind == "beta-binomial" else shares
        return rng.binomial(totals[:, None], shares), {"family": "binomial", "totals": totals}, expit
    totals = rng.lognormal(0, 0.5, len(link))
    factors = {
        "Poisson": np.ones(shape),
        "overdispersed": rng.gamma(2, 0.5, shape),
        "serial": np.exp(0.5 * serial(0.6, shape, rng) - 0.125),
    }
    return (
        rng.poisson((totals * np.exp(link))[:, None] * factors[kind]),
        {"family": "poisson", "totals": totals},
        np.exp,
    )


def coverage(kind, rows, middle, noise, features=500, seed=0):
    """The share covered everywhere and in the last tenth of x, for a mean that rises twentyfold."""
    x, at = np.linspace(0, 1, rows), np.linspace(0, 1, 21)
    y, options, mean = simulated_counts(
        kind, np.log(middle) + 3 * (x - 0.5), features, np.random.default_rng(seed)
    )
    low, high = gs.fit_loess(x, y, noise=noise, **options).interval(at)
    truth = mean(np.log(middle) + 3 * (at[:, None] - 0.5))
    covered = (low <= truth) & (truth <= high)
    return covered.mean(), covered[at >= 0.9].mean()


def bands():
    print('\n| Counts | Mean or odds | 60 rows | 400 | 3,000 | 400, `"equal"` |\n|---' + "|--:" * 5 + "|")
    for kind in COUNTS:
        for middle in (0.1, 10):
            found = [coverage(kind, rows, middle, "auto") for rows in (60, 400, 3000)] + [
                coverage(kind, 400, middle, "equal")
            ]
            print(
                f"| {kind} | {middle} |",
                " | ".join(f"{100 * whole:.0f} ({100 * end:.0f})" for whole, end in found),
                "|",
                flush=True,
            )


def span_errors(kind, middle, periods, rows=400, features=60, seed=0):
    """The RMSE of the root of the chosen fits, by each noise model, over that of the best single span."""
    x = np.linspace(0, 1, rows)
    link = np.log(middle) + 1.5 * np.sin(2 * np.pi * periods * x)
    y, options, mean = simulated_counts(kind, link, features, np.random.default_rng(seed))

    def error(span):
        return np.sqrt(
            np.mean(
                (np.sqrt(gs.loess(x, y, at=x[::8], span=span, **options)) - np.sqrt(mean(link[::8, None])))
                ** 2
            )
        )

    best = min(error(span) for span in np.geomspace(0.03, 1, 12))
    return [error(gs.select_span(x, y, noise=noise, **options).span) / best for noise in ("equal", "auto")]


def spans():
    print('\n| Counts | Mean or odds | Periods | `"equal"` | `"auto"` |\n|---' + "|--:" * 4 + "|")
    for kind in COUNTS:
        for middle, periods in ((0.1, 1), (10, 1), (10, 4)):
            equal, auto = span_errors(kind, middle, periods)
            print(f"| {kind} | {middle} | {periods} | {equal:.2f} | {auto:.2f} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("level", "power", "bands", "spans"):
        {"level": level, "power": power, "bands": bands, "spans": spans}[name]()
