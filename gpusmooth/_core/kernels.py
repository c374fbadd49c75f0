"""The kernels, and the rule that turns a bandwidth into a window.

The formulas here are branch-free arithmetic, so that the same source serves arrays and compiled loops.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend.arrays import Array, Namespace
from .._backend.cuda import elementwise
from .._widths import FWHM_PER_SIGMA

# exp(-u²/2) is below float64's precision from this u² on.
GAUSSIAN_CUT = 74.0
# Distances this close to the bandwidth, relatively, are ties. Otherwise rounding, and so
# the units of x, would decide which of two equally distant rows is inside a window.
RIM = 1e-10
# Four units of float64 rounding, and the largest share of a window that is put down to rounding.
ROUNDING = 2.0**-50
MOST_BLUR = 1e-6


def tricube(u: Any) -> Any:
    # In place, which for arrays is a quarter faster.
    u *= u * u
    u *= -1.0
    u += 1.0
    u *= u * u
    return u


def epanechnikov(u: Any) -> Any:
    return 1.0 - u * u


def uniform(u: Any) -> Any:
    return 1.0 + 0.0 * u


def gaussian_exponent(distance: Any, nearest: Any, scale: Any) -> Any:
    """Log weight relative to the nearest row, so that far from the data nothing underflows."""
    return ((nearest - distance) * scale) * ((nearest + distance) * (0.5 * scale))


@dataclass(frozen=True)
class Kernel:
    name: str
    profile: Callable[[Any], Any] | None  # of u in [0, 1], which it may overwrite; None for the Gaussian
    polynomial: tuple[float, ...]  # the profile's coefficients, from u⁰ up
    fwhm: float  # the full width at half maximum, in bandwidths

    @property
    def compact(self) -> bool:
        return self.profile is not None

    @property
    def vanishes(self) -> bool:
        """Whether a row at the bandwidth has no weight."""
        return self.compact and sum(self.polynomial) == 0


KERNELS = {
    kernel.name: kernel
    for kernel in (
        Kernel("tricube", tricube, (1, 0, 0, -3, 0, 0, 3, 0, 0, -1), 2 * (1 - 0.5 ** (1 / 3)) ** (1 / 3)),
        Kernel("epanechnikov", epanechnikov, (1, 0, -1), 2**0.5),
        Kernel("uniform", uniform, (1,), 2.0),
        Kernel("gaussian", None, (), FWHM_PER_SIGMA),
    )
}


def window_rule(kernel: Kernel, adaptive: bool, where: Any, hypot: Any) -> Callable[..., Any]:
    """Make `window` from the `where` and `hypot` of arrays or of scalars."""
    compact, vanishes, gaussian_reach = kernel.compact, kernel.vanishes, GAUSSIAN_CUT**0.5

    def window(h: Any, nearest: Any, size: Any) -> tuple[Any, Any, Any]:
        """Return `scale` (distance to u), `reach` (the last distance with weight) and `blur`.

        `h` is the bandwidth, `nearest` the distance to the nearest row and `size` the target's
        distance from the origin. `blur` is the difference in x that rounding could explain.
        A scale of 0 makes all rows within reach weigh equally.
        """
        blur = where(ROUNDING * size < MOST_BLUR * h, ROUNDING * size, MOST_BLUR * h)
        slack = RIM * h + blur
        flat = h <= 0.0
        if not compact:
            reach = hypot(nearest, gaussian_reach * h) + slack
        elif not vanishes:
            reach = h + slack
        elif adaptive:
            flat = nearest >= h - slack
            reach = where(flat, h + slack, h - slack)
        else:
            reach = h - slack
        return where(flat, 0.0, 1.0 / h), reach, blur

    return window


def window_shapes(kernel: Kernel, adaptive: bool, h: Array, nearest: Array, size: Array) -> tuple[Array, ...]:
    """The window rule, for arrays."""
    return tuple(elementwise(_windows, (kernel, adaptive), h, nearest, size))


def _windows(xp: Namespace, kernel: Kernel, adaptive: bool, h: Array, nearest: Array, size: Array) -> Any:
    return window_rule(kernel, adaptive, xp.where, xp.hypot)(h, nearest, size)


def kernel_weights(kernel: Kernel, distance: Array, nearest: Array, scale: Array, reach: Array) -> Array:
    return elementwise(_weights, (kernel,), distance, nearest, scale, reach)


def _weights(
    xp: Namespace, kernel: Kernel, distance: Array, nearest: Array, scale: Array, reach: Array
) -> Array:
    if kernel.profile is None:
        weights = xp.exp(gaussian_exponent(distance, nearest, scale))
    else:
        weights = kernel.profile(distance * scale)
    if xp is np:
        np.copyto(weights, 0.0, where=~(distance <= reach))
        return weights
    return xp.where(distance <= reach, weights, 0.0)
