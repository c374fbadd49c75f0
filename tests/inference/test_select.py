"""Choosing spans and bandwidths."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.uniform(size=30), RNG.uniform(1, 5, 30)
Y = np.sin(X[:, None] * [1, 9, 5]) + 0.2 * RNG.normal(size=(30, 3))
Y[:4, 2] = np.nan
CANDIDATES = {"span": [0.35, 0.6, 1.0], "bandwidth": [0.05, 0.1, 0.4]}


@cache
def by_definition(name, degree):
    scores = {criterion: np.empty((3, 3)) for criterion in ("aicc", "gcv", "loo")}
    for i, f in np.ndindex(3, 3):
        hat, rows = reference.operator(
            X, Y[:, f], None, WEIGHTS, degree=degree, **{name: CANDIDATES[name][i]}
        )
        n, trace, squares = rows.sum(), np.trace(hat), WEIGHTS[rows] * (Y[rows, f] - hat @ Y[rows, f]) ** 2
        scores["aicc"][i, f] = np.log(squares.mean()) + 1 + 2 * (trace + 1) / (n - trace - 2)
        scores["gcv"][i, f] = squares.mean() / (1 - trace / n) ** 2
        scores["loo"][i, f] = np.mean(squares / (1 - np.diag(hat)) ** 2)
    return scores


@pytest.mark.parametrize(("name", "degree"), [("span", 1), ("span", 2), ("bandwidth", 0)])
def test_scores_follow_their_definitions(engine, name, degree):
    select, candidates = getattr(gs, f"select_{name}"), CANDIDATES[name]
    for criterion, expected in by_definition(name, degree).items():
        options = {f"{name}s": candidates[::-1], "criterion": criterion, "degree": degree}
        chosen, tried, scores, _ = select(X, engine.asarray(Y), weights=WEIGHTS, **options)
        assert tried.tolist() == candidates
        assert_allclose(to_host(scores), expected, rtol=1e-8)
        assert_array_equal(to_host(chosen), tried[expected.argmin(axis=0)])


def test_leave_one_out_equals_refitting():
    def without(i):
        return gs.kernel_smooth(np.delete(X, i), np.delete(Y[:, 1], i), at=X[[i]], bandwidth=0.1, degree=1)[0]

    scores = gs.select_bandwidth(X, Y[:, 1], bandwidths=[0.1], degree=1, criterion="loo").scores
    assert_allclose(scores, np.mean((Y[:, 1] - [without(i) for i in range(30)]) ** 2), rtol=1e-9)


def test_robust_scores_are_plain_ones_with_the_outliers_drawn_in(engine):
    y, weights = Y + 9 * (np.arange(len(X)) % 13 == 0)[:, None], np.linspace(1, 3, len(X))
    pilot = reference.loess(X, y, neighbors=20, iterations=2, weights=weights)
    limit = (
        4 * np.nanmedian(np.abs(y - pilot) * np.sqrt(weights)[:, None], axis=0) / np.sqrt(weights)[:, None]
    )
    expected = gs.select_span(X, pilot + np.clip(y - pilot, -limit, limit), weights=weights).scores
    scores = gs.select_span(X, engine.asarray(y), iterations=2, weights=weights).scores
    assert_allclose(to_host(scores), expected, rtol=1e-8)


@pytest.mark.parametrize("height", [0, 3], ids=["noise", "peaks"])
def test_robust_auto_loses_little_where_there_are_no_outliers(height):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=400)
    truth = height * np.exp(-(((x[:, None] - rng.random(200)) / 0.04) ** 2))
    y = truth + rng.normal(0, 0.3, truth.shape)
    plain, robust = (np.mean((gs.loess(x, y, span="auto", iterations=it) - truth) ** 2) for it in (0, 3))
    assert robust < 1.5 * plain


def mixed_roughness(rows, missing=0.0, outliers=0.0):
    rng = np.random.default_rng(rows)
    x = rng.uniform(size=rows)
    truth = np.sin(x[:, None] * rng.choice([1, 3, 8, 20, 40], 200) + rng.uniform(0, 6, 200))
    y = truth + rng.normal(scale=0.3, size=truth.shape) + 5 * (rng.random(truth.shape) < outliers)
    return x, np.where(rng.random(y.shape) < missing, np.nan, y), truth


@pytest.mark.parametrize(
    ("rows", "missing", "outliers", "iterations"), [(300, 0, 0, 0), (200, 0.1, 0, 0), (300, 0, 0.03, 3)]
)
def test_auto_beats_the_best_single_span(rows, missing, outliers, iterations):
    x, y, truth = mixed_roughness(rows, missing, outliers)

    def error(span):
        return np.mean((gs.loess(x, y, span=span, iterations=iterations) - truth) ** 2)

    assert error("auto") < 0.9 * min(map(error, np.geomspace(0.03, 0.4, 15)))


def test_auto_beats_the_best_single_bandwidth():
    x, y, truth = mixed_roughness(300)

    def error(bandwidth):
        return np.mean((gs.kernel_smooth(x, y, bandwidth=bandwidth, degree=1) - truth) ** 2)

    assert error("auto") < 0.9 * min(map(error, np.geomspace(0.004, 0.1, 15)))


def test_auto_is_the_selection(engine):
    at, spans = np.array([0.5, 0.1]), gs.select_span(X, Y).span
    widths = [gs.select_bandwidth(X, y).bandwidth for y in Y.T]
    assert len(set(spans)) > 1
    assert_allclose(engine.call(gs.loess, X, Y, span="auto", at=at), gs.loess(X, Y, span=spans, at=at))
    assert_array_equal(gs.fit_loess(X, Y, span="auto").span, spans)
    expected = [gs.kernel_smooth(X, y, bandwidth=width, at=at) for y, width in zip(Y.T, widths, strict=True)]
    assert_allclose(engine.call(gs.kernel_smooth, X, Y, bandwidth="auto", at=at), np.transpose(expected))


def test_auto_bandwidth_in_two_predictors(xp):
    rng = np.random.default_rng(1)
    x = rng.uniform(size=(400, 2)) * [1, 1000]
    truth = np.column_stack([np.sin(9 * x[:, 0]) * np.cos(x[:, 1] / 150), np.zeros(400)])
    fit = xp.call(gs.kernel_smooth, x, truth + 0.2 * rng.normal(size=truth.shape), bandwidth="auto")
    assert (np.std(fit - truth, axis=0) < [0.13, 0.04]).all()


@pytest.mark.parametrize("criterion", ["aicc", "gcv", "loo"])
def test_pooling_ignores_units_and_features_without_a_say(criterion):
    x, y, _ = mixed_roughness(100)
    chosen = gs.select_span(x, y, criterion=criterion, pooled=True)
    logs = chosen.scores if criterion == "aicc" else np.log(chosen.scores)
    assert chosen.span == chosen.spans[logs.sum(axis=1).argmin()] < 1
    thin = np.where(np.arange(100)[:, None] < 9, y, np.nan)
    others = np.column_stack([np.full(100, np.nan), np.zeros((100, 900)), thin, thin])
    rescaled = np.column_stack([y * np.geomspace(1e-200, 1e200, 200), others])
    assert gs.select_span(x, rescaled, criterion=criterion, pooled=True).span == chosen.span


@pytest.mark.parametrize("criterion", ["aicc", "gcv", "loo"])
def test_exact_and_empty_features_take_the_widest_span(xp, criterion):
    y = np.column_stack([np.zeros(30), np.full(30, 7.0), 1e6 + 3 * X, np.full(30, np.nan)])
    assert to_host(gs.select_span(X, xp.asarray(y), criterion=criterion).span).tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("rows", [4, 8, 9, 30, 500, 100_000])
def test_candidates_never_interpolate(rows):
    x = np.arange(rows)
    spans = gs.select_span(x, np.zeros((rows, 0))).spans
    assert spans[-1] == 1
    assert spans[0] * rows >= min(8, rows) - 1e-9
    assert spans[0] * rows < 13
    assert (spans[1:] < 1.56 * spans[:-1]).all()


def test_a_candidate_that_leaves_a_thinned_feature_too_few_rows_is_ruled_out():
    y = np.where(np.arange(30) < 12, np.sin(40 * X), np.nan)
    chosen = gs.select_span(X, y, spans=[0.3, 1], criterion="gcv")
    assert chosen.scores[0] == np.inf
    assert chosen.span == 1


def error_of(fit, truth):
    return np.sqrt(np.mean((fit - truth) ** 2))


@pytest.mark.parametrize(
    ("x", "frequency", "most"),
    [(np.repeat(np.arange(12.0), 50), 1.5, 0.02), (np.r_[0:1:200j, 100:101:200j], 6, 0.05)],
    ids=["replicates", "clusters"],
)
def test_auto_bandwidth_follows_the_fine_structure_of_x(x, frequency, most):
    truth, noise = np.sin(frequency * x), np.random.default_rng(0).normal(0, 0.1, len(x))
    assert error_of(gs.kernel_smooth(x, truth + noise, bandwidth="auto"), truth) < most


def test_auto_finds_fast_waves_in_a_long_series_and_in_float32():
    x = np.arange(10_000)
    truth = 1e6 + np.sin(x / 4)
    y = (truth + np.random.default_rng(0).normal(0, 0.1, len(x))).astype(np.float32)
    assert error_of(gs.loess(x, y, span="auto"), truth) < error_of(y, truth)  # a wide span gives 0.7


def test_auto_ignores_row_order_and_units_where_spans_tie():
    x = np.repeat(np.arange(5.0), 6)
    y = np.sin(2 * x)[:, None] + np.random.default_rng(0).normal(0, 0.3, (30, 200))
    assert_array_equal(gs.select_span(x, y).span, gs.select_span(x[::-1], 3 * y[::-1]).span)


@pytest.mark.parametrize("unit", [0.1, 1, 3])
def test_degenerate_features_do_not_depend_on_units(unit):
    y = np.full(60, 5.0)
    y[[10, 25, 40]] = 2, 4, 2
    assert gs.select_span(unit * np.arange(60), unit * y, iterations=3).span == 1
    one_row = np.where(np.arange(5) == 2, 7, np.nan)
    assert_allclose(gs.kernel_smooth(unit * np.arange(5), one_row, bandwidth="auto", kernel="tricube"), 7)


def test_auto_treats_a_gap_as_a_dropped_row():
    x, y, _ = mixed_roughness(200, missing=0.6)
    spans = gs.select_span(x, y[:, :12]).span
    assert spans.tolist() == [gs.select_span(x[~np.isnan(c)], c[~np.isnan(c)]).span for c in y.T[:12]]


@pytest.mark.parametrize("predictors", [1, 2])
def test_auto_bandwidth_treats_a_gap_as_a_dropped_row(engine, predictors):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(60, predictors))
    y = np.sin(x[:, :1] * rng.uniform(0, 4, 7)) + rng.normal(0, 0.1, (60, 7))
    y[x[:, 0] > 2, :2] = y[::2, 2] = y[1:, 3] = y[:, 4] = np.nan
    fit = engine.call(gs.kernel_smooth, x, y, bandwidth="auto", extrapolate="polynomial")
    assert np.isnan(fit[:, 4]).all()
    for f in (0, 1, 2, 3, 5):
        rows = ~np.isnan(y[:, f])
        alone = gs.kernel_smooth(x[rows], y[rows, f], bandwidth="auto", at=x)
        assert_allclose(fit[:, f], alone, atol=1e-9)
        if predictors == 1:
            width = gs.select_bandwidth(x, y[:, f]).bandwidth
            assert_allclose(
                fit[:, f], gs.kernel_smooth(x[rows], y[rows, f], at=x, bandwidth=width), atol=1e-9
            )


def test_chosen_bandwidths_can_be_passed_on():
    years = np.arange("1850", "2250", 14, dtype="datetime64[Y]").astype("datetime64[ns]")
    frame = pd.DataFrame(Y[:29], years, list("abc"))
    widths = gs.select_bandwidth(years, frame).bandwidth
    assert widths.nunique() > 1
    alone = [gs.kernel_smooth(years, frame[name], bandwidth=widths[name]) for name in frame]
    assert_allclose(gs.kernel_smooth(years, frame, bandwidth=widths), np.transpose(alone))
    with pytest.raises(ValueError, match="label their features differently"):
        gs.kernel_smooth(years, frame, bandwidth=widths[::-1])


def test_containers():
    plain, frame = gs.select_span(X, Y), pd.DataFrame(Y, pd.Index(X, name="t"), list("abc"))
    labelled = gs.select_span("t", frame.T, axis=1)
    assert labelled.span.to_dict() == dict(zip("abc", plain.span, strict=True))
    assert_allclose(labelled.scores.loc["b", plain.spans], plain.scores[:, 1])
    array = xr.DataArray(Y, {"t": X}, ("t", "gene"))
    assert gs.select_span("t", array).scores.dims == ("span", "gene")
    assert_allclose(
        gs.loess("t", array.chunk(gene=1), span="auto").compute(), gs.loess(X, Y, span=plain.span)
    )
    days = np.datetime64("2024-01-01") + np.arange(30)
    dated, counted = gs.select_bandwidth(days, Y, pooled=True), gs.select_bandwidth(range(30), Y, pooled=True)
    assert dated.bandwidth / np.timedelta64(1, "D") == pytest.approx(counted.bandwidth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spans": [0.05, 1]}, "smallest workable span is 0.134"),
        ({"spans": []}, "spans must list from 1 to 1000"),
        ({"spans": [0.5, -1]}, "spans must be positive"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"span": 0.5}, "select_span takes no span"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gs.select_span(X, Y, **options)
