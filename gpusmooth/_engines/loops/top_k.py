"""The distances, bandwidths and kernel weights of `_local.pipeline` in one loop, a target at a time."""

import math

from .window import ADAPTIVE, WINDOW, Vector, kernel_weight

# The bits of infinity. Floats that are not negative have the order of their bits, which compare faster.
HIGHEST = 0x7FF0 << 48


def split(keys: Vector, probe: int) -> tuple[int, int, int]:
    """How many keys are at most `probe`, the largest of those, and the smallest of the others."""
    count, below, above = 0, 0, HIGHEST
    for j in range(len(keys)):
        within = keys[j] <= probe
        count += within
        below = max(below, keys[j] if within else 0)
        above = min(above, HIGHEST if within else keys[j])
    return count, below, above


def qth_smallest(keys: Vector, q: int, guess: int, floats: Vector, bits: Vector) -> int:
    """Close in from a `guess` by counting, which unlike partitioning vectorises.

    `floats` and `bits` are views of one number, to turn either into the other.
    """
    low, high, probe = 0, HIGHEST, guess
    for step in range(256):
        count, below, above = split(keys, probe)
        if count == q or count == q - 1:
            return below if count == q else above
        low, high = (low, below) if count > q else (above, high)
        if low >= high:
            break
        # In a plane, the count grows with the squared distance. Halving the bits ends any other case.
        bits[0] = below if count > q else above
        floats[0] *= (q - 0.5) / (count - 0.5 if count > q else count + 0.5)
        probe = bits[0]
        if not low <= probe < high or (step > 3 and step % 2):
            probe = low + (high - low) // 2
    return low


def weigh_by_top_k(
    x: Vector, at: Vector, size: Vector, count: Vector, q: Vector, factor: Vector, weights: Vector,
    keys: Vector, windows: Vector, floats: Vector, bits: Vector,
) -> None:  # fmt: skip
    """Fill the (g, t, r) `weights`, of which `keys` is a view, and the (4, g, t) `windows`.

    `x` and `at` have the predictors first, and only the first `count` rows are present.
    """
    found = 0
    for f in range(weights.shape[0]):
        for i in range(weights.shape[1]):
            weights[f, i, :] = 0.0
            row, row_keys = weights[f, i, : count[f]], keys[f, i, : count[f]]
            for predictor in range(len(x)):
                positions, target = x[predictor, f], at[predictor, f, i]
                for j in range(len(row)):
                    row[j] += (positions[j] - target) * (positions[j] - target)
            bits[0] = split(row_keys, -1)[2]
            nearest, h = math.sqrt(floats[0]), factor[f]
            if ADAPTIVE:
                found = qth_smallest(row_keys, q[f], found, floats, bits)
                bits[0] = found
                h *= math.sqrt(floats[0])
            scale, reach, rounding = WINDOW(h, nearest, size[f, i])
            windows[0, f, i] = nearest
            windows[1, f, i] = scale
            windows[2, f, i] = reach
            windows[3, f, i] = rounding
            for j in range(len(row)):
                row[j] = kernel_weight(math.sqrt(row[j]), nearest, scale, reach)


ENTRY_POINTS = (weigh_by_top_k,)
