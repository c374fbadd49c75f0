"""Series and DataFrames give the plain result, with their labels."""

import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from drift_tables import simulate
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

import gpusmooth as gs
from gpusmooth._data.labels import labels_of

RNG = np.random.default_rng(0)
K = RNG.permutation(30)
Y = RNG.integers(0, 100, (30, 3)).astype(float)
GAP = K == 7
GAPPED = np.where(GAP[:, None] & [True, False, False], np.nan, Y)
ROWS = pd.Index([f"s{k}" for k in K], name="sample")
FRAME = pd.DataFrame(Y, ROWS, pd.Index(["a", "b", "c"], name="gene"))
X = pd.Series(K, ROWS, name="order")
# The clocks go forward within these hours.
HOURS = pd.date_range("2024-03-30 12:00", periods=30, freq="h", tz="Europe/Paris", name="time")[K]
CALLS = {
    "loess": lambda x, y, **options: gs.loess(x, y, iterations=1, **options),
    "kernel": lambda x, y, **options: gs.kernel_smooth(x, y, bandwidth=2, **options),
    "grid": lambda x, y, axis=0: gs.gaussian_smooth(y, sigma=2, axes=axis),
}


def to_type_of(frame, values):
    return pd.DataFrame(values, frame.index, frame.columns)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (ROWS, FRAME.columns),
        (pd.Index(K // 2), pd.Index(["a", "a", "b"])),
        (pd.MultiIndex.from_arrays([K % 2, K]), pd.MultiIndex.from_tuples([(1, "a"), (1, "b"), (2, "a")])),
        (pd.CategoricalIndex(K % 3), pd.RangeIndex(3)),
    ],
    ids=["text", "duplicates", "multi", "categorical"],
)
def test_labels_come_back(call, index, columns):
    frame, x = pd.DataFrame(GAPPED, index, columns), pd.Series(K, index)
    frame.attrs["unit"] = "counts"
    expected, before = to_type_of(frame, call(K, GAPPED)), frame.copy()
    assert_frame_equal(call(x, frame), expected, rtol=1e-12)
    assert_frame_equal(call(x, frame.T, axis="columns"), expected.T, rtol=1e-12)
    assert_series_equal(call(x, frame.iloc[:, 0]), expected.iloc[:, 0], rtol=1e-12)
    assert call(x, frame).attrs == {"unit": "counts"}
    assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("given", "returned"),
    [
        ("Float64", "Float64"),
        ("Int64", "Float64"),
        ("UInt8", "Float64"),
        ("Float32", "Float32"),
        ("float32", "float32"),
        ("int64[pyarrow]", "float64[pyarrow]"),
        ("category", "float64"),
        ("Sparse[float64]", "float64"),
        (pd.SparseDtype(float, 0), "float64"),
        (object, "float64"),
    ],
    ids=str,
)
def test_column_types(given, returned):
    values = np.where([False, False, True], np.nan, GAPPED)
    frame = to_type_of(FRAME, values).astype(given)
    expected = to_type_of(FRAME, gs.loess(K, values)).astype(returned)
    tolerance = {"rtol": 1e-6 if "32" in returned else 1e-12, "atol": 0}
    assert_frame_equal(gs.loess(X, frame), expected, **tolerance)
    assert_series_equal(gs.loess(X, frame["a"]), expected["a"], **tolerance)


def test_columns_of_mixed_types():
    columns = {
        "nullable": pd.array(GAPPED[:, 0], "Int32"),
        "flag": Y[:, 1] > 50,
        "single": Y[:, 2].astype(np.float32),
    }
    values = np.column_stack([GAPPED[:, 0], Y[:, 1] > 50, Y[:, 2]])
    expected = gs.loess(K, values)
    assert_allclose(gs.loess(K, pd.DataFrame(columns)), expected)
    assert_allclose(gs.loess(K, pd.DataFrame(columns).iloc[:, 1:]), expected[:, 1:])
    columns["nullable"] = [pd.NA if gap else Decimal(y) for y, gap in zip(Y[:, 0], GAP, strict=True)]
    assert_allclose(gs.loess(K, pd.DataFrame(columns)), expected)


