"""Long tiles, on more rows than the least squares take at once."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._config import use_engines

ROWS = 9000


@pytest.mark.parametrize("engine", ["wide_shared_tiles", "wide_own_tiles"])
@pytest.mark.parametrize("collinear", [False, True])
def test_a_wide_quadratic(engine, collinear):
    rng = np.random.default_rng(0)
    x, y = rng.random((ROWS, 3)), rng.normal(size=(ROWS, 2))
    if collinear:  # every window is then orthogonalised
        x[:, 2] = x[:, 0] - x[:, 1]
    options = {"span": 0.6, "degree": 2, "weights": rng.uniform(0.5, 2, ROWS)}
    with use_engines(engine):
        fit = gs.loess(x, y, at=x[:40], **options)
    assert_allclose(fit[::8, 0], reference.loess(x, y[:, 0], at=x[:40:8], **options), atol=1e-10)


def test_a_large_surface_takes_long_tiles_by_default(caplog):
    x = np.random.default_rng(1).random((ROWS, 2))
    with caplog.at_level("DEBUG", "gpusmooth"):
        fit = gs.loess(x, x[:, 0] ** 2 - x[:, 1], degree=2, surface="interpolate")
    assert any(message.startswith("wide_") for message in caplog.messages)
    assert_allclose(fit, x[:, 0] ** 2 - x[:, 1], atol=1e-10)


@pytest.mark.parametrize("engine", ["shared_tiles", "wide_shared_tiles"])
@pytest.mark.parametrize(("rows", "span"), [(200, 0.3), (3000, 0.05), (3000, 0.9)])
def test_a_table_is_multiplied_in_place_as_it_is_in_blocks(engine, rows, span):
    rng = np.random.default_rng(2)
    x, y = rng.random((rows, 2)), rng.normal(size=(rows, 1100))
    y[3, 5] = np.nan
    options = {"at": x[:300], "span": span}
    with use_engines(engine):
        assert_allclose(gs.loess(x, y, **options), gs.loess(x, np.asfortranarray(y), **options), atol=1e-12)


@pytest.mark.parametrize("kernel", ["tricube", "uniform", "triangular", "gaussian"])
@pytest.mark.parametrize("layout", ["genotypes", "far clusters", "repeats"])
def test_distances_from_a_product_lose_nothing(layout, kernel):
    rng = np.random.default_rng(0)
    x = {
        "genotypes": rng.integers(0, 3, (200, 9)) * 0.1,
        "far clusters": rng.random((200, 9)) + 1e5 * rng.integers(0, 2, (200, 1)),
        "repeats": rng.random((3, 9))[rng.integers(0, 3, 200)],
    }[layout]
    y, options = rng.normal(size=(200, 2)), {"kernel": kernel, "degree": 0, "span": 0.2, "normalize": False}
    with use_engines("wide_shared_tiles"):
        fit = gs.loess(x, y, **options)
    with use_engines("shared_tiles"):
        assert_allclose(fit, gs.loess(x, y, **options), rtol=0, atol=1e-11)
