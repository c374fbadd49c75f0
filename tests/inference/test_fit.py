"""`fit_loess` against R, against its definitions, and against simulation."""

import pickle
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import problems
import pytest
import reference
import xarray as xr
from conftest import R_VALUES, forced, library
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._engines import protocol
from gpusmooth._inference import statistics
from gpusmooth._local import smoother

DATA = pd.read_csv(R_VALUES / "loess.csv")
FROM_R = pd.read_csv(R_VALUES / "inference.csv", index_col=0)
STATISTICS = ["trace", "enp", "residual_scale", "df"]
R_CASES = {
    "linear": {"span": 0.3},
    "quadratic": {"span": 0.5, "degree": 2},
    "wide": {"span": 2},
    "weighted": {"span": 0.4},
    "two": {"span": 0.6, "degree": 2},
    "robust": {"span": 0.4, "iterations": 3},
    "robust_weighted": {"span": 0.5, "degree": 2, "iterations": 3},
    "two_robust": {"span": 0.7, "iterations": 3},
}


def fitted_on(library, x, y, weights=None, **options):
    return gs.fit_loess(library.asarray(x), library.asarray(y), weights=library.asarray(weights), **options)


@pytest.mark.parametrize("name", R_CASES)
def test_against_r(engine, name):
    columns = slice(2 if "two" in name else 1)
    x, at = (DATA[names].to_numpy()[:, columns] for names in (["x1", "x2"], ["at1", "at2"]))
    weights = DATA["w"].to_numpy() if "weighted" in name or name == "two" else None
    fit = fitted_on(engine, x, np.outer(DATA["y"], [1, 1]), weights, noise="equal", **R_CASES[name])
    ours = [getattr(fit, statistic)[None, :] for statistic in STATISTICS]
    ours += [fit.stderr(at[:12]), fit.predict(at[:12]), fit.robust_weights[:12, :]]
    ours, tolerance = (
        np.concatenate([to_host(part) for part in ours])[:, 1],
        1e-3 if "robust" in name else 1e-7,
    )
    assert_allclose(ours[:-12], FROM_R[name][:-12], rtol=tolerance)
    assert_allclose(ours[-12:], FROM_R[name][-12:], rtol=0, atol=tolerance)


@cache
def by_definition(seed):
    x, y, options = problems.loess_problem(seed, rows=24, predictors=1 + (seed % 4 == 3))
    options |= {"iterations": 0, "span": 0.6}
    options.pop("neighbors", None)
    at, paired, expected = options.pop("at", None), options["paired"], []
    shared = {name: value for name, value in options.items() if name not in ("weights", "paired")}
    for f, column in enumerate(y.T):
        weights = options.get("weights", np.ones(len(y)))
        own_x, weights = x[:, f] if paired else x, weights[:, f] if weights.ndim == 2 else weights
        own_at = own_x if at is None else at[:, f] if paired and at.ndim == 2 else at
        if not (np.isfinite(column) & (weights > 0)).any():
            expected.append(np.full(4 + len(own_at), np.nan))
            continue
        hat, present = reference.operator(own_x, column, None, weights, **shared)
        rest, w = np.eye(len(hat)) - hat, weights[present]
        m = rest @ rest.T
        first = np.trace(m) if np.trace(m) > 1e-9 else np.nan
        scale = np.sqrt(w @ (rest @ column[present]) ** 2 / first)
        norms = np.sqrt(reference.operator(own_x, column, own_at, weights, **shared)[0] ** 2 @ (1 / w))
        expected.append([np.trace(hat), (hat**2).sum(), scale, first**2 / np.trace(m @ m), *(scale * norms)])
    return x, y, at, options, np.transpose(expected)


@pytest.mark.usefixtures("interpreted")
def test_statistics_of_random_problems(engine):
    for seed in range(12):
        x, y, at, options, expected = by_definition(seed)
        fit = fitted_on(engine, x, y, noise="equal", **options)
        ours = [*(getattr(fit, name)[None, :] for name in STATISTICS), fit.stderr(at)]
        ours = np.concatenate([to_host(part) for part in ours])
        assert_allclose(ours, expected, rtol=1e-8, atol=1e-12, err_msg=f"seed {seed}")


@pytest.mark.parametrize("name", ["tiled", "compiled"])
def test_statistics_of_gapped_features_across_several_tiles(name):
    rng = np.random.default_rng(5)
    x = np.concatenate([rng.uniform(size=90), np.full(40, 0.55), 3 + 1e-3 * rng.normal(size=30)])
    y = np.where(rng.random((160, 3)) < [0.05, 0.1, 0.6], np.nan, rng.normal(size=(160, 3)))
    with forced(name):
        fit = gs.fit_loess(x, y, span=0.2)
        ours = np.stack([fit.enp, fit.df])
    for f, column in enumerate(y.T):
        hat, _ = reference.operator(x, column, None, np.ones(160), span=0.2)
        m = (np.eye(len(hat)) - hat) @ (np.eye(len(hat)) - hat).T
        assert_allclose(ours[:, f], [(hat**2).sum(), np.trace(m) ** 2 / np.trace(m @ m)], rtol=1e-9)


