"""Every public function and every member of a fit works on y's card, whichever card is current."""

import numpy as np
import pytest
from conftest import library
from drift_tables import simulate
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

RNG = np.random.default_rng(0)
X = RNG.permutation(60) + 2**40  # 64-bit integers have their origin taken off by a kernel
CUBE = RNG.normal(size=(3, 60, 4))
CUBE[0, 7, 1] = np.nan
AT = X[:5] + 0.5
STUDY, *SEQUENCE = simulate(features=12)
MEMBERS = [
    name for name in vars(gs.LoessFit) if not name.startswith("_") and name not in ("test", "bandwidth")
]


def everything_of_a_fit(y, put, **options):
    fit = gs.fit_loess(put(X), y, axis=1, span=0.5, iterations=1, weights=put(1 + CUBE**2), **options)
    members = [getattr(fit, name) for name in MEMBERS]
    return [member(put(AT)) if callable(member) else member for member in members] + [fit.test()]


def counts_in_groups(y, put, **options):
    others = {"groups": put(np.arange(60) % 2), "totals": put(1 + X), "period": 1e3}
    fit = gs.fit_kernel(put(X), y, axis=1, bandwidth=float(np.ptp(X)), family="poisson", **others, **options)
    return [fit.fitted, fit.predict(put(AT)), fit.bandwidth]


def correct_drift(y, put, **options):
    result = gs.correct_drift(y, *map(put, SEQUENCE), **options)
    assert "keep() passes" in repr(result)
    return [*result[:3], *result.report._asdict().values(), result.failed, result.keep()]


# For each public function: y, and a call in which `put` places the other arrays.
FUNCTIONS = {
    "loess": (
        CUBE,
        lambda y, put, **o: gs.loess(put(X), y, at=put(AT), axis=1, span=put(np.full((3, 4), 0.4)), **o),
    ),
    "kernel_smooth": (CUBE, lambda y, put, **o: gs.kernel_smooth(put(X), y, bandwidth="auto", axis=1, **o)),
    "gaussian_smooth": (CUBE, lambda y, put, **o: gs.gaussian_smooth(y, sigma=2, axes=(1, 2), **o)),
    "fit_loess": (CUBE, everything_of_a_fit),
    "fit_kernel": (np.abs(CUBE), counts_in_groups),
    "select_span": (CUBE, lambda y, put, **o: gs.select_span(put(X), y, axis=1, **o)[0:3:2]),
    "select_bandwidth": (CUBE, lambda y, put, **o: gs.select_bandwidth(put(X), y, axis=1, **o)[0:3:2]),
    "correct_drift": (STUDY, correct_drift),
    "normalize_cyclic": (
        np.log(STUDY.T[:, :3].repeat(5, axis=0)),
        lambda y, put, **o: gs.normalize_cyclic(y, cycles=1, **o),
    ),
    "sigma_to_fwhm": (CUBE, lambda y, put, **o: gs.sigma_to_fwhm(y)),
    "fwhm_to_sigma": (CUBE, lambda y, put, **o: gs.fwhm_to_sigma(y)),
}


def arrays_in(result):
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays_in(part)]
    return [result]


def test_no_public_function_is_left_out():
    assert set(FUNCTIONS) == {name for name in gs.__all__ if name.islower()} - {"config", "which_device"}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("others", "device"),
    [("beside y", "auto"), ("first card", "auto"), ("beside y", "cuda:0"), ("beside y", "cpu")],
)
def test_y_on_the_last_card(cupy, name, others, device):
    last, (y, call) = library("cupy"), FUNCTIONS[name]
    if last.device.id == 0 and (others == "first card" or device == "cuda:0"):
        pytest.skip("needs two cards")
    found = arrays_in(
        call(last.asarray(y), last.asarray if others == "beside y" else cupy.asarray, device=device)
    )
    assert cupy.cuda.Device().id == 0
    for array, expected in zip(found, arrays_in(call(y, np.asarray)), strict=True):
        assert array.device == last.device
        assert_allclose(to_host(array), expected, rtol=1e-9, atol=1e-9)


def test_a_host_y_with_its_other_arrays_on_a_card(cupy):
    last = library("cupy")
    x = np.broadcast_to(X[:, None], CUBE.shape).copy()
    found = gs.loess(last.asarray(x), CUBE, paired=True, axis=1, weights=last.asarray(1 + CUBE**2))
    assert_allclose(found, gs.loess(X, CUBE, axis=1, weights=1 + CUBE**2), rtol=0, atol=1e-9)


def test_a_dataarray_with_uneven_coordinates(cupy):
    xr, last = pytest.importorskip("xarray"), library("cupy")
    found, expected = (
        gs.gaussian_smooth(xr.DataArray(put(CUBE[0]), {"t": np.arange(60) ** 1.5, "z": range(4)}), sigma=9)
        for put in (last.asarray, np.asarray)
    )
    assert found.data.device == last.device
    assert_allclose(found.data.get(), expected, rtol=0, atol=1e-9)
