"""Properties that hold for any input."""

import numpy as np
import problems
import pytest
from conftest import forced
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.cuda import own_card

SEEDS = range(6)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_constants_are_reproduced(engine, seed):
    x, y, options = problems.loess_problem(seed)
    fit = engine.call(gs.loess, x, np.where(np.isfinite(y), 7.3, np.nan), **options)
    close(fit, np.where(np.isnan(gs.loess(x, y, **options)), np.nan, 7.3))


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("predictors", [1, 2])
@pytest.mark.parametrize("iterations", [0, 3])
def test_polynomials_are_reproduced(engine, degree, predictors, iterations):
    rng = np.random.default_rng(degree)
    x, at = rng.uniform(-1, 1, (70, predictors)), rng.uniform(-2, 2, (20, predictors))

    def polynomials(points):
        return (1 + points @ np.arange(1.0, predictors + 1)[:, None] * [1, -2]) ** degree

    close(
        engine.call(gs.loess, x, polynomials(x), at=at, degree=degree, iterations=iterations), polynomials(at)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_row_order_does_not_matter(engine, seed):
    x, y, options = problems.loess_problem(seed)
    rows = np.random.default_rng(seed).permutation(len(y))
    shuffled = {**options, "weights": options["weights"][rows]} if "weights" in options else options
    expected = gs.loess(x, y, **options)
    close(
        engine.call(gs.loess, x[rows], y[rows], **shuffled), expected if "at" in options else expected[rows]
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("unit", "origin"), [(0.1, 30), (-1e-120, 0), (1e120, 0)])
def test_units_and_origins_do_not_matter(engine, seed, unit, origin):
    x, y, options = problems.loess_problem(seed)
    moved = dict(options)
    if "at" in options:
        moved["at"] = options["at"] * unit + origin
    if "weights" in options:
        moved["weights"] = options["weights"] * abs(unit)
    fit = engine.call(gs.loess, x * unit + origin, y * unit + origin, **moved)
    close((fit - origin) / unit, gs.loess(x, y, **options))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_batch_equals_its_features_with_absent_rows_dropped(engine, seed):
    rng = np.random.default_rng(seed)
    x, y = problems.predictor(rng, 60), rng.normal(size=(60, 8))
    y[rng.random(60) < 0.2, :3] = np.nan
    y[:, 5:][rng.random((60, 3)) < 0.2] = np.nan
    options = {"span": 0.5, "iterations": 1, "extrapolate": ("polynomial", "constant", "nan")[seed % 3]}
    fit = engine.call(gs.loess, x, y, **options)
    for f, rows in enumerate(np.isfinite(y).T):
        close(fit[:, f], gs.loess(x[rows], y[rows, f], at=x, **options))


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize("huge", [1e300, -1e15])
def test_a_value_outside_a_window_cannot_affect_it(engine, rows, huge):
    x = np.linspace(0, 1, rows)
    y = 5 + np.random.default_rng(0).normal(size=rows)
    spoiled = np.where(np.arange(rows) == rows // 2, huge, y)
    outside = np.abs(x - x[rows // 2]) > 0.101 + 1 / rows
    close(engine.call(gs.loess, x, spoiled, span=0.2)[outside], gs.loess(x, y, span=0.2)[outside])


@pytest.mark.parametrize("iterations", [0, 2])
@pytest.mark.parametrize("offset", [0, 1000])
def test_float32_is_right_to_its_own_rounding(engine, iterations, offset):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(size=200), (offset + rng.normal(size=(200, 4))).astype(np.float32)
    fit = engine.call(gs.loess, x, y, iterations=iterations)
    assert fit.dtype == np.float32
    rounding = np.finfo(np.float32).eps * np.abs(y).max()
    assert_allclose(fit, gs.loess(x, y.astype(float), iterations=iterations), rtol=0, atol=4 * rounding)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("layout", ["C", "F", "strided"])
@pytest.mark.parametrize("paired", [False, True])
def test_axis_and_memory_layout_do_not_matter(engine, axis, layout, paired):
    rng = np.random.default_rng(1)
    x, y = rng.uniform(size=(30, 6) if paired else 30), rng.normal(size=(30, 6))
    y[3, [1, 4]] = np.nan
    weights, span = rng.uniform(1, 2, (30, 6)), np.array([0.5, 0.5, 0.7, 0.5, 0.5, 0.7])

    def arranged(table):
        table = np.moveaxis(table.reshape(-1, 2, 3), 0, axis)
        return np.repeat(table, 2, axis=1)[:, ::2] if layout == "strided" else np.array(table, order=layout)

    options = {"weights": arranged(weights), "span": span.reshape(2, 3), "paired": paired, "axis": axis}
    fit = engine.call(gs.loess, arranged(x) if paired else x, arranged(y), **options)
    close(fit, arranged(gs.loess(x, y, weights=weights, span=span, paired=paired)))


@pytest.mark.parametrize("name", ["shared", "tiled", "running", "compiled"])
@pytest.mark.parametrize("shape", [(300, 150), (3000, 2)])
def test_the_memory_budget_does_not_matter(name, shape):
    rng = np.random.default_rng(2)
    x, y = rng.uniform(size=shape[0]), rng.normal(size=shape)
    y[:5, ::2] = np.nan
    with forced(name), gs.config(memory=2**20):
        tight = gs.loess(x, y, iterations=1)
    close(tight, gs.loess(x, y, iterations=1))


def test_inputs_are_not_modified_or_returned(engine):
    # The fixture hands NumPy inputs over read-only; this covers the libraries without that flag.
    arrays = [np.arange(30.0), np.sin(np.arange(60.0)).reshape(30, 2), np.full(30, 2.0)]
    x, y, weights = map(engine.asarray, arrays)
    for result in (gs.loess(x, y, weights=weights, iterations=1), gs.gaussian_smooth(y, sigma=0)):
        with own_card(result):
            result[...] = 0
    originals = [np.arange(30.0), np.sin(np.arange(60.0)).reshape(30, 2), np.full(30, 2.0)]
    for array, original in zip((x, y, weights), originals, strict=True):
        assert_array_equal(to_host(array), original)