def test_df_where_ties_fill_windows_amid_other_rows(engine):
    x = np.r_[np.arange(10.0), np.full(30, 1.1)]
    rest = np.eye(40) - reference.operator(x, x, None, np.ones(40))[0]
    expected = np.sum(rest**2) ** 2 / np.sum((rest @ rest.T) ** 2)
    assert fitted_on(engine, x, np.sin(np.arange(40.0))).df == pytest.approx(expected, rel=1e-9)


def test_a_robust_fit_goes_through_its_refits_once(monkeypatch):
    x, y = DATA["x1"].to_numpy(), DATA["y"].to_numpy(np.float32)
    fit = gs.fit_loess(x, y, iterations=3)
    expected = gs.loess(x, y, iterations=3, at=[0.5])
    fit.robust_weights[:] = 0
    monkeypatch.delattr(smoother, "robustness_weights")
    assert_allclose(fit.predict([0.5]), expected, rtol=1e-7)
    assert np.isfinite([*fit.interval(), fit.residuals, fit.derivative()]).all()


@pytest.mark.parametrize("own_weights", [False, True])
def test_a_robust_batch_with_gaps_equals_its_features_without_them(engine, own_weights):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=50), rng.standard_t(2, (50, 5))
    y[:7, :2] = y[20:30, 2] = np.nan
    weights, at = rng.uniform(1, 9, y.shape if own_weights else 50), np.array([0.9, -0.1, 0.4])
    fit = fitted_on(engine, x, y, weights, span=0.5, iterations=2)

    def everything(fit):
        numbers = [getattr(fit, name) for name in [*STATISTICS, "status"]]
        return [*numbers, *fit.interval(at), fit.derivative(at)], [fit.residuals, fit.robust_weights]

    numbers, at_rows = ([to_host(part) for part in parts] for parts in everything(fit))
    for f, rows in enumerate(np.isfinite(y).T):
        own = weights[rows, f] if own_weights else weights[rows]
        alone = everything(gs.fit_loess(x[rows], y[rows, f], weights=own, span=0.5, iterations=2))
        for ours, theirs in zip(numbers, alone[0], strict=True):
            assert_allclose(ours[..., f], theirs, rtol=1e-8)
        for ours, theirs in zip(at_rows, alone[1], strict=True):
            assert_allclose(ours[rows, f], theirs, rtol=0, atol=1e-8)
            assert np.isnan(ours[~rows, f]).all()
    assert_allclose(at_rows[0], y - to_host(fit.fitted), rtol=0, atol=1e-9)


def test_status(engine):
    x = np.concatenate([np.arange(20.0), np.full(20, 50.0)])
    y = np.column_stack([np.sin(x)] * 5)
    y[20:, :2] = y[:, 4] = y[8:, 1] = y[1:, 3] = np.nan
    flag = gs.FitStatus
    raised, lowered = flag.NEIGHBORS_RAISED, flag.DEGREE_LOWERED
    expected = [flag.OK, raised, lowered, raised | lowered, flag.NO_DATA]
    fit = fitted_on(engine, x, y, span=0.4)
    assert to_host(fit.status).tolist() == expected
    assert np.isnan([to_host(fit.trace)[4], *to_host(fit.df)[3:], *to_host(fit.residual_scale)[3:]]).all()
    robust = to_host(fitted_on(engine, x, y, span=0.4, iterations=1).status)
    assert robust[2:].tolist() == [
        lowered | flag.MANY_REJECTED | flag.SIGNAL_REMOVED,
        *expected[3:],
    ]  # the ties are exact
    assert gs.fit_loess(x, y[:, 2]).status is flag.DEGREE_LOWERED


def test_derivative(engine):
    x = np.random.default_rng(1).uniform(0, 4, 60)
    y, at = np.column_stack([x**2, 7 - 3 * x]), np.array([3.0, 9, 0.5])
    y[::5, 1] = np.nan
    for extrapolate, outside in (("polynomial", [18, -3]), ("constant", [0, 0]), ("nan", [np.nan] * 2)):
        slopes = fitted_on(engine, x, y, degree=2, extrapolate=extrapolate).derivative(at)
        assert_allclose(to_host(slopes), [[6, -3], outside, [1, -3]], atol=1e-8)
    tied = np.repeat([0.0, 1, 2], 10)
    assert np.isnan(to_host(fitted_on(engine, tied, np.outer(tied, [1, 2])).derivative([1]))).all()


