"""Masks, a mode for each axis, and longitudes, against SciPy, nilearn and the formula."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.ndimage import gaussian_filter

import gpusmooth as gs

RNG = np.random.default_rng(0)
IMAGE = RNG.normal(size=(40, 36))
GAPPED = np.where(RNG.random(IMAGE.shape) < 0.2, np.nan, IMAGE)
SCANS = RNG.normal(100, 1, (12, 14, 10, 3))
BRAIN = np.linalg.norm(np.indices((12, 14, 10)).T - [6, 7, 5], axis=-1).T < 4
PADDING = {
    "reflect": "symmetric",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "constant": "constant",
}


def padded_filter(y, modes):
    """SciPy's filter of σ = 2, on a grid whose edges NumPy has written out."""
    for axis, mode in enumerate(modes):
        widths = [(8 * (axis == other),) * 2 for other in range(2)]
        if mode == "renormalize":
            y = np.pad(y, widths, constant_values=np.nan)
        else:
            y = np.pad(y, widths, PADDING[mode])
    present = np.isfinite(y)
    if "renormalize" in modes:  # also in the corners that it shares with another mode
        np.moveaxis(present, modes.index("renormalize"), 0)[np.r_[:8, -8:0]] = False
    sums = [gaussian_filter(part, 2)[8:-8, 8:-8] for part in (np.where(present, y, 0), 1.0 * present)]
    return sums[0] / sums[1]


@pytest.mark.parametrize("modes", list(itertools.permutations(["renormalize", *PADDING], 2)), ids="-".join)
def test_a_mode_for_each_axis(xp, modes):
    if "renormalize" not in modes:
        result = xp.call(gs.gaussian_smooth, IMAGE, sigma=2, mode=modes, truncate=4)
        assert_allclose(result, gaussian_filter(IMAGE, 2, mode=modes), rtol=0, atol=1e-13)
    result = xp.call(gs.gaussian_smooth, GAPPED, sigma=2, mode=modes, truncate=4)
    assert_allclose(result, padded_filter(GAPPED, modes), rtol=0, atol=1e-13)


def test_modes_follow_axes_or_their_keys():
    expected = padded_filter(IMAGE, ("renormalize", "wrap"))
    for options in ({"mode": {-1: "wrap"}}, {"mode": ["wrap", "renormalize"], "axes": (1, 0)}):
        assert_allclose(gs.gaussian_smooth(IMAGE, sigma=2, truncate=4, **options), expected, atol=1e-13)


@pytest.mark.parametrize("modes", [("wrap", "nearest"), ("constant", "wrap")])
def test_modes_and_masks_in_chunks_and_slabs(modes):
    import dask.array as da

    y = np.tile(GAPPED, (10, 10))
    mask = RNG.random(y.shape) < 0.7
    options = {"sigma": 2, "mode": modes, "truncate": 4}
    whole = padded_filter(y, modes)
    masked = np.where(mask, padded_filter(np.where(mask, y, np.nan), modes), np.nan)
    for container in (da.from_array(y, (150, 100)), sparse.csr_array(y), sparse.csc_array(y)):
        with gs.config(memory=2**20):
            assert_allclose(gs.gaussian_smooth(container, **options), whole, atol=1e-13)
            for given in (mask, da.from_array(1.0 * mask, 170)):
                assert_allclose(gs.gaussian_smooth(container, mask=given, **options), masked, atol=1e-13)


def test_a_brain_mask_against_nilearn(xp):
    nibabel = pytest.importorskip("nibabel")
    image = pytest.importorskip("nilearn.image")

    def smooth(data):
        return image.smooth_img(nibabel.Nifti1Image(data, np.diag([2.0, 2, 3, 1])), 6).get_fdata()

    inside = BRAIN[..., None]
    expected = smooth(SCANS * inside) / np.where(inside, smooth(1.0 * inside), np.nan)
    options = {"fwhm": 6, "spacing": (2, 2, 3), "axes": (0, 1, 2), "mode": "reflect", "truncate": 4}
    for mask in (BRAIN, 1.0 * BRAIN, inside, np.repeat(inside, 3, axis=3)):
        assert_allclose(xp.call(gs.gaussian_smooth, SCANS, mask=mask, **options), expected, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_nothing_crosses_the_mask(xp, dtype):
    y = np.where(BRAIN[..., None], 10, -999).repeat(3, axis=3).astype(dtype)
    result = xp.call(gs.gaussian_smooth, y, sigma=(2, 2, 2, 0), mask=BRAIN)
    assert result.dtype == (np.float32 if dtype == np.float32 else np.float64)
    assert_allclose(result, np.where(y == 10, 10, np.nan), rtol=1e-6)


def test_a_gap_inside_the_mask_gets_a_value():
    y = np.ma.masked_equal([10, -999, 10, 50], -999)
    result = gs.gaussian_smooth(y, sigma=1, mask=[True, True, True, False])
    assert_array_equal(result.mask, [False, False, False, True])
    assert_allclose(result.compressed(), 10)


def test_labelled_masks():
    import pandas as pd
    import xarray as xr

    mask = RNG.random(IMAGE.shape) < 0.7
    expected = gs.gaussian_smooth(IMAGE, sigma=2, mask=mask)
    sea = xr.DataArray(mask, {"a": range(40), "b": range(36)})
    y = sea.copy(data=IMAGE).expand_dims(time=2).assign_coords(sea=sea)
    for array, given in itertools.product([y, y.chunk(a=20)], [sea.T, "sea"]):
        assert_allclose(gs.gaussian_smooth(array, sigma={"b": 2, "a": 2}, mask=given)[1], expected)
    with pytest.raises(ValueError, match="y and mask label their"):
        gs.gaussian_smooth(y, sigma={"b": 2, "a": 2}, mask=sea[::-1])
    rows = gs.gaussian_smooth(pd.DataFrame(IMAGE), sigma=2, axes=0, mask=pd.Series(mask[:, 0]))
    assert_allclose(rows, gs.gaussian_smooth(IMAGE, sigma=2, axes=0, mask=mask[:, 0]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones(36, bool)}, r"mask must have the shape of y, \(40, 36\).*got \(36,\)"),
        ({"mask": np.full((40, 36), 0.3)}, "mask must hold True and False, or 1 and 0; got 0.3"),
        ({"mask": np.full((40, 36), np.nan)}, "got nan"),
        ({"mode": ["wrap"] * 3}, r"mode must be one value, or one per smoothed axis \(2\)"),
        ({"mode": ["wrap", "edge"]}, "mode must be one of.*got 'edge'"),
        ({"mode": {1: "wrap"}, "axes": 0}, "mode must have one key for each smoothed axis"),
    ],
)
def test_bad_masks_and_modes(options, message):
    with pytest.raises(ValueError, match=message):
        gs.gaussian_smooth(IMAGE, sigma=1, **options)


