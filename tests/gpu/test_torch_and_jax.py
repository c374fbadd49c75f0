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
    result = CALLS[name](lambda array: torch.asarray(array, device=there))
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


@pytest.mark.parametrize("name", ["x", "at", "weights", "bandwidth"])
def test_a_gradient_that_would_be_lost_is_refused(name):
    torch = pytest.importorskip("torch")
    x = np.arange(1.0, 21.0)
    arguments = {"x": x, "y": np.sin(x), "at": x, "weights": x, "bandwidth": 2.0}
    tracked = arguments | {name: torch.tensor(arguments[name], requires_grad=True)}
    with pytest.raises(TypeError, match=rf"^{name} requires a gradient.*{name}\.detach\(\)"):
        gs.kernel_smooth(**tracked)
    with torch.no_grad():
        assert_allclose(gs.kernel_smooth(**tracked), gs.kernel_smooth(**arguments))


def test_gradients_in_a_list_or_a_width_are_refused():
    torch = pytest.importorskip("torch")
    width = torch.tensor(2.0, requires_grad=True)
    for sigma in (width, [width], width[None]):
        with pytest.raises(TypeError, match="sigma requires a gradient"):
            gs.gaussian_smooth(np.ones(9), sigma=sigma)
    with pytest.raises(TypeError, match="y requires a gradient"):
        gs.gaussian_smooth([width, width], sigma=1)


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_a_jax_tracer_is_shown_the_way_round(transform):
    jax = pytest.importorskip("jax")
    y = jax.numpy.ones((20, 20))
    for smooth in (lambda y: gs.loess(np.arange(20), y), lambda y: gs.gaussian_smooth(y, sigma=1)):
        with pytest.raises(TypeError, match=r"y is a JAX tracer.*jax\.pure_callback"):
            getattr(jax, transform)(lambda y, smooth=smooth: smooth(y).sum())(y)


def test_the_way_round_works():
    jax = pytest.importorskip("jax")
    y = np.sin(np.arange(20, dtype=np.float32))
    smooth = jax.jit(lambda y: jax.pure_callback(lambda y: gs.loess(range(20), np.asarray(y)), y, y))
    assert_allclose(smooth(y), gs.loess(range(20), y))


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_masks_and_scalar_targets(name):
    xp = pytest.importorskip(name)
    y = 2 * np.arange(20, dtype=np.float32)
    smoothed = gs.gaussian_smooth(xp.asarray(y), sigma=2, mask=xp.asarray(y > 9))
    at_one = gs.loess(range(20), xp.asarray(y), at=xp.asarray(2.5))
    assert type(smoothed) is type(at_one) is type(xp.asarray(y))
    assert_allclose(to_host(smoothed), gs.gaussian_smooth(y, sigma=2, mask=y > 9), rtol=1e-6)
    assert at_one.shape == ()
    assert float(at_one) == pytest.approx(5)
