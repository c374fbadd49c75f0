"""correct_drift: its rules on every array library, and the quality of its defaults."""

import tracemalloc

import array_api_compat as compat
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from drift_scores import batch_medians, from_frame, hidden_rsd
from drift_tables import SCENARIOS, scatter, simulate
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.nonparametric.smoothers_lowess import lowess

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

CURVE, LEVEL, UNCORRECTED = gs.DriftStatus
BOTH_WAYS = pytest.mark.parametrize("span", ["auto", 0.8])


def correct(xp, *arrays, **options):
    """Correct the library's arrays, check that every result is one too, and return those as NumPy."""
    arrays = [xp.asarray(array) for array in arrays]
    result = gs.correct_drift(*arrays, **options)
    for field in fields(result):
        assert type(field) is type(arrays[0])
        assert compat.device(field) == compat.device(arrays[0])
    tables = {name: to_host(getattr(result, name)) for name in ("corrected", "trend", "status", "failed")}
    return result._replace(**tables, report=gs.DriftReport(*map(to_host, result.report._asdict().values())))


def fields(result):
    return [*result[:3], *result.report._asdict().values()]


def corrected(*arrays, **options):
    return gs.correct_drift(*arrays, **options).corrected


def assert_same(result, expected, rtol=1e-9):
    for ours, theirs in zip(fields(result), fields(expected), strict=True):
        assert_allclose(ours, theirs, rtol=rtol)


def small(seed=0, **options):
    return simulate(seed, **{"features": 12, "batches": 3, "qcs": 7, "every": 3, "missing": 0.2} | options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 0, "iterations": 0},
        {"degree": 2, "kernel": "tricube"},
        {"span": 0.8},
        {"denoise": True},
    ],
    ids=str,
)
def test_every_library_agrees(xp, options):
    table = small(outliers=0.05, failed=1, strays=0.3, qcs=12, batches=2)
    assert_same(correct(xp, *table, **options), gs.correct_drift(*table, **options))


@BOTH_WAYS
def test_steady_drift_and_offsets_are_removed_exactly(xp, span):
    rng = np.random.default_rng(1)
    order, batch = np.cumsum(rng.integers(1, 5, 60)), np.repeat([0, 1], 30)
    qc = np.isin(np.arange(60) % 30, [0, 1, 2, 9, 13, 21, 29])
    truth = np.where(qc[:, None], 1, rng.lognormal(size=(60, 4)))
    drift = np.exp(rng.normal(0, 0.01, (2, 4))[batch] * order[:, None] + rng.normal(size=(2, 4))[batch])
    result = correct(xp, truth * drift, order, qc, batch, span=span, log_base=None)
    assert_allclose(result.trend, drift, rtol=1e-5)
    assert_allclose(result.corrected / result.corrected[0], truth, rtol=1e-5)
    assert (result.report.rsd_after < 1e-3).all()


def test_a_fixed_span_is_statsmodels_lowess():
    y, order, qc, batch = small(qcs=20, missing=0.1)
    trend = gs.correct_drift(y, order, qc, batch, span=0.6, iterations=3).trend
    for feature in range(y.shape[1]):
        rows = qc & (batch == 1) & np.isfinite(y[:, feature])
        at = np.clip(order[batch == 1], *order[rows][[0, -1]]).astype(float)
        fit = lowess(np.log(y[rows, feature]), order[rows], frac=0.6, it=3, xvals=at)
        assert_allclose(np.log(trend[batch == 1, feature]), fit, rtol=1e-9)


@BOTH_WAYS
def test_missing_values_come_back_and_measured_ones_stay_measured(xp, span):
    y, *sequence = small(missing=0.5, outliers=0.2)
    plain = correct(xp, y, *sequence, span=span)
    gaps = np.isnan(y)
    y[gaps] = np.resize([0, np.nan, np.inf, -np.inf], gaps.sum())
    result = correct(xp, y, *sequence, span=span)
    assert_array_equal(result.corrected[gaps], y[gaps])
    assert_array_equal(result.corrected[~gaps], plain.corrected[~gaps])
    assert_array_equal(result.report, plain.report)
    assert np.isfinite(result.corrected[~gaps]).all()
    assert (result.corrected[~gaps] > 0).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_at_the_ends_of_their_type_are_not_lost(xp, dtype):
    _, *sequence = small()
    limits = np.finfo(dtype)
    y = np.random.default_rng(0).choice([limits.max, limits.tiny, 1], (len(sequence[0]), 9)).astype(dtype)
    values = correct(xp, y, *sequence).corrected
    assert (np.isfinite(values) & (values > 0)).all()


