"""Seeded metabolomics tables, and how far a correction leaves them from the truth."""

from typing import NamedTuple

import numpy as np


class Injections(NamedTuple):
    y: np.ndarray
    order: np.ndarray
    qc: np.ndarray
    batch: np.ndarray


SHAPES = {
    "line": lambda t, rng, k: 3.4 * (t - 0.5) * rng.normal(size=k),
    "wave": lambda t, rng, k: 1.4 * np.sin(2 * np.pi * (t * rng.uniform(0.3, 1.5, k) + rng.random(k))),
    "warm-up": lambda t, rng, k: 4 * np.exp(-t / rng.uniform(0.05, 0.3, k)) * rng.normal(size=k),
    "walk": lambda t, rng, k: 2.4 * rng.normal(size=(len(t), k)).cumsum(axis=0) / len(t) ** 0.5,
    "step": lambda t, rng, k: 2 * (t > rng.uniform(0.1, 0.9, k)) * rng.normal(size=k),
}


def simulate(
    seed=0, features=200, batches=4, qcs=10, every=6, shape="wave", drift=0.15, drifting=1.0,
    offsets=0.3, missing=0.05, outliers=0.0, failed=0, strays=0.0,
):  # fmt: skip
    """Noise is about 8%, and `drifting` of the features drift by about `drift`; both vary by feature."""
    rng = np.random.default_rng(seed)
    length = (qcs - 1) * every + 1
    t = np.linspace(0, 1, length)[:, None]
    size = drift * rng.lognormal(0, 0.5, features) * (rng.random(features) < drifting)
    logs = np.vstack(
        [size * SHAPES[shape](t, rng, features) + rng.normal(0, offsets, features) for _ in range(batches)]
    )
    logs += rng.normal(12, 2, features) + rng.normal(0, 0.03, (len(logs), 1))
    logs += rng.lognormal(np.log(0.08), 0.5, features) * rng.normal(size=logs.shape)
    qc = np.tile(np.arange(length) % every == 0, batches)
    logs[qc] += (rng.random(logs[qc].shape) < outliers) * rng.normal(-1, 1, logs[qc].shape)
    logs[rng.choice(np.flatnonzero(qc), failed, replace=False)] += rng.normal(-0.7, 0.4, (failed, features))
    logs[rng.random(logs.shape) < missing] = np.nan
    # In this share of the curves, two or three QCs are low together: the first, the last, or any.
    for batch, feature in np.argwhere(rng.random((batches, features)) < strays):
        run = rng.integers(2, 4)
        first = rng.choice([0, qcs - run, rng.integers(qcs - run)])
        logs[batch * length + every * np.arange(first, first + run), feature] -= rng.uniform(0.6, 1.5)
    return Injections(np.exp(logs), np.arange(len(logs)), qc, np.repeat(np.arange(batches), length))


SCENARIOS = {
    "no drift": {"drift": 0},
    "no drift or offsets, 5 QCs": {"drift": 0, "offsets": 0, "qcs": 5},
    "lines": {"shape": "line"},
    "waves": {},
    "strong waves, 25 QCs": {"drift": 0.6, "qcs": 25, "batches": 2},
    "warm-up": {"shape": "warm-up"},
    "random walks": {"shape": "walk"},
    "steps": {"shape": "step"},
    "one feature in ten drifts": {"drift": 0.5, "drifting": 0.1},
    "4% of QC values wild": {"outliers": 0.04},
    "three QC injections failed": {"failed": 3},
    "runs of low QCs in one curve in ten, 20 QCs": {"strays": 0.1, "qcs": 20, "batches": 2},
    "5 QCs, half missing": {"qcs": 5, "batches": 8, "missing": 0.5},
    "the same, weak drift": {"qcs": 5, "batches": 8, "missing": 0.5, "drift": 0.03},
    "one batch of 150 QCs": {"qcs": 150, "batches": 1, "features": 60},
    "three features": {"features": 3},
}


def scatter(corrected, rows):
    """The mean over features of the deviation of the logs, in percent."""
    return 100 * np.nanstd(np.log(corrected[rows]), axis=0, ddof=1).mean()


def plain_run(injections, features=200, seed=0, qc=None, biology=0.25):
    """A run without drift, with 5% noise in the QCs, which by default are every sixth injection."""
    rng = np.random.default_rng(seed)
    order = np.arange(injections)
    qc = order % 6 == 0 if qc is None else qc
    deviation = np.where(qc, 0.05, biology)[:, None]
    logs = rng.normal(12, 1.5, features) + deviation * rng.normal(size=(injections, features))
    return np.exp(logs), order, qc


def error(corrected, truth, rows):
    """The root mean square of the log ratios to the truth, apart from each feature's level."""
    ratios = np.log(corrected / truth)[rows]
    return np.sqrt(np.nanmean(np.nanvar(ratios, axis=0)))
