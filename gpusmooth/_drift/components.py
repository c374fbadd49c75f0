"""Without QCs: the main patterns in which samples differ, apart from any trend that those patterns have.

Biology makes a feature's local means noisy. Where features share it, its principal components tell each
sample's part, and protecting them takes that noise out of the trends.
"""

import numpy as np

from .._backend.arrays import Array, HostArray, to_host
from .._data.arrays import as_floats
from .blend import Blend
from .candidates import Candidates
from .fit import DriftModel
from .readings import LEAST_NOISE, Readings, robust_scale
from .sums import column_sums

# At most this many components, and one for so many samples or features.
MOST_COMPONENTS, SIZE_PER_COMPONENT = 3, 8
# The gram of the samples takes memory in their square. So many samples have little noise in their means.
MOST_SAMPLES = 2000


def detrended_components(model: DriftModel, candidates: Candidates, panel: HostArray) -> HostArray | None:
    """Return (s, c) scores of the study samples on the host, or None if no component is of use."""
    table = model.table
    context = table.context
    xp = context.xp
    samples = len(table.sequence.anchors)
    count = min(MOST_COMPONENTS, min(samples, len(panel)) // SIZE_PER_COMPONENT)
    if count == 0 or samples > MOST_SAMPLES:
        return None

    def products(features: HostArray) -> Array:
        """Of the residuals with themselves, and of the trends with the residuals."""
        evidence = model.evidence(table.read(features))
        readings = evidence.readings
        curve = model.smoothed(evidence)[1]
        residuals = (readings.logs - curve) * readings.ones
        unit = robust_scale(xp.abs(residuals), column_sums(readings.ones))
        inverse = as_floats(unit > 100 * LEAST_NOISE) / unit
        residuals *= inverse
        return xp.stack([residuals, curve * inverse]) @ residuals.mT

    gram, cross = table.sum_over(panel, products)
    variances, vectors = np.linalg.eigh(gram)
    strong = variances[-count:] > LEAST_NOISE * (1 + variances[-1])
    if not strong.any():
        return None
    scores = (gram + cross) @ (vectors[:, -count:][:, strong] / variances[-count:][strong])

    # A component has no trend, unless its own errors call for one.
    readings = Readings(context.put(scores), context.put(np.isfinite(scores)), table.anchor_batches)
    curve = Blend(candidates, candidates.shares[0], context)(readings, readings.ones).curve
    return to_host(readings.logs - curve)
