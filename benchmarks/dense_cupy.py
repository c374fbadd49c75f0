"""The jobs as one would first write them in CuPy: whole matrices, and no checks."""

import cupy as cp


def tricube(x, at, q):
    offsets = x - at[..., None]
    distance = cp.abs(offsets)
    h = cp.partition(distance, q - 1, axis=-1)[..., q - 1 : q]
    u = cp.minimum(distance / h, 1)
    rest = 1 - u * u * u
    return rest * rest * rest, offsets


def loess(x, y, span=0.3, iterations=0, at=None):
    """Complete features. With iterations, `at` must start with x."""
    k0, offsets = tricube(x, x if at is None else at, int(span * len(x) + 1e-5))
    k1 = k0 * offsets
    k2 = k1 * offsets
    m0, m1, m2 = (k.sum(axis=1, keepdims=True) for k in (k0, k1, k2))
    fit = ((m2 * k0 - m1 * k1) / (m0 * m2 - m1 * m1)) @ y
    for _ in range(iterations):
        size = cp.abs(y - fit[: len(x)])
        median = cp.sort(size, axis=0)[(len(x) - 1) // 2 : len(x) // 2 + 1].mean(axis=0)
        b = cp.maximum(1 - (size / (6 * median)) ** 2, 0) ** 2
        by = b * y
        m0, m1, m2 = k0 @ b, k1 @ b, k2 @ b
        fit = (m2 * (k0 @ by) - m1 * (k1 @ by)) / (m0 * m2 - m1 * m1)
    return fit


def loess_with_gaps(x, y, **options):
    """Each feature has its own distances, so they take turns."""
    fit = cp.empty_like(y)
    for f in range(y.shape[1]):
        present = cp.isfinite(y[:, f])
        order = cp.argsort(~present)
        fit[order, f] = loess(x[present], y[present, f][:, None], at=x[order], **options)[:, 0]
    return fit


def gaussian(images, sigma, truncate=4):
    """Square images, reflected at their edges."""
    cells, radius = cp.arange(images.shape[-1]), int(truncate * sigma + 0.5)
    matrix = 0
    for source in (cells, -1 - cells, 2 * len(cells) - 1 - cells):
        distance = cp.abs(cells[:, None] - source)
        matrix = matrix + cp.exp(-0.5 * (distance / sigma) ** 2) * (distance <= radius)
    matrix = (matrix / matrix.sum(axis=1, keepdims=True)).astype(images.dtype)
    return matrix @ (images.reshape(-1, len(cells)) @ matrix.T).reshape(images.shape)
