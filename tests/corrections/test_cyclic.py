"""normalize_cyclic against limma, against `loess`, and on awkward tables."""

import shutil
import subprocess
import tracemalloc
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs

LIMMA = pd.read_csv(Path(__file__).parents[1] / "r" / "cyclic.csv.gz")
EVERY_METHOD = pytest.mark.parametrize("method", ["fast", "pairs", "affy"])


def limma(name):
    return LIMMA.filter(regex=rf"^{name}\.").to_numpy(copy=True)


def expression(genes, samples, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    level = 4 + rng.gamma(3, 1.2, (genes, 1))
    y = (
        level
        + 0.4 * np.sin(level / 2 + rng.uniform(0, 6, samples))
        + 0.1 * rng.standard_t(3, (genes, samples))
    )
    return np.where(rng.random(y.shape) < missing, np.nan, y)


def exact_curves(y, span=0.7):
    mean = np.nanmean(y, axis=1)
    with gs.config(compiled=False):  # compiling would take longer than the fit
        return gs.loess(mean, y - mean[:, None], span=span, iterations=3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fast", {}),
        ("pairs", {"method": "pairs"}),
        ("affy", {"method": "affy"}),
        ("narrow", {"span": 0.4, "cycles": 1}),
        ("fast_weighted", {}),
        ("pairs_weighted", {"method": "pairs"}),
        ("fast_gaps", {}),
        ("fast_weighted_gaps", {}),
        ("affy_gaps", {"method": "affy", "cycles": 1}),
    ],
)
def test_limma(xp, name, options):
    y, expected = limma("gaps" if "gaps" in name else "y"), limma(name)
    weights = LIMMA["weight"].to_numpy() if "weighted" in name else None
    result = xp.call(gs.normalize_cyclic, y, weights=weights, **options)
    assert_array_equal(np.isnan(result), np.isnan(y))
    kept = np.isfinite(expected)  # with pairs of samples, limma loses every gene that has a gap
    assert_allclose(result[kept], expected[kept], atol=0.005, rtol=0)


@EVERY_METHOD
def test_limma_on_real_arrays(real_data, tmp_path, method):
    y = np.log2(real_data("expr_hgu133a_mas5.csv.gz").iloc[:, 1:].to_numpy())
    y.T.tofile(tmp_path / "y")
    script = (
        f"if (requireNamespace('limma')) writeBin(c(limma::normalizeCyclicLoess("
        f"matrix(readBin('y', 'double', {y.size}), {len(y)}), method = '{method}')), 'normalized')"
    )
    if shutil.which("Rscript"):
        subprocess.run(["Rscript", "-e", script], cwd=tmp_path, check=True, capture_output=True)
    if not (tmp_path / "normalized").exists():
        pytest.skip("limma is not installed")
    expected = np.fromfile(tmp_path / "normalized").reshape(y.T.shape).T
    assert_allclose(gs.normalize_cyclic(y, method=method), expected, atol=0.005, rtol=0)


@pytest.mark.parametrize(("genes", "tolerance"), [(9, 1e-9), (120, 1e-9), (3000, 0.002)])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_the_curves_are_those_of_loess(xp, genes, tolerance, missing):
    y = expression(genes, 4, missing=missing)
    expected = y - exact_curves(y)
    assert_allclose(xp.call(gs.normalize_cyclic, y, cycles=1), expected, atol=tolerance, rtol=0)


def test_pairs_go_in_order():
    y = expression(100, 6)
    expected = y.copy()
    for i, j in combinations(range(6), 2):
        first, second = expected[:, i], expected[:, j]
        half = gs.loess((first + second) / 2, second - first, span=0.7, iterations=3) / 2
        first += half
        second -= half
    assert_allclose(gs.normalize_cyclic(y, method="pairs", cycles=1), expected, atol=1e-9, rtol=0)


@EVERY_METHOD
def test_every_library_agrees_and_no_value_is_lost(xp, method):
    y = expression(400, 4, missing=0.2)
    y[0], y[1, 1], y[2, 2], y[:, 3] = np.nan, -np.inf, np.inf, np.nan
    options = {"method": method, "cycles": 2, "iterations": 1}
    result = xp.call(gs.normalize_cyclic, y, **options)
    assert_allclose(result, gs.normalize_cyclic(y, **options), atol=1e-9, rtol=0)
    assert_array_equal(result[~np.isfinite(y)], y[~np.isfinite(y)])
    assert np.isfinite(result[np.isfinite(y)]).all()


