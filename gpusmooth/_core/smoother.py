"""A whole fit of one sample: extrapolation rule, robust passes and the last pass at the targets."""

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from .._backend import progress
from .._backend.arrays import Array, namespace
from .engine import Engine, Exact, Fit, Job
from .interpolate import InterpolatingEngine
from .robustness import robust_weights, rounding_level
from .sample import Sample
from .scaling import rescale


class Block(NamedTuple):
    """Some columns of y on one sample."""

    y: Array  # (g, n, k), finite
    precision: float  # the relative rounding with which y was stored
    prior: Array | None = None  # the columns' own weights, for one geometry only
    robust: Array | None = None  # the weights of the last pass, if an earlier run has found them
    centre: Array | None = None  # (g, 1, k): what has been taken off y
    as_it_is: bool = False  # whether its fit is accurate without that

    def centred(self) -> "Block":
        """Less the point of each range nearest to 0, which removes an offset and makes no value larger."""
        xp = namespace(self.y)
        low, high = xp.min(self.y, axis=1, keepdims=True), xp.max(self.y, axis=1, keepdims=True)
        centre = xp.maximum(low, 0.0) + xp.minimum(high, 0.0)
        return self._replace(y=self.y - centre, centre=centre)

    def rounding(self, sample: Sample) -> Array:
        return rounding_level(sample, self.y, self.centre, self.precision)


def prepared(job: Job) -> tuple[Job, Array | None]:
    """The job as engines take it and, if its targets were moved into the data's range, which (g, m, 1)."""
    sample, at, method, xp = job.sample, job.at, job.method, job.context.xp
    outside = None
    if method.extrapolate != "polynomial" and at is not sample.x:
        bounds = [sample.bounds(predictor) for predictor in range(len(at))]
        inside = tuple(
            xp.minimum(xp.maximum(a, low), high) for a, (low, high) in zip(at, bounds, strict=True)
        )
        outside = reduce(or_, (a != b for a, b in zip(at, inside, strict=True)))[..., None]
        at = inside
    if method.predictors > 1:
        sample, at = rescale(sample, at, method)
    return job if at is job.at else replace(job, sample=sample, at=at), outside


def within_range(values: Array, outside: Array | None, job: Job) -> Array:
    """NaN at the targets that `prepared` moved, if the method asks for that."""
    hides = outside is not None and job.method.extrapolate == "nan"
    return job.context.xp.where(outside, job.context.xp.nan, values) if hides else values


def either(*doubts: Array | None) -> Array | None:
    raised = [doubt for doubt in doubts if doubt is not None]
    return reduce(or_, raised) if raised else None


class Smoother:
    """What depends on x is prepared once; calling it then smooths any number of blocks of y."""

    def __init__(self, job: Job, exact: Exact) -> None:
        job, self.outside = prepared(job)
        self.job = job
        method, rows = job.method, job.sample.x

        def engine(targets: tuple[Array, ...], passes: int) -> Engine:
            part = replace(job, at=targets, passes=passes)
            return InterpolatingEngine(part, exact) if method.interpolate else exact(part)

        if job.at is rows:
            self.at_rows = self.at_targets = engine(rows, 1 + method.iterations)
        else:
            self.at_targets = engine(job.at, 1)
            if method.iterations:
                self.at_rows = engine(rows, method.iterations)

    def __call__(self, block: Block) -> Fit:
        block = block if block.as_it_is else block.centred()
        robust, doubtful = self.robust_weights(block)
        with progress.share(1 / (1 + self.job.method.iterations)):
            fit = self.at_targets.fit(block.y, block.prior, robust)
        values = fit.values
        if block.centre is not None:
            values += block.centre
        return Fit(within_range(values, self.outside, self.job), None, either(doubtful, fit.doubtful))

    def robust_weights(self, block: Block) -> tuple[Array | None, Array | None]:
        """The weights for the last pass over a centred block, and the doubtful columns."""
        sample, iterations, y = self.job.sample, self.job.method.iterations, block.y
        if block.robust is not None or not iterations:
            return block.robust, None
        robust = doubtful = None
        rounding = block.rounding(sample)
        for _ in range(iterations):
            with progress.share(1 / (1 + iterations)):
                fit = self.at_rows.fit(y, block.prior, robust)
            robust, doubtful = robust_weights(sample, y, fit.values, rounding), either(doubtful, fit.doubtful)
        return robust, doubtful
