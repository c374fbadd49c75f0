"""The backward pass against torch's finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpusmooth as gs

torch = pytest.importorskip("torch")

RNG = np.random.default_rng(0)
X, AT = RNG.uniform(0, 10, 16), np.array([9, 0.5, np.nan, 4, 12, 4])
GAPS = RNG.random((16, 3)) < [0, 0.3, 0.3]
GAPS[X.argmax(), 1] = True


def check(smooth, shape, gaps=False):
    """A NaN in the result stays out of the loss, as it must in training."""
    y = torch.tensor(np.random.default_rng(1).normal(size=shape), requires_grad=True)
    holes = torch.tensor(np.where(gaps, np.nan, 0.0))
    assert torch.autograd.gradcheck(
        lambda y: torch.nan_to_num(smooth(y + holes)), y, fast_mode=True, atol=1e-7
    )


@pytest.mark.parametrize("gaps", [False, GAPS], ids=["complete", "gaps"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"at": AT, "degree": 2},
        {"at": AT, "extrapolate": "nan"},
        {"at": 3.0},
        {"weights": np.arange(16) % 4},
        {"weights": RNG.uniform(size=(16, 3)), "span": [0.5, 0.7, 1]},
        {"surface": "interpolate", "at": AT},
    ],
    ids=lambda options: "+".join(options),
)
def test_loess(options, gaps):
    check(lambda y: gs.loess(X, y, **{"span": 0.6, **options}), (16, 3), gaps)


def test_loess_on_other_shapes():
    check(lambda y: gs.loess(np.where(X < 1, np.nan, X), y, span=0.7, axis=1), (2, 16, 2))
    check(lambda y: gs.loess(np.column_stack([X, X**2 % 3]), y, span=0.8), (16, 3), GAPS)
    check(lambda y: gs.loess(X[:, None] * [1, -1, 2], y, span=0.6, paired=True), (16, 3), GAPS)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("at", [None, AT])
def test_kernel_smooth_with_empty_windows(kernel, at):
    check(lambda y: gs.kernel_smooth(X, y, at=at, bandwidth=0.6, kernel=kernel), (16, 3), GAPS)


@pytest.mark.parametrize("mode", ["renormalize", "reflect", "nearest", "mirror", "wrap", "constant"])
@pytest.mark.parametrize("gaps", [False, GAPS], ids=["complete", "gaps"])
def test_gaussian_smooth(mode, gaps):
    check(lambda y: gs.gaussian_smooth(y, sigma=(1.2, 2), mode=mode), (16, 3), gaps)


def test_gaussian_smooth_in_a_mask():
    check(lambda y: gs.gaussian_smooth(y, sigma=1, mask=~GAPS, mode=("nearest", "wrap"), truncate=2), (16, 3))


@pytest.mark.parametrize("smooth", [lambda y: gs.loess(X, y), lambda y: gs.gaussian_smooth(y, sigma=2)])
def test_each_output_is_a_weighted_mean_in_float32_too(smooth):
    y = torch.ones(16, 3, requires_grad=True)
    smooth(y).sum().backward()
    assert y.grad.dtype == torch.float32
    assert_allclose(y.grad.sum(), 48, rtol=1e-5)
    (smooth(y) * np.nan).sum().backward()
    assert y.grad.isnan().all()


@pytest.mark.parametrize("options", [{"iterations": 1}, {"span": "auto"}])
def test_a_fit_that_is_not_linear_is_refused(options):
    with pytest.raises(TypeError, match=r"not linear in y.*y\.detach\(\)"):
        gs.loess(X, torch.ones(16, requires_grad=True), **options)


def test_functions_without_a_gradient_say_so():
    for function in (gs.fit_loess, gs.select_span):
        with pytest.raises(TypeError, match="y requires a gradient"):
            function(X, torch.ones(16, requires_grad=True))
