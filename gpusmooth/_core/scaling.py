"""Putting several predictors on one scale, so that distances between rows mean something."""

from dataclasses import replace

import numpy as np

from .._backend.arrays import Array, namespace, positions
from .method import Method
from .sample import Points, Sample

TRIMMED_SHARE = 0.1


def rescale(sample: Sample, at: Points, method: Method) -> tuple[Sample, Points]:
    """Centre the predictors and divide them by their bandwidths or spreads."""
    xp = namespace(at[0])
    ordered = [
        xp.sort(x if sample.real is None else xp.where(sample.real, x, xp.inf), axis=1) for x in sample.x
    ]
    medians = [sample.row(x, sample.count // 2) for x in ordered]
    # Dividing by the range first keeps squares from overflowing, whatever the unit.
    ranges = [sample.row(x, sample.count - 1) - x[:, :1] for x in ordered]
    if method.relative:
        units = ranges
    elif method.bandwidth is not None:
        units = list(method.bandwidth)
    elif method.normalize:
        units = [
            extent * _trimmed_deviation(sample, (x - median) / extent)
            for x, median, extent in zip(ordered, medians, ranges, strict=True)
        ]
    else:
        units = [xp.max(xp.stack(ranges), axis=0)] * len(ranges)
    if method.adaptive or method.relative:
        # A constant predictor has no scale. It must not decide distances, so it is left out of them.
        units = [xp.where(unit > 0, unit, xp.inf) for unit in units]

    def convert(points: Points) -> Points:
        return tuple((x - median) / unit for x, median, unit in zip(points, medians, units, strict=True))

    scaled = replace(sample, x=convert(sample.x))
    return scaled, scaled.x if at is sample.x else convert(at)


def _trimmed_deviation(sample: Sample, ordered: Array) -> Array:
    xp = namespace(ordered)
    rank = positions(ordered.shape[1], ordered)

    def deviation(trim: Array) -> Array:
        kept = (rank >= sample.column(trim)) & (rank < sample.column(sample.count - trim))
        size = sample.column((sample.count - 2 * trim).astype(np.float64))
        mean = xp.sum(xp.where(kept, ordered, 0.0), axis=1, keepdims=True) / size
        squares = xp.sum(xp.where(kept, (ordered - mean) ** 2, 0.0), axis=1, keepdims=True)
        return xp.sqrt(squares / (size - 1.0))

    trimmed = deviation(np.ceil(TRIMMED_SHARE * sample.count).astype(np.int64))
    return xp.where(trimmed > 0, trimmed, deviation(np.zeros_like(sample.count)))
