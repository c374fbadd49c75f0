"""A column of the sample sheet that was left among the features."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gpusmooth as gs

ORDER = np.arange(100)
COLUMNS = {"a": 20 + ORDER / 100, "b": 15 - ORDER / 100, "run": ORDER}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_run_order_is_not_corrected_as_a_feature(frame):
    table = frame(COLUMNS)
    with pytest.raises(ValueError, match="order is also column 'run' of y"):
        gs.correct_drift(table, table["run"], ORDER % 5 == 0)


def test_flags_may_be_derived_from_a_feature():
    table = pd.DataFrame({"a": 1000.0 + ORDER, "spike": np.where(ORDER % 5 == 0, 900.0, 0)})
    assert gs.correct_drift(table, ORDER, table["spike"] > 0).report.rsd_after["a"] < 0.1
