"""What the features tell together: which QC injections failed, and which blend predicts best."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from operator import add

import numpy as np

from .._backend.arrays import Array, slices, to_host
from .._backend.place import Place
from .._inputs.arrays import as_floats
from .blend import LEAST_NOISE, Blend, Candidates
from .readings import Readings

# More features than this add time, but no knowledge.
PANEL = 512
# An injection loses weight once its variance is this many times that of the median injection.
FAILED = 2.5
# Each injection starts as if this many features had found it ordinary.
ORDINARY_FEATURES = 10
# Errors this small against the noise are the rounding of an exact fit, and tell nothing.
LEAST_SIZE = 1e-4


def _panel(rsd: Array) -> Array:
    """Features spread evenly from the steadiest to the noisiest, whatever their order in the table."""
    (varied,) = np.nonzero(rsd > 100 * LEAST_NOISE)
    ranked = varied[np.argsort(rsd[varied])]
    return ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), PANEL)).astype(np.int64)]


def pooled_blend(
    candidates: Candidates, read: Callable[[Array], Readings], rsd: Array, step: int, place: Place
) -> Blend:
    """Learn from a panel of the features, chosen by their raw `rsd`, which `read` gives `step` at a time."""
    xp, panel, trust = place.xp, _panel(rsd), np.ones(candidates.qcs)
    if len(panel) == 0:
        return Blend(candidates, trust, candidates.shares[0], place)

    def over_panel(measure: Callable[[Readings, Array], Array]) -> Array:
        known = place.put(trust[:, None])
        parts = place.map(lambda part: measure(read(panel[part]), known), slices(len(panel), step), 0.0)
        return to_host(reduce(add, parts))

    def injection_errors(readings: Readings, trust: Array) -> Array:
        _, size = candidates.weigh(readings, trust)
        return xp.stack([xp.sum(size, axis=1), xp.sum(as_floats(size > LEAST_SIZE), axis=1)])

    def error_products(readings: Readings, trust: Array) -> Array:
        weighed, _ = candidates.weigh(readings, trust)
        errors, counts = candidates.errors(readings, weighed)[0], readings.sides
        errors *= xp.sqrt(counts * weighed.weights)
        # Each feature in units of its own least error, so that the noisy ones do not decide.
        least = xp.min(xp.sum(errors * errors, axis=1), axis=0) / xp.maximum(xp.sum(counts, axis=0), 1.0)
        flat = xp.reshape(errors / xp.sqrt(least + LEAST_NOISE**2), (errors.shape[0], -1))
        return flat @ flat.mT

    if candidates.iterations:
        total, count = over_panel(injection_errors)
        if count.any():
            usual = np.median(total[count > 0] / count[count > 0])
            size = (total / usual + ORDINARY_FEATURES) / (count + ORDINARY_FEATURES)
            trust = np.minimum(FAILED / size**2, 1.0)
    shares = candidates.shares
    return Blend(
        candidates, trust, best_mixture(shares @ over_panel(error_products) @ shares.T) @ shares, place
    )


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