@BOTH_WAYS
def test_fallbacks_and_their_status(xp, span):
    y, order, qc, batch = small(missing=0, batches=4)
    qc = qc & (batch != 3)
    second = np.flatnonzero(qc & (batch == 1))
    y[second[2:], 0], y[second[1:], 1], y[second, 2], y[qc, 3] = np.nan, 0, np.nan, np.nan
    result = correct(xp, y, order, qc, batch, span=span)
    assert_array_equal(result.status[1, :5], [LEVEL, LEVEL, UNCORRECTED, UNCORRECTED, CURVE])
    assert_array_equal(result.status[:, 4], [CURVE, CURVE, CURVE, UNCORRECTED])
    assert_allclose(np.ptp(result.trend[batch == 1, :3], axis=0), 0)
    untouched = result.status[batch] == UNCORRECTED
    assert_array_equal(result.corrected[untouched], y[untouched])
    assert np.isnan([result.trend[0, 3], *(field[3] for field in result.report)]).all()
    assert (correct(xp, y, order, qc, batch, span=span, min_qc=8).status[:3, 4:] == LEVEL).all()


@BOTH_WAYS
def test_the_trend_is_constant_beyond_a_features_own_qcs(xp, span):
    y, order, qc, _ = small(batches=1, qcs=12, missing=0, shape="line", drift=1)
    qc[[0, -1]] = False
    y[:9, 0] = y[-9:, 1] = np.nan
    trend = correct(xp, y, order, qc, span=span).trend
    for constant in (trend[:4], trend[-4:], trend[:10, 0], trend[-10:, 1]):
        assert_allclose(constant, np.broadcast_to(constant[0], constant.shape), rtol=1e-12)
    assert (trend[4, 1:] != trend[3, 1:]).all()


@BOTH_WAYS
def test_a_pause_in_the_run_does_not_carry_the_trend_away(span):
    order = np.array([0, 1, 2, 3, 4, 400, 1000, 1001, 1002, 1003, 1004])
    y = np.array([100, 110, 120, 130, 140, 120, 100, 110, 120, 130, 140])
    trend = gs.correct_drift(y, order, order != 400, span=span if span == "auto" else 0.4).trend
    assert 80 < trend[5] < 170


def test_offsets_without_noise_leave_nothing_to_rounding():
    y, order, qc, batch = small(features=40)
    y = np.where(np.isnan(y), np.nan, np.random.default_rng(0).lognormal(9, size=(3, 40))[batch])
    values = corrected(y, order, qc, batch)
    assert_allclose(np.nanmin(values, axis=0), np.nanmax(values, axis=0), rtol=1e-9)
    assert_allclose(corrected(3 * y, order, qc, batch), 3 * values, rtol=1e-9)


def test_without_robust_refits_samples_have_no_say_in_the_trend():
    y, order, qc, batch = small()
    other = np.where(qc[:, None], y, np.random.default_rng(0).lognormal(size=y.shape))
    trends = (gs.correct_drift(table, order, qc, batch, iterations=0).trend for table in (y, other))
    assert_array_equal(*trends)


@pytest.mark.parametrize(
    ("seed", "options"), [*((seed, {}) for seed in range(4)), (1, {"strays": 0.2, "qcs": 12})]
)
def test_nothing_depends_on_order_units_layout_or_blocks(seed, options):
    y, order, qc, batch = small(seed, features=700, missing=0.15 * seed, **options)
    expected, rng = gs.correct_drift(y, order, qc, batch), np.random.default_rng(seed)
    rows, columns, unit = rng.permutation(len(y)), rng.permutation(700), rng.lognormal(0, 5, 700)
    with gs.config(memory=2**20):
        shuffled = (y * unit)[rows][:, columns].T.copy()
        result = gs.correct_drift(shuffled, 0.1 * order[rows] - 7, qc[rows], batch[rows], axis=1)
    assert_allclose(result.corrected.T, (expected.corrected * unit)[rows][:, columns], rtol=1e-9)
    assert_array_equal(result.status.T, expected.status[:, columns])
    assert_allclose(result.report, np.array(expected.report)[:, columns], rtol=1e-7)


def test_sequences_as_users_hold_them():
    y, order, qc, batch = small()
    expected, text = gs.correct_drift(y, order, qc, batch), np.array(["a", "b$", "c"])[batch]
    restarting = order - order[np.searchsorted(batch, batch)]
    times = np.datetime64("2024-03-01", "ns") + order * np.timedelta64(11, "m")
    for arguments in [
        (y, restarting, qc, text),
        (y, times, qc.astype(int), batch + 0.5),
        (y.tolist(), (order + 2**60).tolist(), qc.tolist(), text.tolist()),
        (
            pd.DataFrame(y),
            pd.Series(times),
            pd.Series(qc, dtype="boolean"),
            pd.Series(text, dtype="category"),
        ),
    ]:
        assert_same(gs.correct_drift(*arguments), expected)


