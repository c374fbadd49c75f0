"""Local likelihood, against R's locfit, a brute-force fit, and simulation."""

import numpy as np
import pytest
import reference
from conftest import R_VALUES, forced
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, logit, ndtri

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

DATA = np.genfromtxt(R_VALUES / "counts.csv", delimiter=",", names=True)
LOCFIT = np.genfromtxt(R_VALUES / "locfit.csv", delimiter=",", names=True)
AT = np.linspace(0.05, 0.95, 11)
CASES = {
    "poisson": {},
    "poisson_totals": {"totals": DATA["totals"]},
    "poisson_quadratic": {"totals": DATA["totals"], "span": 0.5, "degree": 2},
    "poisson_fixed": {"bandwidth": 0.2, "degree": 1, "kernel": "epanechnikov"},
    "poisson_two": {"span": 0.5, "normalize": False},
    "binomial": {"totals": DATA["totals"]},
    "binomial_floor": {"totals": DATA["totals"], "span": 0.2, "min_bandwidth": 0.11, "degree": 2},
}


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_curves_and_bands_equal_locfit(xp, name, columns):
    family, x, at = name.split("_")[0], DATA["x"], AT
    if name == "poisson_two":
        x, at = np.column_stack([x, DATA["z"]]), np.column_stack([at, at[::-1]])
    y = np.tile(DATA["counts" if family == "poisson" else "successes"][:, None], columns)
    options = {key: xp.asarray(value) for key, value in CASES[name].items()}
    fit_with = gs.fit_kernel if "bandwidth" in options else gs.fit_loess
    fit = fit_with(xp.asarray(x), xp.asarray(y), family=family, noise="equal", **options)
    link = np.log if family == "poisson" else logit
    curve, low, high = (link(to_host(part)[:, -1]) for part in (fit.predict(at), *fit.interval(at)))
    assert_allclose(curve, LOCFIT[name][:11], atol=1e-5)  # locfit stops a step earlier than we do
    # At the last two targets of one case, locfit's errors are not those of the sandwich formula.
    compared = 9 if name == "poisson_quadratic" else 11
    assert_allclose((high - low)[:compared] / (2 * ndtri(0.975)), LOCFIT[name][11:][:compared], rtol=1e-3)
    assert_allclose(0.5 * (low + high), curve, atol=1e-12)


def steep_counts(family, rows=300, features=12):
    rng = np.random.default_rng(0)
    x, totals = rng.random(rows), rng.integers(200, 400, rows)
    link = np.linspace(0, 5, features) * np.sin(7 * x[:, None]) + (2 if family == "poisson" else 0)
    if family == "poisson":
        return x, rng.poisson(totals[:, None] * np.exp(link)), totals
    return x, rng.binomial(totals[:, None], expit(link)), totals


@pytest.mark.parametrize("own_totals", [False, True])
@pytest.mark.parametrize(
    ("kernel", "degree"), [("tricube", 0), ("tricube", 1), ("gaussian", 1), ("tricube", 2)]
)
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_flat_and_steep_fits_equal_brute_force(xp, family, kernel, degree, own_totals):
    x, y, totals = steep_counts(family)
    totals = totals[:, None] + np.arange(y.size).reshape(y.shape) % 7 if own_totals else totals
    options = {
        "at": AT[::2],
        "family": family,
        "totals": totals,
        "kernel": kernel,
        "degree": degree,
        "span": 0.4,
    }
    expected = reference.loess(x, y, **options)
    assert (np.abs(xp.call(gs.loess, x, y, **options) - expected) <= 1e-9 * expected.max(axis=0)).all()


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("engine_name", ["shared", "tiled"])
def test_without_a_maximum_the_fit_is_its_limit(degree, engine_name):
    x = np.arange(120.0)
    y = np.column_stack([0 * x, x == 119, x == 60, (x == 60) | (x == 61), x >= 60, 1 + 0 * x])
    at = np.arange(-3, 122.5, 0.5)
    with forced(engine_name):
        rates, shares = (
            gs.loess(x, y, at=at, degree=degree, family=name) for name in ("poisson", "binomial")
        )
        low, high = gs.fit_loess(x, y, degree=degree, family="binomial").interval(at)
    assert ((rates >= 0) & (rates <= 4 + 1e-9)).all()
    assert ((low >= 0) & (low <= shares) & (shares <= high) & (high <= 1)).all()
    assert (rates[:, 0] == 0).all()
    assert (shares[:, [0, 5]] == [0, 1]).all()
    assert ((high[:, 0] > 0.05) & (low[:, 5] < 0.95)).all()  # an empty window does not prove a rate of 0
    rows = np.isin(at, x)
    assert_allclose(rates[rows, 1], y[:, 1], atol=1e-6)
    assert_allclose(shares[rows, 4], y[:, 4], atol=1e-6)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
def test_sparse_counts_equal_dense_ones(kind):
    rng = np.random.default_rng(0)
    x, totals, y = rng.random(200), rng.uniform(1, 3, 200), rng.poisson(0.3, (200, 9))
    options = {"family": "poisson", "totals": totals, "span": "auto"}
    dense, stored = gs.fit_loess(x, y, **options), gs.fit_loess(x, kind(y), **options)
    assert_allclose(stored.span, dense.span)
    assert_allclose(stored.interval(AT), dense.interval(AT), atol=1e-12)
    assert_allclose(stored.test(), dense.test(), atol=1e-12)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_row_at_the_rim_does_not_decide_a_gap(xp, degree):
    """The one failure is across the gap, where it has next to no weight."""
    x = np.r_[np.linspace(0, 0.2, 60), np.linspace(0.8, 1, 60)]
    y = xp.asarray(np.where(np.arange(120) == 59, 0.0, 1.0))
    fit = gs.loess(x, y, at=np.linspace(0.545, 0.565, 9), family="binomial", degree=degree)
    assert to_host(fit).min() > 0.95


