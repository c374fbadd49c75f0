"""correct_drift with what the study samples add: qc=None, protect and denoise, and the scores of each."""

import numpy as np
import pandas as pd
import pytest
from drift_scores import FOLD_CHANGE, from_frame, hidden_rsd, random_cases, recovered, replicate_scatter
from drift_tables import Injections, error, plain_run
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

# The hidden-QC RSD and replicate scatter of version 0.3.0.
RELEASED = {
    "man_qc": (9.424, 21.848),
    "mtbls79": (13.912, 20.733),
    "batchcorr": (22.442, np.nan),
    "udn_gcms": (33.600, 42.802),
    "amide": (22.976, np.nan),
    "npyc_devset": (1.948, 2.561),
}


def way(**options):
    """A correction as the scores take it."""
    return lambda y, order, qc, batch: (
        gs.correct_drift(y, order, **{"qc": qc} | options, batch=batch).corrected
    )


def drifting(features=100, qcs=True, seed=0):
    """Three batches of 61 with offsets and waves, and the truth."""
    order = np.arange(183)
    truth, _, qc = plain_run(183, features, seed, qc=(order % 61 % 6 == 0) & qcs)
    rng = np.random.default_rng(seed + 100)
    drift = rng.normal(0, 0.5, (3, features))[order // 61]
    drift += 0.3 * np.sin(order[:, None] / 20 + rng.uniform(0, 7, features))
    return Injections(truth * np.exp(drift), order, qc, order // 61), truth


def with_shared_error(features=300, size=0.07, biology=0.25):
    order = np.arange(183)
    truth, _, qc = plain_run(183, features, qc=order % 61 % 6 == 0, biology=biology)
    rng = np.random.default_rng(1)
    shared = size * rng.normal(size=(183, 3)) @ rng.normal(size=(3, features))
    return Injections(truth * np.exp(shared), order, qc, order // 61), truth


def test_without_qcs_the_samples_give_trends_and_levels():
    table, truth = drifting(qcs=False)
    result = gs.correct_drift(table.y, table.order, None, table.batch)
    assert error(result.corrected, truth, ~table.qc) < 0.1 < 0.4 < error(table.y, truth, ~table.qc)
    assert np.median(result.report.batch_r2) < 0.01
    assert np.isnan([*result.report, result.report.detected]).all()
    with pytest.raises(ValueError, match="qc=None has none"):
        result.keep()
    assert not result.failed.any()


@pytest.mark.parametrize("share", [0.1, 1])
def test_groups_in_alternating_blocks_of_four_keep_their_effect_unprotected(share):
    table, _ = drifting(qcs=False)
    assert (
        0.9
        < recovered(way(qc=None), table, table.order // 4 % 2 == 0, share, np.random.default_rng(0))
        < 1.15
    )


def test_blocks_of_four_in_random_order_are_not_taken_for_drift():
    table, truth = drifting(qcs=False)
    rng = np.random.default_rng(0)
    cases = (rng.permutation(46)[table.order // 4] % 2 == 0 for _ in range(10))
    assert np.mean([recovered(way(qc=None), table._replace(y=truth), each, 0.1, rng) for each in cases]) > 0.9


@pytest.mark.parametrize("span", ["auto", 0.75])
def test_protected_effects_survive_a_confounded_order(span):
    table, _ = drifting(30, qcs=False)
    rng = np.random.default_rng(0)
    table.y[rng.random(table.y.shape) < 0.2] = 0
    cases = random_cases(table, rng, late=0.85)
    with np.errstate(invalid="ignore"):
        assert recovered(way(qc=None, span=span), table, cases, 0.3, rng) < 0.8
        kept = recovered(way(qc=None, span=span, protect=cases), table, cases, 0.3, rng)
    assert kept == pytest.approx(1, abs=0.01)


def test_protect_as_users_hold_it():
    (y, order, _, batch), _ = drifting(10, qcs=False)
    rng = np.random.default_rng(0)
    group = rng.integers(0, 3, 183)
    age = rng.integers(20, 80, 183)
    text = np.array(["a", "b", "c"])[group]

    def correct(protect, table=y):
        return gs.correct_drift(table, order, None, batch, protect=protect).corrected

    for labels in (text, text.tolist(), pd.Series(text, dtype="category"), np.eye(3)[group]):
        assert_allclose(correct(labels), correct(group), rtol=1e-7)
    both = correct(np.column_stack([group == 1, group == 2, age]))
    assert_allclose(correct(pd.DataFrame({"group": text, "age": age})), both, rtol=1e-7)
    aging = np.exp(0.02 * (age - age.mean()))[:, None]
    assert_allclose(correct(age[:, None], y * aging), correct(age[:, None]) * aging, rtol=1e-6)


def test_samples_that_are_each_alone_in_their_batch_keep_their_difference():
    (y, order, _, batch), _ = drifting(10, qcs=False)
    y[~np.isin(order, [5, 70]), 0] = np.nan
    assert_allclose(gs.correct_drift(y, order, None, batch).corrected[:, 0], y[:, 0], rtol=1e-6)


def test_with_protect_the_samples_level_a_batch_without_qc_values():
    (y, order, qc, batch), _ = drifting(30)
    y, truth = plain_run(183, 30, qc=qc)[0] * np.array([1, 1, 3])[batch, None], plain_run(183, 30, qc=qc)[0]
    cases = np.random.default_rng(0).random(183) < np.where(batch == 2, 0.9, 0.3)
    for table in (y, truth):
        table[cases & ~qc] *= FOLD_CHANGE
    y[qc & (batch == 2), :10] = np.nan
    y[qc, 0] = np.nan
    result = gs.correct_drift(y, order, qc, batch, protect=np.where(qc, None, cases))
    assert_array_equal(result.status[2, :10], gs.DriftStatus.LEVEL)
    assert error(result.corrected[:, :10], truth[:, :10], ~qc) < 0.04
    assert np.isfinite(result.report.rsd_after[1:]).all()


@pytest.mark.parametrize(
    "options", [{"qc": None}, {"denoise": True}, {"denoise": True, "span": 0.8}], ids=str
)
def test_nothing_depends_on_library_order_units_or_blocks(xp, options):
    table, _ = with_shared_error(40)
    rng = np.random.default_rng(0)
    table.y[rng.random(table.y.shape) < 0.1] = np.nan
    group = rng.integers(0, 2, 183)
    expected = way(protect=group, **options)(*table)
    rows, columns, unit = rng.permutation(183), rng.permutation(40), rng.lognormal(0, 2, 40)
    shuffled = xp.asarray((table.y * unit)[rows][:, columns])
    with gs.config(memory=2**20):
        result = way(protect=group[rows], **options)(shuffled, *(each[rows] for each in table[1:]))
    assert_allclose(to_host(result), (expected * unit)[rows][:, columns], rtol=1e-9)


def test_denoise_removes_shared_error_and_reports_what_is_left():
    table, truth = with_shared_error()
    plain, result = (gs.correct_drift(*table, denoise=denoise) for denoise in (False, True))
    assert error(result.corrected, truth, ~table.qc) < 0.65 * error(plain.corrected, truth, ~table.qc)
    assert np.median(result.report.rsd_after) == pytest.approx(
        hidden_rsd(way(denoise=True), *table), rel=0.15
    )
    assert_allclose(np.log(result.corrected * result.trend / table.y).std(axis=0), 0, atol=1e-12)


def test_denoise_reaches_features_outside_its_panel(monkeypatch):
    monkeypatch.setattr("gpusmooth._drift.correction.DENOISE_PANEL", 300)
    table, truth = with_shared_error(900)
    assert error(way(denoise=True)(*table), truth, ~table.qc) < 0.65 * error(way()(*table), truth, ~table.qc)


@pytest.mark.parametrize("features", [1, 3, 30, 500])
@pytest.mark.parametrize("length", [19, 61, 183])
def test_denoise_leaves_independent_noise_alone(length, features):
    order = np.arange(183)
    truth, _, qc = plain_run(183, features, qc=order % length % 6 == 0)
    y = truth * np.random.default_rng(1).lognormal(0, 0.05 * ~qc[:, None], truth.shape)
    plain, denoised = (way(denoise=denoise)(y, order, qc, order // length) for denoise in (False, True))
    assert error(denoised, truth, ~qc) == pytest.approx(error(plain, truth, ~qc), rel=0.01)


@pytest.mark.parametrize(("features", "size"), [(30, 0.05), (100, 0.03), (300, 0.02), (300, 0.03)])
def test_denoise_does_no_harm_where_shared_error_is_weak_beside_biology(features, size):
    table, truth = with_shared_error(features, size, biology=0.5)
    plain, denoised = (error(way(denoise=denoise)(*table), truth, ~table.qc) for denoise in (False, True))
    assert denoised < 1.01 * plain


def test_denoise_keeps_a_broad_change():
    table, _ = with_shared_error()
    rng = np.random.default_rng(0)
    assert recovered(way(denoise=True), table, random_cases(table, rng), 0.4, rng) > 0.95


@pytest.mark.parametrize(
    "options", [{}, {"denoise": True}, {"qc": None}, {"protect": np.zeros(183)}], ids=str
)
def test_degenerate_features_and_runs_lose_no_value(options):
    (y, order, qc, batch), _ = with_shared_error(20)
    y[:, 0], y[:, 1], y[qc, 2], y[~qc, 3], y[1:, 4] = 500, np.nan, 0, 0, np.nan
    for rows in (order >= 0, order < 1, order < 3, qc, (order < 61) | ~qc):
        arguments = {name: value[rows] if name == "protect" else value for name, value in options.items()}
        values = way(**arguments)(y[rows], order[rows], qc[rows], batch[rows])
        assert_array_equal(values > 0, y[rows] > 0)
        assert np.isfinite(values[y[rows] > 0]).all()
        assert_allclose(values[:, 0], 500)


@pytest.mark.parametrize(
    ("denoise", "goal", "kept"), [(False, 1.01, [0.98, 0.97]), (True, 0.86, [0.95, 0.92])]
)
def test_scores_on_real_tables(real_data, denoise, goal, kept):
    correct = way(denoise=denoise)
    ratios, shares = [], []
    for name, released in RELEASED.items():
        table, labels = from_frame(real_data(f"metab_{name}.csv.gz"))
        scores = hidden_rsd(correct, *table), replicate_scatter(correct(*table), table.qc, labels)
        ratios.append(np.divide(scores, released))
        rng = np.random.default_rng(0)
        plants = [(random_cases(table, rng), 0.4), (random_cases(table, rng, late=0.85), 0.1)]
        shares.append([recovered(correct, table, *plant, rng) for plant in plants])
    assert np.nanmax(ratios) < 1.05
    assert (np.exp(np.nanmean(np.log(ratios), axis=0)) <= goal).all()
    assert (np.mean(shares, axis=0) >= kept).all()
