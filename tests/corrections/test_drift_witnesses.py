"""correct_drift believes a QC as far as the study samples around it do."""

import numpy as np
import pytest
from drift_scores import from_frame
from drift_tables import error, plain_run
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host


def short_last_batch():
    order = np.arange(66)
    return *plain_run(66, qc=(order % 6 == 0) | (order == 63)), order > 60


@pytest.mark.parametrize("span", ["auto", 0.75])
@pytest.mark.parametrize("factor", [0.1, 0.5, 4])
def test_a_batch_whose_only_qc_failed_is_left_alone_and_named(factor, span):
    y, order, qc, batch = short_last_batch()
    y[63] *= factor
    result = gs.correct_drift(y, order, qc, batch, span=span)
    assert_array_equal(result.corrected[batch], y[batch])
    assert_array_equal(np.flatnonzero(result.failed), [63])
    assert "uncorrected, in so many features: batch True (200)" in str(result)
    with pytest.warns(UserWarning, match="No good QC in batch True"):
        assert not result.keep().any()
    assert result.keep(rsd=None, d_ratio=None).all()
    for remedy in ({"protect": np.zeros(len(y))}, {"study": ~qc & ~batch}):
        assert gs.correct_drift(y, order, qc, batch, span=span, **remedy).keep(np.inf, np.inf).all()


@pytest.mark.parametrize("factor", [1, 0.5])
def test_a_lone_qc_is_judged_amid_real_batch_offsets(factor):
    order = np.arange(190)
    y, _, qc = plain_run(190, qc=np.where(order < 183, order % 61 % 6 == 0, order == 186))
    y *= np.random.default_rng(1).lognormal(0, 0.6, (4, 200))[order // 61]
    y[186] *= factor
    assert np.flatnonzero(gs.correct_drift(y, order, qc, order // 61).failed).tolist() == [186] * (factor < 1)


def test_the_only_qc_of_a_batch_is_overruled_in_single_features_too():
    y, order, qc, batch = short_last_batch()
    y[63, :10] *= 0.1
    result = gs.correct_drift(y, order, qc, batch)
    assert np.abs(np.log(result.corrected / y)[batch]).max() < np.log(1.3)
    assert not result.failed.any()
    assert not result.keep()[:10].any()


def test_the_only_qc_of_a_batch_is_believed_where_the_samples_fall_too():
    truth, order, qc, batch = short_last_batch()
    result = gs.correct_drift(truth * np.where(batch, 0.1, 1)[:, None], order, qc, batch)
    assert error(result.corrected, truth, ~qc) < 0.03
    assert not result.failed.any()


# Beyond the outermost pair of QCs, only three samples can confirm a step, so it must be larger.
@pytest.mark.parametrize(
    ("start", "factor"), [(9, 0.5), (62, 0.5), (105, 0.5), (111, 0.5), (4, 0.25), (117, 0.25)]
)
def test_a_step_in_every_feature_is_removed(start, factor):
    truth, order, qc = plain_run(121)
    result = gs.correct_drift(truth * np.where(order >= start, factor, 1)[:, None], order, qc)
    assert error(result.corrected, truth, ~qc) < 0.08
    assert not result.failed.any()


def test_steps_on_every_library(xp):
    y, order, qc = plain_run(121, 20)
    y[105:, :10] *= 0.4
    y[116:, 10:15] *= 0.3
    y[30] *= 0.1
    result = gs.correct_drift(xp.asarray(y), order, qc)
    assert_allclose(to_host(result.corrected), gs.correct_drift(y, order, qc).corrected, rtol=1e-9)
    assert_array_equal(np.flatnonzero(to_host(result.failed)), [30])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rows", [slice(116, None), slice(57, 64)], ids=["at the end", "around one QC"])
def test_a_short_fall_in_one_feature_is_corrected(rows, seed):
    truth, order, qc = plain_run(121, 30, seed)
    y = truth.copy()
    y[rows, 0] *= 0.3
    assert error(gs.correct_drift(y, order, qc).corrected[:, :1], truth[:, :1], ~qc) < 0.07


def test_a_steady_fall_between_qcs_at_the_two_ends_is_removed():
    order = np.arange(66)
    truth, _, qc = plain_run(66, qc=(order < 4) | (order > 63))
    result = gs.correct_drift(truth * 0.5 ** (order[:, None] / 65), order, qc)
    assert error(result.corrected, truth, ~qc) < 0.035


@pytest.mark.parametrize("row", [0, 30, 66])
@pytest.mark.parametrize("factor", [0, 0.01, 0.5, 3])
def test_a_failed_qc_is_named_and_costs_no_feature(factor, row):
    y, order, qc = plain_run(67)
    y[row] *= factor
    result = gs.correct_drift(y, order, qc)
    assert_array_equal(np.flatnonzero(result.failed), [row])
    assert result.keep().all()
    without = gs.correct_drift(*(np.delete(each, row, axis=0) for each in (y, order, qc)))
    assert_allclose(result.report.rsd_before, without.report.rsd_before)
    assert (result.report.detected == 1).all()


def test_unmarked_blanks_do_not_silence_the_other_samples():
    y, order, qc = plain_run(121, 40)
    y[[1, 61]] *= 1e-3
    clean = gs.correct_drift(y, order, qc).corrected
    y[[108, 114, 120], 0] *= 0.3
    assert np.abs(np.log(gs.correct_drift(y, order, qc).corrected / clean)[~qc]).max() < 0.15


@pytest.mark.parametrize("features", [5, 60])
@pytest.mark.parametrize("rows", [slice(40, None), slice(60, None), slice(108, None), slice(48, 67)], ids=str)
def test_a_change_in_the_qcs_alone_gives_the_samples_no_step(rows, features):
    truth, order, qc = plain_run(121, 60)
    y = truth.copy()
    y[np.intersect1d(order[rows], order[qc]), :features] *= 0.5
    result = gs.correct_drift(y, order, qc)
    assert error(result.corrected[:, :features], truth[:, :features], ~qc) < 0.06
    assert (result.status == gs.DriftStatus.CURVE).all()


def test_real_references_get_no_offset_that_they_did_not_have(real_data):
    table, _ = from_frame(real_data("metab_batchcorr.csv.gz"))
    before, after = (
        np.ma.masked_invalid(np.log(y[~table.qc])).std(axis=0)
        for y in (table.y, gs.correct_drift(*table).corrected)
    )
    assert (after > 2 * before).sum() <= 3


def test_other_features_do_not_make_a_result_jump():
    y, order, qc = plain_run(121, 54)
    y[105:, :50] *= 0.35
    y[60:, 50:] *= 0.35
    alone = gs.correct_drift(y[:, :50], order, qc).corrected
    assert_allclose(gs.correct_drift(y, order, qc).corrected[:, :50], alone, rtol=0.05)


def test_a_batch_of_other_biology_keeps_it_and_protect_settles_a_cancelling_offset():
    truth, order, qc = plain_run(122, qc=np.arange(122) % 61 % 6 == 0)
    late = order > 60
    truth[late & ~qc, :20] *= 4
    assert error(gs.correct_drift(truth, order, qc, late).corrected, truth, ~qc) < 0.02
    y = truth * np.where(late, 0.25, 1)[:, None]
    assert error(gs.correct_drift(y, order, qc, late, protect=late).corrected, truth, ~qc) < 0.02
