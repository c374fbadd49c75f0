"""Scoring candidate windows from the smoother matrix's diagonal, and choosing among them.

The criteria are AICc (Hurvich, Simonoff and Tsai 1998, JRSS B 60:271), generalised cross-validation
(Craven and Wahba 1979, Numer Math 31:377), and leave-one-out error by its closed form.
"""

import math
import sys
from functools import partial
from types import SimpleNamespace
from typing import Literal, NamedTuple

import numpy as np

from .._backend.arrays import Array, HostArray, namespace, to_device_of
from .._backend.context import Context
from .._backend.fusion import elementwise
from .._data.table import Table
from .._engines.protocol import Workload
from .._execute.run import summaries
from .._execute.task import Length, MatrixOf, Task, Worker, workload
from .._local.geometry import Geometry
from .._local.method import Method
from .._local.smoother import Block, Smoother, prepared
from .candidates import default_factors, default_spans, least_neighbors, narrowest_factors, ranges_and_finest
from .counts import RowFits, least_squares
from .pilot_correlation import LEAST_ROWS, PilotCorrelation, SerialNoise
from .residuals import pilot_geometry, squared_residuals, standardised, weighted_sum, winsorised
from .serial import variance_inflation
from .statistics import row_count
from .variances import RowLeverage

Criterion = Literal["aicc", "gcv", "loo"]
MOST_CANDIDATES = 1000
# A row that counts this nearly for all of its own fit has no neighbours to predict it.
ALONE = 1 - 1e-8
# Scores this close differ by rounding, as when ties in x make several spans one fit.
TIE = 1e-9
# Cp has 2. An estimated correlation needs a little more, since too narrow a window costs the most.
SERIAL_PENALTY = 2.6
# The pilot for a dispersion has no outliers to outvote, and a peak that it missed would inflate it.
COUNTS_PILOT_NARROWING = 2.5


def automatic(table: Table, method: Method, context: Context) -> tuple[Method, HostArray]:
    """The method and each feature's width for ``span="auto"`` or ``bandwidth="auto"``."""
    if method.adaptive:
        widths, too_fine = default_spans(method, table.most_rows), np.array(False)
    else:
        # Each feature has the candidates that it would have without its absent rows.
        finest = ranges_and_finest(table, method, context)[1]
        method, widths = method._replace(relative=True), default_factors(method, finest.min(initial=1))
        too_fine = widths[:, None] < narrowest_factors(method, finest)
    scores, rows = log_scores(table, method, widths, least_neighbors(method), "aicc", context)
    return method, widths[best(np.where(too_fine, np.inf, scores), rows, pooled=False)]


def selection_workload(table: Table, method: Method, widths: HostArray | None = None) -> Workload:
    """Of scoring these candidates, or about as many as are tried by default."""
    if widths is None:
        method, widths = method._replace(relative=not method.adaptive), default_spans(method, table.most_rows)
    return workload(table, method._replace(interpolate=False), widths, _scoring(widths, 0, "aicc"))


def _scoring(widths: HostArray, least: int, criterion: Criterion) -> Task:
    outputs: dict[str, Length] = {"scores": len(widths), "rows": 1}
    prepare = partial(_scorer, widths, least, criterion)
    return Task(prepare, outputs, needs="leverage", inspects="prior", candidates=len(widths))


def log_scores(
    table: Table, method: Method, widths: HostArray, least: int, criterion: Criterion, context: Context
) -> tuple[HostArray, HostArray]:
    """The (candidates, features) scores, as logarithms unless they are AICc, and each feature's rows.

    A span below 1 that gives a feature fewer than `least` neighbours scores inf, and an exact fit −inf.
    """
    work, task = selection_workload(table, method, widths), _scoring(widths, least, criterion)
    found = summaries(table, work, np.ones(table.fits), task, context)
    return np.where(np.isnan(found["scores"]), np.inf, found["scores"]), found["rows"][0]


def best(scores: HostArray, rows: HostArray, *, pooled: bool) -> HostArray:
    """For each feature, the position of its best among ascending candidates. The widest wins a tie."""
    if pooled:
        scores = np.broadcast_to(pooled_scores(scores, rows)[:, None], scores.shape)
    return np.asarray(len(scores) - 1 - np.argmax(scores[::-1] <= scores.min(axis=0) + TIE, axis=0))


