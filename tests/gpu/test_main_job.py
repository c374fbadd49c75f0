"""What most users come for, through CuPy and equal to NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest
from conftest import data_file
from drift_tables import simulate
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host


def test_the_readmes_example(cupy, monkeypatch, caplog):
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    example = "".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL))
    # The check of a card must run without matplotlib.
    example = re.sub(r".*(plt|plot)\..*|import matplotlib.*", "", example)
    example += "band = np.array(fit.interval())\nstatistic = fit.test().statistic\n"
    expected, found = {}, {}
    exec(example, expected)
    monkeypatch.setenv("GPUSMOOTH_DEVICE", "cuda")
    with caplog.at_level("INFO", "gpusmooth"):
        exec(example, found)
    assert any("cuda:0" in message for message in caplog.messages)
    for name in ("curves", "band", "statistic", "clean", "images"):
        assert_allclose(found[name], expected[name], rtol=1e-9, err_msg=name)


@pytest.fixture(params=["simulated", "metab_man_qc"])
def study(request):
    """The table, run order, QC flags and batches."""
    if request.param == "simulated":
        return simulate(features=60)
    path = data_file("metab_man_qc.csv.gz")
    cells = np.loadtxt(path, str, delimiter=",", skiprows=1)
    table = np.where(cells[:, 4:] == "", "nan", cells[:, 4:]).astype(float)
    return table, cells[:, 0].astype(int), cells[:, 2] == "1", cells[:, 1]


@pytest.fixture(params=["resident", "streamed"])
def through_cupy(request, cupy):
    """Call a function of y on a CuPy array, or on a host array that is sent to the card."""
    if request.param == "resident":
        return lambda function, y: function(cupy.asarray(y))
    return lambda function, y: function(y, device="cuda")


@pytest.mark.parametrize("iterations", [0, 3])
def test_loess(study, through_cupy, iterations):
    table, order, _, _ = study

    def trend(y, **options):
        return gs.loess(order, y, iterations=iterations, **options)

    spread = np.nanmax(table, axis=0) - np.nanmin(table, axis=0)
    assert_allclose(to_host(through_cupy(trend, table)) / spread, trend(table) / spread, rtol=0, atol=1e-9)


def test_correct_drift(study, through_cupy):
    table, *sequence = study

    def correct(y, **options):
        result = gs.correct_drift(y, *sequence, **options)
        return [to_host(array) for array in (result.corrected, result.trend, result.status, *result.report)]

    for found, expected in zip(through_cupy(correct, table), correct(table), strict=True):
        assert_allclose(found, expected, rtol=1e-9)