def test_a_total_of_zero_is_a_gap_and_its_unit_only_scales():
    x, y, totals = steep_counts("poisson")
    kept = np.arange(len(x)) % 5 > 0
    gapped = gs.fit_loess(x, y.astype(np.float32), family="poisson", totals=totals * kept / 1e6)
    dropped = gs.fit_loess(x[kept], y[kept], family="poisson", totals=totals[kept])
    assert gapped.predict(AT).dtype == np.float32
    assert_allclose(gapped.interval(AT), 1e6 * np.array(dropped.interval(AT)), rtol=1e-6)


def test_every_engine_gives_the_same_inference(engine, interpreted):
    x, y, totals = steep_counts("binomial", 50, 2)
    y = np.where(np.arange(100).reshape(50, 2) % 9, y, np.nan)

    def members(y):
        fit = gs.fit_loess(x, y, family="binomial", totals=totals, span=0.6)
        return [*fit.interval(AT), fit.derivative(AT), fit.residual_scale, fit.test().statistic]

    found = members(engine.asarray(y))
    with forced("shared"):
        for member, expected in zip(found, members(y), strict=True):
            assert_allclose(to_host(member), expected, rtol=1e-7)


def test_members_of_a_fit():
    x = np.linspace(0, 1, 400)
    exact = gs.fit_loess(x, 7 * np.exp(3 * x), family="poisson", totals=np.full(400, 7))
    assert_allclose(exact.predict([-0.2, 0.5, 1.2]), np.exp([-0.6, 1.5, 3.6]))
    assert_allclose(exact.derivative(AT), 3 * np.exp(3 * AT))
    assert_allclose(exact.residuals, 0, atol=1e-9)
    assert exact.status == gs.FitStatus.OK
    rng = np.random.default_rng(0)
    fit = gs.fit_loess(x, 4 * rng.poisson(5 * np.exp(x)[:, None], (400, 50)), family="poisson")
    assert np.mean(fit.residual_scale) == pytest.approx(2, rel=0.03)
    low, high = fit.interval(AT)
    assert np.mean((high - low) / fit.stderr(AT)) == pytest.approx(2 * 2.0, rel=0.03)
    assert "family='poisson'" in repr(fit)


def test_the_interpolated_surface_is_close_to_the_exact_one(xp):
    x, y, totals = steep_counts("poisson", 1500, 3)
    options = {"at": np.linspace(-0.1, 1.1, 50), "family": "poisson", "totals": totals}
    found = xp.call(gs.loess, x, y, surface="interpolate", **options)
    exact = gs.loess(x, y, **options)
    assert_allclose(found[[0, -1]], exact[[0, -1]])
    assert (np.abs(np.log(found / exact)) <= 0.01 * np.ptp(np.log(exact), axis=0)).all()


@pytest.mark.parametrize("middle", [0.1, 10])
def test_bands_cover_and_spans_stay_wide_on_overdispersed_counts(middle):
    rng = np.random.default_rng(1)
    x, totals = np.linspace(0, 1, 300), rng.lognormal(0, 0.5, 300)
    y = rng.poisson((middle * totals * np.exp(2 * x - 1))[:, None] * rng.gamma(1.5, 1 / 1.5, (300, 200)))
    low, high = gs.fit_loess(x, y, family="poisson", totals=totals).interval(AT)
    truth = middle * np.exp(2 * AT[:, None] - 1)
    assert 0.93 < np.mean((low < truth) & (truth < high)) < 0.99
    assert np.median(gs.select_span(x, y[:, :30], family="poisson", totals=totals).span) >= 0.75


def test_an_automatic_span_follows_a_peak():
    x = np.linspace(0, 1, 300)
    y = np.random.default_rng(0).poisson(1 + 30 * np.exp(-(((x - 0.5) / 0.04) ** 2)))
    assert 0.045 <= gs.fit_loess(x, y, span="auto", family="poisson").span <= 0.1


@pytest.mark.parametrize("function", [gs.loess, gs.fit_loess])
@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (-2, {"family": "poisson"}, "must hold counts, which are not negative; got -2"),
        (7, {"family": "binomial", "totals": np.full(20, 5)}, "must not exceed its trials.* 7 out of 5"),
        (2, {"family": "binomial"}, "totals, which is 1 by default"),
        (1, {"family": "poisson", "totals": np.arange(-1, 19)}, "totals must not be negative; got -1"),
        (1, {"family": "poisson", "totals": np.ones(20), "weights": -np.ones(20)}, "weights must not be neg"),
        (1, {"family": "poisson", "totals": np.ones(3)}, r"totals must have shape \(20,\)"),
    ],
)
def test_impossible_counts_are_refused(xp, function, count, options, message):
    y = np.where(np.arange(20) == 4, count, 0)
    with pytest.raises(ValueError, match=message):
        function(np.arange(20), xp.asarray(y), **options)


def test_what_counts_lack_is_refused_by_name():
    x = np.arange(20)
    with pytest.raises(ValueError, match=r"family='poisson' .* kind='prediction'"):
        gs.fit_loess(x, x, family="poisson").interval(kind="prediction")
    with pytest.raises(ValueError, match=r"family='poisson' .* criterion='gcv'"):
        gs.select_span(x, x, family="poisson", criterion="gcv")


def test_a_host_table_in_groups_goes_through_a_card(cupy):
    x, y, totals = steep_counts("binomial", 120, 3)
    options = {"groups": np.arange(120) // 50, "family": "binomial", "totals": totals, "span": 0.9}
    assert_allclose(gs.loess(x, y, device="cuda", **options), gs.loess(x, y, **options), atol=1e-9)
