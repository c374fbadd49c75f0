"""Arrays of torch and JAX, on the CPU and on a real card."""

import numpy as np
import pytest
from calls import CALLS, assert_as_on_the_cpu
from numpy.testing import assert_allclose

import gpusmooth as gs
from gpusmooth._backend.arrays import to_host

ON_A_CARD = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("where", ["cpu", ON_A_CARD])
def test_torch(name, where):
    torch = pytest.importorskip("torch")
    if where == "gpu" and not torch.cuda.is_available():
        pytest.skip("torch and JAX need a real card")
    there = torch.device("cuda", torch.cuda.device_count() - 1) if where == "gpu" else torch.device("cpu")
    result = CALLS[name](
        lambda array: torch.asarray(array, device=there, requires_grad=array.dtype.kind == "f")
    )
    assert type(result) is torch.Tensor
    assert result.device == there
    assert_as_on_the_cpu(name, to_host(result))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("where", ["cpu", ON_A_CARD])
def test_jax(name, where):
    jax = pytest.importorskip("jax")
    if where == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("torch and JAX need a real card")
    there = jax.devices(where)[-1]
    with jax.enable_x64(True):
        result = CALLS[name](lambda array: jax.device_put(array, there))
    assert isinstance(result, jax.Array)
    assert result.device == there
    assert_as_on_the_cpu(name, np.asarray(result))


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_bfloat16_gives_float32(name):
    xp = pytest.importorskip(name)
    y = xp.asarray(2.0 * np.arange(20), dtype=xp.bfloat16)
    for result in (gs.loess(np.arange(20), y), gs.gaussian_smooth(y, sigma=0)):
        assert result.dtype == xp.float32
        assert_allclose(to_host(result), 2 * np.arange(20), atol=1e-5)
