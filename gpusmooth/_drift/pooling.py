"""What the features tell together: which injections failed, whether jumps last, and the best blend."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from .._backend.arrays import Array, slices, to_host
from .._backend.context import Context
from .._data.arrays import as_floats
from .blend import Blend, Candidates, Knowledge
from .readings import LEAST_NOISE, Readings
from .sums import column_dots, column_sums

# More features than this add time, but no knowledge.
PANEL = 512
# An injection loses weight once its variance is this many times that of the median injection.
FAILED = 2.5
# Each injection starts as if this many features had found it ordinary.
ORDINARY_FEATURES = 10
# Errors this small against the noise are the rounding of an exact fit, and tell nothing.
LEAST_SIZE = 1e-4
# A table has real steps if lasting jumps outnumber the others by this many, plus this share of its curves.
FEWEST_STEPS, STEP_SHARE = 2, 0.02


def _panel(rsd: Array) -> Array:
    """Features spread evenly from the steadiest to the noisiest, whatever their order in the table."""
    (varied,) = np.nonzero(rsd > 100 * LEAST_NOISE)
    ranked = varied[np.argsort(rsd[varied])]
    return ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), PANEL)).astype(np.int64)]


def pooled_blend(
    candidates: Candidates, read: Callable[[Array], Readings], rsd: Array, step: int, context: Context
) -> Blend:
    """Learn from a panel of the features, chosen by their raw `rsd`, which `read` gives `step` at a time."""
    xp, panel, shares = context.xp, _panel(rsd), candidates.shares
    known = Knowledge(context.put(np.ones((candidates.qcs, 1))), steps=False)
    if len(panel) == 0:
        return Blend(candidates, known, shares[0], context)
    parts = slices(len(panel), step)
    kept = read(panel) if len(parts) == 1 else None

    def over_panel(measure: Callable[[Readings], Array]) -> Array:
        return to_host(reduce(add, context.map(lambda part: measure(kept or read(panel[part])), parts, 0.0)))

    def injection_errors(readings: Readings) -> Array:
        _, size = candidates.weigh(readings, readings.ones)
        lasting = candidates.runs.lasting(candidates.runs.jumps(readings))
        return xp.stack([xp.sum(size, axis=1), xp.sum(as_floats(size > LEAST_SIZE), axis=1), lasting])

    def error_products(readings: Readings) -> Array:
        weighed, _ = candidates.weigh(readings, candidates.start(readings, known))
        errors = xp.stack(candidates.errors(readings, weighed)[0])
        errors *= xp.sqrt(readings.sides * weighed.weights)
        # Each feature in units of its own least error, so that the noisy ones do not decide.
        least = xp.min(xp.stack([column_dots(error, error) for error in xp.unstack(errors)]), axis=0)
        errors /= xp.sqrt(least / xp.maximum(column_sums(readings.sides), 1.0) + LEAST_NOISE**2)
        flat = xp.reshape(errors, (errors.shape[0], -1))
        return flat @ flat.mT

    if candidates.iterations:
        total, count, lasting = over_panel(injection_errors)
        steps = lasting.sum() > FEWEST_STEPS + STEP_SHARE * len(panel) * candidates.batches
        known = Knowledge(context.put(_trust(total, count)[:, None]), bool(steps))
    return Blend(
        candidates, known, best_mixture(shares @ over_panel(error_products) @ shares.T) @ shares, context
    )


def _trust(total: Array, count: Array) -> Array:
    """The weight of each injection, from the `total` size of its errors in `count` features."""
    if not count.any():
        return np.ones(len(count))
    usual = np.median(total[count > 0] / count[count > 0])
    size = (total / usual + ORDINARY_FEATURES) / (count + ORDINARY_FEATURES)
    return np.minimum(FAILED / size**2, 1.0)


def best_mixture(products: Array) -> Array:
    """The shares s ≥ 0 with sum 1 that minimise s·products·s, by trying each set of non-zero shares."""
    count = len(products)
    # The slight ridge makes candidates that agree share equally, instead of as rounding has it.
    products = products + np.diag(1e-6 * products.diagonal() + LEAST_NOISE)
    used = np.array(list(product((0.0, 1.0), repeat=count))[1:])
    systems = products * used[:, :, None] * used[:, None, :] + np.eye(count) * (1 - used)[:, :, None]
    shares = np.linalg.solve(systems, used[..., None])[..., 0]
    shares /= shares.sum(axis=1, keepdims=True)
    shares = shares[(shares >= 0).all(axis=1)]
    return shares[np.vecdot(shares @ products, shares).argmin()]
