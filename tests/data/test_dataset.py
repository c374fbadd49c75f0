"""A Dataset's measurements are smoothed as DataArrays are, and its other variables are passed on."""

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_identical

import gpusmooth as gs

RNG = np.random.default_rng(0)
DAYS = np.datetime64("2024-01-01", "ns") + np.arange(30).astype("timedelta64[D]")
DATA = xr.Dataset(
    {
        "heat": (("time", "lat"), RNG.normal(size=(30, 20)), {"units": "K"}),
        "rain": (("lat", "time"), np.where(RNG.random((20, 30)) < 0.1, np.nan, RNG.random((20, 30)))),
        "height": ("lat", RNG.random(20)),
        "time_bnds": (("time", "nv"), np.c_[DAYS, DAYS + np.timedelta64(1, "D")]),
        "edges": (("lat", "nv"), np.arange(20)[:, None] + [-0.5, 0.5]),
        "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
        "quality": ("time", RNG.integers(0, 3, 30), {"flag_values": [0, 1, 2]}),
        "sea": ("lat", np.arange(20) > 4),
        "observer": ("time", ["a", "b"] * 15),
    },
    {"time": ("time", DAYS, {"bounds": "time_bnds"}), "lat": ("lat", np.arange(20.0), {"bounds": "edges"})},
    {"title": "weather"},
)


def with_smoothed(names, smooth, data=DATA):
    return data.assign({name: smooth(data[name]) for name in names})


@pytest.mark.parametrize(("x", "options"), [("time", {}), (DATA.time, {}), (DAYS, {"axis": "time"})])
def test_variables_along_the_samples_are_smoothed(x, options):
    expected = with_smoothed(["heat", "rain"], lambda array: gs.loess("time", array))
    assert_identical(gs.loess(x, DATA, **options), expected)


def test_bounds_are_passed_on_and_lazy_variables_stay_lazy():
    smoothed = gs.kernel_smooth("lat", DATA.chunk(time=10), bandwidth=2)
    assert smoothed.heat.chunks
    expected = with_smoothed(["heat", "rain", "height"], lambda y: gs.kernel_smooth("lat", y, bandwidth=2))
    xr.testing.assert_allclose(smoothed.compute(), expected)


@pytest.mark.parametrize("at", [DAYS[3:6], ["2024-01-11"], "2024-01-11"])
def test_targets(at):
    fit = gs.loess("time", DATA, at=at)
    assert set(fit) == {"heat", "rain", "height", "edges", "crs", "sea"}
    assert fit.attrs == DATA.attrs
    assert "bounds" not in fit.time.attrs
    assert_identical(fit.rain, gs.loess("time", DATA.rain, at=at))


def test_variables_as_arguments_are_not_smoothed():
    data = DATA.assign(dose=("time", RNG.random(30)), trust=("time", RNG.random(30)))
    expected = with_smoothed(["heat", "rain"], lambda y: gs.loess(data.dose, y, weights=data.trust), data)
    assert_identical(gs.loess("dose", data, weights="trust"), expected)
    assert_identical(gs.loess(data.dose, data, weights=data.trust), expected)
    assert gs.loess("dose", data, at=[0.5]).heat.dims == ("dose", "lat")
    spans = xr.Dataset({"heat": 0.5, "rain": 0.9})
    assert_identical(gs.loess("time", DATA, span=spans).rain, gs.loess("time", DATA.rain, span=0.9))


def test_grids_are_smoothed_along_the_dimensions_that_each_has():
    options = {"sigma": ["2D", 3], "axes": ["time", "lat"], "mode": ["wrap", "nearest"]}
    expected = with_smoothed(["heat", "rain"], lambda y: gs.gaussian_smooth(y, mask=DATA.sea, **options))
    expected["height"] = gs.gaussian_smooth(DATA.height, sigma=3, mode="nearest", mask=DATA.sea)
    assert_identical(gs.gaussian_smooth(DATA, mask="sea", **options), expected)
    by_name = {"sigma": {"time": "2D", "lat": 3}, "mode": {"lat": "nearest", "time": "wrap"}}
    assert_identical(gs.gaussian_smooth(DATA, mask=DATA.sea, **by_name), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gs.loess("time", DATA.assign(wave=1j * DATA.heat)), TypeError, "variable 'wave'.*complex"),
        (lambda: gs.loess("lat", DATA, weights=abs(DATA.heat)), ValueError, "variable 'height'.*weights"),
        (lambda: gs.loess(DAYS, DATA), ValueError, "axis must name the dimension"),
        (lambda: gs.loess("day", DATA), ValueError, "x='day' names none of y's variables"),
        (lambda: gs.loess("time", DATA[["observer"]]), ValueError, "no variable of numbers"),
        (lambda: gs.gaussian_smooth(DATA, sigma=1), ValueError, "name the dimensions to smooth"),
        (lambda: gs.gaussian_smooth(DATA, sigma=1, axes=0), ValueError, "axes must be among the names"),
        (lambda: gs.fit_loess("time", DATA), TypeError, r"pass one of its variables, \['heat'"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
