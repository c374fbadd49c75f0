"""The forms in which users hold their data, and errors for those that cannot be used."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpusmooth as gs

K = np.arange(20)
Y = np.sin(K / 3)
DAYS = np.datetime64("2024-02-20") + K.astype("timedelta64[D]")
MIDNIGHT = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    "x",
    [
        K.tolist(),
        range(20),
        K.astype(np.uint8),
        (12 * K - 120).astype(np.int8),
        K.astype(">f4"),
        K.astype(">i8") + 5,
        K[:, None],
        np.array([1_700_000_000_000_000_000 + k for k in range(20)], object),
        K.astype(np.longdouble) + 2 / np.finfo(np.longdouble).eps / 16,
        DAYS,
        DAYS.tolist(),
        DAYS - DAYS[3],
        (np.datetime64("1700-01-01") + (K * 9000).astype("timedelta64[D]")).astype("datetime64[ns]"),
        [
            (MIDNIGHT + datetime.timedelta(hours=k)).astimezone(
                datetime.timezone(datetime.timedelta(hours=k % 3))
            )
            for k in range(20)
        ],
    ],
    ids=lambda x: f"{type(x).__name__}-{np.asarray(x).dtype}",
)
def test_forms_of_x(x):
    assert_allclose(gs.loess(x, Y), gs.loess(K + 0.0, Y), rtol=0, atol=1e-12)


def test_timestamps_in_a_list_with_a_gap():
    x = [None if k == 3 else 1_700_000_000_000_000_000 + k for k in range(20)]
    assert_allclose(gs.loess(x, Y), gs.loess(np.where(K == 3, np.nan, K), Y))


def test_pandas_objects_with_one_index_give_the_plain_result():
    table = pd.DataFrame({"x": K, "a": Y, "b": -Y}, index=K[::-1])
    expected = gs.loess(K, table[["a", "b"]].to_numpy())
    assert_allclose(gs.loess(table.x, table[["a", "b"]]), expected)
    assert_allclose(gs.loess(table.x, table[["a", "b"]].T, axis=1).T, expected)


def test_months_are_as_long_as_the_calendar_says():
    months = np.arange("2023-01", "2024-09", dtype="datetime64[M]")
    assert_allclose(gs.loess(months, Y), gs.loess(months.astype("datetime64[D]").astype(int), Y))


@pytest.mark.parametrize("width", [np.timedelta64(36, "h"), datetime.timedelta(hours=36)])
@pytest.mark.parametrize("name", ["bandwidth", "fwhm"])
def test_time_delta_widths(name, width):
    assert_allclose(gs.kernel_smooth(DAYS, Y, **{name: width}), gs.kernel_smooth(K, Y, **{name: 1.5}))


def test_fwhm_of_a_time_delta_is_not_rounded_to_its_unit():
    assert gs.sigma_to_fwhm(np.timedelta64(1, "D")) / np.timedelta64(1, "D") == pytest.approx(2.35482)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube", "epanechnikov"])
def test_fwhm_is_where_each_kernel_halves(kernel):
    assert gs.kernel_smooth([0, 2], [0, 1], at=[0], fwhm=4, kernel=kernel)[0] == pytest.approx(1 / 3)


def test_integer_x_with_float_targets(xp):
    at = np.array([-0.5, 3.25])
    assert_allclose(xp.call(gs.loess, K + 10**9, 2 * K, at=at + 10**9), 2 * at)


def test_every_way_to_say_absent():
    gap = K == 6
    expected = gs.loess(K[~gap], Y[~gap], at=K, span=0.5)
    for y, weights in [
        (np.where(gap, -np.inf, Y), None),
        (np.ma.MaskedArray(Y + 99 * gap, gap), None),
        ([None if absent else value for value, absent in zip(Y, gap, strict=True)], None),
        (Y + 99 * gap, ~gap),
        (Y + 99 * gap, np.where(gap, np.nan, 2)),
        (Y + 99 * gap, np.ma.MaskedArray(np.where(gap, -1, 2), gap)),
    ]:
        assert_allclose(gs.loess(K, y, weights=weights, span=0.5), expected)
    masked_x = np.ma.MaskedArray(K + 100, gap)
    assert_allclose(gs.loess(masked_x, Y, span=0.5), np.where(gap, np.nan, expected))
    rows = [np.ma.MaskedArray(Y + 99 * gap, gap)] * 2
    assert_allclose(gs.loess(K, rows, axis=1, span=0.5)[1], expected)


@pytest.mark.parametrize(
    ("given", "returned"), [(bool, float), (np.int16, float), (np.float16, np.float32), (">f4", np.float32)]
)
def test_result_types(given, returned):
    y = (K % 2).astype(given)
    for fit in gs.loess(K, y), gs.kernel_smooth(K, y, bandwidth=1), gs.gaussian_smooth(y, sigma=1):
        assert fit.dtype == returned


def test_no_targets_or_no_features(xp):
    assert xp.call(gs.loess, K, np.zeros((20, 3)), at=np.zeros(0)).shape == (0, 3)
    assert xp.call(gs.loess, K, np.zeros((20, 0)), surface="interpolate").shape == (20, 0)


@pytest.mark.parametrize(
    ("rows", "degree", "smallest"), [(10, 1, "0.4"), (12, 1, "0.334"), (7000, 2, "0.000715")]
)
def test_too_small_a_span_names_the_smallest(rows, degree, smallest):
    x = np.arange(rows)
    with pytest.raises(ValueError, match=f"smallest workable span is {smallest}$"):
        gs.loess(x, x, span=2 / rows, degree=degree)
    assert_allclose(gs.loess(x, x, span=float(smallest), degree=degree), x, atol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": K[:-1]}, ValueError, r"x has shape \(19,\) and y has shape \(20,\)"),
        ({"x": [], "y": []}, ValueError, "y has no rows"),
        ({"x": K[:3], "y": Y[:3]}, ValueError, "3 rows, too few"),
        ({"y": 1.0}, ValueError, "y must have an axis"),
        ({"y": Y * 1j}, TypeError, "y must hold real numbers; got dtype complex128"),
        ({"y": ["a"] * 20}, TypeError, "y must hold real numbers.*'a'"),
        ({"y": [[1, 2], [3]]}, ValueError, "y must be a rectangular"),
        ({"x": K.astype(str)}, TypeError, "x must hold real numbers or dates"),
        ({"x": [10**20 + k for k in range(20)]}, ValueError, "x holds integers beyond 64 bits"),
        ({"x": pd.Series(K)[::-1], "y": pd.Series(Y)}, ValueError, "y and x label their samples differently"),
        ({"x": np.zeros((20, 65))}, ValueError, "at most 64 predictors"),
        (
            {"x": np.zeros((200, 11)), "y": np.zeros(200), "degree": 2, "span": 1},
            ValueError,
            "78 polynomial terms",
        ),
        ({"x": DAYS, "at": [1.0]}, TypeError, "x holds dates.*at must too"),
        (
            {"x": DAYS.astype("M8[ns]"), "at": np.array(["3000"], "M8[D]")},
            ValueError,
            "at holds times outside",
        ),
        ({"at": np.zeros((3, 2))}, ValueError, r"at must have shape \(m,\); got \(3, 2\)"),
        ({"weights": K - 1}, ValueError, "weights must not be negative; got -1"),
        ({"y": np.ones((20, 2)), "weights": -np.ones((20, 2))}, ValueError, "weights must not be negative"),
        ({"weights": [1, 2]}, ValueError, r"weights must have shape \(20,\).*\(2,\)"),
        ({"y": np.ones((20, 2)), "paired": True}, ValueError, "x must have the shape of y"),
        ({"span": 0}, ValueError, "span must be positive and finite; got 0"),
        ({"span": np.nan}, ValueError, "span must be positive and finite; got nan"),
        ({"span": [0.5, 0.6]}, ValueError, "span must be one number, or one per feature"),
        ({"span": 0.5, "neighbors": 9}, ValueError, "only one of span and neighbors"),
        ({"neighbors": 3}, ValueError, "neighbors=3 is too few.*needs 4"),
        ({"neighbors": 5.5}, TypeError, "neighbors must be an integer; got 5.5"),
        ({"degree": 3}, ValueError, "degree must be from 0 to 2; got 3"),
        ({"iterations": -1}, ValueError, "iterations must be from 0"),
        ({"kernel": "box"}, ValueError, "kernel must be one of 'tricube'.*got 'box'"),
        ({"sigma_ratio": 0}, ValueError, "sigma_ratio must be positive"),
        ({"extrapolate": "linear"}, ValueError, "extrapolate must be one of"),
        ({"x": np.ones((20, 5)), "surface": "interpolate"}, ValueError, "at most 4 predictors"),
        ({"paired": "no"}, TypeError, "paired must be True or False"),
        ({"axis": 1}, ValueError, "axis.*from -1 to 0; got 1"),
        ({"device": "gpu"}, ValueError, "device must be.*got 'gpu'"),
    ],
)
def test_bad_loess_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        gs.loess(**{"x": K, "y": Y, **arguments})


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (K, {}, ValueError, "exactly one of bandwidth and fwhm"),
        (K, {"bandwidth": 1, "fwhm": 2}, ValueError, "got bandwidth=1 and fwhm=2"),
        (K, {"fwhm": -2}, ValueError, "fwhm must be positive and finite; got -2"),
        (K, {"bandwidth": [1, 2]}, ValueError, r"one per predictor \(1\)"),
        (K, {"bandwidth": np.timedelta64(1, "D")}, TypeError, "bandwidth must be a number"),
        (K, {"bandwidth": "3D"}, TypeError, "bandwidth must be a number"),
        (DAYS, {"bandwidth": 2}, TypeError, "bandwidth must be a time delta"),
        (DAYS, {"bandwidth": np.timedelta64(1, "M")}, ValueError, "fixed length"),
    ],
)
def test_bad_kernel_widths(x, options, error, message):
    with pytest.raises(error, match=message):
        gs.kernel_smooth(x, Y, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": -1}, "sigma must be zero or positive and finite; got -1"),
        ({"fwhm": np.nan}, "fwhm must be zero or positive and finite; got nan"),
        ({"sigma": 1, "fwhm": 1}, "exactly one of sigma and fwhm"),
        ({"sigma": [1, 2, 3]}, r"one per smoothed axis \(2\)"),
        ({"sigma": 1, "axes": (0, -2)}, "each axis once"),
        ({"sigma": 1, "axes": 2}, "axes.*got 2"),
        ({"sigma": 1, "spacing": 0}, "spacing must be positive"),
        ({"sigma": 1, "mode": "edge"}, "mode must be one of"),
        ({"sigma": 1, "truncate": -1}, "truncate must be positive"),
        ({"sigma": 1e9, "mode": "wrap"}, "check spacing"),
    ],
)
def test_bad_grid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        gs.gaussian_smooth(np.ones((4, 5)), **options)


@pytest.mark.parametrize("setting", [{"memory": 100}, {"memory": "1GB"}, {"compiled": "yes"}])
def test_bad_settings(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"), gs.config(**setting):
        pass
