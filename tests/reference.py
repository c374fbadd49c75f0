"""The documented rules, one feature and one target at a time, sharing no code with the library."""

import math
from itertools import combinations_with_replacement

import numpy as np

PROFILES = {
    "tricube": lambda u: np.clip(1 - u**3, 0, None) ** 3,
    "epanechnikov": lambda u: np.clip(1 - u**2, 0, None),
    "biweight": lambda u: np.clip(1 - u**2, 0, None) ** 2,
    "triweight": lambda u: np.clip(1 - u**2, 0, None) ** 3,
    "triangular": lambda u: np.clip(1 - u, 0, None),
    "cosine": lambda u: np.where(u < 1, np.cos(np.pi * u / 2), 0),
    "uniform": lambda u: (u <= 1).astype(float),
}


def gaussian(u):
    exponent = (u**2 - u.min() ** 2) / 2
    return np.where(exponent <= 37, np.exp(-exponent), 0)


def local_fit(x, y, weights, target, degree, kernel=None):
    """Weighted least squares in extended precision, dropping each term that the lower ones explain.

    Given the `kernel`'s own weights, terms are damped at a target that lies far from the rows.
    """
    if not (weights > 0).any():
        return np.nan
    used = weights > 0 if kernel is None else kernel > 0
    x, y, weights = (np.asarray(array[used], np.longdouble) for array in (x, y, weights))
    points = np.vstack([x, target]) - x[weights.argmax()]
    points -= weights @ points[:-1] / weights.sum()
    weights = np.append(weights, 0)  # the target rides along as a row without weight
    residual, basis, orders, parts = np.append(y, 0), [], [], []
    for order in range(degree + 1):
        for factors in combinations_with_replacement(range(x.shape[1]), order):
            term = points[:, list(factors)].prod(axis=1)
            before = weights @ term**2
            for unit in basis * 2:
                term = term - (weights @ (term * unit)) * unit
            if weights @ term**2 > 1e-14 * before:
                basis.append(term / np.sqrt(weights @ term**2))
                parts.append((weights @ (residual * basis[-1])) * basis[-1])
                residual = residual - parts[-1]
                orders.append(order)
    shares = np.ones(degree + 1)
    if kernel is not None:
        by_order = [np.sum(np.square(basis)[np.equal(orders, order)], axis=0) for order in range(degree + 1)]
        distances = np.cumsum(by_order, axis=0) * weights.sum() - 1
        of_rows = np.max(kernel[used] / kernel.max() * distances[-1, :-1])
        limit = max(49, weights.sum() ** 2 / (weights @ weights), of_rows)
        shares = limit / np.maximum(distances[:, -1], limit)
    return float(sum(shares[order] * part[-1] for order, part in zip(orders, parts, strict=True)))


def at_each_target(fit, at, x, table_x, extrapolate):
    """`fit` takes a target, and whether it may be damped."""
    table_x = np.asarray(table_x, float).reshape(-1, x.shape[1])
    table_x = table_x[np.isfinite(table_x).all(axis=1)]
    result = np.full(len(at), np.nan)
    for i in np.flatnonzero(np.isfinite(at).all(axis=1) & (len(x) > 0)):
        low, high = x.min(axis=0), x.max(axis=0)
        inside, target = np.clip(at[i], low, high), at[i]
        if extrapolate == "constant":
            target = inside
        elif extrapolate == "auto":
            stops_short = np.where(target < low, low > table_x.min(axis=0), high < table_x.max(axis=0))
            target = np.where(stops_short, inside, target)
        within = (inside == target).all()
        if within or extrapolate != "nan":
            result[i] = fit(target, within and extrapolate == "auto")
    return result


def trimmed_deviation(values):
    trim = math.ceil(0.1 * len(values))
    for part in (np.sort(values)[trim:-trim], values):
        if len(part) > 1 and np.ptp(part) > 0:
            return part.std(ddof=1)
    return np.inf