def test_derivative_of_dated_values_needs_its_unit():
    days = np.arange("2024-01-01", "2024-02-01", dtype="datetime64[D]")
    fit = gs.fit_loess(days, 2 * np.arange(31))
    assert_allclose(fit.derivative(days[:2].astype("datetime64[ns]"), per=np.timedelta64(1, "W")), 14)
    with pytest.raises(TypeError, match="per must be a time delta"):
        fit.derivative()


def test_intervals_follow_from_the_statistics():
    fit = gs.fit_loess(
        DATA["x1"].to_numpy(), DATA["y"].to_numpy(), span=0.4, weights=DATA["w"].to_numpy(), noise="equal"
    )
    at, r = DATA["at1"].to_numpy()[:12], FROM_R["weighted"]
    error, centre, t = (
        r.filter(like="stderr").to_numpy(),
        r.filter(like="predict"),
        stats.t.ppf(0.95, r["df"]),
    )
    assert_allclose(fit.interval(at, 0.9), [centre - t * error, centre + t * error], rtol=1e-7)
    wider = t * np.sqrt(error**2 + r["residual_scale"] ** 2 / 4)
    assert_allclose(fit.interval(at, 0.9, kind="prediction", weight=4)[1], centre + wider, rtol=1e-7)


@pytest.mark.parametrize(
    ("rows", "options", "missing"),
    [(25, {"span": 0.5}, 0), (200, {"degree": 2}, 0), (60, {}, 0.2), (80, {"iterations": 3, "span": 0.6}, 0)],
)
def test_bands_cover_where_the_fit_is_unbiased(rows, options, missing):
    rng = np.random.default_rng(2)
    x, at = rng.uniform(size=rows), np.linspace(0.05, 0.95, 10)
    y = 2 * x[:, None] + rng.normal(size=(rows, 1500))
    y[rng.random(y.shape) < missing] = np.nan
    fit, truth = gs.fit_loess(x, y, noise="equal", **options), 2 * at[:, None]
    for kind, value in (("confidence", truth), ("prediction", truth + rng.normal(size=(10, 1500)))):
        low, high = fit.interval(at, kind=kind)
        assert 0.93 <= np.mean((low <= value) & (value <= high)) <= 0.97


@pytest.mark.parametrize(
    ("shape", "name"), [("even", "numpy"), ("clustered", "numpy"), ("skewed", "strict"), ("skewed", "cupy")]
)
def test_long_series_are_approximated_closely(monkeypatch, shape, name):
    xp = library(name)
    rng = np.random.default_rng(3)
    x = {"even": rng.uniform(size=1600), "skewed": rng.lognormal(size=1600)}.get(shape)
    x = rng.integers(0, 5, 1600) + 0.01 * rng.normal(size=1600) if x is None else x
    y = rng.normal(size=(1600, 3))
    y[:100, 1] = y[:1000, 2] = np.nan

    def described():
        fit = fitted_on(xp, x, y, np.linspace(1, 3, 1600), span=0.4)
        return np.concatenate([to_host(fit.stderr()), [to_host(getattr(fit, name)) for name in STATISTICS]])

    exact = described()
    monkeypatch.setattr(protocol, "EXACT_ROWS", 1000)
    monkeypatch.setattr(statistics, "DENSE_ROWS", 1000)
    monkeypatch.setattr(statistics, "BANDED_ROWS", 1000)
    monkeypatch.setattr(statistics, "THINNED_ROWS", 400)
    approximate = described()
    assert_allclose(approximate[:, 2], exact[:, 2], rtol=1e-9)
    assert 1e-7 < np.abs(approximate / exact - 1).max() < 5e-3


def test_a_band_at_100_000_points_stays_within_the_budget():
    rng = np.random.default_rng(4)
    x, y = rng.uniform(size=100_000), rng.normal(size=100_000)
    fit = gs.fit_loess(x, y)
    tracemalloc.start()
    low, high = fit.interval()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 256 * 2**20
    # Amid even data a local line is a kernel mean, with variance ∫K²/(∫K)² = 175/247 over the rows in h.
    assert_allclose((high - low)[np.abs(x - 0.5) < 0.3] / 2, 1.96 * np.sqrt(175 / 247 / 15_000), rtol=0.02)


def test_a_robust_fit_of_sparse_counts_has_no_noise_to_report(engine):
    x = np.arange(60.0)
    y = np.column_stack([x % 7 == 0, 2 * x, np.sin(x)])
    scale = to_host(fitted_on(engine, x, y, iterations=3).residual_scale)
    assert np.isnan(scale[0])
    assert scale[1] < 1e-9 < scale[2]


