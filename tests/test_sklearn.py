"""The regressors follow scikit-learn's rules, and give the functions' results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpusmooth as gs
from gpusmooth.sklearn import KernelRegressor, LoessRegressor

RNG = np.random.default_rng(0)
X, AT, WEIGHTS = RNG.random((200, 1)), RNG.random((9, 1)), RNG.random(200)
Y = np.sin(X * [9, 11, 13]) + 0.3 * RNG.normal(size=(200, 3))
GAPPED = np.where(RNG.random(Y.shape) < 0.1, np.nan, Y)


@parametrize_with_checks([LoessRegressor(), KernelRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "y",
    [
        Y[:, 0],
        GAPPED,
        pd.DataFrame(GAPPED, dtype="Float64"),
        np.ma.MaskedArray(Y, Y > 1),
        sparse.csr_array(Y),
    ],
    ids=["series", "gaps", "nullable", "masked", "sparse"],
)
def test_predictions_are_those_of_the_functions(y):
    for regressor, smooth, options in [
        (LoessRegressor, gs.loess, {"degree": 2, "iterations": 1}),
        (LoessRegressor, gs.loess, {"neighbors": 30}),
        (KernelRegressor, gs.kernel_smooth, {"fwhm": 0.1, "degree": 1}),
    ]:
        expected = np.asarray(smooth(X, y, at=AT, weights=WEIGHTS, **options), float)
        assert_allclose(regressor(**options).fit(X, y, WEIGHTS).predict(AT), expected)


def test_a_uniform_window_of_degree_0_is_nearest_neighbours():
    ours = LoessRegressor(neighbors=7, degree=0, kernel="uniform").fit(X, Y)
    assert_allclose(ours.predict(AT), KNeighborsRegressor(7).fit(X, Y).predict(AT))


def test_dates():
    times = pd.DataFrame({"time": pd.date_range("2024-03-28", periods=200, freq="h", tz="Europe/Paris")})
    fit = KernelRegressor(pd.Timedelta("3h")).fit(times, Y).predict(times[5:9])
    assert_allclose(fit, gs.kernel_smooth(range(200), Y, bandwidth=3)[5:9])


def test_default_and_chosen_windows_follow_the_data():
    small = KernelRegressor().fit(1e-3 * X, Y)
    assert_allclose(small.bandwidth_, 1e-3 * X.std() * 200**-0.2)
    assert_allclose(small.predict(1e-3 * AT), KernelRegressor().fit(X, Y).predict(AT))
    days = np.arange("2024-01-01", "2024-07-19", dtype="datetime64[D]")[:, None]
    assert_allclose(
        KernelRegressor().fit(days, Y).predict(days),
        KernelRegressor().fit(days.view(int), Y).predict(days.view(int)),
        atol=1e-9,
    )
    chosen = LoessRegressor("auto", iterations=1).fit(X, GAPPED)
    assert_allclose(chosen.span_, gs.select_span(X, GAPPED, iterations=1).span)
    assert_allclose(chosen.predict(AT), gs.loess(X, GAPPED, at=AT, span="auto", iterations=1))


def test_the_default_bandwidth_ignores_absent_rows_units_and_constants():
    rows, at = X[:, 0] < 0.5, AT / 2
    expected = KernelRegressor().fit(X[rows], Y[rows, 0]).predict(at)
    for unit in (1e-170, 1e160):
        gapped = KernelRegressor().fit(unit * X, np.where(rows, Y[:, 0], np.nan))
        assert_allclose(gapped.predict(unit * at), expected)
    padded = KernelRegressor(kernel="tricube").fit(np.c_[X, np.full(200, 0.1)], Y)
    assert_allclose(padded.predict([[0.2, 0.1001]]), padded.predict([[0.2, 0.1]]))
    with pytest.raises(ValueError, match=r"weights must have shape \(200,\)"):
        KernelRegressor().fit(X, Y, np.ones(7))


def test_indexes_that_differ():
    with pytest.raises(ValueError, match="y and X label their samples differently"):
        LoessRegressor().fit(pd.DataFrame(X), pd.DataFrame(Y)[::-1])


def test_the_score_leaves_gaps_out():
    model = LoessRegressor().fit(X, GAPPED)
    scores = [
        r2_score(truth[rows], fit[rows], sample_weight=WEIGHTS[rows])
        for truth, fit, rows in zip(GAPPED.T, model.predict(X).T, np.isfinite(GAPPED.T), strict=True)
    ]
    assert model.score(X, GAPPED, WEIGHTS) == pytest.approx(np.mean(scores))


def test_a_missing_prediction_leaves_the_score_undefined():
    model = KernelRegressor(0.05, kernel="tricube").fit(X, Y)
    far = np.r_[X[:-1], [[5.0]]]
    with pytest.warns(UndefinedMetricWarning, match="3 of 600 cells have no prediction"):
        assert np.isnan(model.score(far, Y))
    # Unless its row is absent anyway.
    expected = r2_score(Y[:-1], model.predict(X[:-1]))
    assert model.score(far, Y, np.arange(200) < 199) == pytest.approx(expected)
    assert model.score(np.r_[X[:-1], [[np.nan]]], Y) == pytest.approx(expected)


@pytest.mark.parametrize("y", [Y, GAPPED], ids=["complete", "gaps"])
@pytest.mark.parametrize(
    ("regressor", "name", "values"),
    [(LoessRegressor(), "span", [0.03, 0.15, 0.9]), (KernelRegressor(), "bandwidth", [0.002, 0.1, 2])],
)
def test_a_search_finds_the_width_between_noise_and_bias(regressor, name, values, y):
    key = f"{type(regressor).__name__.lower()}__{name}"
    pipeline, folds = make_pipeline(StandardScaler(), regressor), KFold(4, shuffle=True, random_state=0)
    assert GridSearchCV(pipeline, {key: values}, cv=folds).fit(X, y).best_params_ == {key: values[1]}
