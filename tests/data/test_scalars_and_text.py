"""Single targets, and dates, durations and numbers that are written as text."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse

import gpusmooth as gs

K = np.arange(30)
Y = np.random.default_rng(0).normal(size=(30, 3))
Y[10, 1] = np.nan
DAYS = np.datetime64("2024-01-01") + K


@pytest.mark.parametrize("at", [2.5, np.float32(2.5), np.array(2.5)], ids=lambda at: type(at).__name__)
def test_a_scalar_target_drops_the_axis(xp, at):
    cube = np.stack([Y, -Y])
    assert_allclose(xp.call(gs.loess, K, cube, at=at, axis=1), gs.loess(K, cube, at=[2.5], axis=1)[:, 0])
    assert xp.call(gs.kernel_smooth, K, Y, at=at, bandwidth=2).shape == (3,)
    assert xp.call(gs.loess, np.tile(K, (3, 1)).T, Y, at=at, paired=True).shape == (3,)
    one = gs.loess(K, xp.asarray(2.0 * K), at=at)
    assert one.shape == ()
    assert float(one) == pytest.approx(5)


def test_a_scalar_target_in_containers_and_fits():
    expected = gs.loess(K, Y, at=[2.5])[0]
    assert isinstance(gs.loess(K, Y[:, 0], at=2), float)
    assert gs.loess(K, pd.Series(Y[:, 0]), at=2.5) == pytest.approx(expected[0])
    frame = pd.DataFrame(Y, columns=list("abc"))
    assert_series_equal(gs.loess(K, frame, at=2.5), pd.Series(expected, frame.columns, name=2.5))
    assert_series_equal(gs.loess(K, frame.T, at=2.5, axis=1), gs.loess(K, frame, at=2.5))
    array = xr.DataArray(Y, {"k": K, "site": list("abc")})
    xr.testing.assert_identical(gs.loess("k", array, at=2.5), gs.loess("k", array, at=[2.5])[0])
    for y in (da.from_array(Y, 2), sparse.csr_array(Y), np.ma.masked_invalid(Y)):
        assert_allclose(gs.loess(K, y, at=2.5), expected)
    fit = gs.fit_loess(K, Y)
    for member in (fit.predict, fit.stderr, fit.derivative, lambda at: fit.interval(at)[1]):
        assert_allclose(member(2), member([2])[0], strict=True)


@pytest.mark.parametrize(
    "at",
    [
        "2024-01-11",
        "2024-01-11T00:00",
        DAYS[10],
        DAYS[10].item(),
        pd.Timestamp(DAYS[10]),
        pd.Period("2024-01-11"),
    ],
    ids=repr,
)
def test_forms_of_a_date(at):
    expected = gs.loess(K, Y, at=[10])
    assert_allclose(gs.loess(DAYS, Y, at=at), expected[0])
    fit = gs.loess("day", pd.DataFrame(Y, pd.Index(DAYS, name="day")), at=[at])
    assert_allclose(fit, expected)
    assert not isinstance(fit.index[0], str)


def test_x_as_text():
    text = [None if k == 4 else str(day) for k, day in enumerate(DAYS)]
    expected = gs.loess(np.where(K == 4, np.nan, K), Y)
    for x in (text, pd.Series(text), pd.Series(text, dtype="string"), [day or "" for day in text]):
        assert_allclose(gs.loess(x, Y), expected)
    assert_allclose(gs.loess(DAYS.astype(str).tolist(), pd.DataFrame(Y)), gs.loess(K, Y))
    assert_allclose(gs.loess([f"{k}h" for k in K], Y, at="90min"), gs.loess(K, Y, at=1.5))


@pytest.mark.parametrize("zone", ["Europe/Paris", "+05:30"])
def test_text_is_read_in_the_zone_of_x(zone):
    times = pd.date_range("2024-03-30 12:00", periods=30, freq="h", tz=zone, name="time")
    frame = pd.DataFrame(Y, times)
    expected = gs.loess("time", frame).loc["2024-03-31 12:00":"2024-03-31 12:00"]
    for at in ("2024-03-31 12:00", expected.index[0].tz_convert("America/Lima").isoformat()):
        assert_frame_equal(
            gs.loess("time", frame, at=[at]), expected, check_freq=False, check_index_type=False
        )


def test_a_scalar_target_keeps_its_zone():
    times = pd.DatetimeIndex(DAYS).tz_localize("Asia/Tokyo")
    array = xr.DataArray(Y[:, 0], {"time": times})
    fit = gs.loess("time", array, at="2024-01-11")
    assert fit.time.item() == times[10]
    assert float(gs.loess("time", array, at=fit.time)) == pytest.approx(gs.loess(K, Y[:, 0], at=10))


def test_text_is_read_in_the_calendar_of_x():
    time = xr.date_range("2001-02-10", periods=30, calendar="360_day", use_cftime=True)
    array = xr.DataArray(Y[:, 0], {"time": time})
    expected = gs.loess("time", array).sel(time=time[20])
    xr.testing.assert_allclose(gs.loess("time", array, at="2001-02-30"), expected)
    xr.testing.assert_allclose(gs.loess("time", array, at=array.time[20]), expected)


@pytest.mark.parametrize(
    "text", ["3D", "1.5 days", "1W", "36h", "1d12h30min", "900m", "90000s", "86400000000001ns"]
)
def test_durations_are_those_of_pandas(text):
    days = pd.Timedelta(text.replace("1d", "1D")) / pd.Timedelta("1D")
    assert_allclose(gs.kernel_smooth(DAYS, Y, bandwidth=text), gs.kernel_smooth(K, Y, bandwidth=days))
    grid = gs.gaussian_smooth(pd.DataFrame(Y, DAYS), fwhm=text, axes=0)
    assert_allclose(grid, gs.gaussian_smooth(Y, fwhm=days, axes=0))
    assert gs.sigma_to_fwhm(text) / np.timedelta64(1, "D") == pytest.approx(gs.sigma_to_fwhm(days))


def test_other_places_for_a_duration():
    expected = gs.kernel_smooth(K, Y, bandwidth=[1, 2, 3])
    assert_allclose(gs.kernel_smooth(DAYS, Y, bandwidth=["1D", "48h", "3D"]), expected)
    assert_allclose(gs.kernel_smooth(DAYS, Y[:, 2], bandwidth=pd.offsets.Day(3)), expected[:, 2])
    assert_allclose(gs.fit_loess(DAYS, Y).derivative(per="1W"), 7 * gs.fit_loess(K, Y).derivative())
    chosen = gs.select_bandwidth(DAYS, Y, bandwidths=["1D", "5D"])
    assert_allclose(chosen.scores, gs.select_bandwidth(K, Y, bandwidths=[1, 5]).scores)


PARIS = pd.DatetimeIndex(DAYS).tz_localize("Europe/Paris")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"at": ["11/01/2024"]}, TypeError, "such as '11/01/2024'. As text, write dates like '2024-01-31'"),
        ({"at": ["2024-02-30"]}, ValueError, "at holds a date that cannot be read"),
        ({"at": "2024-01-11T00:00Z"}, TypeError, "only one of x and at has a time zone"),
        ({"at": ["2024-01-11T00:00Z", "2024-01-12"]}, ValueError, "time zone of '2024-01-12.*not clear"),
        ({"x": PARIS, "at": "2024-10-27 02:30"}, ValueError, "clocks in Europe/Paris skip or repeat"),
        ({"x": K, "at": "2024-01-11"}, TypeError, "x holds numbers.*at must too"),
        ({"bandwidth": "1M"}, ValueError, "bandwidth must have a fixed length"),
        ({"bandwidth": "1MS"}, ValueError, "bandwidth must have a fixed length"),
        ({"bandwidth": "-1D"}, ValueError, "bandwidth must be positive"),
        ({"x": pd.Index(K.astype(str))}, TypeError, "x must hold.*numbers held as text.*asarray"),
        ({"x": K.astype(str).tolist(), "y": pd.DataFrame(Y)}, TypeError, "numbers held as text"),
        ({"y": pd.DataFrame({"a": K.astype(str)})}, TypeError, "column 'a' of y.*numbers held as text"),
        ({"y": [*K[1:].astype(str), "<LOD"]}, TypeError, "such as '<LOD'$"),
        ({"x": np.c_[K, K**2], "at": 1, "bandwidth": 1}, ValueError, r"shape \(m, 2\).*got a single value"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        gs.kernel_smooth(**{"x": DAYS, "y": Y, "bandwidth": "3D"} | arguments)


@pytest.mark.parametrize("index", [K / 2, 400 + 5 * K, np.delete(np.arange(31), 7)])
def test_a_width_along_an_index_of_numbers_needs_its_unit(index):
    series = pd.Series(Y[:, 0], index)
    with pytest.raises(ValueError, match=r"could be in either unit\. Pass spacing=1"):
        gs.gaussian_smooth(series, sigma=2)
    assert_allclose(gs.gaussian_smooth(series, sigma=2, spacing=1), gs.gaussian_smooth(Y[:, 0], sigma=2))