@pytest.mark.parametrize("method", ["pairs", "affy"])
def test_values_whose_partner_is_missing_are_normalized_too(method):
    level = np.linspace(4, 14, 300)[:, None]
    complete = level * [1, 1.1, 0.9] + [0, 1, -1]
    y = np.where(np.random.default_rng(0).random(complete.shape) < 0.2, np.nan, complete)
    errors = gs.normalize_cyclic(y, method=method) - level
    assert np.nanmax(np.abs(errors)) < 0.1 < np.nanmin(np.abs(y - level)[:, 1:])


@EVERY_METHOD
def test_nothing_depends_on_gene_order_units_layout_or_blocks(method):
    y, rows = expression(1500, 5, missing=0.05), np.random.default_rng(0).permutation(1500)
    expected = gs.normalize_cyclic(y, method=method, cycles=1)
    with gs.config(memory=2**20):
        result = gs.normalize_cyclic(
            (3 * y[rows] + 1000).T.copy(), log_base=2, method=method, cycles=1, axis=1
        )
    assert_allclose((result.T - 1000) / 3, expected[rows], atol=1e-9, rtol=0)


def test_weights_count_like_repeated_genes_and_equal_ones_like_none():
    y, weights = expression(40, 3), np.resize([1, 2, 0, 5], 40)
    repeated = gs.normalize_cyclic(np.repeat(y, weights, axis=0), span=0.5)
    weighted = gs.normalize_cyclic(y, span=0.5, weights=np.where(weights, 1e300 * weights, np.nan))
    assert_allclose(np.repeat(weighted, weights, axis=0), repeated, atol=1e-9, rtol=0)
    assert_array_equal(gs.normalize_cyclic(y, weights=np.full(40, 3)), gs.normalize_cyclic(y))


@EVERY_METHOD
def test_ties_and_constants(xp, method):
    y = np.tile([4.0, 6.0], (300, 1))
    assert_allclose(xp.call(gs.normalize_cyclic, y, log_base=2, method=method, cycles=1), 5, atol=1e-9)
    alone = expression(50, 1)
    assert_allclose(xp.call(gs.normalize_cyclic, alone, method=method), alone, atol=1e-12)


@EVERY_METHOD
@pytest.mark.parametrize("genes", [10, 400])
def test_low_counts_with_their_ties_are_neither_flung_nor_left_to_rounding(method, genes):
    rng = np.random.default_rng(17)
    y = np.log2(1.0 + rng.poisson(rng.lognormal(-1, 1.5, (genes, 1)) * rng.uniform(0.5, 2, 5)))
    y[rng.random(y.shape) < 0.2] = np.nan
    # In narrower windows of such data, "pairs" itself multiplies any rounding with each fit.
    options = {"method": method, "span": 0.3 if genes > 40 else 0.7}
    result = gs.normalize_cyclic(y, **options)
    assert np.nanmax(np.abs(result - y)) < np.nanmax(y)
    assert_allclose(gs.normalize_cyclic(y[::-1] + 1, **options)[::-1] - 1, result, atol=1e-9, rtol=0)


def test_one_far_gene_does_not_coarsen_the_curves():
    y = expression(3000, 3)
    y[0] = -150  # not yet wild
    expected = y - exact_curves(y)
    assert_allclose(gs.normalize_cyclic(y, cycles=1)[1:], expected[1:], atol=0.002, rtol=0)


@EVERY_METHOD
@pytest.mark.parametrize("wild", [-999, 1e9, -1e9, 1.7e308])
def test_a_wild_cell_has_no_more_say_than_a_missing_one(method, wild):
    y = expression(400, 3)
    y[5, 1] = np.nan
    expected = gs.normalize_cyclic(y, method=method)
    y[5, 1] = expected[5, 1] = wild
    result = gs.normalize_cyclic(y, method=method)
    assert result[5, 1] == pytest.approx(wild, abs=1)
    result[5, 1] = wild
    assert_allclose(result, expected, atol=1e-9, rtol=0)


def test_a_wild_cell_among_zeros_on_every_library(xp):
    rng = np.random.default_rng(0)
    y = np.log2(1.0 + rng.poisson(rng.lognormal(-3, 2, (500, 1)) * [1, 2, 3]))
    y[5, 1] = np.nan
    expected = gs.normalize_cyclic(y, cycles=1)
    y[5, 1] = -1e9
    result = xp.call(gs.normalize_cyclic, y, cycles=1)
    assert_allclose(np.where(y < 0, np.nan, result), expected, atol=1e-9, rtol=0)


def test_a_sample_far_from_the_others_is_not_wild():
    y = expression(200, 60)
    y[:, 0] += 1e4
    assert np.ptp(gs.normalize_cyclic(y, log_base=2, cycles=1).mean(axis=0)) < 0.1


