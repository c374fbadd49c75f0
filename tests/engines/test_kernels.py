"""A kernel is one entry, and is then right on every engine that says it supports it."""

from functools import cache
from typing import get_args

import numpy as np
import pytest
import reference
from conftest import library
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._config import use_engines
from gpusmooth._engines import ENGINES
from gpusmooth._engines.protocol import Workload
from gpusmooth._local import kernels
from gpusmooth._local.kernels import KERNELS, Kernel, KernelName
from gpusmooth._local.method import Method

ROWS = 20_000
xp = np  # in a formula, each engine puts its own library here
# Two that the package has never seen: a polynomial of higher degree than any, and one with a kink.
STRANGERS = {
    "quadcube": lambda u: (1.0 - u * u * u) * (1.0 - u * u * u) * (1.0 - u * u * u) * (1.0 - u * u * u),
    "trapezoid": lambda u: 1.5 - u - xp.sqrt((u - 0.5) * (u - 0.5)),
}


@pytest.fixture(autouse=True)
def with_strangers(monkeypatch):
    for name, profile in STRANGERS.items():
        monkeypatch.setitem(kernels.PROFILES, name, profile)
        monkeypatch.setitem(KERNELS, name, Kernel(name))
        monkeypatch.setitem(reference.PROFILES, name, lambda u, profile=profile: profile(u) * (u < 1))


def test_the_signatures_list_every_kernel():
    assert set(get_args(KernelName)) == set(KERNELS) - set(STRANGERS)


def test_what_follows_from_a_formula():
    assert KERNELS["biweight"].polynomial == (1, 0, -2, 0, 1)
    assert KERNELS["cosine"].polynomial == KERNELS["gaussian"].polynomial == ()
    assert [name for name, kernel in KERNELS.items() if not kernel.vanishes] == ["uniform", "gaussian"]
    widths = {"tricube": 2 * (1 - 0.5 ** (1 / 3)) ** (1 / 3), "triangular": 1, "cosine": 4 / 3, "uniform": 2}
    assert {name: KERNELS[name].fwhm for name in widths} == pytest.approx(widths, rel=1e-15)


@pytest.mark.parametrize(
    ("kernel", "declined"),
    [
        ("quadcube", set()),
        ("cosine", {"running_sums"}),
        ("trapezoid", {"running_sums", "compressed_shared", "compressed_own"}),
    ],
)
def test_engines_decline_what_they_cannot_do(kernel, declined):
    def able(kernel):
        work = Workload(Method(KERNELS[kernel], 2, 1), ROWS, ROWS, 1, 0.3)
        return {engine.name for engine in ENGINES if engine.supports(work)}

    assert able("tricube") - able(kernel) == declined


@cache
def solved(kernel, predictors):
    rng = np.random.default_rng(0)
    x = rng.random((ROWS, predictors))
    y = np.sin(9 * x[:, :1]) + rng.normal(size=(ROWS, 2))
    # Dense enough for running sums, and at an end, where they cancel most.
    at = np.r_[np.sort(x, axis=0)[:60], rng.random((6, predictors))]
    options = {"at": at, "kernel": kernel, "degree": 2, "weights": rng.uniform(0.5, 2, ROWS)}
    return x, y, options, reference.loess(x, y[:, 0], **options | {"at": at[::5]})


@pytest.mark.parametrize("kernel", ["biweight", "triweight", "triangular", "cosine", *STRANGERS])
@pytest.mark.parametrize(
    ("name", "engine", "predictors"),
    [
        *(("numpy", engine, 1) for engine in ("shared_tiles", "own_tiles", "running_sums")),
        ("numpy", "compressed_shared", 1),
        ("numpy", "numba_loops", 1),
        ("numpy", "numba_own_tiles", 2),
        ("strict", "shared_tiles", 2),
        *(("cupy", engine, 1) for engine in ("shared_tiles", "cuda_products", "cuda_loops")),
        ("cupy", "cuda_compressed", 1),
    ],
)
def test_at_20_000_rows(request, kernel, name, engine, predictors):
    x, y, options, expected = solved(kernel, predictors)
    if "numba" in engine and kernel not in ("cosine", "quadcube"):
        # Each compilation takes seconds. As Python, a few targets in several predictors take as long.
        request.getfixturevalue("interpreted")
        if predictors > 1 or kernel == "trapezoid":
            options, expected = options | {"at": options["at"][:1]}, expected[:1]
    with use_engines(engine):
        fit = to_host(gs.loess(x, library(name).asarray(y), **options))
    assert_allclose(fit[::5, 0], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", ["biweight", "triweight", "triangular", "cosine"])
def test_fwhm_is_where_the_weight_halves(kernel):
    fit = gs.kernel_smooth([0, 1.5], [1, 0], at=[0], fwhm=3, kernel=kernel)
    assert_allclose(fit, 1 / 1.5)
