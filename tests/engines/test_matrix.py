"""The smoother matrix's products, against the whole matrix by definition."""

from functools import cache

import numpy as np
import pytest
import reference
from conftest import library
from numpy.testing import assert_allclose

from gpusmooth._backend.arrays import to_host
from gpusmooth._backend.context import Context
from gpusmooth._backend.cuda import own_card
from gpusmooth._engines import ENGINES
from gpusmooth._engines.protocol import Workload
from gpusmooth._local.geometry import Geometry
from gpusmooth._local.kernels import KERNELS
from gpusmooth._local.method import Method
from gpusmooth._local.smoother import prepared

ROWS, SPAN, COLUMNS = 70, 0.2, 3


@cache
def by_definition(predictors):
    """Two geometries' x, weights and L."""
    rng = np.random.default_rng(predictors)
    x, weights = rng.random((2, ROWS, predictors)), rng.uniform(0.2, 1, (2, ROWS))
    x = np.sort(x, axis=1) if predictors == 1 else x
    weights[:, 0] = 1
    matrices = [reference.operator(x[g], x[g, :, 0], None, weights[g], span=SPAN)[0] for g in range(2)]
    return x, weights, np.stack(matrices)


def workload(predictors, device):
    method = Method(KERNELS["tricube"], 1, predictors, normalize=True)
    return Workload(method, ROWS, ROWS, COLUMNS, SPAN, device)


CASES = [
    pytest.param(name, engine, predictors, id=f"{name}-{engine.name}-{predictors}")
    for name, device in {"numpy": "cpu", "strict": "other", "cupy": "cuda"}.items()
    for engine in ENGINES
    for predictors in (1, 2)
    if engine.supports(workload(predictors, device))
]


@pytest.mark.parametrize(("name", "engine", "predictors"), CASES)
@pytest.mark.usefixtures("interpreted")
def test_every_method_of_every_engine(monkeypatch, name, engine, predictors):
    for kind in ("TILE_START", "TOP_K_TILE_START", "GPU_STACKED_START"):
        monkeypatch.setattr(f"gpusmooth._tuning.{kind}_PAIRS", 300)  # for several tiles
    for kind in ("TILE", "GPU_TILE"):
        monkeypatch.setattr(f"gpusmooth._tuning.{kind}_TARGETS", 16)
    xp, groups = library(name), 1 if engine.shared else 2
    x, weights, whole = (array[:groups] for array in by_definition(predictors))
    context = Context(xp.namespace, xp.device, 2**22)
    work, rng = workload(predictors, context.kind), np.random.default_rng(0)
    y, variances = (
        rng.normal(size=(groups, ROWS, COLUMNS if engine.shared else 1)),
        rng.random((groups, ROWS, 1)),
    )
    points = tuple(xp.asarray(x[..., i].copy()) for i in range(predictors))

    with own_card(points[0]), np.errstate(all="ignore"):
        geometry = prepared(Geometry.of(work.method, points, np.full(groups, SPAN), xp.asarray(weights)))[0]
        matrix = engine(work, context, geometry)
        squares = matrix.squared_matmul(xp.asarray(variances))
        found = [
            matrix.matmul(xp.asarray(y)),
            matrix.rmatmul(xp.asarray(y)),
            squares.values,
            squares.leverage,
        ]
        found += [*matrix.residual_traces(), matrix.dropped_terms(), *matrix.fit_variance(xp.asarray(y**2))]
        covered = [target for tile in matrix.tiles() for target in range(ROWS)[tile.targets]]

    m = (np.eye(ROWS) - whole) @ (np.eye(ROWS) - whole).mT
    expected = [whole @ y, whole.mT @ y, whole**2 @ variances, (whole.diagonal(0, 1, 2) / weights)[..., None]]
    expected += [np.trace(m, 0, 1, 2), np.trace(m @ m, 0, 1, 2), 0]
    shares = whole**2 / weights[:, None, :]
    expected += [shares @ y**2, (shares.sum(axis=2) ** 2 / (shares**2).sum(axis=2))[..., None]]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(to_host(ours), theirs, rtol=1e-9, atol=1e-11)
    assert covered == list(range(ROWS))
