"""The benchmark's jobs: data, our call, the fastest peer's, and the speed-up aimed for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import peers

import gpusmooth as gs


class Job(NamedTuple):
    ours: Callable
    peer: Callable
    peer_name: str
    goal: float


def table(rows, features=None, missing=0.0, predictors=None):
    rng = np.random.default_rng(rows)
    x = rng.uniform(size=rows if predictors is None else (rows, predictors))
    y = rng.normal(scale=0.3, size=(rows, features or 1))
    y += np.sin(6 * x.reshape(rows, -1).sum(axis=1, keepdims=True))
    if missing:
        y[rng.random(y.shape) < missing] = np.nan
    return x, y if features else y[:, 0]


def against_fastlowess(data, goal, **options):
    return Job(
        partial(gs.loess, *data, **options), partial(peers.fastlowess, *data, **options), "fastlowess", goal
    )


def tall(rows, features, goal, **options):
    data = table(rows, features)
    peer = partial(peers.fastlowess, *data, delta=0.01, sample=20, **options)
    return Job(partial(gs.loess, *data, **options), peer, "fastlowess, δ 1%", goal)


def million(scale):
    x, y = table(1_000_000 * scale)
    order = np.argsort(x)
    x, y = x[order], y[order]
    return Job(partial(gs.loess, x, y), partial(peers.fastlowess, x, y, delta=0.01), "fastlowess, δ 1%", 1)


def paired(scale):
    rng = np.random.default_rng(1)
    x = rng.uniform(size=(20_000, 50 * scale))
    y = np.sin(6 * x) + rng.normal(scale=0.3, size=x.shape)
    ours = partial(gs.loess, x, y, paired=True, iterations=3, surface="interpolate")
    return Job(
        ours, partial(peers.fastlowess, x, y, iterations=3, delta=0.01, sample=10), "fastlowess, δ 1%", 5
    )


def surface(scale):
    data = table(4000, 100 * scale, predictors=2)
    return Job(partial(gs.loess, *data, degree=2), partial(peers.r_loess, *data), "R loess", 200)


def small(scale):
    data = table(100 * scale)
    return Job(partial(gs.loess, *data), partial(peers.statsmodels, *data), "statsmodels", 2)


def gaussian(rows, features, sigma, goal):
    data = table(rows, features)
    ours = partial(gs.kernel_smooth, *data, bandwidth=sigma)
    return Job(ours, partial(peers.dense_numpy, *data, sigma), "dense NumPy", goal)


def grids(shape, fwhm, peer, peer_name, goal):
    y = np.random.default_rng(2).random(shape, np.float32)
    ours = partial(gs.gaussian_smooth, y, fwhm=fwhm, axes=range(1, y.ndim), mode="reflect", truncate=4)
    return Job(ours, partial(peer, y, gs.fwhm_to_sigma(fwhm)), peer_name, goal)


# Each takes a factor on the size of its data.
JOBS = {
    "shared": lambda scale: against_fastlowess(table(500, 5000 * scale), 100),
    "robust": lambda scale: against_fastlowess(table(500, 5000 * scale), 30, iterations=3),
    "missing": lambda scale: against_fastlowess(table(500, 5000 * scale, 0.1), 25),
    "tall": lambda scale: tall(20_000, 1000 * scale, 8),
    "tall-robust": lambda scale: tall(10_000, 1000 * scale, 5, iterations=3),
    "tall-gaussian": lambda scale: gaussian(30_000, 600 * scale, 0.05, 50),
    "tiny": lambda scale: against_fastlowess(table(30, 20_000 * scale, 0.05), 10, span=0.75, iterations=3),
    "long": lambda scale: against_fastlowess(table(50_000 * scale), 400),
    "million": million,
    "paired": paired,
    "surface": surface,
    "small": small,
    "scattered": lambda scale: gaussian(4000, 1000 * scale, 0.01, 4),
    "images": lambda scale: grids((64 * scale, 512, 512), 12, peers.opencv, "OpenCV", 3),
    "narrow": lambda scale: grids((64 * scale, 512, 512), 4, peers.opencv, "OpenCV", 2),
    "volumes": lambda scale: grids((20 * scale, 91, 109, 91), 4, peers.scipy_ndimage, "SciPy", 8),
}