def test_masked_integer_and_single_features():
    y, order, qc, batch = small()
    counts = np.nan_to_num(y).astype(np.int64)
    expected = gs.correct_drift(counts.astype(float), order, qc, batch)
    assert_same(gs.correct_drift(counts, order, qc, batch), expected)
    masked = corrected(np.ma.masked_less(np.where(counts > 0, counts, -999), 0), order, qc, batch)
    assert_array_equal(masked.mask, counts == 0)
    assert_allclose(masked.filled(0), expected.corrected)
    assert gs.correct_drift(np.ma.masked_invalid(y[:, 0]), order, qc, batch).report.d_ratio > 0
    one, column = (gs.correct_drift(values, order, qc, batch) for values in (y[:, 0], y[:, :1]))
    for ours, theirs in zip(fields(one), fields(column), strict=True):
        assert_array_equal(ours, theirs[..., 0], strict=True)


def test_float32_stays_float32(xp):
    y, *sequence = small()
    result = correct(xp, y.astype(np.float32), *sequence)
    assert result.corrected.dtype == result.trend.dtype == result.report.d_ratio.dtype == np.float32
    assert_same(result, gs.correct_drift(y.astype(np.float32).astype(float), *sequence), rtol=2e-7)


def test_logged_data_give_the_logs_of_the_result(xp):
    y, *sequence = small()
    y /= 1e12  # so that the logs are negative, and apart from the zeros
    expected, result = (
        gs.correct_drift(y, *sequence, log_base=None),
        correct(xp, np.nan_to_num(np.log2(y)), *sequence, log_base=2),
    )
    assert_allclose(result.corrected, np.nan_to_num(np.log2(expected.corrected)), atol=1e-9)
    assert_allclose(result.trend, np.log2(expected.trend), atol=1e-9)
    assert_allclose(result.report, expected.report, rtol=1e-9)


def test_the_report_of_a_fixed_span_is_that_of_really_hiding_qcs():
    table = small(features=1, qcs=15, missing=0)
    (before,), (after,), (d_ratio,) = gs.correct_drift(*table, span=0.8).report
    assert before == pytest.approx(100 * table.y[table.qc].std(ddof=1) / table.y[table.qc].mean())

    def relative(y, *sequence):
        return y / gs.correct_drift(y, *sequence, span=0.8).trend

    assert after == pytest.approx(hidden_rsd(relative, *table))
    assert d_ratio == pytest.approx(after / relative(*table)[~table.qc].std(ddof=1), rel=0.05)


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_defaults_are_as_good_as_the_best_fixed_choice(name):
    table = simulate(**SCENARIOS[name])
    with gs.config(compiled=False):
        fixed = [corrected(*table, span=span) for span in (0.15, 0.4, 0.75)]
    best = min(scatter(values, ~table.qc) for values in (table.y, batch_medians(*table), *fixed))
    assert scatter(corrected(*table), ~table.qc) < 1.03 * best


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name != "three features"])
def test_the_reported_rsd_does_not_flatter(name):
    table = simulate(**SCENARIOS[name] | {"outliers": 0, "failed": 0, "strays": 0})
    result = gs.correct_drift(*table)
    samples = np.where((result.status[table.batch] == UNCORRECTED), np.nan, result.corrected)[~table.qc]
    real = 100 * np.nanstd(samples, axis=0, ddof=1) / np.nanmean(samples, axis=0)
    assert 0.95 < np.nanmedian(result.report.rsd_after / real) < 1.3


def test_wild_qcs_side_by_side_do_not_vouch_for_each_other_in_the_report():
    y, order, qc, batch = simulate(features=100, batches=1, qcs=20, missing=0)
    rows = np.flatnonzero(qc)
    starts = np.random.default_rng(0).integers(1, 18, 100)
    y[rows[[starts, starts + 1]], np.arange(100)] *= 3
    ratios = []
    for hidden in rows[1:-1]:
        seen = y.copy()
        seen[hidden] = np.nan
        ratios.append((y / gs.correct_drift(seen, order, qc, batch).trend)[hidden])
    expected = 100 * np.vstack(ratios).std(axis=0, ddof=1) / np.vstack(ratios).mean(axis=0)
    reported = gs.correct_drift(y, order, qc, batch).report.rsd_after
    assert np.median(reported / expected) == pytest.approx(1, abs=0.03)


