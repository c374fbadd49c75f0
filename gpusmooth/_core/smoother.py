"""A whole fit of one sample: extrapolation rule, robust passes and the last pass at the targets."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

from .._backend.arrays import Array, namespace
from .engine import Engine, Fit, Job
from .interpolate import InterpolatingEngine
from .robustness import robust_weights, rounding_level
from .scaling import rescale


class Smoother:
    """What depends on x is prepared once; calling it then smooths any number of blocks of y."""

    def __init__(self, job: Job, exact: Callable[[Job], Engine]) -> None:
        sample, at, method, xp = job.sample, job.at, job.method, job.place.xp
        self._outside = None
        if method.extrapolate != "polynomial" and at is not sample.x:
            bounds = [sample.bounds(predictor) for predictor in range(len(at))]
            inside = tuple(
                xp.minimum(xp.maximum(a, low), high) for a, (low, high) in zip(at, bounds, strict=True)
            )
            if method.extrapolate == "nan":
                self._outside = reduce(or_, (a != b for a, b in zip(at, inside, strict=True)))[..., None]
            at = inside
        if method.predictors > 1:
            sample, at = rescale(sample, at, method)

        def engine(targets: tuple[Array, ...], passes: int) -> Engine:
            part = replace(job, sample=sample, at=targets, passes=passes)
            return InterpolatingEngine(part, exact) if method.interpolate else exact(part)

        self._sample, self._iterations = sample, method.iterations
        if at is sample.x:
            self._at_rows = self._at_targets = engine(at, 1 + method.iterations)
        else:
            self._at_targets = engine(at, 1)
            if method.iterations:
                self._at_rows = engine(sample.x, method.iterations)

    def __call__(self, y: Array, prior: Array | None, precision: float, centred: bool = True) -> Fit:
        """Smooth finite (g, n, k) values that were stored with relative `precision`."""
        xp = namespace(y)
        centre = None
        if centred:
            # The point of the range nearest to 0 removes a large offset and makes no value larger.
            low, high = xp.min(y, axis=1, keepdims=True), xp.max(y, axis=1, keepdims=True)
            centre = xp.maximum(low, 0.0) + xp.minimum(high, 0.0)
            y = y - centre
        robust, doubts = None, []
        if self._iterations:
            rounding = rounding_level(self._sample, y, centre, precision)
            for _ in range(self._iterations):
                fit, _, doubtful = self._at_rows.fit(y, prior, robust)
                robust = robust_weights(self._sample, y, fit, rounding)
                doubts.append(doubtful)
        values, _, doubtful = self._at_targets.fit(y, prior, robust)
        if centre is not None:
            values += centre
        if self._outside is not None:
            values = xp.where(self._outside, xp.nan, values)
        doubts = [doubt for doubt in (*doubts, doubtful) if doubt is not None]
        return Fit(values, None, reduce(or_, doubts) if doubts else None)