def field(longitudes):
    import xarray as xr

    y = np.cos(np.radians(longitudes, dtype=float) * 5) + np.arange(3)[:, None]
    y[1, 2] = np.nan
    return xr.DataArray(y, {"lat": [0, 5, 10], "lon": ("lon", longitudes, {"units": "degrees_east"})})


@pytest.mark.parametrize("sigma", [8, 100])
@pytest.mark.parametrize(
    "longitudes",
    [
        np.arange(0, 360, 10),
        np.arange(175.0, -180, -10),
        np.roll(np.arange(0.0, 360, 10), 7),
        np.arange(-40.0, 50, 5) % 360,
        (np.arange(150.0, 220, 5) + 180) % 360 - 180,
        np.sort(np.arange(-40.0, 50, 5) % 360),
        np.arange(0.0, 340, 10),
        RNG.uniform(0, 360, 50),
    ],
    ids=["globe", "westward", "rolled", "Greenwich", "date line", "sorted", "nearly closed", "uneven"],
)
def test_longitudes_have_period_360(longitudes, sigma):
    y = field(longitudes)
    offsets = longitudes[:, None, None] - longitudes[:, None] + 360 * np.arange(-5, 6)
    along = np.exp(-0.5 * (offsets / sigma) ** 2).sum(axis=-1)
    across = np.exp(-0.5 * ((y.lat.data[:, None] - y.lat.data) / 4) ** 2)
    expected = (across @ np.nan_to_num(y.data) @ along) / (across @ np.isfinite(y.data) @ along)
    for array in (y, y.chunk(lon=9)):
        assert_allclose(gs.gaussian_smooth(array, sigma={"lat": 4, "lon": sigma}), expected, atol=1e-12)


def test_other_globes():
    y = field(np.arange(0.0, 360, 10))[0]
    expected = gaussian_filter(y.data, 2, mode="wrap", truncate=9)
    assert_allclose(gs.gaussian_smooth(y, sigma=2, spacing=1), expected, atol=1e-13)
    repeated = gs.gaussian_smooth(field(np.arange(0.0, 361, 10))[0], sigma=20)
    assert_allclose(repeated, np.r_[expected, expected[0]], atol=1e-13)
    reflected = gs.gaussian_smooth(y, sigma=20, mode="reflect", truncate=4)
    assert_allclose(reflected, gaussian_filter(y.data, 2), atol=1e-13)
    fine = field((np.arange(3600) / 10 - 179.95).astype(np.float32))[0]
    expected = gaussian_filter(fine.data, 20, mode="wrap")
    assert_allclose(gs.gaussian_smooth(fine, sigma=2, truncate=4), expected, atol=1e-6)


def test_loess_across_the_prime_meridian():
    east = np.arange(-40.0, 50, 5)
    y = field(east % 360)
    assert_allclose(gs.loess("lon", y), gs.loess(east, y.data, axis=1), atol=1e-12)
    fit = gs.kernel_smooth("lon", y, at=[-2, 358, 2], bandwidth=5)
    assert_allclose(fit, gs.kernel_smooth(east, y.data, at=[-2, -2, 2], bandwidth=5, axis=1), atol=1e-12)
    assert_array_equal(fit.lon, [-2, 358, 2])
    stations = y[0].drop_vars("lat").assign_coords(north=("lon", RNG.random(len(east))))
    expected = gs.loess(np.c_[stations.north, east], stations.data, span=0.8, at=[[0.5, -3]])
    assert_allclose(gs.loess(["north", "lon"], stations, span=0.8, at=[[0.5, 357]]), expected)


@pytest.mark.parametrize(
    "longitudes", [np.arange(0.0, 360, 10), np.arange(0.0, 340, 10)], ids=["globe", "open"]
)
def test_longitudes_and_a_mask_on_a_card(cupy, longitudes):
    y = field(longitudes)
    options = {"sigma": {"lat": 4, "lon": 20}, "mask": y.lon > 15}
    there = y.copy(data=cupy.asarray(y.data))
    for array in (there, there.chunk(lon=9)):
        result = gs.gaussian_smooth(array, **options).compute(scheduler="synchronous")
        assert_allclose(result.data.get(), gs.gaussian_smooth(y, **options), atol=1e-12)
