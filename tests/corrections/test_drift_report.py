"""What a drift correction says about itself: the report, the filter and the summary."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import library
from drift_tables import plain_run, simulate
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host


def test_detected_and_batch_r2_are_those_of_the_corrected_table():
    y, order, qc, batch = simulate(features=10, missing=0.2)
    result = gs.correct_drift(y, order, qc, batch)
    assert_allclose(result.report.detected, np.isfinite(y[qc]).mean(axis=0))
    logs = pd.DataFrame(np.log(result.corrected[~qc]))
    within = logs - logs.groupby(batch[~qc]).transform("mean")
    assert_allclose(result.report.batch_r2, 1 - within.var() / logs.var(), rtol=1e-7)


def test_keep_is_the_usual_filter_and_never_passes_the_unknown(xp):
    y, order, qc, batch = simulate(features=60, missing=0.25)
    y[qc & (batch == 0), 0] = np.nan
    result = gs.correct_drift(xp.asarray(y), order, qc, batch)
    _, rsd, d_ratio, detected, _ = map(to_host, result.report._asdict().values())
    kept = result.keep(rsd=12, d_ratio=110, detected=0.75)
    assert type(kept) is type(result.corrected)
    assert_array_equal(to_host(kept), (rsd < 12) & (d_ratio < 110) & (detected >= 0.75))
    assert 0 < to_host(kept).sum() < 60
    assert not to_host(result.keep(np.inf, np.inf, 0))[0]
    assert to_host(result.keep(None, None, 0.1)).all()
    assert "keep() passes" in str(result)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"rsd": 0.2}, "for 20% pass 20"),
        ({"detected": 70}, "at most 1"),
        ({"rsd": -1}, "rsd must be zero or"),
        ({"d_ratio": "50"}, "a number"),
    ],
)
def test_bad_limits_are_refused(limits, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gs.correct_drift(*plain_run(31, 3)).keep(**limits)


@pytest.mark.parametrize("options", [{}, {"denoise": True}, {"qc": None}, {"protect": np.arange(67) % 2}])
def test_rows_outside_the_study_are_corrected_but_have_no_say(options):
    y, order, qc = plain_run(67, 40)
    y *= np.linspace(1, 0.5, 67)[:, None]
    blank = np.isin(order, [1, 2, 31, 65])
    arguments = {"qc": qc, "study": ~qc & ~blank} | options
    factors = np.where(blank, 1e-3, 1)[:, None]
    expected, result = (gs.correct_drift(table, order, **arguments) for table in (y, y * factors))
    assert_allclose(result.corrected, expected.corrected * factors, rtol=1e-12)
    assert_array_equal(*(list(each.report._asdict().values()) for each in (result, expected)))
    assert np.median(result.corrected[65] / y[65] / factors[65]) > 1.2


def test_the_summary_names_failed_qcs_and_uncorrected_batches():
    y, order, qc = plain_run(91, 30)
    batch = np.array(["Mon", "Tue", "$Wed"])[order // 31]
    y[12] *= 0.1
    y[qc & (batch == "$Wed"), :4] = np.nan
    lines = str(gs.correct_drift(y, order, qc, batch)).split("\n  ")
    assert lines[:4] == [
        "DriftCorrection of 91 injections × 30 features",
        "Batches: 3; QCs: 16; study samples: 75",
        "Failed QCs, left out, by row position: 12",
        "Left uncorrected, in so many features: batch $Wed (4)",
    ]
    assert "keep() passes 26 of 30 features" in lines


def test_results_unpack_as_tuples_and_survive_copying():
    result = gs.correct_drift(*plain_run(31, 3))
    corrected, _, _, (_, rsd_after, _) = result
    assert corrected is result.corrected
    assert rsd_after is result.report.rsd_after
    for other in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert str(other) == str(result)
        assert_array_equal(other.failed, result.failed)
        assert_array_equal(other.report.detected, result.report.detected)


def test_flags_carry_the_labels_of_a_shuffled_table():
    y, order, qc = plain_run(67, 30)
    y[30] *= 0.1
    index = pd.MultiIndex.from_arrays([order, qc, ~qc, order % 2], names=["order", "qc", "study", "group"])
    frame = pd.DataFrame(y, index).add_prefix("m").sample(frac=1, random_state=0)
    result = gs.correct_drift(frame, "order", "qc", study="study", protect="group")
    assert frame[result.failed].index.get_level_values("order").tolist() == [30]
    assert result.corrected.loc[:, result.keep()].shape == y.shape
    assert pd.DataFrame(result.report._asdict()).shape == (30, 5)

    array = xr.DataArray(
        y.T, {"order": ("run", order), "qc": ("run", qc), "mz": frame.columns}, ("mz", "run")
    )
    result = gs.correct_drift(array, "order", "qc")
    assert result.failed.order[result.failed].values.tolist() == [30]
    assert result.corrected.sel(mz=result.keep()).shape == array.shape


@pytest.mark.parametrize("wrap", [np.asarray, np.ma.masked_invalid, pd.Series, xr.DataArray])
def test_one_feature_has_a_summary_and_a_filter(wrap):
    y, order, qc = plain_run(67, 1)
    result = gs.correct_drift(wrap(y[:, 0]), order, qc)
    assert result.keep()
    assert "keep() passes 1 of 1" in str(result)
    assert result.failed.shape == (67,)


def test_cupy_results_filter_and_print_from_another_gpu():
    cuda = library("cupy").namespace.cuda
    if cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    y, order, qc = plain_run(67, 20)
    y[30] *= 0.1
    expected = gs.correct_drift(y, order, qc)
    with cuda.Device(1):
        there = library("cupy").asarray(y)
    with cuda.Device(0):
        result = gs.correct_drift(there, order, qc)
        kept = result.keep(rsd=5)
        assert str(result) == str(expected)
    assert kept.device.id == result.failed.device.id == 1
    assert_array_equal(to_host(kept), expected.keep(rsd=5))
