"""Each engine's own arithmetic on awkward inputs, long enough that it cannot just hand them over."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import reference
from conftest import library
from numpy.testing import assert_allclose
from scipy import sparse

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host
from gpusmooth._config import use_engines
from gpusmooth._engines import ENGINES, matrix
from gpusmooth._engines.loops import cpu_driver

ROWS = 1500


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    options: dict


def awkward(kind, predictors):
    rng = np.random.default_rng(0)
    x = rng.random((ROWS, predictors))
    y = np.sin(7 * x[:, :1]) + rng.standard_t(3, (ROWS, 2))
    options = {"span": 0.5, "weights": rng.uniform(0.5, 2, ROWS)}
    if kind == "ties":
        x = np.floor(40 * x)
    elif kind == "ties fill a window":
        x[x[:, 0] > 0.45] = 0.9
    elif kind == "clusters":
        x = np.floor(5 * x) + 0.05 * rng.normal(size=x.shape)
    elif kind == "skew":
        x = np.exp(6 * x)
    elif kind == "far origin":
        x = 1.7e9 + np.floor(1e6 * x)
        y += 1e4
    elif kind == "tiny unit":
        x *= 1e-150
    elif kind == "long gap":
        y[np.abs(x[:, 0] - 0.5) < 0.15] = np.nan
        options["weights"][::7] = 0
    elif kind == "wild weights":
        options["weights"] = rng.lognormal(0, 2, ROWS)
    elif kind == "wild value outside":
        y[x[:, 0].argmax()] = 1e15
    elif kind == "beyond the data":
        options["at"] = 1.4 * x - 0.2
    return Problem(x, y, options)


KINDS = ["ties", "ties fill a window", "clusters", "skew", "far origin", "tiny unit", "long gap"]
KINDS += ["wild weights", "wild value outside", "beyond the data"]


@cache
def solved(kind, predictors):
    x, y, options = problem = awkward(kind, predictors)
    rows = np.r_[0:12, x[:, 0].argmin(), x[:, 0].argmax()]
    return problem, rows, reference.loess(x, y, **options | {"at": options.get("at", x)[rows]})


# For each engine: its library, its predictors, and the least and most of its targets that the generic
# pipeline may fit. Sparse products have arithmetic of their own only after it.
EXPECTED = {
    "shared_tiles": ("numpy", 1, 1, 1),
    "own_tiles": ("numpy", 1, 1, 1),
    "sparse_products": ("numpy", 1, 1, 1),
    "running_sums": ("numpy", 1, 0, 0.6),
    "compressed_shared": ("numpy", 1, 0, 0.01),
    "compressed_own": ("numpy", 1, 0, 0.01),
    "numba_columns": ("numpy", 1, 0, 0),
    "numba_loops": ("numpy", 1, 0, 0),
    "numba_shared_tiles": ("numpy", 2, 0, 0),
    "numba_own_tiles": ("numpy", 2, 0, 0),
    "sparse_neighborhoods": ("numpy", 2, 0, 0),
    "own_neighborhoods": ("numpy", 2, 0, 0),
    "wide_shared_tiles": ("numpy", 2, 0, 0),
    "wide_own_tiles": ("numpy", 2, 0, 0),
    "cuda_products": ("cupy", 1, 0, 0),
    "cuda_compressed": ("cupy", 1, 0, 0.01),
    "cuda_loops": ("cupy", 1, 0, 0),
}


def test_no_engine_is_left_out():
    assert set(EXPECTED) == {engine.name for engine in ENGINES}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", ENGINES, ids=lambda engine: f"{EXPECTED[engine.name][0]}-{engine.name}")
def test_own_arithmetic(monkeypatch, caplog, engine, kind):
    name, predictors, least, most = EXPECTED[engine.name]
    (x, y, options), rows, expected = solved(kind, predictors)
    if engine.reads_sparse:  # it takes gaps that all features share only as weights
        options = options | {"weights": np.where(np.isnan(y[:, 0]), 0, options["weights"])}
        y = sparse.csr_array(np.nan_to_num(y))
    if engine.name == "numba_columns":  # it takes only features that differ in their weights
        options = options | {"weights": options["weights"][:, None] * [1, 2]}
    y = library(name).asarray(y)  # first, since a card's self-test would be counted
    generic, local_regression = [], matrix.local_regression

    def counted(*arguments):
        regression = local_regression(*arguments)
        generic.append(regression.at[0].size)
        return regression

    monkeypatch.setattr(matrix, "local_regression", counted)
    with use_engines(engine.name), caplog.at_level("DEBUG", "gpusmooth"):
        fit = to_host(gs.loess(x, y, **options))
    assert_allclose(fit[rows], expected, rtol=1e-9, atol=1e-9)
    groups = [message for message in caplog.messages if "takes" in message]
    if engine.name == "numba_columns" and kind in ("ties fill a window", "long gap"):
        # A window without width has no polynomial, and damping takes the rows. It hands over whole features.
        assert groups[0] == "numba_columns takes 2 features"
        return
    assert set(groups) == {f"{engine.name} takes 2 features"}
    # A first try that meets gaps stops before it weighs anything.
    assert least <= sum(generic) / (ROWS * (1 if engine.shared else 2)) <= most


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("kind", ["ties", "skew", "long gap"])
def test_the_compiled_prefix_sums_hand_over_few_targets(monkeypatch, kind):
    """Their fallback lies within the same loop, and so can be taken out only where that runs as Python."""
    (x, y, options), rows, expected = solved(kind, 1)
    monkeypatch.setattr(cpu_driver, "fit_marked", lambda *_: True)
    with use_engines("numba_loops"):
        fit = gs.loess(x, y[:, 0], **options)
    summed = ~np.isnan(fit)
    assert summed.mean() > 0.7
    assert_allclose(fit[rows][summed[rows]], expected[summed[rows], 0], rtol=1e-9, atol=1e-9)
