"""polars objects give the plain result, with the names of y."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal, assert_series_equal

import gpusmooth as gs

RNG = np.random.default_rng(0)
K = RNG.permutation(30)
Y = RNG.normal(size=(30, 2))
Y[4, 1] = np.nan
FRAME = pl.DataFrame(Y, ["a", "b"]).fill_nan(None)


def frame(values):
    return pl.DataFrame(values, ["a", "b"], orient="row").fill_nan(None)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: gs.loess(pl.Series(K), y, iterations=1),
        lambda y: gs.loess(K, y, at=[1.5, 99], extrapolate="nan"),
        lambda y: gs.kernel_smooth(K, y, bandwidth=2),
        lambda y: gs.gaussian_smooth(y, sigma=2, axes=0, mask=pl.Series(K > 3)),
        lambda y: gs.fit_loess(K, y).residuals,
        lambda y: gs.fit_loess(K, y).interval()[0],
        lambda y: gs.select_span(K, y, spans=[0.5, 1]).scores,
    ],
)
def test_names_come_back(call):
    assert_frame_equal(call(FRAME), frame(call(Y)))
    assert_series_equal(call(FRAME["b"]), frame(call(Y))["b"])


def test_named_columns_are_not_blended():
    levels = pl.DataFrame({"low": [0] * 9, "high": [10] * 9})
    with pytest.raises(ValueError, match=r"labelled with names.*axes=\(0,\)"):
        gs.gaussian_smooth(levels, sigma=1)
    assert_frame_equal(gs.gaussian_smooth(levels, sigma=1, axes=0), levels.cast(pl.Float64))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt8, pl.Float32, pl.Decimal(9, 2), pl.Boolean])
def test_column_types_with_nulls(dtype):
    y = pl.Series("y", [None if k == 3 else int(k % 2) for k in K]).cast(dtype)
    fit = gs.loess(K, y.to_frame())["y"]
    assert fit.dtype == (pl.Float32 if dtype == pl.Float32 else pl.Float64)
    assert_allclose(fit, gs.loess(K, np.where(K == 3, np.nan, K % 2)), atol=1e-6)


def test_wide_integers_keep_their_digits():
    x = pl.Series([None if k == 3 else 1_700_000_000_000_000_000 + int(k) for k in K])
    assert_allclose(gs.loess(x, Y), gs.loess(np.where(K == 3, np.nan, K), Y))


def test_a_column_as_x_is_passed_on():
    table = FRAME.select("a", k=K, b="b")
    assert_frame_equal(gs.loess("k", table), frame(gs.loess(K, Y)).select("a", k=K, b="b"))
    expected = frame(gs.loess(K, Y, at=[2.5])).select("a", k=2.5, b="b")
    assert_frame_equal(gs.loess("k", table, at=[2.5]), expected)
    assert_frame_equal(gs.loess("k", table, at=2.5), expected)
    both = gs.loess(["k", "a"], table, span=0.9, at=table.select("k", "a")[:3])
    assert_allclose(both["b"], gs.loess(np.c_[K, Y[:, 0]], Y[:, 1], span=0.9)[:3])


def test_time_zones():
    start = datetime.datetime(2024, 3, 30, 12)
    times = pl.datetime_range(
        start, start + datetime.timedelta(2), "1h", time_zone="Europe/Paris", eager=True
    )
    table = FRAME.with_columns(time=times[:30])
    expected = frame(gs.kernel_smooth(range(30), Y, bandwidth=2)).with_columns(time=times[:30])
    assert_frame_equal(gs.kernel_smooth("time", table, bandwidth="2h"), expected)
    for at in (times[23:24], ["2024-03-31 12:00"], "2024-03-31T10:00Z"):
        assert_frame_equal(gs.kernel_smooth("time", table, bandwidth="2h", at=at), expected[23:24])
    with pytest.raises(TypeError, match="only one of x and at has a time zone"):
        gs.loess("time", table, at=times.dt.replace_time_zone(None))
    fit = gs.loess(times[:30], pd.DataFrame(Y), at=times[:2])
    assert str(fit.index.tz) == "Europe/Paris"


def test_one_value_for_each_feature_can_be_passed_back():
    spans = gs.select_span(K, FRAME).span
    assert_frame_equal(spans, frame(gs.select_span(K, Y).span[None]))
    assert_frame_equal(gs.loess(K, FRAME, span=spans), gs.loess(K, FRAME, span="auto"))
    one = gs.select_bandwidth(K, FRAME.select("a")).bandwidth
    fit = gs.kernel_smooth(K, FRAME.select("a"), bandwidth=one)
    assert_allclose(fit["a"], gs.kernel_smooth(K, Y[:, 0], bandwidth=one.item()))
    days = pl.Series(np.datetime64("2024-01-01") + K)
    widths = gs.select_bandwidth(days, FRAME).bandwidth
    expected = gs.kernel_smooth(days, Y, bandwidth=gs.select_bandwidth(days, Y).bandwidth)
    assert_frame_equal(gs.kernel_smooth(days, FRAME, bandwidth=widths), frame(expected))


def test_samples_in_the_columns():
    wide = pl.DataFrame(Y.T, orient="row")
    assert_allclose(gs.loess(K, wide, axis="columns"), gs.loess(K, Y).T)
    assert gs.loess(K, wide, axis=1, at=[1.5, 2.5]).columns == ["1.5", "2.5"]
    assert_allclose(gs.loess(K, wide, axis=1, at=1.5), gs.loess(K, Y, at=1.5))


def test_corrections():
    order = np.arange(40)
    y = RNG.lognormal(10, 0.1, (40, 2)) * (1 + order[:, None] / 50)
    qc, batch = order % 4 == 0, np.where(order < 20, "one", "two")
    expected = gs.correct_drift(y, order, qc, batch)
    result = gs.correct_drift(frame(y).with_columns(order=order), "order", pl.Series(qc), pl.Series(batch))
    assert_frame_equal(result.corrected, frame(expected.corrected).with_columns(order=order))
    assert_frame_equal(result.report.rsd_after, frame(expected.report.rsd_after[None]))
    assert_frame_equal(result.keep(rsd=10), frame(expected.keep(rsd=10)[None]))
    assert result.failed.equals(pl.Series("failed", expected.failed), check_names=True)
    assert repr(result) == repr(expected)

    protect = pl.DataFrame({"group": np.array(["a", "b", "c"])[order % 3], "age": RNG.uniform(20, 70, 40)})
    expected = gs.correct_drift(y, order, None, batch, protect=protect.to_numpy())
    result = gs.correct_drift(frame(y), order, None, batch, protect=protect)
    assert_frame_equal(result.corrected, frame(expected.corrected))
    assert_frame_equal(gs.normalize_cyclic(frame(y), axis=0), frame(gs.normalize_cyclic(y, axis=0)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": FRAME.lazy()}, TypeError, r"y is a LazyFrame; pass its collect\(\)"),
        ({"y": FRAME.with_columns(id=pl.lit("s"))}, TypeError, "column 'id' of y must hold real numbers"),
        ({"y": FRAME.with_columns(day=datetime.date.min)}, TypeError, "column 'day' of y must hold real"),
        ({"x": "time"}, ValueError, "x='time' names none of y's columns"),
        ({"weights": "w"}, ValueError, "weights='w' names none of y's columns"),
        ({"weights": FRAME.select("b", "a")}, ValueError, "y and weights label their features differently"),
    ],
)
def test_errors(arguments, error, message):
    with pytest.raises(error, match=message):
        gs.loess(**{"x": K, "y": FRAME} | arguments)
