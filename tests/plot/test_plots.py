"""The pictures draw what was computed."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from drift_tables import simulate
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth import plot

RNG = np.random.default_rng(0)
X = RNG.uniform(size=80)
Y = np.sin(X[:, None] * [2, 9]) + 0.1 * RNG.normal(size=(80, 2))
Y[3, 1], Y[5, 1] = np.nan, 9
TEXT = r"$\bad$"


def axes(count=1):
    return Figure().subplots(1, count)


def test_fit_and_residuals(xp):
    weights = RNG.uniform(1, 2, Y.shape)
    options = {"span": np.array([0.5, 0.3]), "iterations": 2, "weights": weights}
    fit, on_host = gs.fit_loess(X, xp.asarray(Y), **options), gs.fit_loess(X, Y, **options)
    ax = plot.fit(fit, feature=1, level=0.9, ax=axes())
    kept, rejected, curve = ax.lines
    assert len(kept.get_xdata()) + len(rejected.get_xdata()) == 79
    assert 9 in rejected.get_ydata()
    at, values = curve.get_data()
    assert_allclose(values, on_host.predict(at)[:, 1], atol=1e-9)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        on_host.interval(at, 0.9)[1][:, 1].max()
    )
    drawn = plot.residuals(fit, feature=-2, ax=axes()).lines[:-1]
    assert_allclose(
        np.sort(np.concatenate([line.get_ydata() for line in drawn])), np.sort(on_host.residuals[:, 0])
    )


def test_a_thinned_feature_is_drawn_as_it_was_fitted():
    frame = pd.DataFrame(np.where(np.arange(80)[:, None] < [0, 72], np.nan, Y), columns=[101, 102])
    fit = gs.fit_loess(X, frame)
    points, curve = plot.fit(fit, feature=102, ax=axes()).lines
    assert_array_equal(points.get_xdata(), X[72:])
    assert_allclose(curve.get_ydata(), fit.predict(curve.get_xdata())[102])


def test_labels_stay_text_and_dates_stay_dates():
    days = pd.date_range("2024-01-01", periods=80, name=TEXT)
    frame = pd.DataFrame(Y, days, ["a", TEXT])
    fit, (first, second, third, *panels) = gs.fit_loess(TEXT, frame), axes(5)
    plot.fit(fit, feature=TEXT, ax=first)
    plot.residuals(fit, feature=TEXT, ax=second)
    plot.scores(gs.select_bandwidth(TEXT, frame), feature=TEXT, ax=third)
    plot.spans(TEXT, frame, [0.2, 1], feature=TEXT, axes=panels)
    first.figure.savefig(io.BytesIO())
    assert (first.get_xlabel(), first.get_ylabel(), third.get_xlabel()) == (TEXT, TEXT, "bandwidth, days")
    assert first.lines[-1].get_xdata()[0] == np.datetime64("2024-01-01")


def test_spans_side_by_side():
    own = np.column_stack([X, X**2])
    for ax, span in zip(
        plot.spans(own, Y, [0.2, 0.7], feature=1, paired=True, degree=2, axes=axes(2)),
        [0.2, 0.7],
        strict=True,
    ):
        at, values = ax.lines[-1].get_data()
        assert_allclose(values, gs.loess(X**2, Y[:, 1], at=at, span=span, degree=2))
        assert ax.get_title("left") == f"span {span}"


@pytest.mark.parametrize("criterion", ["aicc", "gcv"])
def test_scores(criterion):
    chosen = gs.select_span("t", xr.DataArray(Y.T, {"t": X}, ("gene", "t")), criterion=criterion)
    line, best = plot.scores(chosen, feature=0, ax=axes()).lines
    assert_array_equal(line.get_ydata(), chosen.scores[0])
    assert best.get_xdata() == chosen.span[0].item()
    complete = np.sin(X[:, None] * [2, 9, 4]) + 0.1 * RNG.normal(size=(80, 3))
    pooled = gs.select_span(X, complete, criterion=criterion, pooled=True)
    assert plot.scores(pooled, ax=axes()).lines[-1].get_xdata() == pooled.span


def test_images_share_their_scale(xp):
    image = RNG.normal(size=(20, 30))
    image[0, 0] = np.nan
    smoothed = gs.gaussian_smooth(xp.asarray(image), sigma=2)
    before, after = (ax.images[0] for ax in plot.images(xp.asarray(image), smoothed, axes=axes(2), vmax=1))
    assert before.get_clim() == after.get_clim() == (pytest.approx(np.nanmin(image), abs=1), 1)
    assert_allclose(after.get_array(), gs.gaussian_smooth(image, sigma=2), atol=1e-12)
    assert before.get_array().mask[0, 0]


def test_what_cannot_be_drawn():
    with pytest.raises(ValueError, match="one predictor, but x has 2"):
        plot.fit(gs.fit_loess(Y, X))
    with pytest.raises(ValueError, match="Feature 0 has no data"):
        plot.fit(gs.fit_loess(X, X * np.nan))
    with pytest.raises(ValueError, match="pass the axis of their"):
        plot.scores(gs.select_span(X, Y.T, axis=1), axis=0)
    with pytest.raises(ValueError, match="pass one slice"):
        plot.images(np.ones((2, 2, 2)), np.ones((2, 2, 2)))


def test_results_of_another_kind_or_table_are_refused():
    y, *sequence = simulate(features=3)
    frame = pd.DataFrame(y, columns=list("abc"))
    result = gs.correct_drift(frame, *sequence)
    with pytest.raises(ValueError, match="y and result label their features differently"):
        gs.plot.drift(result, frame.iloc[:, ::-1], *sequence)
    for draw in (plot.fit, plot.scores, plot.drift_rsd):
        with pytest.raises(TypeError, match=r"must be what \w+.* returns; got a DriftReport"):
            draw(result.report)


def test_heatmap_orders_features_by_their_peak():
    x = np.array([0.0, 3, 1, 2, 10])
    curves = pd.DataFrame(
        {"late": x, "$early": -x, "none": np.nan * x, "middle": -abs(x - 2)}, pd.Index(x, name="t")
    )
    ax = plot.heatmap("t", curves, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$early", "middle", "late"]
    image = ax.images[0].get_array()
    assert np.allclose(image[:, [0, -1]], [[1, 0], [0.75, 0], [0, 1]])
    assert np.mean(image[2] == 1) == pytest.approx(0.35, abs=0.01)  # the last x is the nearest from 6.5 on
    with pytest.raises(ValueError, match=r"x must have shape \(5,\)"):
        plot.heatmap(x[:3], curves.to_numpy())


def test_one_group_of_a_fit_to_counts():
    x, totals = np.arange(60), np.arange(60) + 5
    fit = gs.fit_loess(x, x % 2 * totals // 2, groups=x % 2, family="binomial", totals=totals, span=0.8)
    ax = plot.fit(fit, group=1, ax=Figure().subplots())
    at, curve = ax.lines[-1].get_data()
    assert np.allclose(curve, fit.predict(at)[1])
    with pytest.raises(ValueError, match="group must be one of the fit's 2 labels"):
        plot.fit(fit)
