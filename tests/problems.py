"""Seeded random problems that mix all the options with awkward data."""

import numpy as np

# The other kernels are in engines/test_kernels.py. Each one here is another compilation.
KERNELS = ["tricube", "epanechnikov", "uniform", "gaussian"]


def predictor(rng, shape):
    kind = rng.choice(["even", "skewed", "clustered", "tied", "integer"])
    if kind == "skewed":
        return rng.lognormal(sigma=1.5, size=shape)
    if kind == "clustered":
        return rng.integers(0, 4, shape) + 0.01 * rng.normal(size=shape)
    if kind == "tied":
        return rng.integers(0, 7, shape).astype(float)
    return rng.uniform(0, 10, shape) if kind == "even" else rng.integers(0, 1000, shape).astype(float)


def table(rng, rows, predictors, paired):
    features = int(rng.choice([1, 2, 5]))
    x = predictor(rng, (rows, features) if paired else (rows, predictors) if predictors > 1 else rows)
    y = rng.standard_t(3, (rows, features)) + np.sin(x.reshape(rows, -1)[:, :1])
    gaps = rng.choice(["none", "none", "some", "shared", "most"])
    if gaps == "shared":
        y[rng.random(rows) < 0.2] = np.nan
    elif gaps != "none":
        y[rng.random(y.shape) < (0.1 if gaps == "some" else 0.8)] = rng.choice([np.nan, np.inf])
    options = {"degree": int(rng.integers(3)), "kernel": str(rng.choice(KERNELS))}
    if rng.random() < 0.5:
        at = rng.uniform(x.min(0) - 0.05 * np.ptp(x, 0), x.max(0) + 0.05 * np.ptp(x, 0), (17, *x.shape[1:]))
        at[rng.integers(17)] = np.nan
        options["at"] = at[:, 0] if paired and rng.random() < 0.5 else at
    if rng.random() < 0.4:
        shape = y.shape if rng.random() < 0.5 else rows
        options["weights"] = rng.uniform(0.1, 5, shape) * (rng.random(shape) > rng.choice([0, 0.1]))
    if rng.random() < 0.2:
        x[rng.integers(rows)] = np.nan
    return x, y, options


def loess_problem(seed, rows=None, predictors=None):
    rng = np.random.default_rng(seed)
    rows, predictors = rows or int(rng.integers(30, 90)), predictors or int(rng.choice([1, 1, 1, 2, 3]))
    paired = predictors == 1 and bool(rng.random() < 0.25)
    x, y, options = table(rng, rows, predictors, paired)
    least = 0.2 if predictors == 1 else 0.5
    choice = rng.random()
    if choice < 0.2:
        options["neighbors"] = int(rng.integers(least * rows, rows))
    else:
        options["span"] = rng.uniform(least, 1.3, y.shape[1] if choice < 0.4 else None)
    options["iterations"] = int(rng.choice([0, 0, 1, 3]))
    options["extrapolate"] = str(rng.choice(["polynomial", "constant", "nan"]))
    return x, y, {**options, "paired": paired, "normalize": bool(rng.random() < 0.7)}


def kernel_problem(seed, rows=None, predictors=None):
    rng = np.random.default_rng(seed)
    rows, predictors = rows or int(rng.integers(30, 90)), predictors or int(rng.choice([1, 1, 2]))
    x, y, options = table(rng, rows, predictors, False)
    return x, y, {**options, "bandwidth": np.nanstd(x, axis=0) * rng.uniform(0.2, 2, x.shape[1:])}
