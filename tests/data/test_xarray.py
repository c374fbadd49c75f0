"""DataArrays give the plain result, with names for axes and coordinates for positions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from drift_tables import simulate
from numpy.testing import assert_allclose

import gpusmooth as gs

RNG = np.random.default_rng(0)
K = RNG.permutation(24)
DAYS = np.datetime64("2024-02-20", "ns") + K.astype("timedelta64[D]")
Y = RNG.normal(size=(3, 24, 4))
Y[1, 5, 2] = np.nan
ARRAY = xr.DataArray(
    Y,
    dims=("site", "time", "depth"),
    coords={
        "site": ["a", "b", "c"],
        "time": ("time", DAYS, {"long_name": "day"}),
        "depth": [30.0, 20.0, 10.0, 0.0],
        "dose": ("time", K**2, {"units": "mg"}),
        "heat": ("time", RNG.random(24)),
        "cruise": 7,
    },
    name="salinity",
    attrs={"units": "psu"},
)


def assert_same(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-11)
    xr.testing.assert_identical(actual, expected.copy(data=actual.data))


def test_every_way_to_name_the_axis():
    expected = ARRAY.copy(data=gs.loess(K, Y, axis=1))
    for x, options in [
        ("time", {}),
        (ARRAY.time, {}),
        (ARRAY.time, {"axis": 1}),
        (K, {"axis": "time"}),
        (K, {"axis": -2}),
        (pd.Series(K, DAYS), {"axis": "time"}),
    ]:
        assert_same(gs.loess(x, ARRAY, **options), expected)
    assert_same(gs.loess("time", ARRAY.T), expected.T)
    assert_same(gs.loess("time", ARRAY[0, :, 0]), expected[0, :, 0])


def test_a_lazy_array_stays_lazy():
    fit = gs.kernel_smooth("time", ARRAY.chunk(time=5, site=1), fwhm=np.timedelta64(4, "D"))
    assert fit.chunksizes["time"] == (24,)
    assert_same(fit.compute(), ARRAY.copy(data=gs.kernel_smooth(K, Y, fwhm=4, axis=1)))


@pytest.mark.parametrize(
    "time",
    [
        pd.DatetimeIndex(DAYS).tz_localize("UTC").tz_convert("Europe/Paris"),
        pd.DatetimeIndex(DAYS).to_period("D"),
        xr.date_range("2001-02-20", periods=24, calendar="360_day", use_cftime=True)[K],
    ],
    ids=["zone", "period", "360-day"],
)
def test_forms_of_time(time):
    array, width = ARRAY.assign_coords(time=time), np.timedelta64(2, "D")
    expected = array.copy(data=gs.kernel_smooth(K, Y, bandwidth=2, axis=1))
    assert_same(gs.kernel_smooth("time", array, bandwidth=width), expected)
    assert_same(gs.kernel_smooth("time", array, bandwidth=width, at=array.time[:3]), expected[:, :3])
    at_values = gs.kernel_smooth("time", array, bandwidth=width, at=np.asarray(time[:3]))
    assert at_values.indexes["time"].equals(time[:3])
    assert_same(gs.gaussian_smooth(array, sigma={"time": width}), expected)


def test_targets_replace_the_coordinate():
    expected = gs.loess("time", ARRAY)[:, :5]
    assert_same(gs.loess("time", ARRAY, at=DAYS[:5]), expected.drop_vars(["dose", "heat"]))
    assert_same(gs.loess("time", ARRAY, at=ARRAY.time[:5]), expected)


def test_targets_of_a_secondary_coordinate_get_its_name():
    expected = gs.loess("dose", ARRAY)[:, :5].swap_dims(time="dose").drop_vars(["time", "heat"])
    assert_same(gs.loess("dose", ARRAY, at=K[:5] ** 2), expected)
    fit = gs.loess("dose", ARRAY, at=xr.DataArray(K[:5] ** 2, {"trial": list("vwxyz")}))
    assert_same(fit, expected.swap_dims(dose="trial").assign_coords(trial=list("vwxyz")))


def test_several_predictors():
    points = np.column_stack([ARRAY.dose, ARRAY.heat])
    expected = ARRAY.copy(data=gs.loess(points, Y, axis=1, span=0.7))
    assert_same(gs.loess(["dose", "heat"], ARRAY, span=0.7), expected)
    assert_same(gs.loess(["dose", "heat"], ARRAY, span=0.7, at=points[:2]), expected[:, :2].drop_vars("time"))
    x = xr.DataArray(points.T, dims=("variable", "time"))
    assert_same(gs.loess(x, ARRAY, span=0.7), expected)
    assert_allclose(gs.loess(x, ARRAY, span=0.7, at=x[:, :2]), expected[:, :2])


def test_arguments_are_matched_by_dimension_name():
    x, weights = (
        ARRAY.copy(data=RNG.random(Y.shape)),
        ARRAY[0].drop_vars("site").copy(data=RNG.random((24, 4))),
    )
    span = ARRAY[:, 0].copy(data=RNG.uniform(0.4, 1, (3, 4)))
    plain = {"weights": np.broadcast_to(weights, Y.shape), "span": span.data, "axis": 1}
    expected = ARRAY.copy(data=gs.loess(x.data, Y, paired=True, **plain))
    named = {"weights": weights.T, "span": span.T, "axis": "time", "paired": True}
    assert_same(gs.loess(x.T, ARRAY, **named), expected)
    assert_same(gs.loess(x.T, ARRAY, at=x[:, :5].T, **named), expected[:, :5])
    assert_allclose(gs.loess("time", ARRAY, weights="heat"), gs.loess(K, Y, weights=ARRAY.heat.data, axis=1))


def test_a_result_is_not_packed_as_its_input_was():
    packed = ARRAY.copy()
    packed.encoding = {"dtype": "int16"}
    assert gs.loess("time", packed).encoding == {}
    assert packed.encoding == {"dtype": "int16"}


def test_coordinates_are_the_spacing():
    array, day = ARRAY.sortby("time"), np.timedelta64(1, "D")
    expected = array.copy(data=gs.gaussian_smooth(array.data, sigma=(0, 2, 1.5), mode="reflect"))
    for options in [
        {"sigma": {"depth": 15, "time": 2 * day}},
        {"sigma": (15, 2 * day), "axes": ("depth", "time")},
        {"sigma": (0, 2 * day, 15)},
        {"sigma": pd.Series({"depth": 1.5, "site": 0, "time": 2}), "spacing": 1},
        {"sigma": (0, 2, 1.5), "spacing": 1},
        {"sigma": {"time": 2, "depth": 15}, "spacing": {"depth": 10, "time": 1}},
    ]:
        assert_same(gs.gaussian_smooth(array, mode="reflect", **options), expected)
    assert_allclose(
        gs.gaussian_smooth(array, sigma=1, axes="site"), gs.gaussian_smooth(array.data, sigma=1, axes=0)
    )


def test_coordinates_rounded_to_float32_are_even():
    y = RNG.random(3600)
    array = xr.DataArray(y, {"lon": (np.arange(3600) / 10).astype(np.float32)})
    assert_allclose(
        gs.gaussian_smooth(array, sigma=1, mode="wrap"), gs.gaussian_smooth(y, sigma=10, mode="wrap")
    )


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_skipped_and_shuffled_cells_are_like_missing_ones(seed, lazy):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random((12, 10, 8)) < 0.2 * (seed % 2), np.nan, rng.normal(size=(12, 10, 8)))
    full = xr.DataArray(y, {"u": np.arange(12) * 0.5, "v": np.arange(10) * -3, "w": np.arange(8) + 2**60})
    kept = {dim: rng.permutation(full.sizes[dim])[:-2] for dim in full.dims[: 1 + seed % 3]}
    uneven, widths = full.isel(kept), {"u": 1, "v": 4, "w": 1.5}
    expected = gs.gaussian_smooth(uneven.reindex_like(full), fwhm=widths).isel(kept)
    assert_same(gs.gaussian_smooth(uneven.chunk(5) if lazy else uneven, fwhm=widths).compute(), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": "tim"}, "x='tim' names none of y's coordinates"),
        ({"x": K, "axis": "tim"}, "axis must name one of y's dimensions"),
        ({"axis": "site"}, "x has dimensions.*samples of y lie along 'site'"),
        ({"x": xr.DataArray(K, dims="run")}, "y has none of them"),
        ({"x": ARRAY.dose[::-1]}, "y and x label their samples differently"),
        ({"x": ["dose", "depth"]}, "must run along one dimension"),
        ({"weights": ARRAY.sortby("depth") ** 2}, "y and weights label their features differently"),
        ({"weights": xr.DataArray(K, dims="run")}, "weights must have dimensions among"),
        ({"span": ARRAY.heat}, r"span must have dimensions among \('site', 'depth'\)"),
    ],
)
def test_bad_loess_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        gs.loess(**{"x": "time", "y": ARRAY, **arguments})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sigma": 1}, ValueError, r"axis 0 of y is labelled with names.*axes=\(1, 2\)"),
        ({"sigma": [1, 1, 1]}, TypeError, "axis 1 of y holds dates, so sigma must be a time delta"),
        ({"sigma": {"depth": np.timedelta64(1, "D")}}, TypeError, "sigma must be a number"),
        ({"sigma": {"site": np.timedelta64(1, "D")}}, TypeError, "needs times along axis 0"),
        ({"sigma": {"time": np.timedelta64(1, "D")}, "mode": "wrap"}, ValueError, "unevenly spaced"),
        ({"sigma": {"depth": 1}, "axes": "site"}, ValueError, "one key for each smoothed axis"),
        ({"sigma": {"depth": -1}}, ValueError, "sigma must be zero or positive"),
    ],
)
def test_bad_grid_arguments(options, error, message):
    with pytest.raises(error, match=message):
        gs.gaussian_smooth(ARRAY, **options)


def test_drift_correction_by_names():
    y, order, qc, batch = simulate(features=5, batches=2)
    along = {"order": ("run", order), "qc": ("run", qc), "plate": ("run", batch), "mz": list("abcde")}
    result = gs.correct_drift(xr.DataArray(y.T, along, ("mz", "run")), "order", "qc", "plate")
    plain = gs.correct_drift(y, order, qc, batch)
    xr.testing.assert_allclose(result.corrected, xr.DataArray(plain.corrected.T, along, ("mz", "run")))
    assert result.status.dims == ("mz", "batch")
    assert result.report.d_ratio.sel(mz="c") == pytest.approx(plain.report.d_ratio[2])