def test_status_tells_where_a_part_of_the_data_was_rejected(engine):
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.01, (200, 2)) + 3 * (rng.random((200, 1)) < [0.03, 0.3])
    y[:9, 1] = np.nan
    status = to_host(fitted_on(engine, np.arange(200.0), y, span=0.7, iterations=9).status)
    assert status.tolist() == [gs.FitStatus.OK, gs.FitStatus.MANY_REJECTED]


def test_a_robust_scale_does_not_blow_up():
    x, y = np.arange(60), np.random.default_rng(0).normal(size=(60, 3000))
    weights = np.where(x % 3 == 0, 10, 1)
    robust, plain = (gs.fit_loess(x, y, weights=weights, iterations=k).residual_scale for k in (3, 0))
    assert (robust < 4 * plain).all()


def test_df_of_a_fit_that_nearly_interpolates():
    assert gs.fit_loess([0.86, 0.858, 0.121], [0, 1, 3], neighbors=2, kernel="gaussian").df == pytest.approx(
        1, abs=1e-3
    )


def test_a_narrow_band_of_many_rows_has_its_exact_df(monkeypatch):
    rng = np.random.default_rng(5)
    x, weights = rng.uniform(size=1200), rng.lognormal(0, 3, 1200)
    exact = gs.fit_loess(x, x, span=0.05, weights=weights).df
    monkeypatch.setattr(statistics, "DENSE_ROWS", 1000)
    assert gs.fit_loess(x, x, span=0.05, weights=weights).df == pytest.approx(exact, rel=1e-9)


def test_units_change_nothing():
    x, y = DATA["x1"].to_numpy(), DATA["y"].to_numpy()
    plain, scaled = gs.fit_loess(x, y, iterations=1), gs.fit_loess(x * 1e-9, y * 1e200, iterations=1)
    assert_allclose(scaled.stderr() / 1e200, plain.stderr(), rtol=1e-9)
    single = gs.fit_loess(x, y.astype(np.float32), iterations=1, weights=np.full(60, 1e100))
    assert_allclose(
        single.interval(kind="prediction", weight=1e100), plain.interval(kind="prediction"), atol=1e-5
    )
    assert {part.dtype for part in (*single.interval(), single.residuals, single.derivative())} == {
        np.dtype("f4")
    }


def test_the_fit_keeps_its_own_data_and_can_be_pickled():
    x, y = DATA["x1"].to_numpy().copy(), DATA["y"].to_numpy().copy()
    fit, expected = gs.fit_loess(x, y), gs.fit_loess(x, y).interval()
    y -= fit.fitted
    x[:] = fit.fitted[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(fit)).interval(), expected)


def test_containers():
    x, y = DATA["x1"].to_numpy(), DATA[["y", "x2", "w"]].to_numpy()
    plain, at = gs.fit_loess(x, y), [2.0, 3.0]
    frame = gs.fit_loess("t", pd.DataFrame(y, pd.Index(x, name="t"), list("abc")))
    assert frame.df.to_dict() == pytest.approx(dict(zip("abc", plain.df, strict=True)))
    assert frame.stderr(at).loc[3.0, "b"] == pytest.approx(plain.stderr(at)[1, 1])
    cube = gs.fit_loess("t", xr.DataArray(np.stack([y, y]), {"t": x}, ("run", "t", "gene")).chunk())
    assert cube.residual_scale.dims == ("run", "gene")
    assert_allclose(cube.interval(at)[0][1], plain.interval(at)[0])
    assert_allclose(gs.fit_loess(x, sparse.csr_array(y)).interval(at), plain.interval(at))
    masked = gs.fit_loess(x, np.ma.masked_greater(y, 30))
    assert_array_equal(masked.residuals.mask, y > 30)
    assert gs.fit_loess(x, y[:, :0]).interval()[0].shape == (60, 0)


def test_repr():
    x, y = np.arange(20), np.ones((20, 1500))
    tail = "degree=1, kernel='tricube', iterations=0)"
    assert repr(gs.fit_loess(x, y[:, 0], neighbors=5)) == f"LoessFit(20 rows × 1 feature, neighbors=5, {tail}"
    several = gs.fit_loess(x, y, span=np.linspace(0.3, 1, 1500))
    assert repr(several) == f"LoessFit(20 rows × 1,500 features, span=0.3 to 1, {tail}"


def test_bad_requests():
    x = np.arange(20.0)
    with pytest.raises(TypeError, match="pass it to the fit's predict"):
        gs.fit_loess(x, x, at=x)
    with pytest.raises(TypeError, match="'degre'"):
        gs.fit_loess(x, x, degre=2)
    with pytest.raises(ValueError, match=r"level must lie between 0 and 1, like 0\.95; got 95"):
        gs.fit_loess(x, x).interval(level=95)
    with pytest.raises(ValueError, match="derivative needs one predictor and degree 1 or 2"):
        gs.fit_loess(x, x, degree=0).derivative()