@pytest.mark.parametrize(
    "x",
    [
        pd.Series(K + 1_700_000_000_000_000_000, dtype="Int64"),
        pd.Series(K + 1_700_000_000_000_000_000, dtype="int64[pyarrow]"),
        pd.Series(K + 1_700_000_000_000_000_000, dtype="category"),
        pd.Series(K / 4, dtype="Float32"),
        pd.Series(pd.cut(K, np.arange(31) - 0.5)),
        pd.Series(pd.interval_range(0.0, 30.0)[K]),
        pd.Series(HOURS),
        pd.Series(HOURS).astype("category"),
        pd.Series(HOURS).astype("timestamp[us, tz=Europe/Paris][pyarrow]"),
        pd.Series(HOURS).astype(object),
        pd.Series(HOURS - HOURS[0]),
        pd.Series(HOURS - HOURS[0]).astype("duration[us][pyarrow]"),
        pd.Series(pd.to_datetime(K + 1_700_000_000_000_000_000, unit="ns")).astype(object),
        pd.Series(pd.period_range("2024-02-20", periods=30, freq="D")[K]),
        pd.Series(np.datetime64("2024-02-20") + K).astype("date32[pyarrow]"),
    ],
    ids=lambda x: str(x.dtype),
)
def test_forms_of_x_with_a_gap(x):
    x, expected = x.mask(GAP), gs.loess(np.where(GAP, np.nan, K), Y)
    for form in x, x.array, pd.Index(x, x.dtype), x.to_frame():
        assert_allclose(gs.loess(form, Y), expected, atol=1e-9)


@pytest.mark.parametrize("width", [pd.Timedelta("90min"), datetime.timedelta(minutes=90)])
def test_time_delta_widths_across_a_change_of_clocks(width):
    frame = FRAME.set_axis(HOURS)
    expected = to_type_of(frame, gs.kernel_smooth(K, Y, bandwidth=1.5))
    assert_frame_equal(gs.kernel_smooth("time", frame, bandwidth=width), expected)
    for rows in frame, frame.sort_index():
        assert_frame_equal(gs.gaussian_smooth(rows, sigma=width, axes="index"), expected.loc[rows.index])


def test_a_width_in_nanoseconds():
    x = pd.to_datetime(K * 1000, unit="ns")
    assert_allclose(
        gs.kernel_smooth(x, Y, bandwidth=pd.Timedelta(1500, "ns")), gs.kernel_smooth(K, Y, bandwidth=1.5)
    )


def test_widths_of_labelled_time_deltas_are_not_rounded_to_their_unit():
    second = pd.Timedelta(1, "s").as_unit("s")
    assert gs.sigma_to_fwhm(second) / second == pytest.approx(2.35482)
    assert (gs.sigma_to_fwhm(pd.Series([second], ["a"])) / second)["a"] == pytest.approx(2.35482)


def test_targets_become_the_index():
    at = np.array([12.5, 3.0])
    expected = pd.DataFrame(gs.loess(K, Y, at=at), pd.Index(at, name="order"), FRAME.columns)
    for form in at, at.tolist(), pd.Index(at), at[:, None]:
        assert_frame_equal(gs.loess(X, FRAME, at=form), expected)
    assert_frame_equal(gs.loess(X, FRAME.T, at=at, axis=1), expected.T)
    assert_frame_equal(gs.loess(X, FRAME, at=pd.Series(at, ["p", "q"])), expected.set_axis(["p", "q"]))
    assert gs.loess(X, FRAME.astype("Int64"), at=[]).shape == (0, 3)


def test_targets_in_another_time_zone():
    at = HOURS[:4].tz_convert("Asia/Tokyo")
    fit = gs.loess(HOURS, FRAME, at=at)
    assert_index_equal(fit.index, at)
    assert_allclose(fit, gs.loess(K, Y)[:4])


def test_several_predictors_by_name():
    points = pd.DataFrame({"u": K, "v": RNG.random(30)})
    frame, expected = FRAME.set_axis(pd.MultiIndex.from_frame(points)), gs.loess(points.to_numpy(), Y)
    assert_frame_equal(gs.loess(["u", "v"], frame), to_type_of(frame, expected))
    assert_frame_equal(
        gs.loess(frame.index, frame, at=points.to_numpy()[:4]),
        to_type_of(frame, expected)[:4],
        check_index_type=False,
    )
    assert_allclose(gs.loess(["u", "v"], frame, at=points[:4]), expected[:4])
    with pytest.raises(ValueError, match="x and at label their predictors differently"):
        gs.loess(["u", "v"], frame, at=points[["v", "u"]])
    with pytest.raises(ValueError, match="x and bandwidth label their predictors differently"):
        gs.kernel_smooth(points, Y, bandwidth=points[["v", "u"]].std())


