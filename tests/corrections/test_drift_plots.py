"""The pictures of a drift correction show the values that they claim to."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from drift_tables import simulate
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gpusmooth as gs
from gpusmooth import plot


def test_one_feature_before_and_after(xp):
    y, order, qc, batch = table = simulate(features=3, batches=2, missing=0)
    arrays = [xp.asarray(array) for array in table]
    axes = Figure().subplots(2)
    before, after = plot.drift(gs.correct_drift(*arrays), *arrays, feature=-1, axes=axes)
    expected = gs.correct_drift(*table)
    assert [before, after] == list(axes)
    assert_array_equal(before.lines[0].get_data(), [order[~qc], y[~qc, 2]])
    assert_allclose(before.lines[2].get_ydata(), expected.trend[batch == 0, 2])
    assert_allclose(after.lines[1].get_ydata(), expected.corrected[qc, 2])
    assert after.get_title("left").endswith(f"{expected.report.rsd_after[2]:.1f}%")


def test_labels_stay_text_and_restarting_batches_follow_each_other():
    y, order, qc, batch = simulate(features=2, batches=2, missing=0)
    frame = pd.DataFrame(y, columns=["a", r"$\bad$"])
    table = frame, order % (len(y) // 2), qc, np.array([r"$\one$", r"$\two$"])[batch]
    result = gs.correct_drift(*table)
    before, _ = plot.drift(result, *table, feature=r"$\bad$")
    before.figure.canvas.draw()
    plt.close(before.figure)
    assert before.get_title("left").startswith(r"$\bad$")
    assert_array_equal(before.lines[1].get_xdata(), order[qc] + 1)
    with pytest.raises(ValueError, match="no features named 'b'"):
        plot.drift(result, *table, feature="b")
    with pytest.raises(ValueError, match="not the correction of this y"):
        plot.drift(result, y[:, :1], *table[1:])


def test_the_histograms_hold_every_feature_that_has_both_rsds():
    y, *sequence = simulate(features=30)
    y[:, 0], y[:, 1] = np.nan, 7
    ax = plot.drift_rsd(gs.correct_drift(y, *sequence))
    plt.close(ax.figure)
    assert [sum(bars.datavalues) for bars in ax.containers] == [29, 29]
    with pytest.raises(ValueError, match="no feature has enough"):
        plot.drift_rsd(gs.correct_drift(y[:, 0], *sequence))


def test_a_batch_without_qcs_leaves_the_histogram_before():
    y, order, qc, batch = simulate(features=30)
    ax = plot.drift_rsd(gs.correct_drift(y, order, qc & (batch > 0), batch), ax=Figure().subplots())
    assert [sum(bars.datavalues) for bars in ax.containers] == [30]


def test_the_overview_shows_batches_merging_and_marks_failed_qcs(xp):
    y, order, qc, batch = simulate(features=40, batches=2, missing=0.1)
    y[6] *= 0.01
    study = ~qc & (order != 1)
    table = xp.asarray(np.log2(y)), order, qc, np.array([r"$\one$", "_two"])[batch]
    result = gs.correct_drift(*table, study=study, log_base=2)
    before, after, signal, rsds = plot.drift_overview(result, *table, study=study)
    before.figure.canvas.draw()
    plt.close(before.figure)
    first = [ax.collections[0].get_offsets()[:, 0] for ax in (before, after)]
    separation = [abs(np.corrcoef(scores, batch[study])[0, 1]) for scores in first]
    assert separation[0] > 0.9 > 0.5 > separation[1]
    drawn = {line.get_label(): line.get_xydata() for line in signal.lines}
    assert_allclose(drawn["failed QC"], [[6, np.nansum(y[6])]])
    assert_allclose(drawn["sample"][:, 1], np.nansum(y[study], axis=1))
    assert [text.get_text() for text in after.get_legend().get_texts()][-2:] == [
        r"batch $\one$",
        "batch _two",
    ]
    assert len(rsds.containers) == 2


def test_the_overview_of_a_dated_run_without_qcs():
    y, order, _, _ = simulate(features=10, batches=1)
    times = np.datetime64("2024-03-01") + order[::-1] * np.timedelta64(1, "h")
    axes = Figure().subplots(2, 2)
    signal = plot.drift_overview(gs.correct_drift(y, times, None), y, times, None, axes=axes)[2]
    signal.figure.canvas.draw()
    assert_allclose(signal.lines[0].get_ydata(), np.nansum(y, axis=1)[::-1])


def test_a_polars_table_whose_order_is_a_column():
    pl = pytest.importorskip("polars")
    y, order, qc, batch = simulate(features=3)
    table = pl.DataFrame({"order": order} | dict(zip("abc", y.T, strict=True)))
    result = gs.correct_drift(table, "order", qc, batch)
    _, after = plot.drift(result, table, "order", qc, batch, feature="b", axes=Figure().subplots(2))
    expected = gs.correct_drift(y, order, qc, batch).corrected[~qc, 1]
    assert_allclose(after.lines[0].get_ydata(), expected[np.isfinite(expected)])
    plot.drift_overview(result, table, "order", qc, batch, axes=Figure().subplots(2, 2))