def pooled_scores(scores: HostArray, rows: HostArray) -> HostArray:
    """The weighted mean of logarithms, in which units cancel, over the features that suit every candidate.

    A feature that is fitted exactly is left out. A candidate that most of the data cannot use is ruled
    out, so that it does not get them left out.
    """
    usable = np.isfinite(scores)
    rows = rows * (usable.any(axis=0) & (scores > -np.inf).all(axis=0))
    allowed = 2 * (usable @ rows) > rows.sum()
    rows = rows * usable[allowed].all(axis=0)
    if not rows.any():
        return np.full(len(scores), np.inf)
    return np.where(allowed, np.where(usable, scores, 0.0) @ rows / rows.sum(), np.inf)


def _scorer(
    widths: HostArray, least: int, criterion: Criterion, geometry: Geometry, matrix_of: MatrixOf
) -> Worker:
    xp, method = namespace(geometry.x[0]), geometry.method
    if method.family != "gaussian":
        return _count_scorer(widths, least, geometry, matrix_of)
    pilot = None if method.linear else Smoother(pilot_geometry(geometry), matrix_of)
    plain = geometry.at_rows()._replace(method=method._replace(iterations=0))
    candidates = [_Candidate(plain, matrix_of, width, criterion) for width in widths.tolist()]
    ruled_out = _ruled_out(geometry, widths, least)
    rows = row_count(geometry)[:, None, None]
    serial_noise = _serial_noise(plain, matrix_of)

    def rounding(block: Block) -> Array:
        """Residuals below our own rounding would choose at random. That of float32 data is just noise."""
        return block._replace(precision=sys.float_info.epsilon / 4).rounding(geometry)

    def work(block: Block) -> SimpleNamespace:
        doubtful = None
        pilot_rounding: Array | float = 0.0
        if pilot is not None:
            pilot_rounding = rounding(block.remove_offset())
            block, doubtful = winsorised(pilot, block)
        standard, unit = standardised(block)
        floor = xp.maximum(rounding(standard), pilot_rounding / unit) ** 2
        log_units = 2.0 * xp.log(unit)
        if geometry.weight_unit is not None:
            log_units = log_units + xp.log(geometry.weight_unit)[..., None]
        serial = serial_noise(standard.y) if serial_noise else None
        fits = _Fits(
            *(xp.concat(each, axis=1) for each in zip(*(c.fit(standard) for c in candidates), strict=True))
        )
        scores = _log_scores(criterion, fits, rows, floor, serial) + ruled_out
        return SimpleNamespace(
            scores=scores + log_units, rows=xp.broadcast_to(rows, unit.shape), doubtful=doubtful
        )

    return work


def _serial_noise(geometry: Geometry, matrix_of: MatrixOf) -> PilotCorrelation | None:
    method = geometry.method
    may_be_serial = method.noise == "auto" and method.predictors == 1 and geometry.counts.max() >= LEAST_ROWS
    return PilotCorrelation(geometry, matrix_of) if may_be_serial else None


def _ruled_out(geometry: Geometry, widths: HostArray, least: int) -> Array:
    """(g, candidates, 1): inf where a span below 1 gives fewer than `least` neighbours, and else 0."""
    method = geometry.method
    wanted = method.wanted_neighbors(geometry.counts[:, None], widths)
    narrow = method.adaptive & (widths < 1) & (wanted < least)
    return to_device_of(np.where(narrow, math.inf, 0.0)[..., None], geometry.x[0])