def test_arguments_with_features_of_their_own():
    x, weights, span = RNG.random((30, 3)), RNG.random((30, 3)), np.array([0.4, 0.6, 0.9])
    options = {"weights": to_type_of(FRAME, weights), "span": pd.Series(span, FRAME.columns), "paired": True}
    expected = to_type_of(FRAME, gs.loess(x, Y, weights=weights, span=span, paired=True))
    assert_frame_equal(gs.loess(to_type_of(FRAME, x), FRAME, **options), expected)
    assert_frame_equal(
        gs.loess(to_type_of(FRAME, x), FRAME, at=to_type_of(FRAME, x)[:5], **options), expected[:5]
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": X[::-1]}, ValueError, r"y and x label their samples differently \('s.*at position 0"),
        ({"x": X.reset_index(drop=True)}, ValueError, "y and x label their samples differently"),
        ({"x": X[1:]}, ValueError, "30 labels against 29"),
        ({"y": Y, "weights": X[::-1]}, ValueError, "x and weights label their samples differently"),
        ({"weights": FRAME.iloc[:, ::-1]}, ValueError, "y and weights label their features differently"),
        ({"x": FRAME.iloc[:, ::-1], "paired": True}, ValueError, "y and x label their features"),
        ({"span": pd.Series(0.5, ["c", "b", "a"])}, ValueError, "y and span label their features"),
        ({"y": FRAME.assign(kind="QC")}, TypeError, "column 'kind' of y must hold real numbers.*'QC'"),
        ({"y": FRAME.assign(kind="1")}, TypeError, "column 'kind' of y"),
        ({"y": FRAME.assign(kind=pd.Categorical(["QC"] * 30))}, TypeError, "column 'kind' of y.*'QC'"),
        ({"y": FRAME.assign(when=HOURS)}, TypeError, "column 'when' of y must hold real numbers"),
        ({"y": FRAME.assign(z=1j)}, TypeError, "column 'z' of y.*complex"),
        ({"x": FRAME.assign(when=HOURS)}, TypeError, "column 'when' of x holds times, unlike the others"),
        ({"x": X.astype(str)}, TypeError, "x must hold real numbers or dates"),
        ({"x": "z"}, ValueError, "x='z' is a name.* no column has that name"),
        ({"x": "order", "y": Y}, TypeError, "x='order' is a name"),
        ({"x": HOURS, "at": HOURS.tz_localize(None)}, TypeError, "only one of x and at has a time zone"),
        ({"x": HOURS.tz_localize(None), "at": list(HOURS)}, TypeError, "only one of x and at has a time"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        gs.loess(**{"x": X, "y": FRAME, **arguments})


def test_labelled_x_with_plain_y_gives_a_plain_result():
    assert type(gs.loess(X, Y)) is np.ndarray


def test_each_library_is_imported_only_by_its_own_objects():
    code = """
import sys, gpusmooth as gs
others = {"xarray", "dask", "scipy", "sklearn"}
gs.loess(range(20), range(20)); print((others | {"pandas"}) & set(sys.modules))
import pandas as pd
gs.loess(range(20), pd.Series(range(20)), at=[1]); print(others & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()"] * 2


def test_a_frame_of_floats_is_not_copied():
    assert np.shares_memory(labels_of(FRAME).y, FRAME.to_numpy())


@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_batch_corrections_keep_their_labels(dtype):
    y, order, qc, batch = simulate(features=5, batches=2)
    plates = np.where(batch == batch[0], "late", "early")
    index = pd.MultiIndex.from_arrays([order, qc, plates], names=["order", "qc", "plate"])
    frame, plain = pd.DataFrame(y, index, list("abcde"), dtype), gs.correct_drift(y, order, qc, plates)
    result = gs.correct_drift(frame, "order", "qc", "plate")
    for name in ("corrected", "trend"):
        assert_frame_equal(
            getattr(result, name), pd.DataFrame(getattr(plain, name), index, frame.columns, dtype)
        )
    assert_frame_equal(
        result.status, pd.DataFrame(plain.status, pd.Index(["early", "late"], name="batch"), frame.columns)
    )
    assert_series_equal(
        result.report.rsd_after, pd.Series(plain.report.rsd_after, frame.columns, name="rsd_after")
    )
    alone = gs.correct_drift(frame["b"], "order", "qc", "plate")
    assert (alone.corrected.name, alone.status.index.name, np.ndim(alone.report.d_ratio)) == ("b", "batch", 0)
    expected = pd.DataFrame(gs.normalize_cyclic(np.log(y), axis=0), index, frame.columns, dtype)
    assert_frame_equal(gs.normalize_cyclic(np.log(frame).T, axis="columns").T, expected)


def test_named_columns_are_not_blended_unless_asked():
    frame = pd.DataFrame({"a": np.zeros(9), "b": np.full(9, 100.0)})
    with pytest.raises(ValueError, match=r"axis 1 of y is labelled with names.*axes=\(0,\)"):
        gs.gaussian_smooth(frame, sigma=1)
    assert_frame_equal(gs.gaussian_smooth(frame, sigma=1, axes=0), frame)
    assert_allclose(
        gs.gaussian_smooth(frame, sigma=1, axes=(0, 1)), gs.gaussian_smooth(frame.values, sigma=1)
    )