@EVERY_METHOD
def test_extreme_units_and_origins(method):
    y = expression(400, 3, missing=0.05)
    expected = gs.normalize_cyclic(y, method=method)
    for unit in (1e-310, 1e-150, 1e170, 5e306):
        assert_allclose(
            gs.normalize_cyclic(unit * y, log_base=2, method=method) / unit, expected, atol=1e-9, rtol=0
        )
    for origin in (1e6, -1e9):
        result = gs.normalize_cyclic(y + origin, log_base=2, method=method) - origin
        assert_allclose(result, expected, atol=100 * np.spacing(abs(origin)), rtol=0)


@pytest.mark.parametrize(("genes", "tolerance"), [(300, 1e-9), (3000, 0.01)])
def test_a_narrow_span_is_loess_too(genes, tolerance):
    y = expression(genes, 3)
    expected = y - exact_curves(y, span=0.05)
    assert_allclose(gs.normalize_cyclic(y, span=0.05, cycles=1), expected, atol=tolerance, rtol=0)


@EVERY_METHOD
def test_a_narrow_span_does_not_multiply_rounding(method):
    y = expression(600, 3)
    result = gs.normalize_cyclic(3 * y[::-1] + 1, log_base=2, method=method, span=0.05)
    assert_allclose(
        (result[::-1] - 1) / 3, gs.normalize_cyclic(y, method=method, span=0.05), atol=1e-9, rtol=0
    )


def linear_tables():
    rng = np.random.default_rng(0)

    def levels(centre, spread):
        return rng.lognormal(centre, spread, (3000, 1)) * rng.lognormal(0, 0.3, (3000, 4))

    return {
        "intensities": 2 ** expression(3000, 4, missing=0.1),
        "counts": rng.poisson(levels(4, 2)),
        "counts, mostly zero": rng.poisson(levels(-2, 2.5)),
        "transcripts per million, mostly below 1": levels(-2, 2.5),
    }


@pytest.mark.parametrize("name", linear_tables())
def test_linear_values_are_normalized_on_their_logs_and_keep_their_zeros(xp, name):
    y = linear_tables()[name]
    logs = np.log2(np.where(y > 0, y, np.nan))
    expected = np.where(y == 0, 0, 2 ** gs.normalize_cyclic(logs, log_base=2, cycles=1))
    assert_allclose(xp.call(gs.normalize_cyclic, y, cycles=1), expected, rtol=1e-9)


@pytest.mark.parametrize("name", linear_tables())
def test_logs_are_taken_as_logs_even_with_a_few_codes(name):
    logs = np.log2(1.0 + linear_tables()[name])
    coded = np.where(np.arange(3000)[:, None] < 4, 9999, logs)
    for table in (logs, logs - logs[:, :1], coded):
        result = gs.normalize_cyclic(table, cycles=1)
        assert_array_equal(result, gs.normalize_cyclic(table, log_base=2, cycles=1))


def test_low_counts_are_linear():
    y = np.random.default_rng(0).poisson(np.linspace(0.1, 8, 400)[:, None] * [1, 2, 3])
    assert y.max() < 64
    assert_array_equal(gs.normalize_cyclic(y), gs.normalize_cyclic(y, log_base=None))


@pytest.mark.parametrize("total", [1, 100])
@pytest.mark.parametrize(("genes", "spread"), [(3000, 2), (3000, 0.7), (60, 1), (300, 0.8)])
def test_proportions_are_refused_until_declared(genes, spread, total):
    rng = np.random.default_rng(0)
    y = rng.lognormal(0, spread, (genes, 1)) * rng.lognormal(0, 0.3, (genes, 6))
    y *= total / y.sum(axis=0)
    with pytest.raises(ValueError, match=r"proportions.*Pass log_base"):
        gs.normalize_cyclic(y)
    assert_allclose(gs.normalize_cyclic(y, log_base=None), np.exp(gs.normalize_cyclic(np.log(y))), rtol=1e-9)


def test_real_intensities_equal_their_logs(real_data):
    y = real_data("expr_hgu133a_mas5.csv.gz").iloc[:, 1:]
    assert_allclose(np.log2(gs.normalize_cyclic(y)), gs.normalize_cyclic(np.log2(y)), atol=1e-9)


@EVERY_METHOD
def test_maxquant_zeros_are_missing(real_data, method):
    y = real_data("prot_ubilength.csv.gz").to_numpy()
    expected = gs.normalize_cyclic(np.log2(np.where(y > 0, y, np.nan)), method=method, cycles=1)
    for table, to_logs in [(np.log2(y + 1), np.asarray), (y, lambda linear: np.log2(linear + 1))]:
        result = gs.normalize_cyclic(table, method=method, cycles=1)
        assert_array_equal(result == 0, y == 0)
        assert_allclose(to_logs(result)[y > 0], expected[y > 0], atol=1e-4, rtol=0)


