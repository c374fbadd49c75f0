"""Masks, units, names and time zones are honoured, or refused by name."""

import datetime
import subprocess
import sys

import astropy.units as u
import dask.array as da
import numpy as np
import pandas as pd
import pint
import pyarrow as pa
import pytest
import xarray as xr
from astropy.nddata import CCDData, NDDataArray
from astropy.table import Column, MaskedColumn, Table
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose

import gpusmooth as gs

Quantity = pint.UnitRegistry().Quantity
K = np.arange(13.0)
GAP = K == 6
TENS = np.where(GAP, -999.0, 10.0)


class Unknown:
    """An array of a library that we have never heard of."""

    def __init__(self, values, **attributes):
        self.values = values
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    "y",
    [
        Masked(TENS, GAP),
        Masked(TENS * u.one, GAP),
        MaskedColumn(TENS, mask=GAP),
        NDDataArray(TENS, mask=GAP),
        Quantity(np.ma.MaskedArray(TENS, GAP)),
        Unknown(np.ma.MaskedArray(TENS, GAP)),
        Unknown(np.ma.MaskedArray(TENS, GAP), mask=True),
        Unknown(Masked(TENS, GAP)),
        list(np.ma.MaskedArray(TENS, GAP)),
        [[Masked(TENS, GAP)]],
        pa.array(TENS, mask=GAP),
        xr.DataArray(TENS.astype(np.int16), attrs={"_FillValue": -999}),
        xr.DataArray(TENS, attrs={"missing_value": -999.0}).chunk(),
    ],
    ids=lambda y: type(y).__name__,
)
def test_masks_are_honoured(y):
    for fit in gs.loess(K, y, span=0.6, axis=-1), gs.gaussian_smooth(y, sigma=1):
        assert_allclose(np.asarray(fit), 10, rtol=1e-13)


@pytest.mark.parametrize(
    "values",
    [
        K * u.nm,
        Masked(K * u.nm, GAP),
        np.ma.MaskedArray(K * u.nm),
        Column(K, unit="nm"),
        MaskedColumn(K, unit="nm"),
        CCDData(K, unit="nm"),
        Quantity(K, "nm"),
        Quantity(np.ma.MaskedArray(K, GAP), "nm"),
        list(K * u.nm),
        list(Quantity(K, "nm")),
        pd.Series(list(Quantity(K, "nm")), dtype=object),
        xr.DataArray(Quantity(K, "nm")),
        Unknown(K, units="nm"),
    ],
    ids=lambda values: type(values).__name__,
)
@pytest.mark.parametrize("name", ["x", "y", "at", "weights"])
def test_units_are_refused(name, values):
    with pytest.raises(TypeError, match=rf"^{name} has units \((nm|nanometer)\), which would be lost"):
        gs.loess(**{"x": K, "y": K, "span": 0.6, name: values})


@pytest.mark.parametrize("length", [5050 * u.AA, Quantity(5050, "angstrom"), 50 * u.percent])
def test_units_on_one_number_are_refused(length):
    for call in (
        lambda: gs.loess(K, K, span=0.6, at=length),
        lambda: gs.kernel_smooth(K, K, bandwidth=length),
        lambda: gs.gaussian_smooth(K, fwhm=length),
        lambda: gs.gaussian_smooth(K, fwhm=1, spacing=length),
        lambda: gs.sigma_to_fwhm([length]),
    ):
        with pytest.raises(TypeError, match=r"has units.*\.(to_value|m_as)\("):
            call()


def test_units_in_attributes_must_agree():
    x = xr.DataArray(500 + K, dims="k", attrs={"units": "nm"})
    with pytest.raises(ValueError, match="x has the units 'nm' and at has 'Angstrom'"):
        gs.loess(x, 2 * K, span=0.6, at=xr.DataArray([5050], attrs={"units": "Angstrom"}))
    assert_allclose(gs.loess(x, 2 * K, span=0.6, at=x[5]), 10)


def test_columns_may_have_any_name():
    table = pd.DataFrame(dict.fromkeys(["unit", "units", "mask", "requires_grad", "magnitude"], K))
    assert_allclose(gs.loess(table.unit, table, span=0.6), table, atol=1e-12)


@pytest.mark.parametrize(
    ("y", "lost"),
    [
        (Unknown(TENS, mask=GAP), "a mask"),
        (da.from_array(Masked(TENS, GAP), name=False, asarray=False), "a mask"),
        (Unknown(TENS, requires_grad=True), "a gradient"),
        (Unknown(TENS[:, None], columns=["a"]), "column names"),
        (Unknown(TENS, index=K), "row labels"),
        (pa.table({"a": K}), "column names"),
        (Table({"a": K}), "column names"),
        (xr.Variable("k", K), "dimension names"),
    ],
)
def test_what_would_be_lost_is_named(y, lost):
    with pytest.raises(TypeError, match=rf"\by .*{lost}"):
        gs.gaussian_smooth(y, sigma=1)


def test_time_zones_are_never_guessed():
    naive = pd.date_range("2024-01-01", periods=13, freq="h")
    zoned = naive.tz_localize("Asia/Tokyo")
    for x in (pa.array(zoned), list(zoned), xr.DataArray(K, {"time": zoned}).time, zoned.astype(str)):
        assert_allclose(gs.loess(x, K, span=0.6, at=zoned.tz_convert("UTC")), K, atol=1e-12)
        with pytest.raises(TypeError, match="only one of x and at has a time zone"):
            gs.loess(x, K, span=0.6, at=naive)
    with pytest.raises(TypeError, match="only some dates in x have a time zone"):
        gs.loess([*zoned[:-1], datetime.datetime(2024, 1, 2)], K, span=0.6)


def test_a_missing_extra_names_its_command():
    code = """if True:
        import sys
        sys.modules.update(matplotlib=None, sklearn=None)
        import gpusmooth as gs
        for statement in ("gs.plot", "gs.sklearn", "import gpusmooth.sklearn"):
            try:
                exec(statement)
            except ModuleNotFoundError as error:
                print(str(error).partition("run: ")[2])
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.splitlines() == [f'pip install ".[{extra}]"' for extra in ("plot", "sklearn", "sklearn")]
