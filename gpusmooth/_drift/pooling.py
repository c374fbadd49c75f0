"""What many features tell together: which QC injections failed, and the best blend of fits."""

from typing import NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, namespace, to_host
from .._backend.fusion import elementwise, stack
from .._data.arrays import as_floats
from .._scale.excerpt import evenly_spaced
from .blend import Blend
from .candidates import Candidates
from .fit import DriftModel
from .odds import OUTLIER
from .readings import LEAST_NOISE
from .segments import LONGEST_RUN
from .sums import TINY, mean_and_deviation
from .table import Table

# More features than this add time, but no knowledge.
PANEL = 512
# An injection loses weight once its variance is this many times that of the median injection.
NOISY = 2.5
# Each injection starts as if this many features had found it ordinary: for its weight, and before it fails.
ORDINARY_FOR_WEIGHT, ORDINARY_FOR_FAILURE = 10, 4
# Errors this small against the noise are the rounding of an exact fit, and tell nothing.
LEAST_SIZE = 1e-4
# A QC has not failed if the samples beside it have this share of its departures.
LEAST_SHARED = 0.35
# A QC is empty if it has under this share of the values that both QCs and its batch's samples usually have.
EMPTY = 0.2


class QcSums(NamedTuple):
    """(q,) sums over the features of the panel."""

    present: HostArray
    present_in_samples: HostArray  # the mean number of values in the samples of the QC's batch
    outlying: HostArray  # values far from the trend
    size: HostArray  # of the errors in predicting the QC, in units of noise
    predicted: HostArray  # how many such errors there are
    levels: HostArray  # (3, q): see `Witnesses.level_terms`
    slopes: HostArray  # (4, q): see `Witnesses.slope_terms`


def varied_features(table: Table) -> HostArray:
    """The features that vary at the anchors, from the steadiest to the noisiest.

    A panel that is spread evenly over these does not depend on the order of the table's features.
    """
    xp = table.context.xp

    def deviation(features: slice) -> Array:
        logs = table.anchor_logs(features)
        present = xp.isfinite(logs)
        logs -= xp.max(xp.where(present, logs, -xp.inf), axis=0)
        return mean_and_deviation(logs, present)[1]

    if not table.blocks:
        return np.empty(0, np.int64)
    deviations = to_host(xp.concat(table.context.map(deviation, table.blocks, 0.0)))
    (varied,) = np.nonzero(deviations > LEAST_NOISE)
    return varied[np.argsort(deviations[varied])]


def panel_of(varied: HostArray, size: int = PANEL) -> HostArray:
    return varied[evenly_spaced(len(varied), size)]


def pooled_blend(model: DriftModel, candidates: Candidates, panel: HostArray) -> Blend:
    """The blend with the least error over the `panel`."""

    def error_products(features: HostArray) -> Array:
        evidence = model.evidence(model.table.read(features))
        return candidates.error_products(evidence.smooth, evidence.prior)

    shares = candidates.best_mixture(model.table.sum_over(panel, error_products))
    return Blend(candidates, shares, model.table.context)


def assess_qcs(model: DriftModel, panel: HostArray) -> tuple[HostArray, HostArray]:
    """On the host, which of the q QCs failed and the weight of each. The model is a witnessed blend."""
    table = model.table
    xp = table.context.xp

    def measure(features: HostArray) -> Array:
        block = table.read(features)
        evidence = model.evidence(block)
        readings = evidence.readings
        assert evidence.witnesses is not None
        trends, curve, _ = model.smoothed(evidence)
        size = trends.error_sizes
        assert size is not None
        departures = evidence.witnesses.departures(curve)
        outlying, predicted = _outlying_and_predicted(departures.qc, readings.noise, size)
        in_samples = readings.batches.spread(table.batches.total(block.ones))
        terms = [readings.ones, in_samples, outlying, size, predicted]
        terms += [*evidence.witnesses.level_terms(), *evidence.witnesses.slope_terms(departures)]
        return stack([xp.sum(each, axis=1) for each in terms])

    totals = table.sum_over(panel, measure)
    sums = QcSums._make([*totals[:5], totals[5:8], totals[8:]])
    # The share of the QC's departures that the samples have too, on the side where they have more of it.
    shared = np.clip((sums.slopes[0::2] / (sums.slopes[1::2] + TINY)).max(axis=0), 0.0, 1.0)
    wild = (2 * sums.outlying > sums.present + ORDINARY_FOR_FAILURE) & (shared < LEAST_SHARED)

    # Many QCs that all differ from their samples are another pool, and still show the drift in their batch.
    sequence = table.sequence
    qcs = np.diff(sequence.anchor_starts)
    other_pool = (np.bincount(sequence.anchor_batch, wild, len(qcs)) == qcs) & (qcs > LONGEST_RUN)
    wild &= ~other_pool[sequence.anchor_batch]

    # A lone QC sets its batch's level, so it shows only as an offset in most features that the samples lack.
    offset, lacking, outlying = sums.levels
    unshared = lacking * np.sign(offset) > (1 - LEAST_SHARED) * np.abs(offset)
    alone = qcs[sequence.anchor_batch] == 1
    wild |= alone & unshared & (2 * np.abs(outlying) > sums.present + ORDINARY_FOR_FAILURE)

    samples = np.bincount(sequence.batch, sequence.is_study)[sequence.anchor_batch]
    usual = np.minimum(sums.present_in_samples / np.maximum(samples, 1), np.quantile(sums.present, 0.75))
    empty = sums.present + ORDINARY_FOR_FAILURE < EMPTY * (usual + ORDINARY_FOR_FAILURE)
    return wild | empty, _trust(sums, shared)


@elementwise
def _outlying_and_predicted(departure: Array, noise: Array, size: Array) -> tuple[Array, Array]:
    outlying = namespace(size).abs(departure) > OUTLIER * noise + LEAST_SIZE
    return as_floats(outlying), as_floats(size > LEAST_SIZE)


def _trust(sums: QcSums, shared: HostArray) -> HostArray:
    """Each injection's weight: its inverse variance against `NOISY`, less the errors that are drift."""
    seen = sums.predicted > 0
    if not seen.any():
        return np.ones(len(seen))
    usual = np.median(sums.size[seen] / sums.predicted[seen])
    size = (sums.size / usual + ORDINARY_FOR_WEIGHT) / (sums.predicted + ORDINARY_FOR_WEIGHT)
    size = 1 + (1 - shared) * (size - 1)
    trust: HostArray = np.minimum(NOISY / size**2, 1.0)
    return trust