def test_zeros_apart_from_the_logs_are_missing_on_every_library(xp):
    y = 20 + expression(300, 4, missing=0.4)
    result = xp.call(gs.normalize_cyclic, np.nan_to_num(y), cycles=1)
    assert_allclose(result, np.nan_to_num(gs.normalize_cyclic(y, cycles=1)), atol=1e-9, rtol=0)


@EVERY_METHOD
def test_silent_genes_have_no_say_and_stay_silent(xp, method):
    rng = np.random.default_rng(0)
    y = np.log2(1.0 + rng.poisson(rng.lognormal(5, 1.5, (2000, 1)) * 2.0 ** np.array([-2, 0, 2, 0])))
    silent = rng.random(2000) < 0.59
    y[silent] = 0
    result = xp.call(gs.normalize_cyclic, y, method=method)
    assert np.ptp(np.median(result[~silent] - result[~silent].mean(axis=1, keepdims=True), axis=0)) < 0.15
    assert_allclose(result[~silent], gs.normalize_cyclic(y[~silent], method=method), atol=0.03, rtol=0)
    assert (result[silent] == 0).all()


@pytest.mark.parametrize("shape", [(0, 3), (20, 0), (0, 2000)])
def test_an_empty_table_gives_an_empty_result(xp, shape):
    result = xp.call(gs.normalize_cyclic, np.ones(shape, np.float32), weights=np.ones(shape[0]))
    assert_array_equal(result, np.ones(shape, np.float32), strict=True)


@EVERY_METHOD
def test_a_table_without_values_comes_back(method):
    assert np.isnan(gs.normalize_cyclic(np.full((200, 2), np.nan), method=method)).all()


def test_types(xp):
    y = expression(300, 3).astype(np.float32)
    result = xp.call(gs.normalize_cyclic, y)
    assert result.dtype == np.float32
    assert_allclose(result, gs.normalize_cyclic(y.astype(float)), rtol=1e-6)
    whole = (10 * y).astype(np.int32)
    assert_allclose(xp.call(gs.normalize_cyclic, whole), gs.normalize_cyclic(whole.astype(float).tolist()))


def test_masked_cells_are_missing():
    y = expression(300, 3, missing=0.1)
    result = gs.normalize_cyclic(np.ma.masked_equal(np.nan_to_num(y, nan=-999), -999))
    assert_array_equal(result.mask, np.isnan(y))
    assert_array_equal(result.filled(np.nan), gs.normalize_cyclic(y))


def test_memory_stays_within_the_budget():
    y = expression(5000, 100, missing=0.05)
    tracemalloc.start()
    with gs.config(memory=8 * 2**20):
        gs.normalize_cyclic(y, cycles=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - y.nbytes < 8 * 2**20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones(20)}, "genes × samples"),
        ({"y": np.ones((3, 20))}, "a window needs 4 genes.*3 genes along axis 0"),
        ({"y": np.ones((20, 1001)), "method": "pairs"}, "at most 1000 samples"),
        ({"y": np.linspace(-5, 900, 60).reshape(20, 3)}, "negative intensities .1 of them"),
        ({"log_base": "log2"}, "log_base must be a number, None"),
        ({"span": 1.5}, "at most 1"),
        ({"method": "quick"}, "method must be one of"),
        ({"cycles": -1}, "cycles must be"),
        ({"weights": [1, 2, 3]}, r"weights must have shape \(20,\)"),
        ({"weights": np.arange(20) - 1}, "must not be negative"),
        ({"weights": np.zeros(20)}, "all zero"),
        ({"y": pd.DataFrame(np.ones((20, 3))), "weights": pd.Series(range(20))[::-1]}, "y and weights label"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.normalize_cyclic(**{"y": np.ones((20, 3))} | change)


def test_a_wide_table_that_does_not_show_its_genes_needs_its_axis():
    y = np.random.default_rng(0).normal(size=(8, 1001))
    with pytest.raises(ValueError, match="8 genes and 1001 samples"):
        gs.normalize_cyclic(y)
    assert_allclose(gs.normalize_cyclic(y, axis=1), gs.normalize_cyclic(y.T).T)


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize(("samples", "proteins"), [(500, 92), (92, 92), (12, 500), (200, 20)])
def test_orientation_is_read_from_the_values(samples, proteins, linear):
    rng = np.random.default_rng(0)
    y = rng.normal(6, 1.9, proteins) + rng.normal(0, 0.3, (samples, 1))
    y = y + rng.normal(0, 0.6, y.shape)
    y = 100 * 2**y if linear else y
    with pytest.raises(ValueError, match=r"columns differ from one another far more.*axis=1"):
        gs.normalize_cyclic(y, cycles=1)
    assert_array_equal(gs.normalize_cyclic(y.T, cycles=1), gs.normalize_cyclic(y, cycles=1, axis=1).T)
