"""Scoring candidate windows from the operator's diagonal, and choosing among them."""

import math
import sys
from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import progress
from .._backend.arrays import Array, to_device_of
from .._core.engine import Exact, Fit, Job
from .._core.method import Method
from .._core.smoother import Block
from .._data.table import Table
from .._scatter.run import summaries
from .._scatter.task import Task, Worker
from .measure import leverages, measured
from .operator import row_count
from .residuals import (
    at_rows,
    pilot_for,
    squared_residuals,
    standardised,
    weighted_sum,
    with_outliers_drawn_in,
)

CRITERIA = ("aicc", "gcv", "loo")
MOST_CANDIDATES = 1000
# A row that counts this nearly for all of its own fit has no neighbours to predict it.
ALONE = 1 - 1e-8
# Scores this close differ by rounding, as when ties in x make several spans one fit.
TIE = 1e-9


def log_scores(
    table: Table, method: Method, spans: Array, least: int, share: float, criterion: str, device: str
) -> tuple[Array, Array]:
    """The (candidates, features) scores, as logarithms unless they are AICc, and each feature's rows.

    Both are on the host. A span below 1 that gives a feature fewer than `least` neighbours scores inf,
    and an exact fit −inf. For a method with a bandwidth, `spans` are factors on it.
    """
    task = Task(partial(_scorer, spans, least, criterion), len(spans) + 1, "plain", "leverages", len(spans))
    found = summaries(table, replace(method, interpolate=False), share, device, task)
    return np.where(np.isnan(found[:-1]), np.inf, found[:-1]), found[-1]


def best(scores: Array, rows: Array, pooled: bool) -> Array:
    """For each feature, the position of its best among ascending candidates. The widest wins a tie."""
    if pooled:
        scores = np.broadcast_to(pooled_scores(scores, rows)[:, None], scores.shape)
    return len(scores) - 1 - np.argmax(scores[::-1] <= scores.min(axis=0) + TIE, axis=0)


def pooled_scores(scores: Array, rows: Array) -> Array:
    """The weighted mean of logarithms, in which units cancel, over the features that suit every candidate.

    A feature that is fitted exactly has no say. A candidate that most of the data cannot use is ruled
    out, so that it does not take theirs away.
    """
    usable = np.isfinite(scores)
    rows = rows * (usable.any(axis=0) & (scores > -np.inf).all(axis=0))
    allowed = 2 * (usable @ rows) > rows.sum()
    rows = rows * usable[allowed].all(axis=0)
    if not rows.any():
        return np.full(len(scores), np.inf)
    return np.where(allowed, np.where(usable, scores, 0.0) @ rows / rows.sum(), np.inf)


def _scorer(spans: Array, least: int, criterion: str, job: Job, exact: Exact) -> Worker:
    xp, sample = job.context.xp, job.sample
    job = replace(job, room=job.room / len(spans))
    pilot = pilot_for(job, exact) if job.method.iterations else None
    passes = len(spans) + (0 if pilot is None else 1 + job.method.iterations)
    job = replace(job, method=replace(job.method, iterations=0), own_weights=False, diagnostic="leverage")
    rows = row_count(sample)[:, None, None]
    candidates = [_Candidate(job, exact, span, least, criterion) for span in spans.tolist()]

    def rounding(block: Block) -> Array:
        """Residuals below our own rounding would choose at random. That of float32 data is just noise."""
        return block._replace(precision=sys.float_info.epsilon / 4).rounding(sample)

    def work(block: Block) -> Fit:
        doubtful, pilot_rounding = None, 0.0
        if pilot is not None:
            pilot_rounding = rounding(block.centred())
            with progress.share(1 - len(spans) / passes):
                block, doubtful = with_outliers_drawn_in(pilot, block)
        standard, unit = standardised(block)
        floor = xp.maximum(rounding(standard), pilot_rounding / unit) ** 2
        units = 2.0 * xp.log(unit)
        units = units if sample.heaviest is None else units + xp.log(sample.heaviest)[..., None]
        scores = []
        for candidate in candidates:
            with progress.share(1 / passes):
                squares = squared_residuals(candidate.smoother, standard)
            scores.append(candidate.score(squares, rows, floor) + units)
        return Fit(xp.concat([*scores, xp.broadcast_to(rows, units.shape)], axis=1), None, doubtful)

    return work


class _Candidate:
    def __init__(self, job: Job, exact: Exact, span: float, least: int, criterion: str) -> None:
        method, count, self._criterion = job.method, job.sample.count, criterion
        spans = np.full(len(count), span)
        sample = replace(job.sample, span=spans, neighbors=method.neighbor_counts(count, spans))
        self.smoother = at_rows(replace(job, sample=sample), exact)
        narrow = (method.adaptive and span < 1) & (method.wanted_neighbors(count, spans) < least)
        self._penalty = to_device_of(np.where(narrow, math.inf, 0.0)[:, None, None], sample.x[0])
        diagnoses = self.smoother.at_rows.diagnoses
        self._leverage = None if diagnoses else measured(self.smoother.job, exact, leverages)

    def score(self, squares: Fit, rows: Array, floor: Array) -> Array:
        xp, weights = self.smoother.job.context.xp, self.smoother.job.sample.weights
        leverage: Array = squares.diagnostic if self._leverage is None else self._leverage
        leverage = leverage[..., 0] if weights is None else leverage[..., 0] * weights
        trace = xp.sum(leverage, axis=1)[:, None, None]
        if self._criterion == "loo":
            inflation = xp.where(leverage < ALONE, 1.0 / (1.0 - leverage) ** 2, 0.0)
            weights = inflation if weights is None else inflation * weights
            penalty = xp.where(xp.any(leverage >= ALONE, axis=1)[:, None, None], xp.inf, self._penalty)
        elif self._criterion == "gcv":
            penalty = xp.where(trace < ALONE * rows, -2.0 * xp.log1p(-trace / rows), xp.inf) + self._penalty
        else:
            spare = rows - trace - 2.0
            penalty = xp.where(spare > 1 - ALONE, 1.0 + 2.0 * (trace + 1.0) / spare, xp.inf) + self._penalty
        error = weighted_sum(squares.values, weights) / rows
        return xp.where(error <= floor, -xp.inf, xp.log(error)) + penalty
