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
    `y` may have columns.
    """
    if not (weights > 0).any():
        return np.nan * y[0]
    used = weights > 0 if kernel is None else kernel > 0
    x, y, weights = (np.asarray(array[used], np.longdouble) for array in (x, y, weights))
    points = np.vstack([x, target]) - x[weights.argmax()]
    points -= weights @ points[:-1] / weights.sum()
    weights = np.append(weights, 0)  # the target rides along as a row without weight
    residual, basis, orders, parts = np.concatenate([y, 0 * y[:1]]), [], [], []
    for order in range(degree + 1):
        for factors in combinations_with_replacement(range(x.shape[1]), order):
            term = points[:, list(factors)].prod(axis=1)
            before = weights @ term**2
            for unit in basis * 2:
                term = term - (weights @ (term * unit)) * unit
            if weights @ term**2 > 1e-14 * before:
                basis.append(term / np.sqrt(weights @ term**2))
                parts.append(np.multiply.outer(basis[-1], (weights * basis[-1]) @ residual))
                residual = residual - parts[-1]
                orders.append(order)
    shares = np.ones(degree + 1)
    if kernel is not None:
        by_order = [np.sum(np.square(basis)[np.equal(orders, order)], axis=0) for order in range(degree + 1)]
        distances = np.cumsum(by_order, axis=0) * weights.sum() - 1
        of_rows = np.max(kernel[used] / kernel.max() * distances[-1, :-1])
        limit = max(49, weights.sum() ** 2 / (weights @ weights), of_rows)
        shares = limit / np.maximum(distances[:, -1], limit)
    return np.float64(sum(shares[order] * part[-1] for order, part in zip(orders, parts, strict=True)))


def local_likelihood(x, rates, weights, target, degree, family):
    """Iteratively reweighted least squares, for windows in which the maximum exists."""
    if not (weights > 0).any():
        return np.nan
    x, rates, weights = x[weights > 0], rates[weights > 0], weights[weights > 0]
    offsets = (x - target) / np.abs(x - target).max(axis=0).clip(1e-300)
    factors = [
        f for order in range(degree + 1) for f in combinations_with_replacement(range(x.shape[1]), order)
    ]
    design = np.column_stack([offsets[:, list(f)].prod(axis=1) for f in factors])
    mean = np.exp if family == "poisson" else lambda link: 1 / (1 + np.exp(-link))
    flat = weights @ rates / weights.sum()
    coefficients = np.zeros(len(factors))
    coefficients[0] = np.log(flat if family == "poisson" else flat / (1 - flat))
    for iteration in range(200):
        means = mean(design @ coefficients)
        variances = means if family == "poisson" else means * (1 - means)
        root = np.sqrt(weights * variances)
        step = np.linalg.lstsq(design * root[:, None], root * (rates - means) / variances.clip(1e-300))[0]
        coefficients += step * (0.3 if iteration < 5 else 1)
        if np.abs(step).max() < 1e-10:
            return mean(coefficients[0])
    raise ArithmeticError("no maximum")


def at_each_target(fit, at, x, table_x, extrapolate, period=None):
    """`fit` takes a target, and whether it may be damped."""
    table_x = np.asarray(table_x, float).reshape(-1, x.shape[1])
    table_x = table_x[np.isfinite(table_x).all(axis=1)]
    result = [np.nan] * len(at)
    wraps = np.isfinite(periods_of(period, x))
    for i in np.flatnonzero(np.isfinite(at).all(axis=1) & (len(x) > 0)):
        low, high = np.where(wraps, -np.inf, x.min(axis=0)), np.where(wraps, np.inf, x.max(axis=0))
        inside, target = np.clip(at[i], low, high), at[i]
        if extrapolate == "constant":
            target = inside
        elif extrapolate == "auto":
            stops_short = np.where(target < low, low > table_x.min(axis=0), high < table_x.max(axis=0))
            target = np.where(stops_short, inside, target)
        within = (inside == target).all()
        if within or extrapolate != "nan":
            result[i] = fit(target, within and extrapolate == "auto")
    return np.array(np.broadcast_arrays(*result))


def periods_of(period, x):
    """One for each predictor, with NaN for none."""
    return np.broadcast_to(np.array(period, float), x.shape[1])


def nearest_turn(x, target, period):
    """The rows moved by whole periods, to within half of one from the target."""
    periods = periods_of(period, x)
    return x - np.nan_to_num(periods * np.floor((x - target) / periods + 0.5 + 1e-10))


def circular_deviation(values, period):
    return period / (2 * np.pi) * np.exp(2j * np.pi * values / period).std()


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
    present = np.isfinite(np.column_stack([x, y, weights])).all(axis=1) & (weights > 0)
    return x[present], y[present], at, weights[present]


def smooth_one(x, y, at, weights, window, degree, iterations, extrapolate, period, family, totals):
    """`window` takes the present rows, and gives the function from their offsets to their kernel weights."""
    table_x = x
    if totals is not None:
        y, weights = y / np.where(totals > 0, totals, np.nan), totals * (1 if weights is None else weights)
    x, y, at, weights = present_rows(x, y, at, weights)
    if len(x) == 0:
        return np.full(len(at), np.nan)
    kernel_weights = window(x)

    def fit(target, damped):
        rows = nearest_turn(x, target, period)
        near = kernel_weights(rows - target)
        if family != "gaussian":
            return local_likelihood(rows, y, near * weights, target, degree, family)
        product = near * weights * (robust if (near * weights * robust).any() else 1)
        return local_fit(rows, y, product, target, degree, near if damped else None)

    robust = np.ones(len(x))
    for _ in range(iterations):
        size = np.abs(y - [fit(row, False) for row in x])
        cutoff = max(6 * np.median(size), 1e-7 * size.mean())
        # Residuals of mere rounding are 0 in exact arithmetic.
        exact = cutoff <= 1e-13 * np.abs(y).max()
        robust = np.ones(len(x)) if exact else np.clip(1 - (size / cutoff) ** 2, 0, None) ** 2

    return at_each_target(fit, at, x, table_x, extrapolate, period)


def loess_one(
    x, y, at=None, weights=None, span=0.3, neighbors=None, degree=1, kernel="tricube",
    sigma_ratio=0.4, iterations=0, normalize=True, extrapolate="auto",
    min_bandwidth=0, period=None, family="gaussian", totals=None,
):  # fmt: skip
    def window(x):
        n, d = x.shape
        scale = np.ones(d)
        if d > 1 and normalize:
            columns = zip(x.T, periods_of(period, x), strict=True)
            scale = [trimmed_deviation(c) if np.isnan(p) else circular_deviation(c, p) for c, p in columns]
        fewest = math.comb(d + degree, degree) + 2 * (kernel not in ("uniform", "gaussian"))
        q = min(n, max(fewest, neighbors or math.floor(span * n + 1e-5)))

        def kernel_weights(offsets):
            distance = np.sqrt(((offsets / scale) ** 2).sum(axis=1))
            h = max(np.sort(distance)[q - 1] * math.sqrt(max(span, 1)), min_bandwidth)
            if h == 0 or (kernel != "gaussian" and not (distance < h).any()):
                return (distance == h).astype(float)
            return (
                gaussian(distance / h / sigma_ratio)
                if kernel == "gaussian"
                else PROFILES[kernel](distance / h)
            )

        return kernel_weights

    return smooth_one(x, y, at, weights, window, degree, iterations, extrapolate, period, family, totals)


def kernel_smooth_one(
    x, y, at=None, weights=None, bandwidth=1.0, kernel="gaussian", degree=0, extrapolate="auto",
    truncate=None, iterations=0, period=None, family="gaussian", totals=None,
):  # fmt: skip
    def kernel_weights(offsets):
        u = np.sqrt(((offsets / bandwidth) ** 2).sum(axis=1))
        if truncate is not None:
            return np.exp(-u * u / 2) * (u <= truncate)
        return gaussian(u) if kernel == "gaussian" else PROFILES[kernel](u)

    return smooth_one(
        x, y, at, weights, lambda _: kernel_weights, degree, iterations, extrapolate, period, family, totals
    )


def _by_feature(one, x, y, at, weights, paired, options):
    y = np.asarray(y, float)
    if (groups := options.pop("groups", None)) is not None:
        return _by_group(one, x, y, at, weights, paired, options, groups)
    table = y.reshape(len(y), -1)
    fits = []
    for f, column in enumerate(table.T):
        own = {
            name: value[f] if name == "span" and np.ndim(value) else value for name, value in options.items()
        }
        if np.ndim(own.get("totals")) == 2:
            own["totals"] = own["totals"][:, f]
        own_at = at[:, f] if paired and np.ndim(at) == 2 else at
        own_weights = weights[:, f] if np.ndim(weights) == 2 else weights
        fits.append(one(x[:, f] if paired else x, column, own_at, own_weights, **own))
    return np.stack(fits, axis=1).reshape(-1, *y.shape[1:])


def _by_group(one, x, y, at, weights, paired, options, groups):
    fits, result = [], np.full(y.shape, np.nan)
    for rows in groups == np.unique(groups)[:, None]:
        own = options | {"totals": options["totals"][rows]} if "totals" in options else dict(options)
        fits.append(
            _by_feature(one, x[rows], y[rows], at, None if weights is None else weights[rows], paired, own)
        )
        if at is None:
            result[rows] = fits[-1]
    return result if at is None else np.stack(fits)


def loess(x, y, at=None, weights=None, paired=False, **options):
    return _by_feature(loess_one, x, y, at, weights, paired, options)


def kernel_smooth(x, y, at=None, weights=None, paired=False, **options):
    return _by_feature(kernel_smooth_one, x, y, at, weights, paired, options)


def operator(x, y, at=None, weights=None, **options):
    """For one feature, the matrix from its present values to its fit without robustness weights."""
    present = np.isfinite(x).reshape(len(y), -1).all(axis=1) & np.isfinite(y)
    present &= True if weights is None else weights > 0
    one = kernel_smooth_one if "bandwidth" in options else loess_one
    units = np.where(present, np.eye(len(y)), np.nan)[present]
    at = x[present] if at is None else at
    entries = one(x, units.T, at, weights, **options)
    return entries.reshape(len(entries), -1) * np.ones(len(units)), present
