"""The axes that a picture is drawn on, and the units along them."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import gpusmooth as gs
from gpusmooth import plot

X = np.arange(48)
Y = np.random.default_rng(0).lognormal(9, 0.1, (48, 3))


def test_axes_may_come_in_any_grid():
    grid = Figure().subplots(2, 2)
    assert plot.spans(X, Y, [0.2, 0.3, 0.4, 0.5], axes=grid) == list(grid.flat)
    assert plot.images(Y, Y, axes=grid[:, :1]) == tuple(grid[:, 0])
    assert plot.spans(X, Y, 0.3, axes=grid[0, 0]) == [grid[0, 0]]


def test_wrong_axes_are_named():
    three, run = Figure().subplots(3), (Y, X, X % 4 == 0)
    for draw in (plot.drift, plot.drift_overview):
        with pytest.raises(ValueError, match=r"axes must hold one for each of the . panels; got 3"):
            draw(gs.correct_drift(*run), *run, axes=three)
    with pytest.raises(TypeError, match="ax must be one matplotlib Axes"):
        plot.fit(gs.fit_loess(X, Y), ax=three)
    with pytest.raises(TypeError, match="each of axes"):
        plot.images(Y, Y, axes=[0, 1])


def test_time_deltas_are_drawn_in_days():
    ax = plot.fit(gs.fit_loess(pd.to_timedelta(6 * X, "h"), Y), ax=Figure().subplots())
    assert ax.get_xlabel() == "x, days"
    assert ax.dataLim.intervalx.tolist() == [0, 11.75]


def test_dates_are_labelled_in_their_own_zone():
    times = pd.date_range("2024-01-01 09:00", periods=48, freq="5min", tz="Asia/Tokyo", name="time")
    ax = plot.fit(gs.fit_loess("time", pd.DataFrame(Y, times)), ax=Figure().subplots())
    assert ax.get_xticklabels()[0].get_text() == "09:00"