def _count_scorer(widths: HostArray, least: int, geometry: Geometry, matrix_of: MatrixOf) -> Worker:
    """AICc from the deviance, over the dispersion (Lebreton and others 1992, Ecol Monogr 62:67)."""
    xp, geometry = namespace(geometry.x[0]), geometry.at_rows()
    rows = row_count(geometry)[:, None, None]
    serial_noise = _serial_noise(least_squares(geometry), matrix_of)

    def row_fits(windows: Geometry) -> RowFits:
        return RowFits(prepared(windows)[0], matrix_of)

    candidates = [row_fits(geometry.with_widths(np.full(len(geometry.counts), width))) for width in widths]
    ruled_out = _ruled_out(geometry, widths, least)
    pilot = None
    if geometry.method.noise == "auto":
        pilot = row_fits(pilot_geometry(geometry, COUNTS_PILOT_NARROWING))

    def work(block: Block) -> SimpleNamespace:
        # One for all candidates, since a narrow one would take its own large counts for signal.
        dispersion = 1.0 if pilot is None else xp.maximum(pilot.dispersion(pilot(block.y)), 1.0)
        serial = serial_noise(standardised(block)[0].y) if serial_noise else None
        deviance = xp.concat([each.deviance(block.y, each(block.y)) for each in candidates], axis=1)
        trace = xp.stack([xp.sum(each.absorption.leverage, axis=1) for each in candidates], axis=1)
        spare = rows - trace - 1.0
        cost = xp.where(spare > 1 - ALONE, 2.0 * trace / spare, xp.inf)
        if serial is not None:
            cost = cost + _serial_cost(serial.correlation, trace / rows)
        scores = deviance / (rows * dispersion) + cost + ruled_out
        return SimpleNamespace(scores=scores, rows=xp.broadcast_to(rows, scores[:, :1, :].shape))

    return work


class _Fits(NamedTuple):
    """Of some candidates, to a `standardised` block."""

    squares: Array  # (g, candidates, k): summed residuals, or for "loo" those of the rows left out
    trace: Array  # (g, candidates, 1): of L; for "loo", inf if a row has no neighbours to predict it


class _Candidate:
    def __init__(self, geometry: Geometry, matrix_of: MatrixOf, width: float, criterion: Criterion) -> None:
        self._smoother = Smoother(geometry.with_widths(np.full(len(geometry.counts), width)), matrix_of)
        self._leverage = RowLeverage(self._smoother.geometry, matrix_of)
        self._criterion = criterion

    def fit(self, block: Block) -> _Fits:
        xp, weights = namespace(block.y), self._smoother.geometry.weights
        squares, fit = squared_residuals(self._smoother, block, leverage=True)
        leverage = self._leverage(fit)
        if self._criterion == "loo":
            leverage, left_out = _leaving_out(leverage)
            weights = left_out if weights is None else left_out * weights
        return _Fits(weighted_sum(squares, weights), xp.sum(leverage, axis=1)[:, None, None])


@elementwise
def _leaving_out(leverage: Array) -> tuple[Array, Array]:
    """The leverage, or inf for a row that is alone; and the factor on its squared residual."""
    xp, alone = namespace(leverage), leverage >= ALONE
    return xp.where(alone, xp.inf, leverage), xp.where(leverage < ALONE, 1.0 / (1.0 - leverage) ** 2, 0.0)


@elementwise
def _log_scores(
    criterion: Criterion, fits: _Fits, rows: Array, floor: Array, serial: SerialNoise | None
) -> Array:
    """(g, candidates, k). A mean square up to `floor` is an exact fit."""
    xp, trace = namespace(rows), fits.trace
    if criterion == "loo":
        penalty = xp.where(trace < xp.inf, 0.0, trace)
    elif criterion == "gcv":
        penalty = xp.where(trace < ALONE * rows, -2.0 * xp.log1p(-trace / rows), xp.inf)
    else:
        spare = rows - trace - 2.0
        penalty = xp.where(spare > 1 - ALONE, 1.0 + 2.0 * (trace + 1.0) / spare, xp.inf)
    error = mean_square = fits.squares / rows
    if serial is not None:
        excess = _serial_cost(serial.correlation, trace / rows)
        error = error + xp.where(serial.correlation > 0, serial.variance * excess, 0.0)
    return xp.where(mean_square <= floor, -xp.inf, xp.log(error)) + penalty


def _serial_cost(correlation: Array, trace_share: Array) -> Array:
    """Mallows' Cp has tr(L·C) for tr L, where C is the noise's correlation (Altman 1990, JASA 85:749)."""
    return SERIAL_PENALTY * trace_share * (variance_inflation(correlation, 1.0 / trace_share) - 1.0)