def test_a_wild_qc_does_not_bend_the_trend():
    y, order, qc, batch = small(missing=0, qcs=12)
    clean = gs.correct_drift(y, order, qc, batch).trend
    y[np.flatnonzero(qc)[5], 0] *= 1e-3
    assert np.abs(np.log(gs.correct_drift(y, order, qc, batch).trend / clean)).max() < 0.15


@pytest.mark.parametrize("factor", [1 / 3, 3])
@pytest.mark.parametrize("run", [[18, 19], [17, 18, 19], [16, 17, 18, 19], [0, 1], [8, 9, 10]], ids=str)
@pytest.mark.parametrize("features", [1, 50])
def test_a_run_of_wild_qcs_does_not_move_the_samples(features, run, factor):
    y, order, qc, batch = simulate(1, features, batches=2, qcs=20, missing=0, drift=0.05)
    clean = gs.correct_drift(y, order, qc, batch)
    y[np.flatnonzero(qc)[run], 0] *= factor
    result = gs.correct_drift(y, order, qc, batch)
    assert np.abs(np.log(result.corrected / clean.corrected)[~qc]).max() < 0.15
    assert result.report.rsd_after[0] > clean.report.rsd_after[0]


def test_a_late_jump_is_followed_whatever_the_other_features_do():
    y, order, qc, batch = simulate(features=100, batches=1, qcs=20, missing=0, drift=0)
    jumps = np.flatnonzero(qc)[np.r_[18, np.resize(np.arange(6, 14), 99)]]
    y = np.where(order[:, None] >= jumps, y / 3, y)
    trend = gs.correct_drift(y, order, qc, batch).trend[:, 0]
    assert trend[-1] / np.median(trend) == pytest.approx(1 / 3, rel=0.25)


def test_low_qcs_at_the_ends_of_real_batches_do_not_lift_the_last_samples(real_data):
    frame = real_data("metab_man_qc.csv.gz")
    table, _ = from_frame(frame)
    y, _, qc, batch = table
    feature = frame.columns[4:].get_loc("V13")
    factors = (corrected(*table) / y)[:, feature]
    for label in np.unique(batch)[[0, 2]]:
        of_samples = factors[(batch == label) & ~qc]
        assert np.nanmax(of_samples[-5:]) < 1.2 * np.nanmedian(of_samples)


@BOTH_WAYS
def test_the_report_does_not_pass_a_feature_with_an_unaligned_batch(xp, span):
    y, order, qc, batch = small(missing=0)
    y[qc & (batch == 1), 0] = np.nan
    y[batch == 1, 1] = 0  # nothing is left to align
    before, after, d_ratio = correct(xp, y, order, qc, batch, span=span).report
    assert np.isnan([after[0], d_ratio[0]]).all()
    assert np.isfinite([*before, *after[1:], *d_ratio[1:]]).all()


@BOTH_WAYS
def test_no_features_give_empty_results(xp, span):
    y, *sequence = small()
    result = correct(xp, y[:, :0], *sequence, span=span)
    assert [field.shape for field in fields(result)] == [(len(y), 0)] * 2 + [(3, 0)] + [(0,)] * 5
    assert gs.correct_drift(pd.DataFrame(y[:, :0]), *sequence, span=span).corrected.shape == (len(y), 0)