def present_rows(x, y, at, weights):
    x = np.asarray(x, float).reshape(len(y), -1)
    at = x if at is None else np.asarray(at, float).reshape(-1, x.shape[1])
    weights = np.ones(len(y)) if weights is None else weights
    present = np.isfinite(x).all(axis=1) & np.isfinite(y) & np.isfinite(weights) & (weights > 0)
    return x[present], y[present], at, weights[present]


def loess_one(
    x, y, at=None, weights=None, span=0.3, neighbors=None, degree=1, kernel="tricube",
    sigma_ratio=0.4, iterations=0, normalize=True, extrapolate="auto",
):  # fmt: skip
    table_x = x
    x, y, at, weights = present_rows(x, y, at, weights)
    n, d = x.shape
    if n == 0:
        return np.full(len(at), np.nan)
    scale = np.array([trimmed_deviation(column) for column in x.T]) if d > 1 and normalize else np.ones(d)
    fewest = math.comb(d + degree, degree) + 2 * (kernel not in ("uniform", "gaussian"))
    q = min(n, max(fewest, neighbors or math.floor(span * n + 1e-5)))

    def fit(target, damped):
        distance = np.sqrt((((x - target) / scale) ** 2).sum(axis=1))
        h = np.sort(distance)[q - 1] * math.sqrt(max(span, 1))
        if h == 0 or (kernel != "gaussian" and not (distance < h).any()):
            near = (distance == h).astype(float)
        else:
            near = (
                gaussian(distance / h / sigma_ratio)
                if kernel == "gaussian"
                else PROFILES[kernel](distance / h)
            )
        product = near * weights * (robust if (near * weights * robust).any() else 1)
        return local_fit(x, y, product, target, degree, near if damped else None)

    robust = np.ones(n)
    for _ in range(iterations):
        size = np.abs(y - [fit(row, False) for row in x])
        cutoff = max(6 * np.median(size), 1e-7 * size.mean())
        # Residuals of mere rounding are 0 in exact arithmetic.
        exact = cutoff <= 1e-13 * np.abs(y).max()
        robust = np.ones(n) if exact else np.clip(1 - (size / cutoff) ** 2, 0, None) ** 2

    return at_each_target(fit, at, x, table_x, extrapolate)


def kernel_smooth_one(
    x, y, at=None, weights=None, bandwidth=1.0, kernel="gaussian", degree=0, extrapolate="auto"
):
    table_x = x
    x, y, at, weights = present_rows(x, y, at, weights)

    def fit(target, damped):
        u = np.sqrt((((x - target) / bandwidth) ** 2).sum(axis=1))
        near = gaussian(u) if kernel == "gaussian" else PROFILES[kernel](u)
        return local_fit(x, y, near * weights, target, degree, near if damped else None)

    return at_each_target(fit, at, x, table_x, extrapolate)


def _by_feature(one, x, y, at, weights, paired, options):
    y = np.asarray(y, float)
    table = y.reshape(len(y), -1)
    fits = []
    for f, column in enumerate(table.T):
        own = {
            name: value[f] if name == "span" and np.ndim(value) else value for name, value in options.items()
        }
        own_at = at[:, f] if paired and np.ndim(at) == 2 else at
        own_weights = weights[:, f] if np.ndim(weights) == 2 else weights
        fits.append(one(x[:, f] if paired else x, column, own_at, own_weights, **own))
    return np.stack(fits, axis=1).reshape(-1, *y.shape[1:])


def loess(x, y, at=None, weights=None, paired=False, **options):
    return _by_feature(loess_one, x, y, at, weights, paired, options)


def kernel_smooth(x, y, at=None, weights=None, **options):
    return _by_feature(kernel_smooth_one, x, y, at, weights, False, options)


def operator(x, y, at=None, weights=None, **options):
    """For one feature, the matrix from its present values to its fit without robustness weights."""
    present = np.isfinite(x).reshape(len(y), -1).all(axis=1) & np.isfinite(y)
    present &= True if weights is None else weights > 0
    one = kernel_smooth_one if "bandwidth" in options else loess_one
    units = np.where(present, np.eye(len(y)), np.nan)[present]
    at = x[present] if at is None else at
    return np.column_stack([one(x, unit, at, weights, **options) for unit in units]), present
