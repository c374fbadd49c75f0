"""`groups=` equals smoothing each group alone, in every container."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpusmooth as gs
from gpusmooth import _tuning
from gpusmooth._backend.arrays import to_host

AT = np.array([0.7, 0.2, 0.5])
RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.repeat(["c", "a", "d", "b"], [100, 25, 30, 45]))
X = RNG.random(200)
Y = np.sin(6 * X[:, None] + np.arange(2)) + RNG.normal(0, 0.3, (200, 2))
Y[::17, 0] = np.nan
ROWS = [label == LABELS for label in "abcd"]
AT_ROWS = gs.loess(X, Y, groups=LABELS)
AT_TARGETS = gs.loess(X, Y, groups=LABELS, at=AT)


@pytest.fixture(params=["together", "mixed", "alone"])
def packing(request, monkeypatch):
    cells = {"together": 10**9, "mixed": 40, "alone": 0}[request.param]
    monkeypatch.setattr(_tuning, "GROUP_ALONE_CELLS", cells)
    monkeypatch.setattr(_tuning, "COUNTS_ALONE_CELLS", cells)


@pytest.mark.parametrize(
    ("fit_with", "options"),
    [
        (gs.fit_loess, {"span": "auto"}),
        (gs.fit_loess, {"span": 0.5, "iterations": 1, "noise": "equal"}),
        (gs.fit_loess, {"span": 0.7, "family": "poisson"}),
        (gs.fit_kernel, {"bandwidth": "auto", "degree": 1}),
    ],
)
def test_every_member_of_a_fit_equals_that_of_each_group(xp, monkeypatch, fit_with, options):
    # Group a is then fitted together with another, and c alone.
    monkeypatch.setattr(_tuning, "GROUP_ALONE_CELLS", 40)
    monkeypatch.setattr(_tuning, "COUNTS_ALONE_CELLS", 40)
    y = np.round(np.exp(Y + 1)).T
    fit = fit_with(X, xp.asarray(y), groups=LABELS, axis=1, **options)
    width = "span" if fit_with is gs.fit_loess else "bandwidth"
    by_row = [fit.fitted, fit.residuals, fit.stderr()]
    by_group = [
        *fit.interval(AT),
        fit.derivative(AT),
        fit.predict(0.4),
        getattr(fit, width),
        fit.df,
        fit.test().pvalue,
    ]
    for number in (0, 2):
        rows = ROWS[number]
        alone = fit_with(X[rows], y[:, rows], axis=1, **options)
        for found, expected in zip(by_row, [alone.fitted, alone.residuals, alone.stderr()], strict=True):
            assert_allclose(to_host(found)[:, rows], expected, atol=1e-8)
        own = [
            *alone.interval(AT),
            alone.derivative(AT),
            alone.predict(0.4),
            getattr(alone, width),
            alone.df,
            alone.test().pvalue,
        ]
        for found, expected in zip(by_group, own, strict=True):
            assert_allclose(to_host(found)[number], expected, atol=1e-8)


def test_tiny_groups_and_missing_labels():
    x, y = np.array([1.0, 1, 2, 1, 2, 3, 9]), np.array([5.0, 1, 2, 7, 8, 9, 4])
    expected = np.where(x < 9, y, np.nan)
    for labels in (
        [3, 1, 1, 2, 2, 2, np.nan],
        ["c", "a", "a", "b", "b", "b", None],
        np.ma.masked_equal([3, 1, 1, 2, 2, 2, 0], 0),
    ):
        assert_allclose(gs.loess(x, y, groups=labels, span=0.01), expected)
    assert gs.fit_loess(x, y, groups=labels).status.all()
    assert np.isfinite(gs.loess(x, y, groups=labels, span="auto")[:-1]).all()


def test_spans_for_each_group_can_be_passed_back():
    frame = pd.DataFrame({"id": LABELS, "t": X, "u": Y[:, 0], "v": Y[:, 1]})
    for x, y, groups in [
        (X, Y, LABELS),
        (X, Y[:, 0], LABELS),
        ("t", frame, "id"),
        (frame.t, frame.u, frame.id),
        ("t", pl.from_pandas(frame), "id"),
    ]:
        fit = gs.fit_loess(x, y, groups=groups, span="auto")
        assert_array_equal(gs.loess(x, y, groups=groups, span=fit.span), fit.fitted)
    with pytest.raises(ValueError, match="span does not have the groups"):
        gs.loess(frame.t, frame.u, groups=frame.id, span=pd.Series(0.5, list("dcba")))


def test_pandas():
    frame = pd.DataFrame({"u": Y[:, 0], "id": LABELS, "t": X, "v": Y[:, 1]}, index=np.arange(200)[::-1])
    pd.testing.assert_frame_equal(
        gs.loess("t", frame, groups="id"), frame.assign(u=AT_ROWS[:, 0], v=AT_ROWS[:, 1])
    )
    index = pd.MultiIndex.from_product([list("abcd"), AT], names=["id", "t"])
    expected = pd.DataFrame(AT_TARGETS.reshape(-1, 2), index, ["u", "v"])
    for y in (frame, frame.set_index(["id", "t"])):
        pd.testing.assert_frame_equal(gs.loess("t", y, groups="id", at=AT), expected)
    pd.testing.assert_frame_equal(gs.loess("t", y.T, groups="id", at=AT, axis=1), expected.T)
    pd.testing.assert_series_equal(
        gs.loess(frame.t, frame.u, groups=frame.id, at=0.2), expected.u.xs(0.2, level="t")
    )
    backwards = frame.id.astype(pd.CategoricalDtype(list("edcba")))
    assert list(gs.loess(frame.t, frame.u, groups=backwards, at=0.2).index) == list("dcba")
    with pytest.raises(ValueError, match="label their samples differently"):
        gs.loess(frame.t, frame.u, groups=frame.id.sort_index())


@pytest.mark.parametrize("library", [pd, pl])
def test_several_columns_make_a_group_and_totals_may_be_one(library):
    counts = np.round(np.exp(Y[:, 1]))
    frame = library.DataFrame({"late": LABELS > "b", "id": LABELS, "t": X, "k": counts, "n": counts + 2})
    fit = gs.fit_loess("t", frame, groups=["late", "id"], family="binomial", totals="n", span=0.8)
    expected = gs.loess(X, counts, groups=LABELS, family="binomial", totals=counts + 2, span=0.8, at=AT)
    assert_allclose(fit.predict(AT)["k"], expected.ravel())
    assert list(fit.fitted.columns) == list(frame.columns)
    assert len(fit.test().qvalue) == 4


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(list("abcd"))])
def test_polars(dtype):
    frame = pl.DataFrame({"u": Y[:, 0], "id": pl.Series(LABELS.tolist(), dtype=dtype), "t": X, "v": Y[:, 1]})
    found = gs.loess("t", frame, groups="id")
    assert found.schema == frame.schema
    assert_allclose(found["u", "v"], AT_ROWS)
    found = gs.loess("t", frame, groups="id", at=AT)
    assert found.schema == frame.schema
    for label, expected in zip("abcd", AT_TARGETS, strict=True):
        assert_allclose(found.filter(id=label)["t", "u", "v"], np.column_stack([AT, expected]))
    assert gs.loess(frame["t"], frame["v"], groups=frame["id"], at=AT).columns == ["id", "v"]


def test_xarray():
    y = xr.DataArray(Y.T, {"gene": ["u", "v"], "t": ("cell", X), "id": ("cell", LABELS)}, ("gene", "cell"))
    assert_allclose(gs.loess("t", y, groups="id").T, AT_ROWS)
    found = gs.loess("t", y.to_dataset(name="y"), groups="id", at=AT).y
    assert found.dims == ("id", "gene", "t")
    assert_allclose(found.sel(id="c").T, AT_TARGETS[2])
    assert gs.fit_loess("t", y, groups="id").trace.dims == ("id", "gene")


def test_dask_and_sparse(packing):
    lazy = da.from_array(Y, (50, 1))
    assert_allclose(gs.loess(X, lazy, groups=LABELS).compute(), AT_ROWS)
    assert_allclose(gs.loess(X, lazy.T, groups=LABELS, at=AT, axis=1).compute(), AT_TARGETS.mT)
    spans = np.linspace(0.4, 0.9, 8).reshape(4, 2)
    options = {"groups": LABELS, "at": AT, "span": spans, "family": "poisson", "totals": 1 + Y * Y}
    assert_allclose(gs.loess(X, abs(lazy), **options).compute(), gs.loess(X, abs(Y), **options))
    assert_allclose(gs.loess(X, sparse.csc_array(Y), groups=LABELS, at=AT), AT_TARGETS)


@pytest.mark.parametrize("at", [None, AT, 0.3])
def test_torch_gradients(packing, at):
    torch = pytest.importorskip("torch")
    y = torch.tensor(Y[:30], requires_grad=True)
    y = torch.nan_to_num(y).detach().requires_grad_()
    options = {"groups": LABELS[:30], "at": at, "span": 0.9, "period": 1.1}
    assert torch.autograd.gradcheck(lambda y: gs.loess(X[:30], y, **options), y, fast_mode=True)


def test_memory_follows_the_rows_and_not_the_largest_group():
    labels = np.concatenate([np.zeros(5000), 1 + np.arange(5000) // 2])
    x = np.random.default_rng(0).random(len(labels))
    tracemalloc.start()
    with gs.config(compiled=False):
        found = gs.loess(x, 2 * x, groups=labels, neighbors=20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, 2 * x, atol=1e-9)
    assert peak < 8 * 2500 * 5000 / 4


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        (LABELS[:5], ValueError, "a label for each of the 200 rows"),
        (np.full(200, np.nan), ValueError, "every label in groups is missing"),
        ([1, "a"] * 100, TypeError, "must be of one kind"),
        ("id", TypeError, "is a name"),
    ],
)
def test_bad_groups(groups, error, message):
    with pytest.raises(error, match=message):
        gs.loess(X, Y, groups=groups)


def test_no_targets():
    assert gs.loess(X, Y, groups=LABELS, at=[]).shape == (4, 0, 2)