@pytest.mark.parametrize("sparse", [False, True])
def test_memory_stays_within_the_budget(sparse):
    y, *sequence = simulate(features=3000)
    table = scipy.sparse.csr_array(y) if sparse else y, *sequence
    tracemalloc.start()
    with gs.config(memory=4 * 2**20):
        result = gs.correct_drift(*table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(field.nbytes for field in fields(result)) - sparse * y.nbytes < 4 * 2**20


GOOD = {"y": np.full((6, 2), 100), "order": range(6), "qc": [1, 0, 1, 0, 0, 1]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones((2, 6))}, r"order must have shape \(2,\).*other axis"),
        ({"y": np.ones((6, 2, 2))}, "injections × features"),
        ({"y": np.ones((0, 2)), "order": [], "qc": []}, "no injections"),
        ({"y": [100, -2, 100, 100, 100, 100]}, "negative intensities .1 of them.*log_base"),
        ({"order": [0, 1, 2, 0, 1, 2]}, "rows 0 and 3.*pass batch"),
        ({"order": [0, 1, 2, 3, 3, 4], "batch": list("aaabbb")}, "rows 3 and 4 of batch 'b'"),
        ({"order": [0, 1, None, 3, 4, 5]}, "order is missing.*row 2"),
        ({"qc": [0, 2, 5]}, "qc must be True.*value 2"),
        ({"qc": ["QC", "S"] * 3}, "qc must be True.*kind == 'QC'"),
        ({"qc": [False] * 6}, "False for all 6"),
        ({"qc": [1, np.nan, 0, 0, 0, 1]}, "qc is missing.*row 1"),
        ({"batch": ["a", "a", np.nan, "b", "b", None]}, "batch is missing for 2.*row 2"),
        ({"batch": pd.array(["a", None, *"abbb"], "string")}, "batch is missing.*row 1"),
        ({"batch": np.ma.masked_equal([1, 1, 1, 0, 2, 2], 0)}, "batch is missing.*row 3"),
        ({"batch": [1, 1, 1, "1", "1", "1"]}, "int and str"),
        ({"batch": [1, 2]}, "batch must have shape"),
        ({"y": pd.DataFrame(np.ones((6, 2))), "order": pd.Series(range(6))[::-1]}, "y and order label"),
        ({"study": [1, 1, 0, 1, 1, 0]}, "row 0 is marked by both qc and study"),
        ({"study": list("QSQSSQ")}, "study must be True"),
        ({"qc": None, "denoise": True}, "cannot go with qc=None"),
        ({"denoise": "yes"}, "denoise must be True or False"),
        ({"protect": ["a", None, "a", "b", "b", "a"]}, "protect is missing.*row 1"),
        ({"protect": ["a", "b"]}, "protect must have shape"),
        ({"protect": list("abcdef")}, "an effect of its own"),
        ({"protect": [0, np.inf, 0, 1, 1, 0]}, "protect must be finite"),
        ({"qc": None, "batch": list("aaabbb"), "protect": list("xxxyyy")}, "confounded with batch"),
        ({"log_base": "e"}, "log_base must be a number, None"),
        ({"span": "best"}, "span must be 'auto' or"),
        ({"span": 0}, "span must be positive"),
        ({"log_base": 1}, "log_base must be above 1"),
        ({"log_base": True}, "log_base must be a number"),
        ({"min_qc": 1}, "min_qc must be at least 2"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gs.correct_drift(**GOOD | change)


def test_intensities_are_not_taken_for_logs():
    with pytest.raises(ValueError, match=r"y holds values up to 1e\+05, which no logarithm reaches"):
        gs.correct_drift(np.full(6, 1e5), range(6), [True] * 6, log_base=2)


@pytest.mark.parametrize("base", [2, 10])
def test_logs_without_their_base_are_refused_even_with_a_wild_cell(base):
    y, order, qc, batch = simulate(features=30, offsets=2)
    logs = np.log(y) / np.log(base)
    logs[0, 0] = 9999
    with pytest.raises(ValueError, match=r"y may be logged or not.*Pass log_base"):
        gs.correct_drift(logs, order, qc, batch)
    assert np.nanmedian(gs.correct_drift(logs, order, qc, batch, log_base=base).report.rsd_before) > 10


def test_real_logs_without_their_base_are_refused(real_data):
    (y, *sequence), _ = from_frame(real_data("metab_batchcorr.csv.gz"))
    with pytest.raises(ValueError, match="Pass log_base"):
        gs.correct_drift(np.log2(y), *sequence)


def test_small_precise_concentrations_are_corrected_once_declared():
    rng = np.random.default_rng(0)
    order = np.arange(61)
    truth = rng.uniform(5, 50, 40) * rng.lognormal(0, 0.03, (61, 40))
    y = truth * np.linspace(1, 0.9, 61)[:, None]
    with pytest.raises(ValueError, match="None for linear values"):
        gs.correct_drift(y, order, order % 6 == 0)
    assert np.log(corrected(y, order, order % 6 == 0, log_base=None) / truth).std(axis=0).mean() < 0.015


def test_zeros_among_the_logs_are_values():
    y, *sequence = small(missing=0)
    logs = np.log2(y) - np.log2(y[1])
    expected = corrected(logs + 20, *sequence, log_base=2) - 20
    assert_allclose(corrected(logs, *sequence, log_base=2), expected, atol=1e-9)


def test_a_square_table_that_looks_transposed_needs_its_axis():
    y, *sequence = small(features=57)
    with pytest.raises(ValueError, match=r"y is square.*axis=1"):
        gs.correct_drift(y.T, *sequence)
    assert_allclose(corrected(y.T, *sequence, axis=1).T, corrected(y, *sequence))


def test_which_device_takes_both_corrections():
    table = simulate(features=5)
    assert gs.which_device(gs.correct_drift, *table, device="cpu").device == "cpu"
    assert gs.which_device(gs.normalize_cyclic, table.y, device="cpu").device == "cpu"
